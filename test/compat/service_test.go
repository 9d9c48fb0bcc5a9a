package compat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/grpccache"
	"github.com/lamina/lamina/middleware/httpcache"
)

// The fixtures were written by the service in this file. It may grow, but what is here must stay as it is.

type product struct {
	Name    string
	Cents   int64
	Tags    []string
	Stock   map[string]uint16
	Updated time.Time
	Origin  *netip.Addr
}

type sku struct {
	Maker  string
	Number int
}

const (
	pageURL     = "https://shop.example/products/915?ref=a"
	checkMethod = "/grpc.health.v1.Health/Check"
)

var (
	tenant = keyspace.NewDimension("tenant", nil)
	locale = keyspace.NewDimension("locale", nil)
	user   = keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true, Secret: true})
	scope  = []*keyspace.Dimension{tenant}
)

// A service has one entry of each kind that can be stored.
type service struct {
	ctx      context.Context
	cache    *cache.Cache
	products *cache.Entity[int, product]
	pages    *httpcache.Middleware
	methods  *grpccache.Interceptors

	reads  map[string]func() (string, error) // each gives its entry as text
	loaded []string
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// entry defines an entity whose loader is load, and a read of one id.
func entry[K comparable, V any](s *service, spec cache.Spec[K, V], id K, load func(context.Context) (V, error)) *cache.Entity[K, V] {
	spec.TTL = time.Hour
	spec.Load = func(ctx context.Context, _ K) (V, error) {
		s.loaded = append(s.loaded, spec.Name)
		return load(ctx)
	}
	e := must(cache.Define(s.cache, spec))
	s.reads[spec.Name] = func() (string, error) {
		v, err := e.Get(s.ctx, id)
		if errors.Is(err, cache.ErrNotFound) {
			return "not found", nil
		}
		return string(must(json.Marshal(v))), err
	}
	return e
}

func is[V any](v V) func(context.Context) (V, error) {
	return func(context.Context) (V, error) { return v, nil }
}

func newService(t *testing.T, config cache.Config) *service {
	config.Service = "shop"
	s := &service{
		ctx:   user.With(locale.With(tenant.With(t.Context(), "42"), "de"), "hunter2"),
		cache: must(cache.New(config)),
		reads: make(map[string]func() (string, error)),
	}
	t.Cleanup(func() { _ = s.cache.Close() })

	origin := netip.MustParseAddr("192.0.2.1")
	s.products = entry(s, cache.Spec[int, product]{Name: "product", Version: 2, Scope: scope, Vary: []*keyspace.Dimension{locale}}, 915, is(product{
		"Wasserkocher", 1200, []string{"steel"}, map[string]uint16{"north": 3}, time.Date(1999, 12, 31, 0, 30, 0, 0, time.FixedZone("", 3600)), &origin,
	}))
	entry(s, cache.Spec[struct{}, string]{Name: "category", Scope: scope, Vary: []*keyspace.Dimension{locale}}, struct{}{}, func(ctx context.Context) (string, error) {
		cache.Tag(ctx, "summer sale")
		p, err := s.products.Get(ctx, 915)
		return "Küche: " + p.Name, err
	})
	entry(s, cache.Spec[sku, map[string]int]{Name: "json", Codec: codec.JSON{}}, sku{"a:b", 7}, is(map[string]int{"n": 100}))
	entry(s, cache.Spec[bool, *durationpb.Duration]{Name: "protobuf", Codec: codec.Protobuf{}, AlwaysCheck: true}, true, is(durationpb.New(time.Minute)))
	entry(s, cache.Spec[string, string]{Name: "compressed", Codec: codec.Raw{}, Scope: []*keyspace.Dimension{user}}, strings.Repeat("long id ", 20), is(strings.Repeat("lamina ", 200)))
	entry(s, cache.Spec[int, int]{Name: "absent", NotFoundTTL: time.Hour}, -1, func(context.Context) (int, error) { return 0, cache.ErrNotFound })

	s.pages = must(httpcache.New(s.cache, httpcache.Options{Name: "http", TTL: time.Hour, Scope: scope, Vary: []*keyspace.Dimension{locale}}))
	handler := s.pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.loaded = append(s.loaded, "http")
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprint(w, must(s.products.Get(r.Context(), 915)).Name)
	}))
	s.reads["http"] = func() (string, error) {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(s.ctx, http.MethodGet, pageURL, nil)
		r.RequestURI, r.URL.Scheme, r.URL.Host = r.URL.RequestURI(), "", "" // as a server receives it
		handler.ServeHTTP(w, r)
		return fmt.Sprint(w.Code, " ", w.Header().Get("Content-Type"), " ", w.Body), nil
	}

	s.methods = must(grpccache.New(s.cache, grpccache.Options{Methods: map[string]grpccache.Method{checkMethod: {TTL: time.Hour, Public: true, Scope: scope}}}))
	s.reads["grpc"] = func() (string, error) {
		reply, err := s.methods.UnaryServer()(s.ctx, checkRequest(), &grpc.UnaryServerInfo{FullMethod: checkMethod}, func(context.Context, any) (any, error) {
			s.loaded = append(s.loaded, "grpc")
			return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_SERVING}, nil
		})
		response, _ := reply.(*grpc_health_v1.HealthCheckResponse)
		return response.GetStatus().String(), err
	}
	return s
}

func checkRequest() *grpc_health_v1.HealthCheckRequest {
	return &grpc_health_v1.HealthCheckRequest{Service: "shop"}
}
