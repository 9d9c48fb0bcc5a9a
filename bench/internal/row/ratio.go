package row

import (
	"fmt"

	"github.com/dgraph-io/ristretto/v2"
	"github.com/maypok86/otter/v2"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

func hitRatio(t testserver.TB, size Size) []Finding {
	keys, reads := 10*size.Keys, 25*size.Keys
	steady := zipf(keys, reads)
	shifting := make([]int, reads)
	for i, key := range steady { // five phases, with no key in common
		shifting[i] = key + i/(reads/5)*keys
	}
	entries := int64(size.Keys / 2)
	budget := entries * entryCost(t, "")
	var findings []Finding
	for i, trace := range [][]int{steady, shifting} {
		percent := func(misses int) float64 { return 100 * float64(reads-misses) / float64(reads) }
		ours, bare := percent(laminaMisses(t, budget, trace)), percent(ristrettoMisses(t, entries, trace))
		findings = append(findings, Finding{
			Title:  "L1 hit ratio, " + []string{"Zipf", "shifting hot set"}[i],
			Lamina: fmt.Sprintf("%.1f%%", ours),
			Beside: fmt.Sprintf("ristretto %.1f%%, otter %.1f%%", bare, percent(otterMisses(t, entries, trace))),
			Target: "within 2 points of ristretto", Holds: ours >= bare-2,
		})
	}
	return findings
}

func laminaMisses(t testserver.TB, budget int64, trace []int) int {
	c := open(t, contender.Lamina, contender.Options{LocalBytes: budget})
	defer c.Close()
	must(t, read(c, newAudience(c.Bind).requests(trace), 1, len(trace)))
	return len(trace) - int(c.Reads().L1)
}

// ristrettoMisses has the ten counters an entry that ristretto advises, and waits for each Set.
func ristrettoMisses(t testserver.TB, entries int64, trace []int) (misses int) {
	c, err := ristretto.NewCache(&ristretto.Config[string, bool]{
		NumCounters: 10 * entries, MaxCost: entries, BufferItems: 64, IgnoreInternalCost: true,
	})
	must(t, err)
	defer c.Close()
	for _, r := range newAudience(contender.BindValues).requests(trace) {
		key := contender.Key(r.ctx, r.id)
		if _, ok := c.Get(key); !ok {
			misses++
			c.Set(key, true, 1)
			c.Wait()
		}
	}
	return misses
}

// otterMisses evicts on the caller's goroutine, so that the cache never runs over its size.
func otterMisses(t testserver.TB, entries int64, trace []int) (misses int) {
	c, err := otter.New(&otter.Options[int, bool]{MaximumSize: int(entries), Executor: func(f func()) { f() }})
	must(t, err)
	for _, key := range trace {
		if _, ok := c.GetIfPresent(key); !ok {
			misses++
			c.Set(key, true)
		}
	}
	return misses
}
