package frameworks_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"
	"github.com/labstack/echo/v4"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

// The HTTP middleware refreshes pages while the frameworks reuse their contexts and buffers.
func TestPagesNeverCrossTenantsOrIDs(t *testing.T) {
	type wrapper = func(http.Handler) http.Handler
	// render reads its inputs late, when a framework may have taken them back.
	render := func(r *http.Request, id func() string) string {
		time.Sleep(2 * time.Millisecond)
		name, _ := tenant.Value(r.Context())
		return name + "'s " + id()
	}
	for _, s := range []struct {
		name       string
		background bool
		start      func(t *testing.T, cached wrapper) (addr string)
	}{
		{"around gin", true, func(t *testing.T, cached wrapper) string {
			gin.SetMode(gin.ReleaseMode)
			router := gin.New()
			router.GET("/products/:id", func(c *gin.Context) {
				c.String(http.StatusOK, render(c.Request, func() string { return c.Param("id") }))
			})
			return serve(t, cached(router))
		}},
		{"between two gin engines", false, func(t *testing.T, cached wrapper) string {
			gin.SetMode(gin.ReleaseMode)
			inner, outer := gin.New(), gin.New()
			inner.GET("/products/:id", func(c *gin.Context) {
				c.String(http.StatusOK, render(c.Request, func() string { return c.Param("id") }))
			})
			outer.Any("/products/*rest", gin.WrapH(cached(inner)))
			return serve(t, outer)
		}},
		{"in echo", false, func(t *testing.T, cached wrapper) string {
			router := echo.New()
			router.Use(echo.WrapMiddleware(cached))
			router.GET("/products/:id", func(c echo.Context) error {
				return c.String(http.StatusOK, render(c.Request(), func() string { return c.Param("id") }))
			})
			return serve(t, router)
		}},
		{"in fiber", false, func(t *testing.T, cached wrapper) string {
			app := fiber.New()
			app.Get("/products/:id", adaptor.HTTPHandler(cached(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				io.WriteString(w, render(r, func() string { return strings.TrimPrefix(r.URL.Path, "/products/") }))
			}))))
			return serveFiber(t, app)
		}},
	} {
		t.Run(s.name, func(t *testing.T) {
			c := cachetest.New(t, cache.Config{})
			m, err := httpcache.New(c, httpcache.Options{
				Name: "page", Scope: []*keyspace.Dimension{tenant}, TTL: 5 * time.Millisecond, StaleWhileRevalidate: time.Hour,
				BackgroundRefresh: s.background,
			})
			must(t, err)
			addr := s.start(t, func(next http.Handler) http.Handler { return httpcache.BindHeader(tenant, "X-Tenant")(m.Handler(next)) })
			askAsTwoTenants(t, addr, c, "page")
		})
	}
}
