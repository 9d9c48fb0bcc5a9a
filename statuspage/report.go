package statuspage

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
)

// A report is what one instance is doing: all of it, or one entity's part, or the statements'.
type report struct {
	Time       time.Time `json:"time"`
	SinceStart bool      `json:"since_start"`     // counts are since the cache was made, and not of the history
	History    float64   `json:"history_seconds"` // how far back the plots go
	Problems   []problem `json:"problems"`

	Total      traffic       `json:"total"`
	Entities   []entity      `json:"entities"`   // the worst first
	Statements []statement   `json:"statements"` // likewise
	Known      int           `json:"statements_known"`
	Backend    backendReport `json:"backend"`
	Local      localReport   `json:"l1"`
	HotKeys    []hotKey      `json:"hot_keys"`
	Watchers   []watcher     `json:"watchers"`
}

// A problem is a condition that holds. Its name is that of its alert, after "Lamina".
type problem struct {
	Name     string   `json:"name"`
	Severity string   `json:"severity"`
	Entity   string   `json:"entity,omitempty"`
	Text     string   `json:"text"`
	Remedy   string   `json:"remedy"`
	Likewise []string `json:"-"` // the entities that the banner has folded into this line

	Statement string `json:"statement,omitempty"` // that it is about, with "?" for each literal
	ofPart    bool   // it is about one route or statement
}

// maxBannerSQL is how much of a statement the banner shows.
const maxBannerSQL = 200

// An entity is the report of one entity, HTTP middleware or gRPC method.
type entity struct {
	Name   string  `json:"name"`
	Kind   string  `json:"kind"`
	Mode   string  `json:"mode"`
	HeldBy string  `json:"held_by,omitempty"` // an entity that it reads, and that is not on
	TTL    float64 `json:"ttl_seconds"`
	traffic
	LastDifference string  `json:"last_difference,omitempty"`
	Difference     string  `json:"-"` // in words
	LocalBytes     int64   `json:"l1_bytes"`
	LocalEntries   uint64  `json:"l1_entries"`
	LocalShare     float64 `json:"l1_share"`         // of all entities' bytes
	Routes         []route `json:"routes,omitempty"` // the worst first

	hasBadPart bool // the banner names one of its routes or statements
}

// Colour is not good for an entity whose hit ratio hides a bad route or statement.
func (e entity) Colour() string {
	if e.Tone() == "good" && (e.hasBadPart || e.WorstRoute() != nil) {
		return "fair"
	}
	return e.Tone()
}

// A route is a group of an HTTP middleware's URLs. Its counts are since the start, and its hits are estimated.
type route struct {
	Name string `json:"name"`
	figures
}

