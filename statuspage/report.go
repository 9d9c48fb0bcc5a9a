package statuspage

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/engine"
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
	Feeds    []feed        `json:"feeds"`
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

type feed struct {
	Name    string  `json:"name"`
	Lag     float64 `json:"lag_seconds"`
	Backlog int64   `json:"backlog"`
	Error   string  `json:"error,omitempty"`
	LagPlot plot    `json:"lag_plot"`
}

// worryingLag is the lag of a database feed that counts as a problem.
const worryingLag = 5 * time.Second

func (m *monitor) report(sinceStart bool) *report {
	history := m.untilNow()
	now, status := history[len(history)-1], m.core.Status()
	r := &report{
		Time: now.at, SinceStart: sinceStart, History: now.at.Sub(history[0].at).Seconds(),
		Problems: []string{}, Entities: []entity{}, HotKeys: m.hotKeys(), Feeds: []feed{},
		Total: trafficOf(history, sinceStart, allEntities),
		Local: localReport{status.LocalBytes, m.core.LocalBudget()},
		Backend: backendReport{
			Configured: m.core.Link.HasBackend(), Nodes: m.nodes(), Queue: status.Queued,
			QueuePlot: plotOf(history, formatRate, line{"queued", func(_, s *snapshot) float64 { return float64(s.queued) }}),
		},
	}
	var entryBytes int64
	for _, counts := range now.entities {
		entryBytes += counts.LocalBytes
	}
	for _, d := range m.core.Describe() {
		e := describeEntity(&d, history, sinceStart)
		e.LocalShare = ratio(float64(e.LocalBytes), float64(entryBytes))
		r.Entities = append(r.Entities, e)
	}
	for _, name := range slices.Sorted(maps.Keys(now.feeds)) {
		stats := now.feeds[name]
		r.Feeds = append(r.Feeds, feed{
			Name: name, Lag: stats.Lag.Seconds(), Backlog: stats.Backlog, Error: errorText(stats.Err),
			LagPlot: plotOf(history, formatSeconds, line{"lag", func(_, s *snapshot) float64 { return s.feeds[name].Lag.Seconds() }}),
		})
	}
	r.findProblems()
	return r
}

func (m *monitor) nodes() []node {
	nodes := []node{}
	for _, n := range m.core.Link.Nodes() {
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
	for _, f := range r.Feeds {
		if f.Error != "" || f.Lag > worryingLag.Seconds() {
			add("The database feed %s is failing or behind. Its changes are not invalidated yet.", f.Name)
		}
	}
	for _, e := range r.Entities {
		if n := e.Verified.Different; n > 0 {
			add("%s differed from its source %s, last in %s. An invalidation may be missing.", e.Name, times(n), e.Difference())
		}
		for _, cause := range e.NotStored {
			if advice := mistakes[cause.Name]; advice != "" {
				add("%s was not stored %s: %s.", e.Name, times(cause.Count), advice)
			}
		}
	}
}

// mistakes are the causes of not storing a result that only a change to the service will end.
var mistakes = map[string]string{
	"undeclared_dimension":  "its loader reads a dimension that its key lacks",
	"too_many_dependencies": "its loader reads too many records or names too many tags",
	"too_large":             "the value is too large",
	"rejected":              "the value fails Validate",
	"unencodable":           "the codec fails on the value",
	"changed_by_codec":      "a marshaler changes the value",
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
	case engine.ExistencePath:
		return "whether it exists"
	}
	return "field " + e.LastDifference
}

func describeEntity(d *engine.Description, history []*snapshot, sinceStart bool) entity {
	now := history[len(history)-1].entities[d.Name]
	return entity{
		Name: d.Name, Kind: d.Kind, Mode: engine.ModeNames[now.Mode], TTL: d.TTL.Seconds(),
		traffic:        trafficOf(history, sinceStart, func(s *snapshot) engine.Counts { return s.entities[d.Name] }),
		LastDifference: now.LastDifference, LocalBytes: now.LocalBytes, LocalEntries: uint64(max(now.LocalEntries, 0)),
	}
}
