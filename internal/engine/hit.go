package engine

import (
	"context"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/generation"
	"github.com/lamina/lamina/internal/grammar"
	"github.com/lamina/lamina/internal/local"
)

// Get returns the value of id, loading it with load, or else the table's loader.
func (t *Table[K, V]) Get(ctx context.Context, id K, load func(context.Context) (V, error)) (v V, err error) {
	id = t.normalize(id)
	it, parent, _ := t.hit(ctx, id)
	if it == nil {
		return t.get(ctx, id, load)
	}
	switch { // as valueOf would, but without passing a large value from one function to the next
	case it.Absent:
		err = ErrNotFound
	case t.def.Shared:
		v = it.Content.value
	default:
		v = t.def.Coder.Copy(it.Content.value)
	}
	t.countHit(it, parent) // last: an atomic add holds up the fetch of the value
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
	it, parent, _ := t.hit(ctx, t.normalize(id))
	if it == nil {
		return v, false, nil
	}
	v, err = t.valueOf(it)
	t.countHit(it, parent)
	return v, true, err
}

// HitIf is Hit for a caller that must see a value, and the time until it expires, before it takes it.
// accept must not modify the value. An absence is never taken.
func (t *Table[K, V]) HitIf(ctx context.Context, id K, accept func(v V, ttl time.Duration) bool) (v V, ttl time.Duration, ok bool) {
	it, parent, now := t.hit(ctx, t.normalize(id))
	if it == nil || it.Absent || !accept(it.Content.value, it.Fresh-now) {
		return v, 0, false
	}
	t.countHit(it, parent)
	return t.copy(it.Content.value), it.Fresh - now, true
}

// hit is the read path cut down to the common case: a local entry that is fresh, and valid by the
// mirror alone. In every other case it returns nil. It allocates nothing, unless the id holds a pointer.
// parent is the load that ctx belongs to, if any.
func (t *Table[K, V]) hit(ctx context.Context, id K) (_ *item[K, V], parent *activeLoad, now time.Duration) {
	state, store := ambient.From(ctx), t.core.Local
	now = t.core.Mirror.Now()   // before the entry is fetched: reading the clock waits for every earlier fetch
	values := new([4]string)[:] // clearing room for the most would take a twentieth of a hit's time
	if len(t.keys.Dims) > len(values) {
		values = new([grammar.MaxDimensions]string)[:]
	}
	values = values[:len(t.keys.Dims)]
	var who identity[K]
	if variant, err := t.keys.Resolve(ctx, state, values); err != nil || t.identify(&who, id, variant) != nil {
		return nil, nil, now
	}
	it := local.Find(store, &t.owner, who.hash)
	if !matches(it, &who, values) || now >= it.Content.refreshAt {
		return nil, nil, now
	}
	if verdict, _ := t.judgeLocal(it, now, nil); verdict != generation.Valid {
		return nil, nil, now
	}
	if notOn := t.core.notOn.Load(); notOn != nil && notOn.bar(&it.Basis, false) || t.pickSample(uint64(now)^who.hash) {
		return nil, nil, now
	}
	if env, _ := state.Env().(*env); env != nil {
		if parent = env.running(); env.bypass || parent.checks() {
			return nil, nil, now
		}
		t.keys.Report(state)
	}
	return it, parent, now
}

// countHit ends a read that hit has answered.
func (t *Table[K, V]) countHit(it *item[K, V], parent *activeLoad) {
	if parent != nil {
		parent.inherit(t.core, &it.Entry)
	}
	t.meter.localHits.add()
}
