package metrics

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A Part counts reads, why they went to the source, and what that cost: for an entity, or for one of
// its routes or statements. The zero value is ready for use.
type Part struct {
	tally[atomic.Uint64]

	mu     sync.Mutex // guards what follows
	notes  map[Reason]*ring
	spared uint64 // the loads that Time[Saved] accounts for
	shadow uint64 // and those that Time[WouldSave] does
}

// A Note says more about a Reason than its name does. It holds names, and never a value.
type Note struct {
	Reason Reason
	Saw    string // such as a header's name; for an Invalidation, the generation's key
	Remedy string // "" if the Reason's own will do
}

const (
	keptNotes   = 32 // for each reason
	maxSawBytes = 256
)

// A ring holds the latest notes.
type ring struct {
	notes [keptNotes]Note
	added int
}

// Read counts a read.
func (p *Part) Read(from Source) { p.Reads[from].Add(1) }

// Bypassed counts reads that went around the cache.
func (p *Part) Bypassed(reads int, note Note) {
	p.Reads[Bypassed].Add(uint64(reads))
	p.blame(reads, note)
}

// blame counts reads that went to the source. It drops the note rather than wait.
func (p *Part) blame(reads int, note Note) {
	p.Causes[note.Reason].Add(uint64(reads))
	if note.Saw == "" || !p.mu.TryLock() {
		return
	}
	defer p.mu.Unlock()
	r := p.notes[note.Reason]
	if r == nil {
		if p.notes == nil {
			p.notes = make(map[Reason]*ring)
		}
		r = new(ring)
		p.notes[note.Reason] = r
	}
	r.notes[r.added%keptNotes] = note.short()
	r.added++
}

func (n Note) short() Note {
	if len(n.Saw) > maxSawBytes {
		n.Saw = strings.ToValidUTF8(n.Saw[:maxSawBytes], "") + "…"
	}
	return n
}

// Notes returns the latest notes for a reason.
func (p *Part) Notes(reason Reason) []Note {
	p.mu.Lock()
	defer p.mu.Unlock()
	if r := p.notes[reason]; r != nil {
		return slices.Clone(r.notes[:min(r.added, keptNotes)])
	}
	return nil
}

// Counts reads the counters.
func (p *Part) Counts() Counts { return p.counts(0) }

// counts reads the counters, and adds so many hits that were counted elsewhere. It values the loads that were
// spared since the last call at the mean time of a load, so that a hit need not.
func (p *Part) counts(localHits uint64) (n Counts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	load(cells[uint64](&n.tally), cells[atomic.Uint64](&p.tally))
	n.Reads[Local] += localHits
	if n.Records == 0 {
		return n
	}
	value := func(use Use, accounted *uint64, loads uint64) {
		if loads > *accounted {
			n.Time[use] = p.Time[use].Add((loads - *accounted) * (n.Time[InSource] / n.Records))
			*accounted = loads
		}
	}
	spared := n.Served() + n.Reads[Joined]
	value(Saved, &p.spared, spared-min(spared, n.Refreshes))
	value(WouldSave, &p.shadow, n.ShadowHits)
	return n
}

func load(to []uint64, from []atomic.Uint64) {
	for i := range from {
		to[i] = from[i].Load()
	}
}
