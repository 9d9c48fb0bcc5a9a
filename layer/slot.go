package layer

import (
	"sync/atomic"

	"github.com/lamina/lamina/internal/generation"
	"github.com/lamina/lamina/internal/local"
	"github.com/lamina/lamina/internal/tiers"
)

// A Slot is one record's place in a Session.
type Slot struct {
	// Quiet makes Lookup leave no trace in the backend. NoLease makes Claim take none.
	Quiet, NoLease bool

	Finding Finding // set by Lookup
	Claim   Claim   // set by Claim
	Fate    Fate    // set for Commit, which may lower it

	// The entry that Lookup found, or the result for Commit.
	Life
	Absent  bool // the record does not exist
	Payload []byte

	record *tiers.Record
	index  int // among the records of fill
	basis  generation.Basis
	fill   atomic.Pointer[tiers.Fill]
}

// Repeated reports whether Lookup saw any entry under the slot's key.
func (slot *Slot) Repeated() bool { return slot.record.Exists() }

// Overtaken reports whether the slot's load is running, and has probably been invalidated since
// it began. Any goroutine may call it.
func (slot *Slot) Overtaken() bool {
	fill := slot.fill.Load()
	return fill != nil && fill.Overtaken(slot.index)
}

// A Finding is what a Lookup found.
type Finding uint8

// The findings.
const (
	Nothing     = Finding(tiers.Nothing)
	Invalidated = Finding(tiers.Invalidated) // an entry whose generations have changed
	Damaged     = Finding(tiers.Damaged)     // bytes that are not ours
	Found       = Finding(tiers.Valid)       // a valid entry, fresh or not
)

// A Claim is the outcome of asking for the right to load.
type Claim uint8

// The outcomes.
const (
	Granted = Claim(tiers.Granted) // load now
	Busy    = Claim(tiers.Busy)    // another process is loading: wait, and claim again
	Changed = Claim(tiers.Written) // the entry has been written since Lookup: look again
)

// A Fate is what becomes of a load's result.
type Fate uint8

// The caller of Commit chooses a fate up to Stored. Commit may turn Stored into a later one.
const (
	Dropped    Fate = iota // there is no result; another process may take over
	Private                // it goes to one caller, so its generations do not matter
	Failed                 // an error: shared with those who wait, and another process may try
	Unstored               // shared with those who wait
	Gone                   // as Unstored, and the entry that was there is deleted
	Stored                 // kept in both tiers
	LocalOnly              // the backend did not take it; Put it
	TagsOnly               // a late tag is in doubt; Put it without its value, for Hint
	Unverified             // its generations are in doubt
	Superseded             // it was invalidated during its load
)

// records passes on what the caller has set in the slots, and returns their records.
func records(slots []*Slot) []*tiers.Record {
	all := make([]*tiers.Record, len(slots))
	for i, slot := range slots {
		all[i] = slot.record
		if all[i].SetTreatment(tiers.Treatment{Quiet: slot.Quiet, NoLease: slot.NoLease}); slot.Finding == Damaged {
			all[i].Reject()
		}
	}
	return all
}

func (slot *Slot) result() tiers.Result {
	r := tiers.Result{
		Abandoned: slot.Fate == Dropped, Failed: slot.Fate == Failed, Rejected: slot.Fate == Unstored,
		Absent: slot.Absent || slot.Fate == Gone, Forget: slot.Fate == Gone, Life: local.Life(slot.Life), Payload: slot.Payload,
	}
	if slot.Fate == Private {
		r.Private = tiers.NoStore
	}
	return r
}

func (slot *Slot) setOutcome(o tiers.Outcome) {
	switch slot.basis = o.Basis; {
	case slot.Fate != Stored || o.Stored():
	case o.Local == tiers.StoreValue:
		slot.Fate = LocalOnly
	case o.Local == tiers.StoreTags:
		slot.Fate = TagsOnly
	case o.NotStored == tiers.InvalidatedDuringLoad:
		slot.Fate = Superseded
	default:
		slot.Fate = Unverified
	}
}
