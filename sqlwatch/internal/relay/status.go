package relay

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

const relayFailed = "changes are not being relayed"

// Figures returns the relay's. It does no I/O.
func (r *Relay) Figures() metrics.Watcher {
	figures := r.status.read()
	figures.Backlog += r.queuedRows()
	return figures
}

// report notes a problem, unless Close has caused it.
func (r *Relay) report(effect string, cause error) {
	if !r.Closed() {
		r.status.report(effect, cause)
	}
}

// status keeps the figures, and logs each problem when it begins and when it ends.
type status struct {
	log *slog.Logger

	mu       sync.Mutex // guards the fields below
	figures  metrics.Watcher
	readAt   time.Time        // when the lag was measured
	problems map[string]error // the cause, by its effect
}

// found notes what a read of the outbox found. If it went on from rows that are still unsent, those count too.
func (s *status) found(at time.Time, rows int64, age time.Duration, goesOn bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if goesOn && s.figures.Backlog > 0 {
		s.figures.Backlog += rows
		return
	}
	s.readAt = at
	s.figures.Backlog = rows
	s.figures.Lag = age
}

// sent notes that the rows of the last read have been relayed.
func (s *status) sent(rows int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.figures.Backlog = 0
	s.figures.Relayed += uint64(rows)
}

// report notes a problem: effect describes it for the log, and cause is the error. A nil cause ends the problem.
func (s *status) report(effect string, cause error) {
	s.mu.Lock()
	last := s.problems[effect]
	if cause == nil {
		delete(s.problems, effect)
	} else {
		s.problems[effect] = cause
	}
	s.mu.Unlock()
	if cause != nil && last == nil {
		s.log.Warn("sqlwatch: "+effect, "error", cause)
	} else if cause == nil && last != nil {
		s.log.Info("sqlwatch: a problem is over", "problem", effect)
	}
}

// failing reports whether the last turn failed.
func (s *status) failing() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return failed(s.problems[relayFailed])
}

func (s *status) read() metrics.Watcher {
	s.mu.Lock()
	defer s.mu.Unlock()
	figures := s.figures
	if s.problems[relayFailed] != nil && !s.readAt.IsZero() {
		figures.Lag += time.Since(s.readAt)
	}
	var errs []error
	for _, effect := range slices.Sorted(maps.Keys(s.problems)) {
		errs = append(errs, fmt.Errorf("sqlwatch: %s: %w", effect, s.problems[effect]))
	}
	figures.Err = errors.Join(errs...)
	return figures
}