type backendReport struct {
	Configured bool      `json:"configured"`
	Nodes      []node    `json:"nodes"`
	RoundTrip  float64   `json:"round_trip_seconds"` // the mean
	Queue      int       `json:"queue"`
	QueuePlot  plot      `json:"queue_plot"`
	Without    []portion `json:"reads_without"`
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

// report describes the entity of that name, or with "" all of them, and the worst so many statements.
func (m *monitor) report(only string, sinceStart bool, statements int) *report {
	s := m.span(sinceStart)
	now := s.now()
	r := &report{
		Time: now.At, SinceStart: sinceStart, History: now.At.Sub(s.history[0].At).Seconds(),
		Problems: s.problems(m.metrics.Problems(now)), Total: s.traffic(""), Entities: []entity{},
		Backend: s.backend(), Local: localReport{now.LocalBytes, now.LocalBudget}, HotKeys: m.hot.hottest(only),
		Watchers: s.watchers(),
	}
	r.Statements, r.Known = s.statements(only, statements)
	var entryBytes int64
	for _, e := range now.Entities {
		entryBytes += e.LocalBytes
	}
	for _, name := range now.Names() {
		if e := now.Entities[name]; only == "" || name == only {
			r.Entities = append(r.Entities, entity{
				Name: name, Kind: e.Kind, Mode: e.Mode, HeldBy: e.HeldBy, TTL: e.TTL.Seconds(), traffic: s.traffic(name),
				LastDifference: e.LastDifference, Difference: e.Difference(), Routes: s.routes(name, e.Meter),
				LocalBytes: e.LocalBytes, LocalEntries: uint64(max(e.LocalEntries, 0)),
				LocalShare: ratio(float64(e.LocalBytes), float64(entryBytes)),
				hasBadPart: slices.ContainsFunc(r.Problems, func(p problem) bool { return p.ofPart && p.Entity == name }),
			})
		}
	}
	slices.SortStableFunc(r.Entities, func(a, b entity) int { return cmp.Compare(b.rank(), a.rank()) })
	return r
}

// rank is an entity's badness. A bad route among good ones counts for half.
func (e entity) rank() float64 {
	if route := e.WorstRoute(); route != nil {
		return max(e.badness(), route.badness()/2)
	}
	return e.badness()
}

// alwaysInRows is how many entities have a row of the table, however well they do.
const alwaysInRows = 6

// InRows returns the entities that the overview's table has a row for, or else the others, which do well.
func (r *report) InRows(want bool) (some []entity) {
	for i, e := range r.Entities {
		if (i < alwaysInRows || e.rank() > 0.2 || e.hasBadPart || e.Mode != "on" || e.HeldBy != "" || e.Net() < 0) == want {
			some = append(some, e)
		}
	}
	return some
}

func (s span) routes(entity string, meter *metrics.Meter) (routes []route) {
	for name, p := range meter.Routes() {
		n := p.RouteCounts()
		routes = append(routes, route{name, s.figures(entity, &n, p)})
	}
	slices.SortFunc(routes, func(a, b route) int {
		return cmp.Or(cmp.Compare(b.badness(), a.badness()), strings.Compare(a.Name, b.Name))
	})
	return routes
}

// WorstRoute returns a route that hardly hits, which the entity's own figures may hide, or nil.
func (e entity) WorstRoute() *route {
	if len(e.Routes) < 2 || e.Routes[0].Tone() != "bad" || e.Routes[0].Top() == nil {
		return nil
	}
	if top := e.Top(); e.Tone() != "good" && top != nil && top.Name == e.Routes[0].Top().Name {
		return nil // the entity's own cause says as much
	}
	return &e.Routes[0]
}

func (s span) problems(problems []metrics.Problem) []problem {
	all := []problem{}
	for _, p := range problems {
		shown := problem{Name: p.Name, Severity: p.Severity, Entity: p.Entity, Text: p.Text, Remedy: p.Remedy}
		shown.ofPart = p.Part != nil
		if p.Reason != 0 {
			c := s.cause(p.Entity, p.Reason, cmp.Or(p.Part, &s.now().Entities[p.Entity].Meter.Part).Notes(p.Reason))
			shown.Remedy = c.Remedy
			if c.Saw() != "" {
				shown.Text = strings.TrimSuffix(shown.Text, ".") + " (" + c.Saw() + ")."
			}
		}
		if p.SQL != "" {
			shown.Statement = inspect.Readable(inspect.Shorten(inspect.WithoutLiterals(p.SQL), maxBannerSQL))
		}
		all = append(all, shown)
	}
	return all
}

// linesPerCondition is how many entities get a line of their own in the banner, for one condition.
const linesPerCondition = 3

// Banner returns the problems, with the many entities of one condition folded into its last line.
func (r *report) Banner() (lines []problem) {
	for i, p := range r.Problems {
		if i >= linesPerCondition && p.Entity != "" && r.Problems[i-linesPerCondition].Name == p.Name {
			last := &lines[len(lines)-1]
			last.Likewise = append(last.Likewise, p.Entity)
		} else {
			lines = append(lines, p)
		}
	}
	return lines
}

func (s span) backend() backendReport {
	now := s.now()
	n := now.Total()
	if !s.sinceStart {
		n = n.Since(s.history[0].Total())
	}
	b := backendReport{
		Configured: len(now.Nodes) > 0, Nodes: []node{}, Queue: now.Queued, Without: portionsOf(metrics.WithoutBackend, n),
		RoundTrip: float64(n.Time[metrics.InFills]+n.Time[metrics.InLookups]) / 1e9 / float64(max(n.Trips, 1)),
		QueuePlot: plotOf(len(s.history)-1, formatRate, line{"queued", func(step int) float64 {
			return float64(s.history[step+1].Queued)
		}}),
	}
	for _, n := range now.Nodes {
		b.Nodes = append(b.Nodes, node{cmp.Or(n.Name, "backend"), n.Health, errorText(n.Cause)})
	}
	return b
}

func (s span) watchers() []watcher {
	all := []watcher{}
	for _, name := range slices.Sorted(maps.Keys(s.now().Watchers)) {
		w := s.now().Watchers[name]
		lag := line{"lag", func(step int) float64 { return s.history[step+1].Watchers[name].Lag.Seconds() }}
		all = append(all, watcher{
			name, w.Lag.Seconds(), w.Backlog, errorText(w.Err), plotOf(len(s.history)-1, formatSeconds, lag),
		})
	}
	return all
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
