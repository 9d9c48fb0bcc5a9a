package testserver

import (
	"crypto/rand"
	"fmt"
)

// ReplicaOf starts a server that follows the primary at addr, which may be a [Relay]'s, and waits
// until it has the data.
func ReplicaOf(t TB, addr string, args ...string) *RedisServer {
	t.Helper()
	replica := Redis(t, append([]string{"--replicaof", "127.0.0.1", portOf(addr)}, args...)...)
	replica.awaitText("master_link_status:up", "INFO", "replication")
	return replica
}

// CatchUp waits until the replica r has all that primary has acknowledged.
func (r *RedisServer) CatchUp(primary *RedisServer) {
	r.t.Helper()
	r.awaitText("master_link_status:up", "INFO", "replication")
	want := primary.Stat("master_repl_offset:")
	await(r.t, r.addr+" to catch up", func() error {
		if got := r.Stat("master_repl_offset:"); got < want {
			return fmt.Errorf("it is at offset %d of %d", got, want)
		}
		return nil
	})
}

// FallBehind cuts the replica r off from its primary, until resume is called. It keeps its data,
// and can still be promoted.
func (r *RedisServer) FallBehind() (resume func()) {
	r.t.Helper()
	r.Do("CONFIG", "SET", "masteruser", rand.Text())
	r.Do("CONFIG", "SET", "masterauth", rand.Text())
	r.Do("CLIENT", "KILL", "TYPE", "master")
	return func() {
		r.t.Helper()
		r.Do("CONFIG", "SET", "masteruser", "")
		r.Do("CONFIG", "SET", "masterauth", r.password)
	}
}
