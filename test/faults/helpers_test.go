package faults

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/rueidis"
	"go.uber.org/goleak"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/layer/remote"
)

const (
	// patience bounds waits for what must happen. While other tests starve the process, no fill fits
	// in a short BackendTimeout, so it is long enough to outwait them.
	patience = 4 * time.Minute

	// The cache's defaults.
	budget       = 250 * time.Millisecond
	maxStaleness = 5 * time.Second

	// brief is the MaxStaleness of tests that wait it out in real time.
	brief = 400 * time.Millisecond
)

// Parts of the lines that report a change of state.
const (
	saysDown      = "the backend is down;"
	saysBack      = "the backend is back"
	saysQueued    = "being queued"
	saysDelivered = "queued invalidations are delivered"
	saysNoPush    = "cannot push"
)

func TestMain(m *testing.M) {
	// The tests mostly wait on servers. A -parallel on the command line is parsed later, and wins.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m) // no goroutine outlives Close
}

// A source is a database in which a record's value is its revision, starting at 0.
type source struct {
	mu        sync.Mutex
	revisions map[int]int
	loads     map[int]int
	err       error
	delay     time.Duration // between reading a record and returning it
	unread    int
}

func newSource() *source {
	return &source{revisions: map[int]int{}, loads: map[int]int{}, unread: 1_000_000}
}

func (s *source) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *source) load(_ context.Context, id int) (revision int, err error) {
	var delay time.Duration
	s.locked(func() {
		s.loads[id]++
		revision, err, delay = s.revisions[id], s.err, s.delay
	})
	time.Sleep(delay)
	return revision, err
}

func (s *source) write(id int)             { s.locked(func() { s.revisions[id]++ }) }
func (s *source) fail(err error)           { s.locked(func() { s.err = err }) }
func (s *source) slow(delay time.Duration) { s.locked(func() { s.delay = delay }) }

func (s *source) loadsOf(id int) (n int) {
	s.locked(func() { n = s.loads[id] })
	return n
}

// cold returns an id that nobody has read.
func (s *source) cold() (id int) {
	s.locked(func() { s.unread++; id = s.unread })
	return id
}

// A logbook keeps what a cache logs.
type logbook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logbook) count(part string) int { return strings.Count(l.String(), part) }

// An instance is a cache with one entity, "item", over a source.
type instance struct {
	*cache.Cache
	t     *testing.T
	src   *source
	items *cache.Entity[int, int]
	log   *logbook
}

func start(t *testing.T, src *source, cfg cache.Config) *instance {
	t.Helper()
	in := &instance{t: t, src: src, log: new(logbook)}
	cfg.Service, cfg.Logger = "shop", slog.New(slog.NewTextHandler(in.log, nil))
	if cfg.LocalBytes == 0 {
		cfg.LocalBytes = 4 << 20
	}
	var err error
	in.Cache, err = cache.New(cfg)
	must(t, err)
	t.Cleanup(func() {
		_ = in.Close() // some tests end with a queue
		if t.Failed() {
			t.Logf("an instance logged:\n%s", in.log)
		}
	})
	in.items = in.define(cache.Spec[int, int]{Name: "item"})
	return in
}

// define adds an entity that by default reads the source, and keeps values for an hour.
func (in *instance) define(spec cache.Spec[int, int]) *cache.Entity[int, int] {
	in.t.Helper()
	if spec.TTL == 0 {
		spec.TTL = time.Hour
	}
	if spec.Load == nil {
		spec.Load = in.src.load
	}
	e, err := cache.Define(in.Cache, spec)
	must(in.t, err)
	return e
}

func (in *instance) get(id int) int {
	in.t.Helper()
	revision, err := in.items.Get(context.Background(), id)
	must(in.t, err)
	return revision
}

func (in *instance) want(id, revision int) {
	in.t.Helper()
	wantValue(context.Background(), in.t, in.items, id, revision)
}

func wantValue(ctx context.Context, t *testing.T, e *cache.Entity[int, int], id, want int) {
	t.Helper()
	if got, err := e.Get(ctx, id); err != nil || got != want {
		t.Fatalf("Get(%d) = %d, %v; want %d", id, got, err, want)
	}
}

// change writes a record and invalidates it, which must end in want.
func (in *instance) change(id int, want error) {
	in.t.Helper()
	in.src.write(id)
	wantError(in.t, in.items.Invalidate(context.Background(), id), want)
}

// drain is Drain without its limit of a few seconds on the wait for replicas.
func (in *instance) drain() {
	in.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := in.Drain(ctx)
	for errors.Is(err, remote.ErrNotReplicated) && ctx.Err() == nil {
		err = in.Drain(ctx)
	}
	must(in.t, err)
}

func (in *instance) wantLogged(part string, times int) {
	in.t.Helper()
	if got := in.log.count(part); got != times {
		in.t.Errorf("%q was logged %d times; want %d", part, got, times)
	}
}

// awaitSharing waits until what x loads reaches y through the backend.
func awaitSharing(x, y *instance) {
	x.t.Helper()
	eventually(x.t, "the instances to share a load", func() bool {
		id := x.src.cold()
		x.get(id)
		y.get(id)
		return x.src.loadsOf(id) == 1
	})
}

// warm leaves a record in the backend, and in the local tier of both instances.
func warm(x, y *instance) (id int) {
	x.t.Helper()
	return warmOneOf(x.src.cold, x, y)
}

// warmOneOf is warm for one of the ids that cold returns.
func warmOneOf(cold func() int, x, y *instance) (id int) {
	x.t.Helper()
	eventually(x.t, "a record to be in every tier", func() bool {
		id = cold()
		for range 2 {
			x.get(id)
			y.get(id)
		}
		return x.src.loadsOf(id) == 1
	})
	return id
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("the error is %v; want %v", got, want)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

// starved runs f, and returns for how long the process was kept from running meanwhile. A limit
// in real time is raised by that much, so that a loaded machine fails no test.
func starved(f func()) (total time.Duration) {
	const nap, noise = 5 * time.Millisecond, 5 * time.Millisecond
	var done atomic.Bool
	var witness sync.WaitGroup
	last := time.Now()
	witness.Go(func() {
		for running := true; running; last = time.Now() {
			running = !done.Load()
			time.Sleep(nap)
			runtime.Gosched() // a timer would put it ahead of the goroutines that are waiting to run
			total += max(time.Since(last)-nap-noise, 0)
		}
	})
	defer witness.Wait()
	defer done.Store(true)
	f()
	return
}

func openRedis(t *testing.T, url string, opts *redis.Options) backend.Pusher {
	t.Helper()
	b, err := redis.Open(url, opts)
	must(t, err)
	return b
}

func withUser(url, userinfo string) string {
	return strings.Replace(url, "://", "://"+userinfo+"@", 1)
}

// user returns the arguments for a server with the user app, whose password is sesame.
func user(rules string) []string { return strings.Fields("--user app on >sesame " + rules) }

// through returns options that reach each of the servers over a link of its own.
func through(t *testing.T, servers ...*testserver.RedisServer) (*redis.Options, []*testserver.Relay) {
	t.Helper()
	detour, links := testserver.Detour(t, servers...)
	dial := func(ctx context.Context, addr string, _ *net.Dialer, _ *tls.Config) (net.Conn, error) {
		return detour(ctx, addr)
	}
	return &redis.Options{Client: &rueidis.ClientOption{DialCtxFn: dial}}, links
}
