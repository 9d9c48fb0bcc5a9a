// Package engine decides what to serve and when to load. Entities, HTTP, gRPC and SQL all read through it.
//
// read.go tells a read from top to bottom. The other files hold the detail of its steps, in this order:
//
//	hit.go     a fresh, valid local entry
//	flight.go  callers that miss together share one lookup and load
//	lookup.go  what the two tiers have
//	claim.go   the turn, and the lease that other processes wait for
//	runner.go  the two ways to run a loader: detached, and inline
//	commit.go  what becomes of its results
//	wait.go    what each caller takes from a flight
//
// call.go has the small steps that all of them use, item.go the local entry, and loader.go a loader's results.
// direct.go loads without a flight, many.go reads batches, refresh.go and verify.go load in the background,
// and account.go counts. request.go and load.go are what a middleware sees.
//
// A middleware calls [Table.Serve], and its loader is given a [Load]. Package instance holds all that does not
// depend on a table's types, package layer does the round trips, and package generation says what is valid.
package engine
