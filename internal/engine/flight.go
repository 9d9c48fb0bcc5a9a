package engine

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/local"
)

// maxOverlap limits the loads of one key that run at once because each was invalidated in turn.
const maxOverlap = 4

// unsharedFor is how long callers of a key do not wait for each other, after a result that could not be shared.
const unsharedFor = 10 * time.Second

// A flight is one lookup of one key, and the load that follows a miss. Callers share it.
type flight[K comparable, V any] struct {
	flightState
	shard  *flightShard[K, V]
	store  *local.Store
	key    flightKey
	ticket uint64 // taken before it read anything
	check  bool   // it believes nothing that only the mirror says

	users       atomic.Int32               // its leader's batch, and each want that is on it
	stale       atomic.Pointer[item[K, V]] // an entry that is too old to serve, but may stand in for the load
	fill        atomic.Pointer[layer.Fill] // set when the load begins, after indexInFill
	indexInFill int
	hurry       atomic.Pointer[chan struct{}] // wakes the leader when loadBy is lowered

	// The shard's lock guards these.
	woken   bool
	done    chan struct{} // made when a caller first has to wait, and closed by wake
	overlap *int          // running flights of this key, once one has taken another's place

	// Waiters may read next once it has woken them, and the outcome if next is takeOutcome or they led.
	next next
	outcome[K, V]

	// The rest is the leader's.
	id        K // its own copy, from the first miss on
	sharesID  bool
	who       identity[K]
	record    *layer.Record
	old       *item[K, V]    // what the local tier held
	made      [2]*item[K, V] // from the backend and from the load; released when the last user leaves
	shadowed  *item[K, V]    // what would have been served, but for shadow mode
	staleOK   bool           // stale is known to be valid
	askedFor  bool           // the id has been asked for before
	missed    bool           // a lookup has missed
	waiting   bool           // for another process's lease
	finished  bool
	missCause Miss
	miss      metrics.Note // says more, for the statistics
}

// A flightState is the part of a flight that the loads around and inside it look at.
type flightState struct {
	load atomic.Pointer[activeLoad] // set once it has a turn and a lease
	// loadBy is when it stops waiting for another process's lease. Callers that join may lower it.
	loadBy atomic.Int64
}

// A flightKey is an entry's key, less what all of a table's keys have in common.
type flightKey struct {
	variant string
	tail    string
}

// A next tells the waiters of a flight what to do when they wake.
type next uint8

const (
	takeOutcome next = iota
	tryAgain         // the leader gave up, so one of them takes over
	loadAlone        // the result is for the leader only, so they all load for themselves
)

// An outcome is how a flight ended.
type outcome[K comparable, V any] struct {
	item        *item[K, V] // the value, or what the error rests on; nil after a Peek's miss, or if the leader gave up
	err         error       // the load's, even if a stale item stands in
	source      Source      // as its leader sees it
	decision    layer.Decision
	private     bool          // nor may a load around the leader be stored
	passThrough bool          // unless this is set: see Load.PassThrough
	counted     bool          // the read has been counted, as the hit that it would have been
	unsure      bool          // a stale item stands in, and the backend could not confirm it
	spent       time.Duration // waiting on the backend
}

type flightShard[K comparable, V any] struct {
	mu     sync.Mutex
	active map[flightKey]*flight[K, V] // those that may be joined
}

