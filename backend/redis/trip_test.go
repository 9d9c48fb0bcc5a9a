package redis_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/testserver"
)

// MGET would give a missing key for the first, and fail them all for the second.
func TestKeyThatSpoilsAnMgetGetsItsOwnAnswer(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, user("~shop:* +@all")...)
	c := open(t, withUser(s.URL(), "app:sesame"), nil)
	s.Do("RPUSH", gen, "x")
	c.do(each(8, gen, setOwnName)...)
	for want, spoiler := range map[error][]backend.Op{
		backend.ErrWrongType: {add(gen, "1"), watch(gen)},
		backend.ErrRefused:   {watch("other:gen:all")},
	} {
		ops := c.try(append(each(8, gen, watch), spoiler...)...)
		if err := ops[len(ops)-1].Err; !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		for _, op := range ops[:8] {
			if string(op.Value) != op.Key || !op.Watched {
				t.Errorf("beside %v: %+v", want, op)
			}
		}
	}
}

// usesTwin reads gen, and reports whether that went on a connection without tracking.
// A twin opens only for quick reads, so its tests are not parallel.
func usesTwin(c *client, s *testserver.RedisServer) bool {
	for range 100 {
		c.do(watch(gen))
	}
	for line := range strings.Lines(s.Do("CLIENT", "LIST").Text) {
		if strings.Contains(line, " flags=N ") && strings.Contains(line, " cmd=get ") {
			return true
		}
	}
	return false
}

func TestLoneCallerReadsOnATwinAndStillHears(t *testing.T) {
	s := testserver.Redis(t)
	link := testserver.Link(t, s.Addr())
	c := open(t, link.URL(), nil)
	c.watch(gen)
	eventually(t, "a twin", func() bool { return usesTwin(c, s) })
	c.ping()
	before := c.changes(gen)
	if !c.do(watch(gen))[0].Watched {
		t.Error("a read on the twin is not watched")
	}
	s.Do("SET", gen, "2")
	if c.ping(); c.changes(gen) != before+1 {
		t.Errorf("%d pushes, want 1", c.changes(gen)-before)
	}

	// A caller that leaves costs the twin, but not the connection that has the watches.
	link.Hold()
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(10*time.Millisecond, cancel)
	ops := []backend.Op{watch(gen)}
	c.Do(ctx, ops)
	link.Release()
	if got := c.do(watch(gen))[0]; !errors.Is(ops[0].Err, context.Canceled) || string(got.Value) != "2" || c.losses() != 0 {
		t.Errorf("the call that left gave %v, the next %+v, and %d connections were lost", ops[0].Err, got, c.losses())
	}
}

func TestTwinEndsWithItsConnection(t *testing.T) {
	s := testserver.Redis(t)
	var first atomic.Pointer[net.Conn]
	c := open(t, s.URL(), tapping(func(c *tap) { first.CompareAndSwap(nil, &c.Conn) }))
	c.watch(gen)
	eventually(t, "a twin", func() bool { return usesTwin(c, s) })
	_ = (*first.Load()).Close()
	eventually(t, "the twin to close", func() bool { return !strings.Contains(s.Do("CLIENT", "LIST").Text, " cmd=get ") })
}

// The address leads to another server by the time that a twin is dialed, as after a failover by DNS.
func TestTwinIsNeverAnotherServer(t *testing.T) {
	s, other := testserver.Redis(t), testserver.Redis(t)
	var moved atomic.Bool
	c := open(t, s.URL(), dialing(func(ctx context.Context, addr string) (net.Conn, error) {
		if moved.Load() {
			addr = other.Addr()
		}
		return dialTCP(ctx, addr)
	}))
	c.watch(gen)
	moved.Store(true)
	eventually(t, "the twin to be dialed and closed", func() bool {
		for range 200 {
			if !c.do(watch(gen))[0].OK {
				t.Fatal("a read went to the other server")
			}
		}
		return other.Stat("cmdstat_hello:calls=") > 0 && other.Stat("connected_clients:") == 1
	})
}
