package metrics

import (
	"time"

	"github.com/lamina/lamina/layer/remote"
)

// A Snapshot is a cache's counts and state at one moment. Every report is made from one.
type Snapshot struct {
	At       time.Time
	Entities map[string]*Entity // by name, and under "" what belongs to no entity
	Watchers map[string]Watcher

	remote.Status
	Nodes       []remote.NodeStatus // none if the cache has no backend
	LocalBytes  int64
	LocalBudget int64
}

// An Entity is the part of a Snapshot for one entity, HTTP middleware or gRPC method.
type Entity struct {
	Counts
	Meter          *Meter // for its notes and routes
	Kind           string
	Mode           string
	TTL            time.Duration
	LastDifference string
	LocalBytes     int64
	LocalEntries   int64
}

// ExistencePath stands for the path of a field that differs, where a record has come or gone.
const ExistencePath = "(existence)"

// Entity returns the part of a Snapshot that the meter knows.
func (m *Meter) Entity() *Entity {
	e := &Entity{Counts: m.Counts(), Meter: m}
	if path := m.LastDifference.Load(); path != nil {
		e.LastDifference = *path
	}
	return e
}

// Snapshot returns the cache's counts and state now.
func (r *Registry) Snapshot() *Snapshot {
	s := r.state()
	own, without := r.Meter.Entity(), s.WithoutBackend
	own.WithoutBackend = [...]uint64{without.Unreachable, without.Timeout, without.Queued, without.Failover, without.Refused}
	own.Failovers = [...]uint64{s.Failovers - s.FailoverDrops, s.FailoverDrops}
	s.At = time.Now()
	s.Entities[""] = own
	s.Watchers = r.Watchers()
	return s
}

// Of returns an entity's counts, which are zero if it was not defined yet.
func (s *Snapshot) Of(entity string) *Counts {
	if e := s.Entities[entity]; e != nil {
		return &e.Counts
	}
	return new(Counts)
}

// Total returns the sum of all counts.
func (s *Snapshot) Total() *Counts {
	total := new(Counts)
	for _, e := range s.Entities {
		total.Add(&e.Counts)
	}
	return total
}
