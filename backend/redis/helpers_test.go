package redis_test

import (
	"bytes"
	"context"
	"crypto/tls"
	"flag"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"go.uber.org/goleak"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/internal/testserver"
)

// patience bounds waits for what must happen. It is long so that a loaded machine fails no test.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	// The tests mostly wait on servers. A -parallel on the command line is parsed later, and wins.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// A client is a backend and what it has announced.
type client struct {
	*redis.Backend
	t testing.TB

	mu      sync.Mutex
	changed map[string]int
	lost    int
}

// open returns a client that replaces a connection only when that has ended.
func open(t testing.TB, url string, opts *redis.Options) *client {
	t.Helper()
	b, err := redis.OpenPatient(url, opts)
	return newClient(t, b, err)
}

// openRacing returns a client that races a silent dial or connection with a new dial, as a user's does.
func openRacing(t testing.TB, url string, opts *redis.Options) *client {
	t.Helper()
	b, err := redis.Open(url, opts)
	return newClient(t, b, err)
}

func newClient(t testing.TB, b *redis.Backend, err error) *client {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	c := &client{Backend: b, t: t, changed: map[string]int{}}
	b.Listen(c)
	t.Cleanup(func() { _ = b.Close() })
	return c
}

func (c *client) Changed(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.changed[key]++
}

func (c *client) Lost() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost++
}

func (c *client) losses() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lost
}

func (c *client) changes(key string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed[key]
}

func (c *client) within(d time.Duration, ops ...backend.Op) []backend.Op {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	c.Do(ctx, ops)
	return ops
}

func (c *client) try(ops ...backend.Op) []backend.Op { return c.within(patience, ops...) }

// do runs operations that must not fail.
func (c *client) do(ops ...backend.Op) []backend.Op {
	c.t.Helper()
	for _, op := range c.try(ops...) {
		if op.Err != nil {
			c.t.Fatalf("operation of kind %d on %q: %v", op.Kind, op.Key, op.Err)
		}
	}
	return ops
}

func (c *client) pingWithin(d time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	return c.Ping(ctx)
}

func (c *client) ping() {
	c.t.Helper()
	if err := c.pingWithin(patience); err != nil {
		c.t.Fatalf("Ping: %v", err)
	}
}

// recover pings as a cache does, with a short deadline, until that succeeds.
func (c *client) recover() {
	c.t.Helper()
	eventually(c.t, "Ping to succeed", func() bool { return c.pingWithin(250*time.Millisecond) == nil })
}

// watch writes key and watches it.
func (c *client) watch(key string) {
	c.t.Helper()
	if !c.do(set(key, "v"), watch(key))[1].Watched {
		c.t.Fatalf("%q is not watched", key)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func get(key string) backend.Op   { return backend.Op{Kind: backend.Get, Key: key} }
func watch(key string) backend.Op { return backend.Op{Kind: backend.Watch, Key: key} }
func del(key string) backend.Op   { return backend.Op{Kind: backend.Delete, Key: key} }

func set(key, value string) backend.Op {
	return backend.Op{Kind: backend.Set, Key: key, Value: []byte(value), TTL: time.Hour}
}

func add(key, value string) backend.Op {
	return backend.Op{Kind: backend.Add, Key: key, Value: []byte(value), TTL: time.Hour}
}

// each returns n operations, on the keys prefix0, prefix1 and so on.
func each(n int, prefix string, op func(key string) backend.Op) []backend.Op {
	ops := make([]backend.Op, n)
	for i := range ops {
		ops[i] = op(prefix + strconv.Itoa(i))
	}
	return ops
}

// setOwnName is a Set whose value is its key.
func setOwnName(key string) backend.Op { return set(key, key) }

func withUser(url, userinfo string) string {
	return strings.Replace(url, "://", "://"+userinfo+"@", 1)
}

// dialing returns options whose sockets come from dial.
func dialing(dial func(ctx context.Context, addr string) (net.Conn, error)) *redis.Options {
	return &redis.Options{Client: &rueidis.ClientOption{
		DialCtxFn: func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
			return dial(ctx, addr)
		},
	}}
}

func dialTCP(ctx context.Context, addr string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", addr)
}

// through returns options that reach each of the servers through a link of its own.
func through(t *testing.T, servers ...*testserver.RedisServer) (*redis.Options, []*testserver.Relay) {
	dial, links := testserver.Detour(t, servers...)
	return dialing(dial), links
}

// A tap is a connection whose reads and writes pass through functions, which may be nil.
type tap struct {
	net.Conn
	read, write func(data []byte) []byte
	unread      []byte
}

func (c *tap) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		n, err := c.Conn.Read(p)
		if err != nil || c.read == nil {
			return n, err
		}
		c.unread = c.read(bytes.Clone(p[:n]))
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *tap) Write(p []byte) (int, error) {
	data := p
	if c.write != nil {
		data = c.write(p)
	}
	_, err := c.Conn.Write(data)
	return len(p), err
}

// tapping returns options that set up a tap on each connection.
func tapping(setUp func(*tap)) *redis.Options {
	return dialing(func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := dialTCP(ctx, addr)
		if err != nil {
			return nil, err
		}
		c := &tap{Conn: conn}
		setUp(c)
		return c, nil
	})
}

// rewriting returns options that replace text in both directions.
func rewriting(old, replacement string) *redis.Options {
	replace := func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(old), []byte(replacement)) }
	return tapping(func(c *tap) { c.read, c.write = replace, replace })
}
