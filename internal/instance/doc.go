// Package instance is the inside of a cache.Cache, apart from its reads, which are package engine's.
//
//	Core    the tiers, the configuration and the life of one cache
//	Entity  what is defined on it, whatever its types: policy, keys, mode and log
//	Run     one run of a loader: what it reads, and the guards that keep its result to its own caller
//	Env     the run and the transaction that a context belongs to
//
// Invalidations are here too, since they need no entry.
package instance
