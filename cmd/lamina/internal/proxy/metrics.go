package proxy

import (
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/lamina/lamina/cache"
)

// writeMetrics writes a cache's counters and gauges in Prometheus's text format, under the names that
// OpenTelemetry's exporter gives the library's metrics. Names of services and entities need no escaping.
func writeMetrics(w io.Writer, service string, stats cache.Stats) {
	type counts = map[string]uint64
	counter := func(name, help, label string, of func(cache.EntityStats) counts) {
		fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s counter\n", name, help)
		for _, entity := range slices.Sorted(maps.Keys(stats.Entities)) {
			values := of(stats.Entities[entity])
			for _, value := range slices.Sorted(maps.Keys(values)) {
				fmt.Fprintf(w, "%s{lamina_service=%q,lamina_entity=%q,%s=%q} %d\n", name, service, entity, label, value, values[value])
			}
		}
	}
	gauge := func(name, help string, value int64) {
		fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s gauge\n%[1]s{lamina_service=%[3]q} %d\n", name, help, service, value)
	}

	counter("lamina_reads_total", "Reads, by where their result came from.", "lamina_outcome", func(e cache.EntityStats) counts {
		n := e.Reads
		return counts{"l1": n.L1, "l2": n.L2, "loaded": n.Loaded, "joined": n.Joined, "stale": n.Stale, "bypassed": n.Bypassed}
	})
	counter("lamina_misses_total", "Lookups that found nothing to serve, by cause.", "lamina_cause", func(e cache.EntityStats) counts {
		n := e.Misses
		return counts{"absent": n.Absent, "expired": n.Expired, "invalidated": n.Invalidated, "damaged": n.Damaged}
	})
	counter("lamina_not_stored_total", "Results that were not written to the backend, by cause.", "lamina_cause", func(e cache.EntityStats) counts {
		n := e.NotStored
		return counts{
			"no_store": n.NoStore, "undeclared_dimension": n.UndeclaredDimension, "too_large": n.TooLarge, "rejected": n.Rejected,
			"expired": n.Expired, "not_admitted": n.NotAdmitted, "unverified": n.Unverified, "invalidated": n.Invalidated,
			"backend": n.Backend, "over_budget": n.OverBudget,
		}
	})
	counter("lamina_verifications_total", "Hits that were picked for a check against the source, by result.", "lamina_result", func(e cache.EntityStats) counts {
		return counts{"same": e.Verified.Same, "different": e.Verified.Different, "skipped": e.Verified.Skipped}
	})
	counter("lamina_invalidations_total", "Invalidations asked for, by what they name.", "lamina_target", func(e cache.EntityStats) counts {
		return counts{"record": e.Invalidations} // the proxy purges nothing but URLs
	})
	counter("lamina_load_duration_seconds_count", "Requests to the upstream that were loads.", "lamina_result", func(e cache.EntityStats) counts {
		return counts{"ok": e.Loads - min(e.LoadErrors, e.Loads), "error": e.LoadErrors}
	})
	var breakerOpen int64
	if stats.BreakerOpen {
		breakerOpen = 1
	}
	gauge("lamina_breaker_open", "1 while the backend is taken to be down.", breakerOpen)
	gauge("lamina_queue_length", "Invalidations that the backend has not acknowledged.", int64(stats.QueueLength))
	gauge("lamina_local_size_bytes", "Estimated size of the local tier.", stats.LocalBytes)
}
