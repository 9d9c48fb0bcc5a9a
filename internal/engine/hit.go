package engine

import (
	"context"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/local"
)

// hit is the read path cut down to the common case: a local entry that is fresh, and valid by the
// mirror alone. In every other case it returns nil. It allocates nothing, unless the id holds a pointer.
// parent is the run that ctx belongs to, if any. Every read begins here, so only here is a use of the entry counted.
func (t *Table[K, V]) hit(
	ctx context.Context, id K, own []string, bringsLoader bool,
) (it *item[K, V], parent *instance.Run, now time.Duration) {
	values := new([4]string)[:] // clearing room for the most would take a twentieth of a hit's time
	if len(t.Keys.Dims) > len(values) {
		values = new([grammar.MaxDimensions]string)[:]
	}
	values = values[:len(t.Keys.Dims)]
	ctx, state := ambient.Of(ctx)
	now, variant, err := t.BeginHit(ctx, state, values, own)
	if err != nil {
		return nil, nil, now
	}
	if state.Env() != nil {
		var mayHit bool
		parent, mayHit = t.ReadIn(ctx, state)
		if !mayHit {
			return nil, nil, now
		}
	}
	return t.findFresh(ctx, id, values, variant, now, bringsLoader), parent, now
}

// findFresh is the part of hit that differs from id to id.
func (t *Table[K, V]) findFresh(
	ctx context.Context, id K, values []string, variant uint64, now time.Duration, bringsLoader bool,
) *item[K, V] {
	var who identity[K]
	if t.identify(&who, id, variant) != nil {
		return nil
	}
	it := local.Find(t.Core.Local, &t.owner, who.hash)
	if !matches(it, &who, values) || now >= it.Content.refreshAt || !t.Core.Local.Valid(&it.Entry, now) {
		return nil
	}
	if it.Content.premises != nil && !suits(ctx, it.Content.premises, bringsLoader) {
		return nil
	}
	if t.def.Validate != nil && t.rejects(it) || !t.AllowsHit(&it.Entry, now) {
		return nil
	}
	return it
}

// countHit ends a read that hit has answered.
func (t *Table[K, V]) countHit(entry *local.Entry, parent *instance.Run) {
	if parent != nil {
		parent.Inherit(t.Core, entry)
	}
	t.Meter.LocalHit()
}

// takeHit ends a read that hit has answered, and returns its result.
func (t *Table[K, V]) takeHit(it *item[K, V], parent *instance.Run, now time.Duration) (res Result[V], err error) {
	res.Source, res.TTL, res.Age = Local, it.Fresh-now, max(now-it.Written, 0)
	res.Value, err = t.valueOf(it)
	t.countHit(&it.Entry, parent)
	return res, err
}
