package contender

import (
	"context"
	"errors"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	rediscache "github.com/go-redis/cache/v9"
	"github.com/maypok86/otter/v2"
	"github.com/maypok86/otter/v2/stats"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidisaside"
	"github.com/viccon/sturdyc"
	"github.com/vmihailenco/msgpack/v5"
)

// Goroutines is how many callers a row with Redis has.
const Goroutines = 64

type otterKey struct {
	tenant, locale string
	id             int64
}

// openOtter uses a struct key and the loading Get, with a size bound and a TTL.
func openOtter[V any](c *Client[V], opts Options, load Loader[V]) error {
	o := &otter.Options[otterKey, V]{MaximumSize: opts.capacity(), ExpiryCalculator: otter.ExpiryWriting[otterKey, V](TTL)}
	if opts.Metrics {
		o.StatsRecorder = stats.NewCounter()
	}
	store, err := otter.New(o)
	if err != nil {
		return err
	}
	var loader otter.Loader[otterKey, V] = otter.LoaderFunc[otterKey, V](func(ctx context.Context, k otterKey) (V, error) {
		return load(ctx, k.id)
	})
	c.Get = func(ctx context.Context, id int64) (V, error) {
		tenant, locale := Values(ctx)
		return store.Get(ctx, otterKey{tenant, locale, id}, loader)
	}
	c.Invalidate = func(ctx context.Context, id int64) error {
		tenant, locale := Values(ctx)
		store.Invalidate(otterKey{tenant, locale, id})
		return nil
	}
	bulk := otter.BulkLoaderFunc[otterKey, V](func(context.Context, []otterKey) (map[otterKey]V, error) {
		return nil, errors.New("a batch should have been all hits")
	})
	c.GetMany = func(ctx context.Context, ids []int64, visit func(int64, *V)) error {
		tenant, locale := Values(ctx)
		keys := make([]otterKey, len(ids))
		for i, id := range ids {
			keys[i] = otterKey{tenant, locale, id}
		}
		found, err := store.BulkGet(ctx, keys, bulk)
		var v V
		for i, key := range keys {
			v = found[key]
			visit(ids[i], &v)
		}
		return err
	}
	c.Close = func() { store.StopAllGoroutines() }
	return nil
}

// openSturdyc takes the shards and eviction percentage of its README. Its background sweep is
// off, because nothing can stop it and it would run on into the other contenders' rounds.
func openSturdyc[V any](c *Client[V], opts Options, load Loader[V]) error {
	options := []sturdyc.Option{sturdyc.WithNoContinuousEvictions()}
	var shared goredis.UniversalClient
	if opts.Addr != "" {
		shared = newGoRedis(opts)
		options = append(options, sturdyc.WithDistributedStorage(sturdycStorage{shared}))
		c.Close = func() { _ = shared.Close() }
	}
	store := sturdyc.New[V](opts.capacity(), 10, TTL, 10, options...)
	c.Get = func(ctx context.Context, id int64) (V, error) {
		return store.GetOrFetch(ctx, Key(ctx, id), func(ctx context.Context) (V, error) { return load(ctx, id) })
	}
	// sturdyc's Delete is local, so the application deletes from Redis itself.
	c.Invalidate = func(ctx context.Context, id int64) (err error) {
		key := Key(ctx, id)
		if shared != nil {
			err = shared.Del(ctx, key).Err()
		}
		store.Delete(key)
		return err
	}
	return nil
}

// sturdycStorage is the adapter that sturdyc asks its users to write. It has no way to return an error.
type sturdycStorage struct{ client goredis.UniversalClient }

func (s sturdycStorage) Get(ctx context.Context, key string) ([]byte, bool) {
	value, err := s.client.Get(ctx, key).Bytes()
	return value, err == nil
}

func (s sturdycStorage) Set(ctx context.Context, key string, value []byte) {
	s.client.Set(ctx, key, value, TTL)
}

