package cache_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

func wantInfo(ctx context.Context, t *testing.T, e *revEntity, id int, source cache.Source, age time.Duration, target error) {
	t.Helper()
	_, info, err := e.GetWithInfo(ctx, id)
	wantIs(t, err, target)
	wantEqual(t, "Info", info, cache.Info{Source: source, Age: age})
}

func TestGetWithInfoGivesTheTierAndTheAge(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		const absent = 2
		ctx, src := t.Context(), &origin{revs: map[int]int{1: 7, absent: -1}}
		spec := revSpec{Load: src.load, TTL: time.Minute, NotFoundTTL: time.Minute, StaleIfError: time.Hour}
		here, there := defineOn(f.node(), spec), defineOn(f.node(), spec)
		wantInfo(ctx, t, here, 1, cache.SourceLoaded, 0, nil)
		wantInfo(ctx, t, here, absent, cache.SourceLoaded, 0, cache.ErrNotFound)
		elapse(10 * time.Second)
		wantInfo(ctx, t, here, 1, cache.SourceL1, 10*time.Second, nil)
		wantInfo(ctx, t, here, absent, cache.SourceL1, 10*time.Second, cache.ErrNotFound)
		wantInfo(ctx, t, there, 1, cache.SourceL2, 10*time.Second, nil)
		elapse(10 * time.Second)
		wantInfo(ctx, t, there, 1, cache.SourceL1, 20*time.Second, nil)
		wantInfo(cache.Bypass(ctx), t, there, 1, cache.SourceBypassed, 0, nil)
		if rev, _, _ := there.GetWithInfo(ctx, 1); rev != 7 {
			t.Errorf("the value is %d", rev)
		}

		elapse(time.Minute)
		src.failWith(errSource)
		wantInfo(ctx, t, here, 1, cache.SourceStale, 80*time.Second, nil)
		wantInfo(ctx, t, here, 3, cache.SourceLoaded, 0, errSource)
	})
}

func TestGetWithInfoOnASharedLoad(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		src := new(origin)
		items, load := defineOn(f.node(), revSpec{Load: src.load}), src.stall(t)
		first := goGet(t.Context(), t, items, 1)
		load.await()
		second := inBackground(t, func() (cache.Info, error) {
			_, info, err := items.GetWithInfo(t.Context(), 1)
			return info, err
		})
		synctest.Wait()
		load.open()
		first.want(0)
		second.want(cache.Info{Source: cache.SourceJoined})
	})
}

func TestGetWithInfoSaysWhatHappenedInEachMode(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, n := byTenant.With(t.Context(), "42"), f.node()
		items := defineOn(n, revSpec{Load: new(origin).load, Scope: dims(byTenant)})
		wantInfo(t.Context(), t, items, 1, "", 0, keyspace.ErrMissingDimension)
		wantGet(ctx, t, items, 1, 0)
		elapse(time.Second)
		n.setMode("item", cache.ModeShadow)
		wantInfo(ctx, t, items, 1, cache.SourceLoaded, 0, nil)
		n.setMode("item", cache.ModeOff)
		wantInfo(ctx, t, items, 1, cache.SourceBypassed, 0, nil)
	})
}
