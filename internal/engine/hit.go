package engine

import (
	"context"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
)

// Get returns the value of id, loading it with load, or else the table's loader.
func (t *Table[K, V]) Get(ctx context.Context, id K, load func(context.Context) (V, error)) (v V, err error) {
	id = t.normalize(id)
	if load != nil && t.mayCapture(ctx) {
		return t.get(ctx, id, load, true)
	}
	it, parent, _ := t.hit(ctx, id, load != nil)
	if it == nil {
		return t.get(ctx, id, load, false)
	}
	switch { // as valueOf would, but without passing a large value from one function to the next
	case it.Absent:
		err = ErrNotFound
	case t.def.Shared:
		v = it.Content.value
	default:
		v = t.def.Coder.Copy(it.Content.value)
	}
	t.countHit(&it.Entry, parent) // last: an atomic add holds up the fetch of the value
	return v, err
}

func (t *Table[K, V]) get(ctx context.Context, id K, load func(context.Context) (V, error), direct bool) (V, error) {
	req := Request[K, V]{AfterHit: true, direct: direct}
	if load != nil {
		req.Load = func(ctx context.Context, _ K, _ *Load[V]) (V, error) { return load(ctx) }
	}
	res, err := t.read(ctx, id, req)
	return res.Value, err
}

// Hit returns the value of id, or ErrNotFound, if that needs no more than a fresh local entry.
// Otherwise ok is false, and the caller goes on to Read with AfterHit set.
func (t *Table[K, V]) Hit(ctx context.Context, id K) (v V, ok bool, err error) {
	it, parent, _ := t.hit(ctx, t.normalize(id), true)
	if it == nil {
		return v, false, nil
	}
	v, err = t.valueOf(it)
	t.countHit(&it.Entry, parent)
	return v, true, err
}

// HitIf is Hit for a caller that must see a value, and the time until it expires, before it takes it.
// accept must not modify the value. An absence is never taken.
func (t *Table[K, V]) HitIf(ctx context.Context, id K, accept func(v V, ttl time.Duration) bool) (v V, ttl time.Duration, ok bool) {
	it, parent, now := t.hit(ctx, t.normalize(id), true)
	if it == nil || it.Absent || !accept(it.Content.value, it.Fresh-now) {
		return v, 0, false
	}
	t.countHit(&it.Entry, parent)
	return t.copy(it.Content.value), it.Fresh - now, true
}

// hit is the read path cut down to the common case: a local entry that is fresh, and valid by the
// mirror alone. In every other case it returns nil. It allocates nothing, unless the id holds a pointer.
// parent is the load that ctx belongs to, if any.
//
// The steps that do not depend on K and V are methods of entity, since generic code inlines few calls.
func (t *Table[K, V]) hit(ctx context.Context, id K, bringsLoader bool) (_ *item[K, V], parent *activeLoad, now time.Duration) {
	values := new([4]string)[:] // clearing room for the most would take a twentieth of a hit's time
	if len(t.keys.Dims) > len(values) {
		values = new([grammar.MaxDimensions]string)[:]
	}
	values = values[:len(t.keys.Dims)]
	var who identity[K]
	ctx, state := ambient.Of(ctx)
	now, variant, err := t.beginHit(ctx, state, values)
	if err != nil || t.identify(&who, id, variant) != nil {
		return nil, nil, now
	}
	it := local.Find(t.core.Local, &t.owner, who.hash)
	if !matches(it, &who, values) || now >= it.Content.refreshAt {
		return nil, nil, now
	}
	if verdict, _ := t.judgeLocal(it, now, nil); verdict != generation.Valid {
		return nil, nil, now
	}
	parent, ok := t.allowHit(ctx, state, &it.Entry, now)
	if !ok || it.Content.absent != nil && !suits(ctx, it.Content.absent, bringsLoader) {
		return nil, nil, now
	}
	return it, parent, now
}

// beginHit reads the clock and the dimensions. The clock comes before the entry is fetched,
// because reading it waits for every earlier fetch.
func (e *entity) beginHit(ctx context.Context, state *ambient.State, values []string) (now time.Duration, variant uint64, err error) {
	now = e.core.Mirror.Now()
	variant, err = e.keys.Resolve(ctx, state, values)
	return now, variant, err
}

// allowHit reports whether the modes, the sampling and the caller's context let a valid entry be served at once.
func (e *entity) allowHit(ctx context.Context, state *ambient.State, entry *local.Entry, now time.Duration) (parent *activeLoad, ok bool) {
	if notOn := e.core.notOn.Load(); notOn != nil && notOn.bar(&entry.Basis, false) || e.pickSample(uint64(now)^entry.Hash()) {
		return nil, false
	}
	if env, _ := state.Env().(*env); env != nil {
		if parent = env.running(); env.bypassed() || parent.checks() {
			return nil, false
		}
		e.keys.Report(ctx, state)
	}
	return parent, true
}

// countHit ends a read that hit has answered.
func (e *entity) countHit(entry *local.Entry, parent *activeLoad) {
	if parent != nil {
		parent.inherit(e.core, entry)
	}
	e.meter.LocalHit()
}
