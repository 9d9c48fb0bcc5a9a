package remote

import (
	"context"
	"slices"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/lamina/lamina/backend"
)

// A reason is why a read went on without the backend.
type reason uint8

const (
	none reason = iota
	unreachable
	timedOut
	queued
	failingOver
	refused
	reasons // how many there are
)

// WithoutBackend is cache.WithoutBackend.
type WithoutBackend struct{ Unreachable, Timeout, Queued, Failover, Refused uint64 }

// A Status is the state of a link at one moment.
type Status struct {
	Queued         int  // deletes that the backend has not acknowledged
	BreakerOpen    bool // a node is down
	Failovers      uint64
	FailoverDrops  uint64 // how many of those dropped every entry
	WithoutBackend WithoutBackend
	Refusals       uint64 // commands that a server refused
	LastRefusal    error
}

// Status returns the current state.
func (l *Link) Status() Status {
	n := &l.log.skipped
	s := Status{
		Queued: int(l.queue.pending.Load()), BreakerOpen: l.breaker.state.Load().count(down) > 0,
		WithoutBackend: WithoutBackend{
			n[unreachable].Load(), n[timedOut].Load(), n[queued].Load(), n[failingOver].Load(), n[refused].Load(),
		},
	}
	if last := l.log.lastRefusal.Load(); last != nil {
		s.Refusals, s.LastRefusal = l.log.refused.Load(), *last
	}
	if l.guard != nil {
		s.Failovers, s.FailoverDrops = l.guard.Counts()
	}
	return s
}

// A NodeStatus is the state of one node of the backend.
type NodeStatus struct {
	Name   string // empty if the backend has no nodes, or they are not known yet
	Health string // "up", "suspect", "down" or "recovering"
	Cause  error  // why it is not up
}

// Nodes returns the state of each node, sorted by name. An embedded cache has none.
func (l *Link) Nodes() (nodes []NodeStatus) {
	if l.cfg.Backend == nil {
		return nil
	}
	var names []string
	if l.sharded != nil {
		names = slices.Sorted(slices.Values(l.sharded.Nodes()))
	}
	if len(names) == 0 {
		names = []string{anyNode}
	}
	v := l.breaker.state.Load()
	for _, name := range names {
		t := v.of(name)
		nodes = append(nodes, NodeStatus{name, t.health.String(), t.cause})
	}
	return nodes
}

// A logbook counts the reads that skip the backend, and keeps the log to one line for each cause.
// An outage, the queue and a failover have lines of their own.
type logbook struct {
	skipped [reasons]atomic.Uint64

	refused     atomic.Uint64 // commands
	lastRefusal atomic.Pointer[error]

	// lastFailure is why a read last lost the backend. It is logged unless an outage explains it.
	lastFailure        atomic.Pointer[error]
	failures, refusals rate.Sometimes
}

func (l *Link) logRefusal(ctx context.Context, err error) {
	l.log.refused.Add(1)
	l.log.lastRefusal.Store(new(err))
	l.log.refusals.Do(func() {
		l.cfg.Logger.WarnContext(ctx, "cache: the backend refused a command; further refusals are not logged for a minute",
			"error", err)
	})
}

// report logs what a heartbeat has changed.
func (l *Link) report(before, now *backendState, failed backend.NodeErrors) {
	log := l.cfg.Logger
	was, is := before.count(down), now.count(down)
	switch {
	case was == 0 && is == now.nodes:
		log.Warn("cache: the backend is down; reads go to the loaders, and invalidations are queued",
			"error", failed.Unwrap()[0])
	case was == 0 && is > 0:
		log.Warn("cache: part of the backend is down; reads of its keys go to the loaders, "+
			"and their invalidations are queued", "nodes", is, "of", now.nodes, "error", failed.Unwrap()[0])
	case was > 0 && is == 0:
		log.Info("cache: the backend is back")
	}
	if now.count(suspect) > 0 {
		return // the next heartbeat tells whether this is an outage
	}
	outage := was+is+now.count(recovering) > 0
	if cause := l.log.lastFailure.Swap(nil); cause != nil && !outage {
		l.log.failures.Do(func() {
			log.Warn("cache: reads went to the loaders because the backend was slow, or failed for a moment; "+
				"this is not logged again for a minute", "error", *cause, "backend_timeout", l.cfg.Timeout)
		})
	}
}
