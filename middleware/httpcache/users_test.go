package httpcache_test

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

var user = keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})

// Whether a request may store a response and whether it may take one are the same question.
func TestWhoSharesAResponse(t *testing.T) {
	public := httpcache.Options{TTL: time.Minute, Public: true, MaxHeuristicTTL: time.Hour}
	const cookie, auth = "Cookie: id=1", "Authorization: Bearer 1"
	for i, tt := range []struct {
		opts        httpcache.Options
		sent, asked string
		shared      bool
	}{
		{minute, "", cookie, false},
		{minute, "", auth, false},
		{minute, "", "x-api-key: 1", false},
		{minute, "", "certificate", false},
		{minute, "Cache-Control: public", cookie, false},
		{minute, "Cache-Control: max-age=60", cookie, false},
		{minute, "Cache-Control: max-age=60, public", cookie, true},
		{minute, "Expires: Fri, 01 Jan 2100 00:00:00 GMT", cookie, false},
		{minute, "CDN-Cache-Control: max-age=60", cookie, false},
		{minute, "Cache-Control: max-age=60", "X-Auth-Token: 1", false},
		{minute, "Cache-Control: max-age=60", "X_user_id: 1", false},
		{minute, "Cache-Control: max-age=60", auth, false},
		{minute, "Cache-Control: max-age=60", "certificate", false},
		{minute, "Cache-Control: max-age=60, public", auth, true},
		{minute, "Cache-Control: max-age=60, must-revalidate", auth, false},
		{minute, "Cache-Control: s-maxage=60", auth, true},
		{minute, "Cache-Control: no-store|CDN-Cache-Control: max-age=60", cookie, false},
		{httpcache.Options{TTL: time.Minute, CredentialHeaders: []string{" x-token "}}, "", "X-Token: 1", false},
		{httpcache.Options{Public: true, MaxHeuristicTTL: time.Hour}, "Last-Modified: " + aYearAgo, cookie, false},
		{public, "", cookie, true},
		{public, "", auth, true},
		{public, "Cache-Control: private", auth, false},
		{public, "Cache-Control: no-store", auth, false},
		{public, "Cache-Control: public, max-age=60|Set-Cookie: a=b", auth, false},
	} {
		for _, order := range []string{"stores", "takes"} {
			t.Run(fmt.Sprint(i, order), func(t *testing.T) {
				s := newSite(t, tt.opts, counting(strings.Split(tt.sent, "|")...))
				first, second := request("GET", "https://shop.test/", tt.asked), request("GET", "https://shop.test/")
				if tt.asked == "certificate" {
					first.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{}}}
				}
				if order == "takes" {
					first, second = second, first
				}
				s.do(first)
				if shared := s.do(second).Body.String() == "1"; shared != tt.shared {
					t.Errorf("%+v: shared is %t", tt, shared)
				}
			})
		}
	}
}

func TestValidatorsAreNotOfferedForAnotherUser(t *testing.T) {
	s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=0, must-revalidate")
		http.ServeContent(w, r, "", time.Unix(1, 0), strings.NewReader("for "+r.Header.Get("Cookie")))
	})
	s.expect("for ", "/")
	s.expect("for a=1", "/", "Cookie: a=1")
	s.expect("for a=2", "/", "Cookie: a=2")
	s.expect("for ", "/")
}

func TestIgnoredCookies(t *testing.T) {
	s := newSite(t, httpcache.Options{TTL: time.Minute, IgnoreCookies: []string{"_ga*", " theme "}}, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Run"), r.Header["Cookie"])
	})
	s.expect("1[]", "/", "Cookie: _ga=1; _ga_X=2;")
	s.expect("1[]", "/", "Cookie: theme=dark", "Cookie: _gat")
	s.expect("1[]", "/")
	s.expect("2[id=_ga;b=1 themes=2]", "/", "Cookie: _ga=1; id=_ga;b=1", "Cookie: themes=2; theme=dark")
	r := request("POST", "/other", "Cookie: _ga=1; id=1")
	if got := s.do(r).Body.String(); got != "3[id=1]" || r.Header.Get("Cookie") != "_ga=1; id=1" {
		t.Errorf("the handler saw %s, and the caller's request has %q", got, r.Header["Cookie"])
	}
}

func TestHeaderNamesInAnyCase(t *testing.T) {
	for name, value := range map[string]string{"set-cookie": "a=b", "cache-control": "private", "VARY": "*"} {
		s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
			w.Header()[name] = []string{value}
			counting()(w, r)
		})
		s.expect("1", "/")
		s.expect("2", "/")
	}
}

