package httpcache_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

var tenant = keyspace.NewDimension("tenant", nil)

func TestPurgesReachEveryInstance(t *testing.T) {
	ctx := tenant.With(t.Context(), "42")
	for name, purge := range map[string]func(*site) error{
		"URL":           func(s *site) error { return s.pages.Invalidate(ctx, " HTTPS://Example.COM:443/caf%c3%a9?a=1#top\n") },
		"all":           func(s *site) error { return s.pages.InvalidateAll(ctx) },
		"scope":         func(s *site) error { return s.cache.InvalidateScope(ctx, tenant, "42") },
		"tag":           func(s *site) error { return s.cache.InvalidateTags(ctx, "tagged") },
		"Surrogate-Key": func(s *site) error { return s.cache.InvalidateTags(ctx, "two") },
		"record":        func(s *site) error { return cache.Invalidate(ctx, s.cache, "product", nil, 915) },
		"PUT":           func(s *site) error { s.do(request("PUT", "/caf%C3%A9?a=1", "Tenant: 42")); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			store := memory.NewStore()
			var sites [2]*site
			for i := range sites {
				c := newCache(t, store.Open())
				products := must(cache.Define(c, cache.Spec[int, int]{
					Name: "product", TTL: time.Hour, Load: func(_ context.Context, id int) (int, error) { return id, nil },
				}))
				opts := httpcache.Options{TTL: time.Minute, Scope: []*keyspace.Dimension{tenant}}
				sites[i] = siteOn(t, c, opts, func(w http.ResponseWriter, r *http.Request) {
					must(products.Get(r.Context(), 915))
					counting("Surrogate-Key: one  two")(w, r)
					cache.Tag(r.Context(), "tagged")
				})
				sites[i].Handler = httpcache.BindHeader(tenant, "Tenant")(sites[i].Handler)
			}
			x, y := sites[0], sites[1]
			x.expect("1", "/caf%C3%A9?a=1", "Tenant: 42")
			y.expect("1", "/caf%C3%A9?a=1", "Tenant: 42")
			y.expectRuns(0)
			check(t, purge(x))
			y.get("/caf%C3%A9?a=1", "Tenant: 42")
			y.expectRuns(1)
		})
	}
}

func TestInvalidateGoesOnAfterABadURL(t *testing.T) {
	s := newSite(t, minute, counting())
	s.get("/a")
	err := s.pages.Invalidate(t.Context(), "/relative", "http://example.com/a")
	if err == nil || !strings.Contains(err.Error(), "urls[0] is not an absolute URL") {
		t.Errorf("the error is: %v", err)
	}
	s.expect("2", "/a")
}

func TestUnsafeMethods(t *testing.T) {
	for i, tt := range []struct {
		method, target string
		status         int
		line           string
		purged         bool
	}{
		{"POST", "/items/1", 200, "", true},
		{"M-SEARCH", "/items/1", 303, "", true},
		{"DELETE", "/items/1", 403, "", false},
		{"OPTIONS", "/items/1", 200, "", false},
		{"POST", "/items/", 201, "", false},
		{"POST", "/items/", 201, "Location: 1", true},
		{"POST", "/items/", 200, "Content-Location: http://example.com/items/1", true},
		{"POST", "http://other.test/", 303, "Location: http://example.com/items/1", false},
	} {
		s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				counting()(w, r)
			} else {
				countingWith(tt.status, tt.line)(w, r)
			}
		})
		s.get("/items/1")
		s.do(request(tt.method, tt.target))
		if purged := s.get("/items/1").Body.String() != "1"; purged != tt.purged {
			t.Errorf("case %d: purged is %t", i, purged)
		}
	}
}

func TestUnsafeMethodPurgesAtItsHeaderAndAtItsEnd(t *testing.T) {
	var s *site
	revision := 0
	s = newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			fmt.Fprint(w, revision)
			return
		}
		revision++
		w.WriteHeader(http.StatusOK)
		s.expect("1", "/")
		revision++
	})
	s.expect("0", "/")
	s.do(request("POST", "/"))
	s.expect("2", "/")
}

func TestAFailedPOSTDoesNotHideAnothersPurge(t *testing.T) {
	var s *site
	revision := 0
	s = newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
		switch r.Method {
		case http.MethodGet:
			_, _ = fmt.Fprint(w, revision)
		case http.MethodDelete:
			w.WriteHeader(http.StatusForbidden)
		default:
			revision++
			w.WriteHeader(http.StatusOK)
			s.do(request("DELETE", "/"))
			s.expect("1", "/")
		}
	})
	s.expect("0", "/")
	s.do(request("POST", "/"))
}

func TestPurgeDuringTheHandler(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
			counting()(w, r)
			time.Sleep(time.Second)
		})
		go s.get("/")
		synctest.Wait()
		check(t, s.pages.Invalidate(t.Context(), "http://example.com/"))
		time.Sleep(2 * time.Second)
		s.expect("2", "/")
	})
}

func TestPageExpiresWithWhatItRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCache(t, nil)
		inner := must(httpcache.New(c, httpcache.Options{Name: "inner", TTL: 5 * time.Second})).Handler(counting())
		s := siteOn(t, c, minute, inner.ServeHTTP)
		expectLifetime(s, 5*time.Second)
		s.expectRuns(2)
	})
}

