package redisconn

import (
	"context"
	"net"

	"github.com/redis/rueidis"
)

// maxShared bounds the calls that share one place, and so what a frozen server can make a
// connection hold: maxInFlight × maxShared calls.
const maxShared = 256

// A waitingCall is a call of DoMulti that found every place taken.
type waitingCall struct {
	ctx     context.Context
	cmds    []rueidis.Completed
	results chan []rueidis.RedisResult // has room, since the caller may have left
}

// doShared waits for a place, and whichever waiting call gets one takes the others along. Without
// that, a connection could run no more than maxInFlight calls in the time of a round trip.
func (c *Conn) doShared(ctx context.Context, cmds []rueidis.Completed) ([]rueidis.RedisResult, error) {
	call := &waitingCall{ctx: ctx, cmds: cmds, results: make(chan []rueidis.RedisResult, 1)}
	select {
	case c.waiting <- call:
	case c.inFlight <- struct{}{}:
		if !c.background(func() { c.runShared(call) }) {
			<-c.inFlight
			return nil, net.ErrClosed
		}
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.Done():
		return nil, net.ErrClosed
	}
	select {
	case results := <-call.results:
		return results, results[len(results)-1].NonRedisError()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// runShared sends first, which has taken a place, together with the calls that are waiting.
func (c *Conn) runShared(first *waitingCall) {
	var (
		calls []*waitingCall
		cmds  []rueidis.Completed
	)
	for call := first; call != nil; {
		if call.ctx.Err() == nil {
			calls = append(calls, call)
			cmds = append(cmds, call.cmds...)
		}
		call = nil
		if len(calls) < maxShared {
			select {
			case call = <-c.waiting:
			default:
			}
		}
	}
	results := c.client.DoMulti(context.Background(), cmds...)
	<-c.inFlight
	for _, call := range calls {
		call.results <- results[:len(call.cmds)]
		results = results[len(call.cmds):]
	}
}
