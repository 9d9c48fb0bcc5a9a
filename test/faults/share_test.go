package faults

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
)

// A fleet is a backend of six nodes.
type fleet struct {
	open    func() backend.Backend
	servers []*testserver.Server
}

var fleets = map[string]func(t *testing.T) fleet{
	"Cluster": func(t *testing.T) fleet {
		c := testserver.ClusterOf(t, 6)
		f := fleet{open: func() backend.Backend { return openRedis(t, c.URL(), nil) }}
		for _, node := range c.Nodes {
			f.servers = append(f.servers, node.Server)
		}
		return f
	},
	"memcached": func(t *testing.T) (f fleet) {
		var addrs []string
		for range 6 {
			s := testserver.Memcached(t)
			f.servers, addrs = append(f.servers, s), append(addrs, s.Addr())
		}
		f.open = func() backend.Backend { return openMemcached(t, addrs...) }
		return f
	},
}

// withoutWide returns a server that holds no wide generation of the entity "batched".
func withoutWide(b backend.Sharded, servers []*testserver.Server) *testserver.Server {
	wide := []string{b.NodeOf("shop:gen:all"), b.NodeOf("shop:gen:entity:batched"), b.NodeOf("shop:gen:tags")}
	return servers[slices.IndexFunc(servers, func(s *testserver.Server) bool { return !slices.Contains(wide, s.Addr()) })]
}

func batchedKey(id int) string { return "shop:gen:record:batched:" + strconv.Itoa(id) }

func TestDeadNodeTakesOnlyItsShare(t *testing.T) {
	t.Parallel()
	const staleness = time.Second
	for name, launch := range fleets {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, src := launch(t), newSource()
			open := func() (*instance, backend.Sharded) {
				cfg := roomy(f.open())
				cfg.MaxStaleness = staleness
				return batched(t, src, cfg), cfg.Backend.(backend.Sharded)
			}
			x, nodes := open()
			y, _ := open()
			awaitSharing(x, y)
			dead, ids := withoutWide(nodes, f.servers), count(600)
			x.older(ids, 0)
			var onLive, onDead []int
			for _, id := range ids {
				if nodes.NodeOf(batchedKey(id)) == dead.Addr() {
					onDead = append(onDead, id)
				} else {
					onLive = append(onLive, id)
				}
			}
			y.want(onLive[0], 0)

			dead.Stop()
			x.awaitOutage()
			y.awaitOutage()
			x.change(onDead[0], cache.ErrQueued)
			for name, read := range map[string]func(){
				"Get": func() {
					for _, id := range ids {
						x.get(id)
					}
				},
				"GetMany": func() { x.older(ids, 0) },
			} {
				time.Sleep(staleness) // nothing from before is believed any more
				before := src.loadsOfAll(ids)
				read()
				loads := src.loadsOfAll(ids) - before
				t.Logf("%s: %d of %d warm reads loaded", name, loads, len(ids))
				if loads != len(onDead) || loads > len(ids)/4 {
					t.Errorf("%s: %d of %d warm reads loaded; %d have a generation on the dead node", name, loads, len(ids), len(onDead))
				}
			}
			if skipped := x.Stats().WithoutBackend; skipped.Unreachable == 0 {
				t.Errorf("the skipped round trips are counted as %+v", skipped)
			}

			// The delete that is queued for the dead node turns off nothing else.
			x.change(onLive[0], nil)
			time.Sleep(staleness)
			y.want(onLive[0], 1)
			awaitSharing(x, y)
			newcomer, _ := open()
			awaitSharing(newcomer, x)
			x.want(onDead[0], 1)
			x.wantLogged(saysDown, 1)
		})
	}
}

func TestOnlyTagsWaitForTheNodeOfTheTagsGeneration(t *testing.T) {
	t.Parallel()
	f, src := fleets["memcached"](t), newSource()
	b := f.open()
	x, nodes := batched(t, src, roomy(b)), b.(backend.Sharded)
	dead := nodes.NodeOf("shop:gen:tags")
	for _, s := range f.servers {
		if s.Addr() == dead {
			s.Stop()
		}
	}
	x.awaitOutage()
	wantError(t, x.InvalidateTags(t.Context(), "sale"), cache.ErrQueued)
	x.change(slices.IndexFunc(count(100), func(id int) bool { return nodes.NodeOf(batchedKey(id)) != dead }), nil)
	if queued := x.Stats().QueueLength; queued != 1 {
		t.Errorf("%d are queued; want the tag alone", queued)
	}
}

