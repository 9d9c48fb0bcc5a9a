package statuspage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/metrics"
)

// A report is the overview of one instance.
type report struct {
	Time       time.Time `json:"time"`
	SinceStart bool      `json:"since_start"`     // counts are since the cache was made, and not of the history
	History    float64   `json:"history_seconds"` // how far back the plots go
	Problems   []string  `json:"problems"`

	Total    traffic       `json:"total"`
	Entities []entity      `json:"entities"`
	Backend  backendReport `json:"backend"`
	Local    localReport   `json:"l1"`
	HotKeys  []hotKey      `json:"hot_keys"`
	Watchers []watcher     `json:"watchers"`
}

type backendReport struct {
	Configured bool   `json:"configured"`
	Nodes      []node `json:"nodes"`
	Queue      int    `json:"queue"`
	QueuePlot  plot   `json:"queue_plot"`
}

type node struct {
	Name   string `json:"name"`
	Health string `json:"health"`
	Cause  string `json:"cause,omitempty"`
}

type localReport struct {
	Bytes  int64 `json:"bytes"`
	Budget int64 `json:"budget"`
}

// Share returns the part of the budget that is in use.
func (l localReport) Share() float64 { return ratio(float64(l.Bytes), float64(l.Budget)) }

type watcher struct {
	Name    string  `json:"name"`
	Lag     float64 `json:"lag_seconds"`
	Backlog int64   `json:"backlog"`
	Error   string  `json:"error,omitempty"`
	LagPlot plot    `json:"lag_plot"`
}

// worryingLag is the lag of a watcher that counts as a problem.
const worryingLag = 5 * time.Second

func (m *monitor) report(sinceStart bool) *report {
	history := m.untilNow()
	now := history[len(history)-1]
	r := &report{
		Time: now.At, SinceStart: sinceStart, History: now.At.Sub(history[0].At).Seconds(),
		Problems: []string{}, Entities: []entity{}, HotKeys: m.hotKeys(), Watchers: []watcher{},
		Total: trafficOf(history, sinceStart, (*snapshot).Total),
		Local: localReport{now.LocalBytes, now.LocalBudget},
		Backend: backendReport{
			Configured: len(now.Nodes) > 0, Nodes: nodesOf(now), Queue: now.Queued,
			QueuePlot: plotOf(history, formatRate, line{"queued", func(_, s *snapshot) float64 { return float64(s.Queued) }}),
		},
	}
	var entryBytes int64
	for _, counts := range now.Entities {
		entryBytes += counts.LocalBytes
	}
	for _, name := range slices.Sorted(maps.Keys(now.Entities))[1:] {
		e := describeEntity(name, history, sinceStart)
		e.LocalShare = ratio(float64(e.LocalBytes), float64(entryBytes))
		r.Entities = append(r.Entities, e)
	}
	for _, name := range slices.Sorted(maps.Keys(now.Watchers)) {
		stats := now.Watchers[name]
		r.Watchers = append(r.Watchers, watcher{
			Name: name, Lag: stats.Lag.Seconds(), Backlog: stats.Backlog, Error: errorText(stats.Err),
			LagPlot: plotOf(history, formatSeconds, line{"lag", func(_, s *snapshot) float64 { return s.Watchers[name].Lag.Seconds() }}),
		})
	}
	r.findProblems()
	return r
}

func nodesOf(s *snapshot) []node {
	nodes := []node{}
	for _, n := range s.Nodes {
		nodes = append(nodes, node{cmp.Or(n.Name, "backend"), n.Health, errorText(n.Cause)})
	}
	return nodes
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// findProblems lists what an operator should look at first.
func (r *report) findProblems() {
	add := func(format string, args ...any) { r.Problems = append(r.Problems, fmt.Sprintf(format, args...)) }
	for _, n := range r.Backend.Nodes {
		switch n.Health {
		case "down":
			add("The node %s is down. Reads of its keys go to the source.", n.Name)
		case "recovering":
			add("The node %s has failed over. Reads of its keys go to the source until invalidations have been sent again.", n.Name)
		}
	}
	if r.Backend.Queue > 0 {
		add("Invalidations are queued (%d). Other instances may still serve what they name.", r.Backend.Queue)
	}
	for _, f := range r.Watchers {
		if f.Error != "" || f.Lag > worryingLag.Seconds() {
			add("The watcher %s is failing or behind. Its changes are not invalidated yet.", f.Name)
		}
	}
	for _, e := range r.Entities {
		if n := e.Verified.Different; n > 0 {
			add("%s differed from its source %s, last in %s. An invalidation may be missing.", e.Name, times(n), e.Difference())
		}
		for reason, n := range e.counts.NotStored {
			if about := metrics.Reason(reason).About(); n > 0 && about.Class != metrics.Routine {
				add("%s was not stored %s: %s.", e.Name, times(n), about.What)
			}
		}
	}
}

func times(n uint64) string {
	if n == 1 {
		return "once"
	}
	return formatCount(n) + " times"
}

// An entity is the report of one entity, HTTP middleware or gRPC method.
type entity struct {
	Name string  `json:"name"`
	Kind string  `json:"kind"`
	Mode string  `json:"mode"`
	TTL  float64 `json:"ttl_seconds"`
	traffic
	LastDifference string  `json:"last_difference,omitempty"`
	LocalBytes     int64   `json:"l1_bytes"`
	LocalEntries   uint64  `json:"l1_entries"`
	LocalShare     float64 `json:"l1_share"` // of all entities' bytes
}

// Difference says in words where verification last found a difference.
func (e entity) Difference() string {
	switch e.LastDifference {
	case ".":
		return "the value"
	case metrics.ExistencePath:
		return "whether it exists"
	}
	return "field " + e.LastDifference
}

func describeEntity(name string, history []*snapshot, sinceStart bool) entity {
	now := history[len(history)-1].Entities[name]
	return entity{
		Name: name, Kind: now.Kind, Mode: now.Mode, TTL: now.TTL.Seconds(),
		traffic:        trafficOf(history, sinceStart, func(s *snapshot) *metrics.Counts { return s.Of(name) }),
		LastDifference: now.LastDifference, LocalBytes: now.LocalBytes, LocalEntries: uint64(max(now.LocalEntries, 0)),
	}
}
