package cache_test

import (
	"context"
	"runtime/pprof"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
)

// query reads a record as a database handle would: it captures the record's tags first.
func (o *origin) query(ctx context.Context, id int) (int, error) {
	instance.RunningLoad(ctx).Capture(ctx, rowTags(ctx, id))
	return o.load(ctx, id)
}

func TestCapturedTagsAreSpoiledOnlyByTheirOwnInvalidation(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		ctx, o, n := t.Context(), new(origin), f.node()
		e := defineOn(n, revSpec{Load: o.query})
		during := func(id, changed int) {
			g := o.stall(t)
			read := inBackground(t, func() (int, error) { return e.Get(ctx, id) })
			g.await()
			o.change(n, changed, 1)
			g.open()
			receive(t, read.done)
		}
		during(1, 2)
		wantGet(ctx, t, e, 1, 0)
		o.wantLoads(t, 1)

		during(3, 3)
		wantGet(ctx, t, e, 3, 1)

		o.change(n, 1, 7)
		wantGet(ctx, t, e, 1, 7)
	})
}

func TestAQueryWithoutItsLoadersContextBelongsToItsGoroutine(t *testing.T) {
	instance.FollowGoroutines()
	inChild := func(f func()) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			f()
		}()
		<-done
	}
	labelled := func(ctx context.Context, f func()) {
		pprof.Do(ctx, pprof.Labels("span", "1"), func(context.Context) { f() })
	}
	for name, test := range map[string]struct {
		run   func(loaders context.Context, query func())
		loads int // for two reads
	}{
		"the same goroutine": {func(_ context.Context, q func()) { q() }, 1},
		"a grandchild":       {func(_ context.Context, q func()) { inChild(func() { inChild(q) }) }, 1},
		"more labels":        {labelled, 1},
		"other labels":       {func(_ context.Context, q func()) { labelled(context.Background(), q) }, 2},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, o, n := t.Context(), new(origin), (&fleet{t: t}).node()
			e := defineOn(n, revSpec{Load: func(ctx context.Context, id int) (rev int, err error) {
				test.run(ctx, func() { rev, err = o.query(context.Background(), id) })
				return rev, err
			}})
			wantGet(ctx, t, e, 1, 0)
			wantGet(ctx, t, e, 1, 0)
			o.wantLoads(t, test.loads)
			o.change(n, 1, 5)
			wantGet(ctx, t, e, 1, 5)
		})
	}
}

func TestAQueryUnderAnOuterLoadsContextBelongsToTheInnerLoad(t *testing.T) {
	instance.FollowGoroutines()
	ctx, o, n := t.Context(), new(origin), (&fleet{t: t}).node()
	inner := defineOn(n, revSpec{Name: "inner"})
	read := func(ctx context.Context, id int) (int, error) {
		return inner.GetOrLoad(ctx, id, func(context.Context) (int, error) { return o.query(ctx, id) })
	}
	outer := defineOn(n, cache.Spec[int, int]{Name: "outer", Load: read})
	wantGet(ctx, t, outer, 1, 0)
	o.change(n, 1, 5)
	wantGet(ctx, t, outer, 1, 5)
}

func TestOtherRequestsQueriesDoNotSpoilALoad(t *testing.T) {
	instance.FollowGoroutines()
	ctx, o, n := t.Context(), new(origin), (&fleet{t: t}).node()
	e := defineOn(n, revSpec{Load: o.query})
	g := o.stall(t)
	read := inBackground(t, func() (int, error) { return e.Get(ctx, 1) })
	g.await()
	_, err := o.query(ctx, 2)
	noErr(t, err)
	g.open()
	receive(t, read.done)
	o.change(n, 2, 1)
	wantGet(ctx, t, e, 1, 0)
	o.wantLoads(t, 2)
}

func TestCapturedTagsCostOneRoundTrip(t *testing.T) {
	ctx, o, n := t.Context(), new(origin), onRedis(t).node()
	plain := defineOn(n, revSpec{Name: "plain", Load: o.load})
	queried := defineOn(n, revSpec{Name: "queried", Load: o.query})
	trips := func(e *revEntity, id int) int64 {
		n.hear()
		before := n.trips.Load()
		wantGet(ctx, t, e, id, 0)
		return n.trips.Load() - before
	}
	trips(plain, 0)
	trips(queried, 0)
	wantEqual(t, "round trips of a fill", trips(queried, 1), trips(plain, 1)+1)
	wantEqual(t, "round trips of the next read", trips(queried, 1), 0)
}

func TestRefillAsksForAChangedTagWithItsLookup(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, o, a, b := t.Context(), new(origin), f.node(), f.node()
		onA, onB := defineOn(a, revSpec{Load: o.query}), defineOn(b, revSpec{Load: o.query})
		trips := func(n *node, e *revEntity, want int) int64 {
			n.hear()
			before := n.trips.Load()
			wantGet(ctx, t, e, 1, want)
			return n.trips.Load() - before
		}
		trips(a, onA, 0)
		trips(b, onB, 0)
		o.change(b, 1, 7)
		wantEqual(t, "round trips of a refill", trips(a, onA, 7), 3)
		wantEqual(t, "round trips of another instance's read of that", trips(b, onB, 7), 1)
		o.wantLoads(t, 2)
	})
}
