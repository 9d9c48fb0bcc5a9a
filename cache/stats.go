package cache

import "github.com/lamina/lamina/internal/engine"

// Stats are a cache's counts since it was made, and its state now. OpenTelemetry reads the same counters.
type Stats struct {
	Entities map[string]EntityStats // by name; each HTTP middleware and gRPC method is one

	Invalidations uint64 // records, entities, scopes, tags and services named, in all
	BreakerOpen   bool   // the backend is taken to be down
	QueueLength   int    // invalidations that the backend has not acknowledged
	LocalBytes    int64  // the estimated size of the local tier
}

// Stats returns the cache's counts and state.
func (c *Cache) Stats() Stats {
	core := engine.Of(c)
	status := core.Status()
	stats := Stats{
		Entities:    make(map[string]EntityStats),
		BreakerOpen: status.BreakerOpen, QueueLength: status.Queued, LocalBytes: status.LocalBytes,
	}
	for name, n := range core.Counts() {
		e := entityStats(&n)
		if stats.Invalidations += e.Invalidations; name != "" {
			stats.Entities[name] = e
		}
	}
	return stats
}
