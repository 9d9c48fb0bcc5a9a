package httpcache_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/language"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

// loggingCache returns an instance, and a function that closes it and returns its log.
func loggingCache(t *testing.T) (*cache.Cache, func() string) {
	var log strings.Builder
	c := must(cache.New(cache.Config{Service: "shop", Logger: slog.New(slog.NewTextHandler(&log, nil))}))
	return c, func() string {
		check(t, c.Close())
		return log.String()
	}
}

// expectOneLine checks that a log is one line, with the given texts and without the word hunter2.
func expectOneLine(t *testing.T, log string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if strings.Count(log, "\n") != 1 || !strings.Contains(log, text) || strings.Contains(log, "hunter2") {
			t.Errorf("want one line with %q and no secret: %s", text, log)
		}
	}
}

// Each case is a second request after a first, on another instance: does it get the first's response?
func TestWhichHeadersKeepRequestsApart(t *testing.T) {
	const (
		chrome  = "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,*/*;q=0.8"
		firefox = "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"
		maxAge  = "Cache-Control: max-age=60"
	)
	public := httpcache.Options{TTL: time.Minute, Public: true}
	identity := httpcache.Options{TTL: time.Minute, Vary: []*keyspace.Dimension{ann}}
	guessing := httpcache.Options{MaxHeuristicTTL: time.Hour}
	unkeyed := httpcache.Options{TTL: time.Minute, UnkeyedHeaders: []string{" x-* ", "X-Page-Token", "accept-language"}}
	for _, tt := range []struct {
		opts                httpcache.Options
		sent, first, second string
		shared              bool
	}{
		{minute, "", "X-Auth-Token: a", "X-Auth-Token: a", false},
		{minute, "", "X-Tenant: a", "X-Tenant: a", true},
		{minute, "", "X-Tenant: a", "X-Tenant: b", false},
		{minute, "", "X-Tenant: a", "", false},
		{minute, "", "", "X-Tenant: a", false},
		{minute, "", "X-Tenant:", "", false},
		{minute, "", "X-Tenant: a", "X-House: a", false},
		{minute, "", "X-Tenant: a", "X-Tenant: a|X-Tenant: b", false},
		{minute, "Vary: Origin", "Origin: a|X-Tenant: a", "Origin: a|X-Tenant: b", false},
		{guessing, "Last-Modified: " + aYearAgo, "X-Tenant: a", "X-Tenant: b", false},
		{guessing, "Last-Modified: " + aYearAgo, "X-Tenant: a", "X-Tenant: a", true},
		{minute, maxAge, "X-Tenant: a|Accept: a/b", "X-Tenant: b", true},
		{public, "", "X-Tenant: a|Cookie: a=1", "X-Tenant: b|X-Auth-Token: b", true},
		{identity, "", "X-Tenant: a|Cookie: a=1", "X-Tenant: b|Cookie: a=1", false},
		{identity, "", "X-Tenant: a|Cookie: a=1", "X-Tenant: a|Cookie: a=2", true},

		{unkeyed, "", "X-Tenant: a|X-Page-Token: 1|Accept-Language: de", "", true},
		{unkeyed, "", "X-Auth-Token: a", "", false},
		{unkeyed, "", "X-Forwarded-Proto: https", "", false},

		{public, "", "Accept: application/xml", "Accept: application/json", false},
		{public, "Content-Type: text/html; charset=utf-8", chrome, firefox, true},
		{public, "Content-Type: application/xml", "Accept: text/html, application/xml", "Accept: text/html, a/b", false},
		{public, "", "Accept: */*", "", true},
		{public, "", "Accept-Language: de", "Accept-Language: en", false},
		{public, "", "Accept-Language: en-US,en;q=0.9", "Accept-Language: en-us, en;q=0.5", true},
		{public, "", "Accept-Language: fr,de;q=0.9", "Accept-Language: fr,en;q=0.9", false},
		{public, "", "Accept-Language: fr;q=0.9,de;q=0.5", "Accept-Language: fr;q=0.5,de;q=0.9", false},
		{public, "", "Accept-Language: fr,de;q=0.5", "Accept-Language: fr,de;q=0", false},

		{minute, maxAge + "|Vary: Cookie", "Cookie: a=1", "Cookie: a=1", true},
		{minute, maxAge + "|Vary: Cookie", "Cookie: a=1", "Cookie: a=2", false},
		{minute, maxAge + "|Vary: Cookie", "Cookie: a=1|X-Api-Key: a", "Cookie: a=1", false},
		{minute, maxAge + "|Vary: Cookie", "Cookie: a=1", "Cookie: a=1|X-Api-Key: a", false},
		{minute, maxAge + "|Vary: X-Api-Key", "X-Api-Key: a", "X-Api-Key: a", true},
		{minute, maxAge + "|Vary: Authorization", "Authorization: a", "Authorization: a", false},
		{minute, maxAge + ", must-revalidate|Vary: Authorization", "Authorization: a", "Authorization: a", true},
	} {
		store, handler := memory.NewStore(), counting(strings.Split(tt.sent, "|")...)
		// The credentials are short, so instances need an IDKey to share.
		one := siteOn(t, encryptedCache(t, store.Open(), idKeyOf(1)), tt.opts, handler)
		other := siteOn(t, encryptedCache(t, store.Open(), idKeyOf(1)), tt.opts, handler)
		one.get("/", strings.Split(tt.first, "|")...)
		other.get("/", strings.Split(tt.second, "|")...)
		if shared := other.runs.Load() == 0; shared != tt.shared {
			t.Errorf("%q, for %q and then %q: shared is %t", tt.sent, tt.first, tt.second, shared)
		}
	}
}