func TestLongMaxStalenessRidesThroughAClusterFailover(t *testing.T) {
	t.Parallel()
	c, src := testserver.Cluster(t), newSource()
	primary := c.Nodes[c.Owner(c.Slot("shop:gen:all"))] // the worst to lose
	replica := c.AddReplica(primary)
	cfg := roomy(openRedis(t, c.URL(), nil))
	cfg.MaxStaleness = time.Hour // longer than the failover, however slow the machine
	x, y := start(t, src, cfg), start(t, src, roomy(openRedis(t, c.URL(), nil)))
	awaitSharing(x, y)
	ids, reads := count(300), 0
	pass := func() {
		for _, id := range ids {
			x.get(id)
			reads++
		}
	}
	pass()
	replica.CatchUp(primary)

	primary.Stop()
	pass()
	x.awaitOutage()
	pass()
	takeOver(t, c, primary, replica)
	pass()
	awaitSharing(x, y)
	pass()
	loads := src.loadsOfAll(ids) - len(ids)
	t.Logf("%d of %d reads loaded", loads, reads-len(ids))
	if loads*100 >= 3*(reads-len(ids)) {
		t.Errorf("%d of %d reads loaded", loads, reads-len(ids))
	}
}

// cut ends x's connection and keeps it from making another.
func (s *sim) cut() {
	s.wire.set(wireState{
		deaf: true,
		do:   func(_ context.Context, ops []backend.Op, _ func()) { failAll(ops, errUnreachable) },
		ping: func(context.Context, func() error) error { return errUnreachable },
	})
	s.wire.Lost()
}

var errUnreachable = errors.New("connection refused")

func TestLocalEntriesAreServedThroughAnOutageAndTheirReloadsAreSpread(t *testing.T) {
	const staleness = 30 * time.Second
	for name, fail := range map[string]func(*sim){"closed": (*sim).cut, "silent": func(s *sim) { s.wire.silence() }} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Config{MaxStaleness: staleness}, func(t *testing.T, s *sim) {
				ids := count(400)
				s.x.older(ids, 0)
				elapse(40 * time.Second)
				fail(s)
				s.src.write(0)
				must(t, s.y.items.Invalidate(t.Context(), 0))
				began, loaded := time.Now(), len(ids)
				for time.Since(began) < staleness {
					elapse(time.Second)
					for _, id := range ids {
						s.x.get(id)
					}
					loads := s.src.loadsOfAll(ids) - loaded
					if loaded += loads; loads > len(ids)/4 || loads > 0 && time.Since(began) < staleness*2/3 {
						t.Errorf("%d of %d records were loaded %v into the outage", loads, len(ids), time.Since(began))
					}
				}
				s.x.want(0, 1) // P2
			})
		})
	}
}

func TestLocalEntriesAreCheckedAfterAnOutage(t *testing.T) {
	simulate(t, cache.Config{MaxStaleness: 30 * time.Second}, func(t *testing.T, s *sim) {
		ids := count(100)
		s.x.older(ids, 0)
		s.cut()
		s.y.change(0, nil)
		s.x.change(1, cache.ErrQueued)
		elapse(10 * time.Second)
		s.x.want(0, 0) // P2 allows it
		s.x.want(1, 1) // P1 does not
		s.wire.heal()
		elapse(recovery)
		s.x.want(0, 1)
		s.x.older(ids[2:], 0)
		if loads := s.src.loadsOfAll(ids[2:]); loads != len(ids[2:]) {
			t.Errorf("%d loads of %d records", loads, len(ids[2:]))
		}
	})
}

// Heartbeats that are answered after a connection has ended say nothing of what it watched.
func TestLaterHeartbeatsDoNotVouchForAnEarlierConnection(t *testing.T) {
	simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		s.cut()
		s.y.change(id, nil)
		s.wire.heal()
		elapse(2 * maxStaleness)
		s.cut()
		s.x.want(id, 1)
	})
}

func TestSlowWriterDoesNotKeepEmptyingTheOthers(t *testing.T) {
	for name, before := range map[string]time.Duration{"as its link slows": 0, "once it knows": 5 * time.Second} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Config{}, func(t *testing.T, s *sim) {
				id := warm(s.x, s.y)
				s.wire.set(wireState{trip: 300 * time.Millisecond})
				elapse(before)
				wantError(t, s.x.InvalidateAll(t.Context()), cache.ErrQueued)
				for range 200 {
					s.y.get(id)
					elapse(50 * time.Millisecond)
				}
				if emptied := s.src.loadsOf(id) - 1; emptied < 1 || emptied > 2 || s.x.Stats().QueueLength > 0 {
					t.Errorf("y was emptied %d times in 10 s, and x has %d queued", emptied, s.x.Stats().QueueLength)
				}
			})
		})
	}
}

func TestReplicaLagRepeatsEachInvalidation(t *testing.T) {
	const lag = 700 * time.Millisecond
	simulate(t, cache.Config{ReplicaLag: lag}, func(t *testing.T, s *sim) {
		id := warm(s.x, s.y)
		must(t, s.x.items.Invalidate(t.Context(), id))
		elapse(lag - time.Millisecond)
		s.x.want(id, 0) // from a replica that is behind
		s.y.want(id, 0)
		s.src.write(id)
		if took := timed(s.x.drain); took == 0 || took > lag/4 {
			t.Errorf("Drain took %v", took)
		}
		s.x.want(id, 1)
		s.y.want(id, 1)
		elapse(time.Minute)
		s.y.want(id, 1)
		if loads := s.src.loadsOf(id); loads != 3 {
			t.Errorf("%d loads; want one at first, and one after each of two deletes", loads)
		}
	})
}
