package metrics

import (
	"iter"
	"math"
	"sync/atomic"
	"time"
	"unsafe"
)

// A Source says where a read's result came from.
type Source uint8

// The sources.
const (
	None     Source = iota // there is no result
	Local                  // the local tier
	Remote                 // the backend
	Loaded                 // this caller's load
	Joined                 // another caller's load
	Stale                  // an expired entry, or one that stands in for a failed load
	Bypassed               // this caller's load, with the cache left out
	sources
)

// String returns the source's name, or "" for None.
func (s Source) String() string { return Reads.Values[s] }

// A Miss says why no tier had a value to serve.
type Miss uint8

// The kinds of miss.
const (
	Absent Miss = iota
	Expired
	Invalidated
	Damaged
	misses
)

// A Target is what an invalidation names.
type Target uint8

// The targets.
const (
	TargetRecord Target = iota
	TargetEntity
	TargetScope
	TargetTag
	TargetAll
	targets
)

// A Verification is the result of checking one hit against the source.
type Verification uint8

// The results.
const (
	Same Verification = iota
	Different
	Skipped
	verifications
)

// A Use says what time was spent on, or saved.
type Use uint8

// The uses.
const (
	Saved     Use = iota // the source's time that hits spared
	WouldSave            // the same, for the hits that shadow mode did not serve
	InSource             // in the loader or handler
	InFills              // in round trips that claim and store an entry
	InLookups            // in the other round trips of reads
	uses
)

// A tally holds the counters of a Part. Every field is a T, or an array of them.
type tally[T uint64 | atomic.Uint64] struct {
	Reads      [sources]T
	Causes     [MaxReasons]T // of the reads that went to the source
	Time       [uses]T       // in nanoseconds
	Records    T             // that were loaded
	Refreshes  T             // loads in the background
	ShadowHits T             // counted in Reads as hits, but not served
}

// A table holds an entity's other counters, in the same way.
type table[T uint64 | atomic.Uint64] struct {
	Misses        [misses]T
	NotStored     [MaxReasons]T
	Invalidations [targets]T
	Verified      [verifications]T
	Rechecks      T // hits in the local tier for which the backend was asked first
	Loads         T
	LoadErrors    T
	LoadTimes     [loadTimeBuckets]T
	Trips         T // of reads, to the backend
	SlowTrips     T

	// These belong to no entity.
	WithoutBackend [5]T
	Failovers      [2]T
	Refusals       T
}

// Some places in WithoutBackend and Failovers.
const (
	timedOut = 1
	resent   = 0
	dropped  = 1
)

// cells returns all the counters of a struct that holds nothing else.
func cells[T uint64 | atomic.Uint64, S any](s *S) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(s)), unsafe.Sizeof(*s)/8)
}

// Counts are an entity's counters at one moment.
type Counts struct {
	tally[uint64]
	table[uint64]
}

func (n *Counts) cells() []uint64 { return cells[uint64](n) }

// Served returns how many reads were really answered by a tier.
func (n *Counts) Served() uint64 {
	hits := n.Reads[Local] + n.Reads[Remote] + n.Reads[Stale]
	return hits - min(hits, n.ShadowHits)
}

// Load times are counted in buckets that start at 16 µs, and are each 15% wider than the last.
const (
	loadTimeBuckets  = 116
	bucketsPerOctave = 5
	firstOctave      = 14
)

func bucketOf(took time.Duration) int {
	octaves := math.Log2(float64(max(took, 1<<firstOctave))) - firstOctave
	return min(int(octaves*bucketsPerOctave), loadTimeBuckets-1)
}

// LoadTime returns the time that a share of the loads did not exceed, to within 8%, or 0 if there was none.
func (n *Counts) LoadTime(share float64) time.Duration {
	rank := share * float64(Sum(n.LoadTimes[:]))
	for i, count := range n.LoadTimes {
		rank -= float64(count)
		if count > 0 && rank <= 0 {
			return time.Duration(math.Exp2(firstOctave + (float64(i)+0.5)/bucketsPerOctave))
		}
	}
	return 0
}

// Add adds other to n.
func (n *Counts) Add(other *Counts) {
	for i, count := range other.cells() {
		n.cells()[i] += count
	}
}

