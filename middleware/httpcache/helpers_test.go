package httpcache_test

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/httpcache"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newCache returns an instance. store may be nil.
func newCache(t testing.TB, store backend.Backend) *cache.Cache { return encryptedCache(t, store, nil) }

func idKeyOf(b byte) *cache.Encryption { return &cache.Encryption{IDKey: bytes.Repeat([]byte{b}, 32)} }

func encryptedCache(t testing.TB, store backend.Backend, keys *cache.Encryption) *cache.Cache {
	c := must(cache.New(cache.Config{
		Service: "shop", Backend: store, BackendTimeout: 10 * time.Second, LocalBytes: 4 << 20, Logger: slog.New(slog.DiscardHandler),
		Encryption: keys,
	}))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// A site is a handler behind the middleware.
type site struct {
	http.Handler
	t     testing.TB
	cache *cache.Cache
	pages *httpcache.Middleware
	runs  atomic.Int32
}

func newSite(t testing.TB, opts httpcache.Options, h http.HandlerFunc) *site {
	return siteOn(t, newCache(t, nil), opts, h)
}

// siteOn puts h behind a middleware on c. The request's Run header tells h which run this is.
func siteOn(t testing.TB, c *cache.Cache, opts httpcache.Options, h http.HandlerFunc) *site {
	opts.Name = cmp.Or(opts.Name, "pages")
	s := &site{t: t, cache: c, pages: must(httpcache.New(c, opts))}
	s.Handler = s.pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Run", fmt.Sprint(s.runs.Add(1)))
		h(w, r)
	}))
	return s
}

var minute = httpcache.Options{TTL: time.Minute}

// addLines adds lines such as "Vary: Cookie" to h.
func addLines(h http.Header, lines ...string) {
	for _, line := range lines {
		if name, value, ok := strings.Cut(line, ":"); ok {
			h.Add(name, strings.TrimSpace(value))
		}
	}
}

// counting returns a handler that sends the header lines, and the number of its run as the body.
func counting(lines ...string) http.HandlerFunc { return countingWith(http.StatusOK, lines...) }

func countingWith(status int, lines ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		addLines(w.Header(), lines...)
		w.WriteHeader(status)
		fmt.Fprint(w, r.Header.Get("Run"))
	}
}

func request(method, target string, lines ...string) *http.Request {
	r := httptest.NewRequest(method, target, nil)
	addLines(r.Header, lines...)
	return r
}

func (s *site) do(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, r)
	return w
}

func (s *site) get(target string, lines ...string) *httptest.ResponseRecorder {
	return s.do(request(http.MethodGet, target, lines...))
}

// expect fails the test unless a GET gives the body.
func (s *site) expect(body, target string, lines ...string) *httptest.ResponseRecorder {
	s.t.Helper()
	w := s.get(target, lines...)
	if w.Body.String() != body {
		s.t.Errorf("GET %s %q: got %d %q (%s), want %q", target, lines, w.Code, w.Body, w.Header().Get("Cache-Status"), body)
	}
	return w
}

func (s *site) expectRuns(want int32) {
	s.t.Helper()
	if got := s.runs.Load(); got != want {
		s.t.Errorf("the handler ran %d times, want %d", got, want)
	}
}

// expectHeader checks lines such as "Age: 3". One with no value must be absent.
func expectHeader(t testing.TB, h http.Header, lines ...string) {
	t.Helper()
	for _, line := range lines {
		name, want, _ := strings.Cut(line, ":")
		if got := strings.Join(h.Values(name), ", "); got != strings.TrimSpace(want) {
			t.Errorf("%s is %q, want %q", name, got, strings.TrimSpace(want))
		}
	}
}
