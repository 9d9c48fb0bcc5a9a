// Package cache is a two-tier cache in which an invalidated value does not come back.
//
// Make one [Cache] for a service, and [Define] an [Entity] for each kind of record. [Entity.Get]
// returns a value from the process, else from the backend, else from the entity's loader. After
// the source changes, call [Entity.Invalidate], or have package sqlwatch do that for you.
//
// Package keyspace puts the tenant, locale or user into keys. The packages under backend connect
// instances, those under middleware cache HTTP and gRPC, statuspage shows what a cache is doing, and
// cachetest is for your tests.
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
// product thus drops every page that was built from it.
//
// Keys hold a hash of the value's shape, so a build never reads what another wrote for a different
// struct, while an invalidation from either reaches both.
//
// # What is fast
//
// A local hit sends nothing and, with [Spec].Shared or a value without maps, slices or pointers,
// allocates nothing. A hit in the backend is one round trip, and a fill is three.
package cache
