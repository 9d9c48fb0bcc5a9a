package httpcache_test

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// upstream returns a transport that answers from h. The request's Run header tells h which call this is.
func upstream(h http.HandlerFunc) roundTripFunc {
	var runs atomic.Int32
	return func(r *http.Request) (*http.Response, error) {
		w, seen := httptest.NewRecorder(), r.Clone(r.Context())
		seen.Header.Set("Run", fmt.Sprint(runs.Add(1)))
		h(w, seen)
		res := w.Result()
		res.Request = r
		return res, nil
	}
}

// A caller is a client behind a Transport.
type caller struct {
	*httpcache.Transport
	t   *testing.T
	url string
}

func newCaller(t *testing.T, c *cache.Cache, opts httpcache.Options, next http.RoundTripper) caller {
	opts.Name = "api"
	return caller{must(httpcache.NewTransport(cmp.Or(c, newCache(t, nil)), next, opts)), t, "https://api.test"}
}

func (c caller) call(ctx context.Context, method, path string, lines ...string) (*http.Response, error) {
	req := must(http.NewRequestWithContext(ctx, method, c.url+path, nil))
	addLines(req.Header, lines...)
	return (&http.Client{Transport: c.Transport}).Do(req)
}

func (c caller) expect(ctx context.Context, body, path string, lines ...string) http.Header {
	c.t.Helper()
	res, err := c.call(ctx, "GET", path, lines...)
	if err != nil {
		c.t.Errorf("GET %s %q: %v", path, lines, err)
		return nil
	}
	if got := readAll(res); got != body {
		c.t.Errorf("GET %s %q: got %d %q (%s), want %q", path, lines, res.StatusCode, got, res.Header.Get("Cache-Status"), body)
	}
	return res.Header
}

func TestFleetCallsTheUpstreamOnce(t *testing.T) {
	const calls = 40
	var arrived, done sync.WaitGroup
	var runs atomic.Int32
	arrived.Add(calls)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		arrived.Wait()
		addLines(w.Header(), "Cache-Control: max-age=600", "Content-Encoding: gzip", "Vary: Accept-Encoding")
		z := gzip.NewWriter(w)
		fmt.Fprint(z, runs.Add(1))
		check(t, z.Close())
	}))
	defer api.Close()
	server := testserver.Redis(t)
	var fleet [2]caller
	for i := range fleet {
		fleet[i] = newCaller(t, newCache(t, must(redis.Open(server.URL(), nil))), httpcache.Options{}, api.Client().Transport)
		fleet[i].url = api.URL
	}
	for i := range calls {
		done.Go(func() {
			arrived.Done()
			expectHeader(t, fleet[i%2].expect(t.Context(), "1", "/botSECRET/rates?key=SECRET"), "Etag:", "Content-Encoding:")
		})
	}
	done.Wait()
	if keys := fmt.Sprint(server.Do("KEYS", "*").Strings()); strings.Contains(keys, "SECRET") {
		t.Errorf("the keys are %s", keys)
	}
}

func TestTransportRevalidates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, etag := t.Context(), `ETag: "a"`
		c := newCaller(t, nil, httpcache.Options{}, upstream(func(w http.ResponseWriter, r *http.Request) {
			if addLines(w.Header(), etag, "Cache-Control: max-age=60"); r.Header.Get("If-None-Match") == "" {
				counting()(w, r)
			} else {
				w.WriteHeader(http.StatusNotModified)
			}
		}))
		expectHeader(t, c.expect(ctx, "1", "/"), "Cache-Status: lamina; fwd=uri-miss")
		time.Sleep(2 * time.Minute)
		expectHeader(t, c.expect(ctx, "1", "/"), "Cache-Status: lamina; fwd=stale; fwd-status=304")
		expectHeader(t, c.expect(ctx, "1", "/"), "Cache-Status: lamina; hit; ttl=60")
		c.expect(ctx, "", "/", `If-None-Match: "a"`)
		time.Sleep(2 * time.Minute)
		etag = `ETag: "b"`
		c.expect(ctx, "4", "/")

		c.expect(ctx, "", "/cold", `If-None-Match: "b"`)
		expectHeader(t, c.expect(ctx, "6", "/cold"), "Cache-Status: lamina; hit; ttl=60")
	})
}

