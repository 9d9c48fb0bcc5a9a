package redisconn

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"
)

// A connection that gets pushes needs goroutines of its own to write and read, and waking those costs
// a lone caller as much as its round trip. So a connection whose lone callers are frequent opens a twin:
// a second connection to the same process, on which one caller at a time writes and reads for itself.
// The first still hears of changes to what the twin reads, since it tracks a prefix.
const (
	// twinAfter trips that could use a twin, within twinWithin, open one.
	twinAfter  = 128
	twinWithin = time.Second

	// twinReview is how often a twin is closed if it has had fewer trips than that. One that has
	// ended is not replaced any sooner.
	twinReview = 5 * time.Second
)

// twinning is the state of a connection's twin.
type twinning struct {
	idle  atomic.Pointer[Conn] // nil if there is none, or a caller has it
	kept  atomic.Bool          // keepTwin is running, or has found that there can be no twin
	trips atomic.Int64         // that could have used one
	since atomic.Pointer[time.Time]
}

// takeTwin returns the twin for one call of sendOnTwin, or nil.
func (c *Conn) takeTwin() *Conn {
	t := &c.twinning
	if t.trips.Add(1)%twinAfter == 1 {
		before := t.since.Swap(new(time.Now()))
		if before != nil && time.Since(*before) < twinWithin && t.kept.CompareAndSwap(false, true) {
			c.background(c.keepTwin)
		}
	}
	if twin := t.idle.Swap(nil); twin != nil && !twin.Ended() {
		return twin
	}
	return nil
}

// sendOnTwin runs cmds on the caller's goroutine. Only closing the twin can interrupt that.
func (c *Conn) sendOnTwin(ctx context.Context, twin *Conn, cmds []rueidis.Completed) ([]rueidis.RedisResult, error) {
	first, second := parts(ctx)
	stopFirst, stopSecond := context.AfterFunc(first, twin.Abort), context.AfterFunc(second, twin.Abort)
	results := twin.client.DoMulti(context.Background(), cmds...)
	if inTime := stopFirst(); !stopSecond() || !inTime {
		return nil, ctx.Err()
	}
	if c.Ended() {
		return nil, net.ErrClosed // so no change to what was read would be announced
	}
	c.twinning.idle.Store(twin)
	return results, nil
}

// keepTwin opens a twin, and keeps it while it is sound and much used.
func (c *Conn) keepTwin() {
	t := &c.twinning
	own, err := c.Describe(c.Context())
	if own.Anonymous {
		return // another connection might lead to another server, and nothing would tell
	}
	defer t.kept.Store(false)
	var twin *Conn
	if err == nil {
		twin = c.dialTwin(own.Process)
	}
	if twin != nil {
		defer twin.Close()
		t.idle.Store(twin)
	}
	for {
		before := t.trips.Load()
		select {
		case <-c.Done():
			return
		case <-time.After(twinReview):
		}
		if twin == nil || twin.Ended() || t.trips.Load()-before < twinAfter && t.idle.CompareAndSwap(twin, nil) {
			return
		}
	}
}

// dialTwin returns a connection to the given process, or nil.
func (c *Conn) dialTwin(process string) *Conn {
	ctx, cancel := context.WithTimeout(c.Context(), c.config.option.Dialer.Timeout)
	defer cancel()
	twin, err := c.config.Dial(ctx, c.Addr, lone, nil)
	if err != nil {
		return nil
	}
	stop := context.AfterFunc(ctx, twin.Abort)
	other, _ := twin.Describe(ctx)
	if stop() && other.Process == process {
		return twin
	}
	twin.Close()
	return nil
}
