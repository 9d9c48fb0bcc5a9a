package httpcache_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/middleware/httpcache"
)

var verifiable = httpcache.Options{TTL: time.Hour, BackgroundRefresh: true}

// verifyingCache returns an instance that checks every hit, and its log.
func verifyingCache(t *testing.T) (*cache.Cache, *bytes.Buffer) {
	log := new(bytes.Buffer)
	return cachetest.New(t, cache.Config{Verify: 1, Logger: slog.New(slog.NewTextHandler(log, nil))}), log
}

// expectVerified waits for the checks that are under way.
func expectVerified(t *testing.T, c *cache.Cache, name string, want cache.Verified) {
	t.Helper()
	time.Sleep(10 * time.Second)
	synctest.Wait()
	if got := c.Stats().Entities[name].Verified; got != want {
		t.Errorf("verification found %+v, want %+v", got, want)
	}
}

func gzipped(name, text string) string {
	var b strings.Builder
	z := gzip.NewWriter(&b)
	z.Name = name
	io.WriteString(z, text)
	z.Close()
	return b.String()
}

func TestVerificationComparesWhatAPageSays(t *testing.T) {
	type page struct {
		status     int
		line, body string
	}
	const gz, br = "Content-Encoding: gzip", "Content-Encoding: br"
	same, different, skipped := cache.Verified{Same: 1}, cache.Verified{Different: 1}, cache.Verified{Skipped: 1}
	for name, tc := range map[string]struct {
		was, is page
		want    cache.Verified
		field   string
	}{
		"a field of one request": {page{200, "X-Request-Id: 1", "kettle"}, page{200, "X-Request-Id: 2", "kettle"}, same, ""},
		"body":                   {page{200, "", "kettle"}, page{200, "", "teapot"}, different, "Body"},
		"status":                 {page{200, "", "kettle"}, page{404, "", "kettle"}, different, "Status"},
		"redirect":               {page{301, "Location: /kettle", ""}, page{301, "Location: /teapot", ""}, different, "Header.Location"},
		"gzip header":            {page{200, gz, gzipped("a", "kettle")}, page{200, gz, gzipped("b", "kettle")}, same, ""},
		"gzip content":           {page{200, gz, gzipped("a", "kettle")}, page{200, gz, gzipped("a", "teapot")}, different, "Body"},
		"other coding":           {page{200, "", "kettle"}, page{200, gz, gzipped("a", "kettle")}, skipped, ""},
		"unknown coding":         {page{200, br, "1"}, page{200, br, "2"}, skipped, ""},
		"server error":           {page{200, "", "kettle"}, page{503, "", ""}, skipped, ""},
		"private":                {page{200, "", "kettle"}, page{200, "Cache-Control: private", "teapot"}, skipped, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, log := verifyingCache(t)
				now := tc.was
				s := siteOn(t, c, verifiable, func(w http.ResponseWriter, _ *http.Request) {
					addLines(w.Header(), now.line)
					w.WriteHeader(now.status)
					io.WriteString(w, now.body)
				})
				s.get("/")
				now = tc.is
				s.expect(tc.was.body, "/")
				expectVerified(t, c, "pages", tc.want)
				if tc.field == "" {
					s.expect(tc.was.body, "/")
					return
				}
				if text := log.String(); !strings.Contains(text, "entity=pages field="+tc.field+"\n") || strings.Contains(text, "teapot") {
					t.Errorf("the log is: %s", text)
				}
				if w := s.expect(tc.is.body, "/"); strings.Contains(w.Header().Get("Cache-Status"), "hit") {
					t.Error("the page was not purged")
				}
			})
		})
	}
}

func TestHitsThatAreNotVerified(t *testing.T) {
	for name, tc := range map[string]struct {
		opts         httpcache.Options
		method, line string
	}{
		"no BackgroundRefresh": {minute, "GET", ""},
		"NoVerify":             {httpcache.Options{TTL: time.Hour, BackgroundRefresh: true, NoVerify: true}, "GET", ""},
		"HEAD":                 {verifiable, "HEAD", ""},
		"range":                {verifiable, "GET", "Range: bytes=0-0"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c, _ := verifyingCache(t)
				s := siteOn(t, c, tc.opts, counting())
				s.get("/")
				s.do(request(tc.method, "/", tc.line))
				expectVerified(t, c, "pages", cache.Verified{})
				s.expectRuns(1)
			})
		})
	}
}

func TestVerificationOwnsItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := verifyingCache(t)
		ended := make(chan struct{})
		s := siteOn(t, c, verifiable, func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Run") == "3" {
				<-ended
			}
			addLines(w.Header(), "Vary: X-Theme", `Etag: "1"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(r.Header.Get("X-Theme")))
		})
		s.expect("light", "/", "X-Theme: light")
		s.expect("dark", "/", "X-Theme: dark")

		buffer := []byte("dark")
		ctx, cancel := context.WithCancel(t.Context())
		r := request("GET", "/", `If-None-Match: "1"`).WithContext(ctx)
		r.Header["X-Theme"] = []string{unsafe.String(&buffer[0], len(buffer))}
		s.do(r)
		cancel()
		copy(buffer, "pink")
		close(ended)
		expectVerified(t, c, "pages", cache.Verified{Same: 1})
	})
}

func TestTransportIsVerified(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := verifyingCache(t)
		api := newCaller(t, c, minute, upstream(counting()))
		api.expect(t.Context(), "1", "/")
		api.expect(t.Context(), "1", "/")
		expectVerified(t, c, "api", cache.Verified{Different: 1})
		api.expect(t.Context(), "3", "/")
	})
}

func TestOffAnswersFromTheHandlerAndStillPurges(t *testing.T) {
	s := newSite(t, minute, counting())
	s.expect("1", "/a")
	s.expect("2", "/b")
	check(t, s.cache.SetMode("pages", cache.ModeOff))
	expectHeader(t, s.expect("3", "/a").Header(), "Cache-Status: lamina; fwd=bypass; detail=off")
	s.do(request("POST", "/b"))
	check(t, s.cache.SetMode("pages", cache.ModeOn))
	s.expect("1", "/a")
	s.expect("5", "/b")
}

func TestShadowAnswersFromTheHandlerAndCompares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := "kettle"
		s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
			addLines(w.Header(), `Etag: "1"`, "Cache-Control: max-age=600", "Content-Type: text/plain")
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text))
		})
		check(t, s.cache.SetMode("pages", cache.ModeShadow))
		const shadowed = "Cache-Status: lamina; fwd=bypass; detail=shadow"
		expectHeader(t, s.expect("kettle", "/").Header(), "Cache-Status: lamina; fwd=uri-miss")
		expectHeader(t, s.expect("kettle", "/").Header(), shadowed)
		// A partial answer says nothing of the whole page, and is no reason to run the handler twice.
		expectHeader(t, s.expect("", "/", `If-None-Match: "1"`).Header(), shadowed, "Connection:")
		expectHeader(t, s.expect("ke", "/", "Range: bytes=0-1").Header(), shadowed, "Connection:")
		s.expectRuns(4)
		expectVerified(t, s.cache, "pages", cache.Verified{Same: 1, Skipped: 2})

		check(t, s.cache.SetMode("pages", cache.ModeOn))
		s.expect("kettle", "/")
		s.expectRuns(4)

		check(t, s.cache.SetMode("pages", cache.ModeShadow))
		text = "teapot"
		s.expect("teapot", "/")
		expectVerified(t, s.cache, "pages", cache.Verified{Same: 1, Skipped: 2, Different: 1})
		if hits := s.cache.Stats().Entities["pages"].Reads.L1; hits != 5 {
			t.Errorf("%d hits are counted, want 5", hits)
		}
	})
}

func TestShadowSendsNothingStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := http.StatusOK
		s := newSite(t, httpcache.Options{TTL: time.Minute, StaleWhileRevalidate: time.Minute, StaleIfError: time.Hour},
			func(w http.ResponseWriter, r *http.Request) { countingWith(status, `Etag: "1"`)(w, r) })
		check(t, s.cache.SetMode("pages", cache.ModeShadow))
		s.expect("1", "/")
		time.Sleep(90 * time.Second)
		s.expect("2", "/")
		time.Sleep(10 * time.Minute)
		status = http.StatusServiceUnavailable
		s.expect("3", "/")
	})
}

func TestPageIsNotServedWhileItsEntityIsOff(t *testing.T) {
	c := newCache(t, nil)
	var loads atomic.Int32
	stock := must(cache.Define(c, cache.Spec[int, int32]{
		Name: "stock", TTL: time.Hour, Load: func(context.Context, int) (int32, error) { return loads.Add(1), nil },
	}))
	s := siteOn(t, c, minute, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, must(stock.Get(r.Context(), 7))) })
	s.expect("1", "/")
	check(t, c.SetMode("stock", cache.ModeOff))
	s.expect("2", "/")
	s.expect("3", "/")
}

func TestTransportModes(t *testing.T) {
	c := newCache(t, nil)
	api := newCaller(t, c, minute, upstream(counting()))
	api.expect(t.Context(), "1", "/")
	check(t, c.SetMode("api", cache.ModeOff))
	expectHeader(t, api.expect(t.Context(), "2", "/"), "Cache-Status: lamina; fwd=bypass; detail=off")
	check(t, c.SetMode("api", cache.ModeShadow))
	expectHeader(t, api.expect(t.Context(), "3", "/"), "Cache-Status: lamina; fwd=bypass; detail=shadow")
}
