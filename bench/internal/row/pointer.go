package row

import (
	"context"
	"runtime"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

var pointerRace = Race{
	ID: "L1Pointer", Title: "L1 hit, Shared pointer", SmallOnly: true,
	Entrants: []Entrant{pointerHits(contender.Lamina, 0), pointerHits(contender.Otter, 1.1)},
}

// pointerHits is localHits for a value that is a pointer to a product.
func pointerHits(kind contender.Kind, target float64) Entrant {
	return Entrant{Name: string(kind), Target: target, Start: func(t testserver.TB, size Size) Runner {
		var opts contender.Options
		server := serverFor(t, kind, &opts)
		c := contender.Open(t, kind, opts, func(ctx context.Context, id int64) (*contender.Product, error) {
			p, err := contender.LoadProduct(ctx, id)
			return &p, err
		})
		callers := newAudience(c.Bind)
		warm, requests := callers.requests(warmOrder(size)), callers.requests(shuffled(size.Keys))
		for range warmReads {
			must(t, readPointers(c, warm, contender.Goroutines, len(warm)))
		}
		run := func(n int) error { return readPointers(c, requests, runtime.GOMAXPROCS(0), n) }
		return Runner{Turn: func() (func(int) error, func(int)) { return run, witness(t, c, server, inL1) }}
	}}
}

// readPointers is read for pointers. One generic loop would add a call to every read.
func readPointers(c *contender.Client[*contender.Product], requests []request, workers, n int) error {
	return share(workers, n, func(first, n int) error {
		i := first % len(requests)
		for range n {
			r := &requests[i]
			if p, err := c.Get(r.ctx, r.id); err != nil {
				return err
			} else if p.ID != r.id {
				return errWrongProduct
			}
			i++
			if i == len(requests) {
				i = 0
			}
		}
		return nil
	})
}
