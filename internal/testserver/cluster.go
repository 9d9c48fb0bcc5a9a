package testserver

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
)

const slotCount = 16384

// A RedisCluster is several primaries with no replicas. Nodes[0] starts with the lowest share of
// the slots. A stopped node keeps its slots, and the others go on serving theirs.
type RedisCluster struct {
	Nodes []*RedisServer

	t   TB
	ids []string

	mu    sync.Mutex // guards owner
	owner [slotCount]uint8
}

// Cluster starts a cluster of three, giving args to each node. It takes two seconds, the time for
// which Redis keeps a new primary from serving.
func Cluster(t TB, args ...string) *RedisCluster {
	t.Helper()
	return ClusterOf(t, 3, args...)
}

// ClusterOf is [Cluster] with another number of primaries. Slots can be moved only in one of three.
func ClusterOf(t TB, size int, args ...string) *RedisCluster {
	t.Helper()
	c := &RedisCluster{t: t}
	for i := range size {
		node := Redis(t, append([]string{
			"--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1",
			"--cluster-require-full-coverage", "no", "--cluster-allow-replica-migration", "no",
		}, args...)...)
		first, end := i*slotCount/size, (i+1)*slotCount/size
		addSlots := []string{"CLUSTER", "ADDSLOTS"}
		for slot := first; slot < end; slot++ {
			c.owner[slot] = uint8(i)
			addSlots = append(addSlots, strconv.Itoa(slot))
		}
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		node.Do(addSlots...)
		for _, other := range c.Nodes {
			other.Do("CLUSTER", "MEET", "127.0.0.1", portOf(node.addr))
		}
		c.Nodes = append(c.Nodes, node)
		c.ids = append(c.ids, node.Do("CLUSTER", "MYID").Text)
	}
	for _, node := range c.Nodes {
		node.awaitText("cluster_slots_ok:16384", "CLUSTER", "INFO")
		node.awaitText("cluster_state:ok", "CLUSTER", "INFO")
	}
	return c
}

// Addrs returns the address of each node.
func (c *RedisCluster) Addrs() []string {
	addrs := make([]string, len(c.Nodes))
	for i, node := range c.Nodes {
		addrs[i] = node.addr
	}
	return addrs
}

// URL names every node, the later ones in addr parameters.
func (c *RedisCluster) URL() string {
	return c.Nodes[0].url + "?addr=" + strings.Join(c.Addrs()[1:], "&addr=")
}

// Slot returns the slot of key. It asks the first node.
func (c *RedisCluster) Slot(key string) int {
	c.t.Helper()
	return int(c.Nodes[0].Do("CLUSTER", "KEYSLOT", key).Int)
}

// Owner returns the index in Nodes of the slot's owner.
func (c *RedisCluster) Owner(slot int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return int(c.owner[slot])
}

// MoveSlot moves a slot and its keys to Nodes[to].
func (c *RedisCluster) MoveSlot(slot, to int) {
	c.t.Helper()
	c.BeginMove(slot, to)()
}

// BeginMove moves a slot's keys to Nodes[to] but not yet the slot, so that its owner answers ASK
// for every key in it. Calling finish hands the slot over.
func (c *RedisCluster) BeginMove(slot, to int) (finish func()) {
	c.t.Helper()
	from := c.Owner(slot)
	if from == to {
		return func() {}
	}
	source := c.Nodes[from]
	target := c.Nodes[to]
	number := strconv.Itoa(slot)
	target.Do("CLUSTER", "SETSLOT", number, "IMPORTING", c.ids[from])
	source.Do("CLUSTER", "SETSLOT", number, "MIGRATING", c.ids[to])
	migrate := []string{"MIGRATE", "127.0.0.1", portOf(target.addr), "", "0", "60000", "REPLACE"}
	if target.password != "" {
		migrate = append(migrate, "AUTH", target.password)
	}
	for {
		keys := source.Do("CLUSTER", "GETKEYSINSLOT", number, "1000").Strings()
		if len(keys) == 0 {
			break
		}
		source.Do(append(append(migrate, "KEYS"), keys...)...)
	}
	return func() {
		c.t.Helper()
		// The new owner's claim must outrank all others, or gossip would hand the slot back.
		c.awaitEpoch(target)
		for _, i := range []int{to, from, 3 - to - from} {
			c.Nodes[i].Do("CLUSTER", "SETSLOT", number, "NODE", c.ids[to])
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.owner[slot] = uint8(to)
	}
}

// awaitEpoch waits until node has heard of the highest epoch in the cluster.
func (c *RedisCluster) awaitEpoch(node *RedisServer) {
	c.t.Helper()
	await(c.t, "the cluster's epochs to agree", func() error {
		for _, other := range c.Nodes {
			if mine, theirs := node.epoch(), other.epoch(); mine < theirs {
				return fmt.Errorf("%s is at %d and %s at %d", node.addr, mine, other.addr, theirs)
			}
		}
		return nil
	})
}

func (r *RedisServer) epoch() (epoch int) {
	r.t.Helper()
	_, rest, _ := strings.Cut(r.Do("CLUSTER", "INFO").Text, "cluster_current_epoch:")
	_, err := fmt.Sscan(rest, &epoch)
	must(r.t, err)
	return epoch
}
