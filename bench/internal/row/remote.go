package row

import (
	"context"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

var l2Race = Race{
	ID: "L2Hit", Title: "L2 hit, 64 goroutines",
	Entrants: []Entrant{
		coldReads{kind: contender.Lamina, from: inL2}.entrant(0),
		coldReads{kind: contender.GoRedis, from: inL2}.entrant(1.4),
		coldReads{kind: contender.Aside, from: inL2}.entrant(0),
	},
}

var (
	l2TaggedRace    = besidePlainL2Hits("L2Tagged", "L2 hit, with Spec.Tags", contender.Options{Tagged: true}, 0)
	l2EncryptedRace = besidePlainL2Hits("L2Encrypted", "L2 hit, encrypted", contender.Options{Encrypted: true}, 1/1.1)
)

func besidePlainL2Hits(id, title string, opts contender.Options, target float64) Race {
	plain := coldReads{kind: contender.Lamina, from: inL2}.entrant(target)
	plain.Name = "lamina, plain"
	return Race{ID: id, Title: title, Entrants: []Entrant{coldReads{contender.Lamina, inL2, opts}.entrant(0), plain}}
}

var fillRace = Race{
	ID: "Fill", Title: "Fill, 64 goroutines", CountsAllocs: true, MaxAllocs: 45,
	Entrants: []Entrant{
		coldReads{kind: contender.Lamina, from: inLoader}.entrant(0),
		coldReads{kind: contender.Aside, from: inLoader}.entrant(0.9),
		coldReads{kind: contender.GoRedis, from: inLoader}.entrant(0),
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

// coldReads describes an entrant that reads each hot key once a turn, from Redis or from the loader.
type coldReads struct {
	kind contender.Kind
	from tier
	opts contender.Options
}

func (r coldReads) entrant(target float64) Entrant {
	return Entrant{Name: string(r.kind), Target: target, Start: r.start}
}

func (r coldReads) open(t testserver.TB, server *testserver.RedisServer) *client {
	r.opts.Addr, r.opts.Copied = server.Addr(), true
	return open(t, r.kind, r.opts)
}

// server starts a Redis. For hits, it has the hot keys and the warm-up keys, from an instance that has closed.
func (r coldReads) server(t testserver.TB, size Size) *testserver.RedisServer {
	server := testserver.Redis(t)
	if r.from == inL2 {
		c := r.open(t, server)
		defer c.Close()
		readOnce(t, c, append(shuffled(size.Keys), warmUp(size)...))
	}
	return server
}

// turn starts a new instance, whose local tier has none of the hot keys. done checks the
// instance's reads and closes it.
func (r coldReads) turn(t testserver.TB, server *testserver.RedisServer, size Size) (c *client, done func(reads int)) {
	c = r.open(t, server)
	readOnce(t, c, warmUp(size))
	check := witness(t, c, server, r.from)
	return c, func(reads int) {
		check(reads)
		c.Close()
	}
}

func (r coldReads) start(t testserver.TB, size Size) Runner {
	server := r.server(t, size)
	return Runner{Limit: size.Keys, Turn: func() (func(int) error, func(int)) {
		if r.from == inLoader {
			server.Do("FLUSHALL", "SYNC")
		}
		c, done := r.turn(t, server, size)
		requests, before := newAudience(c.Bind).requests(shuffled(size.Keys)), server.Do("DBSIZE").Int
		cancels := make([]context.CancelFunc, len(requests))
		for i := range requests { // as a server's are
			requests[i].ctx, cancels[i] = context.WithCancel(requests[i].ctx)
		}
		run := func(n int) error { return read(c, requests, contender.Goroutines, n) }
		return run, func(n int) {
			if added := server.Do("DBSIZE").Int - before; r.from == inLoader && added < int64(n) {
				t.Fatalf("%d fills by %s added %d keys to Redis", n, r.kind, added)
			}
			for _, cancel := range cancels {
				cancel()
			}
			done(n)
		}
	}}
}

// batchReads starts a runner whose operation is one batch, on one goroutine. A turn covers
// 1/part of the hot keys, so that the slower way does not take most of the run.
func batchReads(part int, get func(c *client, first request, ids []int64) error) func(testserver.TB, Size) Runner {
	return func(t testserver.TB, size Size) Runner {
		hits := coldReads{kind: contender.Lamina, from: inL2}
		server := hits.server(t, size)
		return Runner{Limit: max(size.Keys/batch/part, 1), Turn: func() (func(int) error, func(int)) {
			c, done := hits.turn(t, server, size)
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
