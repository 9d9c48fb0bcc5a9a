package engine

import (
	"sync/atomic"
	"unsafe"

	"github.com/lamina/lamina/internal/metrics"
)

// A Miss says why no tier had a value to serve.
type Miss uint8

// The causes of a miss.
const (
	Absent Miss = iota
	Expired
	Invalidated
	Damaged
	misses
)

// LoadTimeBounds are the upper bounds of the histograms' buckets, in seconds.
var LoadTimeBounds = [...]float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

const notStoreds = metrics.MaxReasons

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

// Counts are an entity's counters at one moment.
type Counts struct {
	Reads         [sources]uint64
	Misses        [misses]uint64
	NotStored     [notStoreds]uint64
	Invalidations [targets]uint64
	Rechecks      uint64 // hits in the local tier for which the backend was asked first
	Loads         uint64
	LoadErrors    uint64
	LoadTimes     [len(LoadTimeBounds) + 1]uint64 // the last is for longer loads
	Verified      [verifications]uint64

	Mode                     Mode
	LastDifference           string // the path of the field that verification last found to differ
	LocalBytes, LocalEntries int64
}

type counters struct {
	localHits     stripedCounter // those of Table.Get's short path
	reads         [sources]atomic.Uint64
	misses        [misses]atomic.Uint64
	notStored     [notStoreds]atomic.Uint64
	invalidations [targets]atomic.Uint64
	rechecks      atomic.Uint64
	loads         atomic.Uint64
	loadErrors    atomic.Uint64
	loadTimes     [len(LoadTimeBounds) + 1]atomic.Uint64
	verified      [verifications]atomic.Uint64
}

func (c *counters) read() Counts {
	n := Counts{Rechecks: c.rechecks.Load(), Loads: c.loads.Load(), LoadErrors: c.loadErrors.Load()}
	load := func(dst []uint64, src []atomic.Uint64) {
		for i := range src {
			dst[i] = src[i].Load()
		}
	}
	load(n.Reads[:], c.reads[:])
	load(n.Misses[:], c.misses[:])
	load(n.NotStored[:], c.notStored[:])
	load(n.Invalidations[:], c.invalidations[:])
	load(n.LoadTimes[:], c.loadTimes[:])
	load(n.Verified[:], c.verified[:])
	for i := range c.localHits {
		n.Reads[Local] += c.localHits[i].n.Load()
	}
	return n
}

// A stripedCounter is a counter that many cores add to without sharing a cache line.
type stripedCounter [64]struct {
	n atomic.Uint64
	_ [56]byte
}

// add counts one. The address of a stack tells goroutines apart.
func (s *stripedCounter) add() {
	var here byte
	s[uint64(uintptr(unsafe.Pointer(&here))>>11)*0x9e3779b97f4a7c15>>58].n.Add(1)
}

// Counts returns every entity's counters by its name, and under "" those of no entity.
func (c *Core) Counts() map[string]Counts {
	all := map[string]Counts{"": c.meter.read()}
	for _, e := range c.entities() {
		n := e.meter.read()
		n.Mode, n.LocalBytes, n.LocalEntries = c.notOn.Load().of(e.wide[1]), e.usage.Bytes.Load(), e.usage.Entries.Load()
		if path := e.lastDifference.Load(); path != nil {
			n.LastDifference = *path
		}
		all[e.keys.Entity] = n
	}
	return all
}
