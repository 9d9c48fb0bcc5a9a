package cache_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
)

func TestDeadlinesAreAbsolute(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		spec := revSpec{Load: db.load, TTL: time.Minute}
		x, y := defineOn(f.node(), spec), defineOn(f.node(), spec)
		wantGet(ctx, t, x, 1, 0)
		db.set(1, 1)
		elapse(59 * time.Second)
		wantGet(ctx, t, y, 1, 0)
		elapse(time.Second)
		wantCached(ctx, t, x, 1, false)
		wantGet(ctx, t, y, 1, 1)
	})
}

func TestSetTTL(t *testing.T) {
	t.Parallel()
	for _, ttl := range []time.Duration{50 * time.Millisecond, 5 * time.Hour} {
		inBubble(t, func(t *testing.T, f *fleet) {
			db, ctx := new(origin), tenantContext(t)
			spec := revSpec{TTL: time.Minute, Scope: dims(byTenant), Load: func(ctx context.Context, id int) (int, error) {
				cache.SetTTL(ctx, ttl)
				return db.tagged("sale")(ctx, id)
			}}
			x := defineOn(f.node(), spec)
			wantGet(ctx, t, x, 1, 0)
			elapse(ttl - 10*time.Millisecond)
			y := defineOn(f.node(), spec)
			wantCached(ctx, t, x, 1, true)
			wantCached(ctx, t, y, 1, true)
			elapse(10 * time.Millisecond)
			wantCached(ctx, t, y, 1, false)
			wantGet(ctx, t, x, 1, 0)
			db.wantLoads(t, 2)
		})
	}
}

func TestTagAndSetTTLOutsideALoadDoNothing(t *testing.T) {
	n, ctx := (&fleet{t: t}).node(), t.Context()
	e := defineOn(n, revSpec{Load: new(origin).load})
	ended := make(chan context.Context, 1)
	_, err := e.GetOrLoad(ctx, 1, func(ctx context.Context) (int, error) { ended <- context.WithoutCancel(ctx); return 0, nil })
	noErr(t, err)
	for id, outside := range []context.Context{ctx, <-ended} {
		cache.Tag(outside, "sale", "")
		cache.SetTTL(outside, 0)
		wantGet(outside, t, e, id, 0)
		noErr(t, n.InvalidateTags(ctx, "sale"))
		wantCached(ctx, t, e, id, true)
	}
}

func TestJitterOnlyShortens(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		e := defineOn(f.node(), revSpec{LoadMany: new(origin).loadMany, TTL: 100 * time.Second, Jitter: 0.2})
		wantMany(t.Context(), t, e, idsBelow(200), 200)
		left := func() (n int) {
			for id := range 200 {
				if _, ok, _ := e.Peek(t.Context(), id); ok {
					n++
				}
			}
			return n
		}
		elapse(79 * time.Second)
		wantEqual(t, "left at 79 s", left(), 200)
		elapse(11 * time.Second)
		wantBetween(t, "left at 90 s", left(), 40, 160)
		elapse(10 * time.Second)
		wantEqual(t, "left at 100 s", left(), 0)
	})
}

func TestStaleWhileRevalidate(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		spec := revSpec{Load: db.load, TTL: time.Minute, StaleWhileRevalidate: time.Minute}
		x, y := defineOn(f.node(), spec), defineOn(f.node(), spec)
		wantGet(ctx, t, x, 1, 0)
		db.set(1, 1)
		elapse(90 * time.Second)
		wantCached(ctx, t, x, 1, false)

		// The request that starts the refresh ends before it does.
		refresh := db.stall(t)
		request, cancel := context.WithCancel(ctx)
		wantGet(request, t, x, 1, 0)
		cancel()
		refresh.await()
		wantGet(ctx, t, x, 1, 0)
		wantGet(ctx, t, y, 1, 0)
		elapse(time.Second)
		refresh.open()
		elapse(0)
		wantGet(ctx, t, x, 1, 1)
		wantGet(ctx, t, y, 1, 0) // stale once more, while it fetches X's result
		elapse(0)
		wantGet(ctx, t, y, 1, 1)
		db.wantLoads(t, 2)

		db.set(1, 2)
		elapse(2 * time.Minute)
		wantGet(ctx, t, x, 1, 2)
	})
}

func TestRefreshThatFindsNothingEndsTheStaleValue(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		spec := revSpec{Load: db.load, TTL: time.Minute, StaleWhileRevalidate: time.Hour}
		x := defineOn(f.node(), spec)
		wantGet(ctx, t, x, 1, 0)
		db.set(1, -1)
		elapse(time.Minute)
		wantGet(ctx, t, x, 1, 0)
		elapse(0)
		wantGetErr(ctx, t, x, 1, cache.ErrNotFound)
		wantGetErr(ctx, t, defineOn(f.node(), spec), 1, cache.ErrNotFound)
	})
}

func TestStaleIfError(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		spec := revSpec{Load: db.load, TTL: time.Minute, StaleIfError: time.Minute}
		x, y := defineOn(f.node(), spec), defineOn(f.node(), spec)
		db.set(1, 1)
		wantMany(ctx, t, x, []int{1, 2, 3}, 3)
		elapse(90 * time.Second)
		db.set(2, 2)
		db.set(3, -1)
		wantGet(ctx, t, x, 2, 2)
		wantGetErr(ctx, t, x, 3, cache.ErrNotFound)
		db.failWith(errSource)
		wantGet(ctx, t, x, 1, 1)
		wantGet(ctx, t, y, 1, 1)
		wantGetErr(ctx, t, x, 3, errSource)
		elapse(30 * time.Second)
		wantGetErr(ctx, t, x, 1, errSource)
	})
}

