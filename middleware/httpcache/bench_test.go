package httpcache_test

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/middleware/httpcache"
)

// contenders returns a warm cache of a 4 KiB page, and a bare handler that sends what its hits do.
func contenders(tb testing.TB) (cached, bare http.Handler) {
	body := []byte(strings.Repeat("x", 4096))
	m := must(httpcache.New(newCache(tb, nil), httpcache.Options{Name: "pages"}))
	cached = m.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		addLines(w.Header(), "Content-Type: text/plain", "Cache-Control: max-age=3600")
		w.Write(body)
	}))
	s := &site{Handler: cached}
	s.get("/items?page=1")
	header := s.get("/items?page=1").Header()
	return cached, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		maps.Copy(w.Header(), header)
		w.Write(body)
	})
}

type nowhere struct{ header http.Header }

func (w nowhere) Header() http.Header       { return w.header }
func (nowhere) WriteHeader(int)             {}
func (nowhere) Write(p []byte) (int, error) { return len(p), nil }

func hitter(tb testing.TB) func() {
	cached, _ := contenders(tb)
	w, r := nowhere{make(http.Header)}, request("GET", "/items?page=1")
	return func() {
		clear(w.header)
		cached.ServeHTTP(w, r)
	}
}

func TestHitAllocations(t *testing.T) {
	if got := testing.AllocsPerRun(100, hitter(t)); got > 4 {
		t.Errorf("a hit allocates %v times", got)
	}
}

// The headers make a spelling and a second variant, and pass through every guard.
func TestHeadersAddNoAllocationToAHit(t *testing.T) {
	m := must(httpcache.New(newCache(t, nil), httpcache.Options{Name: "pages", TTL: time.Hour}))
	body := []byte("page")
	h := m.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Write(body) }))
	allocations := func(lines ...string) float64 {
		w, r := nowhere{make(http.Header)}, request("GET", "/items?page=1", lines...)
		return testing.AllocsPerRun(200, func() {
			clear(w.header)
			h.ServeHTTP(w, r)
		})
	}
	headers := []string{
		"Accept: text/html,application/xml;q=0.9,*/*;q=0.8", "Accept-Language: de-CH,de;q=0.9,en;q=0.8",
		"Accept-Encoding: gzip, br", "User-Agent: Mozilla/5.0", "Sec-Fetch-Mode: navigate", "Traceparent: 00-1-2-01",
		"X-Forwarded-For: 192.0.2.1", "X-Forwarded-Proto: https", "Forwarded: for=192.0.2.1;proto=https;host=shop.example",
	}
	allocations(headers...)
	bare, full := allocations(), allocations(append(headers, "X-Tenant: "+strings.Repeat("a", 1000))...)
	if full > bare && !raceEnabled {
		t.Errorf("a hit allocates %v times, and %v with the headers", bare, full)
	}
}

// raceEnabled says that a sync.Pool drops some of what it is given.
var raceEnabled = func() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}()

func BenchmarkHit(b *testing.B) {
	hit := hitter(b)
	b.ReportAllocs()
	for b.Loop() {
		hit()
	}
}

// BenchmarkLoopback reports the hits' requests per second over the bare handler's, as the median
// of interleaved rounds. Each iteration is one round.
func BenchmarkLoopback(b *testing.B) {
	cached, bare := contenders(b)
	var servers [2]*httptest.Server
	for i, h := range []http.Handler{cached, bare} {
		servers[i] = httptest.NewServer(h)
		defer servers[i].Close()
	}
	var ratios []float64
	for b.Loop() {
		var took [2]time.Duration
		for turn := range servers {
			i := (turn + len(ratios)) % 2
			start := time.Now()
			for range 20 {
				res := must(servers[i].Client().Get(servers[i].URL + "/items?page=1"))
				io.Copy(io.Discard, res.Body)
				res.Body.Close()
			}
			took[i] = time.Since(start)
		}
		ratios = append(ratios, float64(took[1])/float64(took[0]))
	}
	slices.Sort(ratios)
	b.ReportMetric(ratios[len(ratios)/2], "×bare")
}

// BenchmarkUncached times the requests that reach the handler, with no backend.
func BenchmarkUncached(b *testing.B) {
	for _, control := range []string{"private", "max-age=3600"} {
		b.Run(control, func(b *testing.B) {
			body := make([]byte, 4096)
			m := must(httpcache.New(newCache(b, nil), httpcache.Options{Name: "pages"}))
			h := m.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/plain")
				w.Header().Set("Cache-Control", control)
				w.Write(body)
			}))
			w, r := nowhere{make(http.Header)}, request("GET", "/items?page=1", "User-Agent: Go", "Accept-Encoding: gzip")
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if control != "private" {
					r.URL.RawQuery = "page=" + strconv.Itoa(i)
					r.RequestURI = r.URL.RequestURI()
				}
				clear(w.header)
				h.ServeHTTP(w, r)
			}
		})
	}
}
