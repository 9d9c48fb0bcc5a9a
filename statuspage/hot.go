package statuspage

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/lamina/lamina/internal/inspect"
)

const (
	// samplesPerPeriod is about how many reads are sampled between two calls of age, however many there are.
	samplesPerPeriod = 1000
	// maxTrackedKeys bounds the keys that are counted. Past it, the colder half is forgotten.
	maxTrackedKeys = 4000
	// maxRecords bounds the ids that are kept, which may be large. Past it, those of the colder half are forgotten.
	maxRecords = 256
	// keptByAge is the part of each count that a call of age leaves, so that a read counts for about half a minute.
	keptByAge = 0.85
	shownKeys = 10
)

// hotKeys estimates the most read keys from a sample of the reads.
type hotKeys struct {
	source source
	seed   maphash.Seed

	mu      sync.Mutex // guards the fields below
	keys    map[string]*tally
	records int       // tallies that have one
	share   float64   // of reads, as last asked for
	samples int       // since the share was set
	reads   float64   // that this period's samples stand for
	began   time.Time // when this period began
	earlier float64   // the seconds of earlier periods, aged as the counts are
}

// A tally is the aged count of one key.
type tally struct {
	entity, key string
	record      inspect.Record // nil if it has been cold
	reads       float64
	doubt       float64 // the part of reads that may belong to other keys: its first sample's weight, less one
}

func newHotKeys(source source) *hotKeys {
	h := &hotKeys{source: source, seed: maphash.MakeSeed(), keys: make(map[string]*tally), began: time.Now()}
	h.setShare(1)
	return h
}

func (h *hotKeys) setShare(share float64) {
	h.share = share
	h.samples = 0
	h.source.SampleReads(share, h.observe)
}

// observe runs on a reader's goroutine, so it drops the sample rather than wait.
func (h *hotKeys) observe(s inspect.Sample) {
	if !h.mu.TryLock() {
		return
	}
	defer h.mu.Unlock()
	if len(h.keys) >= maxTrackedKeys || h.records >= maxRecords {
		h.makeRoom()
	}
	t := h.keys[s.Key]
	if t == nil {
		t = &tally{entity: s.Entity, key: s.Key, doubt: s.Weight - 1}
		h.keys[s.Key] = t
	}
	if t.record == nil {
		t.record = s.Record
		h.records++
	}
	t.reads += s.Weight
	h.reads += s.Weight
	h.samples++
	if h.samples > 2*samplesPerPeriod { // reads have picked up: do not wait for the period to end
		h.setShare(h.share / 16)
	}
}

// makeRoom forgets the records of cold keys, and the coldest keys if there are too many.
func (h *hotKeys) makeRoom() {
	full := len(h.keys) >= maxTrackedKeys
	h.records = 0
	for _, t := range inTurns(h.ranked(func(t *tally) bool { return t.record != nil })) {
		if h.records < maxRecords/2 {
			h.records++
		} else {
			t.record = nil
		}
	}
	if full {
		for _, cold := range h.ranked(func(t *tally) bool { return t.record == nil })[maxTrackedKeys/2:] {
			delete(h.keys, cold.key)
		}
	}
}

// inTurns reorders ranked tallies: those that the overview shows, then the next of each entity in turn.
// So a quiet entity keeps its hottest keys beside a busy one.
func inTurns(ranked []*tally) []*tally {
	rest := ranked[min(len(ranked), shownKeys):]
	turn := make(map[*tally]int, len(rest))
	taken := make(map[string]int)
	for _, t := range rest {
		turn[t] = taken[t.entity]
		taken[t.entity]++
	}
	slices.SortStableFunc(rest, func(a, b *tally) int { return turn[a] - turn[b] })
	return ranked
}

// age ends a period, and chooses the share for the next.
func (h *hotKeys) age() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for key, t := range h.keys {
		t.reads *= keptByAge
		t.doubt *= keptByAge
		if t.reads < 0.1 {
			delete(h.keys, key)
		}
	}
	h.setShare(samplesPerPeriod / max(h.reads, samplesPerPeriod))
	h.earlier = (h.earlier + time.Since(h.began).Seconds()) * keptByAge
	h.began = time.Now()
	h.reads = 0
}

// ranked returns some of the tallies, the hottest first. The caller holds h.mu.
func (h *hotKeys) ranked(wanted func(*tally) bool) []*tally {
	tallies := slices.DeleteFunc(slices.Collect(maps.Values(h.keys)), func(t *tally) bool { return !wanted(t) })
	slices.SortFunc(tallies, func(a, b *tally) int {
		return cmp.Or(cmp.Compare(b.reads-b.doubt, a.reads-a.doubt), strings.Compare(a.key, b.key))
	})
	return tallies
}

// A hotKey is one of the most read entries.
type hotKey struct {
	Entity string `json:"entity"`
	inspect.Name
	ReadsPerSecond float64 `json:"reads_per_second"`
	Explain        string  `json:"explain"` // a relative URL
}

// token stands for a key in a link.
func (h *hotKeys) token(t *tally) string {
	return strconv.FormatUint(maphash.String(h.seed, t.key), 36)
}

// hottest returns the hottest keys of an entity, or with "" of all.
func (h *hotKeys) hottest(entity string) []hotKey {
	h.mu.Lock()
	defer h.mu.Unlock()
	seconds := max(h.earlier+time.Since(h.began).Seconds(), 1)
	ranked := h.ranked(func(t *tally) bool { return t.record != nil && (entity == "" || t.entity == entity) })
	top := []hotKey{}
	for _, t := range ranked[:min(len(ranked), shownKeys)] {
		link := t.record.Form()
		link.Set("view", "explain")
		link.Set("entity", t.entity)
		link.Set("hot", h.token(t))
		top = append(top, hotKey{t.entity, t.record.Name(), (t.reads - t.doubt) / seconds, "?" + link.Encode()})
	}
	return top
}

// record returns the record of an entity that a link's token stands for, or nil.
func (h *hotKeys) record(entity, token string) inspect.Record {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, t := range h.keys {
		if t.record != nil && t.entity == entity && h.token(t) == token {
			return t.record
		}
	}
	return nil
}
