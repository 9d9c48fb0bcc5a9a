package cache_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
)

func TestRoundTrips(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), tenantContext(t)
	xn, yn := f.node(), f.node()
	spec := revSpec{Scope: dims(byTenant), Load: db.load}
	x, y := defineOn(xn, spec), defineOn(yn, spec)
	get := func(e *revEntity, id int) func() { return func() { wantGet(ctx, t, e, id, 0) } }

	xn.wantTrips(4, get(x, 1)) // a scope's first use adds one
	xn.wantTrips(0, get(x, 1))
	xn.wantTrips(3, get(x, 2))
	xn.wantTrips(0, get(x, 2))
	yn.wantTrips(2, get(y, 1))
	yn.wantTrips(1, get(y, 2))
	yn.wantTrips(0, get(y, 2))
	xn.wantTrips(1, func() { noErr(t, x.Invalidate(ctx, 2)) })
	xn.wantTrips(3, get(x, 2))
	xn.wantTrips(0, get(x, 2))
	wantEqual(t, "X's reads", xn.stats("item").Reads, cache.Reads{Loaded: 3, L1: 3})
	wantEqual(t, "Y's reads", yn.stats("item").Reads, cache.Reads{L2: 2, L1: 1})
}

func TestAlwaysCheckTakesOneRoundTrip(t *testing.T) {
	n, db, ctx := onRedis(t).node(), new(origin), tenantContext(t)
	spec := reachable(db)
	spec.AlwaysCheck = true
	e := defineOn(n, spec)
	wantGet(ctx, t, e, 1, 0)
	n.wantTrips(1, func() { wantGet(ctx, t, e, 1, 0) })
	db.wantLoads(t, 1)
}

func TestLocalHitAllocations(t *testing.T) {
	type flat struct {
		Name  string
		Cents int
	}
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		n := f.node()
		ctx, cancel := context.WithCancel(byLocale.With(tenantContext(t), "de"))
		defer cancel()
		child := defineOn(n, reachable(new(origin)))
		list := func(ctx context.Context, _ string) ([]int, error) {
			rev, err := child.Get(ctx, 1)
			return []int{rev}, err
		}
		shared := defineOn(n, cache.Spec[string, []int]{Name: "shared", Scope: dims(byTenant), Vary: dims(byLocale), Load: list, Shared: true})
		copied := defineOn(n, cache.Spec[string, []int]{Name: "copied", Scope: dims(byTenant), Load: list})
		plain := defineOn(n, cache.Spec[int, flat]{Name: "flat", Load: func(context.Context, int) (flat, error) { return flat{"kettle", 1}, nil }})
		for name, tc := range map[string]struct {
			allocs float64
			get    func() error
		}{
			"shared": {0, func() error { _, err := shared.Get(ctx, "a"); return err }},
			"flat":   {0, func() error { _, err := plain.Get(ctx, 1); return err }},
			"copied": {1, func() error { _, err := copied.Get(ctx, "a"); return err }},
		} {
			wantEqual(t, "allocations of "+name, testing.AllocsPerRun(1000, func() { noErr(t, tc.get()) }), tc.allocs)
		}
	})
}

func TestPeekNeverLoads(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	spec := revSpec{Load: db.load, NotFoundTTL: time.Hour}
	x, y := defineOn(f.node(), spec), defineOn(f.node(), spec)
	db.set(2, -1)
	wantCached(ctx, t, x, 1, false)
	wantGet(ctx, t, x, 1, 0)
	wantGetErr(ctx, t, x, 2, cache.ErrNotFound)
	wantCached(ctx, t, y, 1, true)
	wantCached(ctx, t, y, 2, false)
	db.wantLoads(t, 2)
}

func TestKeyIsTheEntrysKeyInRedis(t *testing.T) {
	f, ctx := onRedis(t), byLocale.With(tenantContext(t), "de")
	e := defineOn(f.node(), revSpec{Version: 1, Scope: dims(byTenant), Vary: dims(byLocale), Load: new(origin).load})
	key, err := e.Key(ctx, 915)
	noErr(t, err)
	if !regexp.MustCompile(`^shop:item:v1-[a-z0-9]+:tenant=42:g[a-z0-9]+:915:locale=de$`).MatchString(key) {
		t.Errorf("Key = %q", key)
	}
	wantGet(ctx, t, e, 915, 0)
	wantEqual(t, "entries", f.keys("shop:item:*"), []string{key})
	noErr(t, e.InvalidateAll(ctx))
	if next, err := e.Key(ctx, 915); err != nil || next == key {
		t.Errorf("after InvalidateAll, Key = %q, %v", next, err)
	}
}

