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

// An instance finds another's reply only if it can make the same key from the password.
func TestTheKeyOfACredentialTakesTheIDKeyToMake(t *testing.T) {
	for _, c := range []struct {
		keys  *cache.Encryption
		value string
		runs  int32
	}{
		{nil, "Basic YW5uOjEyMzQ=", 2},
		{nil, "Bearer c2f1d0a97b3e4a5f8d6c1b0e", 1},
		{&cache.Encryption{IDKey: bytes.Repeat([]byte{1}, 32)}, "Basic YW5uOjEyMzQ=", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			store, runs := memory.NewStore(), int32(0)
			for range 2 {
				s := newServer(t, cachetest.New(t, cache.Config{Backend: store.Open(), Encryption: c.keys}), public)
				if _, err := s.DoWithHeader(t.Context(), query, http.Header{"Authorization": {c.value}}, s.handle); err != nil {
					t.Fatal(err)
				}
				runs += s.runs.Load()
			}
			if runs != c.runs {
				t.Errorf("%s, an IDKey %t: %d runs, want %d", c.value, c.keys != nil, runs, c.runs)
			}
		})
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
