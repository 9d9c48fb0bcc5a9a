package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/internal/testserver"
)

const (
	// outageLength is over twice the workload's MaxStaleness, so that a missed invalidation shows.
	outageLength = 900 * time.Millisecond

	simulatedTrip = 2 * time.Millisecond // a round trip to the simulated backend, while it is healthy
)

// A fault disturbs the servers or the links, and has undone that when it returns.
type fault struct {
	name string
	run  func(r *rand.Rand)
}

// A stage is a topology, and what can go wrong in it.
type stage struct {
	open      func() backend.Backend // each instance gets links of its own
	faults    []fault
	simulated bool    // it runs in a bubble
	writes    *ledger // if not nil, the instances verify their hits against it
}

var stages = map[string]func(t *testing.T) *stage{
	"standalone": func(t *testing.T) *stage {
		s := testserver.Redis(t)
		st := redisStage(t, s.URL(), []*testserver.RedisServer{s}, func() []*testserver.RedisServer { return []*testserver.RedisServer{s} })
		st.add("restart", func(*rand.Rand) { restart(s.Server) })
		st.add("restart from a snapshot", func(*rand.Rand) { rewind(s) })
		return st
	},
	"Cluster": func(t *testing.T) *stage {
		c := testserver.Cluster(t)
		st := redisStage(t, c.URL(), c.Nodes, func() []*testserver.RedisServer { return c.Nodes })
		st.add("restart from a snapshot", func(r *rand.Rand) {
			node := pick(r, c.Nodes)
			rewind(node)
			eventually(t, "the node to serve", func() bool { return strings.Contains(node.Do("CLUSTER", "INFO").Text, "cluster_state:ok") })
		})
		st.add("resharding", func(r *rand.Rand) { reshard(r, c) })
		return st
	},
	"Sentinel": func(t *testing.T) *stage {
		s := testserver.Sentinel(t)
		all := []*testserver.RedisServer{s.Primary(), s.Replica(), s.RedisServer}
		st := redisStage(t, s.URL(), all, func() []*testserver.RedisServer { return []*testserver.RedisServer{s.Primary()} })
		st.add("sentinel restart", func(*rand.Rand) { restart(s.Server) })
		st.add("failover", func(*rand.Rand) { s.Replica().CatchUp(s.Primary()); s.Failover() })
		st.add("failover to a lagging replica", func(*rand.Rand) {
			s.Replica().CatchUp(s.Primary())
			resume := s.Replica().FallBehind()
			time.Sleep(outageLength)
			s.Failover()
			resume()
		})
		return st
	},
	"memcached": func(t *testing.T) *stage {
		// Every instance must name the same addresses, so they share the links.
		servers := []*testserver.Server{testserver.Memcached(t), testserver.Memcached(t)}
		links := []*testserver.Relay{testserver.Link(t, servers[0].Addr()), testserver.Link(t, servers[1].Addr())}
		st := &stage{open: func() backend.Backend { return openMemcached(t, links[0].Addr(), links[1].Addr()) }}
		st.addLinkFaults(func(r *rand.Rand) []*testserver.Relay { return []*testserver.Relay{pick(r, links)} })
		st.add("restart", func(r *rand.Rand) { restart(pick(r, servers)) })
		st.add("freeze", func(r *rand.Rand) { freeze(pick(r, servers)) })
		return st
	},
}

func (st *stage) add(name string, run func(*rand.Rand)) {
	st.faults = append(st.faults, fault{name, run})
}

// redisStage has the faults that all Redis topologies share.
func redisStage(t *testing.T, url string, servers []*testserver.RedisServer, primaries func() []*testserver.RedisServer) *stage {
	var links [][]*testserver.Relay // by instance
	st := &stage{open: func() backend.Backend {
		opts, own := through(t, servers...)
		links = append(links, own)
		return openRedis(t, url, opts)
	}}
	st.addLinkFaults(func(r *rand.Rand) []*testserver.Relay {
		own := pick(r, links)
		if r.IntN(2) == 0 {
			return own
		}
		return []*testserver.Relay{pick(r, own)}
	})
	st.add("freeze", func(r *rand.Rand) { freeze(pick(r, primaries()).Server) })
	st.add("flush", func(r *rand.Rand) { pick(r, primaries()).Do("FLUSHALL") })
	st.add("refused deletes", func(r *rand.Rand) {
		s := pick(r, primaries())
		s.Do("ACL", "SETUSER", "default", "-del")
		time.Sleep(outageLength)
		s.Do("ACL", "SETUSER", "default", "+del")
	})
	st.add("eviction", func(r *rand.Rand) { evict(t, pick(r, primaries())) })
	return st
}

