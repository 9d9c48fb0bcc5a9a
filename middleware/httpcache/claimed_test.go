package httpcache_test

import (
	"net/http"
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

// An instance finds another's entry only if it can make the same key from the password.
func TestTheKeyOfAClaimedIdentityTakesTheIDKeyToMake(t *testing.T) {
	for name, tt := range map[string]struct {
		keys [2]*cache.Encryption
		runs int32
	}{
		"no key":   {runs: 2},
		"two keys": {[2]*cache.Encryption{idKeyOf(1), idKeyOf(2)}, 2},
		"one key":  {[2]*cache.Encryption{idKeyOf(1), idKeyOf(1)}, 1},
	} {
		store, runs := memory.NewStore(), int32(0)
		for _, keys := range tt.keys {
			s := siteOn(t, encryptedCache(t, store.Open(), keys), perUser, counting())
			s.Handler = httpcache.BindQuery(user, "user")(s.Handler)
			for range 2 {
				s.expect("1", "/?user=ann", "Authorization: Basic YW5uOjEyMzQ=")
			}
			runs += s.runs.Load()
		}
		if runs != tt.runs {
			t.Errorf("%s: the handler ran %d times, want %d", name, runs, tt.runs)
		}
	}
}
