package statuspage

import (
	"slices"

	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/metrics"
)

// traffic is what the counters of one entity, or of all, say about a span of time.
type traffic struct {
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

func allEntities(s *snapshot) (all engine.Counts) {
	for _, n := range s.entities {
		all = combine(all, n, func(a, b uint64) uint64 { return a + b })
	}
	return all
}

// combine applies op to each pair of counters.
func combine(a, b engine.Counts, op func(a, b uint64) uint64) engine.Counts {
	for _, pair := range [][2][]uint64{
		{a.Reads[:], b.Reads[:]}, {a.Misses[:], b.Misses[:]}, {a.NotStored[:], b.NotStored[:]},
		{a.Invalidations[:], b.Invalidations[:]}, {a.LoadTimes[:], b.LoadTimes[:]}, {a.Verified[:], b.Verified[:]},
	} {
		for i, n := range pair[1] {
			pair[0][i] = op(pair[0][i], n)
		}
	}
	a.Loads, a.LoadErrors = op(a.Loads, b.Loads), op(a.LoadErrors, b.LoadErrors)
	return a
}

// trafficOf sums up the history, or with sinceStart all time, for the counts that pick takes from a snapshot.
func trafficOf(history []*snapshot, sinceStart bool, pick func(*snapshot) engine.Counts) traffic {
	picked := make(map[*snapshot]engine.Counts, len(history))
	for _, s := range history {
		picked[s] = pick(s)
	}
	between := func(from, to *snapshot) engine.Counts {
		return combine(picked[to], picked[from], func(a, b uint64) uint64 { return a - min(a, b) })
	}
	perSecond := func(name string, count func(n engine.Counts) uint64) line {
		return line{name, func(from, to *snapshot) float64 {
			return float64(count(between(from, to))) / max(to.at.Sub(from.at).Seconds(), 1)
		}}
	}
	last := len(history) - 1
	n := picked[history[last]]
	if !sinceStart {
		n = between(history[0], history[last])
	}
	t := traffic{
		Reads: sum(n.Reads[:]), Invalidations: sum(n.Invalidations[:]), Loads: n.Loads, LoadErrors: n.LoadErrors,
		Sources: partsOf[engine.Source](n.Reads[:]), Misses: partsOf[engine.Miss](n.Misses[:]), NotStored: partsOf[metrics.Reason](n.NotStored[:]),
		LoadP50: quantile(n.LoadTimes[:], 0.5), LoadP99: quantile(n.LoadTimes[:], 0.99),
	}
	t.HitRatio = ratio(float64(n.Reads[engine.Local]+n.Reads[engine.Remote]+n.Reads[engine.Stale]), float64(t.Reads))
	t.ReadsPerSecond = perSecond("", func(n engine.Counts) uint64 { return sum(n.Reads[:]) }).value(history[last-1], history[last])
	t.Verified.Same, t.Verified.Different, t.Verified.Skipped = n.Verified[engine.Same], n.Verified[engine.Different], n.Verified[engine.Skipped]

	var sources []line
	for source := engine.Local; int(source) < len(n.Reads); source++ {
		sources = append(sources, perSecond(source.String(), func(n engine.Counts) uint64 { return n.Reads[source] }))
	}
	eachSecond := func(rate float64) string { return formatRate(rate) + "/s" }
	t.ReadsPlot = plotOf(history, eachSecond, sources...)
	t.LoadPlot = plotOf(history, formatSeconds, line{"p99", func(from, to *snapshot) float64 {
		n := between(from, to)
		return quantile(n.LoadTimes[:], 0.99)
	}})
	t.VerifiedPlot = plotOf(history, eachSecond,
		perSecond("different", func(n engine.Counts) uint64 { return n.Verified[engine.Different] }),
		perSecond("same", func(n engine.Counts) uint64 { return n.Verified[engine.Same] }))
	return t
}

// partsOf returns the counts that are not zero. Their indexes are values of T.
func partsOf[T interface {
	~uint8
	String() string
}](counts []uint64) []part {
	parts := []part{}
	for i, n := range counts {
		if n > 0 {
			parts = append(parts, part{T(i).String(), n, ratio(float64(n), float64(sum(counts)))})
		}
	}
	return parts
}

// quantile estimates a load time, in seconds, by interpolating within its bucket. It is 0 if there was no load.
func quantile(buckets []uint64, q float64) float64 {
	bounds := slices.Concat([]float64{0}, engine.LoadTimeBounds[:])
	rank := q * float64(sum(buckets))
	for i, n := range buckets[:len(bounds)-1] {
		if rank <= float64(n) {
			return bounds[i] + (bounds[i+1]-bounds[i])*ratio(rank, float64(n))
		}
		rank -= float64(n)
	}
	return bounds[len(bounds)-1]
}

func sum(counts []uint64) (total uint64) {
	for _, n := range counts {
		total += n
	}
	return total
}

func ratio(part, whole float64) float64 {
	if whole <= 0 {
		return 0
	}
	return part / whole
}
