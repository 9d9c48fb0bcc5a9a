package httpcache_test

import (
	"context"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/httpcache"
)

func numbers(c *cache.Cache) *cache.Entity[int, int] {
	return must(cache.Define(c, cache.Spec[int, int]{Name: "number", TTL: time.Hour, Load: func(_ context.Context, id int) (int, error) { return id, nil }}))
}

func TestCacheStatusSaysWhyNothingWasStored(t *testing.T) {
	c := newCache(t, memory.NewStore().Open())
	own, foreign := numbers(c), numbers(newCache(t, nil))
	for status, tt := range map[string]struct {
		method string
		ctx    context.Context
		opts   httpcache.Options
		before func(context.Context)
	}{
		"fwd=method":                   {method: "OPTIONS"},
		"fwd=uri-miss; detail=head":    {method: "HEAD"},
		"fwd=bypass; detail=context":   {ctx: cache.Bypass(t.Context())},
		"fwd=uri-miss; detail=handler": {before: func(ctx context.Context) { cache.SetTTL(ctx, 0) }},

		"fwd=uri-miss; detail=not-admitted":         {opts: httpcache.Options{StoreOnSecondUse: true}},
		"fwd=uri-miss; detail=undeclared-dimension": {before: func(ctx context.Context) { user.Value(ctx) }},
		"fwd=uri-miss; detail=unverified":           {before: func(ctx context.Context) { must(foreign.Get(ctx, 1)) }},
		"fwd=uri-miss; detail=too-many-dependencies": {before: func(ctx context.Context) {
			for id := range 4200 {
				must(own.Get(ctx, id))
			}
		}},
	} {
		tt.opts.Name, tt.opts.TTL = strings.NewReplacer("=", "-", "; ", ".").Replace(status), time.Minute
		s := siteOn(t, c, tt.opts, func(w http.ResponseWriter, r *http.Request) {
			if tt.before != nil {
				tt.before(r.Context())
			}
			counting()(w, r)
		})
		r := request(tt.method, "/")
		if tt.ctx != nil {
			r = r.WithContext(tt.ctx)
		}
		expectHeader(t, s.do(r).Result().Header, "Cache-Status: lamina; "+status)
	}
}
