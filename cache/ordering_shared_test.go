package cache_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/envelope"
)

// These tests force orderings 6 to 8 of docs/internals/architecture.md: who may share a result, and what a
// parent inherits.

func TestOrdering6LateJoinerOfALookup(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn := f.node()
	x := defineOn(xn, revSpec{Load: db.load})
	wantGet(ctx, t, defineOn(f.node(), revSpec{Load: db.load}), 1, 0)

	reply := xn.holdReply(entryRead)
	early := goGet(ctx, t, x, 1)
	reply.await()
	db.set(1, 1)
	noErr(t, x.Invalidate(ctx, 1))
	late := goJoin(ctx, t, x, 1)
	reply.open()
	early.want(0)
	late.want(1)
}

func TestOrdering6LateJoinerOfALoad(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		n, db, ctx, load := f.node(), new(origin), t.Context(), newGate(t)
		child := defineOn(n, revSpec{Load: db.load})
		parent := defineOn(n, revSpec{Name: "page", Load: through(child)})

		// Nothing tells the late caller that the running load has read the child.
		early := inBackground(t, func() (int, error) {
			return parent.GetOrLoad(ctx, 1, func(ctx context.Context) (int, error) {
				defer load.pass(ctx)
				return child.Get(ctx, 1)
			})
		})
		load.await()
		db.set(1, 1)
		noErr(t, child.Invalidate(ctx, 1))
		late := goJoin(ctx, t, parent, 1)
		load.open()
		early.want(0)
		late.want(1)
	})
}

func TestOrdering6LateJoinerOfAStaleFallback(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		xn, db, ctx := f.node(), new(origin), t.Context()
		spec := revSpec{Load: db.load, TTL: time.Minute, StaleIfError: time.Hour, AlwaysCheck: true}
		x, y := defineOn(xn, spec), defineOn(f.node(), spec)
		wantGet(ctx, t, x, 1, 0)
		elapse(2 * time.Minute)
		db.failWith(errSource)
		load := db.stall(t)
		early := goGet(ctx, t, x, 1)
		load.await()

		// The load fails, and the old entry passes its last check just before it is invalidated.
		xn.holdPushes()
		check := xn.holdReply(opOn(backend.Watch, ":gen:all"))
		load.open()
		check.await()
		noErr(t, y.Invalidate(ctx, 1))
		late := goJoin(ctx, t, x, 1)
		check.open()
		early.want(0)
		late.wantErr(errSource)
	})
}

// A batch checks its local entries before it leads a flight, and the flight rests on that check.
func TestOrdering6FlightIsAsOldAsItsFirstRead(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn, yn, spec := f.node(), f.node(), revSpec{LoadMany: db.loadMany, AlwaysCheck: true}
	x := defineOn(xn, spec)
	wantMany(ctx, t, x, []int{1, 3}, 2)
	wantGet(ctx, t, defineOn(yn, spec), 2, 0)

	xn.holdPushes()
	earlyCheck, lateCheck := xn.holdReply(keyIs("shop:gen:record:item:1")), xn.holdReply(keyIs("shop:gen:record:item:3"))
	early := goMany(t, x, 1, 2)
	earlyCheck.await()
	db.set(2, 1)
	noErr(t, yn.InvalidateAll(ctx))
	late := goMany(t, x, 3, 2)
	lateCheck.await()

	lookup, load := xn.holdReply(entryRead), db.stall(t)
	earlyCheck.open()
	lookup.await()
	lateCheck.open()
	load.await() // of 3, so the late caller has boarded the flight of 2
	lookup.open()
	load.open()
	early.want(map[int]int{1: 0, 2: 0})
	late.want(map[int]int{2: 1, 3: 0})
}

func TestOrdering6LateJoinerTakesACurrentResult(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		e := defineOn(f.node(), revSpec{Load: db.load})
		db.failWith(errSource) // an error is in no tier, so only the shared load can give it
		load := db.stall(t)
		early := goGet(ctx, t, e, 1)
		load.await()
		noErr(t, e.Invalidate(ctx, 2))
		late := goJoin(ctx, t, e, 1)
		load.open()
		early.wantErr(errSource)
		late.wantErr(errSource)
		db.wantLoads(t, 1)
	})
}

