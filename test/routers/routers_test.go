package routers

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/klauspost/compress/gzhttp"
	"github.com/labstack/echo/v4"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/httpcache"
)

func newMiddleware(t *testing.T, opts httpcache.Options) *httpcache.Middleware {
	t.Helper()
	c, err := cache.New(cache.Config{Service: "routers"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close() })
	opts.Name, opts.TTL = "pages", time.Minute
	m, err := httpcache.New(c, opts)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// A page makes the body of /items/{id}.
type page func(id string) string

func chiItem(p page) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, p(chi.URLParam(r, "id"))) }
}

func muxItem(p page) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, p(r.PathValue("id"))) }
}

func ginRouter(p page) *gin.Engine {
	gin.SetMode(gin.TestMode)
	r := gin.New()
	r.GET("/items/:id", func(c *gin.Context) { c.String(http.StatusOK, p(c.Param("id"))) })
	return r
}

func echoRouter(p page) *echo.Echo {
	e := echo.New()
	e.GET("/items/:id", func(c echo.Context) error { return c.String(http.StatusOK, p(c.Param("id"))) })
	return e
}

var mounts = []struct {
	name       string
	background bool // whether BackgroundRefresh is safe there
	mount      func(m *httpcache.Middleware, p page) http.Handler
}{
	{"in ServeMux", true, func(m *httpcache.Middleware, p page) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("GET /items/{id}", m.Handler(muxItem(p)))
		return mux
	}},
	{"around ServeMux", true, func(m *httpcache.Middleware, p page) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("GET /items/{id}", muxItem(p))
		return m.Handler(mux)
	}},
	{"chi Use", false, func(m *httpcache.Middleware, p page) http.Handler {
		r := chi.NewRouter()
		r.Use(m.Handler)
		r.Get("/items/{id}", chiItem(p))
		return r
	}},
	{"chi route", false, func(m *httpcache.Middleware, p page) http.Handler {
		r := chi.NewRouter()
		r.With(m.Handler).Get("/items/{id}", chiItem(p))
		return r
	}},
	{"around chi", true, func(m *httpcache.Middleware, p page) http.Handler {
		r := chi.NewRouter()
		r.Get("/items/{id}", chiItem(p))
		return m.Handler(r)
	}},
	{"gin WrapH", false, func(m *httpcache.Middleware, p page) http.Handler {
		gin.SetMode(gin.TestMode)
		r := gin.New()
		r.GET("/items/:id", gin.WrapH(m.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			io.WriteString(w, p(strings.TrimPrefix(r.URL.Path, "/items/")))
		}))))
		return r
	}},
	{"around gin", true, func(m *httpcache.Middleware, p page) http.Handler { return m.Handler(ginRouter(p)) }},
	{"echo Use", false, func(m *httpcache.Middleware, p page) http.Handler {
		e := echoRouter(p)
		e.Use(echo.WrapMiddleware(m.Handler))
		return e
	}},
	{"around echo", true, func(m *httpcache.Middleware, p page) http.Handler { return m.Handler(echoRouter(p)) }},
}

func TestRouters(t *testing.T) {
	for _, tt := range mounts {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newMiddleware(t, httpcache.Options{StaleWhileRevalidate: time.Hour, BackgroundRefresh: tt.background})
				var revision atomic.Int32
				h := tt.mount(m, func(id string) string { return fmt.Sprintf("%s@%d", id, revision.Load()) })
				expect := func(id, want string) {
					t.Helper()
					w := httptest.NewRecorder()
					h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/items/"+id, nil))
					if w.Code != http.StatusOK || w.Body.String() != want {
						t.Fatalf("item %s: got %d %q, want %q", id, w.Code, w.Body, want)
					}
				}
				expect("a", "a@0")
				expect("b", "b@0")
				revision.Store(1)
				expect("a", "a@0")
				if err := m.Invalidate(t.Context(), "http://example.com/items/a"); err != nil {
					t.Fatal(err)
				}
				expect("a", "a@1")
				expect("b", "b@0")

				time.Sleep(2 * time.Minute)
				revision.Store(2)
				expect("a", "a@1")
				expect("b", "b@0")
				synctest.Wait()
				expect("a", "a@2")
				expect("b", "b@2")
			})
		})
	}
}

