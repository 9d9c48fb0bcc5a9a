package frameworks_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/gofiber/fiber/v3"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
)

func wantBody(t *testing.T, h http.Handler, target, want string) {
	t.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	if got := w.Body.String(); got != want {
		t.Errorf("%s gave %q, want %q", target, got, want)
	}
}

func TestALoaderReadsWhatGinHasSet(t *testing.T) {
	for _, fallback := range []bool{false, true} {
		e := define(t, cachetest.New(t, cache.Config{}), cache.Spec[string, string]{
			Name: "product", TTL: time.Hour,
			Load: func(ctx context.Context, id string) (string, error) {
				owner, _ := ctx.Value("tenant").(string)
				return owner + "/" + id, nil
			},
		})
		gin.SetMode(gin.ReleaseMode)
		router := gin.New()
		router.ContextWithFallback = fallback
		router.GET("/", func(c *gin.Context) {
			if owner := c.Query("as"); owner != "" {
				c.Set("tenant", owner)
			}
			c.String(http.StatusOK, orError(e.Get(c, "kettle")))
		})
		for _, owner := range []string{"acme", "bolt", "", "acme"} {
			wantBody(t, router, "/?as="+owner, owner+"/kettle")
		}
	}
}

// A router's parameters are in the key of a page, but not in that of an entity.
func TestALoaderReadsARoutersParameter(t *testing.T) {
	e := define(t, cachetest.New(t, cache.Config{}), cache.Spec[string, string]{
		Name: "product", TTL: time.Hour,
		Load: func(ctx context.Context, _ string) (string, error) { return chi.URLParamFromCtx(ctx, "tenant"), nil },
	})
	router := chi.NewRouter()
	router.Get("/{tenant}", func(w http.ResponseWriter, r *http.Request) {
		w.Write([]byte(orError(e.Get(r.Context(), "kettle"))))
	})
	wantBody(t, router, "/acme", "acme")
	wantBody(t, router, "/bolt", "bolt")
}

func TestAFrameworksOwnContextHasTheRequestsValues(t *testing.T) {
	type languageKey struct{}
	language := keyspace.NewDimension("language", &keyspace.DimensionOptions{
		Default: "en",
		From: func(ctx context.Context) (string, bool) {
			text, ok := ctx.Value(languageKey{}).(string)
			return text, ok
		},
	})
	inGin := func(derive func(context.Context) context.Context) func(context.Context, func(context.Context)) {
		return func(request context.Context, use func(context.Context)) {
			c, _ := gin.CreateTestContext(httptest.NewRecorder())
			c.Request = httptest.NewRequestWithContext(request, http.MethodGet, "/", nil)
			use(derive(c))
		}
	}
	for name, handle := range map[string]func(request context.Context, use func(context.Context)){
		"gin":              inGin(func(c context.Context) context.Context { return c }),
		"derived from gin": inGin(context.WithoutCancel),
		"gin, and With":    inGin(func(c context.Context) context.Context { return storedTenant.With(c, "other") }),
		"fiber": func(request context.Context, use func(context.Context)) {
			app := fiber.New()
			app.Get("/", func(c fiber.Ctx) error {
				c.SetContext(request)
				use(c)
				return nil
			})
			res, err := app.Test(httptest.NewRequest(http.MethodGet, "/", nil), fiber.TestConfig{Timeout: time.Minute})
			must(t, err)
			must(t, res.Body.Close())
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := cachetest.New(t, cache.Config{})
			e := define(t, c, cache.Spec[string, string]{
				Name: "product", TTL: time.Hour, Scope: []*keyspace.Dimension{tenant}, Vary: []*keyspace.Dimension{language},
				Load: func(ctx context.Context, _ string) (string, error) {
					owner, _ := tenant.Value(ctx)
					text, _ := language.Value(ctx)
					return owner + " " + text, nil
				},
			})
			read := func(ctx context.Context) {
				if got := orError(e.Get(ctx, "kettle")); got != "acme de" {
					t.Errorf("got %q", got)
				}
			}
			request := context.WithValue(tenant.With(t.Context(), "acme"), languageKey{}, "de")
			handle(request, read)
			handle(request, read)
			handle(cache.Bypass(request), read)
			handle(request, func(ctx context.Context) { must(t, e.Invalidate(ctx, "kettle")) })
			handle(request, read)
			if got, want := c.Stats().Entities["product"].Reads, (cache.Reads{Loaded: 2, L1: 1, Bypassed: 1}); got != want {
				t.Errorf("reads = %+v, want %+v", got, want)
			}
		})
	}
}

// The cache looks for gin's context under gin's own key, which the application may use too.
func TestGinsKeyStillFindsGin(t *testing.T) {
	c, _ := gin.CreateTestContext(httptest.NewRecorder())
	c.Request = httptest.NewRequest(http.MethodGet, "/", nil)
	if got := tenant.With(c, "acme").Value(gin.ContextKey); got != c {
		t.Errorf("gin.ContextKey leads to %T", got)
	}
	if got, _ := tenant.Value(context.WithValue(tenant.With(t.Context(), "acme"), gin.ContextKey, c)); got != "acme" { //nolint:staticcheck // the key is gin's
		t.Errorf("the tenant is %q", got)
	}
}

// A serverContext is like fasthttp's: it ends with its server, by when it may belong to another request.
type serverContext struct {
	context.Context
	shutDown chan struct{}
	late     atomic.Int64 // calls after the shutdown
}

func (c *serverContext) Done() <-chan struct{} { return c.shutDown }

func (c *serverContext) Err() error {
	select {
	case <-c.shutDown:
		c.late.Add(1)
		return context.Canceled
	default:
		return nil
	}
}

// A silentBackend never answers a read of an entry.
type silentBackend struct{ backend.Pusher }

func (b silentBackend) Do(ctx context.Context, ops []backend.Op) {
	for _, op := range ops {
		if key, _ := keyspace.Parse(op.Key); key.Kind == keyspace.KindEntry {
			<-ctx.Done()
		}
	}
	b.Pusher.Do(ctx, ops)
}

func TestNoDeadlineAsksAServersContextAfterItsShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cachetest.New(t, cache.Config{Backend: silentBackend{memory.NewStore().Open()}, BackendTimeout: time.Hour})
		e := define(t, c, cache.Spec[int, int]{Name: "product", TTL: time.Hour})
		ctx := &serverContext{Context: context.Background(), shutDown: make(chan struct{})}
		time.AfterFunc(time.Second, func() { close(ctx.shutDown) })
		if _, err := e.Get(ctx, 1); !errors.Is(err, context.Canceled) {
			t.Errorf("error = %v", err)
		}
		synctest.Wait()
		if n := ctx.late.Load(); n > 0 {
			t.Errorf("the context was asked %d times after the shutdown", n)
		}
	})
}
