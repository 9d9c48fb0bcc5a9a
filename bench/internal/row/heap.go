package row

import (
	"context"
	"fmt"
	"runtime"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // a sync.Pool empties in two cycles
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// A filling is what an embedded cache took for its entries.
type filling struct{ heap, charged, entries float64 }

// fillHeap reads n keys, each with a tenant and a locale, into a new cache with the given budget.
func fillHeap[V any](t testserver.TB, budget int64, n int, newLoader func(*cache.Cache) contender.Loader[V]) filling {
	c, err := contender.NewCache(contender.Options{LocalBytes: budget})
	must(t, err)
	defer c.Close()
	values, callers := define(t, c, "value", newLoader(c)), newAudience(contender.BindDimensions)
	before := liveHeap()
	for key := range n {
		r := callers.request(key)
		_, err := values.Get(r.ctx, r.id)
		must(t, err)
	}
	return filling{liveHeap() - before, float64(c.Stats().LocalBytes), float64(localEntries(c))}
}

func define[V any](t testserver.TB, c *cache.Cache, name string, load contender.Loader[V]) *cache.Entity[int64, V] {
	e, err := cache.Define(c, cache.Spec[int64, V]{
		Name: name, TTL: contender.TTL, Load: load,
		Scope: []*keyspace.Dimension{contender.Tenant}, Vary: []*keyspace.Dimension{contender.Locale},
	})
	must(t, err)
	return e
}

func loadNumber(_ context.Context, id int64) (int64, error) { return id, nil }

func heap(t testserver.TB, size Size) []Finding {
	const large, shared = 64 << 10, 500
	numbers := func(*cache.Cache) contender.Loader[int64] { return loadNumber }
	blobs := func(*cache.Cache) contender.Loader[[]byte] {
		return func(context.Context, int64) ([]byte, error) { return make([]byte, large), nil }
	}
	pages := func(c *cache.Cache) contender.Loader[int64] {
		parts := define(t, c, "part", loadNumber)
		return func(ctx context.Context, id int64) (int64, error) {
			ctx = contender.BindDimensions(ctx, "all", "en")
			for part := range int64(shared) {
				if _, err := parts.Get(ctx, part); err != nil {
					return 0, err
				}
			}
			return id, nil
		}
	}

	budget := int64(size.Keys) * 3200
	roomy, full := fillHeap(t, 10*budget, 5*size.Keys, numbers), fillHeap(t, budget, 30*size.Keys, numbers)
	entry := func(title string, f filling) Finding {
		heap, charged := f.heap/f.entries, f.charged/f.entries
		return Finding{
			Title: title, Lamina: fmt.Sprintf("%.0f B, charged %.0f B", heap, charged),
			Target: "at most 450 B, charged within 25%", Holds: heap <= 450 && charged >= 0.75*heap && charged <= 1.25*heap,
		}
	}
	whole := func(values string, f filling) Finding {
		ratio := f.heap / float64(budget)
		return Finding{
			Title: "Heap of a full L1, with " + values, Lamina: fmt.Sprintf("%.2f× LocalBytes", ratio),
			Target: "0.75 to 1.25×", Holds: ratio >= 0.75 && ratio <= 1.25,
		}
	}
	return []Finding{
		entry("Heap for an entry with an 8-byte value", roomy), entry("The same, once L1 is full", full),
		whole("8-byte values", full), whole("64 KiB values", fillHeap(t, budget, int(3*budget/large), blobs)),
		whole("pages that share 500 dependencies", fillHeap(t, budget, size.Keys, pages)),
	}
}
