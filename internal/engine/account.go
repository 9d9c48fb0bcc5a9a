package engine

import (
	"context"
	"errors"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
)

// This file tells packages metrics and inspect what reads do. It decides nothing about a read.

// countRead counts a read that takes an item, unless the caller only looks at it, and reports whether it did.
func (c *call[K, V]) countRead(w *want[K, V], it *item[K, V], from Source, err error) bool {
	t := c.t
	if c.purpose == refreshing || from != Loaded && err == nil && c.req.Terms != nil && c.terms(it).Uncounted {
		return false
	}
	t.Meter.Reads[from].Add(1)
	sampler := t.Core.Sampler.Load()
	observe, verify := sampler.Pick(&t.Entity, from)
	if observe {
		subject, _ := c.subject(w.id) // the id has been written before
		key := c.variant.Head + "*" + subject.Tail
		sampler.Observe(t.inspector.Sample(t.OwnID(w.id), c.variant.Values, key, from, 1/sampler.Observed))
	}
	if verify {
		c.verify(w.id, it)
	}
	return true
}

// countInShadow counts a lookup in shadow mode as what it would have been.
func (c *call[K, V]) countInShadow(f *flight[K, V], it *item[K, V], source Source, acceptable bool) {
	if !acceptable {
		c.t.Meter.Misses[f.miss].Add(1)
		return
	}
	f.shadowed = it
	c.t.Meter.ShadowHits.Add(1) // first, so that no report takes the read for a hit that was served
	c.t.Meter.Reads[source].Add(1)
}

// explainMiss says what a search found, in case a load follows. valid is the newest valid entry, or nil.
func (c *call[K, V]) explainMiss(se *search[K, V], valid *item[K, V], found *layer.Found) (note metrics.Note) {
	se.changed = nil
	if valid == nil && se.old == nil && c.t.ContextKeys.AnyDigested() {
		se.changed = c.changedValue(&se.who, found)
	}
	switch {
	case se.changed != nil:
		note = metrics.Note{Reason: metrics.ContextChanged, Saw: se.changed.Name}
	case valid != nil:
		c.t.Meter.Held(se.who.hash, valid.Fresh)
		note.Reason = metrics.TTLEnded
		if c.now() < valid.Fresh {
			note.Reason = metrics.Declined
		}
	case se.miss == metrics.Damaged:
		note.Reason = metrics.WasDamaged
	case se.old != nil && se.old.Basis.Proof == generation.Unverified:
		note.Reason = metrics.Unverified
	case se.old != nil && c.now() >= se.old.Fresh+c.t.def.StaleWhileRevalidate:
		note.Reason = metrics.TTLEnded // whatever has become of its generations, which expire too
	case se.miss == metrics.Invalidated:
		note = metrics.Note{Reason: metrics.Invalidation, Saw: inspect.OwnRecord}
		if len(found.Basis.Dependencies) > 0 {
			note.Saw = c.t.Core.Catalog.Blame(&found.Basis)
		} else if se.old != nil {
			note.Saw = c.t.Core.Catalog.Blame(&se.old.Basis)
		}
	case se.old != nil:
		note.Reason = metrics.Unconfirmed
	}
	return note
}

// changedValue returns the context key whose value keeps the call from an entry that either tier has, or nil.
func (c *call[K, V]) changedValue(who *identity[K], found *layer.Found) *ambient.Key {
	if it := c.peekLocal(who); it != nil {
		return it.Content.premises.Differing(c.ctx)
	}
	premises, _ := c.t.ContextKeys.Restore(found.Premises)
	return premises.Differing(c.ctx)
}

// countInRoute gives a load that is about to begin to its route, while a status page is there to show it.
func (t *Table[K, V]) countInRoute(r *instance.Run, id K) {
	if route := t.inspector.Naming.Route; route != nil && t.Core.Sampler.Load().Observe != nil {
		r.CountIn(t.Meter.Route(route(id)))
	}
}

// countLoad counts a flight's load, once the tiers have dealt with its result.
func (b *batch[K, V]) countLoad(f *flight[K, V], result *layer.Result, o *layer.Outcome) {
	if result.Abandoned {
		return
	}
	outcome := metrics.Outcome{
		Entry: f.hash, Miss: f.missNote, Unasked: b.purpose == refreshing || b.purpose == Warming,
		Shadowed: f.shadowed != nil, Failed: result.Failed, NotStored: o.NotStored,
		Kept: o.Local == layer.StoreValue && o.NotStored != metrics.TooLarge,
		Now:  result.Life.Written, Fresh: result.Life.Fresh, Backend: f.session.Spent(),
	}
	if t := b.t; len(t.Keys.Dims) > t.Keys.Scopes {
		outcome.Record, outcome.Vary = f.record().Generation(), t.inspector.Vary
	}
	b.load.Count(&outcome)
}

// SetNaming sets the way in which an operator names the table's records. Call it before the first read.
func (t *Table[K, V]) SetNaming(naming inspect.Naming[K, V]) {
	t.inspector = &inspect.Table[K, V]{
		Records: inspected[K, V]{t}, Catalog: t.Core.Catalog, Meter: t.Meter, Keys: t.Keys, IDs: t.ids, Naming: naming,
		HideIDs: t.HideIDs, LocalOnly: t.LocalOnly,
	}
	t.inspector.Register()
}

// inspected is a table as inspect.Records. Embedding the table would compile all its methods again, for each type.
type inspected[K comparable, V any] struct{ t *Table[K, V] }

func (in inspected[K, V]) Locate(ctx context.Context, id K) (at inspect.Location[V], err error) {
	c, subject, who, err := in.t.locate(ctx, id)
	switch {
	case c.t == nil:
		return at, err
	case err != nil && subject.Generation == "": // the cause may quote a hidden id
		return at, errors.New("the id cannot be written in a key")
	case err != nil:
		return at, errors.New("the entity's Tags function fails for this record")
	}
	at = inspect.Location[V]{Subject: subject, Hash: who.hash, Wide: c.variant.Wide, Head: c.variant.Head}
	if it := c.peekLocal(&who); it != nil {
		at.Local, at.Value = &it.Entry, it.Content.value
	}
	return at, nil
}

func (in inspected[K, V]) Normalize(id K) K { return in.t.normalize(id) }

func (in inspected[K, V]) Decode(payload []byte) (V, error) { return in.t.decode(payload) }

func (in inspected[K, V]) FailsValidate(v V) bool { return in.t.failsValidate(v) }

func (in inspected[K, V]) WithCopy(v V, f func(V) error) error {
	return in.t.Protect("showing a value", func() error { return f(in.t.copy(v)) })
}

func (in inspected[K, V]) Invalidate(ctx context.Context, ids ...K) error {
	return in.t.Invalidate(ctx, ids...)
}

func (in inspected[K, V]) InvalidateAll(ctx context.Context) error { return in.t.InvalidateAll(ctx) }
