package engine

import (
	"context"
	"hash/maphash"
	"math/bits"
	"time"
	"unsafe"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/grammar"
	"github.com/lamina/lamina/layer"
)

// A record is the content of a local entry, or of a load's result.
type record[K comparable, V any] struct {
	table   *Table[K, V]
	id      K
	variant string        // the dimensions' values, packed
	calm    time.Duration // until when a read only serves it: when it expires, or is due a refresh
	absent  bool
	value   V
	backoff backoff // of its refreshes
}

type item[K comparable, V any] = layer.Item[record[K, V]]

// mix folds n into the hash h.
func mix(h, n uint64) uint64 {
	hi, lo := bits.Mul64(h^n, 0x9e3779b97f4a7c15)
	return hi ^ lo
}

// dimensionValues has room for the values of any entity's dimensions.
type dimensionValues [grammar.MaxDimensions]string

// Get returns the value of id, loading it with load, or else the table's loader.
//
// Its first half is the read path cut down to the common case: a fresh local entry, outside any
// load or transaction. It allocates nothing but the caller's copy.
func (t *Table[K, V]) Get(ctx context.Context, id K, load func(context.Context) (V, error)) (v V, err error) {
	if t.def.Normalize != nil {
		id = t.def.Normalize(id)
	}
	state := ambient.From(ctx)
	if state.Env() != nil {
		return t.get(ctx, id, load, false)
	}
	var values dimensionValues
	var dims uint64
	for i, d := range t.keys.Dims {
		value := state.Lookup(ctx, d)
		values[i], dims = value.Text, mix(dims, value.Hash)
	}
	tiers := t.core.tiers
	it := layer.Find[record[K, V]](tiers, mix(dims, maphash.Comparable(t.seed, id)))
	if it == nil {
		return t.get(ctx, id, load, true)
	}
	r, now := &it.Content, tiers.Now()
	if r.table != t || r.id != id || !packs(r.variant, values[:len(t.keys.Dims)]) ||
		now >= r.calm || !tiers.Current(&it.Entry, now) || t.def.Validate != nil && !t.valid(r) {
		return t.get(ctx, id, load, true)
	}
	t.meter.localHits.add(uintptr(unsafe.Pointer(&values)))
	switch {
	case r.absent:
		return v, ErrNotFound
	case t.def.Shared:
		return r.value, nil
	}
	return t.def.Coder.Copy(r.value), nil
}

func (t *Table[K, V]) get(ctx context.Context, id K, load func(context.Context) (V, error), counted bool) (V, error) {
	var req Request[K, V]
	if load != nil {
		req.Load = func(ctx context.Context, _ K, _ *Load[V]) (V, error) { return load(ctx) }
	}
	res, err := t.read(ctx, id, req, counted)
	return res.Value, err
}

// copy returns a caller's own copy of a stored value.
func (t *Table[K, V]) copy(v V) V {
	if t.def.Shared {
		return v
	}
	return t.def.Coder.Copy(v)
}

// valid runs Validate, on a copy. A panic counts as a failure.
func (t *Table[K, V]) valid(r *record[K, V]) (ok bool) {
	if t.def.Validate == nil || r.absent {
		return true
	}
	return t.guard("Validate", func() error { return t.def.Validate(t.copy(r.value)) }) == nil
}
