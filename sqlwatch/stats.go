package sqlwatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/lamina/lamina/internal/engine"
)

// Stats say how a watcher is doing. The metrics named lamina.feed.* report the same figures.
type Stats struct {
	// Lag is the age of the oldest change that the watcher found when it last read the outbox, counted
	// from the statement that made the change. It grows while the watcher cannot relay. It does not
	// count the wait for replicas.
	Lag time.Duration

	// Backlog counts the outbox rows that the watcher knows of: those that it could not relay,
	// and those that it has relayed and not yet removed.
	Backlog int64

	// Relayed counts the outbox rows whose tags this watcher has invalidated. Another watcher may count some of them too.
	Relayed uint64

	// Err joins the present problems, such as a server out of reach, a missing trigger, or a replica
	// that is down or far behind. It is nil if there are none.
	Err error
}

// Stats returns the watcher's figures. It does no I/O.
func (w *Watcher) Stats() Stats {
	stats := w.status.read()
	stats.Backlog += w.repeats.rowCount() + w.removals.rowCount()
	return stats
}

// Descriptions of the problems that are reported from more than one place.
const (
	relayFailed = "changes are not being relayed"
	checkFailed = "the periodic check failed"
)

// status keeps the figures, and logs each problem when it begins and when it ends.
type status struct {
	log *slog.Logger

	mu       sync.Mutex // guards the fields below
	stats    Stats
	readAt   time.Time        // when stats.Lag was measured
	problems map[string]error // the cause, by its effect
}

// found notes what a read of the outbox found.
func (s *status) found(at time.Time, rows int64, age time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readAt, s.stats.Backlog, s.stats.Lag = at, rows, age
}

// sent notes that the rows of the last read have been relayed.
func (s *status) sent(rows int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Backlog = 0
	s.stats.Relayed += uint64(rows)
}

// report notes a problem: effect describes it for the log, and cause is the error. A nil cause ends the problem.
func (s *status) report(effect string, cause error) {
	s.mu.Lock()
	_, known := s.problems[effect]
	if s.problems[effect] = cause; cause == nil {
		delete(s.problems, effect)
	}
	s.mu.Unlock()
	if cause != nil && !known {
		s.log.Warn("sqlwatch: "+effect, "error", cause)
	} else if cause == nil && known {
		s.log.Info("sqlwatch: a problem is over", "problem", effect)
	}
}

func (s *status) read() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	if s.problems[relayFailed] != nil && !s.readAt.IsZero() {
		stats.Lag += time.Since(s.readAt)
	}
	var errs []error
	for _, effect := range slices.Sorted(maps.Keys(s.problems)) {
		errs = append(errs, fmt.Errorf("sqlwatch: %s: %w", effect, s.problems[effect]))
	}
	stats.Err = errors.Join(errs...)
	return stats
}

// startReports gives the watcher's figures to the cache and to OpenTelemetry, until stop.
func (w *Watcher) startReports() (stop func(), err error) {
	m := w.core.MeterProvider().Meter("github.com/lamina/lamina/sqlwatch")
	lag, errLag := m.Float64ObservableGauge("lamina.feed.lag", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest change that was not yet relayed."))
	backlog, errBacklog := m.Int64ObservableGauge("lamina.feed.backlog", metric.WithUnit("{change}"),
		metric.WithDescription("Outbox rows that this instance knows of."))
	relayed, errRelayed := m.Int64ObservableCounter("lamina.feed.relayed", metric.WithUnit("{change}"),
		metric.WithDescription("Outbox rows that this instance has delivered."))
	failing, errFailing := m.Int64ObservableGauge("lamina.feed.failing", metric.WithUnit("{state}"),
		metric.WithDescription("1 while the watcher has a problem, such as a server out of reach or a table that is not watched."))
	if err := errors.Join(errLag, errBacklog, errRelayed, errFailing); err != nil {
		return nil, err
	}
	attrs := metric.WithAttributes(attribute.String("lamina.service", w.core.Service()), attribute.String("lamina.feed", w.name))
	registration, err := m.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats, failed := w.Stats(), int64(0)
		if stats.Err != nil {
			failed = 1
		}
		o.ObserveFloat64(lag, stats.Lag.Seconds(), attrs)
		o.ObserveInt64(backlog, stats.Backlog, attrs)
		o.ObserveInt64(relayed, int64(stats.Relayed), attrs)
		o.ObserveInt64(failing, failed, attrs)
		return nil
	}, lag, backlog, relayed, failing)
	if err != nil {
		return nil, err
	}
	removeFeed := w.core.AddFeed(w.name, func() engine.FeedStats {
		stats := w.Stats()
		return engine.FeedStats{Lag: stats.Lag, Backlog: stats.Backlog, Err: stats.Err}
	})
	return func() {
		removeFeed()
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}, nil
}
