package cache_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/layer/generation"
)

// These tests force orderings 1, 2, 3, 5 and 11 of docs/internals/architecture.md. 4 and 9 are in test/faults.

func TestOrdering1NewValueEachTime(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	x, y := defineOn(f.node(), revSpec{Load: db.load}), defineOn(f.node(), revSpec{Load: db.load})
	wantGet(ctx, t, x, 1, 0)
	db.set(1, 1)
	noErr(t, x.Invalidate(ctx, 1))

	// X has made the generation again, and the old entry is still in Redis.
	load := db.stall(t)
	reload := goGet(ctx, t, x, 1)
	load.await()
	wantCached(ctx, t, y, 1, false)
	load.open()
	reload.want(1)
}

func TestOrdering1SetIfAbsent(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn := f.node()
	x, y := defineOn(xn, revSpec{Load: db.load}), defineOn(f.node(), revSpec{Load: db.load})

	// X saw no generation, but Y makes one and fills under it before X's write arrives.
	create := xn.holdRequest(func(op backend.Op) bool { return op.Key == "shop:gen:record:item:1" && op.Value != nil })
	read := goGet(ctx, t, x, 1)
	create.await()
	wantGet(ctx, t, y, 1, 0)
	create.open()
	read.want(0)
	db.wantLoads(t, 1)
}

func TestOrdering1CapturedOnlyWhenAcknowledged(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn := f.node()
	x, y := defineOn(xn, revSpec{Load: db.load}), defineOn(f.node(), revSpec{Load: db.load})

	// The write of the generation fails, and yet lands later, after an invalidation.
	var late backend.Op
	create := opOn(backend.Add, ":gen:record:")
	xn.failOps(func(op backend.Op) bool {
		if create(op) {
			late = op
		}
		return create(op)
	}, backend.ErrRefused)
	load := db.stall(t)
	read := goGet(ctx, t, x, 1)
	load.await()
	db.set(1, 1)
	noErr(t, y.Invalidate(ctx, 1))
	f.redis.Do("SET", late.Key, string(late.Value), "EX", "3600", "NX")
	load.open()
	read.want(0)
	wantGet(ctx, t, y, 1, 1)
}

func TestOrdering1WatchedOnlyAfterARead(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn := f.node()
	x, y := defineOn(xn, revSpec{Load: db.load}), defineOn(f.node(), revSpec{Load: db.load})

	// Set makes a generation that X has never read, and Redis tracks no write.
	noErr(t, x.Set(ctx, 1, 0))
	db.set(1, 1)
	noErr(t, y.Invalidate(ctx, 1))
	xn.hear()
	wantGet(ctx, t, x, 1, 1)
}

func TestOrdering2CountersNotedBeforeTheRead(t *testing.T) {
	for _, by := range []string{"own invalidation", "push", "lost connection"} {
		for step, match := range map[string]opMatch{"lookup": entryRead, "fill": entryWrite} {
			t.Run(by+" overtakes the "+step, func(t *testing.T) {
				f, db, ctx := onRedis(t), new(origin), t.Context()
				xn := f.node()
				x, y := defineOn(xn, revSpec{Load: db.load}), defineOn(f.node(), revSpec{Load: db.load})
				if step == "lookup" {
					wantGet(ctx, t, y, 1, 0)
				}
				reply := xn.holdReply(match)
				read := goGet(ctx, t, x, 1)
				reply.await()
				db.set(1, 1)
				xn.holdPushes()
				switch by {
				case "push":
					noErr(t, y.Invalidate(ctx, 1))
					xn.hear()
				case "lost connection":
					noErr(t, y.Invalidate(ctx, 1))
					xn.listener.Lost()
				default:
					noErr(t, x.Invalidate(ctx, 1))
				}
				reply.open()
				read.want(0)
				wantGet(ctx, t, x, 1, 1)
			})
		}
	}
}

func TestOrdering2LostConnectionEndsEarlierTrust(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn := f.node()
	x := defineOn(xn, revSpec{Load: db.load})
	wantGet(ctx, t, x, 1, 0)
	xn.holdPushes()
	db.set(1, 1)
	noErr(t, defineOn(f.node(), revSpec{}).Invalidate(ctx, 1))
	xn.listener.Lost()
	wantGet(ctx, t, x, 1, 1)
}