func (s sturdycStorage) GetBatch(ctx context.Context, keys []string) map[string][]byte {
	found := make(map[string][]byte)
	for i, value := range s.client.MGet(ctx, keys...).Val() {
		if text, ok := value.(string); ok {
			found[keys[i]] = []byte(text)
		}
	}
	return found
}

func (s sturdycStorage) SetBatch(ctx context.Context, records map[string][]byte) {
	pipe := s.client.Pipeline()
	for key, value := range records {
		pipe.Set(ctx, key, value, TTL)
	}
	_, _ = pipe.Exec(ctx)
}

// newGoRedis has a connection for each caller, so that none waits for the pool.
func newGoRedis(opts Options) goredis.UniversalClient {
	if opts.Topology == Cluster {
		return goredis.NewClusterClient(&goredis.ClusterOptions{Addrs: []string{opts.Addr}, PoolSize: Goroutines})
	}
	o := &goredis.Options{Addr: opts.Addr, PoolSize: Goroutines}
	if opts.Impatient {
		o.ReadTimeout, o.MaxRetries = 250*time.Millisecond, -1
	}
	return goredis.NewClient(o)
}

// openGoRedis uses Once, with the TinyLFU local cache of its README.
func openGoRedis[V any](c *Client[V], opts Options, load Loader[V]) error {
	client := newGoRedis(opts)
	store := rediscache.New(&rediscache.Options{Redis: client, LocalCache: rediscache.NewTinyLFU(opts.capacity(), TTL)})
	c.Get = func(ctx context.Context, id int64) (v V, err error) {
		err = store.Once(&rediscache.Item{
			Ctx: ctx, Key: Key(ctx, id), Value: &v, TTL: TTL,
			Do: func(*rediscache.Item) (any, error) { return load(ctx, id) },
		})
		return v, err
	}
	c.Invalidate = func(ctx context.Context, id int64) error { return store.Delete(ctx, Key(ctx, id)) }
	c.Close = func() { _ = client.Close() }
	return nil
}

// openByHand is cache-aside on memcached, as people write it: with msgpack, and no local tier or lock.
func openByHand[V any](c *Client[V], opts Options, load Loader[V]) error {
	client := memcache.New(opts.Addr)
	client.MaxIdleConns = Goroutines
	client.Timeout = 10 * time.Second
	c.Get = func(ctx context.Context, id int64) (v V, err error) {
		key := Key(ctx, id)
		if item, err := client.Get(key); err == nil {
			err = msgpack.Unmarshal(item.Value, &v)
			return v, err
		}
		v, err = load(ctx, id)
		if err != nil {
			return v, err
		}
		data, err := msgpack.Marshal(v)
		if err != nil {
			return v, err
		}
		return v, client.Set(&memcache.Item{Key: key, Value: data, Expiration: int32(TTL.Seconds())})
	}
	c.Close = func() { _ = client.Close() }
	return nil
}

// openAside uses the typed client, with msgpack in place of its README's slower JSON.
func openAside[V any](c *Client[V], opts Options, load Loader[V]) error {
	client, err := rueidisaside.NewClient(rueidisaside.ClientOption{ClientOption: rueidis.ClientOption{InitAddress: []string{opts.Addr}}})
	if err != nil {
		return err
	}
	store := rueidisaside.NewTypedCacheAsideClient(client,
		func(v *V) (string, error) {
			b, err := msgpack.Marshal(v)
			return rueidis.BinaryString(b), err
		},
		func(s string) (*V, error) {
			v := new(V)
			return v, msgpack.Unmarshal([]byte(s), v)
		})
	c.Get = func(ctx context.Context, id int64) (zero V, _ error) {
		v, err := store.Get(ctx, TTL, Key(ctx, id), func(ctx context.Context, _ string) (*V, error) {
			v, err := load(ctx, id)
			return &v, err
		})
		if err != nil {
			return zero, err
		}
		return *v, nil
	}
	c.Invalidate = func(ctx context.Context, id int64) error { return store.Del(ctx, Key(ctx, id)) }
	c.Close = client.Close
	return nil
}