func TestOrdinaryHeadersStayCached(t *testing.T) {
	s := newSite(t, minute, counting())
	s.expect("1", "/")
	for name := range strings.FieldsSeq(`User-Agent Referer Sec-Fetch-Mode Sec-Fetch-User Sec-Ch-Ua Priority Dnt
		Upgrade-Insecure-Requests Accept-Encoding X-Request-Id Traceparent Tracestate Baggage X-B3-Traceid Sentry-Trace
		Via X-Forwarded-For X-Real-Ip X-Amzn-Trace-Id X-Amz-Cf-Id Cloudfront-Viewer-Country Cf-Ray Cf-Connecting-Ip
		Cdn-Loop Fastly-Client-Ip X-Cloud-Trace-Context X-Azure-Ref X-Envoy-Attempt-Count X-Request-Start`) {
		s.expect("1", "/", name+": 1")
	}
}

func TestWaitersDoNotShareAcrossAHeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			fmt.Fprint(w, r.Header.Get("X-Tenant"))
		})
		var wg sync.WaitGroup
		for i := range 12 {
			wg.Go(func() { s.expect(fmt.Sprint(i%3), "/", fmt.Sprint("X-Tenant: ", i%3)) })
		}
		wg.Wait()
		s.expectRuns(3)
	})
}

func TestAnotherTenantsValidatorIsNotOffered(t *testing.T) {
	s := newSite(t, httpcache.Options{MaxVariants: 1}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "no-cache")
		http.ServeContent(w, r, "", time.Unix(1, 0), strings.NewReader(r.Header.Get("X-Tenant")))
	})
	s.expect("a", "/", "X-Tenant: a")
	s.expect("b", "/", "X-Tenant: b")
}

func TestABinderConsumesItsHeaderOnlyForAKeyWithItsDimension(t *testing.T) {
	locale := keyspace.NewDimension("locale", nil)
	for second, vary := range map[string][]*keyspace.Dimension{"1": {locale}, "2": nil} {
		s := newSite(t, httpcache.Options{TTL: time.Minute, Vary: vary}, counting())
		s.Handler = httpcache.BindLanguage(locale, language.English, language.German)(s.Handler)
		s.expect("1", "/", "Accept-Language: de-AT")
		s.expect(second, "/", "Accept-Language: de-CH, fr")
	}
}

func TestAClaimedIdentityDoesNotStandForCredentials(t *testing.T) {
	for name, tt := range map[string]struct {
		bind                    func(http.Handler) http.Handler
		claim, ann, bob, header string
	}{
		"query":  {httpcache.BindQuery(user, "user"), "", "Authorization: hunter2", "Authorization: bob", "Authorization"},
		"header": {httpcache.BindHeader(user, "X-User-Id"), "X-User-Id: ann", "Cookie: s=hunter2", "Cookie: s=bob", "Cookie"},
		"cookie": {httpcache.BindCookie(user, "user"), "Cookie: user=ann", "Cookie: s=hunter2", "Cookie: s=bob", "Cookie"},
	} {
		for _, lifetime := range []string{"", "Cache-Control: max-age=60"} {
			t.Run(name+" "+lifetime, func(t *testing.T) {
				c, log := loggingCache(t)
				opts := httpcache.Options{TTL: time.Minute, Vary: []*keyspace.Dimension{user}}
				s := siteOn(t, c, opts, counting(lifetime))
				s.Handler = tt.bind(s.Handler)
				for range 2 {
					s.expect("1", "/?user=ann", tt.claim, tt.ann)
					s.expect("2", "/?user=ann", tt.claim, tt.bob)
					s.expect("3", "/?user=ann", tt.claim)
				}
				if err := s.pages.Invalidate(t.Context(), "http://example.com/?user=ann"); err != nil {
					t.Fatal(err)
				}
				s.expect("4", "/?user=ann", tt.claim, tt.ann)
				expectOneLine(t, log(), tt.header, "a binder has set")

				opts.Public = true
				s = newSite(t, opts, counting(lifetime))
				s.Handler = tt.bind(s.Handler)
				s.expect("1", "/?user=ann", tt.claim, tt.ann)
				s.expect("1", "/?user=ann", tt.claim, tt.bob)
			})
		}
	}
}

