package instance

import (
	"fmt"
	"log/slog"

	"github.com/lamina/lamina/internal/metrics"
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

// checkSource comes after a load that has not failed. strays is the count of stray reads when it began.
//
// If that has risen, a worker may have made the load's query for it, so the result is not stored. That doubt ends for
// good when one such load of the entity runs with no stray read beside it, and so shows that it needs none.
func (r *Run) checkSource(strays uint64) {
	e := r.entity
	if r.setting.SourceKnown || r.queried.Load() || e.Core.unwatched[e.Name] || !r.Shareable() {
		return
	}
	restsOnNothing := false
	r.update(func() { restsOnNothing = len(r.report.Collector.Found()) == 0 })
	if !restsOnNothing || e.Meter.Unwatched.Load() {
		return
	}
	otherwise := fmt.Sprintf("if its source is another, add %q to Config.UnwatchedEntities", e.Name)
	if e.Core.strayReads.Load() != strays {
		r.KeepPrivate(metrics.StrayQuery)
		e.LogOnce(slog.LevelWarn, "cache: a load made no query itself while the watcher's handle ran one that belongs "+
			"to no load, so its result is not stored", "remedy",
			"if a worker queries for the loader, pass it the loader's context; "+otherwise)
		return
	}
	e.Meter.Unwatched.Store(true)
	e.LogOnce(slog.LevelInfo, "cache: a load made no query through the watcher's handle, so changes to the database "+
		"do not drop its result", "remedy", "if it reads that database, use the handle; "+otherwise)
}
