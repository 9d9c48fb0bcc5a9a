package row

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

func propagation(t testserver.TB, size Size) []Finding {
	ours, aside := freshAfter(t, contender.Lamina, size), freshAfter(t, contender.Aside, size)
	describe := func(nanos []float64) string {
		return "p50 " + Duration(quantile(nanos, .5)) + ", p99 " + Duration(quantile(nanos, .99))
	}
	return []Finding{{
		Title: "Invalidation to a fresh read on another instance", Lamina: describe(ours), Beside: "rueidisaside " + describe(aside),
		Target: "p99 under 5 ms", Holds: quantile(ours, .99) < float64(5*time.Millisecond),
	}}
}

// freshAfter times from the start of one instance's invalidation until another, which holds the
// record locally and keeps reading it, returns the new revision.
func freshAfter(t testserver.TB, kind contender.Kind, size Size) (nanos []float64) {
	var revision atomic.Int64
	load := func(context.Context, int64) (int64, error) { return revision.Load(), nil }
	opts := contender.Options{Addr: testserver.Redis(t).Addr()}
	writer, reader := contender.Open(t, kind, opts, load), contender.Open(t, kind, opts, load)
	ctx := writer.Bind(context.Background(), "42", "en")
	get := func() int64 {
		got, err := reader.Get(ctx, firstID)
		must(t, err)
		return got
	}
	for range size.Keys / 10 {
		get()
		get()
		want, start := revision.Add(1), time.Now()
		must(t, writer.Invalidate(ctx, firstID))
		for get() != want {
			if time.Since(start) > time.Minute {
				t.Fatalf("%s still served the old revision after a minute", kind)
			}
			time.Sleep(20 * time.Microsecond) // spinning would keep Go from polling the network, and Redis from its core
		}
		nanos = append(nanos, float64(time.Since(start)))
	}
	return nanos
}

func survival(t testserver.TB, size Size) []Finding {
	opts := contender.Options{Addr: testserver.Redis(t).Addr(), LocalBytes: 256 << 20}
	c, other := open(t, contender.Lamina, opts), open(t, contender.Lamina, opts)
	hot, others := span(0, size.Keys), span(size.Keys, 10*size.Keys)
	survivors := func(what string) Finding {
		before := c.Reads().L1
		readOnce(t, c, hot)
		percent := 100 * float64(c.Reads().L1-before) / float64(len(hot))
		return Finding{
			Title:  fmt.Sprintf("Other L1 entries that survive %d %s", len(others), what),
			Lamina: fmt.Sprintf("%.2f%%", percent), Target: "99%", Holds: percent >= 99,
		}
	}
	readOnce(t, c, hot)
	readOnce(t, c, others)
	afterFills := survivors("fills")

	var last request
	for requests := range slices.Chunk(newAudience(c.Bind).requests(others), batch) {
		var ids []int64
		for _, last = range requests {
			ids = append(ids, last.id)
		}
		must(t, other.Entity.Invalidate(last.ctx, ids...))
	}
	await(t, "the last push", func() bool {
		_, ok, err := c.Entity.Peek(last.ctx, last.id)
		must(t, err)
		return !ok
	})
	return []Finding{afterFills, survivors("invalidations")}
}

func dropTenant(t testserver.TB, size Size) []Finding {
	few, many := size.Keys/10, size.Keys*size.Keys/100
	small, large := newTenant(t, few), newTenant(t, many)
	var smalls, larges []float64
	for range 5 * size.Rounds { // each goes first as often as the other
		smalls, larges = append(smalls, small.drop(t)), append(larges, large.drop(t))
		larges, smalls = append(larges, large.drop(t)), append(smalls, small.drop(t))
	}
	a, b := quantile(smalls, .5), quantile(larges, .5)
	small.verify(t)
	large.verify(t)
	return []Finding{{
		Title:  fmt.Sprintf("Drop a tenant of %d, and of %d entries", few, many),
		Lamina: Duration(a) + " and " + Duration(b),
		Beside: "SCAN + UNLINK " + Duration(scanUnlink(t, few)) + " and " + Duration(scanUnlink(t, many)),
		Target: "the larger at most 1.5× as long", Holds: b <= 1.5*a,
	}}
}

