package cache_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

func TestWarmFillsANewVersion(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	wantMany(ctx, t, defineOn(f.node(), revSpec{LoadMany: db.loadMany}), idsBelow(250), 250)
	db.set(9, -1)
	for _, spec := range []revSpec{{Version: 1, Load: db.load}, {Version: 2, LoadMany: db.loadMany, StoreOnSecondUse: true, MaxNewKeysPerSecond: 1}} {
		seed(ctx, t, defineOn(f.node(), revSpec{Version: spec.Version}), 0, 0)
		var last cache.WarmProgress
		report, err := defineOn(f.node(), spec).Warm(ctx, slices.Values(idsBelow(250)), &cache.WarmOptions{Progress: func(p cache.WarmProgress) { last = p }})
		noErr(t, err)
		wantEqual(t, "report", report.WarmProgress, cache.WarmProgress{Loaded: 248, Skipped: 1, NotFound: 1})
		wantEqual(t, "last progress", last, report.WarmProgress)
		wantCached(ctx, t, defineOn(f.node(), spec), 249, true)
	}
}

func TestWarmLimitsConcurrencyAndReportsFailures(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		e := defineOn(f.node(), revSpec{Load: func(ctx context.Context, id int) (int, error) {
			switch time.Sleep(time.Second); id {
			case 3:
				return 0, errSource
			case 11:
				cache.SetTTL(ctx, 0)
			}
			return id, nil
		}})
		start := time.Now()
		report, err := e.Warm(t.Context(), slices.Values(idsBelow(12)), &cache.WarmOptions{Concurrency: 4})
		wantEqual(t, "time", time.Since(start), 3*time.Second)
		wantIs(t, err, errSource)
		wantEqual(t, "report", report.WarmProgress, cache.WarmProgress{Loaded: 10, Failed: 2})
		wantIs(t, report.Errors[3], errSource)
		wantMention(t, report.Errors[11], "not stored")
	})
}

func TestWarmBadInput(t *testing.T) {
	n, ctx := (&fleet{t: t}).node(), tenantContext(t)
	e := defineOn(n, reachable(new(origin)))
	endless := func(yield func(int) bool) {
		for id := 0; yield(id); {
			id++
		}
	}
	_, err := e.Warm(ctx, endless, &cache.WarmOptions{Concurrency: -1})
	wantMention(t, err, "field Concurrency")
	_, err = e.Warm(t.Context(), endless, nil)
	wantIs(t, err, keyspace.ErrMissingDimension)
	brief, cancel := context.WithCancel(ctx)
	defer cancel()
	_, err = e.Warm(brief, endless, &cache.WarmOptions{Progress: func(cache.WarmProgress) { cancel() }})
	wantIs(t, err, context.Canceled)
	_, err = e.Warm(ctx, nil, nil)
	wantMention(t, err, "nil")
	_, err = e.Warm(ctx, endless, &cache.WarmOptions{Progress: func(cache.WarmProgress) { _ = n.Close() }})
	wantIs(t, err, cache.ErrClosed)
}
