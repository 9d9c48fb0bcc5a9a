package statuspage

import (
	"github.com/lamina/lamina/internal/metrics"
)

// traffic is what the counters of one entity, or of all, say about a span of time.
type traffic struct {
	counts *metrics.Counts

	Reads          uint64  `json:"reads"`
	ReadsPerSecond float64 `json:"reads_per_second"` // over the last few seconds
	HitRatio       float64 `json:"hit_ratio"`        // reads answered from L1, from L2 or stale
	Sources        []part  `json:"sources"`
	Misses         []part  `json:"misses"`
	NotStored      []part  `json:"not_stored"`
	Invalidations  uint64  `json:"invalidations"`

	Loads      uint64  `json:"loads"`
	LoadErrors uint64  `json:"load_errors"`
	LoadP50    float64 `json:"load_p50_seconds"`
	LoadP99    float64 `json:"load_p99_seconds"`

	Verified struct {
		Same      uint64 `json:"same"`
		Different uint64 `json:"different"`
		Skipped   uint64 `json:"skipped"`
	} `json:"verified"`

	ReadsPlot    plot `json:"reads_plot"`
	LoadPlot     plot `json:"load_plot"`
	VerifiedPlot plot `json:"verified_plot"`
}

// A part is one of the counts that make up a whole. Its name is the one in the metrics.
type part struct {
	Name  string  `json:"name"`
	Count uint64  `json:"count"`
	Share float64 `json:"share"`
}

// trafficOf sums up the history, or with sinceStart all time, for the counts that pick takes from a snapshot.
func trafficOf(history []*snapshot, sinceStart bool, pick func(*snapshot) *metrics.Counts) traffic {
	picked := make(map[*snapshot]*metrics.Counts, len(history))
	for _, s := range history {
		picked[s] = pick(s)
	}
	between := func(from, to *snapshot) *metrics.Counts { return picked[to].Since(picked[from]) }
	perSecond := func(name string, count func(n *metrics.Counts) uint64) line {
		return line{name, func(from, to *snapshot) float64 {
			return float64(count(between(from, to))) / max(to.At.Sub(from.At).Seconds(), 1)
		}}
	}
	last := len(history) - 1
	n := picked[history[last]]
	if !sinceStart {
		n = between(history[0], history[last])
	}
	t := traffic{
		counts: n,
		Reads:  metrics.Sum(n.Reads[:]), Invalidations: metrics.Sum(n.Invalidations[:]), Loads: n.Loads, LoadErrors: n.LoadErrors,
		Sources: partsOf(metrics.Reads, n), Misses: partsOf(metrics.Misses, n),
		NotStored: partsOf(metrics.NotStored, n),
		LoadP50:   n.LoadTime(0.5).Seconds(), LoadP99: n.LoadTime(0.99).Seconds(),
	}
	t.HitRatio = ratio(float64(n.Reads[metrics.Local]+n.Reads[metrics.Remote]+n.Reads[metrics.Stale]), float64(t.Reads))
	t.ReadsPerSecond = perSecond("", func(n *metrics.Counts) uint64 { return metrics.Sum(n.Reads[:]) }).value(history[last-1], history[last])
	t.Verified.Same, t.Verified.Different, t.Verified.Skipped = n.Verified[metrics.Same], n.Verified[metrics.Different], n.Verified[metrics.Skipped]

	var sources []line
	for source := metrics.Local; int(source) < len(n.Reads); source++ {
		sources = append(sources, perSecond(source.String(), func(n *metrics.Counts) uint64 { return n.Reads[source] }))
	}
	eachSecond := func(rate float64) string { return formatRate(rate) + "/s" }
	t.ReadsPlot = plotOf(history, eachSecond, sources...)
	t.LoadPlot = plotOf(history, formatSeconds, line{"p99", func(from, to *snapshot) float64 {
		n := between(from, to)
		return n.LoadTime(0.99).Seconds()
	}})
	t.VerifiedPlot = plotOf(history, eachSecond,
		perSecond("different", func(n *metrics.Counts) uint64 { return n.Verified[metrics.Different] }),
		perSecond("same", func(n *metrics.Counts) uint64 { return n.Verified[metrics.Same] }))
	return t
}

// partsOf returns a family's counts that are not zero.
func partsOf(family *metrics.Family, n *metrics.Counts) []part {
	parts := []part{}
	for name, count := range family.All(n) {
		parts = append(parts, part{name, count, ratio(float64(count), float64(metrics.Sum(family.Of(n))))})
	}
	return parts
}

func ratio(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return part / whole
}
