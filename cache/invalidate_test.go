package cache_test

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
)

// invalidations are all the ways to drop record 1 of a reachable entity, under tenantContext.
var invalidations = []struct {
	name string
	run  func(context.Context, *node, *revEntity) error
}{
	{"record", func(ctx context.Context, _ *node, e *revEntity) error { return e.Invalidate(ctx, 1) }},
	{"entity", func(ctx context.Context, _ *node, e *revEntity) error { return e.InvalidateAll(ctx) }},
	{"scope", func(ctx context.Context, n *node, _ *revEntity) error { return n.InvalidateScope(ctx, byTenant, "42") }},
	{"tag", func(ctx context.Context, n *node, _ *revEntity) error { return n.InvalidateTags(ctx, "sale") }},
	{"service", func(ctx context.Context, n *node, _ *revEntity) error { return n.InvalidateAll(ctx) }},
	{"worker", func(ctx context.Context, n *node, _ *revEntity) error {
		return cache.Invalidate(ctx, n.Cache, "item", dims(byTenant), int64(1))
	}},
	{"commit", func(ctx context.Context, n *node, e *revEntity) error {
		tx, commit := n.Defer(ctx)
		if err := e.Invalidate(tx, 1); err != nil {
			return err
		}
		return commit()
	}},
}

func reachable(db *origin) revSpec { return revSpec{Scope: dims(byTenant), Load: db.tagged("sale")} }

func tenantContext(t *testing.T) context.Context { return byTenant.With(t.Context(), "42") }

func TestP1OwnInvalidationNeedsNoPush(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		n, db, ctx := f.node(), new(origin), tenantContext(t)
		e := defineOn(n, reachable(db))
		if n.wire != nil {
			n.holdPushes()
		}
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		for i, way := range invalidations {
			t.Log(way.name)
			wantGet(ctx, t, e, 1, i)
			db.set(1, i+1)
			noErr(t, way.run(cancelled, n, e))
			wantGet(ctx, t, e, 1, i+1)
		}
		db.wantLoads(t, 1+len(invalidations))
	})
}

func TestP1LateFill(t *testing.T) {
	t.Parallel()
	for _, way := range invalidations {
		t.Run(way.name, func(t *testing.T) {
			withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
				n, db, ctx := f.node(), new(origin), tenantContext(t)
				e := defineOn(n, reachable(db))
				db.set(1, 6) // not the zero value, which a caller left with nothing would have too
				load := db.stall(t)
				first := goGet(ctx, t, e, 1)
				load.await()
				second := goJoin(ctx, t, e, 1)
				db.set(1, 7)
				noErr(t, way.run(ctx, n, e))
				load.open()
				first.want(6)
				second.want(7)
				wantGet(ctx, t, e, 1, 7)
				wantGet(ctx, t, defineOn(f.node(), reachable(db)), 1, 7)
			})
		})
	}
}

func TestLateFillDoesNotDisplaceANewerEntry(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		e := defineOn(f.node(), revSpec{Load: db.load})
		db.set(1, 5)
		load := db.stall(t)
		slow := goGet(ctx, t, e, 1)
		load.await()
		db.set(1, 6)
		noErr(t, e.Invalidate(ctx, 1))
		wantGet(ctx, t, e, 1, 6)
		load.open()
		slow.want(5)
		wantGet(ctx, t, e, 1, 6)
		if f.redis != nil {
			wantGet(ctx, t, defineOn(f.node(), revSpec{Load: db.load}), 1, 6)
		}
		db.wantLoads(t, 2)
	})
}

func TestP1UnderContention(t *testing.T) {
	t.Parallel()
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		n, db := f.node(), new(origin)
		ctx, stop := context.WithCancel(tenantContext(t))
		child := defineOn(n, reachable(db))
		parent := defineOn(n, revSpec{Name: "page", Scope: dims(byTenant), Load: child.Get})
		var floor atomic.Int64
		var readers sync.WaitGroup
		defer readers.Wait()
		defer stop()
		reads := make(chan struct{})
		for _, e := range []*revEntity{child, child, parent, parent, parent} {
			readers.Go(func() {
				for ctx.Err() == nil {
					least := int(floor.Load())
					if rev, err := e.Get(ctx, 1); ctx.Err() == nil && (err != nil || rev < least) {
						t.Errorf("Get = %d, %v after revision %d was announced", rev, err, least)
					}
					select {
					case reads <- struct{}{}:
					case <-ctx.Done():
					}
				}
			})
		}
		for rev := 1; rev <= 300; rev++ {
			db.set(1, rev)
			noErr(t, invalidations[rev%len(invalidations)].run(ctx, n, child))
			floor.Store(int64(rev))
			for range 1 + rev%4 {
				receive(t, reads)
			}
		}
	})
}

func TestP2OnePushReachesOtherInstances(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), tenantContext(t)
	xn, yn := f.node(), f.node()
	x, y := defineOn(xn, reachable(db)), defineOn(yn, reachable(db))
	for i, way := range invalidations {
		t.Log(way.name)
		wantGet(ctx, t, x, 1, i)
		yn.hear()
		wantGet(ctx, t, y, 1, i)
		yn.wantTrips(0, func() { wantGet(ctx, t, y, 1, i) })
		db.set(1, i+1)
		noErr(t, way.run(ctx, xn, x))
		yn.hear()
		wantGet(ctx, t, y, 1, i+1)
	}
	db.wantLoads(t, 1+len(invalidations))
}

