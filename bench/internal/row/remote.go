package row

import (
	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

var l2Race = Race{
	ID: "L2Hit", Title: "L2 hit, 64 goroutines",
	Entrants: []Entrant{
		coldReads(contender.Lamina, inL2, 0),
		coldReads(contender.GoRedis, inL2, 1.25),
		coldReads(contender.Aside, inL2, 0),
	},
}

var fillRace = Race{
	ID: "Fill", Title: "Fill, 64 goroutines",
	Entrants: []Entrant{
		coldReads(contender.Lamina, inLoader, 0),
		coldReads(contender.Aside, inLoader, 1/1.25),
		coldReads(contender.GoRedis, inLoader, 0),
	},
}

var manyRace = Race{
	ID: "GetMany", Title: "100 L2 hits",
	Entrants: []Entrant{
		{Name: "lamina GetMany", Start: batchReads(1, getMany)},
		{Name: "lamina, 100 Gets", Target: 5, Start: batchReads(5, getEach)},
	},
}

// warmUp returns keys beyond the hot ones, of every tenant. Reading them opens an instance's
// connections and has lamina learn its wide generations, as in a service that has been running.
func warmUp(size Size) []int {
	var keys []int
	for i := range tenants {
		keys = append(keys, span(size.Keys+i*batch, min(size.Keys/tenants, batch))...)
	}
	return keys
}

// fill stores the hot keys and the warm-up keys in Redis, through an instance that then closes.
func fill(t testserver.TB, kind contender.Kind, server *testserver.RedisServer, size Size) {
	c := open(t, kind, contender.Options{Addr: server.Addr()})
	defer c.Close()
	readOnce(t, c, append(shuffled(size.Keys), warmUp(size)...))
}

// coldTurn starts a new instance, whose local tier has none of the hot keys. done checks the
// instance's reads and closes it.
func coldTurn(t testserver.TB, kind contender.Kind, server *testserver.RedisServer, size Size, want tier) (c *client, done func(reads int)) {
	c = open(t, kind, contender.Options{Addr: server.Addr(), Copied: true})
	readOnce(t, c, warmUp(size))
	check := witness(t, c, server, want)
	return c, func(reads int) {
		check(reads)
		c.Close()
	}
}

// coldReads is an entrant that reads each hot key once a turn, from Redis or from the loader.
func coldReads(kind contender.Kind, want tier, target float64) Entrant {
	return Entrant{Name: string(kind), Target: target, Start: func(t testserver.TB, size Size) Runner {
		server := testserver.Redis(t)
		if want == inL2 {
			fill(t, kind, server, size)
		}
		return Runner{Limit: size.Keys, Turn: func() (func(int) error, func(int)) {
			if want == inLoader {
				server.Do("FLUSHALL", "SYNC")
			}
			c, done := coldTurn(t, kind, server, size, want)
			requests, before := newAudience(c.Bind).requests(shuffled(size.Keys)), server.Do("DBSIZE").Int
			run := func(n int) error { return read(c, requests, contender.Goroutines, n) }
			return run, func(n int) {
				if added := server.Do("DBSIZE").Int - before; want == inLoader && added < int64(n) {
					t.Fatalf("%d fills by %s added %d keys to Redis", n, kind, added)
				}
				done(n)
			}
		}}
	}}
}

// batchReads starts a runner whose operation is one batch, on one goroutine. A turn covers
// 1/part of the hot keys, so that the slower way does not take most of the run.
func batchReads(part int, get func(c *client, first request, ids []int64) error) func(testserver.TB, Size) Runner {
	return func(t testserver.TB, size Size) Runner {
		server := testserver.Redis(t)
		fill(t, contender.Lamina, server, size)
		return Runner{Limit: max(size.Keys/batch/part, 1), Turn: func() (func(int) error, func(int)) {
			c, done := coldTurn(t, contender.Lamina, server, size, inL2)
			callers, ids := newAudience(c.Bind), make([]int64, batch)
			run := func(n int) error {
				for i := range n {
					first := callers.request(i * batch)
					for j := range ids {
						ids[j] = first.id + int64(j)
					}
					if err := get(c, first, ids); err != nil {
						return err
					}
				}
				return nil
			}
			return run, func(n int) { done(n * batch) }
		}}
	}
}

func getMany(c *client, first request, ids []int64) error {
	products, err := c.Entity.GetMany(first.ctx, ids)
	if err != nil {
		return err
	}
	for _, id := range ids {
		if products[id].ID != id {
			return errWrongProduct
		}
	}
	return nil
}

func getEach(c *client, first request, ids []int64) error {
	for _, id := range ids {
		if p, err := c.Get(first.ctx, id); err != nil {
			return err
		} else if p.ID != id {
			return errWrongProduct
		}
	}
	return nil
}