func TestOrdering7Unverified(t *testing.T) {
	// Each cause returns what a loader does to become unverified.
	for name, cause := range map[string]func(*fleet, *node) func(context.Context) error{
		"too many dependencies": func(_ *fleet, n *node) func(context.Context) error {
			parts := defineOn(n, revSpec{Name: "part", LoadMany: new(origin).loadMany})
			return func(ctx context.Context) error {
				_, err := parts.GetMany(ctx, idsBelow(envelope.MaxDependencies+1))
				return err
			}
		},
		"another cache": func(f *fleet, _ *node) func(context.Context) error {
			other := defineOn(f.node(), revSpec{Name: "part", Load: new(origin).load})
			return func(ctx context.Context) error { _, err := other.Get(ctx, 1); return err }
		},
		"a read that gave up": func(_ *fleet, n *node) func(context.Context) error {
			parts := defineOn(n, revSpec{Name: "part", Load: new(origin).load})
			return func(ctx context.Context) error {
				ctx, cancel := context.WithCancel(ctx)
				cancel()
				_, err := through(parts)(ctx, 1)
				return err
			}
		},
		"late tag": func(_ *fleet, n *node) func(context.Context) error {
			return func(ctx context.Context) error { cache.Tag(ctx, "sale"); return n.InvalidateTags(ctx, "sale") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			f, db, ctx := onRedis(t), new(origin), t.Context()
			xn, yn := f.node(), f.node()
			taint := cause(f, xn)
			child := defineOn(xn, revSpec{Load: func(ctx context.Context, id int) (int, error) {
				rev, err := db.load(ctx, id)
				if rev == 0 {
					err = taint(ctx)
				}
				return rev, err
			}})
			parent := defineOn(xn, revSpec{Name: "page", Load: through(child)})

			wantGet(ctx, t, parent, 1, 0)
			for _, e := range []*revEntity{child, parent, defineOn(yn, revSpec{}), defineOn(yn, revSpec{Name: "page"})} {
				wantCached(ctx, t, e, 1, false)
			}
			wantEqual(t, "unverified parents", xn.stats("page").NotStored.Unverified, 1)

			load := db.stall(t)
			early := goGet(ctx, t, child, 2)
			load.await()
			db.set(2, 1)
			late := goJoin(ctx, t, child, 2)
			load.open()
			early.want(0)
			late.want(1)
		})
	}
}

func TestOrdering7OutageResultStaysLocal(t *testing.T) {
	for step, match := range map[string]opMatch{"lookup": entryRead, "store": entryWrite} {
		t.Run("from the "+step, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				db, ctx := new(origin), t.Context()
				xn, yn := f.node(func(c *cache.Config) { c.MaxStaleness = 5 * time.Second }), f.node()
				child := defineOn(xn, revSpec{Load: db.load})
				parent := defineOn(xn, revSpec{Name: "page", Load: through(child)})
				xn.failOps(match, errors.New("connection reset"))
				wantGet(ctx, t, child, 1, 0)

				// The backend is back, but the parent rests on a child that it has not vouched for.
				elapse(2 * time.Second)
				wantGet(ctx, t, parent, 1, 0)
				db.wantLoads(t, 1)
				wantCached(ctx, t, parent, 1, true)
				wantCached(ctx, t, defineOn(yn, revSpec{}), 1, false)
				wantCached(ctx, t, defineOn(yn, revSpec{Name: "page"}), 1, false)
				elapse(3 * time.Second)
				wantCached(ctx, t, parent, 1, false)
			})
		})
	}
}

func TestOrdering8AlwaysCheck(t *testing.T) {
	for _, place := range []string{"entity", "parent", "child"} {
		t.Run(place, func(t *testing.T) {
			f, db, ctx := onRedis(t), new(origin), tenantContext(t)
			xn, yn, spec := f.node(), f.node(), reachable(db)
			spec.AlwaysCheck = place != "parent"
			x, y := defineOn(xn, spec), defineOn(yn, spec)
			if place != "entity" {
				x = defineOn(xn, revSpec{Name: "page", Scope: dims(byTenant), Load: through(x), AlwaysCheck: place == "parent"})
			}
			xn.holdPushes()
			wantGet(ctx, t, x, 1, 0)
			for i, way := range invalidations {
				t.Log(way.name)
				db.set(1, i+1)
				noErr(t, way.run(ctx, yn, y))
				wantGet(ctx, t, x, 1, i+1)
				wantGet(ctx, t, x, 1, i+1)
			}
		})
	}
}

