package cache_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
)

func TestOneLoadPerFleet(t *testing.T) {
	wantOneLoad := func(t *testing.T, f *fleet, took time.Duration) {
		db := new(origin)
		db.set(1, 7)
		var entities []*revEntity
		for range 4 {
			entities = append(entities, defineOn(f.node(), revSpec{Load: func(ctx context.Context, id int) (int, error) {
				time.Sleep(took)
				return db.load(ctx, id)
			}}))
		}
		var reads []*future[int]
		for i := range 200 {
			reads = append(reads, goGet(t.Context(), t, entities[i%4], 1))
		}
		for _, read := range reads {
			read.want(7)
		}
		db.wantLoads(t, 1)
	}
	t.Run("on Redis", func(t *testing.T) { wantOneLoad(t, onRedis(t), 0) })
	// On a real clock, a pause of the process would let the lease lapse.
	t.Run("that outlasts an unrenewed lease", func(t *testing.T) {
		inBubble(t, func(t *testing.T, f *fleet) { wantOneLoad(t, f, 4*time.Second) })
	})
}

func TestLeaseLostToAFasterInstance(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		xn, db, ctx := f.node(), new(origin), t.Context()
		x, y := defineOn(xn, revSpec{Load: db.load}), defineOn(f.node(), revSpec{Load: db.load})

		// X makes the generation, but Y sees it and takes the lease first.
		lease, load := xn.holdOps(opOn(backend.Add, ":lease:")), db.stall(t)
		first := goGet(ctx, t, x, 1)
		lease.await()
		second := goGet(ctx, t, y, 1)
		load.await()
		lease.open()
		elapse(time.Second)
		load.open()
		first.want(0)
		second.want(0)
		db.wantLoads(t, 1)
	})
}

func TestWaitingOnAnotherInstancesLease(t *testing.T) {
	for name, tc := range map[string]struct {
		holder      func(*node, *origin, *gate)
		least, most time.Duration
	}{
		"it dies":                 {func(n *node, _ *origin, _ *gate) { _ = n.inner.Close() }, time.Second, 4 * time.Second},
		"it closes":               {func(n *node, _ *origin, _ *gate) { _ = n.Close() }, 0, time.Second},
		"it fails":                {func(_ *node, _ *origin, load *gate) { load.open() }, 0, time.Second},
		"it outlasts the timeout": {func(*node, *origin, *gate) {}, 9 * time.Second, 11 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				xn, db, ctx := f.node(), new(origin), t.Context()
				db.failWith(errSource)
				load := db.stall(t)
				goGet(ctx, t, defineOn(xn, revSpec{Load: db.load}), 1)
				load.await()
				db.failWith(nil)
				y := defineOn(f.node(), revSpec{Load: db.load, LoadTimeout: 10 * time.Second})
				waiter := goGet(ctx, t, y, 1)
				elapse(500 * time.Millisecond)
				db.wantLoads(t, 1)

				start := time.Now()
				tc.holder(xn, db, load)
				waiter.want(0)
				wantBetween(t, "wait", time.Since(start), tc.least, tc.most)
			})
		})
	}
}

func TestUnstorableResultsAreNotLoadedInTurn(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		var loads atomic.Int32
		spec := revSpec{Load: func(ctx context.Context, _ int) (int, error) {
			loads.Add(1)
			time.Sleep(time.Second)
			cache.SetTTL(ctx, 0)
			return 0, nil
		}}
		start := time.Now()
		var reads []*future[int]
		for range 5 {
			e := defineOn(f.node(), spec)
			reads = append(reads, goGet(t.Context(), t, e, 1), goGet(t.Context(), t, e, 1))
		}
		for _, read := range reads {
			read.want(0)
		}
		wantEqual(t, "loads", loads.Load(), 10)
		wantBetween(t, "time", time.Since(start), time.Second, 3200*time.Millisecond)
	})
}

func TestEachCallerObeysItsOwnContext(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		type key struct{}
		db := new(origin)
		n := f.node(unkeyed("github.com/lamina/lamina/cache_test.key"))
		e := defineOn(n, revSpec{Load: func(ctx context.Context, id int) (int, error) {
			_, err := db.load(ctx, id)
			value, _ := ctx.Value(key{}).(int)
			return value, err
		}})
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, 7))
		load := db.stall(t)
		first := goGet(ctx, t, e, 1)
		load.await()
		leaving, staying := goJoin(ctx, t, e, 1), goJoin(t.Context(), t, e, 1)
		cancel()
		first.wantErr(context.Canceled)
		leaving.wantErr(context.Canceled)
		load.open()
		staying.want(7)
		wantGetErr(ctx, t, e, 2, context.Canceled)
		db.wantLoads(t, 1)
	})
}

