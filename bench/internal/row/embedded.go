package row

import (
	"context"
	"runtime"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

var (
	missRace      = besideOtter("Miss", "Miss with no backend, L1 full", 0.3, misses)
	churnRace     = besideOtter("Churn", "No backend, one invalidation in 20 calls", 0.4, invalidations)
	localManyRace = besideOtter("L1Many", "GetMany of 100 L1 hits", 1.5, localBatches)
)

func besideOtter(id, title string, target float64, start func(testserver.TB, Size, *client) Runner) Race {
	entrant := func(kind contender.Kind, target float64) Entrant {
		return Entrant{Name: string(kind), Target: target, Start: func(t testserver.TB, size Size) Runner {
			return start(t, size, open(t, kind, size.options(contender.Options{})))
		}}
	}
	return Race{ID: id, Title: title, Entrants: []Entrant{entrant(contender.Lamina, 0), entrant(contender.Otter, target)}}
}

// misses reads keys that have never been read, after ten times the hot keys have filled the cache.
func misses(t testserver.TB, size Size, c *client) Runner {
	callers, next := newAudience(c.Bind), 10*size.Keys
	readOnce(t, c, span(0, next))
	return Runner{Limit: size.Keys, Turn: func() (func(int) error, func(int)) {
		requests := callers.requests(span(next, size.Keys))
		next += size.Keys
		return func(n int) error { return read(c, requests, runtime.GOMAXPROCS(0), n) }, witness(t, c, nil, inLoader)
	}}
}

// invalidations goes round the hot keys, and invalidates where every twentieth read would be.
func invalidations(t testserver.TB, size Size, c *client) Runner {
	const period = 20
	readOnce(t, c, warmOrder(size))
	requests := newAudience(c.Bind).requests(shuffled(size.Keys))
	run := func(n int) error {
		return share(runtime.GOMAXPROCS(0), n/period, func(first, n int) error {
			for i := first; i < first+n; i++ {
				run := requests[i*period%len(requests):][:period]
				if err := c.Invalidate(run[0].ctx, run[0].id); err != nil {
					return err
				}
				if err := readInTurn(c, run, 0, period-1); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return Runner{Limit: size.Keys, Turn: func() (func(int) error, func(int)) {
		before := c.Loads()
		return run, func(n int) {
			if loads := c.Loads() - before; loads != int64(n/period) {
				t.Fatalf("%d invalidations made %d loads", n/period, loads)
			}
		}
	}}
}

// localBatches has one batch as its operation.
func localBatches(t testserver.TB, size Size, c *client) Runner {
	for range warmReads {
		readOnce(t, c, warmOrder(size))
	}
	callers, order := newAudience(c.Bind), shuffled(size.Keys/batch)
	within := shuffled(batch)
	run := func(n int) error {
		return share(runtime.GOMAXPROCS(0), n, func(first, n int) (err error) {
			ids := make([]int64, batch)
			for i := first; i < first+n && err == nil; i++ {
				r := callers.request(order[i%len(order)] * batch)
				for j := range ids {
					ids[j] = r.id + int64(within[j])
				}
				err = getMany(r.ctx, c, ids)
			}
			return err
		})
	}
	return Runner{Turn: func() (func(int) error, func(int)) {
		check := witness(t, c, nil, inL1)
		return run, func(n int) { check(n * batch) }
	}}
}

func getMany(ctx context.Context, c *client, ids []int64) error {
	found := 0
	err := c.GetMany(ctx, ids, func(id int64, p *contender.Product) {
		if p.ID == id {
			found++
		}
	})
	if err == nil && found != len(ids) {
		return errWrongProduct
	}
	return err
}
