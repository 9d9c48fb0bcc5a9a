package engine

import (
	"context"
	"hash/maphash"
	"math/bits"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/grammar"
	"github.com/lamina/lamina/layer"
)

// A record is the content of a local entry, or of a load's result.
type record[K comparable, V any] struct {
	id      K
	text    string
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
func (t *Table[K, V]) Get(ctx context.Context, id K, load func(context.Context) (V, error)) (v V, err error) {
	if t.def.Normalize != nil {
		id = t.def.Normalize(id)
	}
	switch r := t.hit(ctx, id); {
	case r == nil:
		return t.get(ctx, id, load)
	case r.absent:
		err = ErrNotFound
	case t.def.Shared:
		v = r.value
	default:
		v = t.def.Coder.Copy(r.value)
	}
	t.meter.localHits.add() // last: an atomic add holds up the fetch of the value
	return v, err
}

func (t *Table[K, V]) get(ctx context.Context, id K, load func(context.Context) (V, error)) (V, error) {
	req := Request[K, V]{AfterHit: true}
	if load != nil {
		req.Load = func(ctx context.Context, _ K, _ *Load[V]) (V, error) { return load(ctx) }
	}
	res, err := t.read(ctx, id, req)
	return res.Value, err
}

// Hit returns the value of id, or ErrNotFound, if that needs no more than a fresh local entry.
// Otherwise ok is false, and the caller goes on to Read with AfterHit set.
func (t *Table[K, V]) Hit(ctx context.Context, id K) (v V, ok bool, err error) {
	switch r := t.hit(ctx, t.normalize(id)); {
	case r == nil:
		return v, false, nil
	case r.absent:
		err = ErrNotFound
	default:
		v = t.copy(r.value)
	}
	t.meter.localHits.add()
	return v, true, err
}

// hit is the read path cut down to the common case: a fresh local entry, outside any load or
// transaction. It allocates nothing, and returns nil in every other case. The caller counts the hit.
func (t *Table[K, V]) hit(ctx context.Context, id K) *record[K, V] {
	state := ambient.From(ctx)
	if state.Env() != nil || t.ids.ByText() {
		return nil
	}
	tiers := t.core.tiers
	now := tiers.Now() // before the entry is fetched: reading the clock waits for every earlier load
	var values dimensionValues
	var dims uint64
	for i, d := range t.keys.Dims {
		value := state.Lookup(ctx, d)
		values[i], dims = value.Text, mix(dims, value.Hash)
	}
	it := layer.Find(tiers, &t.owner, mix(dims, maphash.Comparable(t.seed, id)))
	if it == nil {
		return nil
	}
	r := &it.Content
	if r.id != id || !packs(r.variant, values[:len(t.keys.Dims)]) ||
		now >= r.calm || !tiers.Current(&it.Entry, now) || t.def.Validate != nil && !t.valid(r) {
		return nil
	}
	return r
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
