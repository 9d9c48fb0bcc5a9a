package cache

import (
	"context"
	"errors"

	"github.com/lamina/lamina/internal/engine"
)

// An Entity reads and invalidates the records of one [Spec]. It is safe for concurrent use.
//
// Its methods take dimension values from their context. If one is missing, the error matches
// keyspace.ErrMissingDimension.
type Entity[K comparable, V any] struct{ table *engine.Table[K, V] }

// Get returns the value of id from the process, else from the backend, else from the loader.
// A backend that fails never fails the read. Callers that miss together share one load.
// For a record that does not exist, the error matches [ErrNotFound].
func (e *Entity[K, V]) Get(ctx context.Context, id K) (V, error) {
	return e.table.Get(ctx, id, nil)
}

// GetOrLoad is Get with load in place of the Spec's loaders. Other callers may get its result, and
// it may run after this call has returned, so it should depend on the id and dimensions only.
// If ctx has another entity's scope or identity that this one lacks, load may have captured it,
// and so the call goes around the cache. It never returns what [Entity.Set] stored.
func (e *Entity[K, V]) GetOrLoad(ctx context.Context, id K, load func(context.Context) (V, error)) (V, error) {
	return e.table.Get(ctx, id, load)
}

// GetMany returns the values of the ids that exist, under the ids as they were given. The ids that
// no tier has, and nobody is loading, go to LoadMany in one call, or else to Load, several at a time.
//
// If some fail, it returns the others with the first error.
func (e *Entity[K, V]) GetMany(ctx context.Context, ids []K) (map[K]V, error) {
	values := make(map[K]V, len(ids))
	var first error
	err := e.table.ReadMany(ctx, ids, engine.Reading, func(id K, res *engine.Result[V], err error) {
		if err == nil {
			values[id] = res.Value
		} else if first == nil && !errors.Is(err, ErrNotFound) {
			first = err
		}
	})
	if err != nil {
		return nil, err
	}
	return values, first
}

// Peek returns the value of id if either tier has a fresh one. It never loads.
// A cached absence is a miss, like any other. A load that goes on after such a miss is not stored.
func (e *Entity[K, V]) Peek(ctx context.Context, id K) (V, bool, error) {
	res, err := e.table.Read(ctx, id, engine.Peeking)
	if errors.Is(err, ErrNotFound) {
		return res.Value, false, nil
	}
	return res.Value, res.Source != engine.None, err
}

// Set invalidates the record. If the Spec has no loader and no Tags, so that the cache is the value's
// only home, Set then stores v as the variant that ctx selects, except under [Bypass] or [Cache.Defer].
//
// Like Invalidate, Set returns [ErrQueued] while the backend is down.
func (e *Entity[K, V]) Set(ctx context.Context, id K, v V) error { return e.table.Set(ctx, id, v) }

// Invalidate drops the records in all their variants and versions, and everything built from them.
// Call it after the source has changed, an insert included: a cached page may rest on the record's absence.
// It needs only the scopes from ctx, and goes ahead if ctx is cancelled.
//
// While the backend is down the error matches [ErrQueued], which is no reason to fail the write.
// Inside a database transaction, use the context of [Cache.Defer].
func (e *Entity[K, V]) Invalidate(ctx context.Context, ids ...K) error {
	return e.table.Invalidate(ctx, ids...)
}

// InvalidateAll drops all the entity's records, in every scope, and everything built from them.
func (e *Entity[K, V]) InvalidateAll(ctx context.Context) error { return e.table.InvalidateAll(ctx) }

// Key returns the key that the entry has in the backend now. It changes when the service, the
// entity or a scope is invalidated, so Key fails if it cannot learn their generations.
func (e *Entity[K, V]) Key(ctx context.Context, id K) (string, error) { return e.table.Key(ctx, id) }
