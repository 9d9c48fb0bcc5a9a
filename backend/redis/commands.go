package redis

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/internal/contract"
	"github.com/lamina/lamina/internal/redisconn"
)

// An exchange is one round trip on one connection.
type exchange struct {
	route
	conn    *redisconn.Conn
	watched bool // the server will announce changes to the keys of the Watches
	cmds    []rueidis.Completed

	again []int // the Gets that must be sent again, to read their values whole
	large bool  // one of those has a large value
}

// A place says where an operation's reply is.
type place struct {
	reply  int // its index, or -1 if nothing was sent
	exists int // if that reply is only the start of a value, the index of the reply to its PTTL; otherwise 0
}

// run sends ops along the route, once, and fills in their results.
func (r route) run(ctx context.Context, ops []backend.Op) {
	if large := largeWrites(ops); len(large) > 0 {
		r.runLarge(ctx, ops, large)
	} else {
		_ = r.exchange(ctx, ops, true) // the error is in each operation
	}
}

// exchange sends ops on the connection of r's node. With careful, it keeps large values off that
// connection. Each operation gets its own error; it also returns one if some replies did not come.
func (r route) exchange(ctx context.Context, ops []backend.Op, careful bool) error {
	c, err := r.node.connect(ctx, false)
	if err != nil {
		fail(ops, err)
		return err
	}
	x := &exchange{route: r, conn: c, cmds: make([]rueidis.Completed, 0, len(ops)+1)}
	if err := x.watch(ctx, ops); err != nil {
		x.heed(err)
		fail(ops, err)
		return err
	}
	done, err := x.bulk(ctx, ops)
	if !done {
		err = x.singly(ctx, ops, careful && !r.asking && !r.node.b.noGetrange.Load())
	}
	if len(x.again) > 0 {
		r.readAgain(ctx, ops, x.again, x.large)
	}
	if b := r.node.b; r.node.use == redisconn.Tracked && b.wantsPubSub(c) && b.mayPublish() {
		x.publish(ctx, ops)
	}
	return err
}

// watch makes sure that changes to the keys of the Watches are announced, if they can be.
// Generations are tracked by their prefix, and other keys one by one.
func (x *exchange) watch(ctx context.Context, ops []backend.Op) error {
	b := x.node.b
	x.watched = len(b.listeners.all()) > 0
	if !x.watched {
		return nil
	}
	last := "none"
	for i := range ops {
		prefix := generationPrefix(ops[i].Key)
		if ops[i].Kind != backend.Watch || prefix == last {
			continue
		}
		last = prefix
		if prefix != "" && b.wantsPubSub(x.conn) {
			b.subscribe(ctx, prefix)
			x.watched = false
			continue
		}
		tracked, err := x.conn.Track(ctx, prefix)
		if err != nil {
			return err
		}
		x.watched = x.watched && tracked
	}
	return nil
}

// singly sends a command for each operation. With starts, a Get asks only for the start of its value.
func (x *exchange) singly(ctx context.Context, ops []backend.Op, starts bool) (lost error) {
	size := startSize(ops)
	places := make([]place, 0, 8)
	written := make([]string, 0, 8)
	for i := range ops {
		if kind := ops[i].Kind; kind != backend.Get && kind != backend.Watch && kind != backend.Remaining {
			written = append(written, ops[i].Key)
		}
	}
	slices.Sort(written)
	for i := range ops {
		op := &ops[i]
		contract.Reset(op, contract.Check(op))
		_, isWritten := slices.BinarySearch(written, op.Key) // a Get of such a key cannot be sent again, out of its turn
		switch {
		case op.Err != nil:
			places = append(places, place{reply: -1})
		case op.Kind == backend.Get && starts && !isWritten && generationPrefix(op.Key) == "":
			at := place{reply: x.add(true, "GETRANGE", op.Key, "0", lastIndex(size))}
			at.exists = x.add(true, "PTTL", op.Key) // GETRANGE gives the same for an empty value as for none
			places = append(places, at)
		default:
			places = append(places, place{reply: x.addWhole(op)})
		}
	}
	if len(x.cmds) == 0 {
		return nil
	}
	results, err := x.conn.DoMulti(ctx, x.cmds)
	if err != nil {
		lost = x.conn.Explain(err)
	}
	for i, at := range places {
		switch {
		case at.reply < 0:
		case lost != nil && (results == nil || results[max(at.reply, at.exists)].NonRedisError() != nil):
			ops[i].Err = lost
		default:
			x.read(&ops[i], &results[at.reply])
			if at.exists > 0 && !x.isWhole(&ops[i], size, &results[at.exists]) {
				x.again = append(x.again, i)
			}
		}
	}
	return lost
}

var lastOfLargeValue = strconv.Itoa(largeValue - 1)

func lastIndex(size int) string {
	if size == largeValue {
		return lastOfLargeValue
	}
	return strconv.Itoa(size - 1)
}

// isWhole reports whether op, which asked for the first size bytes of its value, has its final result.
func (x *exchange) isWhole(op *backend.Op, size int, pttl *rueidis.RedisResult) bool {
	const missing = -2 // what PTTL answers
	err := op.Err
	if err == nil && len(op.Value) == 0 {
		var ttl int64
		ttl, err = pttl.AsInt64()
		if ttl == missing {
			op.Value, op.OK = nil, false
			return true
		}
		if err != nil {
			err = x.conn.Explain(err)
		}
	}
	if redisconn.Unsupported(err) {
		x.node.b.noGetrange.Store(true)
		return false
	}
	x.large = x.large || len(op.Value) >= size
	return op.Err != nil || 0 < len(op.Value) && len(op.Value) < size
}

// addWhole appends the command for op, and returns the index of its reply.
func (x *exchange) addWhole(op *backend.Op) int {
	switch op.Kind {
	case backend.Get, backend.Watch:
		return x.add(op.Kind == backend.Get, "GET", op.Key)
	case backend.Set:
		return x.add(false, "SET", op.Key, rueidis.BinaryString(op.Value), "PX", millis(op.TTL))
	case backend.Add:
		return x.add(false, "SET", op.Key, rueidis.BinaryString(op.Value), "NX", "PX", millis(op.TTL))
	case backend.Extend:
		return x.add(false, "PEXPIRE", op.Key, millis(op.TTL))
	case backend.Remaining:
		return x.add(true, "PTTL", op.Key)
	default:
		return x.add(false, "DEL", op.Key)
	}
}

// add appends a command, and returns the index of its reply. With untracked, the command is a read
// that must not take a slot in the server's tracking table.
func (x *exchange) add(untracked bool, words ...string) int {
	b := x.conn.B()
	// Each of these holds for the very next command, so only one can be had.
	if x.asking {
		x.cmds = append(x.cmds, b.Asking().Build())
	} else if untracked && x.conn.TracksReads() {
		x.cmds = append(x.cmds, b.ClientCaching().No().Build())
	}
	// Arbitrary spares the hashing of the key, which the typed builders do even for one server.
	cmd := b.Arbitrary(words...).Build()
	if len(words) > 2 && len(words[2]) >= largeValue {
		// The server may refuse a value that is still being sent. rueidis reuses a command once it
		// has a reply, unless it is pinned.
		cmd = cmd.Pin()
	}
	x.cmds = append(x.cmds, cmd)
	return len(x.cmds) - 1
}

// millis rounds a positive TTL up.
func millis(ttl time.Duration) string {
	return strconv.FormatInt(int64((ttl-1)/time.Millisecond)+1, 10)
}
