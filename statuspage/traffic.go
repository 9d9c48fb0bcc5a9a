package statuspage

import (
	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
)

// traffic is what the counters of one entity, or of all, say about a span of time.
type traffic struct {
	figures
	ReadsPerSecond float64   `json:"reads_per_second"` // over the last few seconds
	Sources        []portion `json:"sources"`
	Misses         []portion `json:"misses"`
	NotStored      []portion `json:"not_stored"`
	Invalidations  uint64    `json:"invalidations"`

	Loads      uint64  `json:"loads"`
	LoadErrors uint64  `json:"load_errors"`
	LoadP50    float64 `json:"load_p50_seconds"`
	LoadP99    float64 `json:"load_p99_seconds"`

	Verified struct {
		Same      uint64 `json:"same"`
		Different uint64 `json:"different"`
		Skipped   uint64 `json:"skipped"`
	} `json:"verified"`

	// Counters holds every count that is not zero, by the names of its metric and its attribute's value.
	Counters map[string]map[string]float64 `json:"counters"`

	ReadsPlot    plot `json:"reads_plot"`
	LoadPlot     plot `json:"load_plot"`
	VerifiedPlot plot `json:"verified_plot"`
}

// A portion is one of the counts that make up a whole. Its name is the one in the metrics.
type portion struct {
	Name  string  `json:"name"`
	Count uint64  `json:"count"`
	Share float64 `json:"share"`
}

// A span is what one view is made from: the history, and whether counts are of that or of all time.
type span struct {
	history    []*metrics.Snapshot // the oldest first; at least two
	sinceStart bool
	known      []metrics.Statement
	updates    inspect.Updates
}

func (m *monitor) span(sinceStart bool) span {
	known := m.metrics.Statements()
	return span{m.untilNow(), sinceStart, known, inspect.CommonestUpdates(m.metrics.Updates(), known)}
}

func (s span) now() *metrics.Snapshot { return s.history[len(s.history)-1] }

// traffic sums up the counts of an entity, or with "" those of all.
func (s span) traffic(entity string) traffic {
	counts := make([]*metrics.Counts, len(s.history))
	for i, snapshot := range s.history {
		counts[i] = snapshot.Of(entity)
		if entity == "" {
			counts[i] = snapshot.Total()
		}
	}
	steps := len(counts) - 1
	n := counts[steps]
	if !s.sinceStart {
		n = n.Since(counts[0])
	}
	t := traffic{
		figures: s.figures(entity, n, &s.now().Entities[entity].Meter.Part),
		Sources: portionsOf(metrics.Reads, n), Misses: portionsOf(metrics.Misses, n),
		NotStored:     portionsOf(metrics.NotStored, n),
		Invalidations: metrics.Sum(n.Invalidations[:]), Loads: n.Loads, LoadErrors: n.LoadErrors,
		LoadP50: n.LoadTime(0.5).Seconds(), LoadP99: n.LoadTime(0.99).Seconds(), Counters: countersOf(n),
	}
	t.Verified.Same = n.Verified[metrics.Same]
	t.Verified.Different = n.Verified[metrics.Different]
	t.Verified.Skipped = n.Verified[metrics.Skipped]

	during := make([]*metrics.Counts, steps)
	for i := range during {
		during[i] = counts[i+1].Since(counts[i])
	}
	perSecond := func(count uint64, step int) float64 {
		return float64(count) / max(s.history[step+1].At.Sub(s.history[step].At).Seconds(), 1)
	}
	rates := func(family *metrics.Family) plot {
		var lines []line
		for i, name := range family.Values {
			lines = append(lines, line{name, func(step int) float64 { return perSecond(family.Of(during[step])[i], step) }})
		}
		return plotOf(steps, func(rate float64) string { return formatRate(rate) + "/s" }, lines...)
	}
	t.ReadsPerSecond = perSecond(metrics.Sum(during[steps-1].Reads[:]), steps-1)
	t.ReadsPlot, t.VerifiedPlot = rates(metrics.Reads), rates(metrics.Verified)
	t.LoadPlot = plotOf(steps, formatSeconds, line{"p99", func(step int) float64 {
		return during[step].LoadTime(0.99).Seconds()
	}})
	return t
}

// portionsOf returns a family's counts that are not zero.
func portionsOf(family *metrics.Family, n *metrics.Counts) []portion {
	portions := []portion{}
	for name, count := range family.All(n) {
		portions = append(portions, portion{name, count, ratio(float64(count), float64(metrics.Sum(family.Of(n))))})
	}
	return portions
}

func countersOf(n *metrics.Counts) map[string]map[string]float64 {
	all := make(map[string]map[string]float64)
	for _, family := range metrics.Families {
		for value, count := range family.All(n) {
			if all[family.Name] == nil {
				all[family.Name] = make(map[string]float64)
			}
			all[family.Name][value] = family.InUnits(count)
		}
	}
	return all
}
