package memcached

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/backendtest"
	"github.com/lamina/lamina/internal/testserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patient has a timeout that no test reaches, so only a context can end a wait.
var patient = &Options{Timeout: time.Hour}

func open(t *testing.T, url string, opts *Options) *Backend {
	t.Helper()
	b, err := Open(url, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func batchOf(kind backend.Kind, n int) []backend.Op {
	ops := make([]backend.Op, n)
	for i := range ops {
		ops[i] = backend.Op{Kind: kind, Key: strconv.Itoa(i), Value: []byte("v"), TTL: time.Hour}
	}
	return ops
}

func mustDo(t *testing.T, b *Backend, ops []backend.Op) {
	t.Helper()
	b.Do(t.Context(), ops)
	for _, op := range ops {
		if op.Err != nil || !op.OK {
			t.Fatalf("kind %d on %q: OK %v, error %v", op.Kind, op.Key, op.OK, op.Err)
		}
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	users := filepath.Join(t.TempDir(), "users")
	if err := os.WriteFile(users, []byte("app:sesame\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	link := testserver.Link(t, testserver.Memcached(t, "-Y", users).Addr())
	opener := func(userinfo string) func() (backend.Backend, error) {
		return func() (backend.Backend, error) { return Open("memcached://"+userinfo+link.Addr(), patient) }
	}
	backendtest.Run(t, opener("app:sesame@"), &backendtest.Options{
		Stall:            func() func() { link.Hold(); return link.Release },
		Disconnect:       link.Kill,
		OpenUnauthorized: opener("app:wrong@"),
	})
	if err := open(t, "memcached://"+link.Addr(), patient).Ping(t.Context()); !errors.Is(err, backend.ErrAuth) {
		t.Errorf("with no credentials: got %v, want ErrAuth", err)
	}
}

func TestConformanceOnThreeServers(t *testing.T) {
	t.Parallel()
	url := testserver.Memcached(t).URL() + "," + testserver.Memcached(t).Addr() + "," + testserver.Memcached(t).Addr()
	backendtest.Run(t, func() (backend.Backend, error) { return Open(url, patient) }, nil)
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	mustDo(t, open(t, testserver.MemcachedUnix(t).URL(), patient), batchOf(backend.Set, 1))
}

func TestNeedlessLoginIsNotStored(t *testing.T) {
	t.Parallel()
	b := open(t, "memcached://app:sesame@"+testserver.Memcached(t).Addr(), patient)
	ops := []backend.Op{{Kind: backend.Get, Key: "auth"}}
	if b.Do(t.Context(), ops); ops[0].OK || ops[0].Err != nil {
		t.Errorf("got %q, %v; want a miss", ops[0].Value, ops[0].Err)
	}
}

func TestRefusalsSpareTheRestOfTheBatch(t *testing.T) {
	t.Parallel()
	ops := batchOf(backend.Set, 6)
	ops[0].Value = make([]byte, 1<<20)
	ops[1].Key = "a b\r\nflush_all"
	ops[2].Key = strings.Repeat("k", 251)
	ops[3].TTL = 0
	ops[4].Kind = 0
	open(t, testserver.Memcached(t).URL(), &Options{MaxConns: 1}).Do(t.Context(), ops)
	for i, want := range []string{"item size", "a key must be", "a key must be", "TTL", "unknown kind"} {
		if err := ops[i].Err; !errors.Is(err, backend.ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("operation %d: got %v, want ErrRefused and %q", i, err, want)
		}
	}
	if !ops[5].OK {
		t.Errorf("the sound operation failed: %v", ops[5].Err)
	}
}

func TestFullServerRefuses(t *testing.T) {
	t.Parallel()
	ops := batchOf(backend.Set, 100)
	for i := range ops {
		ops[i].Value = make([]byte, 100<<10)
	}
	open(t, testserver.Memcached(t, "-m", "2", "-M").URL(), &Options{MaxConns: 1}).Do(t.Context(), ops)
	if err := ops[99].Err; !errors.Is(err, backend.ErrRefused) {
		t.Errorf("got %v, want ErrRefused", err)
	}
}

func TestServerDownThenUp(t *testing.T) {
	t.Parallel()
	up, down := testserver.Memcached(t), testserver.Memcached(t)
	down.Stop()
	b := open(t, up.URL()+","+down.Addr(), patient)
	if err := b.Ping(t.Context()); err == nil || !strings.Contains(err.Error(), down.Addr()) {
		t.Errorf("Ping: got %v, want an error that names %s", err, down.Addr())
	}
	ops := batchOf(backend.Set, 100)
	b.Do(t.Context(), ops)
	for _, op := range ops {
		if reachable := b.serverOf(op.Key).addr == up.Addr(); op.OK != reachable || (op.Err == nil) != reachable || answered(op.Err) {
			t.Fatalf("key %s, server up %v: OK %v, error %v", op.Key, reachable, op.OK, op.Err)
		}
	}
	down.Start()
	mustDo(t, b, batchOf(backend.Set, 100))

	// One Ping clears out all the connections that a restart has broken.
	down.Stop()
	down.Start()
	if err := b.Ping(t.Context()); err != nil {
		t.Fatal(err)
	}
	mustDo(t, b, batchOf(backend.Set, 100))
}

// countingDialer counts dials, and the writes on all of its connections.
type countingDialer struct{ dials, writes atomic.Int64 }

type countedConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func (d *countingDialer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	d.dials.Add(1)
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	return countedConn{conn, &d.writes}, err
}

func TestReadsShareOneCommand(t *testing.T) {
	t.Parallel()
	var d countingDialer
	b := open(t, testserver.Memcached(t).URL(), &Options{Dial: d.dial})
	mustDo(t, b, batchOf(backend.Set, keysPerGet))
	d.writes.Store(0)
	mustDo(t, b, batchOf(backend.Get, keysPerGet))
	if n := d.writes.Load(); n != 1 {
		t.Errorf("the reads took %d writes to the socket, want 1", n)
	}
}

// The batch is that of a lookup which makes its claim too.
func TestReadSharesTheCommandOfOneThatFollowsAWrite(t *testing.T) {
	t.Parallel()
	var d countingDialer
	b := open(t, testserver.Memcached(t).URL(), &Options{Dial: d.dial})
	mustDo(t, b, batchOf(backend.Set, 1))
	d.writes.Store(0)
	mustDo(t, b, []backend.Op{
		{Kind: backend.Get, Key: "0"},
		{Kind: backend.Add, Key: "gen", Value: []byte("7"), TTL: time.Hour},
		{Kind: backend.Watch, Key: "gen"},
	})
	if n := d.writes.Load(); n != 2 {
		t.Errorf("a write and two reads took %d writes to the socket, want 2", n)
	}
}

func TestFrozenServerWith3000Callers(t *testing.T) {
	const callers, maxConns = 3000, 8
	server := testserver.Memcached(t)
	var d countingDialer
	b := open(t, server.URL(), &Options{MaxConns: maxConns, Timeout: time.Hour, Dial: d.dial})
	server.Freeze()

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var started, calls sync.WaitGroup
	started.Add(callers)
	for range callers {
		calls.Go(func() {
			ops := batchOf(backend.Set, 10)
			started.Done()
			if b.Do(ctx, ops); !errors.Is(ops[9].Err, context.Canceled) {
				t.Errorf("got %v, want the context's error", ops[9].Err)
			}
		})
	}
	started.Wait()
	for d.writes.Load() < maxConns {
		time.Sleep(time.Millisecond)
	}
	if n := runtime.NumGoroutine(); n > callers+100 {
		t.Errorf("%d callers took %d goroutines", callers, n)
	}
	if n := d.dials.Load(); n != maxConns {
		t.Errorf("dialed %d connections, want %d", n, maxConns)
	}
	cancel()
	calls.Wait()
	server.Thaw()
	mustDo(t, b, batchOf(backend.Set, 10))
}

func TestTimeoutEndsCallsWithNoDeadline(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	b := open(t, server.URL(), &Options{MaxConns: 1, Timeout: 50 * time.Millisecond})
	server.Freeze()
	var calls sync.WaitGroup
	for range 3000 {
		calls.Go(func() {
			ops := batchOf(backend.Get, 1)
			if b.Do(context.Background(), ops); ops[0].Err == nil || answered(ops[0].Err) {
				t.Errorf("got %v, want a timeout", ops[0].Err)
			}
		})
	}
	calls.Wait()
}