// A tenant has entries in a Redis of its own.
type tenant struct {
	ctx        context.Context
	server     *testserver.RedisServer
	cache      *cache.Cache
	products   *cache.Entity[int64, contender.Product]
	generation string
}

const (
	droppedTenant     = "42"
	droppedGeneration = "catalog:gen:scope:tenant=" + droppedTenant
)

func newTenant(t testserver.TB, entries int) *tenant {
	n := &tenant{ctx: contender.BindDimensions(context.Background(), droppedTenant, "en"), server: testserver.Redis(t)}
	n.cache = newCache(t, contender.Options{Addr: n.server.Addr()})
	var err error
	n.products, err = cache.Define(n.cache, cache.Spec[int64, contender.Product]{
		Name: "product", TTL: contender.TTL, Scope: []*keyspace.Dimension{contender.Tenant},
		LoadMany: func(ctx context.Context, ids []int64) (_ map[int64]contender.Product, err error) {
			products := make(map[int64]contender.Product, len(ids))
			for _, id := range ids {
				products[id], err = contender.LoadProduct(ctx, id)
				if err != nil {
					return nil, err
				}
			}
			return products, nil
		},
	})
	must(t, err)
	report, err := n.products.Warm(n.ctx, func(yield func(int64) bool) {
		for id := int64(0); id < int64(entries) && yield(id); {
			id++
		}
	}, nil)
	must(t, err)
	if report.Loaded != entries {
		t.Fatalf("stored %d of the tenant's %d entries", report.Loaded, entries)
	}
	n.generation = n.server.Do("GET", droppedGeneration).Text
	return n
}

// drop times an invalidation. Putting the generation back first revives the entries in Redis, so
// that every drop is of a full tenant.
func (n *tenant) drop(t testserver.TB) float64 {
	n.server.Do("SET", droppedGeneration, n.generation, "EX", "3600")
	start := time.Now()
	must(t, n.cache.InvalidateScope(n.ctx, contender.Tenant, droppedTenant))
	return float64(time.Since(start))
}

// verify checks that a revived entry is there before a drop, and gone after it.
func (n *tenant) verify(t testserver.TB) {
	n.server.Do("SET", droppedGeneration, n.generation, "EX", "3600")
	for _, want := range []bool{true, false} {
		_, found, err := n.products.Peek(n.ctx, 0)
		must(t, err)
		if found != want {
			t.Fatalf("around a drop, Peek found an entry: %t, want %t", found, want)
		}
		n.drop(t)
	}
	n.server.Stop()
}

// scanUnlink times the usual way to drop a tenant, in its best case: a Redis with no other keys.
func scanUnlink(t testserver.TB, entries int) float64 {
	server, ctx := testserver.Redis(t), context.Background()
	defer server.Stop()
	server.Do("DEBUG", "POPULATE", strconv.Itoa(entries), "catalog:product:"+droppedTenant, "250")
	c := goredis.NewClient(&goredis.Options{Addr: server.Addr()})
	defer c.Close()
	must(t, c.Ping(ctx).Err())
	start := time.Now()
	for cursor, more := uint64(0), true; more; more = cursor != 0 {
		keys, next, err := c.Scan(ctx, cursor, "catalog:product:"+droppedTenant+":*", 1000).Result()
		must(t, err)
		cursor = next
		if len(keys) > 0 {
			must(t, c.Unlink(ctx, keys...).Err())
		}
	}
	took := time.Since(start)
	if left := server.Do("DBSIZE").Int; left != 0 {
		t.Fatalf("SCAN + UNLINK left %d keys", left)
	}
	return float64(took)
}
