package httpcache_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/httpcache"
)

func TestStampedeOnTwoInstances(t *testing.T) {
	server := testserver.Redis(t)
	const clients = 100
	var arrived, done sync.WaitGroup
	arrived.Add(clients)
	var sites [2]*site
	for i := range sites {
		c := newCache(t, must(redis.Open(server.URL(), nil)))
		sites[i] = siteOn(t, c, minute, func(w http.ResponseWriter, _ *http.Request) {
			io.WriteString(w, "{")
			arrived.Wait()
			io.WriteString(w, "}")
		})
	}
	for i := range clients {
		done.Go(func() {
			arrived.Done()
			sites[i%2].expect("{}", "/")
		})
	}
	done.Wait()
	if runs := sites[0].runs.Load() + sites[1].runs.Load(); runs != 1 {
		t.Errorf("the handler ran %d times", runs)
	}
}

// A badClient fails or delays each write.
type badClient struct {
	http.ResponseWriter
	delay time.Duration
	err   error
}

func (c badClient) Write(p []byte) (int, error) {
	time.Sleep(c.delay)
	return len(p), c.err
}

// The first request goes wrong after a second, while three others wait for it.
func TestWaitersOutliveTheFirstRequest(t *testing.T) {
	for name, tt := range map[string]struct {
		client badClient
		first  func(w http.ResponseWriter, leave func())
		wait   time.Duration
	}{
		"panic":        {first: func(w http.ResponseWriter, leave func()) { io.WriteString(w, "half"); leave(); panic("boom") }},
		"client left":  {first: func(w http.ResponseWriter, leave func()) { io.WriteString(w, "half"); leave() }},
		"write failed": {client: badClient{err: errors.New("reset")}, first: func(w http.ResponseWriter, _ func()) { io.WriteString(w, "half") }},
		"slow client": {client: badClient{delay: 100 * time.Millisecond}, wait: 500 * time.Millisecond, first: func(w http.ResponseWriter, _ func()) {
			for range 100 {
				io.WriteString(w, "drip")
			}
		}},
		"stuck client": {client: badClient{delay: time.Hour}, wait: 500 * time.Millisecond, first: func(w http.ResponseWriter, _ func()) { io.WriteString(w, "x") }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, leave := cancellable(request("GET", "/"))
				defer leave()
				s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
					if time.Sleep(time.Second); r.Header.Get("Run") == "1" {
						tt.first(w, leave)
					} else {
						counting()(w, r)
					}
				})
				var first, waiters sync.WaitGroup
				first.Go(func() {
					defer func() {
						if p := recover(); (p != nil) != (name == "panic") {
							t.Errorf("the first request's panic is %v", p)
						}
					}()
					tt.client.ResponseWriter = httptest.NewRecorder()
					s.ServeHTTP(tt.client, r)
				})
				synctest.Wait()
				start := time.Now()
				for range 3 {
					waiters.Go(func() { s.expect("2", "/") })
				}
				if waiters.Wait(); time.Since(start) != 2*time.Second+tt.wait {
					t.Errorf("the waiters took %v", time.Since(start))
				}
				first.Wait()
			})
		})
	}
}

func TestClientMayLeaveAfterTheLastByte(t *testing.T) {
	r, leave := cancellable(request("GET", "/"))
	s := newSite(t, minute, func(w http.ResponseWriter, r *http.Request) {
		counting("Content-Length: 1")(w, r)
		leave()
	})
	s.do(r)
	s.expect("1", "/")
}

// An overdue is a context whose deadline has passed, and whose timer has yet to fire.
type overdue struct{ context.Context }

func (overdue) Deadline() (time.Time, bool) { return time.Unix(1, 0), true }

// A connection that was given the deadline fails by its own timer, and the handler may then stop halfway.
func TestAPageThatEndsAfterItsDeadlineIsNotStored(t *testing.T) {
	s := newSite(t, minute, counting())
	s.do(request("GET", "/").WithContext(overdue{t.Context()}))
	s.expect("2", "/")
	s.expect("2", "/")
}

func TestWaiterThatGivesUpGetsNoEmptyPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, minute, func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) })
		go s.get("/")
		synctest.Wait()
		r, leave := cancellable(request("GET", "/"))
		time.AfterFunc(time.Second, leave)
		if w := s.do(r); w.Code != http.StatusServiceUnavailable {
			t.Errorf("the status is %d", w.Code)
		}
		time.Sleep(time.Minute)
	})
}

