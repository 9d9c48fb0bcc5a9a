package engine

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/layer"
)

// commit stores what may be stored of a load's results, and finishes its flights.
// results is nil if the load was cut short.
func (b *batch[K, V]) commit(ctx context.Context, parts []*part[K, V], fr *frame, results []loaded[V]) {
	fr.close()
	defer b.t.core.tiers.Drop(&fr.deps)
	if results == nil {
		fr.abandoned = true
		n := 0
		for _, p := range parts {
			n += len(p.flights)
		}
		results = failAll[V](n, layer.ErrClosed)
	}
	fr.deps.Spread(len(results))
	for _, p := range parts {
		mine := results[:len(p.flights)]
		results = results[len(p.flights):]
		for i, f := range p.flights {
			if fr.err != nil && mine[i].err == nil && !b.req.Inline {
				mine[i] = loaded[V]{err: fr.err}
			}
			b.decide(&f.slot, fr, &mine[i])
		}
		p.s.Commit(ctx, slotsOf(p.flights), &fr.deps)
		standIns := b.standIns(ctx, p)
		for i, f := range p.flights {
			b.land(p.s, f, &mine[i], &fr.deps, standIns)
		}
	}
}

// decide fills in what Commit needs to know of a result.
func (c *call[K, V]) decide(slot *layer.Slot, fr *frame, r *loaded[V]) {
	t, now := c.t, c.t.core.tiers.Now()
	slot.Absent, slot.Payload = errors.Is(r.err, ErrNotFound), r.payload
	slot.Life = fr.lifeOf(now, r.err != nil, slot.Absent)

	var cause NotStored
	switch {
	case fr.abandoned:
		slot.Fate = layer.Dropped
	case fr.private != 0:
		slot.Fate, cause = layer.Private, fr.private
	case r.err != nil && !slot.Absent:
		slot.Fate = layer.Failed
	case slot.Absent && (t.def.NotFoundTTL == 0 || slot.Keep <= now):
		slot.Fate = layer.Gone
	case slot.Keep <= now:
		slot.Fate, cause = layer.Unstored, NoLife
	case len(r.payload) > t.core.maxValueBytes:
		slot.Fate, cause = layer.Unstored, TooLarge
	case !t.valid(&record[K, V]{value: r.value, absent: slot.Absent}):
		slot.Fate, cause = layer.Unstored, Rejected
	default:
		slot.Fate = layer.Stored
	}
	if r.cause = cause; cause != 0 {
		t.meter.notStored[cause].Add(1)
	}
}

// A life is how long a result stays fresh, and how long it is kept beyond that.
type life struct{ fresh, spare time.Duration }

// lifeOf returns the deadlines of a result that the frame's load gave at now. One that is not
// cached has only the deadline that it inherited, to pass on to its parent.
func (fr *frame) lifeOf(now time.Duration, failed, absent bool) layer.Life {
	p := &fr.entity.policy
	l := life{p.TTL, max(p.StaleWhileRevalidate, p.StaleIfError)}
	switch {
	case absent && p.NotFoundTTL > 0:
		if l = (life{fresh: p.NotFoundTTL}); fr.ttl > 0 {
			l.fresh = min(l.fresh, fr.ttl)
		}
	case failed:
		return layer.Life{Written: now, Fresh: fr.deadline, Keep: fr.deadline}
	case fr.life != nil:
		l = *fr.life
	case fr.ttl > 0:
		l.fresh = fr.ttl
	}
	if p.Jitter > 0 {
		l.fresh -= time.Duration(rand.Float64() * p.Jitter * float64(max(l.fresh, 0)))
	}
	fresh := min(now+l.fresh, fr.deadline)
	return layer.Life{Written: now, Fresh: fresh, Keep: fresh + l.spare}
}

// standIns checks again the old entries of flights whose loads failed: an invalidation may have
// come meanwhile. It reports whether there are any.
func (b *batch[K, V]) standIns(ctx context.Context, p *part[K, V]) bool {
	var entries []*layer.Entry
	for _, f := range p.flights {
		if it := f.stale.Load(); f.failed() && b.canStandIn(it) {
			entries = append(entries, &it.Entry)
		}
	}
	if len(entries) > 0 {
		p.s.Forget()
		p.s.Verify(ctx, entries...)
	}
	return len(entries) > 0
}

// failed reports whether the flight's load may have ended in an error.
func (f *flight[K, V]) failed() bool {
	return f.slot.Fate == layer.Failed || f.slot.Fate == layer.Private && f.slot.Payload == nil && !f.slot.Absent
}

// land finishes a flight that Commit has seen.
func (b *batch[K, V]) land(s *layer.Session, f *flight[K, V], r *loaded[V], deps *layer.Deps, standIns bool) {
	core, slot := b.t.core, &f.slot
	var cause NotStored
	f.owned[1], cause = b.settle(f.identity, slot, deps, r.value)
	out := outcome[K, V]{item: f.owned[1], err: r.err, source: Loaded, stored: slot.Fate == layer.Stored, cause: max(cause, r.cause)}
	if it := f.stale.Load(); standIns && r.err != nil && f.failed() && b.canStandIn(it) {
		// Unsure is the one exception to P2: the backend and the loader have both failed.
		if verdict := s.Verdict(&it.Entry); verdict == layer.Valid || verdict == layer.Unsure && s.Unreachable() {
			out = outcome[K, V]{item: it, err: r.err, source: Stale, unsure: verdict == layer.Unsure}
		}
	}
	out.spent, out.private = s.Spent(), slot.Fate == layer.Private
	if it := f.stale.Load(); it != nil && slot.Fate == layer.Gone {
		core.tiers.Remove(&it.Entry) // or it would go on being served as stale
	}
	switch slot.Fate {
	case layer.Dropped:
		f.finish(retry, out)
	case layer.Private:
		core.passes.add(f.hash, core.tiers.Now())
		f.finish(alone, out)
	default:
		core.passes.remove(f.hash)
		f.finish(take, out)
	}
}

// settle makes the item of a committed result, and brings the local tier up to date.
func (c *call[K, V]) settle(key identity[K], slot *layer.Slot, deps *layer.Deps, value V) (*item[K, V], NotStored) {
	it := c.newItem(key, slot)
	it.Content.value = value
	var cause NotStored
	switch slot.Fate {
	case layer.Stored:
		c.put(it)
	case layer.LocalOnly:
		c.put(it)
		cause = Outage
	case layer.TagsOnly:
		hint := c.newItem(key, slot)
		hint.Content.absent = true
		c.put(hint)
		c.t.core.tiers.Release(&hint.Entry)
		cause = Unverified
	case layer.Unverified:
		if cause = Unverified; slot.Quiet {
			cause = NotAdmitted
		} else if _, tooMany := cmp.Or(deps, new(layer.Deps)).Doubts(c.variant.wide); tooMany {
			cause = TooManyDependencies
			c.t.tooManyLog.Do(func() {
				c.t.core.log.Warn("cache: a result has too many dependencies and tags to be stored; read fewer entries in one load, or split it",
					"entity", c.t.keys.Entity, "limit", envelope.MaxDependencies)
			})
		}
	case layer.Superseded:
		cause = Superseded
	}
	if cause != 0 {
		c.t.meter.notStored[cause].Add(1)
	}
	return it, cause
}
