package engine

import (
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
)

// This file tells package metrics why each read went to the source. It decides nothing about a read.

// Note says why the load was needed or is not stored, for the status page. It changes nothing else.
func (l *Load[V]) Note(note metrics.Note) { l.active.note(note) }

// CountIn counts the load in a part of the table too, such as a statement's.
func (l *Load[V]) CountIn(p *metrics.Part) { l.active.account.CountIn(p) }

// Note says what keeps the load from being stored, for the status page. It changes nothing else.
func (r Running) Note(note metrics.Note) { r.a.note(note) }

func (a *activeLoad) note(note metrics.Note) {
	if a != nil {
		a.account.Note(note)
	}
}

// readUncached keeps the result to its own caller, since it was built from a result of e that no tier holds.
func (a *activeLoad) readUncached(e *entity) {
	a.keepPrivate(metrics.NoStore)
	if e.Mode() == ModeOn {
		a.note(metrics.Note{Reason: metrics.ReadsUncached, Saw: e.keys.Entity})
	} else {
		a.note(metrics.Note{Reason: metrics.ReadsNotOn, Saw: e.keys.Entity})
	}
}

// countBypassed counts reads that went around the cache. A mode that is off outranks the note.
func (e *entity) countBypassed(reads int, note metrics.Note) {
	if e.Mode() == ModeOff {
		note = metrics.Note{Reason: metrics.ModeOff}
	}
	e.meter.Bypassed(reads, note)
}

// accountForLookup notes what a flight's lookup found, in case a load follows. valid is the newest valid entry, or nil.
func (c *call[K, V]) accountForLookup(f *flight[K, V], valid *item[K, V], found *layer.Found) {
	core := c.t.core
	f.miss = metrics.Note{}
	switch {
	case valid != nil:
		c.t.meter.Held(f.who.hash, valid.Fresh)
		f.miss.Reason = metrics.TTLEnded
		if core.Mirror.Now() < valid.Fresh {
			f.miss.Reason = metrics.Declined
		}
	case f.missCause == Damaged:
		f.miss.Reason = metrics.WasDamaged
	case f.old != nil && f.old.Basis.Proof == generation.Unverified:
		f.miss.Reason = metrics.Unverified
	case f.missCause == Invalidated:
		f.miss.Reason = metrics.Invalidation
		switch {
		case len(found.Basis.Dependencies) > 0:
			f.miss.Saw = core.Catalog.Blame(&found.Basis)
		case f.old != nil:
			f.miss.Saw = core.Catalog.Blame(&f.old.Basis)
		default:
			f.miss.Saw = inspect.OwnRecord // the lookup went no further than that
		}
	case f.old != nil:
		f.miss.Reason = metrics.Unconfirmed
	}
}

// countInRoute gives a load that is about to begin to its route, while a status page is there to show it.
func (t *Table[K, V]) countInRoute(a *activeLoad, id K) {
	if route := t.inspector.Naming.Route; route != nil && t.core.sampler.Load().observe != nil {
		a.account.CountIn(t.meter.Route(route(id)))
	}
}

// accountForLoad counts a flight's load, once the tiers have dealt with its result.
func (c *call[K, V]) accountForLoad(s *layer.Session, f *flight[K, V], result *layer.Result, o *layer.Outcome) {
	if result.Abandoned {
		return
	}
	t := c.t
	outcome := metrics.Outcome{
		Entry: f.who.hash, Miss: f.miss, Unasked: c.background || c.req.Warm, Shadowed: f.shadowed != nil,
		Failed: result.Failed, NotStored: o.NotStored,
		Kept: o.Local == layer.StoreValue && o.NotStored != metrics.TooLarge,
		Now:  result.Life.Written, Fresh: result.Life.Fresh, Backend: s.Spent(),
	}
	if len(t.keys.Dims) > t.keys.Scopes {
		outcome.Record, outcome.Vary = f.record.Generation(), t.inspector.Vary
	}
	t.meter.Loaded(&f.load.Load().account, &outcome)
}
