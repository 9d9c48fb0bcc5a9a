package instance

import (
	"fmt"
	"log/slog"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
)

// This file deals with a load that rests on nothing, in a cache that has a watcher's handle: it made no query of the
// handle, named no tag and read no entry. Its source may be another, or its queries may have gone unseen.

// UseHandle says that the service has a watcher's handle, and so expects results to follow the database.
func (c *Core) UseHandle() {
	FollowGoroutines()
	c.hasHandle.Store(true)
}

// NoteStrayRead counts a query of the handle that belongs to no load.
func (c *Core) NoteStrayRead() { c.strayReads.Add(1) }

// A source is what a load that rests on nothing has shown of where its result came from.
type source uint8

const (
	unseenSource  source = iota + 1 // the handle had no part in it
	strayedSource                   // the handle ran a stray read meanwhile, which may have been for it
)

// checkSource comes after a load that has not failed. strays is the count of stray reads when it began.
//
// If that has risen, a worker may have made the load's query for it, so the result is not stored. Each load is judged
// alone: that one id or route needs no query says nothing of the next.
func (r *Run) checkSource(strays uint64) {
	core := r.entity.Core
	if r.setting.SourceKnown || r.queried.Load() || core.unwatched[r.entity.Name] || !r.Shareable() {
		return
	}
	r.update(func() {
		switch {
		case len(r.report.Collector.Found()) > 0:
		case core.strayReads.Load() == strays:
			r.report.source = unseenSource
		default:
			r.report.source = strayedSource
			r.report.Collector.Doubt() // callers who came before the load began still share it
		}
	})
}

// NoteErrorStatus says that the result is a middleware's answer with an error's status, such as a 404.
func (r *Run) NoteErrorStatus() { r.update(func() { r.report.errorStatus = true }) }

// ReportSource points out a result of the ended run that rests on nothing, and corrects why it is not stored.
// It says nothing of an absence or an error's status, which a correct loader often gives without a query.
func (r *Run) ReportSource(absent bool, d *layer.Decision) {
	e, found := r.entity, r.report.source
	if found == 0 || absent || r.report.errorStatus {
		return
	}
	otherwise := fmt.Sprintf("if its source is another, add %q to Config.UnwatchedEntities", e.Name)
	switch {
	case found == strayedSource && d.NotStored == metrics.Unverified:
		d.NotStored = metrics.StrayQuery
		e.LogOnce(slog.LevelWarn, "cache: a load made no query itself while the watcher's handle ran one that belongs "+
			"to no load, so its result is not stored", "remedy",
			"if a worker queries for the loader, pass it the loader's context; "+otherwise)
	case d.Local == layer.StoreValue && !e.Meter.Unwatched.Swap(true):
		e.LogOnce(slog.LevelInfo, "cache: a load made no query through the watcher's handle, so changes to the database "+
			"do not drop its result", "remedy", "if it reads that database, use the handle; "+otherwise)
	}
}
