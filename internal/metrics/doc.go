// Package metrics holds a cache's counters, and the one table that names them. cache.Stats,
// OpenTelemetry and the status page all read that table.
//
//	counters.go    the table; meter.go counts for an entity, and part.go and routes.go for a route or a statement
//	reasons.go     why a result is not stored; causes.go has the other causes of a load
//	account.go     the one cause of each load; history.go remembers what became of earlier entries
//	snapshot.go    all counts at one moment; registry.go reports them to OpenTelemetry
//	conditions.go  what needs attention; problems.go and part_problems.go find where that holds
package metrics