func TestNotFound(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		spec := revSpec{Load: db.load, NotFoundTTL: time.Minute, StaleWhileRevalidate: time.Hour}
		x, y := defineOn(f.node(), spec), defineOn(f.node(), spec)
		db.set(1, -1)
		for _, e := range []*revEntity{x, x, y} {
			wantGetErr(ctx, t, e, 1, cache.ErrNotFound)
		}
		db.wantLoads(t, 1)
		elapse(time.Minute)
		wantGetErr(ctx, t, y, 1, cache.ErrNotFound)
		db.wantLoads(t, 2)
		db.set(1, 3)
		noErr(t, x.Invalidate(ctx, 1))
		wantGet(ctx, t, y, 1, 3)

		uncached := defineOn(f.node(), revSpec{Name: "user", Load: db.load})
		db.failWith(fmt.Errorf("no row: %w", cache.ErrNotFound))
		wantGetErr(ctx, t, uncached, 1, cache.ErrNotFound)
		db.failWith(nil)
		wantGet(ctx, t, uncached, 1, 3)
	})
}

func TestValidate(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	least := 0
	spec := revSpec{Load: db.load, Validate: func(rev int) error {
		if rev < least {
			return errors.New("too old")
		}
		return nil
	}}
	xn := f.node()
	x := defineOn(xn, spec)
	wantGet(ctx, t, x, 1, 0)

	least = 1
	wantCached(ctx, t, x, 1, false)
	wantCached(ctx, t, defineOn(f.node(), spec), 1, false)
	wantGet(ctx, t, x, 1, 0)
	wantEqual(t, "rejected", xn.stats("item").NotStored.Rejected, 1)
	db.set(1, 1)
	wantGet(ctx, t, x, 1, 1)
	wantGet(ctx, t, defineOn(f.node(), spec), 1, 1)
	db.wantLoads(t, 3)
}

func TestNormalize(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		ctx := t.Context()
		var asked []string
		e := defineOn(f.node(), cache.Spec[string, string]{Normalize: strings.ToLower, Load: func(_ context.Context, id string) (string, error) {
			asked = append(asked, id)
			return id, nil
		}})
		wantGet(ctx, t, e, "Ab", "ab")
		got, err := e.GetMany(ctx, []string{"AB", "aB"})
		noErr(t, err)
		wantEqual(t, "GetMany", got, map[string]string{"AB": "ab", "aB": "ab"})
		ids := []string{"AB"}
		noErr(t, e.Invalidate(ctx, ids...))
		wantEqual(t, "the caller's ids", ids, []string{"AB"})
		wantGet(ctx, t, e, "ab", "ab")
		noErr(t, e.Set(ctx, "aB", "set"))
		wantGet(ctx, t, e, "Ab", "ab")
		wantEqual(t, "loads", asked, []string{"ab", "ab", "ab"})
	})
}

func TestBackendErrorFallsThroughToTheLoader(t *testing.T) {
	for step, match := range map[string]opMatch{
		"generations": opOn(backend.Watch, ":gen:all"), "lookup": entryRead, "lease": opOn(backend.Add, ":lease:"), "store": entryWrite,
	} {
		for _, cause := range []error{backend.ErrRefused, errors.New("connection reset")} {
			t.Run(step, func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fleet) {
					n, db, ctx := f.node(), new(origin), t.Context()
					e := defineOn(n, revSpec{Load: db.load})
					n.failOps(match, cause)
					db.set(1, 1)
					wantGet(ctx, t, e, 1, 1)
					db.set(1, 2)
					noErr(t, e.Invalidate(ctx, 1))
					wantGet(ctx, t, e, 1, 2)
				})
			})
		}
	}
}

func TestP6NoScanAndEveryKeyExpires(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), tenantContext(t)
	monitor := f.redis.Monitor()
	n := f.node()
	spec := reachable(db)
	spec.NotFoundTTL = time.Minute
	e := defineOn(n, spec)
	db.set(3, -1)
	for _, way := range invalidations {
		noErr(t, way.run(ctx, n, e))
		wantMany(ctx, t, e, idsBelow(4), 3)
		noErr(t, e.Set(ctx, 5, 5))
	}
	for id, ttl := range map[int]time.Duration{6: 0, 7: 1000 * time.Hour} { // a mark, and extended generations
		_, err := e.GetOrLoad(ctx, id, func(ctx context.Context) (int, error) { cache.SetTTL(ctx, ttl); return 0, nil })
		noErr(t, err)
	}
	load := db.stall(t) // a lease
	goGet(ctx, t, e, 8)
	load.await()

	keys := f.keys("*")
	wantBetween(t, "keys", len(keys), 20, 100)
	for _, key := range keys {
		if !strings.HasPrefix(key, "shop:") || f.redis.Do("PTTL", key).Int == -1 {
			t.Errorf("key %q is outside the service, or never expires", key)
		}
	}
	commands := monitor.Commands()
	wantBetween(t, "commands", len(commands), 100, 10_000)
	for _, command := range commands {
		if slices.Contains([]string{"KEYS", "SCAN", "FLUSHALL", "FLUSHDB", "SELECT"}, command[0]) {
			t.Errorf("sent %q", command)
		}
	}
}
