package sqlwatch

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/internal/metrics"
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
	return w.core.Metrics.AddWatcher(w.name, func() metrics.Watcher {
		stats := w.Stats()
		return metrics.Watcher{Lag: stats.Lag, Backlog: stats.Backlog, Relayed: stats.Relayed, Err: stats.Err}
	})
}
