package redis_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/internal/testserver"
)

// A connection stops, in one direction, when it has carried 3 MiB. So whatever is behind the large
// value never arrives.
func TestLargeValueHoldsUpNothingElse(t *testing.T) {
	t.Parallel()
	value := strings.Repeat("x", 7<<20)
	for name, ops := range map[string][]backend.Op{
		"read":        {get("shop:large"), watch(gen)},
		"in a batch":  append(each(100, "shop:small", get), get("shop:large")),
		"write":       {set("shop:other", value), watch(gen), del("lease")},
		"many writes": each(100, "shop:medium", func(key string) backend.Op { return set(key, value[:70<<10]) }),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := testserver.Redis(t)
			s.Do("SET", "shop:large", value)
			var armed, stuck atomic.Bool
			resume := make(chan struct{})
			meter := func() func([]byte) []byte {
				total := 0
				return func(data []byte) []byte {
					if armed.Load() {
						total += len(data)
					}
					if total > 3<<20 {
						stuck.Store(true)
						<-resume
					}
					return data
				}
			}
			c := open(t, s.URL(), tapping(func(c *tap) { c.read, c.write = meter(), meter() }))
			if name == "in a batch" {
				c.do(each(20, "shop:large:", setOwnName)...)
				c.do(get("shop:large")) // an entity whose values have all been small holds others up once
			}
			c.do(set("shop:small", "v"))
			c.watch(gen)
			armed.Store(true)
			var large sync.WaitGroup
			large.Go(func() { c.try(ops...) })
			finish := sync.OnceFunc(func() { close(resume); large.Wait() })
			defer finish()
			eventually(t, "the large value to be under way", stuck.Load)

			c.ping()
			before := c.changes(gen)
			if got := c.do(get("shop:small"), del(gen)); string(got[0].Value) != "v" || !got[1].OK {
				t.Errorf("got %+v", got)
			}
			if c.ping(); c.changes(gen) == before {
				t.Error("no push")
			}
			finish()
			for _, op := range ops {
				if op.Err != nil || op.Key == "shop:large" && string(op.Value) != value {
					t.Errorf("%s: %d bytes, %v", op.Key, len(op.Value), op.Err)
				}
			}
		})
	}
}

func TestValuesOfEverySizeReadBackWhole(t *testing.T) {
	t.Parallel()
	for _, rules := range []string{"~* +@all", "~* +@all -getrange", "~* +@all -pttl"} {
		s := testserver.Redis(t, user(rules)...)
		c := open(t, withUser(s.URL(), "app:sesame"), nil)
		for _, size := range []int{0, 1, 128<<10 - 1, 128 << 10, 128<<10 + 1, 2 << 20} {
			value := strings.Repeat("x", size)
			c.do(set("k", value))
			if ops := c.do(get("k"), get("missing"), watch(gen)); !ops[0].OK || string(ops[0].Value) != value || ops[1].OK {
				t.Errorf("%s: wrote %d bytes, read %d; found %v, and a missing key %v", rules, size, len(ops[0].Value), ops[0].OK, ops[1].OK)
			}
			if ops := c.do(get("k"), del("k")); string(ops[0].Value) != value {
				t.Errorf("%s: wrote %d bytes, read %d before a delete", rules, size, len(ops[0].Value))
			}
		}
	}
}

// A forbidden key fails the MGET, so the generations are read again, as is the large value.
func TestWatchDoesNotFollowALargeValueToItsConnection(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, user("~shop:* +@all")...)
	c := open(t, withUser(s.URL(), "app:sesame"), nil)
	value := strings.Repeat("x", 1<<20)
	s.Do("SET", "shop:large", value)
	c.do(each(8, gen, setOwnName)...)
	ops := c.try(append(each(8, gen, watch), get("shop:large"), watch("other:gen:all"))...)
	for _, op := range ops[:8] {
		if !op.Watched {
			t.Errorf("not watched: %+v", op)
		}
	}
	if large := ops[8]; string(large.Value) != value {
		t.Errorf("the large value has %d bytes: %v", len(large.Value), large.Err)
	}
}

func TestValueOverTheServersLimitFailsAlone(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"--proto-max-bulk-len", "--client-query-buffer-limit"} {
		s := testserver.Redis(t, limit, "2mb")
		c := open(t, s.URL(), nil)
		c.watch(gen)
		for range 3 {
			ops := c.try(set("huge", strings.Repeat("x", 5<<20)), set("large", strings.Repeat("x", 1<<20)), set("small", "v"), watch(gen))
			wantRefusal(t, ops[0].Err, "proto-max-bulk-len")
			if err := errors.Join(ops[1].Err, ops[2].Err); err != nil || !ops[3].Watched || c.losses() != 0 {
				t.Fatalf("%s: the others: %v; %d losses", limit, err, c.losses())
			}
		}
	}
}

// A stallingConn sends only the first write of a value made of x. It holds up the others until resume
// is closed, and reports the one that ends the command.
type stallingConn struct {
	net.Conn
	resume <-chan struct{}
	rest   chan<- string
}

func (c *stallingConn) Write(p []byte) (int, error) {
	if p[0] != 'x' {
		return c.Conn.Write(p)
	}
	if <-c.resume; p[len(p)-1] != 'x' {
		c.rest <- strings.TrimLeft(string(p), "x")
		return 0, net.ErrClosed // the server has hung up
	}
	return len(p), nil
}

func TestCommandThatIsRefusedWhileItIsSentIsNotReused(t *testing.T) {
	t.Parallel()
	s, resume, rest := testserver.Redis(t, "--proto-max-bulk-len", "2mb"), make(chan struct{}), make(chan string, 1)
	c := open(t, s.URL(), &redis.Options{Client: &rueidis.ClientOption{
		DialCtxFn: func(ctx context.Context, addr string, d *net.Dialer, _ *tls.Config) (net.Conn, error) {
			conn, err := d.DialContext(ctx, "tcp", addr)
			return &stallingConn{Conn: conn, resume: resume, rest: rest}, err
		},
	}})
	ops := c.try(set("huge", strings.Repeat("x", 5<<20)))
	close(resume)
	wantRefusal(t, ops[0].Err, "proto-max-bulk-len")
	if end := <-rest; !strings.Contains(end, "PX") {
		t.Errorf("the command ends in %q", end)
	}
}
