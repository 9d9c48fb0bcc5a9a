package cache_test

import (
	"context"
	"errors"
	"testing"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
)

func TestSetIsSeenAtOnceWhilePushesAreDelayed(t *testing.T) {
	f := onRedis(t)
	spec := revSpec{Vary: dims(byLocale)}
	xn, yn := f.node(), f.node()
	x, y := defineOn(xn, spec), defineOn(yn, spec)
	de, en := byLocale.With(t.Context(), "de"), byLocale.With(t.Context(), "en")
	xn.holdPushes()
	seed(de, t, x, 1, 0)
	seed(en, t, x, 1, 0)
	wantGet(de, t, y, 1, 0)
	cancelled, cancel := context.WithCancel(de)
	cancel()
	noErr(t, x.Set(cancelled, 1, 5))
	xn.wantTrips(0, func() { wantGet(de, t, x, 1, 5) })
	wantCached(en, t, x, 1, false)
	xn.hear()
	yn.hear()
	wantGet(de, t, x, 1, 5)
	wantGet(de, t, y, 1, 5)
}

// Both instances delete the generation before either stores. Whichever value wins, all must come to serve it.
func TestConcurrentSetsLeaveOneValue(t *testing.T) {
	f, ctx := onRedis(t), t.Context()
	xn, yn := f.node(), f.node()
	x, y := defineOn(xn, revSpec{}), defineOn(yn, revSpec{})
	page := defineOn(yn, revSpec{Name: "page", Load: y.Get})
	deleted := xn.holdReply(opOn(backend.Delete, ":gen:record:"))
	slow := goDo(t, func() error { return x.Set(ctx, 1, 1) })
	deleted.await()
	noErr(t, y.Set(ctx, 1, 2))
	wantGet(ctx, t, page, 1, 2)
	deleted.open()
	slow.want(true)
	xn.hear()
	yn.hear()
	for _, e := range []*revEntity{x, y, page} {
		wantGet(ctx, t, e, 1, 2)
	}
}

// One Set has made the generation and has yet to write its entry, when another finds that generation. Were the other
// to replace it, the late entry would overwrite the only valid one.
func TestConcurrentSetsLeaveTheirValueInTheBackend(t *testing.T) {
	f, ctx := onRedis(t), t.Context()
	xn, yn := f.node(), f.node()
	x, y := defineOn(xn, revSpec{}), defineOn(yn, revSpec{})
	deleted := xn.holdReply(opOn(backend.Delete, ":gen:record:"))
	first := goDo(t, func() error { return x.Set(ctx, 1, 1) })
	deleted.await()
	write := yn.holdOps(entryWrite)
	second := goDo(t, func() error { return y.Set(ctx, 1, 2) })
	write.await()
	deleted.open()
	first.want(true)
	write.open()
	second.want(true)
	wantGet(ctx, t, defineOn(f.node(), revSpec{}), 1, 2)
}

// A load makes the generation between Set's invalidation and its claim.
func TestSetDoesNotGiveWayToALoad(t *testing.T) {
	f, ctx := onRedis(t), t.Context()
	xn := f.node()
	x, y := defineOn(xn, revSpec{}), defineOn(f.node(), revSpec{})
	deleted := xn.holdReply(opOn(backend.Delete, ":gen:record:"))
	slow := goDo(t, func() error { return x.Set(ctx, 1, 1) })
	deleted.await()
	_, err := y.GetOrLoad(ctx, 1, func(context.Context) (int, error) { return 2, nil })
	noErr(t, err)
	deleted.open()
	slow.want(true)
	wantGet(ctx, t, defineOn(f.node(), revSpec{}), 1, 1)
}

// Each time, another instance's load comes between the making of the generation and its read back.
func TestSetThatIsOvertakenTwiceStoresNothing(t *testing.T) {
	f, ctx := onRedis(t), t.Context()
	xn, yn := f.node(), f.node()
	x, y := defineOn(xn, revSpec{}), defineOn(yn, revSpec{})
	readBack := opOn(backend.Watch, ":gen:record:")
	gates := []*gate{xn.holdOps(readBack), xn.holdOps(readBack)}
	slow := goDo(t, func() error { return x.Set(ctx, 1, 1) })
	for _, g := range gates {
		g.await()
		noErr(t, y.Invalidate(ctx, 1))
		_, err := y.GetOrLoad(ctx, 1, func(context.Context) (int, error) { return 2, nil })
		noErr(t, err)
		g.open()
	}
	slow.want(true)
	if got, _, err := x.Peek(ctx, 1); got == 1 || err != nil {
		t.Errorf("Peek = %d, %v; want the write to have stored nothing", got, err)
	}
}

