package httpcache_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

func TestARoleThatCodeHasSetDoesNotVouchForAClaimedUser(t *testing.T) {
	role := keyspace.NewDimension("role", &keyspace.DimensionOptions{Identity: true})
	s := newSite(t, httpcache.Options{TTL: time.Minute, Scope: []*keyspace.Dimension{user, role}}, counting())
	bound := httpcache.BindQuery(user, "user")(s.Handler)
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		bound.ServeHTTP(w, r.WithContext(role.With(r.Context(), "member")))
	})
	for range 2 {
		s.expect("1", "/?user=ann", "Authorization: Bearer ann")
		s.expect("2", "/?user=ann", "Authorization: Bearer bob")
	}
}

// ann is an identity that code has set.
var ann = keyspace.NewDimension("user", &keyspace.DimensionOptions{
	Identity: true, From: func(context.Context) (string, bool) { return "ann", true },
})

var forAnn = httpcache.Options{TTL: time.Hour, Scope: []*keyspace.Dimension{ann}}

const longToken = "c2f1d0a97b3e4a5f8d6c1b0e"

func TestInstancesWithNoIDKeyShareARolesPageAcrossTokens(t *testing.T) {
	role := keyspace.NewDimension("role", &keyspace.DimensionOptions{Identity: true})
	opts := httpcache.Options{TTL: time.Hour, Scope: []*keyspace.Dimension{tenant}, Vary: []*keyspace.Dimension{role}}
	store, runs := memory.NewStore(), int32(0)
	for _, line := range []string{"Authorization: Bearer ann", "Cookie: id=bob"} {
		s, r := siteOn(t, newCache(t, store.Open()), opts, counting()), request(http.MethodGet, "/", line)
		s.do(r.WithContext(role.With(tenant.With(r.Context(), "acme"), "member")))
		runs += s.runs.Load()
	}
	if runs != 1 {
		t.Errorf("the handler ran %d times, want once", runs)
	}
}

// An instance finds another's entry only if it can make the same digests from the password. So can no other reader of
// the backend.
func TestTheDigestOfACredentialTakesTheIDKeyToMake(t *testing.T) {
	const password, bearer = "Authorization: Basic YW5uOjEyMzQ1Njc4OTAxMjM0NTY=", "Authorization: Bearer " + longToken
	type ask func(t *testing.T, c *cache.Cache, h http.HandlerFunc)
	serve := func(opts httpcache.Options, target, line string) ask {
		return func(t *testing.T, c *cache.Cache, h http.HandlerFunc) {
			s := siteOn(t, c, opts, h)
			s.Handler = httpcache.BindQuery(user, "user")(s.Handler)
			s.get(target, line)
			s.get(target, line)
		}
	}
	call := func(target, line string) ask {
		return func(t *testing.T, c *cache.Cache, h http.HandlerFunc) {
			api := newCaller(t, c, forAnn, upstream(h))
			api.expect(t.Context(), "page", target, line)
			api.expect(t.Context(), "page", target, line)
		}
	}
	for name, tt := range map[string]struct {
		ask     ask
		sent    string
		unkeyed int // runs, where the instances have no IDKey
	}{
		"a claimed identity":               {serve(perUser, "/?user=ann", password), "", 2},
		"an identity":                      {serve(forAnn, "/", password), "", 1},
		"a secret in the query":            {serve(httpcache.Options{TTL: time.Hour, Public: true}, "/?password=1", ""), "", 2},
		"Vary":                             {serve(minute, "/", "Cookie: pin=1"), "Cache-Control: max-age=60|Vary: Cookie", 2},
		"Vary, with no cookie":             {serve(minute, "/", ""), "Cache-Control: max-age=60|Vary: Cookie", 1},
		"a call":                           {call("/", password), "", 2},
		"a call with a parameter":          {call("/?password=1", ""), "", 2},
		"a call with a token":              {call("/", bearer), "Vary: Authorization", 1},
		"a call with a token in its query": {call("/?api_key="+longToken, ""), "", 1},
		"a token in the query":             {serve(httpcache.Options{TTL: time.Hour, Public: true}, "/?token="+longToken, ""), "", 1},
		"Vary, with a session":             {serve(minute, "/", "Cookie: a=1; id="+longToken), "Cache-Control: max-age=60|Vary: Cookie", 1},
		"a call with no credential":        {call("/?page=1", ""), "", 1},
	} {
		t.Run(name, func(t *testing.T) {
			twoKeys := 2
			if name == "an identity" || strings.Contains(name, "with no") { // its key holds no credential
				twoKeys = 1
			}
			for keys, want := range map[[2]*cache.Encryption]int{
				{}: tt.unkeyed, {idKeyOf(1), idKeyOf(2)}: twoKeys, {idKeyOf(1), idKeyOf(1)}: 1,
			} {
				store, runs := memory.NewStore(), 0
				for _, key := range keys {
					tt.ask(t, encryptedCache(t, store.Open(), key), func(w http.ResponseWriter, _ *http.Request) {
						runs++
						addLines(w.Header(), strings.Split(tt.sent, "|")...)
						_, _ = fmt.Fprint(w, "page")
					})
				}
				if runs != want {
					t.Errorf("the handler ran %d times, want %d", runs, want)
				}
			}
		})
	}
}

func TestAnotherInstancePurgesACallWithASecretInItsQuery(t *testing.T) {
	for _, purged := range []string{"/rates?apikey=1&day=2", "/rates?day=2"} {
		store, opts := memory.NewStore(), forAnn
		opts.AlwaysCheck = true
		api := newCaller(t, newCache(t, store.Open()), opts, upstream(counting()))
		for range 2 {
			api.expect(t.Context(), "1", "/rates?apikey=1&day=2")
			api.expect(t.Context(), "2", "/rates?apikey=2&day=2")
		}
		check(t, newCaller(t, newCache(t, store.Open()), opts, nil).Invalidate(t.Context(), api.url+purged))
		api.expect(t.Context(), "3", "/rates?apikey=1&day=2")
	}
}

func TestTheLogSaysOnceWhatInstancesNeedToShare(t *testing.T) {
	var log strings.Builder
	c := must(cache.New(cache.Config{
		Service: "shop", Backend: memory.NewStore().Open(), BackendTimeout: time.Minute,
		Logger: slog.New(slog.NewTextHandler(&log, nil)),
	}))
	api := newCaller(t, c, forAnn, upstream(counting()))
	api.expect(t.Context(), "1", "/", "Authorization: hunter2")
	api.expect(t.Context(), "2", "/", "Authorization: other")
	check(t, c.Close())
	expectOneLine(t, log.String(), "level=INFO", "IDKey")
}

func TestAuthenticationInsidePublicIsLogged(t *testing.T) {
	c, log := loggingCache(t)
	s := siteOn(t, c, httpcache.Options{TTL: time.Hour, Public: true}, countingWith(http.StatusUnauthorized))
	s.expect("1", "/", "Authorization: hunter2")
	s.expect("2", "/")
	expectOneLine(t, log(), "level=WARN", "put authentication outside")
}