func TestOrdering8NestedLocalHit(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn := f.node()
	child := defineOn(xn, revSpec{Load: db.load})
	parent := defineOn(xn, revSpec{Name: "page", Load: through(child), AlwaysCheck: true})
	wantGet(ctx, t, child, 1, 0)
	xn.holdPushes()
	db.set(1, 1)
	noErr(t, defineOn(f.node(), revSpec{}).Invalidate(ctx, 1))
	wantGet(ctx, t, parent, 1, 1)
}

func TestOrdering8JoinedLoad(t *testing.T) {
	for _, who := range []string{"entity", "parent"} {
		t.Run(who, func(t *testing.T) {
			f, db, ctx := onRedis(t), new(origin), t.Context()
			xn := f.node()
			x := defineOn(xn, revSpec{Load: db.load, AlwaysCheck: who == "entity"})
			load := db.stall(t)
			early := goGet(ctx, t, x, 1)
			load.await()
			store := xn.holdReply(entryWrite)
			load.open()
			store.await()
			xn.holdPushes()
			db.set(1, 1)
			noErr(t, defineOn(f.node(), revSpec{}).Invalidate(ctx, 1))

			var late *future[int]
			if who == "entity" {
				late = goJoin(ctx, t, x, 1)
			} else {
				joined := make(chan struct{})
				parent := defineOn(xn, revSpec{Name: "page", AlwaysCheck: true, Load: func(ctx context.Context, id int) (int, error) {
					read := goJoin(ctx, t, x, id)
					close(joined)
					return read.wait()
				}})
				late = goGet(ctx, t, parent, 1)
				receive(t, joined)
			}
			store.open()
			early.want(0)
			late.want(1)
		})
	}
}

// The flight begins after the checking caller came, but believes the generations that X has cached.
func TestOrdering8JoinedLookupThatDoesNotCheck(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn, yn, spec := f.node(), f.node(), revSpec{LoadMany: db.loadMany}
	x, y := defineOn(xn, spec), defineOn(yn, spec)
	wantGet(ctx, t, x, 1, 0)
	wantGet(ctx, t, y, 2, 0)
	xn.holdPushes()
	db.set(2, 1)
	noErr(t, y.InvalidateAll(ctx))

	check := xn.holdReply(keyIs("shop:gen:record:item:1"))
	checking := goGet(ctx, t, defineOn(xn, revSpec{Name: "page", AlwaysCheck: true, Load: func(ctx context.Context, id int) (int, error) {
		revs, err := x.GetMany(ctx, []int{1, id})
		return revs[id], err
	}}), 2)
	check.await()
	lookup, load := xn.holdReply(entryRead), db.stall(t)
	trusting := goGet(ctx, t, x, 2)
	lookup.await()
	check.open()
	load.await() // of 1, so the parent has boarded the flight of 2
	lookup.open()
	load.open()
	trusting.want(0)
	checking.want(1)
}

func TestOrdering8InheritedThroughTheEnvelope(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn, yn := f.node(), f.node()
	child := defineOn(xn, revSpec{Load: db.load, AlwaysCheck: true})
	wantGet(ctx, t, defineOn(xn, revSpec{Name: "page", Load: child.Get}), 1, 0)
	y := defineOn(yn, revSpec{Name: "page"})
	wantCached(ctx, t, y, 1, true)
	yn.holdPushes()
	noErr(t, child.Invalidate(ctx, 1))
	wantCached(ctx, t, y, 1, false)
}

// The memory of a lookup that found its entry is used again, but not while a caller who joined it has yet to look.
func TestACallerWhoJoinsALookupMayWakeLate(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, db, n := t.Context(), new(origin), f.node()
		db.set(1, 11)
		db.set(2, 22)
		writer, reader := defineOn(f.node(), revSpec{Load: db.load}), defineOn(n, revSpec{Load: db.load})
		wantGet(ctx, t, writer, 1, 11)
		wantGet(ctx, t, writer, 2, 22)

		reply, asleep := n.holdReply(opOn(backend.Get, ":item:v")), newGate(t)
		leader := goGet(ctx, t, reader, 1)
		reply.await()
		joiner := goGet(watchedContext{ctx, func() { asleep.pass(ctx) }}, t, reader, 1)
		asleep.await()
		reply.open()
		leader.want(11)
		wantGet(ctx, t, reader, 2, 22)
		asleep.open()
		joiner.want(11)
	})
}
