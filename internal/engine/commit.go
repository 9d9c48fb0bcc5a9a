package engine

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
	"github.com/lamina/lamina/layer/remote"
)

// commit stores what may be stored of a load's n results, and finishes its flights.
// results is nil if the load was cut short.
func (b *batch[K, V]) commit(ctx context.Context, chunks []chunk[K, V], active *activeLoad, results []loaded[V], n int) {
	active.close()
	defer active.collector.Release()
	abandoned := results == nil || b.req.Inline && results[0].err != nil && hasEnded(b.ctx) // that error is the caller's, not the key's
	if results == nil {
		results = failAll[V](n, remote.ErrClosed)
	}
	active.collector.Spread(n)
	for _, ch := range chunks {
		mine, described := results[:len(ch.flights)], make([]layer.Result, len(ch.flights))
		results = results[len(ch.flights):]
		for i, f := range ch.flights {
			if err := b.spoiled(f, active); err != nil && mine[i].err == nil {
				mine[i] = loaded[V]{err: err}
			}
			described[i] = b.describe(active, &mine[i])
			described[i].Abandoned, described[i].Redundant = abandoned, f.shadowed != nil && described[i].Life.Written < f.shadowed.Content.refreshAt
		}
		outcomes := ch.flights[0].fill.Load().Commit(ctx, described, &active.collector)
		b.checkStandIns(ctx, &ch, described)
		for i, f := range ch.flights {
			b.finishLoad(ch.session, f, &mine[i], &described[i], &outcomes[i])
		}
	}
}