func TestCancellationDuringTheLookupFailsNobodyElse(t *testing.T) {
	n, db := onRedis(t).node(), new(origin)
	e := defineOn(n, revSpec{Load: db.load})
	ctx, cancel := context.WithCancel(t.Context())
	lookup := n.holdRequest(entryRead)
	first := goGet(ctx, t, e, 1)
	lookup.await()
	second := goJoin(t.Context(), t, e, 1)
	cancel()
	first.wantErr(context.Canceled)
	second.want(0)
	wantEqual(t, "not stored", n.stats("item").NotStored, cache.NotStored{})
}

func TestWhateverALoaderDoesTheKeyStaysUsable(t *testing.T) {
	for mention, misbehave := range map[string]func(context.Context, *revEntity) error{
		"is down":     func(context.Context, *revEntity) error { return errSource },
		"boom":        func(context.Context, *revEntity) error { panic("boom") },
		"goroutine":   func(context.Context, *revEntity) error { runtime.Goexit(); return nil },
		"LoadTimeout": func(context.Context, *revEntity) error { time.Sleep(45 * time.Second); return nil },
		"itself":      func(ctx context.Context, e *revEntity) error { _, err := e.Get(ctx, 1); return err },
		"deadline":    func(_ context.Context, e *revEntity) error { _, err := e.Get(context.Background(), 1); return err },
	} {
		t.Run(mention, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				db, ctx, load := new(origin), t.Context(), newGate(t)
				e := defineOn(f.node(), revSpec{Load: db.load, MaxConcurrentLoads: 1})
				first := inBackground(t, func() (int, error) {
					return e.GetOrLoad(ctx, 1, func(ctx context.Context) (int, error) { load.pass(ctx); return 9, misbehave(ctx, e) })
				})
				load.await()
				second := goJoin(ctx, t, e, 1)
				load.open()
				_, err := first.wait()
				wantMention(t, err, mention)
				if mention == "itself" {
					second.want(0) // that error rests on no generation, so a late joiner loads anew
				} else {
					second.wantErr(err)
				}
				wantGet(ctx, t, e, 1, 0)
				elapse(time.Minute)
				wantGet(ctx, t, e, 1, 0)
			})
		})
	}
}

func TestLoadsThatWaitOnEachOtherFailAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		var e *revEntity
		e = defineOn(f.node(), revSpec{Load: func(ctx context.Context, id int) (int, error) {
			time.Sleep(time.Second)
			return e.Get(ctx, (id+1)%3)
		}})
		start := time.Now()
		for _, read := range []*future[int]{goGet(t.Context(), t, e, 0), goGet(t.Context(), t, e, 1), goGet(t.Context(), t, e, 2)} {
			_, err := read.wait()
			wantMention(t, err, "itself")
		}
		wantBetween(t, "time", time.Since(start), time.Second, 10*time.Second)
	})
}

func TestEndlessNestingIsAnError(t *testing.T) {
	var e *revEntity
	e = defineOn((&fleet{t: t}).node(), revSpec{Load: func(ctx context.Context, id int) (int, error) { return e.Get(ctx, id+1) }})
	_, err := e.Get(t.Context(), 0)
	wantMention(t, err, "nested")
}

func TestMaxConcurrentLoads(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		e := defineOn(f.node(), revSpec{MaxConcurrentLoads: 3, Load: func(_ context.Context, id int) (int, error) {
			time.Sleep(time.Second)
			return id, nil
		}})
		start := time.Now()
		wantMany(t.Context(), t, e, idsBelow(12), 12)
		wantEqual(t, "time", time.Since(start), 4*time.Second)
	})
}

func TestNestedReadOfQueuedLoadDoesNotDeadlock(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		var depth *revEntity
		depth = defineOn(f.node(), revSpec{MaxConcurrentLoads: 1, Load: func(ctx context.Context, id int) (int, error) {
			if time.Sleep(time.Second); id == 0 {
				return 0, nil
			}
			above, err := depth.Get(ctx, id-1)
			return above + 1, err
		}})
		leaf := goGet(t.Context(), t, depth, 1)
		elapse(time.Millisecond)
		root := goGet(t.Context(), t, depth, 0)
		leaf.want(1)
		root.want(0)
	})
}
