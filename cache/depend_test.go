package cache_test

import (
	"context"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lamina/lamina/cache"
)

func TestP3ThreeLevelsAcrossInstances(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), tenantContext(t)
	var nodes [3]*node
	var items, lists, pages, sites [3]*revEntity
	for i := range nodes {
		n := f.node()
		nodes[i], items[i] = n, defineOn(n, reachable(db))
		// Only the item is in the scope: the others reach it through a tenant that they set themselves.
		lists[i] = defineOn(n, revSpec{Name: "list", Load: func(ctx context.Context, id int) (int, error) {
			return items[i].Get(byTenant.With(ctx, "42"), id)
		}})
		pages[i] = defineOn(n, revSpec{Name: "page", Load: lists[i].Get})
		sites[i] = defineOn(n, revSpec{Name: "site", Load: pages[i].Get})
	}
	for rev, way := range invalidations {
		t.Log(way.name)
		wantGet(ctx, t, lists[0], 1, rev)
		wantGet(ctx, t, pages[1], 1, rev) // from a backend hit
		wantGet(ctx, t, sites[1], 1, rev) // from a local hit
		wantGet(ctx, t, sites[2], 1, rev)
		db.wantLoads(t, rev+1)
		db.set(1, rev+1)
		noErr(t, way.run(ctx, nodes[0], items[0]))
		for i, n := range nodes {
			n.hear()
			for _, e := range []*revEntity{lists[i], pages[i], sites[i]} {
				wantCached(ctx, t, e, 1, false)
			}
		}
	}
}

func TestEveryKindOfReadIsADependency(t *testing.T) {
	for name, read := range map[string]func(context.Context, *revEntity, *origin){
		"miss":      func(ctx context.Context, e *revEntity, _ *origin) { _, _ = e.Get(ctx, 2) },
		"local hit": func(ctx context.Context, e *revEntity, _ *origin) { _, _ = e.Get(ctx, 1) },
		"peek":      func(ctx context.Context, e *revEntity, _ *origin) { _, _, _ = e.Peek(ctx, 1) },
		"batch":     func(ctx context.Context, e *revEntity, _ *origin) { _, _ = e.GetMany(ctx, []int{2, 3, 4}) },
		"not found": func(ctx context.Context, e *revEntity, db *origin) { db.set(2, -1); _, _ = e.Get(ctx, 2) },
		"failure":   func(ctx context.Context, e *revEntity, db *origin) { db.failWith(errSource); _, _ = e.Get(ctx, 2) },
		"goroutines": func(ctx context.Context, e *revEntity, _ *origin) {
			group, ctx := errgroup.WithContext(ctx)
			for id := 2; id < 10; id++ {
				group.Go(func() error { _, err := e.Get(ctx, id); return err })
			}
			_ = group.Wait()
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
				n, db, ctx := f.node(), new(origin), t.Context()
				child := defineOn(n, revSpec{Load: db.load})
				parent := defineOn(n, revSpec{Name: "page", Load: func(ctx context.Context, _ int) (int, error) {
					read(ctx, child, db)
					return 0, nil
				}})
				wantGet(ctx, t, child, 1, 0)
				wantGet(ctx, t, parent, 1, 0)
				noErr(t, child.Invalidate(ctx, 99))
				wantCached(ctx, t, parent, 1, true)
				noErr(t, child.Invalidate(ctx, 1, 2))
				wantCached(ctx, t, parent, 1, false)
			})
		})
	}
}

func TestChildEvictedWhileItsParentLoads(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		n, db, ctx := f.node(func(c *cache.Config) { c.LocalBytes = 4 << 10 }), new(origin), t.Context()
		child := defineOn(n, revSpec{Load: db.load})
		parent := defineOn(n, revSpec{Name: "page", Load: func(inside context.Context, id int) (int, error) {
			rev, err := child.Get(inside, id)
			if rev == 0 {
				_, err = child.GetMany(ctx, idsBelow(100))
				db.set(1, 1)
				_ = child.Invalidate(ctx, 1)
			}
			return rev, err
		}})
		wantGet(ctx, t, parent, 1, 0)
		wantGet(ctx, t, parent, 1, 1)
	})
}

func TestParentInheritsASoonerDeadline(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		n, db, ctx := f.node(), new(origin), t.Context()
		child := defineOn(n, revSpec{Load: db.load, TTL: time.Minute})
		parent := defineOn(n, revSpec{Name: "page", Load: child.Get})
		wantGet(ctx, t, child, 1, 0)
		elapse(40 * time.Second)
		wantGet(ctx, t, parent, 1, 0)
		db.set(1, 1)
		elapse(20 * time.Second)
		wantCached(ctx, t, defineOn(f.node(), revSpec{Name: "page"}), 1, false)
		wantGet(ctx, t, parent, 1, 1)
	})
}

func TestInheritedGenerationsOutliveTheParent(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		n, db, ctx := f.node(), new(origin), t.Context()
		child := defineOn(n, revSpec{Load: db.load, TTL: time.Minute})
		standIn := defineOn(n, revSpec{Name: "page", Load: child.Get, StaleIfError: time.Hour})
		overAbsent := defineOn(n, revSpec{Name: "list", Load: through(child)})
		db.set(2, -1)
		wantGet(ctx, t, standIn, 1, 0)
		wantGet(ctx, t, overAbsent, 2, -1)
		elapse(30 * time.Minute)
		db.failWith(errSource)
		wantGet(ctx, t, standIn, 1, 0)
		wantCached(ctx, t, overAbsent, 2, true)
	})
}

func TestDoNotStoreIsInherited(t *testing.T) {
	n, db, ctx := onRedis(t).node(), new(origin), t.Context()
	child := defineOn(n, revSpec{Load: db.load})
	page := defineOn(n, revSpec{Name: "page"})
	site := defineOn(n, revSpec{Name: "site"})
	for id, read := range []func(context.Context) (int, error){
		func(ctx context.Context) (int, error) {
			cache.SetTTL(ctx, -1)
			cache.SetTTL(ctx, time.Hour)
			return 0, nil
		},
		func(ctx context.Context) (int, error) { return child.Get(cache.Bypass(ctx), 1) },
		func(ctx context.Context) (int, error) { tx, _ := n.Defer(ctx); return child.Get(tx, 1) },
	} {
		_, err := site.GetOrLoad(ctx, id, func(ctx context.Context) (int, error) { return page.GetOrLoad(ctx, id, read) })
		noErr(t, err)
		wantCached(ctx, t, page, id, false)
		wantCached(ctx, t, site, id, false)
	}
	wantEqual(t, "count", n.stats("site").NotStored.NoStore, 3)
}

func TestAsManyDependenciesAsTheLimit(t *testing.T) {
	f, ctx := onRedis(t), t.Context()
	n := f.node()
	child := defineOn(n, revSpec{LoadMany: new(origin).loadMany})
	wantGet(ctx, t, defineOn(n, revSpec{Name: "page", Load: func(ctx context.Context, size int) (int, error) {
		revs, err := child.GetMany(ctx, idsBelow(size))
		return len(revs), err
	}}), 1023, 1023) // the child's entity is one more
	yn := f.node()
	y := defineOn(yn, revSpec{Name: "page"})
	wantCached(ctx, t, y, 1023, true)
	noErr(t, child.Invalidate(ctx, 1022))
	yn.hear()
	wantCached(ctx, t, y, 1023, false)
}
