package routers

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime/pprof"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	"github.com/rs/zerolog"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.uber.org/zap"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

type userKey struct{}

func userOf(ctx context.Context) string {
	name, _ := ctx.Value(userKey{}).(string)
	return cmp.Or(name, "nobody")
}

// authenticate puts the bearer's name in the context, and in the dimensions, as a service's own middleware would.
func authenticate(dimensions ...*keyspace.Dimension) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if name := r.Header.Get("Authorization"); name != "" {
				ctx := context.WithValue(r.Context(), userKey{}, name)
				for _, d := range dimensions {
					ctx = d.With(ctx, name)
				}
				r = r.WithContext(ctx)
			}
			next.ServeHTTP(w, r)
		})
	}
}

// owners defines an entity whose value is the tenant that it was loaded for.
func owners(c *cache.Cache, tenant *keyspace.Dimension, scoped bool) *cache.Entity[int, string] {
	spec := cache.Spec[int, string]{Name: "owner", TTL: time.Hour, Vary: []*keyspace.Dimension{tenant}}
	if scoped {
		spec.Scope, spec.Vary = spec.Vary, nil
	}
	spec.Load = func(ctx context.Context, _ int) (string, error) {
		name, _ := tenant.Value(ctx)
		return name, nil
	}
	return must(cache.Define(c, spec))
}

func TestHandlerReadsTheUserFromTheContext(t *testing.T) {
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
	for name, mount := range map[string]func(*httpcache.Middleware) http.Handler{
		"chi": func(m *httpcache.Middleware) http.Handler {
			r := chi.NewRouter()
			r.Use(authenticate(user), m.Handler)
			r.Get("/me", func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, userOf(r.Context())) })
			return r
		},
		"echo": func(m *httpcache.Middleware) http.Handler {
			e := echo.New()
			e.Use(echo.WrapMiddleware(authenticate(user)), echo.WrapMiddleware(m.Handler))
			e.GET("/me", func(c echo.Context) error { return c.String(http.StatusOK, userOf(c.Request().Context())) })
			return e
		},
		"gin": func(m *httpcache.Middleware) http.Handler {
			g := ginRouter(nil)
			g.GET("/me", func(c *gin.Context) { c.String(http.StatusOK, userOf(c.Request.Context())) })
			return authenticate(user)(m.Handler(g))
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := mount(newMiddleware(t, httpcache.Options{Public: true}))
			expect(t, h, "ann", "/me", "Authorization: ann")
			expect(t, h, "bob", "/me", "Authorization: bob")
			expect(t, h, "nobody", "/me")
			expect(t, h, "ann", "/me", "Authorization: ann")
			expect(t, h, "nobody", "/me")

			h = mount(newMiddleware(t, httpcache.Options{Vary: []*keyspace.Dimension{user}}))
			expect(t, h, "ann", "/me", "Authorization: ann")
			expect(t, h, "bob", "/me", "Authorization: bob")
			expectHit(t, expect(t, h, "ann", "/me", "Authorization: ann"))
		})
	}
}

// echo's own store is in no context, so only the request's credentials show that the page is someone's.
func TestSessionPageWithMaxAge(t *testing.T) {
	e := echo.New()
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			c.Set("user", c.Request().Header.Get("Cookie")+c.Request().Header.Get("Authorization"))
			return next(c)
		}
	}, echo.WrapMiddleware(newMiddleware(t, httpcache.Options{}).Handler))
	e.GET("/me", func(c echo.Context) error {
		c.Response().Header().Set("Cache-Control", "max-age=60, must-revalidate")
		return c.String(http.StatusOK, fmt.Sprint("for ", c.Get("user")))
	})
	expect(t, e, "for sid=ann", "/me", "Cookie: sid=ann")
	expect(t, e, "for bob", "/me", "Authorization: bob")
	expect(t, e, "for ", "/me")
	expect(t, e, "for sid=cy", "/me", "Cookie: sid=cy")
}