func TestAClaimedIdentityDoesNotStandForACertificate(t *testing.T) {
	s := newSite(t, httpcache.Options{TTL: time.Minute, Vary: []*keyspace.Dimension{user}}, counting())
	handler := httpcache.BindQuery(user, "user")(s.Handler)
	for _, certificate := range []string{"1", "2", "1"} {
		r := httptest.NewRequest(http.MethodGet, "https://example.com/?user=ann", nil)
		r.TLS.PeerCertificates = []*x509.Certificate{{Raw: []byte(certificate)}}
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		if w.Body.String() != certificate {
			t.Errorf("certificate %s got the response of run %s", certificate, w.Body)
		}
	}
}

func TestGuardsNameTheHeaderOnce(t *testing.T) {
	for header, tt := range map[string]struct{ status, remedy string }{
		"X-Auth-Token": {"lamina; fwd=uri-miss; detail=credentials", "Public"},
		"X-Nonce":      {`lamina; fwd=vary-miss; key="X-Nonce"`, "UnkeyedHeaders"},
	} {
		c, log := loggingCache(t)
		s := siteOn(t, c, httpcache.Options{TTL: time.Minute, MaxVariants: 4}, counting())
		s.get("/", "Origin: same", header+": hunter2")
		for i := range 20 {
			expectHeader(t, s.get("/", "Origin: same", fmt.Sprint(header, ": hunter2", i)).Header(), "Cache-Status: "+tt.status)
		}
		if got := c.Stats().Entities["pages"].NotStored.Other; header == "X-Auth-Token" && got != 21 {
			t.Errorf("the guard was counted %d times", got)
		}
		expectOneLine(t, log(), "entity=pages", header, tt.remedy)
	}
}

func TestAPageThatIsPrivateForUsersRaisesNoAlarm(t *testing.T) {
	for control, lines := range map[string]int{"private": 0, "max-age=60": 1} {
		c, log := loggingCache(t)
		s := siteOn(t, c, minute, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Cookie") != "" {
				w.Header().Set("Cache-Control", control)
			}
			counting()(w, r)
		})
		s.expect("1", "/")
		s.expect("2", "/", "Cookie: a=1")
		if got := log(); strings.Count(got, "\n") != lines {
			t.Errorf("%s: the log is %q", control, got)
		}
	}
}

func TestClientsCannotFloodTheLogOrAnEntry(t *testing.T) {
	c, log := loggingCache(t)
	s := siteOn(t, c, minute, counting())
	var many []string
	for i := range 300 {
		many = append(many, fmt.Sprintf("X-%d-%s: 1", i, strings.Repeat("a", 2000)))
		s.get("/", many[i])
		s.get("/", fmt.Sprintf("X-%d-Token: 1", i))
	}
	expectHeader(t, s.get("/many", many...).Header(), "Cache-Status: lamina; fwd=bypass; detail=many-headers")
	if got := len(log()); got > 64<<10 {
		t.Errorf("the log has %d bytes", got)
	}
}

// A spy notes all that is sent to a backend.
type spy struct {
	backend.Backend
	mu   sync.Mutex
	sent strings.Builder
}

func (s *spy) Do(ctx context.Context, ops []backend.Op) {
	s.mu.Lock()
	for _, op := range ops {
		fmt.Fprintf(&s.sent, "%s %s\n", op.Key, op.Value)
	}
	s.mu.Unlock()
	s.Backend.Do(ctx, ops)
}

