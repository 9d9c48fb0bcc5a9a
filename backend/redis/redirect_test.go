package redis_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lamina/lamina/internal/testserver"
)

// A cluster grows. The backend has had no Ping since, so only a redirect tells it of the new node.
func TestOperationsThatAreSentToANewNodeNameIt(t *testing.T) {
	t.Parallel()
	cluster := testserver.ClusterOf(t, 1)
	old := cluster.Nodes[0]
	c := open(t, old.URL(), nil)
	c.ping()

	added := testserver.Redis(t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")
	host, port, _ := strings.Cut(added.Addr(), ":")
	old.Do("CLUSTER", "MEET", host, port)
	oldID, addedID := old.Do("CLUSTER", "MYID").Text, added.Do("CLUSTER", "MYID").Text
	eventually(t, "the nodes to meet", func() bool {
		return strings.Contains(added.Do("CLUSTER", "INFO").Text, "cluster_state:ok") &&
			strings.Contains(old.Do("CLUSTER", "NODES").Text, addedID)
	})
	beginMove := func(key string) (slot string) {
		slot = strconv.Itoa(cluster.Slot(key))
		added.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", oldID)
		old.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", addedID)
		return slot
	}

	first := beginMove("first")
	if ops := c.do(get("first"), get("elsewhere")); ops[0].Node != added.Addr() || ops[1].Node != "" {
		t.Errorf("the reads name %q and %q; want %q and none", ops[0].Node, ops[1].Node, added.Addr())
	}
	eventually(t, "a delete not to name a node that has no slot", func() bool { return c.do(del("first"))[0].Node == "" })

	added.Do("CLUSTER", "SETSLOT", first, "NODE", addedID)
	old.Do("CLUSTER", "SETSLOT", first, "NODE", addedID)
	beginMove("second")
	if got := c.do(del("second"))[0].Node; got != added.Addr() {
		t.Errorf("the delete names %q; want %q, which has a slot by now", got, added.Addr())
	}
	c.recover()
	if !slices.Contains(c.Nodes(), added.Addr()) {
		t.Errorf("the nodes are %q, without the one that the delete named", c.Nodes())
	}
}
