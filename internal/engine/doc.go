// Package engine decides what to serve and when to load. Entities, HTTP and gRPC all read through it.
//
// A read, from top to bottom:
//
//	hit.go     Table.Get serves a fresh, valid local entry, and is done.
//	read.go    Otherwise it makes a call, which goes in rounds until each id that it wants has an answer.
//	local.go   Each round first serves what the local tier can. judgeLocal decides that, for hit.go too.
//	flight.go  Each id joins the flight of its key, or leads a new one. Callers that miss together share a flight.
//	lookup.go  The leader looks in the backend, on its own goroutine.
//	fill.go    On a miss it claims the key's lease, or waits for another process's load.
//	loader.go  It runs the loader, which package-level functions such as Tag reach through an activeLoad.
//	commit.go  It stores the result, and finishes the flight.
//	wait.go    Each caller then takes the flight's outcome, or goes round again if that may be stale.
//
// A middleware's loader is given a Load (load.go), through which it can end the others' wait early.
// Package tiers does the round trips, and package generation says what is valid.
// Comments cite the orderings of docs/architecture.md by number.
package engine
