package cache_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

// hangLimit is how long a test waits for an event before it calls that a hang.
const hangLimit = time.Minute

var (
	byTenant = keyspace.NewDimension("tenant", nil)
	byLocale = keyspace.NewDimension("locale", nil)

	errSource = errors.New("the source is down")
)

func dims(d ...*keyspace.Dimension) []*keyspace.Dimension { return d }

// A fleet starts instances of the service "shop" on one store. With neither store, they have no backend.
type fleet struct {
	t     *testing.T
	redis *testserver.RedisServer
	store *memory.Store
}

func onRedis(t *testing.T) *fleet { return &fleet{t: t, redis: testserver.Redis(t)} }

// inBubble runs test on the memory backend and a fake clock.
func inBubble(t *testing.T, test func(*testing.T, *fleet)) {
	synctest.Test(t, func(t *testing.T) { test(t, &fleet{t: t, store: memory.NewStore()}) })
}

// withAndWithoutRedis runs test twice: an embedded cache makes the same promises.
func withAndWithoutRedis(t *testing.T, test func(*testing.T, *fleet)) {
	t.Run("redis", func(t *testing.T) { test(t, onRedis(t)) })
	t.Run("embedded", func(t *testing.T) { test(t, &fleet{t: t}) })
}

// A node is one instance.
type node struct {
	*cache.Cache
	*wire // nil with no backend
	t     *testing.T
	logs  *testserver.Log
}

// node starts an instance whose MaxStaleness is too long to hide a missed invalidation.
func (f *fleet) node(tweaks ...func(*cache.Config)) *node {
	f.t.Helper()
	n := &node{t: f.t, logs: new(testserver.Log)}
	cfg := cache.Config{
		Service: "shop", LocalBytes: 8 << 20, MaxStaleness: time.Hour, BackendTimeout: 2 * hangLimit,
		Logger: slog.New(slog.NewTextHandler(n.logs, nil)),
	}
	var inner backend.Pusher
	if f.redis != nil {
		b, err := redis.Open(f.redis.URL(), nil)
		noErr(f.t, err)
		inner = b
	} else if f.store != nil {
		inner = f.store.Open()
	}
	if inner != nil {
		n.wire = &wire{t: f.t, inner: inner}
		cfg.Backend = wireBackend{n.wire}
	}
	for _, tweak := range tweaks {
		tweak(&cfg)
	}
	var err error
	n.Cache, err = cache.New(cfg)
	noErr(f.t, err)
	f.t.Cleanup(func() { _ = n.Close() })
	return n
}

// keys returns the keys in Redis that match pattern.
func (f *fleet) keys(pattern string) []string { return f.redis.Do("KEYS", pattern).Strings() }

func (n *node) stats(entity string) cache.EntityStats { return n.Stats().Entities[entity] }

// defineOn defines an entity, by default named "item" and with a TTL of an hour.
func defineOn[K comparable, V any](n *node, spec cache.Spec[K, V]) *cache.Entity[K, V] {
	n.t.Helper()
	spec.Name, spec.TTL = cmp.Or(spec.Name, "item"), cmp.Or(spec.TTL, time.Hour)
	e, err := cache.Define(n.Cache, spec)
	noErr(n.t, err)
	return e
}

// Most tests cache a record's revision under its number.
type (
	revSpec   = cache.Spec[int, int]
	revEntity = cache.Entity[int, int]
)

// through returns a loader that reads the same id of child, and takes an absence or an error for -1.
func through(child *revEntity) func(context.Context, int) (int, error) {
	return func(ctx context.Context, id int) (int, error) {
		if rev, err := child.Get(ctx, id); err == nil {
			return rev, nil
		}
		return -1, nil
	}
}

// An origin stands for a database. Records start at revision 0, and one with a negative revision is absent.
type origin struct {
	mu      sync.Mutex
	revs    map[int]int
	err     error
	loads   int
	batches [][]int
	gates   []*gate
}

func (o *origin) set(id, rev int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.revs == nil {
		o.revs = make(map[int]int)
	}
	o.revs[id] = rev
}

func (o *origin) failWith(err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.err = err
}

// stall makes the next load stop after it has read its records.
func (o *origin) stall(t *testing.T) *gate {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.gates = append(o.gates, newGate(t))
	return o.gates[len(o.gates)-1]
}

func (o *origin) loadMany(ctx context.Context, ids []int) (map[int]int, error) {
	o.mu.Lock()
	o.loads++
	o.batches = append(o.batches, slices.Sorted(slices.Values(ids)))
	revs, err := make(map[int]int, len(ids)), o.err
	for _, id := range ids {
		if rev := o.revs[id]; rev >= 0 {
			revs[id] = rev
		}
	}
	var g *gate
	if len(o.gates) > 0 {
		g, o.gates = o.gates[0], o.gates[1:]
	}
	o.mu.Unlock()
	if g != nil {
		g.pass(ctx)
	}
	return revs, cmp.Or(err, ctx.Err())
}

