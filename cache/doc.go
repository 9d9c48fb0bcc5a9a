// Package cache is a two-tier cache in which an invalidated value does not come back.
//
// Make one [Cache] for a service, and [Define] an [Entity] for each kind of record:
//
//	c, err := cache.New(cache.Config{Service: "shop"})
//	…
//	users, err := cache.Define(c, cache.Spec[int64, User]{Name: "user", TTL: time.Hour, Load: loadUser})
//	…
//	user, err := users.Get(ctx, 42)
//
// [Entity.Get] returns a value from the process, else from the backend, else from the entity's loader.
// After the source changes, call [Entity.Invalidate], or have package sqlwatch do that for you.
//
// Package keyspace puts the tenant, locale or user into keys. The packages under backend connect
// instances, and those under middleware cache HTTP, gRPC and SQL. Package statuspage shows what a cache
// is doing, and cachetest is for your tests.
//
// # What is shared
//
// A result goes to other callers only if nothing that the cache can see says that it depends on its own.
// If a loader reads a value of its caller's context that the key lacks, such as a tenant or a transaction,
// the result is returned but not stored, and the log says once what was read. Make that value a
// [keyspace.Dimension] of the entity, or list it in [Config].UnkeyedContextValues if results do not depend on it.
// The cache cannot see what does not pass through the loader's context, such as a global variable.
//
// # Outages
//
// A backend that fails never fails a read. An invalidation then holds on this instance, is queued
// for the others, and returns an error that matches [ErrQueued]: check for that wherever you invalidate.
//
// # The model
//
// Every entry depends on generations: small backend keys for its record, its entity, its scopes, its
// tags and the service. A load notes them before it reads the source, and the entry is valid while
// none has changed. An invalidation deletes one. So dropping a tenant is one delete, and a slow load
// that ends after an invalidation writes an entry that nobody accepts.
//
// A loader that reads other entries through its context inherits their generations. Invalidating a
// product thus drops every page that was built from it. One entry may have 4,096 such dependencies,
// tags included. A result with more is not stored.
//
// Keys hold a hash of the value's shape, so a build never reads what another wrote for a different
// struct, while an invalidation from either reaches both.
//
// # What is fast
//
// A local hit sends nothing and, with [Spec].Shared or a value without maps, slices or pointers,
// allocates nothing. A hit in the backend is one round trip, and a fill is three.
package cache