// A proxy answers 502 to a client that has left, though its upstream may have made the change.
func TestUnsafeMethodPurgesIfItsClientLeft(t *testing.T) {
	r, leave := cancellable(request("POST", "/"))
	s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			leave()
			w.WriteHeader(http.StatusBadGateway)
		}
		counting()(w, r)
	})
	s.get("/")
	s.do(r)
	s.expect("3", "/")
}

func TestUnsafeMethodThatWritesNothing(t *testing.T) {
	s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Location", "/item"); r.Method == http.MethodGet {
			counting()(w, r)
		}
	})
	s.get("/item")
	expectHeader(t, s.do(request("POST", "/")).Header(), "Cache-Status: lamina; fwd=method")
	s.expect("3", "/item")
}

func TestSurrogateKeysAsPeopleWriteThem(t *testing.T) {
	for _, line := range []string{"shop-1, product-7", "product-7,shop-1", `"shop-1" "product-7"`, "shop-1; product-7", "product-7\tshop-1"} {
		for _, tag := range []string{"shop-1", "product-7", strings.Fields(line)[0]} {
			s := newSite(t, minute, counting("Surrogate-Key: "+line))
			s.expect("1", "/")
			s.expect("1", "/")
			check(t, s.cache.InvalidateTags(t.Context(), tag))
			s.expect("2", "/")
		}
	}
}

func TestPurgeCoversEverySpellingOfAURL(t *testing.T) {
	spellings := []string{
		"http://xn--caf-dma.test/a/b?x=1+2&y=%C3%A9", "http://xn--caf-dma.test/a/b?y=%c3%a9&x=1%202", "https://XN--CAF-DMA.test./a/%62?x=%31+2&y=é&",
		"http://xn--caf-dma.test:80/a/./c/..//b?x=1+2&y=%C3%A9",
	}
	for _, purged := range append(spellings, "https://café.test/a/b?y=é&x=1 2") {
		store := memory.NewStore()
		x, y := siteOn(t, newCache(t, store.Open()), minute, counting()), siteOn(t, newCache(t, store.Open()), minute, counting())
		getAll := func() {
			for _, target := range spellings {
				y.get(target)
			}
			y.get("http://10.0.0.1/b?x=1+2&y=%C3%A9", "X-Forwarded-Host: xn--caf-dma.test", "X-Forwarded-Prefix: /a")
			y.get("http://10.0.0.1/a/b?x=1+2&y=%C3%A9", "Forwarded: for=192.0.2.1;host=xn--caf-dma.test")
		}
		getAll()
		getAll()
		y.expectRuns(6)
		check(t, x.pages.Invalidate(t.Context(), purged))
		getAll()
		y.expectRuns(12)
	}
}

func TestQueuedPurgeDoesNotHideABadURL(t *testing.T) {
	s := siteOn(t, newCache(t, must(redis.Open("redis://"+testserver.FreeAddr(t), nil))), minute, counting())
	if err := s.pages.Invalidate(t.Context(), "http://example.com/"); !errors.Is(err, cache.ErrQueued) {
		t.Errorf("a good URL alone gives %v", err)
	}
	if err := s.pages.Invalidate(t.Context(), "http://example.com/", "/relative"); err == nil || errors.Is(err, cache.ErrQueued) {
		t.Errorf("with a bad URL the error is %v", err)
	}
}

// A watchedClient calls a function when its header arrives.
type watchedClient struct {
	*httptest.ResponseRecorder
	onHeader func()
}

func (c watchedClient) WriteHeader(status int) {
	c.onHeader()
	c.ResponseRecorder.WriteHeader(status)
}

func TestHowOftenAPOSTPurges(t *testing.T) {
	for name, tt := range map[string]struct {
		target        string
		size          int
		flush         bool
		before, total uint64 // deletes before the client has the status, and in all
	}{
		"small":     {"/items", 100, false, 2, 2},
		"flushed":   {"/items", 100, true, 2, 4},
		"large":     {"/items", 100 << 10, false, 2, 4},
		"read-only": {"/graphql?a=1", 100, false, 0, 0},
		"by prefix": {"/shop.v1.Shop/GetItem", 100, true, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			opts := httpcache.Options{ReadOnlyPaths: []string{"/graphql", "/shop.v1.Shop/Get*"}}
			s := newSite(t, opts, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Trailer", "Sum")
				w.WriteHeader(http.StatusCreated)
				for range 10 {
					w.Write(make([]byte, tt.size/10))
				}
				if addLines(w.Header(), "Late: 1", "Sum: 7"); tt.flush {
					w.(http.Flusher).Flush()
				}
			})
			expectDeletes := func(want uint64) {
				if got := s.cache.Stats().Invalidations; got != want {
					t.Errorf("%d deletes, want %d", got, want)
				}
			}
			w := watchedClient{httptest.NewRecorder(), func() { expectDeletes(tt.before) }}
			s.ServeHTTP(w, request("POST", tt.target))
			expectDeletes(tt.total)
			if w.Code != http.StatusCreated || w.Body.Len() != tt.size {
				t.Errorf("got %d with %d bytes", w.Code, w.Body.Len())
			}
			expectHeader(t, w.Result().Header, "Late:", "Sum:", "Cache-Status: lamina; fwd=method")
			expectHeader(t, w.Result().Trailer, "Sum: 7")
		})
	}
}
