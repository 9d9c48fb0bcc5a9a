package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/httpcache"
)

// eitherWay runs test in a bubble, without and with BackgroundRefresh.
func eitherWay(t *testing.T, opts httpcache.Options, test func(*testing.T, httpcache.Options)) {
	for _, opts.BackgroundRefresh = range []bool{false, true} {
		t.Run(fmt.Sprint("background=", opts.BackgroundRefresh), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, opts) })
		})
	}
}

var staleForAnHour = httpcache.Options{TTL: 10 * time.Second, StaleWhileRevalidate: time.Hour}

func TestStaleWhileRevalidate(t *testing.T) {
	byOption := httpcache.Options{StaleWhileRevalidate: time.Minute}
	for _, tt := range []struct {
		opts  httpcache.Options
		cc    string
		stale bool
	}{
		{httpcache.Options{}, "max-age=10, stale-while-revalidate=60", true},
		{httpcache.Options{}, "s-maxage=10, stale-while-revalidate=60", true},
		{httpcache.Options{}, "max-age=10, stale-while-revalidate=5", false},
		{byOption, "max-age=10", true},
		{byOption, "s-maxage=10", false},
		{byOption, "max-age=10, must-revalidate", false},
	} {
		eitherWay(t, tt.opts, func(t *testing.T, opts httpcache.Options) {
			s := newSite(t, opts, func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(time.Second)
				if r.Context().Err() == nil {
					counting("Cache-Control: "+tt.cc, "Vary: Accept")(w, r)
				}
			})
			s.get("/", "Accept: a")
			time.Sleep(20 * time.Second)
			if tt.stale {
				r, end := cancellable(request(http.MethodGet, "/", "Accept: a"))
				time.AfterFunc(time.Millisecond, end)
				start := time.Now()
				expectHeader(t, s.do(r).Header(), "Cache-Status: lamina; hit; ttl=-10")
				if waited := time.Since(start) > 0; waited == opts.BackgroundRefresh {
					t.Errorf("the request took %v", time.Since(start))
				}
				clear(r.Header) // the request is its server's again
				time.Sleep(2 * time.Second)
			}
			s.expect("2", "/", "Accept: a")
			s.expectRuns(2)
		})
	}
}

func TestOneRequestRefreshesEachVariant(t *testing.T) {
	eitherWay(t, staleForAnHour, func(t *testing.T, opts httpcache.Options) {
		s := newSite(t, opts, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(3 * time.Second)
			w.Header().Set("Vary", "Service")
			fmt.Fprint(w, r.Header.Get("Service"), time.Now().Minute())
		})
		s.get("/", "Service: a")
		s.get("/", "Service: b")
		time.Sleep(time.Minute)
		var wg sync.WaitGroup
		var held atomic.Int32
		for range 10 {
			for _, service := range []string{"a", "b"} {
				wg.Go(func() {
					start := time.Now()
					if s.expect(service+"0", "/", "Service: "+service); time.Since(start) > 0 {
						held.Add(1)
					}
				})
			}
			time.Sleep(250 * time.Millisecond)
		}
		time.Sleep(time.Second)
		if wg.Wait(); held.Load() > 2 {
			t.Errorf("%d requests were held", held.Load())
		}
		s.expect("a1", "/", "Service: a")
		s.expect("b1", "/", "Service: b")
		s.expectRuns(4)
	})
}

// A router may give what it put in the context to another request as soon as this one ends.
func TestHandlerNeverOutlivesItsRequestByDefault(t *testing.T) {
	type routeKey struct{}
	for _, takes := range []time.Duration{time.Second, time.Minute} { // the second is beyond LoadTimeout
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, staleForAnHour, func(w http.ResponseWriter, r *http.Request) {
				if time.Sleep(takes); r.Context().Value(routeKey{}).(*atomic.Bool).Load() {
					t.Error("the handler is running after its request")
				}
				counting()(w, r)
			})
			for range 2 {
				ended := new(atomic.Bool)
				s.do(request("GET", "/").WithContext(context.WithValue(t.Context(), routeKey{}, ended)))
				ended.Store(true)
				time.Sleep(5 * time.Minute)
			}
			s.expectRuns(2)
		})
	}
}