func TestEchoErrorIsNotStoredAsAnEmptyPage(t *testing.T) {
	e := echo.New()
	e.Use(echo.WrapMiddleware(newMiddleware(t, httpcache.Options{}).Handler))
	e.GET("/", func(echo.Context) error { return echo.ErrForbidden })
	for range 2 {
		w := httptest.NewRecorder()
		e.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		if w.Code != http.StatusForbidden || !strings.Contains(w.Body.String(), "Forbidden") {
			t.Errorf("got %d %q, want the error's 403", w.Code, w.Body)
		}
	}
}

func TestEchoErrorInARefreshReachesNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var failing atomic.Bool
		e := echo.New()
		e.Use(echo.WrapMiddleware(newMiddleware(t, httpcache.Options{StaleWhileRevalidate: time.Hour}).Handler))
		e.GET("/", func(c echo.Context) error {
			if failing.Swap(true) {
				return echo.ErrBadGateway
			}
			return c.String(http.StatusOK, "page")
		})
		for range 3 {
			w := httptest.NewRecorder()
			e.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			if w.Code != http.StatusOK || w.Body.String() != "page" {
				t.Errorf("got %d %q, want the page", w.Code, w.Body)
			}
			time.Sleep(2 * time.Minute)
		}
	})
}

func TestGinStream(t *testing.T) {
	r := ginRouter(nil)
	r.GET("/events", func(c *gin.Context) {
		c.Stream(func(io.Writer) bool { c.SSEvent("tick", "1"); return false })
	})
	w := httptest.NewRecorder()
	newMiddleware(t, httpcache.Options{}).Handler(r).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/events", nil))
	if !w.Flushed || !strings.Contains(w.Body.String(), "tick") {
		t.Errorf("flushed: %t, body: %q", w.Flushed, w.Body)
	}
}

// plainGzip is the wrapper that people write themselves: it announces its encoding up front, and
// neither removes Content-Length nor sends Vary.
func plainGzip(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Encoding", "gzip")
		z := gzip.NewWriter(w)
		defer z.Close()
		next.ServeHTTP(gzipWriter{w, z}, r)
	})
}

type gzipWriter struct {
	http.ResponseWriter
	z io.Writer
}

func (w gzipWriter) Write(p []byte) (int, error) { return w.z.Write(p) }

func TestGzip(t *testing.T) {
	text := strings.Repeat("compress me ", 1000)
	wrappers := map[string]func(http.Handler) http.Handler{
		"gzhttp": func(h http.Handler) http.Handler { return gzhttp.GzipHandler(h) },
		"plain":  plainGzip,
	}
	for name, wrap := range wrappers {
		for _, side := range []string{"inside", "outside"} {
			t.Run(name+" "+side, func(t *testing.T) {
				m := newMiddleware(t, httpcache.Options{})
				var runs atomic.Int32
				origin := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					runs.Add(1)
					io.WriteString(w, text)
				})
				h, wantRuns := wrap(m.Handler(origin)), int32(1)
				if side == "inside" {
					h, wantRuns = m.Handler(wrap(origin)), 2
				}
				server := httptest.NewServer(h)
				defer server.Close()
				for _, accept := range []string{"gzip, br", "identity", "BR,gzip;q=0.8", "identity"} {
					req, _ := http.NewRequest(http.MethodGet, server.URL, nil)
					req.Header.Set("Accept-Encoding", accept)
					res, err := server.Client().Do(req)
					if err != nil {
						t.Fatal(err)
					}
					var body io.Reader = res.Body
					if accept != "identity" {
						if body, err = gzip.NewReader(body); err != nil {
							t.Fatalf("%s: %v", accept, err)
						}
					}
					got, err := io.ReadAll(body)
					res.Body.Close()
					if err != nil || string(got) != text {
						t.Fatalf("%s: got %d bytes, %v", accept, len(got), err)
					}
				}
				if runs.Load() != wantRuns {
					t.Errorf("the handler ran %d times, want %d", runs.Load(), wantRuns)
				}
			})
		}
	}
}
