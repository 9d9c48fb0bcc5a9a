package layer

import (
	"sync"
	"sync/atomic"
	"time"
)

// A proof is the kind of evidence that a result is still valid.
type proof uint8

const (
	// unverified results go only to callers that came before their load (ordering 7).
	unverified proof = iota
	// byValue: valid while each generation has the value captured.
	byValue
	// byCounter: there is no backend, or it was out of reach. Valid while no counter has changed
	// since the load began, and in an outage for MaxStaleness from then.
	byCounter
)

// A basis is what a result rests on.
type basis struct {
	gens    []gen // the record's, the wide ones, then dependencies and tags
	proof   proof
	strict  bool          // AlwaysCheck, its own or inherited (ordering 8)
	lasting bool          // it is in the backend, so its generations outlive it
	began   uint64        // the tick at which the load began
	sure    time.Duration // when what the read saw becomes older than MaxStaleness
}

// Life holds a result's deadlines, on the clock of [Tiers.Now].
type Life struct {
	Written time.Duration
	Fresh   time.Duration // when it expires
	Keep    time.Duration // when it is of no more use, even as a stale value
}

// details are the parts of an Entry that a hit does not read. The cost of a hit is mostly that of
// fetching memory, so they are kept apart, and items lie close together.
type details struct {
	Life
	basis
	few [4]gen // room for gens

	refs    atomic.Int32
	evicted atomic.Bool
	stampMu sync.Mutex
}

// An Entry is the part of a result that says whether it may be served.
type Entry struct {
	*details

	hash  uint64
	owner *byte

	// The least trust of the generations, when they were last all confirmed.
	noted   atomic.Uint64
	trusted atomic.Int64
	watched atomic.Int64

	passed atomic.Uint64 // the sieve's mark before the counters were last found unchanged
	sieve  sieve
	fed    atomic.Uint32 // see local.feed
}

// An Item is an Entry with its content.
type Item[T any] struct {
	Entry
	Content T
}

// An Owner tells its items from those of all others, whatever their hashes. It must not be copied.
type Owner[T any] struct{ id byte }

// NewItem makes an item of what the last Lookup or Commit left in slot. The caller holds a
// reference to it, which [Tiers.Release] gives up.
func NewItem[T any](t *Tiers, owner *Owner[T], hash uint64, slot *Slot) *Item[T] {
	it := new(Item[T])
	e := &it.Entry
	e.hash, e.owner, e.details = hash, &owner.id, &details{Life: slot.Life, basis: slot.basis}
	e.gens = append(e.few[:0], slot.gens...)
	for _, g := range e.gens {
		g.counter.refs.Add(1) // the session holds them all
	}
	if e.proof == byValue && !e.strict {
		e.sieve.cover(e.gens)
	}
	e.refs.Store(1)
	t.stamp(e)
	return it
}

// Release gives up a reference to e. After the last one, e is never current again.
func (t *Tiers) Release(e *Entry) {
	if e.refs.Add(-1) == 0 {
		for _, g := range e.gens {
			t.counters.release(g.counter)
		}
	}
}

// stamp copies the trust in e's generations into e, if all are confirmed at the captured values.
func (t *Tiers) stamp(e *Entry) {
	if e.proof != byValue {
		return
	}
	e.stampMu.Lock()
	defer e.stampMu.Unlock()
	least := trust{noted: t.counters.clock.Load(), sure: forever, watched: forever}
	for _, g := range e.gens {
		value, tr := t.trustOf(g.counter)
		if value != g.value {
			return
		}
		least = trust{min(least.noted, tr.noted), min(least.sure, tr.sure), min(least.watched, tr.watched)}
	}
	// noted is written last and read first, so nobody pairs it with times from before a loss.
	e.trusted.Store(int64(least.sure))
	e.watched.Store(int64(least.watched))
	e.noted.Store(least.noted)
}

func (e *Entry) trust() trust {
	return trust{e.noted.Load(), time.Duration(e.trusted.Load()), time.Duration(e.watched.Load())}
}

// Current reports whether e is known to be valid, without asking the backend. It ignores e's Life.
func (t *Tiers) Current(e *Entry, now time.Duration) bool {
	passed := e.passed.Load() // first, so that no tally is read as lower than it was for this
	switch mark := e.sieve.mark(&t.counters.tallies); {
	case mark == passed && mark != 0:
	case e.strict:
		return false
	case e.proof != byValue:
		return e.proof == byCounter && now < e.sure && e.untouched()
	case !e.unchanged():
		return false
	case mark != 0:
		e.passed.Store(mark)
	}
	return now < t.until(e.trust())
}

// unchanged reports whether every counter holds the value that was captured.
func (b *basis) unchanged() bool {
	for _, g := range b.gens {
		if g.counter.value.Load() != g.value {
			return false
		}
	}
	return true
}

// untouched reports whether no counter has changed since the load began.
func (b *basis) untouched() bool {
	for _, g := range b.gens {
		if g.counter.changed.Load() > b.began {
			return false
		}
	}
	return true
}

// superseded reports whether the result is known to be invalid. A mere push does not prove that.
func (b *basis) superseded() bool {
	if b.proof != byValue {
		return b.proof == byCounter && !b.untouched()
	}
	for _, g := range b.gens {
		if value := g.counter.value.Load(); value != 0 && value != g.value {
			return true
		}
	}
	return false
}

// Recheckable reports whether asking the backend is likely to find e valid.
func (e *Entry) Recheckable() bool {
	return e.proof == byValue && e.gens[0].counter.value.Load() != 0 && !e.superseded()
}