func TestSoftTimeout(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		e := defineOn(f.node(), revSpec{TTL: time.Minute, StaleIfError: time.Hour, SoftTimeout: time.Second,
			Load: func(ctx context.Context, id int) (int, error) {
				time.Sleep(5 * time.Second)
				return db.load(ctx, id)
			},
		})
		wantGet(ctx, t, e, 1, 0) // nothing can stand in yet
		db.set(1, 1)
		elapse(time.Minute)
		start := time.Now()
		wantGet(ctx, t, e, 1, 0)
		wantEqual(t, "wait", time.Since(start), time.Second)
		elapse(4 * time.Second)
		wantCached(ctx, t, e, 1, true)
		wantGet(ctx, t, e, 1, 1)
	})
}

func TestRefreshAheadRenewsEntriesInUse(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		e := defineOn(f.node(), revSpec{LoadMany: db.loadMany, TTL: time.Minute, RefreshAhead: 10 * time.Second})
		wantMany(ctx, t, e, []int{1, 2, 3}, 3)
		db.set(1, 1)
		elapse(49 * time.Second)
		wantGet(ctx, t, e, 1, 0)
		elapse(2 * time.Second)
		wantEqual(t, "before the refresh", wantMany(ctx, t, e, []int{1, 2}, 2)[1], 0)
		elapse(30 * time.Second)
		wantGet(ctx, t, e, 1, 1)
		wantCached(ctx, t, e, 3, false)
		wantEqual(t, "batches", db.batches, [][]int{{1, 2, 3}, {1, 2}})
	})
}

func TestRefreshBacksOffWhileTheSourceFails(t *testing.T) {
	t.Parallel()
	for _, ids := range []int{1, 500} {
		inBubble(t, func(t *testing.T, f *fleet) {
			db, ctx := new(origin), t.Context()
			e := defineOn(f.node(), revSpec{Load: db.load, TTL: time.Minute, StaleWhileRevalidate: time.Hour})
			wantMany(ctx, t, e, idsBelow(ids), ids)
			elapse(time.Minute)
			db.failWith(errSource)
			for i := range 500 {
				wantGet(ctx, t, e, i%ids, 0)
				elapse(100 * time.Millisecond)
			}
			wantBetween(t, "refreshes", db.count()-ids, 3, 20)
			db.failWith(nil)
			db.set(0, 1)
			elapse(30 * time.Second)
			wantGet(ctx, t, e, 0, 0)
			elapse(0)
			wantGet(ctx, t, e, 0, 1)
		})
	}
}

func TestRefreshOfParentBacksOffWhileChildIsStale(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		n, db, ctx := f.node(), new(origin), t.Context()
		child := defineOn(n, revSpec{Load: db.load, TTL: time.Minute, StaleWhileRevalidate: time.Hour})
		parent := defineOn(n, revSpec{Name: "page", Load: child.Get, StaleWhileRevalidate: time.Hour})
		wantGet(ctx, t, parent, 1, 0)
		elapse(time.Minute)
		db.failWith(errSource)
		for range 500 {
			wantGet(ctx, t, parent, 1, 0)
			elapse(100 * time.Millisecond)
		}
		wantBetween(t, "loads of the parent", n.stats("page").Loads, 2, 20)
	})
}

func TestRefreshesAreBoundedAndEndOnClose(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		n, db, ctx := f.node(), new(origin), t.Context()
		e := defineOn(n, revSpec{Load: db.load, TTL: time.Minute, StaleWhileRevalidate: time.Hour})
		wantMany(ctx, t, e, idsBelow(300), 300)
		elapse(time.Minute)
		for id := range 300 {
			db.stall(t)
			wantGet(ctx, t, e, id, 0)
		}
		elapse(0)
		wantBetween(t, "refreshes", db.count()-300, 1, 64)
		start := time.Now()
		noErr(t, n.Close())
		wantEqual(t, "time to close", time.Since(start), 0)
	})
}

func TestInvalidatedEntryIsNeverServedAsStale(t *testing.T) {
	t.Parallel()
	for _, way := range invalidations {
		for _, when := range []string{"before the read", "during the load", "during the refresh", "before an outage"} {
			t.Run(way.name+" "+when, func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fleet) {
					xn, yn, db, ctx := f.node(), f.node(), new(origin), tenantContext(t)
					spec := reachable(db)
					spec.TTL, spec.StaleIfError, spec.SoftTimeout = time.Second, time.Hour, time.Second
					if when != "during the load" {
						spec.StaleWhileRevalidate = time.Hour
					}
					x, y := defineOn(xn, spec), defineOn(yn, spec)
					wantGet(ctx, t, x, 1, 0)
					elapse(time.Second)

					var load *gate
					var read *future[int]
					if when == "during the load" {
						db.failWith(errSource)
					}
					if when == "during the load" || when == "during the refresh" {
						load, read = db.stall(t), goGet(ctx, t, x, 1)
						load.await()
					}
					noErr(t, way.run(ctx, yn, y))
					db.failWith(errSource)
					if load != nil {
						elapse(2 * time.Second)
						load.open()
						elapse(0)
					}
					switch when {
					case "during the load":
						read.wantErr(errSource)
					case "before an outage":
						xn.failOps(func(backend.Op) bool { return true }, errors.New("connection reset"))
					}
					wantGetErr(ctx, t, x, 1, errSource)
					wantGetErr(ctx, t, y, 1, errSource)
					_, err := x.GetMany(ctx, []int{1})
					wantIs(t, err, errSource)
				})
			})
		}
	}
}
