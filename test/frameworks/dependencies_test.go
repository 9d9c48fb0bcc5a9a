package frameworks_test

import (
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"
	"github.com/labstack/echo/v4"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/middleware/httpcache"
)

// A page makes a response's body from what it reads through a context.
type page func(context.Context) string

func aroundGin(fallback bool, pass func(*gin.Context) context.Context) func(*testing.T, *httpcache.Middleware, page) string {
	return func(t *testing.T, m *httpcache.Middleware, p page) string {
		gin.SetMode(gin.ReleaseMode)
		router := gin.New()
		router.ContextWithFallback = fallback
		router.GET("/", func(c *gin.Context) { c.String(http.StatusOK, p(pass(c))) })
		return serve(t, m.Handler(router))
	}
}

func aroundFiber(pass func(fiber.Ctx) context.Context) func(*testing.T, *httpcache.Middleware, page) string {
	return func(t *testing.T, m *httpcache.Middleware, p page) string {
		app := fiber.New()
		app.Get("/", func(c fiber.Ctx) error { return c.SendString(p(pass(c))) })
		return serve(t, m.Handler(adaptor.FiberApp(app)))
	}
}

func TestWhichContextsRecordDependencies(t *testing.T) {
	ginItself := func(c *gin.Context) context.Context { return c }
	for name, c := range map[string]struct {
		start    func(*testing.T, *httpcache.Middleware, page) (addr string)
		recorded bool
	}{
		"gin, the request's":                {aroundGin(false, func(c *gin.Context) context.Context { return c.Request.Context() }), true},
		"gin, its own":                      {aroundGin(false, ginItself), true},
		"gin, its own, ContextWithFallback": {aroundGin(true, ginItself), true},
		"around fiber, Context":             {aroundFiber(fiber.Ctx.Context), false},
		"around fiber, its own":             {aroundFiber(func(c fiber.Ctx) context.Context { return c }), false},
		"in fiber, the request's": {func(t *testing.T, m *httpcache.Middleware, p page) string {
			app := fiber.New()
			app.Get("/", adaptor.HTTPHandler(m.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				io.WriteString(w, p(r.Context()))
			}))))
			return serveFiber(t, app)
		}, true},
		"in echo, the request's": {func(t *testing.T, m *httpcache.Middleware, p page) string {
			router := echo.New()
			router.Use(echo.WrapMiddleware(m.Handler))
			router.GET("/", func(c echo.Context) error { return c.String(http.StatusOK, p(c.Request().Context())) })
			return serve(t, router)
		}, true},
	} {
		t.Run(name, func(t *testing.T) {
			instance := cachetest.New(t, cache.Config{})
			e := define(t, instance, cache.Spec[int, string]{Name: "product", TTL: time.Hour})
			m, err := httpcache.New(instance, httpcache.Options{Name: "page", TTL: time.Hour})
			must(t, err)
			var runs atomic.Int64
			addr := c.start(t, m, func(ctx context.Context) string {
				runs.Add(1)
				return orError(e.Get(ctx, 1))
			})
			client := &http.Client{Transport: new(http.Transport)}
			defer client.CloseIdleConnections()
			get := func() string {
				res, err := client.Get("http://" + addr)
				must(t, err)
				defer res.Body.Close()
				body, err := io.ReadAll(res.Body)
				must(t, err)
				return string(body)
			}

			must(t, e.Set(t.Context(), 1, "old"))
			if first, second := get(), get(); first != "old" || second != "old" || runs.Load() != 1 {
				t.Fatalf("got %q and %q from %d runs of the handler, want one cached page", first, second, runs.Load())
			}
			must(t, e.Set(t.Context(), 1, "new"))
			if got := get(); (got == "new") != c.recorded {
				t.Errorf("after the product changed the page is %q", got)
			}
		})
	}
}
