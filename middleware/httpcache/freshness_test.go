package httpcache_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/httpcache"
)

// A synctest bubble starts at midnight on Saturday, 1 January 2000.
const (
	inAnHour   = "Sat, 01 Jan 2000 01:00:00 GMT"
	anHourAgo  = "Fri, 31 Dec 1999 23:00:00 GMT"
	aYearAgo   = "Fri, 01 Jan 1999 00:00:00 GMT"
	defaultTTL = 7 * time.Second
)

// expectLifetime checks that a response is reused for so long, and no longer.
func expectLifetime(s *site, lifetime time.Duration) {
	s.t.Helper()
	s.expect("1", "/")
	if lifetime > 0 {
		time.Sleep(lifetime - time.Millisecond)
		s.expect("1", "/")
		time.Sleep(time.Millisecond)
	}
	s.expect("2", "/")
}

func TestLifetime(t *testing.T) {
	for lines, lifetime := range map[string]time.Duration{
		"":                      defaultTTL,
		"Cache-Control: public": defaultTTL,
		`Cache-Control: ext="max-age=9, private"`: defaultTTL,

		"Cache-Control: max-age=60":                             time.Minute,
		`Cache-Control: ,, MAX-AGE = "060"`:                     time.Minute,
		"Cache-Control: max-age=600, max-age=60":                time.Minute,
		"Cache-Control: max-age=5|Cache-Control: s-maxage=60":   time.Minute,
		"Cache-Control: max-age=60|Expires: 0":                  time.Minute,
		"Cache-Control: max-age=90|Age: 30, 80":                 time.Minute,
		"Cache-Control: max-age=60|Age: -30":                    time.Minute,
		"Cache-Control: max-age=3660|Date: " + anHourAgo:        time.Minute,
		"Cache-Control: max-age=60, no-store, must-understand":  time.Minute,
		"Cache-Control: no-store|CDN-Cache-Control: max-age=60": time.Minute,
		"Cache-Control: max-age=60|CDN-Cache-Control: &&":       time.Minute,

		"Expires: " + inAnHour:                      time.Hour,
		"Expires: " + strings.ToLower(inAnHour):     time.Hour,
		"Expires: Saturday, 01-Jan-00 01:00:00 GMT": time.Hour,
		"Expires: Sat Jan  1 01:00:00 2000":         time.Hour,
		"Expires: " + inAnHour + "|Date: soon":      time.Hour,

		"Expires: 0":                                                         0,
		"Expires: " + anHourAgo:                                              0,
		"Expires: Sat, 01 Jan 2000 1:00:00 GMT":                              0,
		"Expires: Sat, 01  Jan 2000 01:00:00 GMT":                            0,
		"Expires: Saturday, 01-Jan-00 01:00:00 UTC":                          0,
		"Expires: " + inAnHour + "|Expires: " + inAnHour:                     0,
		"Pragma: no-cache":                                                   0,
		"Cache-Control: max-age=0":                                           0,
		"Cache-Control: max-age=-1":                                          0,
		"Cache-Control: max-age='60'":                                        0,
		"Cache-Control: max-age":                                             0,
		"Cache-Control: max-age=60|Age: 99999999999999999999999":             0,
		"Cache-Control: max-age=60, No-Cache":                                0,
		"Cache-Control: max-age=60; private":                                 0,
		`Cache-Control: max-age=60, private="X-User"`:                        0,
		`Cache-Control: max-age=60, ext="open, private`:                      0,
		"Cache-Control: no-store, must-understand":                           0,
		"Cache-Control: no-store|CDN-Cache-Control: public":                  0,
		`Cache-Control: no-store|CDN-Cache-Control: max-age="60"`:            0,
		"Cache-Control: private|CDN-Cache-Control: max-age=60":               0,
		"Cache-Control: max-age=60|CDN-Cache-Control: no-store":              0,
		"Cache-Control: max-age=60|Vary: Accept, *":                          0,
		"CDN-Cache-Control: No-Store":                                        0,
		`Cache-Control: max-age=60|CDN-Cache-Control: private, max-age="60"`: 0,
		"Cache-Control: max-age=60|X: " + strings.Repeat("x", 1<<16):         0,
	} {
		t.Run(lines[:min(len(lines), 80)], func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				expectLifetime(newSite(t, httpcache.Options{TTL: defaultTTL}, counting(strings.Split(lines, "|")...)), lifetime)
			})
		})
	}
}

