package frameworks_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/valyala/fasthttp"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
)

var reads = flag.Int("reads", 10_000, "how many requests TestReadsNeverCrossTenantsOrIDs makes, over all its servers; each server of TestPagesNeverCrossTenantsOrIDs gets a like share")

type products = cache.Entity[string, string]

// storedTenant is read from what the framework keeps for a request, as gin's Set and fiber's Locals do.
var storedTenant = keyspace.NewDimension("tenant", &keyspace.DimensionOptions{From: func(ctx context.Context) (string, bool) {
	name, ok := ctx.Value("tenant").(string)
	return name, ok
}})

// Each server answers /products/<id> for the tenant in X-Tenant.
var servers = []struct {
	name   string
	tenant *keyspace.Dimension
	start  func(t *testing.T, e *products) (addr string)
}{
	{"gin", tenant, func(t *testing.T, e *products) string { return serve(t, ginRouter(e)) }},
	{"echo", tenant, func(t *testing.T, e *products) string { return serve(t, echoRouter(e)) }},
	{"fiber", tenant, func(t *testing.T, e *products) string { return serveFiber(t, fiberApp(e)) }},
	{"gin's own context", storedTenant, func(t *testing.T, e *products) string {
		gin.SetMode(gin.ReleaseMode)
		router := gin.New()
		router.GET("/products/:id", func(c *gin.Context) {
			c.Set("tenant", c.GetHeader("X-Tenant"))
			c.String(http.StatusOK, orError(e.Get(c, c.Param("id"))))
		})
		return serve(t, router)
	}},
	{"fiber's own context", storedTenant, func(t *testing.T, e *products) string {
		app := fiber.New()
		app.Get("/products/:id", func(c fiber.Ctx) error {
			c.Locals("tenant", c.Get("X-Tenant"))
			return c.SendString(orError(e.Get(c, c.Params("id"))))
		})
		return serveFiber(t, app)
	}},
}

func orError(text string, err error) string {
	if err != nil {
		return err.Error()
	}
	return text
}

func serve(t *testing.T, h http.Handler) (addr string) {
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

func serveFiber(t *testing.T, app *fiber.App) (addr string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	stopped := make(chan error)
	go func() { stopped <- app.Listener(l, fiber.ListenConfig{DisableStartupMessage: true}) }()
	t.Cleanup(func() {
		must(t, app.Shutdown())
		must(t, <-stopped)
	})
	return l.Addr().String()
}

// The frameworks give a request's context and buffers to the next request, while refreshes still run.
func TestReadsNeverCrossTenantsOrIDs(t *testing.T) {
	for _, s := range servers {
		t.Run(s.name, func(t *testing.T) {
			c := cachetest.New(t, cache.Config{})
			addr := s.start(t, define(t, c, cache.Spec[string, string]{
				Name: "product", Scope: []*keyspace.Dimension{s.tenant}, TTL: 5 * time.Millisecond, StaleWhileRevalidate: time.Hour,
				Load: func(ctx context.Context, id string) (string, error) {
					time.Sleep(2 * time.Millisecond)
					name, _ := s.tenant.Value(ctx)
					return name + "'s " + id, nil
				},
			}))
			askAsTwoTenants(t, addr, c, "product")
		})
	}
}

// askAsTwoTenants checks that each answer of a server names the tenant and the id that were asked for.
func askAsTwoTenants(t *testing.T, addr string, c *cache.Cache, entity string) {
	const clients = 8
	client := &fasthttp.HostClient{Addr: addr}
	defer client.CloseIdleConnections()
	var sent, wrong atomic.Int64
	var running sync.WaitGroup
	refreshes := func() int64 {
		stats := c.Stats().Entities[entity]
		return int64(stats.Loads) - int64(stats.Reads.Loaded)
	}
	// A quick machine makes all its reads before an entry has expired and been loaded again.
	deadline := time.Now().Add(time.Minute)
	goOn := func() bool {
		return sent.Add(1) <= int64(*reads/len(servers)) || refreshes() <= clients && time.Now().Before(deadline)
	}
	for i := range clients {
		running.Go(func() {
			r, req, res := rand.New(rand.NewPCG(1, uint64(i))), new(fasthttp.Request), new(fasthttp.Response)
			for goOn() {
				name, id := []string{"acme", "bolt"}[r.IntN(2)], fmt.Sprint("item-", r.IntN(8))
				req.SetRequestURI("http://" + addr + "/products/" + id)
				req.Header.Set("X-Tenant", name)
				err := client.Do(req, res)
				if got, want := string(res.Body()), name+"'s "+id; (err != nil || got != want) && wrong.Add(1) == 1 {
					t.Errorf("got %q, %v; want %q", got, err, want)
				}
			}
		})
	}
	running.Wait()
	t.Logf("%d reads, %d wrong, %d refreshes", sent.Load()-clients, wrong.Load(), refreshes())
	if refreshes() <= 0 {
		t.Error("nothing was refreshed, so the test shows nothing")
	}
}

func define[K comparable, V any](t *testing.T, c *cache.Cache, spec cache.Spec[K, V]) *cache.Entity[K, V] {
	t.Helper()
	e, err := cache.Define(c, spec)
	must(t, err)
	return e
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
