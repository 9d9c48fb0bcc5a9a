package engine

import (
	"cmp"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
)

// This file runs a loader for its own caller only: with no flight, no lease and no round trip.

// bypass loads the wants with the cache left out.
func (c *call[K, V]) bypass(wants []want[K, V]) {
	t := c.t
	var loading []int
	for i := range wants {
		if w := &wants[i]; !w.done && !c.req.Peek && c.mayGoOn(w) {
			loading = append(loading, i)
		}
	}
	if len(loading) == 0 {
		c.env.Running().ReadUncached(&t.Entity)
		return
	}
	c.newBatch().loadDirectly(wants, loading, instance.Setting{Bypassed: true}, Bypassed)
	t.CountBypassed(len(loading), *cmp.Or(c.around, &metrics.Note{Reason: metrics.Bypass}))
}

// unstorable reports whether w is a middleware's request whose results have all been private lately.
func (c *call[K, V]) unstorable(w *want[K, V]) bool {
	return c.purpose == serving && c.mode == instance.ModeOn && !w.done &&
		c.t.Core.Sharing.Unstorable(w.who.hash, c.start) && c.findLocal(&w.who) == nil
}

// pass loads a want whose result is unlikely to be storable. If it turns out to be, the next is stored.
func (c *call[K, V]) pass(wants []want[K, V]) {
	t, w, b := c.t, &wants[0], c.newBatch()
	if !c.mayGoOn(w) {
		return
	}
	b.load.notStored = metrics.NotAdmitted
	report := b.loadDirectly(wants, []int{0}, instance.Setting{NotAdmitted: true}, Loaded)
	switch {
	case w.err != nil:
	case report.Private != 0:
		t.Core.Sharing.NotePrivate(w.who.hash)
	default:
		t.Core.Sharing.NoteStorable(w.who.hash)
	}
	why := cmp.Or(report.Private, metrics.NotAdmitted)
	t.Meter.Misses[metrics.Absent].Add(1)
	t.Meter.Reads[Loaded].Add(1)
	t.Meter.NotStored[why].Add(1)
	b.load.Count(&metrics.Outcome{Entry: w.who.hash, NotStored: why})
	w.NotStored = why
}

// loadDirectly ends the wants at those indexes with what the loader gives. That runs on the caller's goroutine
// and under its context, which may hold a transaction.
func (b *batch[K, V]) loadDirectly(wants []want[K, V], loading []int, s instance.Setting, as Source) *instance.Report {
	t, parent := b.t, b.env.Running()
	s.Hashes = b.room.hashes[:0]
	for _, i := range loading {
		b.ids = append(b.ids, wants[i].id)
		s.Hashes = append(s.Hashes, wants[i].who.hash)
	}
	b.initRun(s)
	defer func() {
		b.load.FreeTurn()
		report := b.load.End()
		report.Collector.Release()
		if !report.PassThrough {
			parent.ReadUncached(&t.Entity)
		}
	}()
	var err error
	if !b.env.Bypassed() { // a transaction may hold the connection that the running loads wait for
		err = b.takeTurn()
	}
	var results []loaded[V]
	outcome := Ran
	if err != nil {
		results, outcome = b.failAll(err), Served
	} else {
		ctx, cancel := b.runner.Limit(b.ctx, t.LoadTimeout)
		defer cancel()
		results = b.runner.Call(ctx, b)
	}
	for i, at := range loading {
		w, r := &wants[at], &results[i]
		w.done, w.err = true, r.err
		w.Source, w.Outcome, w.NotStored = as, outcome, r.private
		if r.err == nil {
			w.Value = r.value
		}
		if r.private != 0 {
			t.Meter.NotStored[r.private].Add(1)
		}
	}
	return b.load.End()
}