func TestP2LateFillOnAnotherInstance(t *testing.T) {
	t.Parallel()
	for _, way := range invalidations {
		t.Run(way.name, func(t *testing.T) {
			f, db, ctx := onRedis(t), new(origin), tenantContext(t)
			xn, yn := f.node(), f.node()
			x, y := defineOn(xn, reachable(db)), defineOn(yn, reachable(db))
			load := db.stall(t)
			slow := goGet(ctx, t, x, 1)
			load.await()
			xn.holdPushes()
			db.set(1, 1)
			noErr(t, way.run(ctx, yn, y))
			load.open()
			slow.want(0)
			wantGet(ctx, t, y, 1, 1)
			xn.hear()
			wantGet(ctx, t, x, 1, 1)
		})
	}
}

func TestUncheckedEntryIsRecheckedWithinAMinute(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		xn, db, ctx := f.node(), new(origin), t.Context()
		x := defineOn(xn, revSpec{Load: db.load})
		wantGet(ctx, t, x, 1, 0)
		elapse(time.Minute)
		xn.wantTrips(1, func() { wantGet(ctx, t, x, 1, 0); wantGet(ctx, t, x, 1, 0) })

		xn.holdPushes()
		db.set(1, 1)
		noErr(t, defineOn(f.node(), revSpec{}).Invalidate(ctx, 1))
		elapse(time.Minute)
		wantGet(ctx, t, x, 1, 1)
	})
}

func TestP3VariantsAndVersions(t *testing.T) {
	type before struct{ Rev int }
	type after struct {
		Rev  int
		Name string
	}
	f, db := onRedis(t), new(origin)
	xn, yn, zn := f.node(), f.node(), f.node()
	x := defineOn(xn, cache.Spec[int, before]{Vary: dims(byLocale), Load: func(ctx context.Context, id int) (before, error) {
		rev, err := db.load(ctx, id)
		return before{rev}, err
	}})
	y := defineOn(yn, cache.Spec[int, after]{Vary: dims(byLocale), Load: func(ctx context.Context, id int) (after, error) {
		rev, err := db.load(ctx, id)
		return after{rev, "kettle"}, err
	}})
	z := defineOn(zn, revSpec{Version: 2, Load: db.load})
	for rev, invalidate := range []func(context.Context, ...int) error{x.Invalidate, y.Invalidate, z.Invalidate} {
		db.set(1, rev)
		noErr(t, invalidate(t.Context(), 1)) // with no locale
		xn.hear()
		yn.hear()
		zn.hear()
		for _, locale := range []string{"de", "en", "de", "en"} {
			ctx := byLocale.With(t.Context(), locale)
			wantGet(ctx, t, x, 1, before{rev})
			wantGet(ctx, t, y, 1, after{rev, "kettle"})
			wantGet(ctx, t, z, 1, rev)
		}
		db.wantLoads(t, 5*(rev+1))
		wantEqual(t, "entries", len(f.keys("shop:item:*")), 5)
	}
}

func TestInvalidationSparesTheRest(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		n, db := f.node(), new(origin)
		items := defineOn(n, revSpec{Scope: dims(byTenant), Load: db.load})
		users := defineOn(n, revSpec{Name: "user", Scope: dims(byTenant), Load: db.load})
		a, b := byTenant.With(t.Context(), "a"), byTenant.With(t.Context(), "b")
		reloads := func(want int, err error) {
			t.Helper()
			noErr(t, err)
			before := db.count()
			for _, ctx := range []context.Context{a, b} {
				wantMany(ctx, t, items, []int{1, 2, 3}, 3)
				wantMany(ctx, t, users, []int{1, 2}, 2)
			}
			db.wantLoads(t, before+want)
		}
		reloads(10, nil)
		reloads(0, items.Invalidate(a))
		reloads(2, items.Invalidate(a, 1, 2, 99))
		reloads(6, items.InvalidateAll(t.Context()))
		reloads(5, n.InvalidateScope(t.Context(), byTenant, "b"))
		reloads(0, n.InvalidateTags(t.Context(), "unused"))
		reloads(10, n.InvalidateAll(t.Context()))
	})
}

func TestEvictedGenerationRevivesNothing(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn := f.node()
	x := defineOn(xn, revSpec{Load: db.load})
	wantGet(ctx, t, x, 1, 0)
	db.set(1, 1)
	noErr(t, xn.InvalidateAll(ctx))
	wantGet(ctx, t, x, 2, 0)
	wantEqual(t, "evicted", f.redis.Do("DEL", "shop:gen:all").Int, 1)
	wantGet(ctx, t, defineOn(f.node(), revSpec{Load: db.load}), 1, 1)
}

func TestInvalidationFromRedisCLI(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), tenantContext(t)
	n := f.node()
	e := defineOn(n, reachable(db))
	commands := []string{"FLUSHALL"}
	for _, name := range []string{"all", "entity:item", "scope:tenant=42", "record:item:tenant=42:1", "tag:sale"} {
		commands = append(commands, "DEL shop:gen:"+name, "INCR shop:gen:"+name)
	}
	for rev, command := range commands {
		t.Log(command)
		wantGet(ctx, t, e, 1, rev)
		db.set(1, rev+1)
		f.redis.Do(strings.Fields(command)...)
		n.hear()
		wantGet(ctx, t, e, 1, rev+1)
	}
	db.wantLoads(t, 1+len(commands))
}

func TestExtendedGenerationKeepsItsEntries(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), tenantContext(t)
	n := f.node()
	e := defineOn(n, reachable(db))
	wantMany(ctx, t, e, idsBelow(5), 5)
	for _, key := range []string{"shop:gen:all", "shop:gen:scope:tenant=42", "shop:gen:tag:sale"} {
		f.redis.Do("EXPIRE", key, "9999999")
		n.hear()
		n.wantTrips(1, func() {
			for id := range 5 {
				wantGet(ctx, t, e, id, 0)
			}
		})
	}
	db.wantLoads(t, 5)
}
