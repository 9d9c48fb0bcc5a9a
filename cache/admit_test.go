package cache_test

import (
	"context"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
)

func (f *fleet) trackedKeys() int {
	n, err := strconv.Atoi(regexp.MustCompile(`tracking_total_keys:(\d+)`).FindStringSubmatch(f.redis.Do("INFO", "stats").Text)[1])
	noErr(f.t, err)
	return n
}

func TestSearchesThatNeverRepeatLeaveNothing(t *testing.T) {
	t.Parallel()
	f, ctx := onRedis(t), t.Context()
	n := f.node(func(c *cache.Config) { c.LocalBytes = 0 })
	e := defineOn(n, cache.Spec[string, int]{StoreOnSecondUse: true, Load: func(ctx context.Context, text string) (int, error) {
		cache.Tag(ctx, text)
		return len(text), nil
	}})
	const workers = 32
	var searches sync.WaitGroup
	for w := range workers {
		searches.Go(func() {
			for i := w; i < 200_000/raceDivisor; i += workers {
				text := "red kettle " + strconv.Itoa(i)
				if got, err := e.Get(ctx, text); got != len(text) || err != nil {
					t.Errorf("Get(%q) = %d, %v", text, got, err)
					return
				}
			}
		})
	}
	searches.Wait()
	wantBetween(t, "keys", f.redis.Do("DBSIZE").Int, 0, 20)
	wantBetween(t, "tracked keys", f.trackedKeys(), 0, 20)
	wantBetween(t, "counters", instance.Of(n.Cache).Status().Generations, 0, 20)

	wantGet(ctx, t, e, "kettle", 6)
	wantGet(ctx, t, e, "kettle", 6)
	n.wantTrips(0, func() { wantGet(ctx, t, e, "kettle", 6) })
}

func TestStoreOnSecondUse(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		n, db, ctx := f.node(), new(origin), t.Context()
		spec := revSpec{Load: db.load, StoreOnSecondUse: true}
		e := defineOn(n, spec)
		parent := defineOn(n, revSpec{Name: "page", Load: e.Get})
		wantCached(ctx, t, e, 1, false) // no use
		wantGet(ctx, t, parent, 1, 0)
		wantMany(ctx, t, e, []int{2, 2}, 1)
		wantEqual(t, "not admitted", n.stats("item").NotStored.NotAdmitted, 2)
		wantCached(ctx, t, parent, 1, false) // its child had no generation
		for range 3 {
			wantMany(ctx, t, parent, []int{1, 2}, 2)
		}
		db.wantLoads(t, 4)
		if f.redis != nil {
			wantGet(ctx, t, defineOn(f.node(), spec), 1, 0)
			db.wantLoads(t, 4)
		}
		db.set(1, 1)
		noErr(t, e.Invalidate(ctx, 1))
		wantGet(ctx, t, parent, 1, 1)
	})
}

func TestMaxNewKeysPerSecond(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		n, ctx := f.node(), t.Context()
		e := defineOn(n, revSpec{LoadMany: new(origin).loadMany, MaxNewKeysPerSecond: 10})
		wantMany(ctx, t, e, idsBelow(100), 100)
		wantEqual(t, "not admitted", n.stats("item").NotStored.NotAdmitted, 90)
		noErr(t, e.Invalidate(ctx, 0))
		wantGet(ctx, t, e, 0, 0) // not a new key
		wantCached(ctx, t, e, 0, true)
		elapse(time.Second)
		wantMany(ctx, t, e, idsBelow(100), 100)
		wantEqual(t, "not admitted", n.stats("item").NotStored.NotAdmitted, 90+80)
	})
}

func TestOnePushReachesAnEntityWithLimitedKeys(t *testing.T) {
	for _, spec := range []revSpec{{StoreOnSecondUse: true}, {MaxNewKeysPerSecond: 10}} {
		f, ctx := onRedis(t), t.Context()
		yn := f.node()
		x, y := defineOn(f.node(), spec), defineOn(yn, spec)
		noErr(t, x.Set(ctx, 1, 0))
		wantGet(ctx, t, y, 1, 0) // the lookup of an id that Y has not seen leaves no trace
		noErr(t, x.Set(ctx, 1, 1))
		yn.hear()
		wantGet(ctx, t, y, 1, 1)
	}
}
