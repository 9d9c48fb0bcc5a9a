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
// [Entity.Get] returns a value from the process, else from the backend, else from the entity's loader. After the
// source changes, call [Entity.Invalidate], or have package sqlwatch do that for you.
//
// Package keyspace puts the tenant, locale or user into keys. The packages under backend connect instances, and
// those under middleware cache HTTP, gRPC and SQL. Package statuspage shows what a cache is doing, and cachetest is
// for your tests.
//
// # What is shared
//
// A result goes to other callers only if nothing that the cache can see says that it depends on its own. If a
// loader reads a value of its caller's context that the key lacks, such as a tenant or a transaction, the result is
// returned but not stored, and the log says once what was read. Make that value a [keyspace.Dimension] of the
// entity, or list it in [Config].UnkeyedContextValues if results do not depend on it. The cache cannot see what
// does not pass through the loader's context, such as a global variable.
//
// # Outages
//
// A backend that fails never fails a read. An invalidation then holds on this instance, is queued for the others,
// and returns an error that matches [ErrQueued]: check for that wherever you invalidate.
//
// # The model
//
// Every entry depends on generations: small backend keys for its record, its entity, its scopes, its tags and the
// service. A load notes them before it reads the source, and the entry is valid while none has changed. An
// invalidation deletes one. So dropping a tenant is one delete, and a slow load that ends after an invalidation
// writes an entry that nobody accepts.
//
// A loader that reads other entries through its context inherits their generations. Invalidating a product thus
// drops every page that was built from it. One entry may have 4,096 such dependencies, tags included. A result with
// more is not stored.
//
// Keys hold a hash of the value's shape, so a build never reads what another wrote for a different struct, while an
// invalidation from either reaches both.
//
// # What is fast
//
// A local hit sends nothing and, with [Spec].Shared or a value without maps, slices or pointers, allocates nothing.
// A hit in the backend is one round trip, and a fill is three.
//
// # How a loader runs
//
// A loader's context has the first caller's values, but not that caller's cancellation. Each caller returns when
// its own context ends, and [Spec].LoadTimeout ends the load. Since a loader may outlive its caller, it gets a deep
// copy of the id, so an id that holds a pointer is not == to the caller's. If it panics, exits its goroutine, runs
// out of time or reads the entry that it is loading, its callers get an error, and the key stays usable.
//
// [Spec].MaxConcurrentLoads holds in every mode, and counts a loader until it returns. Reads under [Bypass] or
// [Cache.Defer] do not count, nor does a load inside another of the same entity.
//
// # One load for all instances
//
// The first instance to miss takes a lease, a short-lived key in the backend, and the others wait for its result.
// The holder renews the lease while it loads, so the others wait for a slow load, but not for a dead process. If
// the load fails, one waiting instance takes over, so a source that is down gets one call at a time. An instance
// stops waiting, and loads for itself, in these cases:
//
//   - One of its callers has spent half of the time that it had left.
//   - The other instance's result was invalidated, could not be stored, or is fresh for under 200 ms.
//   - The read is made inside a LoadMany of several ids, where two instances could wait for each other. Such a read
//     waits for one second, or not at all if it reads the same entity.
//
// # Batches
//
// [Entity.GetMany] reads the backend in chunks of 500 ids. A chunk takes one round trip, and a second if its
// entries have dependencies or tags that are new to this instance. The map that LoadMany returns may spell an id in
// any way that Normalize accepts, and an extra id is ignored. Without LoadMany, the calls of Load share the batch's
// BackendTimeout, so with a distant backend the last results of a large batch may be stored in the process only.
//
// # Results that are not stored
//
// Dependencies are recorded at any depth, from the loader's own goroutines too, and for reads that found nothing or
// failed. A result is unverified if the cache cannot confirm them. That happens when the loader has too many, reads
// an entry of another Cache, or goes on after an inner read was cancelled or a Peek missed. Such a result is
// returned, but not stored.
//
// A result that is built from one that may not be stored is not stored either. That includes one that
// StoreOnSecondUse or MaxNewKeysPerSecond turned away. Under those two options, an entry that already exists is
// still a hit, though its first read from the backend may take a second round trip. # Context values that need no
// listing
//
// A load may read these without their being in its key, or in [Config].UnkeyedContextValues:
//
//   - Spans, profiler labels, loggers and request ids. OpenTelemetry's baggage does count, if your own code reads
//     it.
//   - Whatever a logging handler, a hook or a propagator reads.
//   - A router's parameters, in an HTTP handler.
//   - What a dimension's From reads, if the dimension is in the key. If that is a struct or a map, such as a
//     token's claims, and the dimension is no Identity, only reads through the dimension's Value are excused.
//   - What the loader or handler has put in the context itself, such as its own transaction.
//   - Under an Identity dimension, the plain data that a middleware's handler reads, other than a transaction. The
//     entry then serves only callers with the same. A value that has changed in 8 loads in a row is logged, and its
//     entries are kept out of the backend.
//
// If a load looks for a value and finds none, its result is shared among callers who lack that value too. The entry
// holds the value's name. An instance whose own loads have not met that name cannot check its callers, so it loads
// once for itself.
package cache