// Since returns what was counted between earlier and n.
func (n *Counts) Since(earlier *Counts) *Counts {
	since := *n
	for i, count := range earlier.cells() {
		since.cells()[i] -= min(count, n.cells()[i])
	}
	return &since
}

// A Family is one metric: some counters that are told apart by the values of one attribute.
type Family struct {
	Name, Unit, About string   // counters of the unit "s" hold nanoseconds
	Attribute         string   // "" if it has one counter
	Values            []string // of the attribute, for each counter
	Of                func(*Counts) []uint64
}

// The families.
var (
	Reads = &Family{"lamina.reads", "{read}", "Reads, by where their result came from.",
		"lamina.outcome", []string{"", "l1", "l2", "loaded", "joined", "stale", "bypassed"},
		func(n *Counts) []uint64 { return n.Reads[:] }}
	Misses = &Family{"lamina.misses", "{miss}", "Lookups that found nothing to serve, by cause.",
		"lamina.cause", []string{"absent", "expired", "invalidated", "damaged"},
		func(n *Counts) []uint64 { return n.Misses[:] }}
	NotStored = &Family{"lamina.not_stored", "{result}", "Results that were not written to the backend, by cause.",
		"lamina.cause", reasonNames[:],
		func(n *Counts) []uint64 { return n.NotStored[:] }}
	Verified = &Family{"lamina.verifications", "{verification}", "Hits picked for a check against the source, by result.",
		"lamina.result", []string{"same", "different", "skipped"},
		func(n *Counts) []uint64 { return n.Verified[:] }}
	WithoutBackend = &Family{"lamina.reads.without_backend", "{read}", "Reads that went on without the backend, by cause.",
		"lamina.cause", []string{"unreachable", "timeout", "queued", "failover", "refused"},
		func(n *Counts) []uint64 { return n.WithoutBackend[:] }}

	Time = &Family{"lamina.time", "s", "Time that reads spent in the source and the backend, and that hits saved.",
		"lamina.use", []string{"saved", "would_save", "source", "fills", "lookups"},
		func(n *Counts) []uint64 { return n.Time[:] }}

	// Families holds every counter that is reported.
	Families = []*Family{
		Reads, Misses, NotStored, Verified, WithoutBackend, Time,
		{"lamina.uncached", "{read}", "Reads that went to the source, each by its one cause.",
			"lamina.cause", reasonNames[:],
			func(n *Counts) []uint64 { return n.Causes[:] }},
		{"lamina.reads.shadowed", "{read}", "Reads that are counted as hits, but that shadow mode did not serve.",
			"", []string{""},
			func(n *Counts) []uint64 { return []uint64{n.ShadowHits} }},
		{"lamina.backend.refusals", "{command}", "Commands that the backend refused.",
			"", []string{""},
			func(n *Counts) []uint64 { return []uint64{n.Refusals} }},
		{"lamina.invalidations", "{invalidation}", "Invalidations asked for, by what they name.",
			"lamina.target", []string{"record", "entity", "scope", "tag", "all"},
			func(n *Counts) []uint64 { return n.Invalidations[:] }},
		{"lamina.local.rechecks", "{read}", "Hits in the local tier for which the backend was asked first.",
			"", []string{""},
			func(n *Counts) []uint64 { return []uint64{n.Rechecks} }},
		{"lamina.backend.failovers", "{failover}", "Times that the backend may have lost invalidations, by what was done.",
			"lamina.outcome", []string{"resent", "dropped"},
			func(n *Counts) []uint64 { return n.Failovers[:] }},
	}
)

// All yields the family's counts that are not zero, each with its attribute's value.
func (f *Family) All(n *Counts) iter.Seq2[string, uint64] {
	return func(yield func(string, uint64) bool) {
		for i, count := range f.Of(n) {
			if count > 0 && !yield(f.Values[i], count) {
				return
			}
		}
	}
}

// InUnits returns one of the family's counts in its unit.
func (f *Family) InUnits(count uint64) float64 {
	if f.Unit == "s" {
		return time.Duration(count).Seconds()
	}
	return float64(count)
}

// Sum adds up counts.
func Sum(counts []uint64) (total uint64) {
	for _, n := range counts {
		total += n
	}
	return total
}
