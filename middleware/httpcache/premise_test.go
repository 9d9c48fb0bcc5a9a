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
	mapClaims   map[string]any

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
	switch found := value.(type) {
	case *requestBag:
		found.mu.RLock()
		value = found.items["user"]
		found.mu.RUnlock()
	case mapClaims:
		value = found["zone"]
	}
	if p, ok := value.(*profile); ok {
		value = p.zone
	}
	if p, ok := r.Context().Value(signedInKey{}).(*profile); ok {
		p.zone = "used"
		r.Context().Value(signedInKey{}) // only what the handler first found counts
	}
	_, _ = fmt.Fprint(w, value)
}

func TestAUsersPageFollowsWhatAuthenticationPutInTheContext(t *testing.T) {
	for name, value := range map[string]func(string) any{
		"a text":   func(zone string) any { return zone },
		"a struct": func(zone string) any { return &profile{zone} },
		"claims":   func(zone string) any { return mapClaims{"zone": zone} },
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

// To range over the session would end the process.
func TestAMapUnderALockElsewhereIsNotRead(t *testing.T) {
	var mu sync.Mutex
	session := map[string]int{"visits": 0, "cart": 0}
	s := newSite(t, perUser, func(w http.ResponseWriter, r *http.Request) {
		session := r.Context().Value(signedInKey{}).(map[string]int)
		mu.Lock()
		defer mu.Unlock()
		_, _ = fmt.Fprint(w, session["cart"])
	})
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for ctx.Err() == nil {
			mu.Lock()
			session["visits"] = 1
			mu.Unlock()
		}
	})
	for range 200 {
		s.expectAs(session, "0")
	}
	stop()
	writer.Wait()
	s.expectRuns(200)
}

func (b *requestBag) swap(name string, value any) (old any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	old = b.items[name]
	b.items[name] = value
	return old
}

// The user is an admin only from the handler's look at the context until after its end.
func TestAValueThatChangesDuringTheHandlerKeepsItsPageUnstored(t *testing.T) {
	bag := &requestBag{items: map[string]any{"user": "viewer"}}
	promote := sync.OnceFunc(func() { bag.swap("user", "admin") })
	s := newSite(t, perUser, func(w http.ResponseWriter, r *http.Request) {
		r.Context().Value(signedInKey{})
		promote()
		showSignedIn(w, r)
	})
	s.expectAs(bag, "admin")
	bag.swap("user", "viewer")
	s.expectAs(bag, "viewer")
	s.expectAs(bag, "viewer")
	s.expectRuns(2)
}

func TestAFlashMessageIsShownOnce(t *testing.T) {
	session := &requestBag{items: map[string]any{"flash": "saved"}}
	s := newSite(t, perUser, func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Context().Value(signedInKey{}).(*requestBag).swap("flash", ""))
	})
	s.expectAs(session, "saved")
	session.swap("flash", "saved")
	for _, want := range []string{"saved", "", ""} {
		s.expectAs(session, want)
	}
	s.expectRuns(3)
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
