package callcache_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/callcache"
)

func TestHeadersTellRequestsApart(t *testing.T) {
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
	headers := []http.Header{
		nil, {"User-Agent": {"a"}, "X-Debug-Id": {"1"}}, {"Authorization": {"a"}}, {"Authorization": {"b"}},
		{"X-Org": {"a"}}, {"X-Org": {"b"}},
	}
	for runs, vary := range map[string][]*keyspace.Dimension{"112345": nil, "111123": {user}} {
		synctest.Test(t, func(t *testing.T) {
			opts := public
			opts.Vary = vary
			opts.UnkeyedHeaders = []string{"x-debug-*"}
			s, ctx := newServer(t, cachetest.New(t, cache.Config{}), opts), user.With(t.Context(), "ann")
			askAll := func() (replies string) {
				for _, header := range headers {
					reply, err := s.DoWithHeader(ctx, query, header, s.handle)
					if err != nil {
						t.Fatal(err)
					}
					replies += string(reply)
				}
				return replies
			}
			if first, second := askAll(), askAll(); first != runs || second != runs {
				t.Errorf("the runs that answered are %s and %s, want %s", first, second, runs)
			}
			if err := s.Invalidate(ctx, query); err != nil {
				t.Fatal(err)
			}
			s.runs.Store(0)
			if got := askAll(); got != runs || s.runs.Load() != int32(runs[len(runs)-1]-'0') {
				t.Errorf("after Invalidate, %s answered in %d runs", got, s.runs.Load())
			}
		})
	}
}

func TestBadUnkeyedHeader(t *testing.T) {
	opts := public
	opts.UnkeyedHeaders = []string{"Authorization: hunter2"}
	_, err := callcache.New(cachetest.New(t, cache.Config{}), opts)
	if err == nil || !strings.Contains(err.Error(), "UnkeyedHeaders") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the error is: %v", err)
	}
}
