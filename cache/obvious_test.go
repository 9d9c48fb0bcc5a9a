package cache_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

func TestSetLeavesTheSourcesValue(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		ctx, n, db := t.Context(), f.node(), new(origin)
		items := defineOn(n, revSpec{Load: db.load})
		db.set(1, 2)
		noErr(t, items.Set(ctx, 1, 2))
		noErr(t, items.Set(ctx, 1, 1)) // from a slower writer
		wantGet(ctx, t, items, 1, 2)

		pages := defineOn(n, revSpec{Name: "page", Load: items.Get})
		noErr(t, pages.Set(ctx, 1, 2))
		db.set(1, 3)
		noErr(t, items.Invalidate(ctx, 1))
		wantGet(ctx, t, pages, 1, 3)

		scores := defineOn(n, revSpec{Name: "score"})
		noErr(t, scores.Set(ctx, 1, 1))
		noErr(t, scores.Set(cache.Bypass(ctx), 1, 2))
		wantCached(ctx, t, scores, 1, false)
	})
}

func TestGetOrLoadDoesNotTakeWhatSetStored(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx := t.Context()
		x, y := defineOn(f.node(), revSpec{}), defineOn(f.node(), revSpec{})
		for id, e := range []*revEntity{x, y} {
			noErr(t, x.Set(ctx, id, 1))
			wantGet(ctx, t, e, id, 1)
			got, err := e.GetOrLoad(ctx, id, func(context.Context) (int, error) { return 2, nil })
			noErr(t, err)
			wantEqual(t, "value", got, 2)
			wantGet(ctx, t, e, id, 2)
		}
	})
}

func TestAnEntryDoesNotOutliveAPeekThatMissed(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		ctx, n := t.Context(), f.node()
		scores := defineOn(n, revSpec{})
		pages := defineOn(n, revSpec{Name: "page", Load: func(ctx context.Context, id int) (int, error) {
			score, _, err := scores.Peek(ctx, id)
			return score, err
		}})
		wantGet(ctx, t, pages, 1, 0)
		noErr(t, scores.Set(ctx, 1, 5))
		wantGet(ctx, t, pages, 1, 5)
		wantCached(ctx, t, pages, 1, true)
		noErr(t, scores.InvalidateAll(ctx))
		wantGet(ctx, t, pages, 1, 0)
	})
}

func TestInvalidateScopeCoversVary(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		shop := keyspace.NewDimension("shop", nil)
		n, db := f.node(), new(origin)
		a, b := shop.With(t.Context(), "a"), shop.With(t.Context(), "b")
		early := defineOn(n, revSpec{Name: "early", Vary: dims(shop), Load: db.load})
		wantGet(a, t, early, 1, 0)
		varied := defineOn(n, revSpec{Name: "varied", Vary: dims(shop), Load: db.load})
		set := defineOn(n, revSpec{Name: "set", Vary: dims(shop)})
		scoped := defineOn(n, revSpec{Scope: dims(shop), Load: db.load})
		for _, invalidator := range []*node{n, f.node()} {
			wantGet(a, t, scoped, 1, 0)
			wantGet(a, t, varied, 1, 0)
			wantGet(b, t, varied, 1, 0)
			noErr(t, set.Set(a, 1, 0))
			wantCached(a, t, set, 1, true)
			noErr(t, invalidator.InvalidateScope(t.Context(), shop, "a"))
			elapse(time.Second)
			for _, e := range []*revEntity{early, varied, set, scoped} {
				wantCached(a, t, e, 1, false)
			}
			wantCached(b, t, varied, 1, true)
		}
	})
}

func TestAWorkerWithTheWrongScope(t *testing.T) {
	region := keyspace.NewDimension("region", nil)
	scopes := [][]*keyspace.Dimension{nil, dims(byTenant), dims(region), dims(byTenant, region)}
	for i, scope := range scopes {
		for j, workers := range scopes {
			inBubble(t, func(t *testing.T, f *fleet) {
				ctx := region.With(tenantContext(t), "eu")
				e := defineOn(f.node(), revSpec{Scope: scope, Load: new(origin).load})
				wantGet(ctx, t, e, 1, 0)
				wantGet(ctx, t, e, 2, 0)
				err := cache.Invalidate(ctx, f.node().Cache, "item", workers, 1)
				if i == j {
					noErr(t, err)
				} else {
					wantMention(t, err, "Scope")
				}
				elapse(time.Second)
				wantCached(ctx, t, e, 1, false)
				wantCached(ctx, t, e, 2, i == j)
			})
		}
	}
}

func TestMaxConcurrentLoadsHoldsForLoadersThatIgnoreTheirContext(t *testing.T) {
	for _, mode := range []cache.Mode{cache.ModeOn, cache.ModeShadow, cache.ModeOff} {
		inBubble(t, func(t *testing.T, f *fleet) {
			var mu sync.Mutex
			var running, most int
			count := func(n int) {
				mu.Lock()
				defer mu.Unlock()
				running += n
				most = max(most, running)
			}
			n := f.node()
			e := defineOn(n, revSpec{MaxConcurrentLoads: 1, LoadTimeout: time.Second, Load: func(context.Context, int) (int, error) {
				count(1)
				defer count(-1)
				time.Sleep(10 * time.Second)
				return 0, nil
			}})
			noErr(t, n.SetMode("item", mode))
			for id := range 20 {
				goGet(t.Context(), t, e, id)
				elapse(700 * time.Millisecond)
			}
			elapse(time.Minute)
			wantEqual(t, "loaders at once", most, 1)
			seed(t.Context(), t, e, 100, 0) // the turn is free again
		})
	}
}

func TestAValueOverLocalBytes(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		n := f.node(func(c *cache.Config) { c.LocalBytes = 100_000 })
		e := defineOn(n, textSpec{Load: func(_ context.Context, size int) (string, error) { return strings.Repeat("a", size), nil }})
		report, _ := e.Warm(t.Context(), slices.Values([]int{200_000}), nil)
		wantMention(t, errors.New(n.logs.String()), "LocalBytes")
		wantCached(t.Context(), t, e, 200_000, f.store != nil)
		if f.store == nil {
			wantEqual(t, "report", report.WarmProgress, cache.WarmProgress{Failed: 1})
			wantEqual(t, "too large", n.stats("item").NotStored.TooLarge, 1)
		}
	})
}

func TestReadsAreCachedAfterTheOutermostCommit(t *testing.T) {
	n, db := (&fleet{t: t}).node(), new(origin)
	e := defineOn(n, revSpec{Load: db.load})
	outer, commit := n.Defer(t.Context())
	inner, release := n.Defer(outer)
	noErr(t, release())
	wantGet(inner, t, e, 1, 0)
	wantCached(t.Context(), t, e, 1, false)
	noErr(t, commit())
	wantGet(inner, t, e, 1, 0)
	wantGet(outer, t, e, 1, 0)
	db.wantLoads(t, 2)
	wantCached(cache.Bypass(outer), t, e, 1, false)
}