func TestLifetimeByOptionsAndStatus(t *testing.T) {
	heuristic := httpcache.Options{MaxHeuristicTTL: time.Hour}
	for i, tt := range []struct {
		opts     httpcache.Options
		status   int
		line     string
		lifetime time.Duration
	}{
		{httpcache.Options{}, 200, "Last-Modified: " + aYearAgo, 0},
		{heuristic, 200, "Last-Modified: " + anHourAgo, 6 * time.Minute},
		{heuristic, 200, "Last-Modified: " + aYearAgo, time.Hour},
		{heuristic, 403, "Last-Modified: " + aYearAgo, 0},
		{minute, 404, "", time.Minute},
		{minute, 302, "", 0},
		{minute, 401, "", 0},
		{minute, 500, "", 0},
		{minute, 503, "Cache-Control: max-age=5", 5 * time.Second},
		{minute, 206, "Cache-Control: max-age=5", 0},
		{minute, 429, "Cache-Control: max-age=5", 0},
		{minute, 599, "Cache-Control: max-age=5, must-understand", 0},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { expectLifetime(newSite(t, tt.opts, countingWith(tt.status, tt.line)), tt.lifetime) })
		})
	}
}

func TestSetTTL(t *testing.T) {
	for _, tt := range []struct {
		line      string
		set, want time.Duration
	}{
		{"", time.Hour, time.Hour},
		{"", 0, 0},
		{"Cache-Control: max-age=60", time.Second, time.Second},
		{"Cache-Control: max-age=60", time.Hour, time.Minute},
		{"Cache-Control: private", time.Hour, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			expectLifetime(newSite(t, httpcache.Options{}, func(w http.ResponseWriter, r *http.Request) {
				cache.SetTTL(r.Context(), tt.set)
				counting(tt.line)(w, r)
			}), tt.want)
		})
	}
}

func TestAgeAndCacheStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, httpcache.Options{}, counting("Cache-Control: max-age=60", "Age: 10", "Cache-Status: origin; hit", "Connection: X-Hop", "X-Hop: 1"))
		expectHeader(t, s.get("/").Header(), "Cache-Status: origin; hit, lamina; fwd=uri-miss")
		time.Sleep(20 * time.Second)
		expectHeader(t, s.get("/").Header(), "Cache-Status: origin; hit, lamina; hit; ttl=30", "Age: 30",
			"Date: Sat, 01 Jan 2000 00:00:00 GMT", "Content-Length: 1", "Connection:", "X-Hop:")
	})
}

func TestRequestDirectives(t *testing.T) {
	for _, tt := range []struct {
		line         string
		after        time.Duration
		want, ignore string
	}{
		{"Cache-Control: no-cache", 0, "2", "1"},
		{"Pragma: no-cache", 0, "2", "1"},
		{"Cache-Control: no-store", 0, "2", "1"},
		{"Cache-Control: max-age=0", 0, "2", "1"},
		{"Cache-Control: max-age=20", 30 * time.Second, "2", "1"},
		{"Cache-Control: max-age=40", 30 * time.Second, "1", "1"},
		{"Cache-Control: min-fresh=40", 30 * time.Second, "2", "1"},
		{"Cache-Control: max-stale", 90 * time.Second, "1", "1"},
		{"Cache-Control: max-stale=10", 90 * time.Second, "2", "2"},
		{"Cache-Control: only-if-cached", 0, "1", "1"},
		{"Cache-Control: only-if-cached", 90 * time.Second, "the response is not cached\n", "the response is not cached\n"},
	} {
		for ignore, want := range map[bool]string{false: tt.want, true: tt.ignore} {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, httpcache.Options{TTL: time.Minute, IgnoreClientNoCache: ignore}, counting(`ETag: "a"`))
				s.get("/")
				time.Sleep(tt.after)
				s.expect(want, "/", tt.line)
			})
		}
	}
}

