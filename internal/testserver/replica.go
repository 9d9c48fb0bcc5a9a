package testserver

// AddReplica starts a node that follows primary, and waits until it has the data and every node in
// Nodes lists it. It is not added to Nodes. It takes over only when told to, so an outage lasts however slow the test.
func (c *RedisCluster) AddReplica(primary *RedisServer) *RedisServer {
	c.t.Helper()
	replica := Redis(c.t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1",
		"--cluster-require-full-coverage", "no", "--cluster-replica-no-failover", "yes")
	for _, node := range c.Nodes {
		node.Do("CLUSTER", "MEET", "127.0.0.1", portOf(replica.addr))
	}
	replica.awaitText("cluster_slots_ok:16384", "CLUSTER", "INFO")
	id := primary.Do("CLUSTER", "MYID").Text
	replica.awaitText("OK", "CLUSTER", "REPLICATE", id)
	replica.awaitText("master_link_status:up", "INFO", "replication")
	for _, node := range c.Nodes {
		node.awaitText("slave,nofailover "+id, "CLUSTER", "NODES")
	}
	return replica
}

// Save writes a snapshot. It waits for one that the server is making for a replica, during which SAVE is refused.
func (r *RedisServer) Save() {
	r.t.Helper()
	await(r.t, "a snapshot", func() error {
		_, err := r.Try("SAVE")
		return err
	})
}
