package row

import (
	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

// A backend is the running servers of a shared tier.
type backend struct {
	addr      string
	servers   []*testserver.Server
	redis     []*testserver.RedisServer // the same servers, unless they are memcached
	memcached *testserver.Server
}

func startBackend(t testserver.TB, topology contender.Topology) *backend {
	b := new(backend)
	switch topology {
	case contender.Memcached:
		b.memcached = testserver.Memcached(t, "-m", "512")
		b.servers = append(b.servers, b.memcached)
	case contender.Cluster:
		b.redis = testserver.Cluster(t).Nodes
	default:
		b.redis = append(b.redis, testserver.Redis(t))
	}
	for _, node := range b.redis {
		b.servers = append(b.servers, node.Server)
	}
	b.addr = b.servers[0].Addr()
	return b
}

func (b *backend) empty() {
	if b.memcached != nil {
		b.memcached.Stop()
		b.memcached.Start()
	}
	for _, node := range b.redis {
		node.Do("FLUSHALL", "SYNC")
	}
}

func (b *backend) redisKeys() (keys int64) {
	for _, node := range b.redis {
		keys += node.Do("DBSIZE").Int
	}
	return keys
}

// onlyRedis returns the server, if the backend is one Redis.
func (b *backend) onlyRedis() *testserver.RedisServer {
	if len(b.redis) != 1 {
		return nil
	}
	return b.redis[0]
}
