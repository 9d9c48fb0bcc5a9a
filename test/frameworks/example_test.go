package frameworks_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v4"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

var tenant = keyspace.NewDimension("tenant", nil)

// openProducts returns an entity whose values name their tenant and id.
func openProducts() (_ *cache.Entity[string, string], closeCache func()) {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	products, err := cache.Define(c, cache.Spec[string, string]{
		Name: "product", TTL: time.Hour, Scope: []*keyspace.Dimension{tenant},
		Load: func(ctx context.Context, id string) (string, error) {
			owner, _ := tenant.Value(ctx)
			return owner + "'s " + id, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	return products, func() { _ = c.Close() }
}

func kettleRequest() *http.Request {
	r := httptest.NewRequest(http.MethodGet, "/products/kettle", nil)
	r.Header.Set("X-Tenant", "acme")
	return r
}

func ginRouter(products *cache.Entity[string, string]) *gin.Engine {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(func(c *gin.Context) {
		c.Request = c.Request.WithContext(tenant.With(c.Request.Context(), c.GetHeader("X-Tenant")))
	})
	router.GET("/products/:id", func(c *gin.Context) {
		name, err := products.Get(c.Request.Context(), c.Param("id"))
		if err != nil {
			_ = c.AbortWithError(http.StatusInternalServerError, err)
			return
		}
		c.String(http.StatusOK, name)
	})
	return router
}

func Example_gin() {
	products, closeCache := openProducts()
	defer closeCache()
	w := httptest.NewRecorder()
	ginRouter(products).ServeHTTP(w, kettleRequest())
	fmt.Println(w.Body)
	// Output: acme's kettle
}

func Example_ginPages() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	pages, err := httpcache.New(c, httpcache.Options{Name: "pages", TTL: time.Minute, Scope: []*keyspace.Dimension{tenant}, Public: true})
	if err != nil {
		panic(err)
	}
	gin.SetMode(gin.ReleaseMode)
	authenticate := func(c *gin.Context) {
		c.Request = c.Request.WithContext(tenant.With(c.Request.Context(), c.GetHeader("X-Tenant")))
	}
	runs := 0
	showProduct := func(c *gin.Context) {
		owner, _ := tenant.Value(c.Request.Context())
		runs++
		c.JSON(http.StatusOK, gin.H{owner: c.Param("id")})
	}

	cached := gin.New()
	cached.GET("/api/products/:id", showProduct)

	router := gin.New()
	router.Use(gin.Recovery(), authenticate) // sets the tenant, as above
	router.Any("/api/*rest", gin.WrapH(pages.Handler(cached)))

	for _, owner := range []string{"acme", "globex", "acme"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/api/products/kettle", nil)
		r.Header.Set("X-Tenant", owner)
		router.ServeHTTP(w, r)
		fmt.Println(w.Body, runs)
	}
	// Output:
	// {"acme":"kettle"} 1
	// {"globex":"kettle"} 2
	// {"acme":"kettle"} 2
}

func echoRouter(products *cache.Entity[string, string]) *echo.Echo {
	router := echo.New()
	router.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			r := c.Request()
			c.SetRequest(r.WithContext(tenant.With(r.Context(), r.Header.Get("X-Tenant"))))
			return next(c)
		}
	})
	router.GET("/products/:id", func(c echo.Context) error {
		name, err := products.Get(c.Request().Context(), c.Param("id"))
		if err != nil {
			return err
		}
		return c.String(http.StatusOK, name)
	})
	return router
}

func Example_echo() {
	products, closeCache := openProducts()
	defer closeCache()
	w := httptest.NewRecorder()
	echoRouter(products).ServeHTTP(w, kettleRequest())
	fmt.Println(w.Body)
	// Output: acme's kettle
}

func fiberApp(products *cache.Entity[string, string]) *fiber.App {
	app := fiber.New()
	app.Use(func(c fiber.Ctx) error {
		c.SetContext(tenant.With(c.Context(), c.Get("X-Tenant")))
		return c.Next()
	})
	app.Get("/products/:id", func(c fiber.Ctx) error {
		name, err := products.Get(c.Context(), c.Params("id"))
		if err != nil {
			return err
		}
		return c.SendString(name)
	})
	return app
}

func Example_fiber() {
	products, closeCache := openProducts()
	defer closeCache()
	res, err := fiberApp(products).Test(kettleRequest(), fiber.TestConfig{}) // with no time limit
	if err != nil {
		log.Fatal(err)
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	fmt.Println(string(body), err)
	// Output: acme's kettle <nil>
}