func TestASecretInTheQueryIsACredential(t *testing.T) {
	for _, target := range []string{"/a?access_token=hunter2&b=1", "/a?b=1&api%5Fkey=hunter2", "/a?b=1&c;token=hunter2"} {
		for again, opts := range map[string]httpcache.Options{"2": minute, "1": {TTL: time.Minute, Public: true}} {
			store := &spy{Backend: memory.NewStore().Open()}
			s := siteOn(t, newCache(t, store), opts, counting("Cache-Control: max-age=60"))
			s.Handler = http.StripPrefix("/a", s.Handler)
			s.expect("1", target, "X-Original-Uri: "+target)
			s.expect(again, target, "X-Original-Uri: "+target)

			runs := s.runs.Load()
			s.get("/a?b=1")
			s.get(strings.Replace(target, "hunter2", "other", 1))
			check(t, s.pages.Invalidate(t.Context(), "http://example.com/a?b=1"))
			s.get(target, "X-Original-Uri: "+target)
			s.expectRuns(runs + 3)
			check(t, s.cache.Close())
			if strings.Contains(store.sent.String(), "hunter2") {
				t.Errorf("%s: the backend was sent\n%s", target, &store.sent)
			}
		}
	}
	s := newSite(t, minute, counting())
	s.expect("1", "/?page_token=a&user=b")
	s.expect("1", "/?page_token=a&user=b")
}

func TestHalfAPageIsNotStored(t *testing.T) {
	page := template.Must(template.New("").Parse("<h1>{{.Name}}</h1>{{call .Price}}"))
	for _, fail := range []func(http.ResponseWriter){
		func(w http.ResponseWriter) { http.Error(w, "sorry", http.StatusInternalServerError) },
		func(w http.ResponseWriter) { w.WriteHeader(http.StatusFound) },
	} {
		s := newSite(t, minute, func(w http.ResponseWriter, _ *http.Request) {
			price := func() (int, error) { return 0, errors.New("no price") }
			if page.Execute(w, map[string]any{"Name": "kettle", "Price": price}) != nil {
				fail(w)
			}
		})
		s.get("/")
		s.get("/")
		s.expectRuns(2)
	}
}

func TestA304DoesNotChangeTheType(t *testing.T) {
	s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
		addLines(w.Header(), "Content-Type: text/html", "Cache-Control: no-cache", `Etag: "1"`)
		if r.Header.Get("If-None-Match") != "" {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		w.Header().Set("Content-Type", "image/svg+xml")
		fmt.Fprint(w, r.Header.Get("Run"))
	})
	for range 3 {
		expectHeader(t, s.expect("1", "/").Header(), "Content-Type: image/svg+xml")
	}
}