func TestTakingPublicAwayRetiresItsEntries(t *testing.T) {
	store := memory.NewStore()
	siteOn(t, newCache(t, store.Open()), httpcache.Options{TTL: time.Minute, Public: true}, counting()).get("/", "Authorization: a")
	s := siteOn(t, newCache(t, store.Open()), minute, counting())
	s.get("/")
	s.expectRuns(1)
}

// Every handler sleeps, so all the requests of a round are in the cache at once.
func TestNobodyGetsAnothersResponse(t *testing.T) {
	identity := httpcache.Options{TTL: time.Minute, Vary: []*keyspace.Dimension{user}}
	public := httpcache.Options{TTL: time.Minute, Public: true}
	const users = 40
	for name, tt := range map[string]struct {
		opts     httpcache.Options
		by, line string
		runs     int32 // 0: any number
	}{
		"authorization":  {minute, "Authorization", "Cache-Control: max-age=60", 2 * users},
		"cookie":         {minute, "Cookie", "", 0},
		"private":        {public, "Cookie", "Cache-Control: private", 2 * users},
		"set-cookie":     {public, "Cookie", "Set-Cookie: a=b", 2 * users},
		"vary":           {minute, "Service", "Vary: service", 0},
		"vary, one slot": {httpcache.Options{TTL: time.Minute, MaxVariants: 1}, "Service", "Vary: service", 0},
		"vary by all":    {minute, "Service", "Vary: *", 2 * users},
		"identity":       {identity, "Authorization", "", users + 1},
		"undeclared":     {public, "Service", "", 2 * users},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := memory.NewStore()
				var sites [2]*site
				for i := range sites {
					sites[i] = siteOn(t, encryptedCache(t, store.Open(), idKeyOf(1)), tt.opts, func(w http.ResponseWriter, r *http.Request) {
						time.Sleep(time.Second)
						addLines(w.Header(), tt.line, "User: "+r.Header.Get(tt.by))
						fmt.Fprint(w, r.Header.Get(tt.by))
						if name == "undeclared" {
							user.Value(r.Context())
						}
					})
					sites[i].Handler = httpcache.BindHeader(user, tt.by)(sites[i].Handler)
				}
				for round := range 2 {
					var wg sync.WaitGroup
					start := time.Now()
					for i := range users {
						id, line := "", "" // the first is anonymous, and leads
						if i > 0 {
							id = fmt.Sprint("u=", i)
							line = tt.by + ": " + id
						}
						wg.Go(func() { expectHeader(t, sites[(i+round)%2].expect(id, "/me", line).Header(), "User: "+id) })
						synctest.Wait()
					}
					if wg.Wait(); time.Since(start) > 8*time.Second {
						t.Errorf("the round took %v: requests queued behind each other", time.Since(start))
					}
				}
				if runs := sites[0].runs.Load() + sites[1].runs.Load(); tt.runs > 0 && runs < tt.runs-1 || name == "identity" && runs != tt.runs {
					t.Errorf("the handler ran %d times, want %d", runs, tt.runs)
				}
			})
		})
	}
}

func TestOuterHeadersAreNotStoredOrShared(t *testing.T) {
	s := newSite(t, minute, counting("Vary: Accept", "Inner: kept"))
	cached := s.Handler
	s.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id := r.Header.Get("X-Request-Id"); id != "" {
			addLines(w.Header(), "Request-Id: "+id, "Set-Cookie: id="+id, "Vary: Origin")
			defer func() { w.Header()["Inner"][0] = "edited" }()
		}
		cached.ServeHTTP(w, r)
	})
	s.expect("1", "/", "X-Request-Id: a")
	expectHeader(t, s.expect("1", "/", "X-Request-Id: b").Result().Header, "Request-Id: b", "Set-Cookie: id=b", "Vary: Origin, Accept")
	expectHeader(t, s.expect("1", "/").Header(), "Request-Id:", "Set-Cookie:", "Vary: Accept", "Inner: kept")
}

func TestSignedInTrafficDoesNotStopCollapsing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, httpcache.Options{TTL: 3 * time.Second}, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			counting()(w, r)
		})
		s.expect("1", "/")
		expectHeader(t, s.expect("2", "/", "Cookie: a=b").Header(), "Cache-Status: lamina; fwd=request; detail=credentials")
		time.Sleep(3 * time.Second)
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { s.expect("3", "/") })
		}
		wg.Wait()
	})
}
