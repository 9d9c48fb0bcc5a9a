package redis

import (
	"cmp"
	"context"
	"strconv"
	"sync"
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
	start   int  // how much of a value may be read on this connection; 0 for no limit
	trip    redisconn.Trip
	places  []place // one for each operation

	again []int // the reads that must be sent again
	large []int // and those that must be sent again on a lane
}

// exchanges recycles exchanges, for the room in their slices.
var exchanges = sync.Pool{New: func() any { return new(exchange) }}

func (x *exchange) recycle() {
	x.trip.Reset()
	*x = exchange{trip: x.trip, places: x.places[:0]}
	exchanges.Put(x)
}

// A place says how an operation was sent, and where its reply is.
type place struct {
	way way

	followed bool // a later operation has the same key, so this one cannot be moved or sent again
	added    int  // if the one before it on that key is an Add, its index plus one; otherwise 0

	reply  int // its index among the trip's commands, or among its keys
	exists int // for a start, the index of the reply to its PTTL
}

type way uint8

const (
	unsent  way = iota
	command     // as a command of its own
	asKey       // as one of the trip's keys
	asStart     // as a read of the start of its value
)

// run sends ops along the route, once, and fills in their results.
func (r route) run(ctx context.Context, ops []backend.Op) {
	if large := largeWrites(ops); len(large) > 0 {
		r.runLarge(ctx, ops, large)
	} else {
		_ = r.exchange(ctx, ops, true) // the error is in each operation
	}
}

