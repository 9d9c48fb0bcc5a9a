// Package contender puts lamina and its peers behind one small interface, each doing the same
// job: take tenant and locale from the context, build a key, and return the record, loading it on
// a miss.
package contender

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

// A Kind names a cache library.
type Kind string

// The libraries compared.
const (
	Lamina  Kind = "lamina"
	Otter   Kind = "otter"
	Sturdyc Kind = "sturdyc"
	GoRedis Kind = "go-redis/cache"
	Aside   Kind = "rueidisaside"
	ByHand  Kind = "gomemcache"
)

// A Topology is a kind of shared tier.
type Topology int

// The topologies.
const (
	Standalone Topology = iota // one Redis
	Cluster
	Memcached
)

// TTL is the life of every entry: long enough that none expires during a row.
const TTL = time.Hour

// capacity is the size of each local tier that counts entries. The hot keys fit with room to spare.
func (o Options) capacity() int {
	if o.Large {
		return 500
	}
	return 50_000
}

// Options vary a contender. A library that lacks an option ignores it.
type Options struct {
	Addr       string // of the shared tier; "" keeps lamina and sturdyc in the process
	Topology   Topology
	Large      bool  // the values are of LargeBytes
	Copied     bool  // lamina gives each caller its own copy
	Metrics    bool  // lamina reports to an OpenTelemetry SDK, and otter counts statistics
	LocalBytes int64 // lamina's budget; 0 is its default
	Tagged     bool  // lamina's entity has two Spec.Tags, as one that a database watcher invalidates does
	Verified   bool  // lamina verifies a thousandth of its hits, and has a status page
	Encrypted  bool  // lamina encrypts what it stores in Redis
	Impatient  bool  // lamina keeps its default BackendTimeout, and go-redis gets the same; otherwise both wait for seconds
}

// A Loader reads one record from the source.
type Loader[V any] func(ctx context.Context, id int64) (V, error)

// A Client is one instance of a cache.
type Client[V any] struct {
	// Bind returns a context that carries a tenant and a locale, in the way usual for the library.
	Bind       func(ctx context.Context, tenant, locale string) context.Context
	Get        func(ctx context.Context, id int64) (V, error)
	Invalidate func(ctx context.Context, id int64) error
	Close      func()

	// GetMany visits what a batch read found. It is set for lamina and otter.
	GetMany func(ctx context.Context, ids []int64, visit func(id int64, v *V)) error

	// Cache and Entity are set for lamina only.
	Cache  *cache.Cache
	Entity *cache.Entity[int64, V]

	loads atomic.Int64
}

// Loads returns how often the client has called its loader.
func (c *Client[V]) Loads() int64 { return c.loads.Load() }

// Open starts an instance, which closes when t ends if not before.
func Open[V any](t testserver.TB, kind Kind, opts Options, load Loader[V]) *Client[V] {
	t.Helper()
	c := &Client[V]{Bind: BindValues, Close: func() {}}
	counted := func(ctx context.Context, id int64) (V, error) {
		c.loads.Add(1)
		return load(ctx, id)
	}
	open := map[Kind]func(*Client[V], Options, Loader[V]) error{
		Lamina: openLamina[V], Otter: openOtter[V], Sturdyc: openSturdyc[V], GoRedis: openGoRedis[V], Aside: openAside[V],
		ByHand: openByHand[V],
	}[kind]
	if err := open(c, opts, counted); err != nil {
		t.Fatalf("opening %s: %v", kind, err)
	}
	c.Close = sync.OnceFunc(c.Close) // which also lets go of the instance
	t.Cleanup(c.Close)
	return c
}

type (
	tenantKey struct{}
	localeKey struct{}
)

// BindValues is the peers' [Client.Bind]: two plain context values.
func BindValues(ctx context.Context, tenant, locale string) context.Context {
	return context.WithValue(context.WithValue(ctx, tenantKey{}, tenant), localeKey{}, locale)
}

// Values reads what BindValues set.
func Values(ctx context.Context) (tenant, locale string) {
	return ctx.Value(tenantKey{}).(string), ctx.Value(localeKey{}).(string)
}

// Key is the key of the peers that need a string. It concatenates, which is quicker than the usual
// fmt.Sprintf, and escapes nothing.
func Key(ctx context.Context, id int64) string {
	tenant, locale := Values(ctx)
	var digits [20]byte
	return "catalog:product:" + tenant + ":" + string(strconv.AppendInt(digits[:0], id, 10)) + ":" + locale
}
