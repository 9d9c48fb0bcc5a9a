package faults

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

// nodeOf returns the index of the node that holds the generation of an item.
func nodeOf(c *testserver.RedisCluster, id int) int {
	return c.Owner(c.Slot("shop:gen:record:item:" + strconv.Itoa(id)))
}

// warmOn returns a warm record whose generation is on the given node.
func warmOn(c *testserver.RedisCluster, node int, x, y *instance) int {
	x.t.Helper()
	return warmOneOf(func() int {
		for {
			if id := x.src.cold(); nodeOf(c, id) == node {
				return id
			}
		}
	}, x, y)
}

func TestDeadClusterNode(t *testing.T) {
	t.Parallel()
	for name, kill := range map[string]func(s *testserver.RedisServer) (revive func()){
		"stopped": func(s *testserver.RedisServer) func() { s.Stop(); return s.Start },
		"frozen":  func(s *testserver.RedisServer) func() { s.Freeze(); return s.Thaw },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, src := testserver.Cluster(t), newSource()
			open := func() *instance {
				return start(t, src, cache.Config{Backend: openRedis(t, c.URL(), nil), MaxStaleness: brief})
			}
			x, y := open(), open()
			var ids []int
			for node := range c.Nodes {
				ids = append(ids, warmOn(c, node, x, y))
			}

			revive := kill(c.Nodes[0]) // the first seed
			newcomer := open()
			for _, in := range []*instance{x, newcomer} {
				wantWithin(t, "the slowest read", time.Second, func() time.Duration { return crowd(in, 100) })
			}
			x.awaitOutage()
			for node, id := range ids {
				x.src.write(id)
				if err := x.items.Invalidate(t.Context(), id); err != nil || node == 0 { // a loaded machine can make any call late
					wantError(t, err, cache.ErrQueued)
				}
				x.want(id, 1)
			}
			eventually(t, "the live nodes to get their deletes", func() bool { return x.Stats().QueueLength == 1 })

			revive()
			x.drain()
			time.Sleep(brief)
			for _, id := range ids {
				y.want(id, 1)
				newcomer.want(id, 1)
			}
			awaitSharing(newcomer, y)
		})
	}
}

// Two nodes answer x's heartbeats. The third holds the record's generation, and its push is lost.
func TestOrdering9HeartbeatIsNeededFromEachNode(t *testing.T) {
	t.Parallel()
	c, src := testserver.Cluster(t), newSource()
	opts, links := through(t, c.Nodes...)
	x := start(t, src, cache.Config{Backend: openRedis(t, c.URL(), opts), MaxStaleness: brief})
	y := start(t, src, cache.Config{Backend: openRedis(t, c.URL(), nil), BackendTimeout: patience})
	for node, link := range links {
		id := warmOn(c, node, x, y)
		x.want(id, 0)
		link.Silence()
		y.change(id, nil)
		time.Sleep(brief)
		x.want(id, 1)
		link.Heal()
	}
}

func TestKeysSpreadOverSlotsWhateverTheirBraces(t *testing.T) {
	t.Parallel()
	const records = 1000
	c := testserver.Cluster(t)
	x := start(t, newSource(), cache.Config{Backend: openRedis(t, c.URL(), nil), BackendTimeout: patience})
	tenant := keyspace.NewDimension("tenant", nil)
	names, err := cache.Define(x.Cache, cache.Spec[string, string]{
		Name: "name", TTL: time.Hour, Scope: []*keyspace.Dimension{tenant},
		LoadMany: func(_ context.Context, ids []string) (map[string]string, error) {
			values := map[string]string{}
			for _, id := range ids {
				values[id] = id
			}
			return values, nil
		},
	})
	must(t, err)
	ids := make([]string, records)
	for i := range ids {
		ids[i] = fmt.Sprintf("{hot}%d", i)
	}
	ctx := tenant.With(t.Context(), "{one}")
	_, err = names.GetMany(ctx, ids)
	must(t, err)

	// Each record has an entry and a generation. A third is 667 keys, give or take 21.
	for i, node := range c.Nodes {
		if keys := node.Do("DBSIZE").Int; keys < 500 || keys > 840 {
			t.Errorf("node %d holds %d of about %d keys", i, keys, 2*records)
		}
		if braced := node.Do("KEYS", "*[{}]*").Strings(); len(braced) > 0 {
			t.Errorf("a key holds a brace: %s", braced[0])
		}
	}
	must(t, names.Invalidate(ctx, ids...)) // a command that spans slots would be refused
	x.wantLogged("\n", 0)
}
