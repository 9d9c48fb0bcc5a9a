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

const digits = "0123456789"

// file returns a handler that answers conditions and ranges itself, after a second.
func file(lines ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(time.Second)
		addLines(w.Header(), append(lines, `ETag: "a"`)...)
		http.ServeContent(w, r, "", time.Unix(1, 0), strings.NewReader(digits))
	}
}

func TestAPartialAnswerIsFollowedByAFill(t *testing.T) {
	for line, status := range map[string]int{
		`If-None-Match: "a"`: 304, "If-Modified-Since: " + aYearAgo: 304, `If-Match: "lamina-1"`: 412,
		"Range: bytes=2-3": 206, "Range: bytes=0-0,9-9": 206, "Range: bytes=20-": 416,
	} {
		for _, opts := range []httpcache.Options{{}, minute} {
			for _, delay := range []time.Duration{time.Second / 2, 3 * time.Second / 2, 3 * time.Second} {
				synctest.Test(t, func(t *testing.T) {
					lifetime := "Cache-Control: max-age=60"
					if opts.TTL > 0 {
						lifetime = ""
					}
					s := newSite(t, opts, file(lifetime))
					var wg sync.WaitGroup
					wg.Go(func() {
						if w := s.get("/", line); w.Code != status {
							t.Errorf("%s: the status is %d, want %d", line, w.Code, status)
						}
					})
					time.Sleep(delay)
					for range 30 {
						wg.Go(func() { s.expect(digits, "/") })
					}
					wg.Wait()
					s.expect("89", "/", "Range: bytes=8-")
					s.expectRuns(2)
				})
			}
		}
	}
}

func TestClientDoesNotWaitForTheFillAfterIts304(t *testing.T) {
	finish := make(chan struct{})
	s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("If-None-Match") != "" {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		if <-finish; r.Context().Err() == nil {
			counting()(w, r)
		}
	})
	server := httptest.NewServer(s)
	defer server.Close()
	req := must(http.NewRequest(http.MethodGet, server.URL, nil))
	req.Header.Set("If-None-Match", `"a"`)
	res := must(server.Client().Do(req))
	readAll(res)
	close(finish)
	if got := readAll(must(server.Client().Get(server.URL))); res.StatusCode != http.StatusNotModified || got != "2" {
		t.Errorf("got %d, and then %q", res.StatusCode, got)
	}
}

func TestNoFillOfAPageThatCannotBeStored(t *testing.T) {
	for name, tt := range map[string]struct {
		sent, asked string
		runs        int32
	}{
		"private":                   {"Cache-Control: private", `If-None-Match: "a"`, 5},
		"signed in":                 {"", `If-None-Match: "a"|Cookie: id=1`, 5},
		"too large, by its 206":     {"", "Range: bytes=0-1", 5},
		"too large, found out once": {"", `If-None-Match: "a"`, 6},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, httpcache.Options{TTL: time.Minute, MaxResponseBytes: 9}, file(tt.sent))
				for range 5 {
					s.get("/", strings.Split(tt.asked, "|")...)
				}
				s.expectRuns(tt.runs)
			})
		})
	}
}

func TestPartsOfALargePage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, httpcache.Options{MaxResponseBytes: 6}, file("Cache-Control: max-age=600"))
		s.expect("456789", "/", "Range: bytes=4-")
		for _, tt := range []struct {
			method, lines, body, contentRange string
			hit                               bool
		}{
			{"GET", "Range: bytes=4-", "456789", "4-9", true},
			{"GET", "Range: bytes=5-6", "56", "5-6", true},
			{"GET", "Range: bytes=-2", "89", "8-9", true},
			{"GET", `Range: bytes=8-99|If-Range: "a"`, "89", "8-9", true},
			{"GET", "Range: bytes=3-4", "34", "3-4", false},
			{"GET", "Range: bytes=3-4", "34", "3-4", true},
			{"GET", `Range: bytes=5-6|If-Range: "b"`, digits, "", false},
			{"GET", `Range: bytes=4-|If-None-Match: "a"`, "", "", false},
			{"HEAD", "Range: bytes=4-", "", "4-9", false},
			{"GET", "", digits, "", false},
		} {
			w := s.do(request(tt.method, "/", strings.Split(tt.lines, "|")...))
			if hit := w.Header().Get("Age") != ""; w.Body.String() != tt.body || hit != tt.hit {
				t.Errorf("%s %s: got %d %q, %s", tt.method, tt.lines, w.Code, w.Body, w.Header().Get("Cache-Status"))
			}
			if tt.contentRange != "" {
				expectHeader(t, w.Header(), "Content-Range: bytes "+tt.contentRange+"/10")
			}
		}
		check(t, s.pages.Invalidate(t.Context(), "http://example.com/"))
		expectHeader(t, s.get("/", "Range: bytes=4-").Header(), "Age:")
	})
}

func TestAPartHoldsOnlyTheBytesThatCame(t *testing.T) {
	s := newSite(t, httpcache.Options{MaxResponseBytes: 50}, func(w http.ResponseWriter, r *http.Request) {
		addLines(w.Header(), "Cache-Control: max-age=60", "Content-Range: bytes 10-19/100")
		w.WriteHeader(http.StatusPartialContent)
		fmt.Fprint(w, "run ", r.Header.Get("Run"))
	})
	s.expect("run 1", "/", "Range: bytes=10-19")
	s.expect(" 1", "/", "Range: bytes=13-14")
	s.expect("run 2", "/", "Range: bytes=13-15")
}