func TestOrdering3CountersChangeAfterTheDelete(t *testing.T) {
	for _, way := range invalidations {
		t.Run(way.name, func(t *testing.T) {
			db, ctx, n := new(origin), tenantContext(t), onRedis(t).node()
			e := defineOn(n, reachable(db))
			wantGet(ctx, t, e, 1, 0)
			db.set(1, 1)

			n.holdPushes()
			del := n.holdRequest(opOn(backend.Delete, ":gen:"))
			done := goDo(t, func() error { return way.run(ctx, n, e) })
			del.await()
			wantGet(ctx, t, e, 1, 0) // it may confirm the generation that is about to go
			del.open()
			done.want(true)
			wantGet(ctx, t, e, 1, 1)
		})
	}
}

func TestOrdering5TagsGoesBeforeTheTag(t *testing.T) {
	for _, when := range []string{"at once", "in replay"} {
		t.Run(when, func(t *testing.T) {
			f, db, ctx := onRedis(t), new(origin), t.Context()
			xn, yn := f.node(), f.node()
			x := defineOn(xn, revSpec{Load: db.tagged("sale")})
			load := db.stall(t)
			read := goGet(ctx, t, x, 1)
			load.await()
			db.set(1, 1)

			// Were the tag to go first, the load would make it anew and find gen:tags unchanged.
			if when == "in replay" {
				yn.failOps(opOn(backend.Delete, ":gen:"), backend.ErrRefused)
			}
			del := yn.holdOps(keyIs("shop:gen:tags"))
			done := goDo(t, func() error {
				if err := yn.InvalidateTags(ctx, "sale"); !errors.Is(err, cache.ErrQueued) {
					return err
				}
				return yn.Drain(ctx)
			})
			del.await()
			load.open()
			read.want(0)
			del.open()
			done.want(true)
			xn.hear()
			wantGet(ctx, t, x, 1, 1)
		})
	}
}

func TestOrdering5TagsIsReadAfterTheTag(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	xn := f.node()
	x := defineOn(xn, revSpec{Load: db.tagged("sale")})
	xn.holdPushes()
	capture := xn.holdOps(keyIs("shop:gen:tag:sale"))
	read := goGet(ctx, t, x, 1)
	capture.await()
	db.set(1, 1)
	noErr(t, f.node().InvalidateTags(ctx, "sale"))
	capture.open()
	read.want(0)
	xn.hear()
	wantGet(ctx, t, x, 1, 1)
}

func TestOrdering5WithoutABackend(t *testing.T) {
	n, db, ctx := (&fleet{t: t}).node(), new(origin), t.Context()
	e := defineOn(n, revSpec{Load: db.tagged("sale")})
	load := db.stall(t)
	read := goGet(ctx, t, e, 1)
	load.await()
	db.set(1, 1)
	noErr(t, n.InvalidateTags(ctx, "sale")) // the tag has no counter yet, so only gen:tags can tell
	load.open()
	read.want(0)
	wantGet(ctx, t, e, 1, 1)
}

// A row changes while the watcher is blind, and it catches up while a lookup's reply is on its way.
func TestOrdering11WatcherDoesNotVouchForEarlierAnswers(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), t.Context()
		database, rows := rowtag.Database("epoch"), rowtag.Rows("items", "id", "1")
		start := func() (*node, *revEntity, *generation.Sight) {
			n := f.node()
			host := instance.Of(n.Cache).Host()
			sight := instance.Of(n.Cache).Mirror.NewSight("db")
			sight.Follow([]string{host.TagKey(database)})
			sight.Saw(time.Now())
			tags := func(context.Context, int) []string { return []string{database, rows} }
			return n, defineOn(n, revSpec{Load: db.load, Tags: tags}), sight
		}
		_, x, _ := start()
		yn, y, sight := start()
		wantGet(ctx, t, x, 1, 0)

		db.set(1, 1)
		sight.Lose()
		reply := yn.holdReply(entryRead)
		read := goGet(ctx, t, y, 1)
		reply.await()
		noErr(t, yn.InvalidateTags(ctx, rows))
		sight.Saw(time.Now())
		reply.open()
		read.want(1)

		wantGet(ctx, t, x, 2, 0)
		wantGet(ctx, t, y, 2, 0)
		db.wantLoads(t, 3) // later lookups hit again
	})
}