func TestUpstreamFailures(t *testing.T) {
	errDown := errors.New("connection refused")
	for name, fail := range map[string]roundTripFunc{
		"error": func(*http.Request) (*http.Response, error) { return nil, errDown },
		"503":   upstream(countingWith(http.StatusServiceUnavailable)),
		"429":   upstream(countingWith(http.StatusTooManyRequests)),
		"cut body": func(r *http.Request) (*http.Response, error) {
			res, err := upstream(counting())(r)
			res.Body = io.NopCloser(io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errDown)))
			return res, err
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				next := upstream(counting())
				c := newCaller(t, nil, httpcache.Options{TTL: time.Minute, StaleIfError: time.Hour}, roundTripFunc(func(r *http.Request) (*http.Response, error) {
					return next(r)
				}))
				c.expect(t.Context(), "1", "/")
				time.Sleep(2 * time.Minute)
				next = fail
				if status := c.expect(t.Context(), "1", "/").Get("Cache-Status"); !strings.HasSuffix(status, "detail=stale-if-error") {
					t.Errorf("Cache-Status is %s", status)
				}

				check(t, c.Invalidate(t.Context(), c.url))
				res, err := c.call(t.Context(), "GET", "/")
				got := ""
				if err == nil {
					var body []byte
					body, err = io.ReadAll(res.Body)
					got = fmt.Sprint(res.StatusCode, " ", string(body))
				}
				want := map[string]string{"503": "503 2", "429": "429 2", "cut body": "200 half"}[name]
				if got != want || errors.Is(err, errDown) != (name == "error" || name == "cut body") {
					t.Errorf("with nothing to stand in, got %q, %v", got, err)
				}
			})
		})
	}
}

func TestUsersOfATransportNeverShare(t *testing.T) {
	identity := httpcache.Options{Scope: []*keyspace.Dimension{user}}
	for name, tt := range map[string]struct {
		opts       httpcache.Options
		by, line   string
		sameID     bool // every user has one value of the dimension, by mistake
		inner, hit bool // the next transport adds the header; the second round hits
	}{
		"no identity":           {by: "Authorization", line: "public, s-maxage=60"},
		"name in lower case":    {by: "authorization", line: "public, s-maxage=60"},
		"cookie":                {by: "Cookie", line: "max-age=60"},
		"private":               {by: "Token", line: "private, max-age=60"},
		"added further in":      {by: "Authorization", line: "public, s-maxage=60", inner: true},
		"identity":              {opts: identity, by: "Authorization", line: "private, max-age=60", hit: true},
		"identity, further in":  {opts: identity, by: "Authorization", line: "max-age=60", inner: true, hit: true},
		"one identity for both": {opts: identity, by: "Authorization", line: "max-age=60", sameID: true, hit: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				type tokenKey struct{}
				api := upstream(func(w http.ResponseWriter, r *http.Request) {
					time.Sleep(time.Second)
					w.Header().Set("Cache-Control", tt.line)
					fmt.Fprint(w, r.Header[tt.by][0])
				})
				next := roundTripFunc(func(r *http.Request) (*http.Response, error) {
					if tt.inner {
						r = r.Clone(r.Context())
						r.Header.Set(tt.by, r.Context().Value(tokenKey{}).(string))
					}
					return api(r)
				})
				store := memory.NewStore()
				var fleet [2]caller
				for i := range fleet {
					fleet[i] = newCaller(t, encryptedCache(t, store.Open(), idKeyOf(1)), tt.opts, next)
				}
				for round := range 2 {
					var wg sync.WaitGroup
					for i := range 10 {
						wg.Go(func() {
							token := fmt.Sprint("u=", i)
							ctx := user.With(context.WithValue(t.Context(), tokenKey{}, token), token)
							if tt.sameID {
								ctx = user.With(ctx, "all")
							}
							req := must(http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/me", nil))
							if !tt.inner {
								req.Header[tt.by] = []string{token}
							}
							res := must(fleet[(i+round)%2].RoundTrip(req))
							if got, hit := readAll(res), res.Header.Get("Age") != ""; got != token || hit != (tt.hit && round == 1) {
								t.Errorf("%s got %q, %s", token, got, res.Header.Get("Cache-Status"))
							}
						})
					}
					wg.Wait()
				}
			})
		})
	}
	if _, err := httpcache.NewTransport(newCache(t, nil), nil, httpcache.Options{Name: "api", Public: true}); err == nil || !strings.Contains(err.Error(), "Identity") {
		t.Errorf("the error for Public is: %v", err)
	}
}

func TestWhichDirectivesATransportObeys(t *testing.T) {
	for lines, stored := range map[string][2]bool{ // without an identity, and with one
		"Cache-Control: max-age=0, s-maxage=60":                 {true, false},
		"Cache-Control: no-store|CDN-Cache-Control: max-age=60": {false, false},
		"Cache-Control: max-age=60|CDN-Cache-Control: private":  {false, true},
		"Cache-Control: max-age=60|Set-Cookie: a=b":             {false, false},
	} {
		for i, scope := range [][]*keyspace.Dimension{nil, {user}} {
			c, ctx := newCaller(t, nil, httpcache.Options{Scope: scope}, upstream(counting(strings.Split(lines, "|")...))), user.With(t.Context(), "ann")
			c.expect(ctx, "1", "/")
			if again := readAll(must(c.call(ctx, "GET", "/"))); (again == "1") != stored[i] {
				t.Errorf("%s, with %d identities: the second call got %s", lines, i, again)
			}
		}
	}
}

