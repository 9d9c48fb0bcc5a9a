package row

import (
	"context"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

var (
	l2Race            = coldReads{from: inL2}.beside("L2Hit", "L2 hit, 64 callers", 2, contender.GoRedis, contender.Aside)
	fillRace          = coldReads{from: inLoader}.beside("Fill", "Fill, 64 callers", 1.6, contender.GoRedis, contender.Aside)
	l2AloneRace       = coldReads{from: inL2, alone: true}.beside("L2HitAlone", "L2 hit, one caller", 0.8, contender.GoRedis)
	fillAloneRace     = coldReads{from: inLoader, alone: true}.beside("FillAlone", "Fill, one caller", 0.6, contender.GoRedis)
	clusterRace       = on(contender.Cluster, inL2).beside("ClusterHit", "L2 hit on a Cluster", 0, contender.GoRedis)
	clusterFillRace   = on(contender.Cluster, inLoader).beside("ClusterFill", "Fill on a Cluster", 0, contender.GoRedis)
	memcachedRace     = on(contender.Memcached, inL2).beside("MemcachedHit", "L2 hit on memcached", 0, contender.ByHand)
	memcachedFillRace = on(contender.Memcached, inLoader).beside("MemcachedFill", "Fill on memcached", 0, contender.ByHand)

	l2TaggedRace    = besidePlainL2Hits("L2Tagged", "L2 hit, with Spec.Tags", contender.Options{Tagged: true}, 0)
	l2EncryptedRace = besidePlainL2Hits("L2Encrypted", "L2 hit, encrypted", contender.Options{Encrypted: true}, 1/1.1)
)

func on(topology contender.Topology, from tier) coldReads {
	return coldReads{from: from, opts: contender.Options{Topology: topology}}
}

// beside returns the race of lamina against the peers. The target is for the first of them.
func (r coldReads) beside(id, title string, target float64, peers ...contender.Kind) Race {
	race := Race{ID: id, Title: title, LargeTargets: !r.alone}
	for _, r.kind = range append([]contender.Kind{contender.Lamina}, peers...) {
		race.Entrants = append(race.Entrants, r.entrant(0))
	}
	race.Entrants[1].Target = target
	return race
}

func besidePlainL2Hits(id, title string, opts contender.Options, target float64) Race {
	plain := coldReads{kind: contender.Lamina, from: inL2}.entrant(target)
	plain.Name = "lamina, plain"
	with := coldReads{kind: contender.Lamina, from: inL2, opts: opts}.entrant(0)
	return Race{ID: id, Title: title, Entrants: []Entrant{with, plain}}
}

var manyRace = Race{
	ID: "GetMany", Title: "GetMany of 100 L2 hits", SmallOnly: true,
	Entrants: []Entrant{
		{Name: "lamina", Start: batchReads(1, getMany)},
		{Name: "lamina, 100 Gets", Target: 5, Start: batchReads(5, getEach)},
	},
}

// warmUp returns keys beyond the hot ones, of every tenant. Reading them opens an instance's
// connections and has lamina learn its wide generations, as in a service that has been running.
func warmUp(size Size) []int {
	var keys []int
	for i := range tenants {
		keys = append(keys, span(size.Keys+i*batch, min(size.Keys/tenants/2, batch))...)
	}
	return keys
}

// coldReads describes an entrant that reads each hot key once a turn, from Redis or from the loader.
type coldReads struct {
	kind  contender.Kind
	from  tier
	alone bool // there is one caller, who reads a fifth of the keys
	opts  contender.Options
}

func (r coldReads) entrant(target float64) Entrant {
	return Entrant{Name: string(r.kind), Target: target, Start: r.start}
}

func (r coldReads) open(t testserver.TB, b *backend, size Size) *client {
	r.opts.Addr = b.addr
	r.opts.Copied = true
	return open(t, r.kind, size.options(r.opts))
}

// backend starts the servers. For hits, they have the hot keys and the warm-up keys, from an instance that has closed.
func (r coldReads) backend(t testserver.TB, size Size) *backend {
	b := startBackend(t, r.opts.Topology)
	if r.from == inL2 {
		c := r.open(t, b, size)
		defer c.Close()
		readOnce(t, c, append(shuffled(size.Keys), warmUp(size)...))
	}
	return b
}

// turn starts a new instance, whose local tier has none of the hot keys. done checks the
// instance's reads and closes it.
func (r coldReads) turn(t testserver.TB, b *backend, size Size) (c *client, done func(reads int)) {
	c = r.open(t, b, size)
	readOnce(t, c, warmUp(size))
	check := witness(t, c, b.onlyRedis(), r.from)
	return c, func(reads int) {
		check(reads)
		c.Close()
	}
}

func (r coldReads) start(t testserver.TB, size Size) Runner {
	b, callers, reads := r.backend(t, size), contender.Goroutines, size.Keys
	if r.alone {
		callers = 1
		reads /= 5
	}
	return Runner{Limit: reads, Servers: b.servers, Turn: func() (func(int) error, func(int)) {
		if r.from == inLoader {
			b.empty()
		}
		c, done := r.turn(t, b, size)
		requests, before := newAudience(c.Bind).requests(shuffled(size.Keys)), b.redisKeys()
		cancels := make([]context.CancelFunc, len(requests))
		for i := range requests { // as a server's are
			requests[i].ctx, cancels[i] = context.WithCancel(requests[i].ctx)
		}
		run := func(n int) error { return read(c, requests, callers, n) }
		return run, func(n int) {
			if added := b.redisKeys() - before; r.from == inLoader && b.redis != nil && added < int64(n) {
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
func batchReads(part int, get func(context.Context, *client, []int64) error) func(testserver.TB, Size) Runner {
	return func(t testserver.TB, size Size) Runner {
		hits := coldReads{kind: contender.Lamina, from: inL2}
		b := hits.backend(t, size)
		return Runner{Limit: max(size.Keys/batch/part, 1), Servers: b.servers, Turn: func() (func(int) error, func(int)) {
			c, done := hits.turn(t, b, size)
			callers, ids := newAudience(c.Bind), make([]int64, batch)
			run := func(n int) error {
				for i := range n {
					first := callers.request(i * batch)
					for j := range ids {
						ids[j] = first.id + int64(j)
					}
					if err := get(first.ctx, c, ids); err != nil {
						return err
					}
				}
				return nil
			}
			return run, func(n int) { done(n * batch) }
		}}
	}
}

func getEach(ctx context.Context, c *client, ids []int64) error {
	for _, id := range ids {
		if p, err := c.Get(ctx, id); err != nil {
			return err
		} else if p.ID != id {
			return errWrongProduct
		}
	}
	return nil
}