func TestSetWinsOverAStalledLoad(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		e := defineOn(f.node(), revSpec{})
		load := db.stall(t)
		slow := inBackground(t, func() (int, error) {
			return e.GetOrLoad(ctx, 1, func(ctx context.Context) (int, error) { return db.load(ctx, 1) })
		})
		load.await()
		noErr(t, e.Set(ctx, 1, 5))
		load.open()
		slow.want(0)
		wantGet(ctx, t, e, 1, 5)
	})
}

func TestScopeDroppedDuringSet(t *testing.T) {
	for _, storeFails := range []bool{false, true} {
		n, ctx := onRedis(t).node(), tenantContext(t)
		e := defineOn(n, revSpec{Scope: dims(byTenant)})
		del := n.holdRequest(opOn(backend.Delete, ":gen:record:"))
		set := goDo(t, func() error { return e.Set(ctx, 1, 5) })
		del.await()
		noErr(t, n.InvalidateScope(ctx, byTenant, "42"))
		if storeFails { // the value then rests on the local counters alone
			n.failOps(entryWrite, errors.New("connection reset"))
		}
		del.open()
		set.want(true)
		wantCached(ctx, t, e, 1, false)
	}
}

func TestBypassLosesNoUpdate(t *testing.T) {
	const fieldA, fieldB = 1, 2
	f, db, ctx := onRedis(t), new(origin), t.Context()
	yn := f.node()
	x, y := defineOn(f.node(), revSpec{Load: db.load}), defineOn(yn, revSpec{Load: db.load})
	wantGet(ctx, t, y, 1, 0)
	yn.holdPushes()
	save := func(e *revEntity, field int) {
		row, err := e.Get(cache.Bypass(ctx), 1)
		noErr(t, err)
		db.set(1, row|field)
		noErr(t, e.Invalidate(ctx, 1))
	}
	save(x, fieldA)
	wantGet(ctx, t, y, 1, 0) // Y has not heard yet
	save(y, fieldB)
	wantGet(ctx, t, x, 1, fieldA|fieldB)
}

func TestBypassAndDeferReadUnsharedAndUnstored(t *testing.T) {
	n, db, ctx := onRedis(t).node(), new(origin), t.Context()
	child := defineOn(n, revSpec{LoadMany: db.loadMany})
	parent := defineOn(n, revSpec{Name: "page", Load: child.Get})
	wantGet(ctx, t, parent, 1, 0)
	load := db.stall(t)
	shared := goGet(ctx, t, child, 2)
	load.await()
	db.set(1, 1)
	db.set(2, 1)
	tx, _ := n.Defer(ctx)
	for _, direct := range []context.Context{cache.Bypass(ctx), tx} {
		wantGet(direct, t, parent, 1, 1)
		wantGet(direct, t, child, 2, 1)
		wantEqual(t, "children", wantMany(direct, t, child, []int{1, 3}, 2), map[int]int{1: 1, 3: 0})
		wantEqual(t, "parents", wantMany(direct, t, parent, []int{1, 3}, 2), map[int]int{1: 1, 3: 0})
		wantCached(direct, t, child, 1, false)
	}
	load.open()
	shared.want(0)
	wantGet(ctx, t, parent, 1, 0)
	wantCached(ctx, t, child, 3, false)
}

func TestDeferTakesEffectAtCommit(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), tenantContext(t)
	xn, yn := f.node(), f.node()
	x, y := defineOn(xn, reachable(db)), defineOn(yn, reachable(db))
	writes := []func(context.Context, *node, *revEntity) error{
		func(ctx context.Context, _ *node, e *revEntity) error { return e.Set(ctx, 1, 99) },
	}
	for _, way := range invalidations {
		writes = append(writes, way.run)
	}
	for rev, write := range writes {
		wantGet(ctx, t, x, 1, rev)
		request, cancel := context.WithCancel(ctx)
		tx, commit := xn.Defer(request)
		noErr(t, write(tx, xn, x))
		yn.hear()
		wantGet(ctx, t, y, 1, rev) // others still read, and cache, the old row
		wantGet(ctx, t, x, 1, rev)

		db.set(1, rev+1)
		cancel()
		noErr(t, commit())
		wantGet(ctx, t, x, 1, rev+1)
		yn.hear()
		wantGet(ctx, t, y, 1, rev+1)
		xn.wantTrips(0, func() { noErr(t, commit()) })
	}
}

func TestDeferRolledBackOrUsedAfterCommit(t *testing.T) {
	n, ctx := onRedis(t).node(), t.Context()
	e := defineOn(n, revSpec{Load: new(origin).load})
	wantGet(ctx, t, e, 1, 0)
	rolledBack, _ := n.Defer(ctx)
	n.wantTrips(0, func() { noErr(t, e.Set(rolledBack, 1, 99)) })
	wantGet(ctx, t, e, 1, 0)

	tx, commit := n.Defer(ctx)
	noErr(t, commit())
	noErr(t, e.Invalidate(tx, 1))
	wantCached(ctx, t, e, 1, false)
}
