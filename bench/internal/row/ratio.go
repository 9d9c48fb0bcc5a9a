package row

import (
	"container/list"
	"context"
	"fmt"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/maypok86/otter/v2"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/testserver"
)

func hitRatio(t testserver.TB, size Size) []Finding {
	keys, reads := 10*size.Keys, 25*size.Keys
	steady := zipf(keys, reads)
	shifting := make([]int, reads)
	for i, key := range steady { // five phases, with no key in common
		shifting[i] = key + i/(reads/5)*keys
	}
	entries := size.Keys / 2
	var findings []Finding
	for i, trace := range [][]int{steady, shifting} {
		ours, held := laminaHits(t, entries, trace)
		bare := ristrettoHits(t, held, trace)
		findings = append(findings, Finding{
			Title:  "L1 hit ratio, " + []string{"Zipf", "shifting hot set"}[i],
			Lamina: fmt.Sprintf("%.1f%%", ours),
			Beside: fmt.Sprintf("LRU %.1f%%, ristretto %.1f%%, otter %.1f%%", lruHits(held, trace), bare, otterHits(t, held, trace)),
			Target: "within 2 points of ristretto", Holds: ours >= bare-2,
		})
	}
	return findings
}

func percent(hits, reads int) float64 { return 100 * float64(hits) / float64(reads) }

// laminaHits replays a trace with room for about so many entries. The budget is in bytes, so it also
// returns the most entries that the cache held, which is the room that its peers get.
func laminaHits(t testserver.TB, entries int, trace []int) (ratio float64, held int) {
	const valueBytes = 16 << 10 // so that an entry's other costs hardly count
	c, err := contender.NewCache(contender.Options{LocalBytes: int64(entries) * (valueBytes + 512)})
	must(t, err)
	defer c.Close()
	values, err := cache.Define(c, cache.Spec[int, bool]{
		Name: "value", TTL: contender.TTL, LocalOnly: true, Size: func(bool) int { return valueBytes },
		Load: func(context.Context, int) (bool, error) { return true, nil },
	})
	must(t, err)
	for i, key := range trace {
		_, err := values.Get(context.Background(), key)
		must(t, err)
		if i%101 == 100 {
			held = max(held, localEntries(c))
		}
	}
	if c.Stats().LocalBytes < int64(entries)*valueBytes/2 {
		held = entries // it never filled up
	}
	return percent(int(c.Stats().Entities["value"].Reads.L1), len(trace)), held
}

func lruHits(entries int, trace []int) float64 {
	order, places, hits := list.New(), map[int]*list.Element{}, 0
	for _, key := range trace {
		if place := places[key]; place != nil {
			hits++
			order.MoveToFront(place)
		} else if places[key] = order.PushFront(key); order.Len() > entries {
			delete(places, order.Remove(order.Back()).(int))
		}
	}
	return percent(hits, len(trace))
}

// ristrettoHits has the ten counters an entry that ristretto advises, and waits for each Set.
func ristrettoHits(t testserver.TB, entries int, trace []int) float64 {
	c, err := ristretto.NewCache(&ristretto.Config[string, bool]{
		NumCounters: 10 * int64(entries), MaxCost: int64(entries), BufferItems: 64, IgnoreInternalCost: true,
	})
	must(t, err)
	defer c.Close()
	hits := 0
	for _, r := range newAudience(contender.BindValues).requests(trace) {
		key := contender.Key(r.ctx, r.id)
		if _, ok := c.Get(key); ok {
			hits++
		} else {
			c.Set(key, true, 1)
			c.Wait()
		}
	}
	return percent(hits, len(trace))
}

// otterHits evicts on the caller's goroutine, so that the cache never runs over its size.
func otterHits(t testserver.TB, entries int, trace []int) float64 {
	c, err := otter.New(&otter.Options[int, bool]{MaximumSize: entries, Executor: func(f func()) { f() }})
	must(t, err)
	hits := 0
	for _, key := range trace {
		if _, ok := c.GetIfPresent(key); ok {
			hits++
		} else {
			c.Set(key, true)
		}
	}
	return percent(hits, len(trace))
}

// localEntries returns how many entries of the entity "value" c holds.
func localEntries(c *cache.Cache) int {
	return int(instance.Of(c).Metrics.Snapshot().Entities["value"].LocalEntries)
}