func (st *stage) addLinkFaults(choose func(*rand.Rand) []*testserver.Relay) {
	during := func(begin, end func(*testserver.Relay)) func(*rand.Rand) {
		return func(r *rand.Rand) {
			for _, link := range choose(r) {
				begin(link)
				defer end(link)
			}
			time.Sleep(outageLength)
		}
	}
	st.add("killed connections", func(r *rand.Rand) {
		for range 5 {
			for _, link := range choose(r) {
				link.Kill()
			}
			time.Sleep(40 * time.Millisecond)
		}
	})
	st.add("silence", during((*testserver.Relay).Silence, (*testserver.Relay).Heal))
	st.add("late replies", during((*testserver.Relay).Hold, (*testserver.Relay).Release))
	st.add("late requests", during((*testserver.Relay).HoldRequests, (*testserver.Relay).Release))
	st.add("slow link", during(func(l *testserver.Relay) { l.Delay(shopTimeout / 5) }, func(l *testserver.Relay) { l.Delay(0) }))
}

func restart(s *testserver.Server) {
	s.Stop()
	time.Sleep(outageLength / 2)
	s.Start()
}

// rewind restarts a server from a snapshot that lacks the latest deletes.
func rewind(s *testserver.RedisServer) {
	s.Save()
	time.Sleep(outageLength)
	restart(s.Server)
}

func freeze(s *testserver.Server) {
	s.Freeze()
	time.Sleep(outageLength)
	s.Thaw()
}

// evict lowers the memory limit step by step, until Redis has evicted keys at random.
func evict(t *testing.T, s *testserver.RedisServer) {
	before, limit := s.Stat("evicted_keys:"), s.Stat("used_memory:")
	s.Do("CONFIG", "SET", "maxmemory-policy", "allkeys-random")
	eventually(t, "keys to be evicted", func() bool {
		limit = max(limit-limit/100, 1)
		s.Do("CONFIG", "SET", "maxmemory", strconv.Itoa(limit))
		if s.Do("DBSIZE").Int == 0 { // too tight to take a key: let the instances write some
			s.Do("CONFIG", "SET", "maxmemory", "0")
		}
		return s.Stat("evicted_keys:") > before+20
	})
	s.Do("CONFIG", "SET", "maxmemory", "0")
}

// reshard moves the slots of generations that are in use, and leaves each half moved for a while.
func reshard(r *rand.Rand, c *testserver.RedisCluster) {
	keys := []string{"all", "tags", "tag:" + tagName(hotID(r)), "scope:tenant=" + pick(r, tenants), "entity:" + pick(r, entityNames)}
	for range 3 {
		keys = append(keys, fmt.Sprintf("record:%s:tenant=%s:%d", pick(r, entityNames), pick(r, tenants), r.IntN(3)))
	}
	for _, key := range keys {
		slot := c.Slot("shop:gen:" + key)
		finish := c.BeginMove(slot, (c.Owner(slot)+1+r.IntN(2))%3)
		time.Sleep(80 * time.Millisecond)
		finish()
	}
}

// simulatedStage is the memory backend behind wires, for a bubble. wrap goes around each handle.
func simulatedStage(wrap func(backend.Pusher) backend.Pusher) *stage {
	store := memory.NewStoreSize(256 << 10) // small enough to evict
	var wires []*wire
	healthy := wireState{trip: simulatedTrip, do: failMarkedClaims}
	st := &stage{simulated: true, open: func() backend.Backend {
		w := &wire{Pusher: wrap(store.Open()), state: healthy}
		wires = append(wires, w)
		return w
	}}
	for _, c := range []struct {
		name  string
		state wireState
	}{
		{"silence", wireState{silent: true}},
		{"slow link", wireState{trip: shopTimeout * 2 / 5}},
		{"refused deletes", refusingDeletes},
		{"lost claims", wireState{trip: healthy.trip, do: loseClaims}},
		{"panics", wireState{trip: healthy.trip, do: panicAtTimes}},
	} {
		st.add(c.name, func(r *rand.Rand) {
			w := pick(r, wires)
			w.set(c.state)
			time.Sleep(outageLength)
			w.set(healthy)
		})
	}
	return st
}

// claims reports whether ops ask for a lease.
func claims(ops []backend.Op) bool {
	return slices.ContainsFunc(ops, func(op backend.Op) bool { return op.Kind == backend.Add && strings.HasPrefix(op.Key, "shop:lease:") })
}

// beforeFailingKey is the context key of a func(), which runs when that read asks for a lease. The request then fails.
type beforeFailingKey struct{}

func failMarkedClaims(ctx context.Context, ops []backend.Op, pass func()) {
	if before, ok := ctx.Value(beforeFailingKey{}).(func()); ok && claims(ops) {
		before()
		failAll(ops, net.ErrClosed)
	} else {
		pass()
	}
}

// loseClaims lets lookups work, and has each request for a lease fail after a while.
func loseClaims(ctx context.Context, ops []backend.Op, pass func()) {
	if !claims(ops) {
		pass()
		return
	}
	ctx, cancel := context.WithTimeout(ctx, shopTimeout/4)
	defer cancel()
	<-ctx.Done()
	failAll(ops, net.ErrClosed)
}

// panicAtTimes is a backend with a bug. It panics after about one call in sixteen has taken effect.
func panicAtTimes(_ context.Context, _ []backend.Op, pass func()) {
	if pass(); time.Now().UnixMicro()%16 == 0 {
		panic("a bug in the backend")
	}
}
