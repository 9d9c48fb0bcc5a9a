package cache_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
)

func TestPurgingOneTagLeavesTheOthersInBothTiers(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	spec := revSpec{Load: func(ctx context.Context, id int) (int, error) {
		return db.tagged("all", "mod "+strconv.Itoa(id%2))(ctx, id)
	}}
	xn := f.node()
	x := defineOn(xn, spec)
	wantMany(ctx, t, x, idsBelow(4), 4)
	noErr(t, xn.InvalidateTags(ctx, "mod 0"))
	xn.hear()
	xn.wantTrips(0, func() { wantMany(ctx, t, x, []int{1, 3}, 2) })
	y := defineOn(f.node(), spec)
	for id := range 4 {
		wantCached(ctx, t, x, id, id%2 == 1)
		wantCached(ctx, t, y, id, id%2 == 1)
	}
}

func TestTagsInDoubtAreCapturedUpFrontNextTime(t *testing.T) {
	// Other tags are purged during every load, so no late tag can ever be sure.
	busy := func(n *node, db *origin) *revEntity {
		return defineOn(n, revSpec{Load: func(ctx context.Context, id int) (int, error) {
			_ = n.InvalidateTags(ctx, "other")
			return db.tagged("sale")(ctx, id)
		}})
	}
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		n, db, ctx := f.node(), new(origin), t.Context()
		x := busy(n, db)
		for range 4 {
			wantGet(ctx, t, x, 1, 0)
		}
		db.wantLoads(t, 2)
		noErr(t, n.InvalidateTags(ctx, "sale"))
		wantCached(ctx, t, x, 1, false)
		if f.redis != nil {
			wantGet(ctx, t, x, 2, 0)
			wantGet(ctx, t, busy(f.node(), db), 2, 0)
			wantCached(ctx, t, x, 2, true)
		}
	})
}

func TestTagWhoseGenerationHasExpired(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	n := f.node()
	e := defineOn(n, revSpec{Load: db.tagged("sale")})
	wantGet(ctx, t, e, 1, 0)
	n.holdPushes()
	wantEqual(t, "expired", f.redis.Do("PEXPIRE", "shop:gen:tag:sale", "0").Int, 1)
	db.set(1, 1)
	noErr(t, n.InvalidateTags(ctx, "sale"))
	wantCached(ctx, t, defineOn(f.node(), revSpec{}), 1, false)
	wantGet(ctx, t, e, 1, 1)
}

func TestSharedGenerationsOutliveTheLongestEntry(t *testing.T) {
	t.Parallel()
	inBubble(t, func(t *testing.T, f *fleet) {
		db, ctx := new(origin), tenantContext(t)
		short, long := reachable(db), reachable(db)
		short.TTL, long.TTL, long.Version = time.Second, 5*time.Hour, 2
		x := defineOn(f.node(), short)
		wantGet(ctx, t, x, 1, 0)
		wantGet(ctx, t, defineOn(f.node(), long), 1, 0)
		elapse(time.Hour)
		wantGet(ctx, t, x, 1, 0) // it must not shorten them again
		elapse(4*time.Hour - time.Second)
		wantCached(ctx, t, defineOn(f.node(), long), 1, true)
	})
}

func TestEmptyTag(t *testing.T) {
	n, db, ctx := (&fleet{t: t}).node(), new(origin), t.Context()
	bad := defineOn(n, revSpec{Name: "bad", Load: db.tagged("sale", "")})
	for _, ctx := range []context.Context{ctx, cache.Bypass(ctx)} {
		_, err := bad.Get(ctx, 1)
		wantMention(t, err, "tag is empty")
	}
	wantCached(ctx, t, bad, 1, false)

	e := defineOn(n, revSpec{Load: db.tagged("sale")})
	wantGet(ctx, t, e, 1, 0)
	wantMention(t, n.InvalidateTags(ctx, "sale", ""), "tags[1]")
	wantCached(ctx, t, e, 1, false)
}
