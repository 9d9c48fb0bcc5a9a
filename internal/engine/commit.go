package engine

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
)

// HasEnded reports whether ctx has ended, or its deadline has passed with its timer yet to fire. A connection that
// was given the deadline may have failed by then.
func HasEnded(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && !time.Now().Before(deadline)
}

// describe says what the tiers need to know of a result.
func (c *call[K, V]) describe(report *instance.Report, r *loaded[V]) layer.Result {
	t, private := c.t, cmp.Or(r.private, report.Private)
	return layer.Result{
		Private: private, Failed: r.failed(), Absent: r.absent(), Forget: t.NotFoundTTL == 0,
		Rejected: r.err == nil && private == 0 && t.failsValidate(r.value),
		Life:     report.Life(&t.Policy, c.now(), r.err != nil, r.absent()),
		Premises: t.ContextKeys.Premises(report.Premises).Stored(), Payload: r.bytes(),
		StaysLocal: private == 0 && t.StaysLocal(report.Premises),
	}
}

// checkStandIns keeps the old entries that could be served in place of errors, and asks about them
// again: an invalidation may have come during the load.
func (b *batch[K, V]) checkStandIns(chunk flights[K, V], results []layer.Result) {
	var bases []*generation.Basis
	for i, f := range chunk {
		switch it := f.stale.Load(); {
		case !results[i].Failed:
		case !results[i].Abandoned && b.canStandIn(it):
			bases = append(bases, &it.Basis)
		default:
			f.stale.Store(nil)
		}
	}
	if s := chunk[0].session; len(bases) > 0 {
		s.Forget()
		s.Recheck(b.tripCtx, bases...)
	}
}

// finishLoad finishes a flight whose result has been committed.
func (b *batch[K, V]) finishLoad(
	f *flight[K, V], report *instance.Report, r *loaded[V], result *layer.Result, o *layer.Outcome,
) {
	core, s, stale := b.t.Core, f.session, f.stale.Load()
	b.load.ReportSource(result.Absent, &o.Decision)
	f.loaded = b.storeLocally(&f.who, r, b.t.ContextKeys.Premises(report.Premises), result, o)
	b.countLoad(f, result, o)
	if f.changed != nil {
		b.t.ValueChanged(f.changed)
	}
	out := outcome[K, V]{item: f.loaded, source: Loaded, decision: o.Decision, counted: f.shadowed != nil}
	if result.Redundant {
		b.compare(f.shadowed, r, report)
	}
	if result.Failed && b.canStandIn(stale) {
		// An unconfirmed entry is served beyond MaxStaleness only if the backend, or the entry's watcher, has failed too.
		verdict := s.Judge(&stale.Basis)
		if verdict == generation.Valid || verdict == generation.Unconfirmed && s.OutageCovers(&stale.Basis) {
			out = outcome[K, V]{item: stale, source: Stale, unsure: verdict == generation.Unconfirmed}
		}
	}
	if stale != nil && o.Local == layer.Remove {
		core.Local.Remove(&stale.Entry)
	}
	out.err, out.failed = r.err, result.Failed
	out.spent = s.Spent()
	out.called = b.load.called.Load()
	switch {
	case result.Abandoned:
		f.finish(tryAgain, out)
	case result.Private != 0:
		if result.Failed || s.Outage() { // which says nothing of whether the backend has an entry
			core.Sharing.NoteUnshared(f.hash)
		} else {
			core.Sharing.NotePrivate(f.hash)
		}
		out.private, out.passThrough = true, report.PassThrough
		f.finish(loadAlone, out)
	default:
		core.Sharing.NoteShared(f.hash)
		f.finish(takeOutcome, out)
	}
}

// storeLocally makes the item of a committed result, and carries out the decision in the local tier.
// The caller releases the item.
func (c *call[K, V]) storeLocally(
	who *identity[K], r *loaded[V], premises *ambient.Premises, result *layer.Result, o *layer.Outcome,
) *item[K, V] {
	t := c.t
	it := c.newItem(who, result.Life, &o.Basis, result.Absent)
	it.Content.value, it.Content.premises = r.value, premises
	switch o.Local {
	case layer.StoreValue:
		if !t.put(it) && o.Remote != layer.StoreValue {
			o.NotStored = metrics.TooLarge
		}
	case layer.StoreTags:
		hint := c.newItem(who, result.Life, &o.Basis, true) // it is unverified, and so never served
		t.put(hint)
		release(t.Core, hint)
	}
	if o.NotStored != 0 {
		t.Meter.NotStored[o.NotStored].Add(1)
	}
	if o.NotStored == metrics.TooManyDependencies {
		t.LogOnce(slog.LevelWarn, "cache: a result has too many dependencies and tags to be stored; "+
			"read fewer entries in one load, or split it", "limit", fmt.Sprint(envelope.MaxDependencies))
	}
	return it
}