// fasthttp, and so fiber, makes a request's strings from buffers that it reuses.
func TestBackgroundRefreshOwnsItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := staleForAnHour
		opts.BackgroundRefresh = true
		s := newSite(t, opts, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second)
			fmt.Fprintln(w, r.Header.Get("Run"), r.Host, r.URL, r.Header.Get("Shop"), r.PathValue("id"))
		})
		mux := http.NewServeMux()
		mux.Handle("/{id}", s.Handler)
		get := func() string {
			buffer := []byte("shop.test/915?a=1 berlin")
			defer clear(buffer)
			text := unsafe.String(&buffer[0], len(buffer))
			w, r := httptest.NewRecorder(), request("GET", "/")
			r.Host, r.RequestURI, r.URL.Path, r.URL.RawQuery, r.Header["Shop"] = text[:9], text[9:17], text[9:13], text[14:17], []string{text[18:]}
			mux.ServeHTTP(w, r)
			return w.Body.String()
		}
		get()
		time.Sleep(time.Minute)
		get()
		time.Sleep(2 * time.Second)
		if got, want := get(), "2 shop.test /915?a=1 berlin 915\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestClientDoesNotWaitForItsRefresh(t *testing.T) {
	finish := make(chan struct{})
	s := newSite(t, httpcache.Options{}, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Run") != "1" {
			<-finish
		}
		counting("Cache-Control: max-age=0, stale-while-revalidate=3600")(w, r)
	})
	server := httptest.NewServer(s)
	defer server.Close()
	defer close(finish)
	client := server.Client()
	client.Timeout = 20 * time.Second // under LoadTimeout
	for range 4 {
		res, err := client.Get(server.URL)
		check(t, err)
		if got := readAll(res); got != "1" {
			t.Fatalf("the body is %q", got)
		}
	}
}

func TestStuckClientDoesNotHoldUpTheRefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, staleForAnHour, counting())
		s.get("/")
		time.Sleep(time.Minute)
		var wg sync.WaitGroup
		wg.Go(func() {
			s.ServeHTTP(badClient{ResponseWriter: httptest.NewRecorder(), delay: time.Minute}, request("GET", "/"))
		})
		time.Sleep(2 * time.Second)
		s.expect("1", "/")
		s.expect("2", "/")
		wg.Wait()
		s.expectRuns(2)
	})
}

func TestRefreshThatIsNotStored(t *testing.T) {
	for name, tt := range map[string]struct {
		later     http.HandlerFunc
		withdrawn bool
	}{
		"forbidden":   {countingWith(http.StatusForbidden), true},
		"private":     {counting("Cache-Control: private"), true},
		"cookie":      {counting("Set-Cookie: a=b"), true},
		"late SetTTL": {func(w http.ResponseWriter, r *http.Request) { counting()(w, r); cache.SetTTL(r.Context(), 0) }, true},
		"stream": {func(w http.ResponseWriter, r *http.Request) {
			counting("Content-Type: text/event-stream")(w, r)
			if r.Header.Get("Run") == "2" {
				<-r.Context().Done()
			}
		}, true},
		"error":      {countingWith(http.StatusBadGateway), false},
		"overloaded": {countingWith(http.StatusTooManyRequests), false},
		"panic":      {func(w http.ResponseWriter, r *http.Request) { counting()(w, r); panic("boom") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			eitherWay(t, staleForAnHour, func(t *testing.T, opts httpcache.Options) {
				s := newSite(t, opts, func(w http.ResponseWriter, r *http.Request) {
					if r.Header.Get("Run") == "1" {
						counting()(w, r)
					} else {
						tt.later(w, r)
					}
				})
				s.get("/")
				time.Sleep(time.Minute)
				start := time.Now()
				expectHeader(t, s.expect("1", "/").Header(), "Set-Cookie:")
				if synctest.Wait(); time.Since(start) > 0 {
					t.Errorf("the request took %v", time.Since(start))
				}
				if tt.withdrawn {
					s.expect("3", "/")
					return
				}
				expectHeader(t, s.expect("1", "/").Header(), "Connection:")
				synctest.Wait()
				s.expectRuns(2) // the next attempt is later
			})
		})
	}
}

func TestPurgeDuringARefresh(t *testing.T) {
	for _, status := range []int{http.StatusOK, http.StatusNotModified} {
		eitherWay(t, staleForAnHour, func(t *testing.T, opts httpcache.Options) {
			var s *site
			s = newSite(t, opts, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Run") != "2" {
					counting(`ETag: "a"`, "Surrogate-Key: sale")(w, r)
					return
				}
				countingWith(status, "Surrogate-Key: sale")(w, r)
				check(t, s.cache.InvalidateTags(t.Context(), "sale"))
			})
			s.get("/")
			time.Sleep(time.Minute)
			s.expect("1", "/")
			synctest.Wait()
			s.expect("3", "/")
		})
	}
}

func TestBackgroundRefreshRestsOnItsOwnURL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := staleForAnHour
		opts.BackgroundRefresh = true
		s := newSite(t, opts, counting())
		get := func() string {
			buffer := []byte("shop.test")
			defer clear(buffer)
			r := request("GET", "http://10.0.0.1/915")
			r.Header["X-Forwarded-Host"] = []string{unsafe.String(&buffer[0], len(buffer))}
			return s.do(r).Body.String()
		}
		for range 20 { // the refresh races with clear
			get()
			time.Sleep(time.Minute)
			get()
			synctest.Wait()
			refreshed := get()
			check(t, s.pages.Invalidate(t.Context(), "https://shop.test/915"))
			if get() == refreshed {
				t.Fatal("the refreshed page survived a purge of its public URL")
			}
		}
	})
}