func hasEnded(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

var errIDChanged = errors.New("what the id points to changed during its load, and cannot be copied")

// spoiled returns an error if the flight's callers may not have its value, although the loader gave one.
func (b *batch[K, V]) spoiled(f *flight[K, V], active *activeLoad) error {
	if b.req.Inline {
		return nil // it has gone to its caller already
	}
	var now identity[K]
	if f.sharesID && (b.t.identify(&now, f.id, b.variant.hash) != nil || now.text != f.who.text) {
		return b.t.wrap(errIDChanged)
	}
	return active.err
}

// describe says what the tiers need to know of a result.
func (c *call[K, V]) describe(active *activeLoad, r *loaded[V]) layer.Result {
	absent := errors.Is(r.err, ErrNotFound)
	return layer.Result{
		Private: cmp.Or(r.private, active.private), Failed: r.err != nil && !absent, Absent: absent, Forget: c.t.def.NotFoundTTL == 0,
		Rejected:   r.err == nil && active.private+r.private == 0 && c.t.failsValidate(r.value),
		AbsentKeys: c.t.contextKeys.Absent(active.absent).Names(),
		Life:       active.lifeOf(c.t.core.Mirror.Now(), r.err != nil, absent), Payload: r.payload,
	}
}

// A life is how long a result stays fresh, and how long it is kept beyond that.
type life struct{ fresh, spare time.Duration }

// lifeOf returns the deadlines of a result that the load gave at now. One that is not cached has
// only the deadline that it inherited, to pass on to its parent.
func (a *activeLoad) lifeOf(now time.Duration, failed, absent bool) local.Life {
	p := &a.entity.policy
	l := life{p.TTL, max(p.StaleWhileRevalidate, p.StaleIfError)}
	switch {
	case absent && p.NotFoundTTL > 0:
		if l = (life{fresh: p.NotFoundTTL}); a.ttl > 0 {
			l.fresh = min(l.fresh, a.ttl)
		}
	case failed:
		return local.Life{Written: now, Fresh: a.deadline, Keep: a.deadline}
	case a.life != nil:
		l = *a.life
	case a.ttl > 0:
		l.fresh = a.ttl
	}
	if p.Jitter > 0 {
		l.fresh -= time.Duration(rand.Float64() * p.Jitter * float64(max(l.fresh, 0)))
	}
	fresh := min(now+l.fresh, a.deadline)
	return local.Life{Written: now, Fresh: fresh, Keep: fresh + l.spare}
}

// standIn returns the old entry that could be served in place of a result that is an error.
func (b *batch[K, V]) standIn(f *flight[K, V], result *layer.Result) *item[K, V] {
	if it := f.stale.Load(); result.Failed && !result.Abandoned && b.canStandIn(it) {
		return it
	}
	return nil
}

// checkStandIns asks again about the stand-ins of loads that failed: an invalidation may have come meanwhile.
func (b *batch[K, V]) checkStandIns(ctx context.Context, ch *chunk[K, V], results []layer.Result) {
	var bases []*generation.Basis
	for i, f := range ch.flights {
		if it := b.standIn(f, &results[i]); it != nil {
			bases = append(bases, &it.Basis)
		} else if results[i].Failed {
			f.stale.Store(nil)
		}
	}
	if len(bases) > 0 {
		ch.session.Forget()
		ch.session.Recheck(ctx, bases...)
	}
}

// finishLoad finishes a flight whose result has been committed.
func (b *batch[K, V]) finishLoad(s *layer.Session, f *flight[K, V], r *loaded[V], result *layer.Result, o *layer.Outcome) {
	core := b.t.core
	f.made[1] = b.storeLocally(&f.who, r.value, b.t.contextKeys.Absent(f.load.Load().absent), result, o)
	b.accountForLoad(s, f, result, o)
	out := outcome[K, V]{item: f.made[1], err: r.err, source: Loaded, decision: o.Decision, counted: f.shadowed != nil}
	if result.Redundant {
		b.compare(f.shadowed, r, f.load.Load())
	}
	if it := b.standIn(f, result); it != nil {
		// An unconfirmed entry is the one exception to P2: the backend and the loader have both failed.
		if verdict := s.Judge(&it.Basis); verdict == generation.Valid || verdict == generation.Unconfirmed && s.Outage() {
			out = outcome[K, V]{item: it, err: r.err, source: Stale, unsure: verdict == generation.Unconfirmed}
		}
	}
	if it := f.stale.Load(); it != nil && o.Local == layer.Remove {
		core.Local.Remove(&it.Entry)
	}
	switch out.spent = s.Spent(); {
	case result.Abandoned:
		f.finish(tryAgain, out)
	case result.Private != 0:
		core.unshared.add(f.who.hash, core.Mirror.Now()+unsharedFor)
		out.private, out.passThrough = true, f.load.Load().passThrough
		f.finish(loadAlone, out)
	default:
		core.unshared.remove(f.who.hash)
		f.finish(takeOutcome, out)
	}
}

// storeLocally makes the item of a committed result, and carries out the decision in the local tier.
// The caller releases the item.
func (c *call[K, V]) storeLocally(who *identity[K], value V, absent *ambient.Absent, result *layer.Result, o *layer.Outcome) *item[K, V] {
	t := c.t
	it := c.newItem(who, result.Life, &o.Basis, result.Absent)
	it.Content.value = value
	it.Content.absent = absent
	switch o.Local {
	case layer.StoreValue:
		if !t.put(it) && o.Remote != layer.StoreValue {
			o.NotStored = metrics.TooLarge
		}
	case layer.StoreTags:
		hint := c.newItem(who, result.Life, &o.Basis, true) // it is unverified, and so never served
		t.put(hint)
		t.core.Local.Release(&hint.Entry)
	}
	if o.NotStored != 0 {
		t.meter.NotStored[o.NotStored].Add(1)
	}
	if o.NotStored == metrics.TooManyDependencies {
		t.tooManyLog.Do(func() {
			t.core.log.Warn("cache: a result has too many dependencies and tags to be stored; read fewer entries in one load, or split it",
				"entity", t.keys.Entity, "limit", envelope.MaxDependencies)
		})
	}
	return it
}
