package contender

import (
	"context"
	"log/slog"
	"strconv"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/lamina/lamina/backend/memcached"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/statuspage"
)

// The dimensions of lamina's keys.
var (
	Tenant = keyspace.NewDimension("tenant", nil)
	Locale = keyspace.NewDimension("locale", nil)
)

// BindDimensions is lamina's [Client.Bind].
func BindDimensions(ctx context.Context, tenant, locale string) context.Context {
	return Locale.With(Tenant.With(ctx, tenant), locale)
}

// NewCache returns a lamina cache with no entities.
func NewCache(opts Options) (*cache.Cache, error) {
	cfg := cache.Config{Service: "catalog", LocalBytes: opts.LocalBytes, Logger: slog.New(slog.DiscardHandler)}
	if !opts.Impatient {
		cfg.BackendTimeout = 10 * time.Second
	}
	if opts.Verified {
		cfg.Verify = 0.001
	}
	if opts.Encrypted {
		cfg.Encryption = &cache.Encryption{Keys: [][]byte{[]byte("a key of thirty-two bytes, here.")}}
	}
	if opts.Metrics {
		cfg.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))
	}
	var err error
	switch {
	case opts.Topology == Memcached:
		cfg.Backend, err = memcached.Open("memcached://"+opts.Addr, nil)
	case opts.Addr != "":
		cfg.Backend, err = redis.Open("redis://"+opts.Addr, nil)
	}
	if err != nil {
		return nil, err
	}
	return cache.New(cfg)
}

func openLamina[V any](c *Client[V], opts Options, load Loader[V]) error {
	instance, err := NewCache(opts)
	if err != nil {
		return err
	}
	if opts.Verified {
		if _, err := statuspage.New(instance, statuspage.Options{}); err != nil {
			return err
		}
	}
	spec := cache.Spec[int64, V]{
		Name:   "product",
		TTL:    TTL,
		Scope:  []*keyspace.Dimension{Tenant},
		Vary:   []*keyspace.Dimension{Locale},
		Load:   load,
		Shared: !opts.Copied,
	}
	if opts.Tagged {
		spec.Tags = func(_ context.Context, id int64) []string {
			return []string{"sql/products", "sql/products/id/" + strconv.FormatInt(id, 16)}
		}
	}
	products, err := cache.Define(instance, spec)
	if err != nil {
		return err
	}
	c.Cache, c.Entity = instance, products
	c.Bind = BindDimensions
	c.Get = func(ctx context.Context, id int64) (V, error) { return products.Get(ctx, id) }
	c.Invalidate = func(ctx context.Context, id int64) error { return products.Invalidate(ctx, id) }
	c.GetMany = func(ctx context.Context, ids []int64, visit func(int64, *V)) error {
		found, err := products.GetMany(ctx, ids)
		var v V
		for _, id := range ids {
			v = found[id]
			visit(id, &v)
		}
		return err
	}
	c.Close = func() { _ = instance.Close() }
	return nil
}

// Reads returns where a lamina client's reads were answered.
func (c *Client[V]) Reads() cache.Reads { return c.Cache.Stats().Entities["product"].Reads }
