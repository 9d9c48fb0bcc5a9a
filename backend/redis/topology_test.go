package redis_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/testserver"
)

// readBack writes n keys and checks that they read back.
func (c *client) readBack(n int, prefix string) {
	c.t.Helper()
	c.do(each(n, prefix, setOwnName)...)
	for _, op := range c.do(each(n, prefix, get)...) {
		if string(op.Value) != op.Key {
			c.t.Fatalf("%q holds %q", op.Key, op.Value)
		}
	}
}

func TestClusterFromAnySeeds(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t)
	for i, url := range []string{cluster.Nodes[1].URL(), "redis://" + testserver.FreeAddr(t) + "," + cluster.Nodes[2].Addr()} {
		opts, links := through(t, cluster.Nodes...)
		c := open(t, url, opts)
		c.readBack(300, "seed"+strconv.Itoa(i))
		c.readBack(30, "{tag}}{")
		eventually(t, "one connection to each primary", func() bool {
			c.ping()
			return links[0].Conns() == 1 && links[1].Conns() == 1 && links[2].Conns() == 1
		})
		if c.losses() != 0 {
			t.Errorf("%s: finding the cluster was announced as Lost", url)
		}
	}

	c := open(t, cluster.URL(), nil)
	c.ping()
	before := cluster.Nodes[0].Stat("errorstat_MOVED:count=")
	c.readBack(300, "{")
	if cluster.Nodes[0].Stat("errorstat_MOVED:count=") != before {
		t.Error("a key went to the wrong node")
	}
}

func TestSlotMoves(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t)
	c := open(t, cluster.URL(), nil)
	c.ping()
	next := func(key string) (slot, to int) {
		slot = cluster.Slot(key)
		return slot, (cluster.Owner(slot) + 1) % 3
	}
	inOrder := func(key string) {
		t.Helper()
		ops := c.do(del(key), add(key, "1"), add(key, "2"), get(key), set(key, "3"), watch(key), get("elsewhere"))
		if !ops[1].OK || ops[2].OK || string(ops[3].Value) != "1" || string(ops[5].Value) != "3" || !ops[5].Watched {
			t.Fatalf("out of order: %+v", ops)
		}
	}

	// The old owner says nothing when the slot of a missing key moves.
	c.do(watch("missing"))
	cluster.MoveSlot(next("missing"))
	c.ping()
	if c.losses() == 0 {
		t.Error("Ping succeeded after a slot moved, and Lost was not announced")
	}

	cluster.MoveSlot(next("moved"))
	inOrder("moved")

	c.watch("asked")
	slot, to := next("asked")
	finish := cluster.BeginMove(slot, to)
	inOrder("asked")
	c.ping()
	before := c.changes("asked")
	c.do(del("asked"))
	c.ping()
	if c.changes("asked") == before {
		t.Error("a key watched through ASK gave no push")
	}
	finish()
	inOrder("asked")
}

// In a migrating slot the owner serves a key that it still has, and redirects once it is gone.
func TestBatchSplitByAMigration(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t)
	c := open(t, cluster.URL(), nil)
	c.do(set("k", "old"))
	slot := cluster.Slot("k")
	source, target := cluster.Nodes[cluster.Owner(slot)], cluster.Nodes[(cluster.Owner(slot)+1)%3]
	target.Do("CLUSTER", "SETSLOT", strconv.Itoa(slot), "IMPORTING", source.Do("CLUSTER", "MYID").Text)
	source.Do("CLUSTER", "SETSLOT", strconv.Itoa(slot), "MIGRATING", target.Do("CLUSTER", "MYID").Text)
	ops := c.do(get("k"), del("k"), add("k", "new"), get("k"))
	if string(ops[0].Value) != "old" || !ops[1].OK || !ops[2].OK || string(ops[3].Value) != "new" {
		t.Errorf("got %+v", ops)
	}
}

func TestDeadNodeSparesTheOthers(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t)
	c := open(t, cluster.URL(), nil)
	c.readBack(30, "k")
	owners := make([]int, 30)
	for i := range owners {
		owners[i] = cluster.Owner(cluster.Slot("k" + strconv.Itoa(i)))
	}
	cluster.Nodes[1].Stop()
	for i, op := range c.try(each(30, "k", get)...) {
		if dead := owners[i] == 1; op.OK == dead || unreached(op.Err) != dead {
			t.Errorf("key of node %d: %+v", owners[i], op)
		}
	}
	if err := c.pingWithin(patience); !unreached(err) || !strings.Contains(err.Error(), cluster.Nodes[1].Addr()) {
		t.Errorf("Ping with a dead primary: %v", err)
	}
	cluster.Nodes[1].Start()
	c.recover()
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t, "--cluster-node-timeout", "60000")
	old := cluster.Nodes[cluster.Owner(cluster.Slot("k"))]
	replica := cluster.AddReplica(old)
	c := openRacing(t, replica.URL(), nil) // a replica will do as a seed
	c.watch("k")

	replica.Freeze()
	c.ping() // replicas are no concern of Ping's
	replica.Thaw()

	// The old primary does not know that it was replaced, and never answers again.
	old.Freeze()
	losses := c.losses()
	replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	start := time.Now()
	c.recover()
	t.Logf("recovered in %v", time.Since(start))
	if c.losses() == losses {
		t.Error("the failover was not announced")
	}
	eventually(t, "the new primary to serve", func() bool { return c.try(set("k", "new"), watch("k"))[1].Watched })
	if got := replica.Do("GET", "k").Text; got != "new" {
		t.Errorf("the new primary holds %q", got)
	}
}

