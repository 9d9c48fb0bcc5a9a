package scan

import (
	"context"
	"errors"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/internal/redisconn"
)

// A Redis is a Server on a connection. Its reads leave a key's idle time as it is, so a walk does
// not change what the server evicts.
type Redis struct {
	Conn    *redisconn.Conn
	Timeout time.Duration // of each round trip
}

// Size returns the number of keys.
func (r Redis) Size(ctx context.Context) (int64, error) {
	replies, err := r.do(ctx, r.Conn.B().Dbsize().Build())
	if err != nil {
		return 0, err
	}
	return replies[0].AsInt64()
}

// Layout implements Server.
func (r Redis) Layout(ctx context.Context) (redisconn.Layout, error) {
	if !r.Conn.Cluster {
		return redisconn.Layout{}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	return r.Conn.Slots(ctx)
}

// Scan implements Server.
func (r Redis) Scan(ctx context.Context, cursor uint64, match string, count int) ([]string, uint64, error) {
	replies, err := r.do(ctx, r.Conn.B().Scan().Cursor(cursor).Match(match).Count(int64(count)).Build())
	if err != nil {
		return nil, 0, err
	}
	page, err := replies[0].AsScanEntry()
	if err != nil {
		return nil, 0, r.Conn.Explain(err)
	}
	return page.Elements, page.Cursor, nil
}

// Measure implements Server.
func (r Redis) Measure(ctx context.Context, names []string) ([]Key, error) {
	cmds := make([]rueidis.Completed, 0, 2*len(names))
	for _, name := range names {
		cmds = append(cmds, r.Conn.B().MemoryUsage().Key(name).Build(), r.Conn.B().Pttl().Key(name).Build())
	}
	replies, err := r.do(ctx, cmds...)
	if err != nil {
		return nil, err
	}
	const noTTL, gone = -1, -2 // what PTTL answers
	keys := make([]Key, 0, len(names))
	t := tally{conn: r.Conn}
	for i, name := range names {
		size, sized := t.number(replies[2*i])
		if ttl, ok := t.number(replies[2*i+1]); ok && sized && ttl != gone {
			keys = append(keys, Key{name, size, ttl == noTTL})
		}
	}
	return keys, t.err
}

// Unlink implements Server. It sends a command for each key, since a cluster takes no more.
func (r Redis) Unlink(ctx context.Context, keys []Key) ([]Key, error) {
	cmds := make([]rueidis.Completed, len(keys))
	for i, k := range keys {
		cmds[i] = r.Conn.B().Unlink().Key(k.Name).Build()
	}
	// What has been sent is deleted, so wait to learn what that was.
	replies, err := r.do(context.WithoutCancel(ctx), cmds...)
	if err != nil {
		return nil, err
	}
	deleted := make([]Key, 0, len(keys))
	t := tally{conn: r.Conn}
	for i, k := range keys {
		if n, _ := t.number(replies[i]); n > 0 {
			deleted = append(deleted, k)
		}
	}
	return deleted, t.err
}

func (r Redis) do(ctx context.Context, cmds ...rueidis.Completed) ([]rueidis.RedisResult, error) {
	if len(cmds) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	replies, err := r.Conn.DoMulti(ctx, cmds)
	if err != nil {
		return nil, r.Conn.Explain(err)
	}
	return replies, nil
}

// A tally reads integer replies, and keeps the gravest error among them.
type tally struct {
	conn *redisconn.Conn
	err  error
}

func (t *tally) number(reply rueidis.RedisResult) (int64, bool) {
	n, err := reply.AsInt64()
	if err != nil && !rueidis.IsRedisNil(err) && (t.err == nil || errors.Is(t.err, ErrMoved)) {
		t.err = t.conn.Explain(err)
		refusal, ok := errors.AsType[*redisconn.ReplyError](t.err)
		if ok && (refusal.Code() == "MOVED" || refusal.Code() == "ASK") {
			t.err = ErrMoved
		}
	}
	return n, err == nil
}
