package metrics

import (
	"maps"
	"slices"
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
	HeldBy         string // an entity that is not on, and that its loader has been seen to read
	TTL            time.Duration
	LastDifference string
	LocalBytes     int64
	LocalEntries   int64
}

// ExistencePath stands for the path of a field that differs, where a record has come or gone.
const ExistencePath = "(existence)"

// Difference says in words where verification last found a difference.
func (e *Entity) Difference() string {
	switch e.LastDifference {
	case ".":
		return "the value"
	case ExistencePath:
		return "whether it exists"
	}
	return "field " + e.LastDifference
}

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
	own := r.Meter.Entity()
	without := s.WithoutBackend
	own.WithoutBackend = [...]uint64{
		without.Unreachable, without.Timeout, without.Queued, without.Failover, without.Refused,
	}
	own.Failovers = [...]uint64{s.Failovers - s.FailoverDrops, s.FailoverDrops}
	own.Refusals = s.Refusals
	for _, e := range s.Entities {
		for _, note := range e.Meter.Notes(ReadsNotOn) {
			if read := s.Entities[note.Saw]; read != nil && read.Mode != "on" {
				e.HeldBy = note.Saw
			}
		}
	}
	s.At = time.Now()
	s.Entities[""] = own
	s.Watchers = r.Watchers()
	return s
}

// Names returns the entities' names, sorted.
func (s *Snapshot) Names() []string { return slices.Sorted(maps.Keys(s.Entities))[1:] }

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