func TestEntityInheritsFromItsCall(t *testing.T) {
	for line, life := range map[string]time.Duration{"Cache-Control: max-age=60": time.Minute, "Cache-Control: no-store": 0, "": time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			instance := newCache(t, memory.NewStore().Open())
			c := newCaller(t, instance, httpcache.Options{}, upstream(counting(line)))
			loads := 0
			rates := must(cache.Define(instance, cache.Spec[int, int]{Name: "rate", TTL: time.Hour, Load: func(ctx context.Context, _ int) (int, error) {
				readAll(must(c.call(ctx, "POST", "/token")))
				_, err := c.call(ctx, "GET", "/") // it need not read the body
				loads++
				return loads, err
			}}))
			expect := func(want int) {
				t.Helper()
				if got := must(rates.Get(t.Context(), 1)); got != want {
					t.Errorf("%q: got load %d, want %d", line, got, want)
				}
			}
			if expect(1); life > 0 {
				time.Sleep(life - time.Second)
				expect(1)
				time.Sleep(2 * time.Second)
			}
			if expect(2); life == time.Minute {
				readAll(must(c.call(t.Context(), "PUT", "/")))
				expect(3)
			}
		})
	}
}

func TestTransportStreamsWhatItDoesNotStore(t *testing.T) {
	for detail, tt := range map[string]struct {
		line, first string
		drip, wait  time.Duration
	}{
		"no-store":  {line: "Cache-Control: no-store"},
		"stream":    {line: "Content-Type: text/event-stream"},
		"too-large": {first: strings.Repeat("x", 101)},
		"stream ":   {wait: time.Second},
		"stream  ":  {drip: 700 * time.Millisecond, wait: 5 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			var sent strings.Builder
			c := newCaller(t, nil, httpcache.Options{TTL: time.Minute, MaxResponseBytes: 100}, roundTripFunc(func(r *http.Request) (*http.Response, error) {
				body, w := io.Pipe()
				go func() {
					defer w.Close()
					for i := range 10 {
						io.WriteString(io.MultiWriter(&sent, w), fmt.Sprint(tt.first, i))
						time.Sleep(cmp.Or(tt.drip, time.Minute))
					}
				}()
				res := &http.Response{StatusCode: http.StatusOK, Header: make(http.Header), ContentLength: -1, Body: body}
				addLines(res.Header, tt.line)
				return res, nil
			}))
			start := time.Now()
			res := must(c.call(t.Context(), "GET", "/"))
			if waited := time.Since(start); waited != tt.wait {
				t.Errorf("%s: the call took %v", detail, waited)
			}
			if got := readAll(res); got != sent.String() {
				t.Errorf("%s: got %q, want %q", detail, got, sent.String())
			}
			expectHeader(t, res.Header, "Cache-Status: lamina; fwd=uri-miss; detail="+detail)
		})
	}
}

func TestBodyOfAMissOutlivesItsLoad(t *testing.T) {
	finish := make(chan struct{})
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		<-finish
		io.WriteString(w, "late")
	}))
	defer api.Close()
	c := newCaller(t, nil, httpcache.Options{}, api.Client().Transport)
	c.url = api.URL
	res := must(c.call(t.Context(), "GET", "/"))
	if close(finish); readAll(res) != "late" {
		t.Error("the body was cut")
	}
}

func TestTransportRefreshOwnsItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := upstream(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, r.Header.Get("Run"), r.URL.Path, r.Header["Shop"])
		})
		c := newCaller(t, nil, staleForAnHour, roundTripFunc(func(r *http.Request) (*http.Response, error) {
			time.Sleep(time.Second)
			return api(r)
		}))
		c.expect(t.Context(), "1/a[berlin]", "/a", "Shop: berlin")
		time.Sleep(time.Minute)
		req, cancel := cancellable(must(http.NewRequest(http.MethodGet, c.url+"/a", nil)))
		req.Header.Set("Shop", "berlin")
		if got := readAll(must(c.RoundTrip(req))); got != "1/a[berlin]" {
			t.Errorf("the stale body is %q", got)
		}
		cancel()
		req.URL.Path, req.Header["Shop"][0] = "/b", "paris"
		time.Sleep(2 * time.Second)
		c.expect(t.Context(), "2/a[berlin]", "/a", "Shop: berlin")
	})
}

func TestWaitingCallKeepsItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := upstream(counting())
		c := newCaller(t, nil, minute, roundTripFunc(func(r *http.Request) (*http.Response, error) {
			select {
			case <-time.After(10 * time.Second):
				return api(r)
			case <-r.Context().Done():
				return nil, r.Context().Err()
			}
		}))
		var wg sync.WaitGroup
		for _, limit := range []time.Duration{2 * time.Second, time.Second} { // the first leads
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), limit)
				defer cancel()
				if _, err := c.call(ctx, "GET", "/"); !errors.Is(err, context.DeadlineExceeded) {
					t.Errorf("the error is %v", err)
				}
			})
			synctest.Wait()
		}
		c.expect(t.Context(), "1", "/")
		wg.Wait()
	})
}

func TestTransportPurgesAlthoughTheTransactionRollsBack(t *testing.T) {
	c := newCache(t, nil)
	api := newCaller(t, c, minute, upstream(counting()))
	api.expect(t.Context(), "1", "/item")
	inTransaction, _ := c.Defer(t.Context())
	readAll(must(api.call(inTransaction, http.MethodPut, "/item")))
	api.expect(t.Context(), "3", "/item")
}