// exchange sends ops on the connection of r's node. With careful, it keeps large values off that
// connection, and reads small ones together. Each operation gets its own error, and it returns one
// if some replies did not come.
func (r route) exchange(ctx context.Context, ops []backend.Op, careful bool) error {
	c, err := r.node.connect(ctx, false)
	if err != nil {
		fail(ops, err)
		return err
	}
	x := exchanges.Get().(*exchange)
	defer x.recycle()
	x.route, x.conn = r, c
	if err := x.watch(ctx, ops); err != nil {
		x.heed(err)
		fail(ops, err)
		return err
	}
	x.plan(ops, careful && !r.asking)
	err = x.send(ctx, ops)
	r.readAgain(ctx, ops, x.again)
	if len(x.large) > 0 {
		r.onLane(ctx, r.node.lanes.shared).readAgain(ctx, ops, x.large)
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

// plan puts the trip together.
func (x *exchange) plan(ops []backend.Op, careful bool) {
	b, c := x.node.b, x.conn
	if careful && !b.noGetrange.Load() {
		x.start = startSize(ops)
	}
	// Only a server with tracking and outside a cluster is known to accept any mix of keys in an MGET.
	together := careful && c.CanPush && !c.Cluster && !b.noMget.Load()
	x.trip.Pushless = x.node.use == redisconn.Tracked && !c.TracksReads()
	x.relate(ops)
	bytes := 0
	for i := range ops {
		op, at := &ops[i], &x.places[i]
		contract.Reset(op, contract.Check(op))
		generation := generationPrefix(op.Key) != ""
		small := true
		switch {
		case op.Err != nil:
			continue
		case generation:
			x.trip.Pushless = x.trip.Pushless && (contract.IsRead(op) || op.Kind == backend.Remaining)
		case op.Kind == backend.Get && at.added == 0:
			size, known := b.sizes.expect(op.Key)
			small = known && size < cmp.Or(x.start, largeValue)
			bytes += size
		case op.Kind == backend.Set || op.Kind == backend.Add:
			b.sizes.note(op.Key, len(op.Value))
			bytes += len(op.Value)
		}
		movable := contract.IsRead(op) && !at.followed
		switch {
		case movable && small && together && (op.Kind == backend.Watch || !c.TracksReads()):
			at.way, at.reply = asKey, len(x.trip.Keys)
			x.trip.Keys = append(x.trip.Keys, op.Key)
		case movable && !small && x.start > 0:
			at.way = asStart
			at.reply = x.add(true, "GETRANGE", op.Key, "0", strconv.Itoa(x.start-1))
			at.exists = x.add(true, "PTTL", op.Key) // GETRANGE gives the same for an empty value as for none
		default:
			at.way, at.reply = command, x.addWhole(op)
		}
	}
	x.trip.Heavy = bytes > heavyBatch
}

// relate gives each operation a place that says what the others do to its key.
func (x *exchange) relate(ops []backend.Op) {
	var latest map[string]int // by key, an index plus one; a few operations need no map
	if len(ops) > 16 {
		latest = make(map[string]int, len(ops))
	}
	for i := range ops {
		before := i - 1
		if latest != nil {
			before = latest[ops[i].Key] - 1
			latest[ops[i].Key] = i + 1
		}
		for before >= 0 && ops[before].Key != ops[i].Key {
			before--
		}
		var at place
		if before >= 0 {
			x.places[before].followed = true
			if ops[before].Kind == backend.Add {
				at.added = before + 1
			}
		}
		x.places = append(x.places, at)
	}
}

// send runs the trip, and fills in the results of ops.
func (x *exchange) send(ctx context.Context, ops []backend.Op) (lost error) {
	if len(x.trip.Cmds)+len(x.trip.Keys) == 0 {
		return nil
	}
	replies, err := x.conn.Send(ctx, x.trip)
	for i, at := range x.places {
		op := &ops[i]
		var result rueidis.RedisResult
		switch {
		case at.way == unsent:
			continue
		case err != nil:
			result = rueidis.NewErrorResult(err)
		case at.way == asKey:
			result = replies.Key(at.reply)
		default:
			result = replies.Cmd(at.reply)
		}
		if err := result.NonRedisError(); err != nil {
			op.Err = x.conn.Explain(err)
			lost = op.Err
			continue
		}
		x.read(op, &result)
		if op.OK && op.Kind == backend.Get {
			x.node.b.sizes.note(op.Key, len(op.Value))
		}
		switch {
		case at.way == asStart && len(op.Value) >= x.start:
			x.large = append(x.large, i)
		case at.way == asStart && !x.isWhole(op, replies.Cmd(at.exists)), at.way == asKey && !x.isSure(ops, i):
			x.again = append(x.again, i)
		}
	}
	return lost
}

// isSure reports whether the i-th operation, which may have been part of an MGET, has its final result.
// One forbidden key fails a whole MGET. And it takes a key of the wrong type for a missing one, which
// shows if an Add has just found the key.
func (x *exchange) isSure(ops []backend.Op, i int) bool {
	if err := ops[i].Err; err != nil {
		if redisconn.Unsupported(err) || redisconn.Code(err) == "CROSSSLOT" {
			x.node.b.noMget.Store(true)
		}
		return x.conn.Ended()
	}
	added := x.places[i].added
	return ops[i].OK || added == 0 || ops[added-1].OK || ops[added-1].Err != nil
}

// isWhole reports whether op, which asked for the start of its value and got less, has its final result.
func (x *exchange) isWhole(op *backend.Op, pttl rueidis.RedisResult) bool {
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
	return op.Err != nil || len(op.Value) > 0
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
		x.trip.Cmds = append(x.trip.Cmds, b.Asking().Build())
	} else if untracked && x.conn.TracksReads() {
		x.trip.Cmds = append(x.trip.Cmds, b.ClientCaching().No().Build())
	}
	cmd := x.conn.Command(words...)
	if len(words) > 2 && len(words[2]) >= largeValue {
		// The server may refuse a value that is still being sent. rueidis reuses a command once it
		// has a reply, unless it is pinned.
		cmd = cmd.Pin()
	}
	x.trip.Cmds = append(x.trip.Cmds, cmd)
	return len(x.trip.Cmds) - 1
}

// millis rounds a positive TTL up.
func millis(ttl time.Duration) string {
	return strconv.FormatInt(int64((ttl-1)/time.Millisecond)+1, 10)
}