func (o *origin) load(ctx context.Context, id int) (int, error) {
	revs, err := o.loadMany(ctx, []int{id})
	if _, ok := revs[id]; !ok && err == nil {
		err = cache.ErrNotFound
	}
	return revs[id], err
}

// tagged returns a loader that names its tags after it has read the record.
func (o *origin) tagged(tags ...string) func(context.Context, int) (int, error) {
	return func(ctx context.Context, id int) (int, error) {
		defer cache.Tag(ctx, tags...)
		return o.load(ctx, id)
	}
}

func (o *origin) count() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.loads
}

func (o *origin) wantLoads(t *testing.T, want int) {
	t.Helper()
	wantEqual(t, "loads", o.count(), want)
}

// A gate stops one goroutine until the test opens it.
type gate struct {
	t               *testing.T
	reached, opened chan struct{}
	open            func()
}

func newGate(t *testing.T) *gate {
	g := &gate{t: t, reached: make(chan struct{}), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	return g
}

func (g *gate) pass(ctx context.Context) {
	close(g.reached)
	select {
	case <-g.opened:
	case <-ctx.Done():
	}
}

// await returns when a goroutine is at the gate.
func (g *gate) await() {
	g.t.Helper()
	receive(g.t, g.reached)
}

func receive[T any](t *testing.T, ch <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-ch:
	case <-time.After(hangLimit):
		t.Fatal("the event never came")
	}
	return v
}

// A future is the result of a call on another goroutine.
type future[V any] struct {
	t     *testing.T
	done  chan struct{}
	value V
	err   error
}

func inBackground[V any](t *testing.T, f func() (V, error)) *future[V] {
	r := &future[V]{t: t, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.value, r.err = f()
	}()
	return r
}

func goDo(t *testing.T, f func() error) *future[bool] {
	return inBackground(t, func() (bool, error) { return true, f() })
}

func goGet[K comparable, V any](ctx context.Context, t *testing.T, e *cache.Entity[K, V], id K) *future[V] {
	return inBackground(t, func() (V, error) { return e.Get(ctx, id) })
}

// goJoin is goGet that returns once the read has begun to wait, for a shared load or the backend.
func goJoin[K comparable, V any](ctx context.Context, t *testing.T, e *cache.Entity[K, V], id K) *future[V] {
	t.Helper()
	waiting := make(chan struct{})
	r := goGet(watchedContext{ctx, sync.OnceFunc(func() { close(waiting) })}, t, e, id)
	receive(t, waiting)
	return r
}

type watchedContext struct {
	context.Context
	waiting func()
}

func (c watchedContext) Done() <-chan struct{} {
	c.waiting()
	return c.Context.Done()
}

func (r *future[V]) wait() (V, error) {
	r.t.Helper()
	receive(r.t, r.done)
	return r.value, r.err
}

func (r *future[V]) want(want V) {
	r.t.Helper()
	got, err := r.wait()
	noErr(r.t, err)
	wantEqual(r.t, "value", got, want)
}

func (r *future[V]) wantErr(target error) {
	r.t.Helper()
	_, err := r.wait()
	wantIs(r.t, err, target)
}

// elapse moves a bubble's clock, and lets background work run as far as it can.
func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func idsBelow(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i
	}
	return ids
}

func noErr(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantIs(t *testing.T, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("error = %v, want %v", err, target)
	}
}

func wantMention(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("error = %v, want one that mentions %q", err, text)
	}
}

func wantEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s = %+v, want %+v", what, got, want)
	}
}

func wantBetween[T cmp.Ordered](t *testing.T, what string, got, least, most T) {
	t.Helper()
	if got < least || got > most {
		t.Fatalf("%s = %v, want %v to %v", what, got, least, most)
	}
}

func wantGet[K comparable, V any](ctx context.Context, t *testing.T, e *cache.Entity[K, V], id K, want V) {
	t.Helper()
	got, err := e.Get(ctx, id)
	noErr(t, err)
	wantEqual(t, "Get", got, want)
}

func wantGetErr[K comparable, V any](ctx context.Context, t *testing.T, e *cache.Entity[K, V], id K, target error) {
	t.Helper()
	_, err := e.Get(ctx, id)
	wantIs(t, err, target)
}

func wantMany(ctx context.Context, t *testing.T, e *revEntity, ids []int, want int) map[int]int {
	t.Helper()
	got, err := e.GetMany(ctx, ids)
	noErr(t, err)
	wantEqual(t, "values", len(got), want)
	return got
}

func wantCached[K comparable, V any](ctx context.Context, t *testing.T, e *cache.Entity[K, V], id K, want bool) {
	t.Helper()
	_, ok, err := e.Peek(ctx, id)
	noErr(t, err)
	wantEqual(t, "cached", ok, want)
}

// seed stores a value for id without calling the entity's loader.
func seed[K comparable, V any](ctx context.Context, t *testing.T, e *cache.Entity[K, V], id K, v V) {
	t.Helper()
	_, err := e.GetOrLoad(ctx, id, func(context.Context) (V, error) { return v, nil })
	noErr(t, err)
}
