// Package metrics holds a cache's counters, and the one table that names them. cache.Stats,
// OpenTelemetry and the status page all read that table.
package metrics
