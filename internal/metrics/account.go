package metrics

import (
	"sync/atomic"
	"time"
)

// This file gives each load its one cause.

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
		m.registry.history.forgetUnstored(o.Entry)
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
		m.registry.history.noteUnstored(o.Entry, note)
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

// LastUnstored says why the result of an entry's last load is in no tier, if that is still known.
func (r *Registry) LastUnstored(entry uint64) (_ Note, at time.Time, ok bool) {
	if last := r.history.unstoredSlot(entry).Load(); last != nil && last.entry == entry {
		return last.note, last.at, true
	}
	return Note{}, at, false
}
