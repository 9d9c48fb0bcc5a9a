package metrics

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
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

// An Account gathers what is learned while one load runs. The zero value is ready for use.
type Account struct {
	part atomic.Pointer[Part]
	note atomic.Pointer[Note]
}

// CountIn counts the load in a part too.
func (a *Account) CountIn(p *Part) { a.part.Store(p) }

// Note says why the load was needed, or why its result is not stored. The first note counts, except that
// any other outranks Split, and a mistake outranks what is routine.
func (a *Account) Note(note Note) {
	old := a.note.Load()
	if old == nil || old.Reason == Split || old.Reason.About().Class == Routine && note.Reason.About().Class != Routine {
		a.note.Store(new(note))
	}
}

// An Outcome is how the load of one entry came about and ended.
type Outcome struct {
	Entry  uint64 // the hash of the entry's identity
	Record string // the key of its record's generation, if a record can have several entries
	Vary   string // what tells those apart
	Miss   Note   // what the lookup found wrong with an entry; no Reason if it saw none

	Unasked  bool // no read missed, as for a refresh
	Shadowed bool // the read would have been a hit, but for shadow mode

	Failed     bool
	NotStored  Reason
	Kept       bool          // some tier holds the result
	Now, Fresh time.Duration // on the mirror's clock: when the load ended, and when the result expires
	Backend    time.Duration // spent in round trips
}

// Loaded counts the one cause of an entry's load: what kept its result out, or else what became of its last entry.
func (m *Meter) Loaded(a *Account, o *Outcome) {
	var note Note
	if noted := a.note.Load(); noted != nil {
		note = *noted
	}
	switch {
	case o.Kept || o.Shadowed && o.NotStored == 0 && !o.Failed:
		m.registry.history.forgetRefusal(o.Entry)
		note = m.missed(o, note)
		if note.Reason == TTLEnded {
			note = m.expired(o)
		}
	case o.NotStored.About().Class != Routine && note.Reason != o.NotStored:
		note = Note{Reason: o.NotStored}
	case o.Failed && note.Reason != LoadFailed && note.Reason.About().Class == Routine:
		note = Note{Reason: LoadFailed}
	case note.Reason != 0 && note.Reason != Split:
	case o.NotStored != 0:
		note = Note{Reason: o.NotStored}
	default:
		note = Note{Reason: NotFound}
	}
	if o.Kept {
		m.Held(o.Entry, o.Fresh)
	} else if !o.Shadowed {
		m.registry.history.noteRefusal(o.Entry, note)
	}
	counts := !o.Unasked && !o.Shadowed
	if counts {
		m.blame(1, note)
	}
	if part := a.part.Load(); part != nil {
		part.Time[InFills].Add(uint64(o.Backend))
		if counts {
			part.blame(1, note)
		} else if o.Shadowed {
			part.ShadowHits.Add(1)
		}
	}
}

// missed says why there was no entry to serve. A note of a Split counts unless this very entry is known to have gone.
func (m *Meter) missed(o *Outcome, noted Note) Note {
	h := &m.registry.history
	recordKnown := o.Record != "" && h.meet(o.Record)
	if o.Miss.Reason == Declined && noted.Reason == Split {
		return noted // the entry was another variant's
	}
	if o.Miss.Reason != 0 {
		return o.Miss
	}
	cause, certain := h.recall(o.Entry, o.Now)
	if cause == 0 {
		cause = Reason(m.lastRecalled.Load())
	} else if !certain {
		m.lastRecalled.Store(uint32(cause))
	}
	switch {
	case cause != 0 && cause != NewKey:
		return Note{Reason: cause}
	case noted.Reason == Split:
		return noted
	case recordKnown:
		return Note{Reason: Split, Saw: o.Vary}
	}
	return Note{Reason: NewKey}
}

// expired suggests a TTL, from the time between the expiries of an entry and of the one that replaces it.
func (m *Meter) expired(o *Outcome) Note {
	if before, known := m.registry.history.expiry(o.Entry); known && o.Fresh > before {
		for _, advice := range longerTTLs {
			if o.Fresh-before <= advice.gap {
				return advice.note
			}
		}
	}
	return Note{Reason: TTLEnded}
}

// Held notes that a tier has an entry, which expires at that time on the mirror's clock.
func (m *Meter) Held(entry uint64, fresh time.Duration) { m.registry.history.hold(entry, fresh) }

// LastRefusal says why the result of an entry's last load is in no tier, if that is still known.
func (r *Registry) LastRefusal(entry uint64) (_ Note, at time.Time, ok bool) {
	if last := r.history.refusal(entry).Load(); last != nil && last.entry == entry {
		return last.note, last.at, true
	}
	return Note{}, at, false
}

// maxRoutes bounds the routes of one entity that have a Part. As many again may stand for their first segment.
const maxRoutes = 64

// OtherRoutes is the route of all that there is no room for.
const OtherRoutes = "(others)"

// Route returns the part for one of the entity's routes, such as "/items/*/reviews".
func (m *Meter) Route(route string) *Part {
	if p, ok := m.routes.Load(route); ok {
		return p.(*Part)
	}
	coarse := route
	if slash := strings.IndexByte(route[min(1, len(route)):], '/'); slash >= 0 {
		coarse = route[:slash+1] + "/…"
	}
	switch n := m.routeCount.Load(); {
	case n >= maxRoutes && route != coarse:
		return m.Route(coarse)
	case n >= 2*maxRoutes && route != OtherRoutes:
		return m.Route(OtherRoutes)
	}
	p, known := m.routes.LoadOrStore(strings.Clone(route), new(Part))
	if !known {
		m.routeCount.Add(1)
	}
	return p.(*Part)
}

// Routes returns the part of each route.
func (m *Meter) Routes() map[string]*Part {
	all := make(map[string]*Part)
	for route, p := range m.routes.Range {
		all[route.(string)] = p.(*Part)
	}
	return all
}

// RouteCounts reads a route's counters, in which a load is counted only by its cause.
func (p *Part) RouteCounts() Counts {
	n := p.Counts()
	n.Reads[Loaded] = Sum(n.Causes[:])
	n.Reads[Local] += n.ShadowHits
	return n
}
