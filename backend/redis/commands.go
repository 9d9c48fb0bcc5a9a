package redis

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/redisconn"
)

// An exchange is one round trip on one connection.
type exchange struct {
	route
	conn  *redisconn.Conn
	cmds  []rueidis.Completed
	trial *backend.Op // a Get that finds out whether GETEX works
	at    []int       // for each operation, the index of its reply, or -1 if it was not sent
}

var exchanges = sync.Pool{New: func() any { return new(exchange) }}

// maxPooled keeps the buffers of a huge batch out of the pool.
const maxPooled = 4096

// run sends ops along the route, once, and fills in their results.
func (r route) run(ctx context.Context, ops []backend.Op) {
	c, err := r.node.connect(ctx, false)
	if err != nil {
		fail(ops, err)
		return
	}
	x, _ := exchanges.Get().(*exchange)
	x.route, x.conn = r, c
	if x.bulk(ctx, ops) {
		x.release()
		return
	}
	for i := range ops {
		x.add(&ops[i], ops[i+1:])
	}
	var results []rueidis.RedisResult
	if len(x.cmds) > 0 {
		results, err = c.DoMulti(ctx, x.cmds)
	}
	var lost error
	if err != nil {
		lost = c.Explain(err)
	}
	for i, at := range x.at {
		switch {
		case at < 0:
		case lost != nil && (results == nil || results[at].NonRedisError() != nil):
			ops[i].Err = lost
		default:
			x.read(&ops[i], &results[at])
		}
	}
	if x.trial != nil && x.trial.Err == nil {
		r.node.b.hasGetex.Store(true)
	}
	if lost == nil {
		x.release()
	}
}

// release recycles x. It is not called after a failure, when rueidis may still hold x.cmds.
func (x *exchange) release() {
	if cap(x.cmds) <= maxPooled {
		clear(x.cmds)
		*x = exchange{cmds: x.cmds[:0], at: x.at[:0]}
		exchanges.Put(x)
	}
}

// add appends the commands for op, which the operations in later follow.
func (x *exchange) add(op *backend.Op, later []backend.Op) {
	reset(op)
	if op.Err = check(op); op.Err != nil {
		x.at = append(x.at, -1)
		return
	}
	// Arbitrary spares the hashing of the key, which the typed builders do even for one server.
	b := x.conn.B()
	var cmd rueidis.Completed
	untrack := false // with tracking on, every read-only command takes a slot in the server's table
	switch op.Kind {
	case backend.Get:
		if x.useGetex(op, later) {
			cmd = b.Arbitrary("GETEX", op.Key).Build()
		} else {
			cmd, untrack = b.Arbitrary("GET", op.Key).Build(), true
		}
	case backend.Watch:
		cmd = b.Arbitrary("GET", op.Key).Build()
	case backend.Set:
		cmd = b.Arbitrary("SET", op.Key, rueidis.BinaryString(op.Value), "PX", millis(op.TTL)).Build()
	case backend.Add:
		cmd = b.Arbitrary("SET", op.Key, rueidis.BinaryString(op.Value), "NX", "PX", millis(op.TTL)).Build()
	case backend.Extend:
		cmd = b.Arbitrary("PEXPIRE", op.Key, millis(op.TTL)).Build()
	case backend.Remaining:
		cmd, untrack = b.Arbitrary("PTTL", op.Key).Build(), true
	case backend.Delete:
		cmd = b.Arbitrary("DEL", op.Key).Build()
	}
	// Each prefix holds for the very next command, so only one can be had.
	if x.asking {
		x.cmds = append(x.cmds, b.Asking().Build())
	} else if untrack && x.conn.Tracked {
		x.cmds = append(x.cmds, b.ClientCaching().No().Build())
	}
	x.at = append(x.at, len(x.cmds))
	x.cmds = append(x.cmds, cmd)
}

// useGetex decides whether to read with GETEX. Without options it is a GET that counts as a write,
// so it is not tracked and saves the CLIENT CACHING NO. Until it is known to work, it is tried
// only where a refusal can be mended: nothing later in a short batch touches the key.
func (x *exchange) useGetex(op *backend.Op, later []backend.Op) bool {
	b := x.node.b
	if !x.conn.Tracked || b.noGetex.Load() {
		return false
	}
	if b.hasGetex.Load() {
		return true
	}
	try := len(later) < minBulk && !slices.ContainsFunc(later, func(o backend.Op) bool { return o.Key == op.Key })
	if try {
		x.trial = op
	}
	return try
}

func check(op *backend.Op) error {
	switch op.Kind {
	case backend.Get, backend.Watch, backend.Remaining, backend.Delete:
		return nil
	case backend.Set, backend.Add, backend.Extend:
		if op.TTL <= 0 {
			return fmt.Errorf("redis: the TTL is %v but must be positive (%w)", op.TTL, backend.ErrRefused)
		}
		return nil
	default:
		return fmt.Errorf("redis: unknown kind of operation %d (%w)", op.Kind, backend.ErrRefused)
	}
}

// millis rounds a positive TTL up.
func millis(ttl time.Duration) string {
	return strconv.FormatInt(int64((ttl-1)/time.Millisecond)+1, 10)
}

// read fills in op from its reply.
func (x *exchange) read(op *backend.Op, result *rueidis.RedisResult) {
	reply, err := result.ToMessage()
	switch {
	case err == nil:
		x.take(op, &reply)
	case !rueidis.IsRedisNil(err):
		op.Err = x.conn.Explain(err)
		x.heed(op.Err)
	}
}

// take fills in op from a reply that is neither null nor an error.
func (x *exchange) take(op *backend.Op, reply *rueidis.RedisMessage) {
	var (
		n   int64
		err error
	)
	switch op.Kind {
	case backend.Get, backend.Watch:
		op.Value, err = reply.AsBytes()
		op.OK = err == nil
		op.Watched = op.OK && op.Kind == backend.Watch && x.conn.Tracked && x.node.vouched.Load() && x.node.b.listener.heard()
	case backend.Set, backend.Add:
		op.OK = true
	case backend.Extend, backend.Delete:
		n, err = reply.AsInt64()
		op.OK = n > 0
	case backend.Remaining:
		n, err = reply.AsInt64()
		op.TTL = time.Duration(min(max(n, 0), math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
	}
	if err != nil {
		op.Err = x.conn.Explain(err)
	}
}

// heed acts on what a refusal says about the server.
func (x *exchange) heed(err error) {
	reply, ok := errors.AsType[*redisconn.ReplyError](err)
	if !ok {
		return
	}
	b := x.node.b
	switch reply.Code() {
	case "READONLY", "MASTERDOWN", "NOAUTH":
		b.mu.Lock()
		defer b.mu.Unlock()
		x.node.drop(x.conn)
		b.suspectTopology()
	case "CLUSTERDOWN":
		b.mu.Lock()
		defer b.mu.Unlock()
		b.suspectTopology()
	default:
		if lacksGetex(reply) {
			b.noGetex.Store(true)
		}
	}
}
