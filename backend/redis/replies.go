package redis

import (
	"errors"
	"math"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/internal/contract"
	"github.com/lamina/lamina/internal/redisconn"
)

var errMisfit = errors.New("a reply does not fit its command, so the connection was closed")

// read fills in op from its reply.
func (x *exchange) read(op *backend.Op, result *rueidis.RedisResult) {
	reply, err := result.ToMessage()
	if err == nil || rueidis.IsRedisNil(err) {
		x.take(op, &reply)
		return
	}
	op.Err = x.conn.Explain(err)
	if refusal, ok := errors.AsType[*redisconn.ReplyError](op.Err); ok && contract.IsRead(op) {
		refusal.OfRead()
	}
	x.heed(op.Err)
}

// take fills in op from a reply that is not an error. One of the wrong type was meant for another
// command, and so would all later ones be.
func (x *exchange) take(op *backend.Op, reply *rueidis.RedisMessage) {
	fits := reply.IsInt64()
	switch op.Kind {
	case backend.Get, backend.Watch:
		op.OK = reply.IsString()
		if op.OK {
			op.Value, _ = reply.AsBytes()
		}
		op.Watched = op.OK && op.Kind == backend.Watch && x.watched && x.node.vouched.Load()
		fits = op.OK || reply.IsNil()
	case backend.Set, backend.Add:
		if reply.IsString() {
			status, _ := reply.ToString()
			op.OK = status == "OK"
		}
		fits = op.OK || reply.IsNil() && op.Kind == backend.Add
	case backend.Extend, backend.Delete:
		n, _ := reply.ToInt64()
		op.OK = n > 0
	case backend.Remaining:
		n, _ := reply.ToInt64()
		op.TTL = time.Duration(min(max(n, 0), math.MaxInt64/int64(time.Millisecond))) * time.Millisecond
	}
	if !fits {
		op.Err = x.conn.Explain(errMisfit)
		x.node.hangUp(x.conn)
	}
}

// heed acts on what a refusal says about the server.
func (x *exchange) heed(err error) {
	switch redisconn.Code(err) {
	case "READONLY", "MASTERDOWN", "NOAUTH":
		x.node.hangUp(x.conn)
		fallthrough
	case "CLUSTERDOWN":
		b := x.node.b
		b.mu.Lock()
		defer b.mu.Unlock()
		b.suspectTopology()
	}
}
