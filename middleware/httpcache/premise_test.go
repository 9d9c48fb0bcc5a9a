package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

type (
	signedInKey struct{}
	profile     struct{ zone string }

	// A requestBag is how some services pass values to their outer middleware.
	requestBag struct {
		mu    sync.RWMutex
		items map[string]any
	}
)

var perUser = httpcache.Options{TTL: time.Hour, Scope: []*keyspace.Dimension{user}}

// expectAs expects a page for ann, whom authentication has given value.
func (s *site) expectAs(value any, body string) {
	s.t.Helper()
	r := request(http.MethodGet, "/")
	ctx := context.WithValue(user.With(r.Context(), "ann"), signedInKey{}, value)
	if got := s.do(r.WithContext(ctx)).Body.String(); got != body {
		s.t.Errorf("got %q, want %q", got, body)
	}
}

func showSignedIn(w http.ResponseWriter, r *http.Request) {
	value := r.Context().Value(signedInKey{})
	if bag, ok := value.(*requestBag); ok {
		bag.mu.Lock()
		value = bag.items["user"]
		bag.items["handled"] = true
		bag.mu.Unlock()
		r.Context().Value(signedInKey{}) // only what the handler first found counts
	}
	if p, ok := value.(*profile); ok {
		value = p.zone
	}
	_, _ = fmt.Fprint(w, value)
}

func TestAUsersPageFollowsWhatAuthenticationPutInTheContext(t *testing.T) {
	for name, value := range map[string]func(string) any{
		"a text":   func(zone string) any { return zone },
		"a struct": func(zone string) any { return &profile{zone} },
		"a bag":    func(zone string) any { return &requestBag{items: map[string]any{"user": &profile{zone}}} },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, perUser, showSignedIn)
			for range 2 {
				s.expectAs(nil, "<nil>")
			}
			for _, zone := range []string{"UTC", "UTC", "Berlin", "Berlin"} {
				s.expectAs(value(zone), zone)
			}
			s.expectAs(nil, "<nil>")
			s.expectRuns(4)
		})
	}
}

func TestAPageThatReadsOnlyTheUsersIDIsSharedBetweenInstances(t *testing.T) {
	store := memory.NewStore()
	x := siteOn(t, newCache(t, store.Open()), perUser, showSignedIn)
	y := siteOn(t, newCache(t, store.Open()), perUser, showSignedIn)
	y.expectAs("bob", "bob") // now it has met the key
	x.expectAs("ann", "ann")
	y.expectAs("ann", "ann")
	y.expectRuns(1)
}