func TestListedFieldsAreForTheirOwnClient(t *testing.T) {
	for directives, second := range map[string]string{
		`max-age=600, no-cache="Set-Cookie"`:           "1",
		`max-age=600, no-cache="X-Quota, set-cookie"`:  "1",
		`max-age=600, no-cache="X-Quota"`:              "2",
		`max-age=600, no-cache="Set-Cookie", private`:  "2",
		`max-age=600, no-cache="Set-Cookie", no-cache`: "2",
		`no-cache="Set-Cookie"`:                        "2",
	} {
		s := newSite(t, minute, counting("Cache-Control: "+directives, "Set-Cookie: lb=1"))
		expectHeader(t, s.expect("1", "/").Header(), "Set-Cookie: lb=1")
		if h := s.expect(second, "/").Header(); second == "1" {
			expectHeader(t, h, "Set-Cookie:")
			expectHeader(t, s.expect("1", "/", "X-Other: 1").Header(), "Set-Cookie:")
		}
	}

	s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
		addLines(w.Header(), `Cache-Control: max-age=600, no-cache="Set-Cookie"`, "Set-Cookie: lb="+r.Header.Get("Run"), `Etag: "1"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("page"))
	})
	s.get("/")
	expectHeader(t, s.expect("page", "/", "Cache-Control: no-cache").Header(), "Set-Cookie: lb=2")
	expectHeader(t, s.expect("page", "/").Header(), "Set-Cookie:")
}

func TestAConditionalHitGuessesNoType(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = nil
		fmt.Fprint(w, "<html>")
	}))
	defer api.Close()
	c := newCaller(t, nil, minute, api.Client().Transport)
	c.url = api.URL
	c.expect(t.Context(), "<html>", "/")
	if h := c.expect(t.Context(), "<html>", "/", `If-None-Match: "other"`); len(h["Age"]) == 0 || h["Content-Type"] != nil {
		t.Errorf("want a hit with no type: %v", h)
	}
}

func TestBadHeaderListsAreRefused(t *testing.T) {
	for _, name := range []string{"cookie", "Authorization", "X-Token: hunter2", "*", ""} {
		_, err := httpcache.New(newCache(t, nil), httpcache.Options{Name: "pages", UnkeyedHeaders: []string{name}})
		if err == nil || !strings.Contains(err.Error(), "UnkeyedHeaders") || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestTransportKeysByHeaders(t *testing.T) {
	ctx := user.With(t.Context(), "the service")
	echo := func(lines ...string) http.RoundTripper { return upstream(counting(lines...)) }
	identity := httpcache.Options{TTL: time.Minute, Scope: []*keyspace.Dimension{user}}

	c := newCaller(t, nil, minute, echo())
	c.expect(ctx, "1", "/", "X-Auth-Token: a")
	c.expect(ctx, "2", "/", "X-Auth-Token: a")
	c.expect(ctx, "3", "/?access_token=a")
	c.expect(ctx, "4", "/?access_token=a")
	for _, c := range []caller{
		newCaller(t, nil, minute, echo()), newCaller(t, nil, identity, echo("Cache-Control: private, max-age=60")),
	} {
		c.expect(ctx, "1", "/", "X-Tenant: a")
		c.expect(ctx, "2", "/", "X-Tenant: b")
		c.expect(ctx, "1", "/", "X-Tenant: a", "Traceparent: 1")
	}
	c = newCaller(t, nil, identity, echo("Cache-Control: public, max-age=60"))
	c.expect(ctx, "1", "/", "X-Auth-Token: a")
	c.expect(ctx, "2", "/", "X-Auth-Token: b")
	c.expect(ctx, "1", "/", "X-Auth-Token: a")
}

func TestWhatTheNextTransportAdds(t *testing.T) {
	for saw, add := range map[string]func(*http.Request){
		"X-Auth-Token":      func(r *http.Request) { r.Header.Set("X-Auth-Token", "hunter2") },
		"x-account":         func(r *http.Request) { r.Header["x-account"] = []string{"hunter2"} },
		"the host":          func(r *http.Request) { r.Host = "hunter2.test" },
		"a part of the URL": func(r *http.Request) { r.URL.RawQuery += "&appid=hunter2" },
		"": func(r *http.Request) {
			r.Header.Set("User-Agent", "shop")
			r.URL.Host, r.URL.RawQuery = "replica.test", r.URL.Query().Encode()
		},
	} {
		next := upstream(counting("Cache-Control: public, max-age=60"))
		instance, log := loggingCache(t)
		c := newCaller(t, instance, minute, roundTripFunc(func(r *http.Request) (*http.Response, error) {
			add(r)
			return next(r)
		}))
		c.expect(t.Context(), "1", "/?b=1&a=2", "Accept: a/b")
		if saw == "" {
			c.expect(t.Context(), "1", "/?b=1&a=2", "Accept: a/b")
			continue
		}
		h := c.expect(t.Context(), "2", "/?b=1&a=2", "Accept: a/b")
		expectHeader(t, h, "Cache-Status: lamina; fwd=uri-miss; detail=inner-transport")
		expectOneLine(t, log(), "entity=api", saw, "outside the caching transport")
	}
}

// A redirect and a reverse proxy leave Request.Host empty, so that the URL names the site.
func TestHostOfACallThatLeavesItToTheURL(t *testing.T) {
	for name, tc := range map[string]struct{ host, address, second string }{
		"unchanged":       {"", "api.test", "1"},
		"spelled out":     {"api.test", "api.test", "1"},
		"another address": {"api.test", "replica.test", "1"},
		"another site":    {"", "acme.api.test", "2"},
	} {
		next := upstream(counting("Cache-Control: public, max-age=60"))
		c := newCaller(t, nil, minute, roundTripFunc(func(r *http.Request) (*http.Response, error) {
			r.Host, r.URL.Host = tc.host, tc.address
			return next(r)
		}))
		for _, want := range []string{"1", tc.second} {
			r := must(http.NewRequestWithContext(t.Context(), http.MethodGet, c.url, nil))
			r.Host = ""
			if got := readAll(must(c.RoundTrip(r))); got != want {
				t.Errorf("%s: got response %s, want %s", name, got, want)
			}
		}
	}
}

func TestFallbackAfterACallsContextEndedIsNotStored(t *testing.T) {
	instance := newCache(t, nil)
	c := newCaller(t, instance, minute, upstream(counting()))
	loads := 0
	rates := must(cache.Define(instance, cache.Spec[int, string]{
		Name: "rate", TTL: time.Hour,
		Load: func(ctx context.Context, _ int) (string, error) {
			loads++
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			if _, err := c.call(ctx, "GET", "/"); err == nil {
				t.Error("the call succeeded")
			}
			return "fallback", nil
		},
	}))
	must(rates.Get(t.Context(), 1))
	must(rates.Get(t.Context(), 1))
	if loads != 2 {
		t.Error("the fallback was stored")
	}
}
