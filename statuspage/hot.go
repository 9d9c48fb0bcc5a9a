package statuspage

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// samplesPerPeriod is about how many reads are sampled between two calls of age, however many there are.
	samplesPerPeriod = 1000
	// maxTrackedKeys bounds the keys that are counted. Past it, the colder half is forgotten.
	maxTrackedKeys = 4000
	// keptByAge is the part of each count that a call of age leaves, so that a read counts for about half a minute.
	keptByAge = 0.85
	shownKeys = 10
)

// hotKeys estimates the most read keys from a sample of the reads.
type hotKeys struct {
	sample func(share float64, observe func(entity, key string, weight float64))

	mu      sync.Mutex // guards the fields below
	keys    map[string]*tally
	share   float64   // of reads, as last asked for
	samples int       // since the share was set
	reads   float64   // that this period's samples stand for
	began   time.Time // when this period began
	earlier float64   // the seconds of earlier periods, aged as the counts are
}

// A tally is the aged count of one key.
type tally struct {
	entity, key string
	reads       float64
	doubt       float64 // the part of reads that may belong to other keys: its first sample's weight, less one
}

func newHotKeys(sample func(float64, func(entity, key string, weight float64))) *hotKeys {
	h := &hotKeys{sample: sample, keys: make(map[string]*tally), began: time.Now()}
	h.setShare(1)
	return h
}

func (h *hotKeys) setShare(share float64) {
	h.share, h.samples = share, 0
	h.sample(share, h.observe)
}

// observe runs on a reader's goroutine, so it drops the sample rather than wait.
func (h *hotKeys) observe(entity, key string, weight float64) {
	if !h.mu.TryLock() {
		return
	}
	defer h.mu.Unlock()
	t := h.keys[key]
	if t == nil {
		if len(h.keys) >= maxTrackedKeys {
			for _, cold := range h.ranked()[maxTrackedKeys/2:] {
				delete(h.keys, cold.key)
			}
		}
		t = &tally{entity: entity, key: key, doubt: weight - 1}
		h.keys[key] = t
	}
	t.reads, h.reads = t.reads+weight, h.reads+weight
	if h.samples++; h.samples > 2*samplesPerPeriod { // reads have picked up: do not wait for the period to end
		h.setShare(h.share / 16)
	}
}

// age ends a period, and chooses the share for the next.
func (h *hotKeys) age() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, t := range h.keys {
		if t.reads, t.doubt = t.reads*keptByAge, t.doubt*keptByAge; t.reads < 0.1 {
			delete(h.keys, key)
		}
	}
	h.setShare(samplesPerPeriod / max(h.reads, samplesPerPeriod))
	h.earlier, h.began, h.reads = (h.earlier+time.Since(h.began).Seconds())*keptByAge, time.Now(), 0
}

// ranked returns the tallies, the hottest first. The caller holds h.mu.
func (h *hotKeys) ranked() []*tally {
	return slices.SortedFunc(maps.Values(h.keys), func(a, b *tally) int {
		if byReads := cmp.Compare(b.reads-b.doubt, a.reads-a.doubt); byReads != 0 {
			return byReads
		}
		return strings.Compare(a.key, b.key)
	})
}

// hottest returns the hottest keys, with their reads as a rate per second.
func (h *hotKeys) hottest() []tally {
	h.mu.Lock()
	defer h.mu.Unlock()
	seconds := max(h.earlier+time.Since(h.began).Seconds(), 1)
	var top []tally
	for _, t := range h.ranked()[:min(len(h.keys), shownKeys)] {
		top = append(top, tally{entity: t.entity, key: t.key, reads: (t.reads - t.doubt) / seconds})
	}
	return top
}