func TestWaitersAreFreedAsSoonAsItIsKnown(t *testing.T) {
	for _, line := range []string{"Content-Type: Text/Event-Stream; charset=utf-8", "Cache-Control: private", "Content-Length: 11", "Body: over the limit"} {
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, httpcache.Options{TTL: time.Minute, MaxResponseBytes: 10}, func(w http.ResponseWriter, _ *http.Request) {
				time.Sleep(time.Second)
				addLines(w.Header(), line)
				io.WriteString(w, w.Header().Get("Body"))
				time.Sleep(10 * time.Second)
			})
			var wg sync.WaitGroup
			for range 5 {
				wg.Go(func() { s.get("/") })
			}
			time.Sleep(1500 * time.Millisecond)
			s.expectRuns(5)
			wg.Wait()
			s.get("/")
			s.expectRuns(6)
		})
	}
}

func TestEventStreamsTakeNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, httpcache.Options{TTL: time.Minute, MaxConcurrentLoads: 1}, func(w http.ResponseWriter, r *http.Request) {
			counting("Content-Type: text/event-stream", "Cache-Control: no-store")(w, r)
			time.Sleep(time.Hour)
		})
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() { s.get("/") })
		}
		synctest.Wait()
		s.expectRuns(3)
		wg.Wait()
	})
}

func TestBodyLimit(t *testing.T) {
	for size, runs := range map[int]int32{0: 1, 10: 1, 11: 2, 1000: 2} {
		s := newSite(t, httpcache.Options{TTL: time.Minute, MaxResponseBytes: 10}, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusOK)
			for range size {
				io.WriteString(w, "x")
			}
		})
		s.expect(strings.Repeat("x", size), "/")
		s.expect(strings.Repeat("x", size), "/")
		s.expectRuns(runs)
	}
}

// overTheWire runs test against h, behind the middleware, over HTTP/1.1 and HTTP/2.
func overTheWire(t *testing.T, h http.HandlerFunc, test func(*testing.T, *site, *httptest.Server)) {
	for _, proto := range []string{"HTTP1", "HTTP2"} {
		t.Run(proto, func(t *testing.T) {
			s := newSite(t, minute, h)
			server := httptest.NewUnstartedServer(s)
			server.EnableHTTP2 = proto == "HTTP2"
			server.StartTLS()
			defer server.Close()
			test(t, s, server)
		})
	}
}

func readAll(res *http.Response) string {
	defer res.Body.Close()
	return string(must(io.ReadAll(res.Body)))
}

func TestMissStreams(t *testing.T) {
	seen := make(chan struct{})
	overTheWire(t, func(w http.ResponseWriter, _ *http.Request) {
		if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour)); err != nil {
			t.Error(err)
		}
		io.WriteString(w, "first ")
		w.(http.Flusher).Flush()
		<-seen
		w.Header().Set("Late", "ignored")
		io.WriteString(w, "second")
	}, func(t *testing.T, s *site, server *httptest.Server) {
		res := must(server.Client().Get(server.URL))
		must(io.ReadFull(res.Body, make([]byte, len("first "))))
		seen <- struct{}{}
		readAll(res)
		res = must(server.Client().Get(server.URL))
		if got := readAll(res); got != "first second" {
			t.Errorf("the hit's body is %q", got)
		}
		expectHeader(t, res.Header, "Late:")
		s.expectRuns(1)
	})
}

func TestTrailers(t *testing.T) {
	overTheWire(t, func(w http.ResponseWriter, r *http.Request) {
		name := http.TrailerPrefix + "Sum"
		if r.URL.Path == "/declared" {
			name = "Sum"
			w.Header().Set("Trailer", "sum")
		}
		io.WriteString(w, "body")
		w.(http.Flusher).Flush()
		w.Header().Set(name, "7")
	}, func(t *testing.T, _ *site, server *httptest.Server) {
		for _, path := range []string{"/declared", "/declared", "/late", "/late"} {
			res := must(server.Client().Get(server.URL + path))
			readAll(res)
			expectHeader(t, res.Trailer, "Sum: 7")
		}
	})
}