func TestValidation(t *testing.T) {
	for validator, condition := range map[string]string{`ETag: W/"a"`: `If-None-Match: W/"a"`, "Last-Modified: " + aYearAgo: "If-Modified-Since: " + aYearAgo} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, httpcache.Options{}, func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Run") != "2" {
					cache.Tag(r.Context(), "first")
					counting(validator, "Cache-Control: max-age=1", "Kept: old", "Changed: old")(w, r)
					return
				}
				expectHeader(t, r.Header, condition)
				addLines(w.Header(), "Cache-Control: max-age=60", "Changed: new", "Content-Length: 99")
				w.WriteHeader(http.StatusNotModified)
			})
			s.get("/")
			time.Sleep(time.Minute)
			w := s.expect("1", "/", `If-None-Match: "other"`)
			expectHeader(t, w.Header(), "Kept: old", "Changed: new", "Content-Length: 1", "Cache-Status: lamina; fwd=stale; fwd-status=304")
			time.Sleep(59 * time.Second)
			expectHeader(t, s.expect("1", "/").Header(), "Changed: new", "Age: 59")

			// The renewed response rests on all that the first did.
			check(t, s.cache.InvalidateTags(t.Context(), "first"))
			s.expect("3", "/")
		})
	}
}

func TestA304AboutAnotherResponseRenewsNothing(t *testing.T) {
	for _, tt := range []struct{ stored, notModified, want string }{
		{`ETag: "a"`, `ETag: "b"`, "3"},
		{`ETag: W/"a"`, `ETag: W/"b"`, "3"},
		{"Last-Modified: " + aYearAgo, `ETag: "b"`, "3"},
		{"Last-Modified: " + aYearAgo, "Last-Modified: " + anHourAgo, "3"},
		{`ETag: W/"a"`, `ETag: "a"`, "1"},
		{`ETag: "a"`, "", "1"},
	} {
		for _, stale := range []time.Duration{0, time.Hour} {
			eitherWay(t, httpcache.Options{TTL: time.Minute, StaleWhileRevalidate: stale}, func(t *testing.T, opts httpcache.Options) {
				s := newSite(t, opts, func(w http.ResponseWriter, r *http.Request) {
					if r.Header.Get("If-None-Match")+r.Header.Get("If-Modified-Since") != "" {
						addLines(w.Header(), tt.notModified)
						w.WriteHeader(http.StatusNotModified)
						return
					}
					counting(tt.stored)(w, r)
				})
				s.get("/")
				if time.Sleep(2 * time.Minute); stale > 0 {
					s.expect("1", "/")
					synctest.Wait()
				}
				s.expect(tt.want, "/")
				expectHeader(t, s.expect(tt.want, "/").Header(), "Cache-Status: lamina; hit; ttl=60")
			})
		}
	}
}

func TestCookieInA304ReachesOneClient(t *testing.T) {
	s := newSite(t, httpcache.Options{}, func(w http.ResponseWriter, r *http.Request) {
		if run := r.Header.Get("Run"); run != "1" {
			addLines(w.Header(), "Set-Cookie: run="+run, "Cache-Control: max-age=60")
			w.WriteHeader(http.StatusNotModified)
			return
		}
		counting(`ETag: "a"`, "Cache-Control: no-cache")(w, r)
	})
	s.get("/")
	expectHeader(t, s.expect("1", "/").Header(), "Set-Cookie: run=2")
	expectHeader(t, s.expect("1", "/").Header(), "Set-Cookie: run=3")
}

func TestStaleIfError(t *testing.T) {
	byOption := httpcache.Options{StaleIfError: time.Minute, MaxResponseBytes: 10}
	for name, tt := range map[string]struct {
		opts         httpcache.Options
		cc, failure  string
		purge, stale bool
	}{
		"by default":           {httpcache.Options{}, "", "down", false, false},
		"by header":            {httpcache.Options{}, "stale-if-error=60", "down", false, true},
		"by option":            {byOption, "", "down", false, true},
		"too old":              {byOption, "stale-if-error=5", "down", false, false},
		"must-revalidate":      {byOption, "must-revalidate", "down", false, false},
		"proxy-revalidate":     {byOption, "proxy-revalidate", "down", false, false},
		"s-maxage":             {byOption, "s-maxage=10", "down", false, false},
		"no-cache":             {byOption, "no-cache", "down", false, false},
		"purged in the load":   {byOption, "", "down", true, false},
		"error over the limit": {byOption, "", "down for maintenance", false, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var s *site
				s = newSite(t, tt.opts, func(w http.ResponseWriter, r *http.Request) {
					if r.Header.Get("Run") == "1" {
						counting("Cache-Control: max-age=10, "+tt.cc, `ETag: "a"`)(w, r)
						return
					}
					w.Header().Set("Retry-After", "5")
					w.WriteHeader(http.StatusServiceUnavailable)
					fmt.Fprint(w, tt.failure[:2])
					fmt.Fprint(w, tt.failure[2:])
					if tt.purge {
						check(t, s.pages.InvalidateAll(t.Context()))
					}
				})
				s.get("/")
				time.Sleep(20 * time.Second)
				body, status, line := tt.failure, 503, "Retry-After: 5"
				if tt.stale {
					body, status, line = "1", 200, "Retry-After:"
				}
				w := s.expect(body, "/")
				if expectHeader(t, w.Header(), line); w.Code != status {
					t.Errorf("the status is %d, want %d", w.Code, status)
				}
			})
		})
	}
}

