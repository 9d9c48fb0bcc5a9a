package httpcache_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/middleware/httpcache"
)

const largeBody = 128 << 10

// sizedSite serves /small, and a large body at any other path. Its budget has room for two of those.
func sizedSite(t *testing.T, lines ...string) *site {
	return newSite(t, httpcache.Options{TTL: time.Minute, MaxBytesInFlight: 2 * largeBody}, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/small" {
			counting()(w, r)
			return
		}
		addLines(w.Header(), lines...)
		fmt.Fprint(w, strings.Repeat("x", largeBody))
	})
}

// stall starts clients that take ten seconds over each write.
func (s *site) stall(targets ...string) (wait func()) {
	var wg sync.WaitGroup
	for _, target := range targets {
		wg.Go(func() {
			s.ServeHTTP(badClient{ResponseWriter: httptest.NewRecorder(), delay: 10 * time.Second}, request("GET", target))
		})
		synctest.Wait()
	}
	return wg.Wait
}

func (s *site) expectLarge(target, status string) {
	s.t.Helper()
	w := s.get(target)
	if got := w.Header().Get("Cache-Status"); w.Body.Len() != largeBody || !strings.HasPrefix(got, "lamina; "+status) {
		s.t.Errorf("GET %s: got %d bytes, %q; want %q", target, w.Body.Len(), got, status)
	}
}

func TestMissesPastTheBudgetPassThrough(t *testing.T) {
	for line, status := range map[string]string{"": "fwd=uri-miss", fmt.Sprint("Content-Length: ", largeBody): "fwd=uri-miss; detail=over-budget"} {
		synctest.Test(t, func(t *testing.T) {
			s := sizedSite(t, line)
			wait := s.stall("/a", "/b")
			s.expectLarge("/c", status)
			s.expectLarge("/c", status)
			s.expect("5", "/small")
			s.expect("5", "/small")
			if got := s.cache.Stats().Entities["pages"].NotStored.OverBudget; got != 2 {
				t.Errorf("%d responses were counted, want 2", got)
			}
			wait()
			s.expectLarge("/a", "hit")
			s.expectLarge("/c", "fwd=uri-miss")
			s.expectLarge("/c", "hit")
		})
	}
}

func TestSlowClientsOfStoredResponsesCountToo(t *testing.T) {
	for name, after := range map[string]time.Duration{"hits": 0, "expired entries": 2 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := sizedSite(t, `ETag: "a"`)
				for _, target := range []string{"/a", "/b", "/c"} {
					s.get(target)
				}
				time.Sleep(after)
				wait := s.stall("/a", "/a", "/a", "/b")
				s.expectLarge("/c", "fwd=bypass; detail=over-budget")
				if after == 0 {
					s.expectLarge("/a", "hit") // it is in memory once, for all its clients
				}
				wait()
				s.get("/c")
				s.expectLarge("/c", "hit")
			})
		})
	}
}

func TestBudgetIsGivenBack(t *testing.T) {
	for name, end := range map[string]func(http.ResponseWriter){
		"stored":    func(http.ResponseWriter) {},
		"panic":     func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"too large": func(w http.ResponseWriter) { w.Write(make([]byte, 5<<20)) },
		"trailers":  func(w http.ResponseWriter) { w.Header().Set(http.TrailerPrefix+"Sum", "1") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, httpcache.Options{TTL: time.Minute, MaxBytesInFlight: largeBody}, func(w http.ResponseWriter, r *http.Request) {
				if w.Write(make([]byte, largeBody)); r.URL.Path == "/first" {
					end(w)
				}
			})
			func() {
				defer func() { _ = recover() }()
				s.get("/first")
			}()
			s.get("/second")
			s.expectLarge("/second", "hit")
		})
	}
}