// join puts w on its key's flight. If there is none that it can share, it leads a new one, in ch.
func (c *call[K, V]) join(ch *chunk[K, V], w *want[K, V], ticket uint64) {
	t := c.t
	subject, err := c.subject(w.id)
	if err == nil {
		subject.Known, err = c.knownGenerations(w.id)
	}
	if err != nil {
		c.fail(w, err)
		return
	}
	key, loadBy := flightKey{*c.variant.packed, subject.Tail}, c.loadBy(w)
	w.alone = w.alone || c.mode == ModeShadow || t.core.unshared.has(w.who.hash, t.core.Mirror.Now())
	shard := &t.flights[maphash.String(t.seed, key.tail)%uint64(len(t.flights))]
	shard.mu.Lock()
	var overlap *int
	switch f := shard.active[key]; {
	case f == nil || w.alone || c.req.Peek:
	case t.turns != nil && f.load.Load() == nil && c.env.running().within(&t.entity):
		w.alone = true // the flight may be waiting for the turn that this caller's load has
	case f.overtaken() && *f.running() < maxOverlap:
		overlap = f.overlap // its result would be refused, so do not wait for it
		*overlap++
	default:
		f.users.Add(1)
		f.waitNoLongerThan(loadBy)
		shard.mu.Unlock()
		w.flight, w.leads = f, false
		return
	}
	f := &flight[K, V]{shard: shard, store: t.core.Local, key: key, ticket: ticket, check: c.check, overlap: overlap}
	f.users.Store(2)
	f.loadBy.Store(int64(loadBy))
	if !w.alone && !c.req.Peek {
		shard.active[key] = f
	}
	shard.mu.Unlock()
	w.flight, w.leads, ch.flights = f, true, append(ch.flights, f)

	// A flight that has ended since the caller looked has left its result in the local tier.
	if f.id, f.who, f.old = w.id, w.who, c.findLocal(&w.who, true); f.old == nil {
		f.old = w.old
	}
	subject.NoLease, subject.NotAdmitted = w.alone, c.mayBeTurnedAway(f)
	if f.record = c.session(ch).Add(subject); f.old != nil {
		ch.session.Hint(f.record, &f.old.Basis)
	}
}

// loadBy returns until when w can wait for another process's load, and still have time for its own (P11).
func (c *call[K, V]) loadBy(w *want[K, V]) time.Duration {
	if w.refused > 0 {
		return 0 // it has waited for one load that was invalidated, and the next may be too
	}
	parent := c.env.running()
	wait := parent.longestWait(&c.t.entity)
	if deadline, ok := c.ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	return min(parent.loadBy(), c.t.core.Mirror.Now()+wait)
}

// waitNoLongerThan lowers loadBy. The caller holds the shard's lock.
func (f *flight[K, V]) waitNoLongerThan(loadBy time.Duration) {
	if int64(loadBy) >= f.loadBy.Load() {
		return
	}
	f.loadBy.Store(int64(loadBy))
	if hurry := f.hurry.Load(); hurry != nil {
		select {
		case *hurry <- struct{}{}:
		default:
		}
	}
}

// overtaken reports whether the flight's load is running, and has probably been invalidated.
func (f *flight[K, V]) overtaken() bool {
	fill := f.fill.Load()
	return fill != nil && fill.Overtaken(f.indexInFill)
}

// running returns the count of the key's running flights. The caller holds the shard's lock.
func (f *flight[K, V]) running() *int {
	if f.overlap == nil {
		f.overlap = new(1)
	}
	return f.overlap
}

// wake closes the flight to newcomers and wakes its waiters. Only the first call counts.
func (f *flight[K, V]) wake(n next) {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.woken {
		return
	}
	if f.shard.active[f.key] == f {
		delete(f.shard.active, f.key)
	}
	if f.overlap != nil {
		*f.overlap--
	}
	f.woken, f.next = true, n
	if f.done != nil {
		close(f.done)
	}
}

// pending returns nil if the flight has woken its waiters, and otherwise a channel that is closed when it does.
func (f *flight[K, V]) pending() <-chan struct{} {
	f.shard.mu.Lock()
	defer f.shard.mu.Unlock()
	if f.woken {
		return nil
	}
	if f.done == nil {
		f.done = make(chan struct{})
	}
	return f.done
}

// finish ends the leader's work on the flight.
func (f *flight[K, V]) finish(n next, out outcome[K, V]) {
	f.outcome, f.finished = out, true
	f.wake(n)
	f.leave()
}

func (f *flight[K, V]) leave() {
	if f.users.Add(-1) != 0 {
		return
	}
	for _, it := range f.made {
		if it != nil {
			f.store.Release(&it.Entry)
		}
	}
}

// leaveAll takes wants off the flights that they are on.
func leaveAll[K comparable, V any](wants []want[K, V]) {
	for i := range wants {
		if f := wants[i].flight; f != nil {
			f.leave()
		}
	}
}