func TestHitsAnswerConditionsAndRanges(t *testing.T) {
	s := newSite(t, minute, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Last-Modified", anHourAgo)
		fmt.Fprint(w, "0123456789")
	})
	s.get("/")
	etag := s.get("/").Header().Get("ETag")
	for _, tt := range []struct {
		method, lines string
		status        int
		body          string
	}{
		{"HEAD", "", 200, ""},
		{"HEAD", "Range: bytes=0-1", 200, ""},
		{"GET", `If-None-Match: "x"|If-None-Match: W/` + etag, 304, ""},
		{"GET", `If-None-Match: "x"|If-Modified-Since: ` + inAnHour, 200, "0123456789"},
		{"GET", "If-Modified-Since: " + anHourAgo, 304, ""},
		{"GET", "If-Modified-Since: " + aYearAgo, 200, "0123456789"},
		{"GET", "If-Modified-Since: yesterday", 200, "0123456789"},
		{"GET", "Range: Bytes=2-4", 206, "234"},
		{"GET", "Range: bytes=-2|If-Range: " + etag, 206, "89"},
		{"GET", "Range: bytes=-2|If-Match: " + etag, 206, "89"},
		{"GET", `Range: bytes=-2|If-Range: "x"`, 200, "0123456789"},
		{"GET", "Range: pages=1-2", 200, "0123456789"},
		{"GET", "Range: bytes=20-", 416, ""},
	} {
		w := s.do(request(tt.method, "/", strings.Split(tt.lines, "|")...))
		if w.Code != tt.status || w.Code != 416 && w.Body.String() != tt.body {
			t.Errorf("%s %s: got %d %q, want %d %q", tt.method, tt.lines, w.Code, w.Body, tt.status, tt.body)
		}
	}
	expectHeader(t, s.do(request("HEAD", "/")).Header(), "Content-Length: 10", "Content-Type: text/plain; charset=utf-8")
	s.expectRuns(1)
}

func TestPartialAnswersToAMissAreNotStored(t *testing.T) {
	s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
		addLines(w.Header(), `ETag: "a"`, "Cache-Control: max-age=60")
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("whole"))
	})
	s.do(request("HEAD", "/"))
	s.expect("", "/", `If-None-Match: "a"`)
	s.expect("wh", "/", "Range: bytes=0-1")
	s.expect("whole", "/")
	s.expect("whole", "/")
	s.expectRuns(3) // the HEAD, the 304, and the whole page after that
}

func FuzzHeaders(f *testing.F) {
	for _, seed := range []string{"", `"`, `a="\`, "=", "max-age==,", "bytes=9223372036854775807-,--1", "\xff;q=", "max-age=(1 2)", "a=%\"", inAnHour} {
		f.Add(seed, seed)
	}
	f.Fuzz(func(t *testing.T, sent, asked string) {
		for _, name := range []string{"Cache-Control", "CDN-Cache-Control", "Expires", "Date", "Age", "Vary", "Last-Modified", "ETag"} {
			s := newSite(t, httpcache.Options{TTL: time.Minute, DropQuery: []string{"a*"}}, counting(name+": "+sent, "Vary: Accept-Encoding, Accept-Language"))
			for _, name := range []string{"Cache-Control", "Range", "If-None-Match", "If-Modified-Since", "Accept-Encoding", "Accept-Language"} {
				r := request("GET", "/", name+": "+asked)
				r.URL.RawQuery = asked
				if w := s.do(r); w.Header().Get("Cache-Status") == "" {
					t.Errorf("%s: no Cache-Status in a %d", name, w.Code)
				}
			}
		}
	})
}
