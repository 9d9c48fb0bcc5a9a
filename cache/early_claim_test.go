package cache_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
)

// missing returns an entity whose reads have all missed, so that its next lookup makes the claim too.
func missing(t *testing.T, n *node, spec revSpec) *revEntity {
	e := defineOn(n, spec)
	for id := range 40 {
		wantGet(t.Context(), t, e, 1000+id, 0)
	}
	return e
}

func TestLikelyMissTakesTwoRoundTrips(t *testing.T) {
	ctx, db, f := t.Context(), new(origin), onRedis(t)
	n := f.node()
	for name, spec := range map[string]revSpec{
		"plain":  {Load: db.load},
		"tagged": {Load: db.load, Tags: func(_ context.Context, id int) []string { return []string{fmt.Sprint("t", id)} }},
		"many":   {LoadMany: db.loadMany},
	} {
		spec.Name = name
		e := missing(t, n, spec)
		n.wantTrips(2, func() { wantGet(ctx, t, e, 1, 0) })
		n.wantTrips(0, func() { wantGet(ctx, t, e, 1, 0) })
		wantCached(ctx, t, defineOn(f.node(), spec), 1, true)
		if spec.LoadMany != nil {
			n.wantTrips(2, func() { wantMany(ctx, t, e, idsBelow(50), 50) })
		}
	}
	wantEqual(t, "leases left", len(f.keys("shop:lease:*")), 0)
}

func TestEarlyClaimStopsWhenReadsHit(t *testing.T) {
	ctx, db, f := t.Context(), new(origin), onRedis(t)
	x := missing(t, f.node(), revSpec{Load: db.load})
	y := defineOn(f.node(), revSpec{LoadMany: db.loadMany})
	wantMany(ctx, t, y, idsBelow(100), 100)
	loads := db.count()
	for id := range 100 {
		wantGet(ctx, t, x, id, 0)
	}
	db.wantLoads(t, loads)
	wantBetween(t, "leases that nobody needed", len(f.keys("shop:lease:*")), 0, 10)
}

func TestEarlyClaimHoldsTheLease(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, db := t.Context(), new(origin)
		x, y := missing(t, f.node(), revSpec{Load: db.load}), missing(t, f.node(), revSpec{Load: db.load})
		loads, load := db.count(), db.stall(t)
		first := goGet(ctx, t, x, 1)
		load.await()
		second := goGet(ctx, t, y, 1)
		elapse(4 * time.Second) // longer than a lease that is not renewed
		load.open()
		first.want(0)
		second.want(0)
		db.wantLoads(t, loads+1)
	})
}

func TestInvalidationAfterAnEarlyClaim(t *testing.T) {
	ctx, db, f := t.Context(), new(origin), onRedis(t)
	xn := f.node()
	x, y := missing(t, xn, revSpec{Load: db.load}), defineOn(f.node(), revSpec{Load: db.load})
	load := db.stall(t)
	read := goGet(ctx, t, x, 1)
	load.await()
	xn.holdPushes()
	db.set(1, 1)
	noErr(t, y.Invalidate(ctx, 1))
	load.open()
	read.want(0)
	wantGet(ctx, t, y, 1, 1)
	xn.hear()
	wantGet(ctx, t, x, 1, 1)
}

func TestEarlyClaimOfACallerThatLeavesHoldsUpNobody(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db, xn := new(origin), f.node()
		x, y := missing(t, xn, revSpec{Load: db.load}), defineOn(f.node(), revSpec{Load: db.load})
		ctx, leave := context.WithCancel(t.Context())
		reply := xn.holdReply(opOn(backend.Add, ":lease:"))
		read := goGet(ctx, t, x, 1)
		reply.await()
		leave()
		reply.open()
		read.wantErr(context.Canceled)
		synctest.Wait()
		start := time.Now()
		wantGet(t.Context(), t, y, 1, 0)
		wantEqual(t, "the wait", time.Since(start), 0)
	})
}

func TestReadsThatMayNotLoadClaimNothingEarly(t *testing.T) {
	ctx, db, f := t.Context(), new(origin), onRedis(t)
	wantCached(ctx, t, missing(t, f.node(), revSpec{Load: db.load}), 1, false)
	wantEqual(t, "generations that a Peek made", len(f.keys("shop:gen:record:item:1")), 0)

	missing(t, f.node(), revSpec{Name: "rare", Load: db.load, StoreOnSecondUse: true})
	wantEqual(t, "generations of keys that were not admitted", len(f.keys("shop:gen:record:rare:*")), 0)
}

func TestResultsThatSetALongerLifeTakeNoMoreRoundTrips(t *testing.T) {
	ctx, f := t.Context(), onRedis(t)
	n := f.node()
	e := missing(t, n, revSpec{TTL: time.Second, Load: func(ctx context.Context, id int) (int, error) {
		cache.SetTTL(ctx, time.Duration(id)*time.Second)
		return 0, nil
	}})
	n.wantTrips(2, func() { wantGet(ctx, t, e, 2000, 0) })

	// Results that are not stored soon stop leaving generations that last as long.
	for id := range 100 {
		wantGet(ctx, t, e, -id, 0)
	}
	lasting := 0
	for _, key := range f.keys("shop:gen:record:item:-*") {
		if f.redis.Do("TTL", key).Int > 1000 {
			lasting++
		}
	}
	wantBetween(t, "lasting generations of results that were not stored", lasting, 1, 32)
}

func TestEarlyClaimThatArrivesAfterItsCallerHasLeftHoldsUpNobody(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db, xn := new(origin), f.node()
		x, y := missing(t, xn, revSpec{Load: db.load}), defineOn(f.node(), revSpec{Load: db.load})
		ctx, leave := context.WithCancel(t.Context())
		var onItsWay []backend.Op
		xn.trap(opOn(backend.Add, ":lease:"), func(_ context.Context, ops []backend.Op) {
			onItsWay = slices.Clone(ops)
			leave()
			for i := range ops {
				ops[i].Err = context.Canceled
			}
			time.Sleep(time.Millisecond)
		})
		wantGetErr(ctx, t, x, 1, context.Canceled)
		elapse(2 * time.Millisecond)
		xn.inner.Do(t.Context(), onItsWay)
		start := time.Now()
		wantGet(t.Context(), t, y, 1, 0)
		wantBetween(t, "the wait", time.Since(start), 0, 20*time.Millisecond)
	})
}

func TestALongLivedResultDoesNotProlongTheGenerationsOfOthers(t *testing.T) {
	ctx, f := t.Context(), onRedis(t)
	e := defineOn(f.node(), revSpec{TTL: time.Minute, Load: func(ctx context.Context, id int) (int, error) {
		if id == 0 {
			cache.SetTTL(ctx, 365*24*time.Hour)
		}
		return 0, nil
	}})
	for id := range 3 {
		wantGet(ctx, t, e, id, 0)
	}
	wantBetween(t, "the next one's seconds", f.redis.Do("TTL", "shop:gen:record:item:1").Int, 60, 4*3600)
	wantBetween(t, "a later one's seconds", f.redis.Do("TTL", "shop:gen:record:item:2").Int, 60, 300)
}
