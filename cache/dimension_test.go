package cache_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

func echoLocale(ctx context.Context, _ int) (string, error) {
	locale, _ := byLocale.Value(ctx)
	return locale, nil
}

func TestP5ConcurrentLoadsKeepTheirOwnKeys(t *testing.T) {
	type pair struct{ A, B string }
	type read struct {
		tenant, locale string
		id             pair
	}
	long := strings.Repeat("x", 300)
	reads := []read{
		{"1", "de", pair{"a:b", "c"}}, {"1", "de", pair{"a", "b:c"}}, {"1", "en", pair{"a", "b:c"}}, {"2", "de", pair{"a", "b:c"}},
		{"ab", "c", pair{}}, {"a", "bc", pair{}}, {"c", "ab", pair{}}, {"c", "AB", pair{}}, {"c", "ab ", pair{}},
		{long + "1", long, pair{long, long}}, {long + "2", long, pair{long, long}}, {long + "2", long + "\r\n", pair{long, long}},
	}
	f := onRedis(t)
	var all sync.WaitGroup // every load waits until all have begun, so none can be shared
	all.Add(len(reads))
	spec := cache.Spec[pair, string]{Scope: dims(byTenant), Vary: dims(byLocale), Load: func(ctx context.Context, id pair) (string, error) {
		all.Done()
		all.Wait()
		tenant, _ := byTenant.Value(ctx)
		locale, _ := byLocale.Value(ctx)
		return fmt.Sprintf("%q", read{tenant, locale, id}), nil
	}}
	x, y := defineOn(f.node(), spec), defineOn(f.node(), spec)
	for _, e := range []*cache.Entity[pair, string]{x, x, y} {
		var results []*future[string]
		for _, r := range reads {
			results = append(results, goGet(byLocale.With(byTenant.With(t.Context(), r.tenant), r.locale), t, e, r.id))
		}
		for i, r := range reads {
			results[i].want(fmt.Sprintf("%q", r))
		}
	}
}

func TestP5MissingDimension(t *testing.T) {
	db, full := new(origin), byLocale.With(tenantContext(t), "de")
	e := defineOn(onRedis(t).node(), revSpec{Scope: dims(byTenant), Vary: dims(byLocale), Load: db.load})
	setOnly := defineOn((&fleet{t: t}).node(), revSpec{Scope: dims(byTenant), Vary: dims(byLocale)})
	wantGet(full, t, e, 1, 0)
	for name, ctx := range map[string]context.Context{"tenant": byTenant.With(full, ""), "locale": tenantContext(t)} {
		_, get := e.Get(ctx, 1)
		_, bypass := e.Get(cache.Bypass(ctx), 1)
		_, many := e.GetMany(ctx, []int{1})
		_, _, peek := e.Peek(ctx, 1)
		_, key := e.Key(ctx, 1)
		for _, err := range []error{get, bypass, many, peek, key, setOnly.Set(ctx, 1, 1)} {
			wantIs(t, err, keyspace.ErrMissingDimension)
			wantMention(t, err, name)
		}
	}
	wantIs(t, e.Invalidate(t.Context(), 1), keyspace.ErrMissingDimension)
	db.wantLoads(t, 1)
}

func TestSecretValuesStayOutOfRedisAndLogs(t *testing.T) {
	f, db := onRedis(t), new(origin)
	monitor, n := f.redis.Monitor(), f.node()
	token := keyspace.NewDimension("token", &keyspace.DimensionOptions{Secret: true, Identity: true})
	ctx := token.With(t.Context(), "hunter2")
	child := defineOn(n, revSpec{Scope: dims(token), Load: db.load})
	wantGet(ctx, t, defineOn(n, revSpec{Name: "page", Load: child.Get}), 1, 0)
	noErr(t, n.InvalidateScope(ctx, token, "hunter2"))
	wantCached(ctx, t, child, 1, false)
	if seen := fmt.Sprint(monitor.Commands(), n.logs); strings.Contains(seen, "hunter2") {
		t.Errorf("the secret is in %s", seen)
	}
}

func TestUndeclaredDimension(t *testing.T) {
	for _, how := range []string{"directly", "through an entry", "through an entry that lacks it too"} {
		t.Run(how, func(t *testing.T) {
			f := onRedis(t)
			n, load, culprit := f.node(), echoLocale, "page"
			switch how {
			case "through an entry":
				load = defineOn(n, cache.Spec[int, string]{Vary: dims(byLocale), Load: echoLocale}).Get
			case "through an entry that lacks it too":
				load, culprit = defineOn(n, cache.Spec[int, string]{Load: echoLocale}).Get, "item"
			}
			page := defineOn(n, cache.Spec[int, string]{Name: "page", Load: load})
			de, en := byLocale.With(t.Context(), "de"), byLocale.With(t.Context(), "en")

			hold := newGate(t)
			first := inBackground(t, func() (string, error) {
				return page.GetOrLoad(de, 1, func(ctx context.Context) (string, error) { hold.pass(ctx); return load(ctx, 1) })
			})
			hold.await()
			second := goJoin(en, t, page, 1)
			hold.open()
			first.want("de")
			second.want("en")
			wantGet(de, t, page, 1, "de")
			wantGet(en, t, page, 1, "en")

			wantEqual(t, "stored pages", len(f.keys("shop:page:*")), 0)
			wantEqual(t, "count", n.stats(culprit).NotStored.UndeclaredDimension, 4)
			wantEqual(t, "log lines", strings.Count(n.logs.String(), "entity="+culprit+` saw="the dimension locale"`), 1)
		})
	}
}

func TestUndeclaredDimensionThatIsMissingOrDefaulted(t *testing.T) {
	for _, opts := range []*keyspace.DimensionOptions{nil, {Default: "eu"}} {
		region := keyspace.NewDimension("region", opts)
		e := defineOn((&fleet{t: t}).node(), cache.Spec[int, bool]{Load: func(ctx context.Context, _ int) (bool, error) {
			value, _ := region.Value(ctx)
			return value == "us", nil
		}})
		wantGet(t.Context(), t, e, 1, false)
		wantGet(region.With(t.Context(), "us"), t, e, 1, true)
	}
}

func TestDimensionSetByTheLoaderIsExempt(t *testing.T) {
	n := onRedis(t).node()
	child := defineOn(n, cache.Spec[int, string]{Vary: dims(byLocale), Load: echoLocale})
	page := defineOn(n, cache.Spec[int, string]{Name: "page", Load: func(ctx context.Context, id int) (string, error) {
		return child.Get(byLocale.With(ctx, "fr"), id)
	}})
	wantGet(byLocale.With(t.Context(), "de"), t, page, 1, "fr")
	wantCached(t.Context(), t, page, 1, true)
	wantEqual(t, "log", n.logs.String(), "")
}
