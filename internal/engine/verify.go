package engine

import (
	"cmp"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
)

// Verifies reports whether some of the table's hits are checked, so that a Request needs Verify.
func (t *Table[K, V]) Verifies() bool { return t.def.Diff != nil && t.Core.Verifier.Share > 0 }

// verify loads id again in the background, and compares the result with the entry that was served.
func (c *call[K, V]) verify(id K, it *item[K, V]) {
	t, core := c.t, c.t.Core
	if t.def.Diff == nil || c.now() >= it.Fresh || !c.canLoadLater(c.req.Verify) {
		return
	}
	if !core.Verifier.Allow(it.Hash(), c.now()) {
		t.Meter.Verified[metrics.Skipped].Add(1)
		return
	}
	b := c.later(c.req.Verify).newBatch()
	b.many = false
	b.ids = append(b.ids, t.OwnID(id))
	core.Spawn(func() {
		core.EndWork() // Close need not wait for the loader
		defer core.Verifier.Loads.Return()
		if !t.turns.TryTake() {
			t.Meter.Verified[metrics.Skipped].Add(1)
			return
		}
		defer t.turns.Return()
		ctx, endSpan := t.Meter.StartRefresh(b.ctx)
		defer endSpan()
		b.timeout.Start(ctx, &t.Entity, unawaited{})
		defer b.timeout.Stop()
		b.initRun(instance.Setting{Hashes: []uint64{it.Hash()}})
		r := loaded[V]{err: errGoexit}
		defer func() {
			report := b.load.End()
			r.err = cmp.Or(b.timeout.Err(), r.err)
			b.compare(it, &r, report)
			report.Collector.Release()
		}()
		r = b.runner.Call(&b.timeout, b)[0]
	})
}

// unawaited is the Overrunner of a load that nobody waits for.
type unawaited struct{}

func (unawaited) Overrun() {}

// compare counts whether a load that has ended gave what an entry holds. It does not block.
func (c *call[K, V]) compare(it *item[K, V], r *loaded[V], report *instance.Report) {
	t, stored := c.t, it.Content.value
	if t.def.Diff == nil {
		return
	}
	path, differ := metrics.ExistencePath, r.absent() != it.Absent
	read := report.Collector.Summary()
	inputsInDoubt := read.Unverified || read.NotByValue && t.Core.Link.HasBackend()
	sound := !r.failed() && r.private == 0 && report.Private == 0 && !inputsInDoubt
	if sound && !differ && !it.Absent {
		sound = !t.failsValidate(r.value) && (t.def.CanCompare == nil || t.def.CanCompare(stored, r.value)) &&
			t.Protect("Equal", func() error {
				path, differ = t.def.Diff(stored, r.value)
				return nil
			}) == nil
	}
	switch {
	case !sound:
		t.Meter.Verified[metrics.Skipped].Add(1)
	case differ:
		t.Suspect(it.Hash(), &it.Basis, &report.Collector, path)
	default:
		t.Meter.Verified[metrics.Same].Add(1)
	}
}