func TestEarlyHints(t *testing.T) {
	overTheWire(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Link", "</a.css>")
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Del("Link")
		counting()(w, r)
	}, func(t *testing.T, _ *site, server *httptest.Server) {
		for _, want := range []string{"103 </a.css>", ""} {
			hints := ""
			ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, h textproto.MIMEHeader) error {
				hints += fmt.Sprint(status, " ", h.Get("Link"))
				return nil
			}})
			res := must(server.Client().Do(must(http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil))))
			if body := readAll(res); body != "1" || hints != want {
				t.Errorf("got %q after the hints %q, want them to be %q", body, hints, want)
			}
			expectHeader(t, res.Header, "Link:")
		}
	})
}

func TestHijack(t *testing.T) {
	server := httptest.NewServer(newSite(t, minute, func(w http.ResponseWriter, _ *http.Request) {
		conn, rw, err := w.(http.Hijacker).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n")
		io.Copy(conn, rw)
	}))
	defer server.Close()
	for _, upgrade := range []string{"", "", "Connection: Upgrade\r\nUpgrade: websocket\r\n"} { // all stay open
		conn := must(net.Dial("tcp", server.Listener.Addr().String()))
		defer conn.Close()
		check(t, conn.SetDeadline(time.Now().Add(20*time.Second))) // under LoadTimeout
		io.WriteString(conn, "GET / HTTP/1.1\r\nHost: shop.test\r\n"+upgrade+"\r\n")
		in := bufio.NewReader(conn)
		res := must(http.ReadResponse(in, nil))
		io.WriteString(conn, "ping\n")
		if echo, err := in.ReadString('\n'); res.StatusCode != http.StatusSwitchingProtocols || echo != "ping\n" {
			t.Errorf("got %d, then %q, %v", res.StatusCode, echo, err)
		}
	}
}

func TestWaitersDoNotQueueBehindABrokenHandler(t *testing.T) {
	for name, fault := range map[string]func(http.ResponseWriter){
		"panic":      func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"short body": func(w http.ResponseWriter) { w.Header().Set("Content-Length", "8"); io.WriteString(w, "half") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, minute, func(w http.ResponseWriter, _ *http.Request) { time.Sleep(time.Second); fault(w) })
				var wg sync.WaitGroup
				start := time.Now()
				for range 10 {
					wg.Go(func() {
						defer func() {
							if p := recover(); (p != nil) != (name == "panic") {
								t.Errorf("the panic is %v", p)
							}
						}()
						s.get("/")
					})
				}
				if wg.Wait(); time.Since(start) != 2*time.Second {
					t.Errorf("the requests took %v", time.Since(start))
				}
				s.expectRuns(10)
			})
		})
	}
}

func TestNoClientKeepsItsTurnForEver(t *testing.T) {
	for name, tt := range map[string]struct {
		line          string
		client, pause time.Duration
		wait          time.Duration
	}{
		"stuck client":                {client: time.Hour, wait: 500 * time.Millisecond},
		"stuck client, private reply": {line: "Cache-Control: private", client: time.Hour, wait: 500 * time.Millisecond},
		"endless response":            {line: "Content-Type: application/x-ndjson", pause: time.Hour, wait: 30 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newSite(t, httpcache.Options{TTL: time.Minute, MaxConcurrentLoads: 1}, func(w http.ResponseWriter, r *http.Request) {
					if counting(tt.line)(w, r); r.URL.Path == "/first" {
						time.Sleep(tt.pause)
					}
				})
				var wg sync.WaitGroup
				wg.Go(func() {
					s.ServeHTTP(badClient{ResponseWriter: httptest.NewRecorder(), delay: tt.client}, request("GET", "/first"))
				})
				synctest.Wait()
				start := time.Now()
				if s.expect("2", "/second"); time.Since(start) != tt.wait {
					t.Errorf("another page waited %v, want %v", time.Since(start), tt.wait)
				}
				wg.Wait()
			})
		})
	}
}

// Frameworks whose handlers return errors write them after the middleware has returned.
func TestNothingWrittenIsNotAnEmptyPage(t *testing.T) {
	s := newSite(t, minute, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Cache-Control", "max-age=60") })
	for range 2 {
		w := s.get("/")
		if w.WriteHeader(http.StatusForbidden); w.Code != http.StatusForbidden {
			t.Errorf("the status is %d", w.Code)
		}
		expectHeader(t, w.Header(), "Cache-Control: max-age=60", "Cache-Status: lamina; fwd=uri-miss; detail=unwritten")
	}
}
