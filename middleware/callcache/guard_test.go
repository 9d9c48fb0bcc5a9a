package callcache_test

import (
	"bytes"
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/callcache"
	"github.com/lamina/lamina/middleware/httpcache"
)

func TestHeadersTellRequestsApart(t *testing.T) {
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
	headers := []http.Header{
		nil, {"User-Agent": {"a"}, "X-Debug-Id": {"1"}}, {"Authorization": {"a"}}, {"Authorization": {"b"}},
		{"X-Org": {"a"}}, {"X-Org": {"b"}},
	}
	for _, c := range []struct {
		runs   string
		vary   []*keyspace.Dimension
		public bool
	}{
		{"112345", nil, true}, {"112345", []*keyspace.Dimension{user}, false}, {"111123", []*keyspace.Dimension{user}, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			opts, runs := public, c.runs
			opts.Vary = c.vary
			opts.Public = c.public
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

// An instance finds another's reply only if it can make the same key from the password.
func TestTheKeyOfACredentialTakesTheIDKeyToMake(t *testing.T) {
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
	perUser := callcache.Options{Name: "queries", TTL: public.TTL, Scope: []*keyspace.Dimension{user}}
	for _, opts := range []callcache.Options{public, perUser} {
		for keys, want := range map[*cache.Encryption]int32{nil: 2, {IDKey: bytes.Repeat([]byte{1}, 32)}: 1} {
			synctest.Test(t, func(t *testing.T) {
				store, runs := memory.NewStore(), int32(0)
				for range 2 {
					s := newServer(t, cachetest.New(t, cache.Config{Backend: store.Open(), Encryption: keys}), opts)
					header := http.Header{"Authorization": {"Basic YW5uOjEyMzQ="}}
					if _, err := s.DoWithHeader(user.With(t.Context(), "ann"), query, header, s.handle); err != nil {
						t.Fatal(err)
					}
					runs += s.runs.Load()
				}
				if runs != want {
					t.Errorf("Public %t, an IDKey %t: %d runs, want %d", opts.Public, keys != nil, runs, want)
				}
			})
		}
	}
}

type claimsKey struct{}

func TestHandlerThatDependsOnItsCallerIsNotShared(t *testing.T) {
	tenant := keyspace.NewDimension("tenant", nil)
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
	read := func(ctx context.Context) { ctx.Value(claimsKey{}) }
	set := func(ctx context.Context) { tenant.Value(tenant.With(ctx, "42")) }
	verified := user.With(context.WithValue(t.Context(), claimsKey{}, "42"), "ann")
	var claimed context.Context
	r := httptest.NewRequestWithContext(context.WithValue(t.Context(), claimsKey{}, "42"), http.MethodGet, "/", nil)
	r.Header.Set("X-User", "ann")
	keep := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { claimed = r.Context() })
	httpcache.BindHeader(user, "X-User")(keep).ServeHTTP(httptest.NewRecorder(), r)

	for name, c := range map[string]struct {
		ctx  context.Context
		vary []*keyspace.Dimension
		do   func(context.Context)
		runs int
	}{
		"it reads a value":        {verified, nil, read, 2},
		"the key has an identity": {verified, []*keyspace.Dimension{user}, read, 1},
		"it sets a dimension":     {verified, nil, set, 2},
		"the identity is a claim": {claimed, []*keyspace.Dimension{user}, read, 2},
	} {
		opts := public
		opts.Vary = c.vary
		s, runs := newServer(t, cachetest.New(t, cache.Config{}), opts), 0
		for range 2 {
			if _, err := s.Do(c.ctx, query, func(ctx context.Context) ([]byte, error) { runs++; c.do(ctx); return query, nil }); err != nil {
				t.Fatal(err)
			}
		}
		if runs != c.runs {
			t.Errorf("%s: %d runs, want %d", name, runs, c.runs)
		}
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