func TestAroundARouterThatSetsTheTenant(t *testing.T) {
	for _, tt := range []struct {
		name, header, cacheControl string
		public, scoped, inKey      bool
	}{
		{name: "a scope", header: "Authorization", public: true, scoped: true},
		{name: "only in an entity's Vary", header: "Authorization", public: true},
		{name: "over the key's value", header: "Authorization", public: true, scoped: true, inKey: true},
		{name: "a page that says public", header: "Cookie", cacheControl: "public, max-age=60", scoped: true},
		{name: "a header of the house", header: "X-Shop", scoped: true},
		{name: "a header of the house, under Public", header: "X-Shop", public: true, scoped: true},
		{name: "a header of the house, and max-age", header: "X-Shop", cacheControl: "max-age=60", scoped: true},
	} {
		t.Run(tt.name, func(t *testing.T) {
			c, tenant := cachetest.New(t, cache.Config{}), keyspace.NewDimension("tenant", nil)
			owner, opts := owners(c, tenant, tt.scoped), httpcache.Options{Public: tt.public}
			if tt.inKey {
				opts.Scope = []*keyspace.Dimension{tenant}
			}
			g := ginRouter(nil)
			g.Use(func(c *gin.Context) {
				c.Request = c.Request.WithContext(tenant.With(c.Request.Context(), c.GetHeader(tt.header)))
			})
			g.GET("/", func(c *gin.Context) {
				c.Header("Cache-Control", tt.cacheControl)
				c.String(http.StatusOK, must(owner.Get(c.Request.Context(), 1)))
			})
			h := httpcache.BindHeader(tenant, "Host")(pagesOn(c, opts).Handler(g))
			for _, name := range []string{"acme", "bolt", "acme"} {
				expect(t, h, name, "/", tt.header+": "+name)
			}
		})
	}
}

func TestAnonymousPageWithItsTenantInTheURLStaysCached(t *testing.T) {
	for name, inside := range map[string]bool{"inside chi": true, "around chi": false} {
		t.Run(name, func(t *testing.T) {
			c, tenant := cachetest.New(t, cache.Config{}), keyspace.NewDimension("tenant", nil)
			owner, m, r := owners(c, tenant, true), pagesOn(c, httpcache.Options{}), chi.NewRouter()
			h := m.Handler(r)
			if inside {
				r.Use(m.Handler)
				h = r
			}
			r.Get("/{tenant}", func(w http.ResponseWriter, r *http.Request) {
				io.WriteString(w, must(owner.Get(tenant.With(r.Context(), chi.URLParam(r, "tenant")), 1)))
			})
			for _, name := range []string{"acme", "bolt"} {
				expect(t, h, name, "/"+name, "Origin: https://shop.test", "Accept-Language: de")
				expectHit(t, expect(t, h, name, "/"+name, "Origin: https://shop.test", "Accept-Language: de"))
			}
		})
	}
}

func TestABinderLeavesTheVerifiedTenant(t *testing.T) {
	tenant := keyspace.NewDimension("tenant", nil)
	for name, binder := range map[string]func(http.Handler) http.Handler{
		"path": httpcache.BindPathValue(tenant, "tenant"), "query": httpcache.BindQuery(tenant, "tenant"),
		"header": httpcache.BindHeader(tenant, "X-Tenant"), "cookie": httpcache.BindCookie(tenant, "tenant"),
	} {
		t.Run(name, func(t *testing.T) {
			c := cachetest.New(t, cache.Config{})
			owner, r := owners(c, tenant, true), chi.NewRouter()
			m := pagesOn(c, httpcache.Options{Public: true, Scope: []*keyspace.Dimension{tenant}})
			r.With(authenticate(tenant), binder, m.Handler).Get("/{tenant}", func(w http.ResponseWriter, r *http.Request) {
				io.WriteString(w, must(owner.Get(r.Context(), 1)))
			})
			for _, name := range []string{"bolt", "acme"} {
				expect(t, r, name, "/bolt?tenant=bolt", "Authorization: "+name, "X-Tenant: bolt", "Cookie: tenant=bolt")
			}
		})
	}
}

func TestGinsOwnContextCarriesThePagesDependencies(t *testing.T) {
	c, tenant := cachetest.New(t, cache.Config{}), keyspace.NewDimension("tenant", nil)
	loads := 0
	counter := must(cache.Define(c, cache.Spec[int, int]{
		Name: "counter", TTL: time.Hour, Scope: []*keyspace.Dimension{tenant},
		Load: func(context.Context, int) (int, error) { loads++; return loads, nil },
	}))
	g := ginRouter(nil)
	g.GET("/", func(c *gin.Context) { c.String(http.StatusOK, fmt.Sprint(must(counter.Get(c, 1)))) })
	h := authenticate(tenant)(pagesOn(c, httpcache.Options{Public: true, Scope: []*keyspace.Dimension{tenant}}).Handler(g))
	expect(t, h, "1", "/", "Authorization: acme")
	expectHit(t, expect(t, h, "1", "/", "Authorization: acme"))
	if err := counter.Invalidate(tenant.With(t.Context(), "acme"), 1); err != nil {
		t.Fatal(err)
	}
	expect(t, h, "2", "/", "Authorization: acme")
}

