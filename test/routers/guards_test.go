package routers

import (
	"context"
	"errors"
	"html/template"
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
	"github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	"golang.org/x/oauth2"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/middleware/httpcache"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func pagesOn(c *cache.Cache, opts httpcache.Options) *httpcache.Middleware {
	opts.Name, opts.TTL = "pages", time.Minute
	return must(httpcache.New(c, opts))
}

// get sends a request with header lines such as "Accept: text/html".
func get(h http.Handler, target string, lines ...string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, target, nil)
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		r.Header.Add(name, value)
	}
	h.ServeHTTP(w, r)
	return w
}

// expect fails the test unless a GET gives the body.
func expect(t *testing.T, h http.Handler, body, target string, lines ...string) *httptest.ResponseRecorder {
	t.Helper()
	w := get(h, target, lines...)
	if w.Body.String() != body {
		t.Errorf("GET %s %q: got %d %q (%s), want %q", target, lines, w.Code, w.Body, w.Header().Get("Cache-Status"), body)
	}
	return w
}

func expectHit(t *testing.T, w *httptest.ResponseRecorder) {
	t.Helper()
	if status := w.Header().Get("Cache-Status"); !strings.HasPrefix(status, "lamina; hit") {
		t.Errorf("want a hit, got %q", status)
	}
}

func TestGinNegotiates(t *testing.T) {
	r := ginRouter(nil)
	r.GET("/", func(c *gin.Context) {
		c.Negotiate(http.StatusOK, gin.Negotiate{Offered: []string{gin.MIMEJSON, gin.MIMEXML}, Data: "hi"})
	})
	h := newMiddleware(t, httpcache.Options{Public: true}).Handler(r)
	for round := range 2 {
		for accept, want := range map[string]string{
			"application/xml": "<string>hi</string>", "text/html, application/xml;q=0.9": "<string>hi</string>",
			"application/json": `"hi"`, "text/html, application/json;q=0.9": `"hi"`, "*/*": `"hi"`,
		} {
			if w := expect(t, h, want, "/", "Accept: "+accept); round > 0 {
				expectHit(t, w)
			}
		}
	}
}

// The routers' writers swallow a second status.
func TestHalfAPageInsideARouterIsNotStored(t *testing.T) {
	page := template.Must(template.New("").Parse("<h1>{{call .}}"))
	var runs atomic.Int32
	render := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		if err := page.Execute(w, func() (int, error) { return 0, errors.New("no price") }); err != nil {
			http.Error(w, "sorry", http.StatusInternalServerError)
		}
	})
	g, e := ginRouter(nil), echo.New()
	g.GET("/", gin.WrapH(render))
	e.GET("/", echo.WrapHandler(render))
	e.Logger.SetOutput(io.Discard)
	c := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { render(middleware.NewWrapResponseWriter(w, 1), r) })
	for name, router := range map[string]http.Handler{"gin": g, "echo": e, "chi": c} {
		h := newMiddleware(t, httpcache.Options{}).Handler(router)
		get(h, "/")
		if get(h, "/"); runs.Swap(0) != 2 {
			t.Errorf("%s: the half page was stored", name)
		}
	}
}

// A refresh that went on after its request would find the router's state reused for the next one.
func TestBackgroundRefreshInsideARouter(t *testing.T) {
	slowly := func(id func() string) string {
		time.Sleep(time.Second)
		return id()
	}
	chiWith := func(wrappers ...func(http.Handler) http.Handler) http.Handler {
		r := chi.NewRouter()
		r.With(wrappers...).Get("/items/{id}", func(w http.ResponseWriter, r *http.Request) {
			io.WriteString(w, slowly(func() string { return chi.URLParam(r, "id") }))
		})
		return r
	}
	for name, mount := range map[string]func(*httpcache.Middleware) http.Handler{
		"chi": func(m *httpcache.Middleware) http.Handler { return chiWith(m.Handler) },
		"chi with a timeout": func(m *httpcache.Middleware) http.Handler {
			return chiWith(func(next http.Handler) http.Handler { return http.TimeoutHandler(next, time.Hour, "") }, m.Handler)
		},
		"echo": func(m *httpcache.Middleware) http.Handler {
			e := echo.New()
			e.Use(echo.WrapMiddleware(m.Handler))
			e.GET("/items/:id", func(c echo.Context) error {
				return c.String(http.StatusOK, slowly(func() string { return c.Param("id") }))
			})
			return e
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := mount(newMiddleware(t, httpcache.Options{StaleWhileRevalidate: time.Hour, BackgroundRefresh: true}))
				expect(t, h, "a", "/items/a")
				time.Sleep(2 * time.Minute)
				start := time.Now()
				if expect(t, h, "a", "/items/a"); time.Since(start) < time.Second {
					t.Error("the request ended before its refresh")
				}
				expect(t, h, "b", "/items/b")
				time.Sleep(2 * time.Second)
				expectHit(t, expect(t, h, "a", "/items/a"))
			})
		})
	}
}

type accounts struct{ next []string }

func (a *accounts) Token() (*oauth2.Token, error) {
	token := &oauth2.Token{AccessToken: a.next[0]}
	a.next = a.next[1:]
	return token, nil
}

func TestOAuth2InsideTheTransport(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=60, must-revalidate")
		io.WriteString(w, r.Header.Get("Authorization"))
	}))
	defer api.Close()
	next := &oauth2.Transport{Source: &accounts{[]string{"ann", "bob"}}, Base: api.Client().Transport}
	client := &http.Client{Transport: must(httpcache.NewTransport(cachetest.New(t, cache.Config{}), next, httpcache.Options{Name: "api"}))}
	for _, want := range []string{"Bearer ann", "Bearer bob"} {
		if got := call(t.Context(), client, api.URL); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func call(ctx context.Context, client *http.Client, url string) string {
	res := must(client.Do(must(http.NewRequestWithContext(ctx, http.MethodGet, url, nil))))
	defer res.Body.Close()
	return string(must(io.ReadAll(res.Body)))
}
