// Package track follows the statements of a service's connections, whatever their driver.
//
// A [Session] stands for one connection. Its driver calls [Session.Before] ahead of each statement,
// and [Session.After] when that has ended:
//
//	session.go      what a statement means for its connection, and whether to catch up after it
//	shape.go        what its words show; set.go reads those that make settings
//	read.go         making a load depend on a query, or keeping its result private
//	transaction.go  the open transaction: who began it, and whether it has a snapshot or has written
//	settings.go     how the connection differs from when it was opened, and which load made it so
//	journal.go      what became of each statement, for the log and the status page
package track

import (
	"context"
	"hash/maphash"
	"log/slog"
	"slices"
	"sync"

	"golang.org/x/time/rate"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/plan"
)

// Config is what a Tracker needs of the watcher of its database.
type Config struct {
	Core    *instance.Core
	Log     *slog.Logger
	Dialect *Dialect

	// Catalog returns nil until the watcher has started.
	Catalog func() *catalog.Catalog
	// PeekCatalog is Catalog for a statement that the cache has no part in, and lets an idle watcher sleep.
	PeekCatalog func() *catalog.Catalog
	// Wake has a watcher that sleeps bring its catalog up to date.
	Wake func(context.Context)
	// CatchUp returns when the cache has every change that was committed before the call, or else
	// serves nothing that is watched. With schema set, that covers changes to definitions too.
	CatchUp func(ctx context.Context, schema bool)
	// Wrote is told of each UPDATE of plain columns that has changed rows.
	Wrote func(metrics.Update)
	// Gate, unless it is nil, is held by each transaction.
	Gate sync.Locker
}

// A Tracker holds what the connections of one watcher share.
type Tracker struct {
	cfg      Config
	analyzer *plan.Analyzer
	learning *rate.Limiter // of analyses outside loads
	shapes   shapes
	journal  journal
}

// New returns the tracker of a watcher.
func New(cfg Config) *Tracker {
	t := &Tracker{cfg: cfg, analyzer: cfg.Dialect.newAnalyzer(cfg.Catalog)}
	t.learning = rate.NewLimiter(learnedPerSecond, learnedBurst)
	t.shapes.seed = maphash.MakeSeed()
	t.journal.init(cfg.Log)
	return t
}

// Statements returns what has become of the statements that loads have run. Once the watcher has started,
// it leaves out those that have only run before that.
func (t *Tracker) Statements() []metrics.Statement {
	all := t.journal.list()
	if t.cfg.Catalog() == nil {
		return all
	}
	return slices.DeleteFunc(all, func(st metrics.Statement) bool { return st.Refusal == notStarted.why })
}

func (t *Tracker) shapeOf(text string) *shape { return t.shapes.of(text, t.cfg.Dialect.words) }

// A Holder lets package pgxwatch reach the tracker of a watcher that embeds it, and hides it from users.
type Holder struct{ t *Tracker }

// Hold returns the holder of t.
func Hold(t *Tracker) Holder { return Holder{t} }

func (h Holder) tracker() *Tracker { return h.t }

// Of returns the tracker of a *sqlwatch.Watcher.
func Of(holder interface{ tracker() *Tracker }) *Tracker { return holder.tracker() }

// Use says that the service has a handle or a pool that the tracker follows.
func (t *Tracker) Use() { t.cfg.Core.UseHandle() }