// describing is a log handler that adds the request's id and user to each record.
type describing struct{ slog.Handler }

func (h describing) Handle(ctx context.Context, r slog.Record) error {
	r.Add("request", middleware.GetReqID(ctx), "user", userOf(ctx))
	return h.Handler.Handle(ctx, r)
}

func TestObservedHandlersStayCachedForManyUsers(t *testing.T) {
	type slogKey struct{}
	type zapKey struct{}
	traces := sdktrace.NewTracerProvider()
	otel := []otelhttp.Option{otelhttp.WithTracerProvider(traces), otelhttp.WithPropagators(propagation.TraceContext{})}
	loggers := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx := context.WithValue(r.Context(), slogKey{}, slog.New(describing{slog.NewTextHandler(io.Discard, nil)}))
			ctx = zerolog.New(io.Discard).WithContext(context.WithValue(ctx, zapKey{}, zap.NewNop()))
			pprof.Do(ctx, pprof.Labels("route", "/"), func(ctx context.Context) { next.ServeHTTP(w, r.WithContext(ctx)) })
		})
	}
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, "rate") }))
	defer api.Close()
	c := cachetest.New(t, cache.Config{})
	caching := func(name string, next http.RoundTripper) http.RoundTripper {
		return must(httpcache.NewTransport(c, next, httpcache.Options{Name: name, TTL: time.Minute}))
	}
	outside := &http.Client{Transport: otelhttp.NewTransport(caching("a", api.Client().Transport), otel...)}
	inside := &http.Client{Transport: caching("b", otelhttp.NewTransport(api.Client().Transport, otel...))}

	r := chi.NewRouter()
	r.Use(otelhttp.NewMiddleware("shop", otel...), middleware.RequestID, loggers, authenticate())
	r.Use(pagesOn(c, httpcache.Options{Public: true}).Handler)
	r.Get("/items/{id}", func(w http.ResponseWriter, r *http.Request) {
		ctx, span := traces.Tracer("shop").Start(r.Context(), "render")
		defer span.End()
		ctx.Value(slogKey{}).(*slog.Logger).InfoContext(ctx, "rendering", "id", middleware.GetReqID(ctx))
		ctx.Value(zapKey{}).(*zap.Logger).Info("rendering")
		zerolog.Ctx(ctx).Info().Msg("rendering")
		pprof.Do(ctx, pprof.Labels("step", "rates"), func(ctx context.Context) {
			fmt.Fprint(w, chi.URLParam(r, "id"), call(ctx, outside, api.URL), call(ctx, inside, api.URL))
		})
	})
	expect(t, r, "7raterate", "/items/7", "Authorization: ann")
	for i := range 50 {
		expectHit(t, expect(t, r, "7raterate", "/items/7", fmt.Sprint("Authorization: ", i), fmt.Sprint("Cookie: sid=", i),
			fmt.Sprintf("Traceparent: 00-%032x-%016x-01", i+1, i+1)))
	}
}

func TestTheNextTransportTakesItsAccountFromTheContext(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, "for "+r.URL.Query().Get("appid"))
	}))
	defer api.Close()
	next := roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if name, ok := r.Context().Value(userKey{}).(string); ok {
			r = r.Clone(r.Context())
			r.URL.RawQuery = "appid=" + name
		}
		return api.Client().Transport.RoundTrip(r)
	})
	opts := httpcache.Options{Name: "api", TTL: time.Minute}
	client := &http.Client{Transport: must(httpcache.NewTransport(cachetest.New(t, cache.Config{}), next, opts))}
	for _, name := range []string{"", "ann", "bob", ""} {
		ctx := t.Context()
		if name != "" {
			ctx = context.WithValue(ctx, userKey{}, name)
		}
		if got := call(ctx, client, api.URL); got != "for "+name {
			t.Errorf("%q got %q", name, got)
		}
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