func TestClusterThatHidesItself(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{
		"no CLUSTER": user("~* +@all -cluster"),
		"no CLIENT":  user("~* +@all -client"),
		"no HELLO":   append(user("~* +@all"), "--rename-command", "HELLO", ""),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := testserver.Cluster(t, args...)
			for _, url := range []string{cluster.Nodes[0].URL(), cluster.URL()} {
				c := open(t, withUser(url, "app:sesame"), nil)
				eventually(t, "the keys to be written", func() bool {
					ops := c.try(each(100, "k", setOwnName)...)
					return !slices.ContainsFunc(ops, func(op backend.Op) bool { return op.Err != nil })
				})
				c.ping()
				slot := cluster.Slot("k0")
				cluster.MoveSlot(slot, (cluster.Owner(slot)+1)%3)
				c.readBack(100, "k")
				for _, op := range c.do(each(100, "k", watch)...) {
					if !op.OK || op.Watched {
						t.Fatalf("got %+v, want a key that is found but not watched", op)
					}
				}
			}
		})
	}
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	s := testserver.Sentinel(t, "--requirepass", "sesame")
	c := openRacing(t, "redis+sentinel://:sesame@"+testserver.FreeAddr(t)+","+s.Addr()+"/"+testserver.PrimaryName, nil)
	c.watch("k")
	s.Failover()
	c.recover() // one Ping waits only briefly for the sentinel
	if c.losses() == 0 {
		t.Error("the failover was not announced")
	}
	c.do(set("k", "new"))
	if got := s.Primary().Do("GET", "k").Text; got != "new" {
		t.Errorf("the new primary holds %q", got)
	}

	s.Freeze()
	c.recover() // the primary is of use without its sentinel
	c.watch("k")
}

// The old primary stays up and believes that it still is one, as behind a partition.
// One sentinel, cut off with it, agrees.
func TestSentinelsOverruleAnOldPrimary(t *testing.T) {
	t.Parallel()
	stale, informed := testserver.Sentinel(t), testserver.Sentinel(t)
	opts, links := through(t, informed.RedisServer)
	links[0].Silence()
	c := openRacing(t, "redis+sentinel://"+stale.Addr()+","+informed.Addr()+"/"+testserver.PrimaryName, opts)
	c.watch("k")
	informed.Failover()
	links[0].Heal()
	eventually(t, "the later failover to win", func() bool {
		return c.pingWithin(patience) == nil && c.try(set("k", "new"))[0].OK && informed.Primary().Do("GET", "k").Text == "new"
	})
	if c.losses() == 0 {
		t.Error("the change of primary was not announced")
	}
}

func TestSentinelCredentialsAndName(t *testing.T) {
	t.Parallel()
	s := testserver.Sentinel(t)
	err := open(t, "redis+sentinel://"+s.Addr()+"/misspelt", nil).pingWithin(patience)
	wantRefusal(t, err, "misspelt")

	s.Do("ACL", "SETUSER", "app", "on", ">sesame", "+sentinel|get-master-addr-by-name", "+sentinel|master", "+ping")
	open(t, s.URL()+"&sentinel_username=app&sentinel_password=sesame", nil).watch("k")

	s.Do("ACL", "SETUSER", "default", ">a+b/c")
	open(t, s.URL()+"&sentinel_password=a+b%2Fc", nil).watch("k")
	for _, url := range []string{s.URL(), s.URL() + "&sentinel_password=hunter2"} {
		if err := open(t, url, nil).pingWithin(patience); !errors.Is(err, backend.ErrAuth) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestHeartbeatCostOfACluster(t *testing.T) {
	t.Parallel()
	testserver.NeedRedis7(t, "CLUSTER SLOTS in MONITOR")
	cluster := testserver.Cluster(t)
	c := open(t, cluster.Nodes[0].URL(), nil)
	c.readBack(100, "k")
	var monitors []*testserver.Monitor
	for _, node := range cluster.Nodes {
		monitors = append(monitors, node.Monitor())
	}
	c.ping()
	for i, m := range monitors {
		var names []string
		eventually(t, "both commands to arrive", func() bool {
			names = nil
			for _, command := range m.Commands() {
				if command[0] != "PING" { // follows a survey that stopped waiting for this node
					names = append(names, command[0])
				}
			}
			return len(names) >= 2
		})
		if slices.Sort(names); !slices.Equal(names, []string{"CLUSTER", "HELLO"}) {
			t.Errorf("node %d got %v", i, names)
		}
	}
}

func TestTrafficSurvivesResharding(t *testing.T) {
	t.Parallel()
	cluster := testserver.Cluster(t)
	c := open(t, cluster.URL(), nil)
	const keys = 8
	var (
		writers sync.WaitGroup
		stop    atomic.Bool
	)
	defer writers.Wait()
	defer stop.Store(true)
	for i := range keys {
		key := "k" + strconv.Itoa(i)
		writers.Go(func() {
			for n := 0; !stop.Load(); n++ {
				want := strconv.Itoa(n)
				ops := c.try(set(key, want), watch(key), get("k0"))
				if ops[0].Err == nil && ops[1].Err == nil && string(ops[1].Value) != want {
					t.Errorf("wrote %s to %s, then read %+v", want, key, ops[1])
					return
				}
				_ = c.pingWithin(patience) // the map changes under it
			}
		})
	}
	for i := range 3 * keys {
		slot := cluster.Slot("k" + strconv.Itoa(i%keys))
		cluster.MoveSlot(slot, (cluster.Owner(slot)+1)%3)
	}
	stop.Store(true)
	writers.Wait()
	c.recover()
	c.readBack(keys, "k")
}
