package cache_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
)

func goMany(t *testing.T, e *revEntity, ids ...int) *future[map[int]int] {
	return inBackground(t, func() (map[int]int, error) { return e.GetMany(t.Context(), ids) })
}

func TestBatchRoundTrips(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn, yn := f.node(), f.node()
	x, y := defineOn(xn, revSpec{LoadMany: db.loadMany}), defineOn(yn, revSpec{Load: db.load})
	wantGet(ctx, t, x, -1, 0)
	wantGet(ctx, t, y, -1, 0)
	xn.wantTrips(3, func() { wantMany(ctx, t, x, idsBelow(100), 100) })
	xn.wantTrips(0, func() { wantMany(ctx, t, x, idsBelow(100), 100) })
	xn.wantTrips(0, func() { wantMany(ctx, t, x, nil, 0) })
	yn.wantTrips(1, func() { wantMany(ctx, t, y, idsBelow(100), 100) })
	wantMany(ctx, t, x, idsBelow(1200), 1200)
	yn.wantTrips(3, func() { wantMany(ctx, t, y, idsBelow(1200), 1200) }) // chunks of 500
	db.wantLoads(t, 3)
}

func TestBatchAddsOneRoundTripForDependencies(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	pages := func(n *node) *revEntity {
		e := defineOn(n, revSpec{Name: "page", Load: defineOn(n, revSpec{Load: db.tagged("sale")}).Get})
		wantCached(ctx, t, e, -1, false)
		return e
	}
	yn := f.node()
	x, y := pages(f.node()), pages(yn)
	wantMany(ctx, t, x, idsBelow(50), 50)
	yn.wantTrips(2, func() { wantMany(ctx, t, y, idsBelow(50), 50) })
	yn.wantTrips(0, func() { wantMany(ctx, t, y, idsBelow(50), 50) })
	db.wantLoads(t, 50)
}

func TestOnlyMissingIDsReachTheLoader(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	spec := revSpec{LoadMany: db.loadMany, NotFoundTTL: time.Hour}
	x, y := defineOn(f.node(), spec), defineOn(f.node(), spec)
	db.set(4, 4)
	db.set(5, -1)
	wantGet(ctx, t, x, 1, 0)
	wantGet(ctx, t, y, 2, 0)
	single, batch := db.stall(t), db.stall(t)
	joined := goGet(ctx, t, x, 3)
	single.await()
	many := goMany(t, x, 1, 2, 3, 4, 5, 4)
	batch.await()
	joiner := goJoin(ctx, t, x, 4)
	single.open()
	batch.open()
	joined.want(0)
	joiner.want(4)
	many.want(map[int]int{1: 0, 2: 0, 3: 0, 4: 4})
	wantGetErr(ctx, t, y, 5, cache.ErrNotFound)
	wantEqual(t, "batches", db.batches, [][]int{{1}, {2}, {3}, {4, 5}})
}

func TestOverlappingBatchesOnTwoInstances(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db := new(origin)
		load := db.stall(t)
		first := goMany(t, defineOn(f.node(), revSpec{LoadMany: db.loadMany}), 1, 2)
		load.await()
		second := goMany(t, defineOn(f.node(), revSpec{LoadMany: db.loadMany}), 3, 2)
		elapse(10 * time.Second)
		load.open()
		first.want(map[int]int{1: 0, 2: 0})
		second.want(map[int]int{2: 0, 3: 0})
		wantEqual(t, "batches", db.batches, [][]int{{1, 2}, {3}})
	})
}

func TestFailedBatchReturnsTheRestAndCachesNoError(t *testing.T) {
	db, ctx := new(origin), t.Context()
	e := defineOn(onRedis(t).node(), revSpec{LoadMany: db.loadMany, NotFoundTTL: time.Hour})
	wantGet(ctx, t, e, 1, 0)
	for mention, cause := range map[string]error{"is down": errSource, "leave an absent id out": cache.ErrNotFound} {
		db.failWith(cause)
		got, err := e.GetMany(ctx, []int{1, 2, 3})
		wantMention(t, err, mention)
		wantEqual(t, "values", got, map[int]int{1: 0})
	}
	db.failWith(nil)
	wantMany(ctx, t, e, []int{1, 2, 3}, 3)
}

func TestBatchDoesNotBringBackAnInvalidatedID(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		e := defineOn(f.node(), revSpec{LoadMany: db.loadMany})
		load := db.stall(t)
		slow := goMany(t, e, 1, 2, 3)
		load.await()
		db.set(2, 1)
		noErr(t, e.Invalidate(ctx, 2))
		load.open()
		slow.want(map[int]int{1: 0, 2: 0, 3: 0})
		wantCached(ctx, t, defineOn(f.node(), revSpec{}), 2, false)
		goMany(t, e, 1, 2, 3).want(map[int]int{1: 0, 2: 1, 3: 0})
		wantEqual(t, "batches", db.batches, [][]int{{1, 2, 3}, {2}})
	})
}

func TestHugeBatchGrowsLinearly(t *testing.T) {
	cost := func(size int) (bytes uint64, trips int64) {
		n, db := onRedis(t).node(), new(origin)
		e := defineOn(n, revSpec{LoadTimeout: time.Hour, LoadMany: func(ctx context.Context, ids []int) (map[int]int, error) {
			cache.Tag(ctx, "sale")
			return db.loadMany(ctx, ids)
		}})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		wantMany(t.Context(), t, e, idsBelow(size), size)
		runtime.ReadMemStats(&after)
		db.wantLoads(t, 1)
		wantEqual(t, "not stored", n.stats("item").NotStored, cache.NotStored{})
		return after.TotalAlloc - before.TotalAlloc, n.trips.Load()
	}
	size := 100_000 / raceDivisor
	small, _ := cost(size / 10)
	large, trips := cost(size)
	wantBetween(t, "growth of memory", large/small, 1, 15)
	wantBetween(t, "round trips a chunk", trips/int64(size/500), 3, 10)
}
