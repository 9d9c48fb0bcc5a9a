package cache

import (
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
)

// Stats are a cache's counts since it was made, and its state now. OpenTelemetry reads the same counters.
type Stats struct {
	Entities map[string]EntityStats // by name; each middleware, and each gRPC method, is one

	Invalidations uint64 // records, entities, scopes, tags and services named, in all
	BreakerOpen   bool   // the backend, or one of its nodes, is taken to be down
	QueueLength   int    // invalidations that the backend has not acknowledged
	LocalBytes    int64  // the estimated size of the local tier

	WithoutBackend WithoutBackend
	Failovers      uint64 // times that the backend may have lost invalidations, as by a failover or a restart
	FailoverDrops  uint64 // the Failovers at which this instance had to drop every entry
}

// WithoutBackend counts the reads that went on without the backend, by cause. A batch counts once.
type WithoutBackend struct {
	Unreachable uint64 // a node that the read needed was down, or had just failed
	Timeout     uint64 // BackendTimeout, or half of the caller's deadline, ran out
	Queued      uint64 // an invalidation had yet to be delivered
	Failover    uint64 // a node had a new primary, and the instances were sending it their invalidations again
	Refused     uint64 // the server refused to read
}

// Stats returns the cache's counts and state.
func (c *Cache) Stats() Stats {
	s := instance.Of(c).Metrics.Snapshot()
	stats := Stats{
		Entities: make(map[string]EntityStats), Invalidations: metrics.Sum(s.Total().Invalidations[:]),
		BreakerOpen: s.BreakerOpen, QueueLength: s.Queued, LocalBytes: s.LocalBytes,
		WithoutBackend: WithoutBackend(s.WithoutBackend), Failovers: s.Failovers, FailoverDrops: s.FailoverDrops,
	}
	for name, e := range s.Entities {
		if name != "" {
			stats.Entities[name] = entityStats(e)
		}
	}
	return stats
}
