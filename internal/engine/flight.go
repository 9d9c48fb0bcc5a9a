package engine

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/layer"
)

// maxOverlap limits the loads of one key that run at once because each was invalidated in turn.
const maxOverlap = 4

// A flight is one lookup of one key, and the load that follows a miss. Callers share it.
type flight[K comparable, V any] struct {
	instance.Flight
	core             *instance.Core
	shard            *flightShard[K, V]
	variant, tail    string // its entry's key, less what all of a table's keys have in common
	hash             uint64
	ticket           uint64 // taken before it read anything
	underAlwaysCheck bool   // it believes nothing that only the mirror says

	users       atomic.Int32               // its leader's batch, and each want that is on it
	fill        atomic.Pointer[layer.Fill] // set when the load begins, after indexInFill
	indexInFill int
	wakeLeader  atomic.Pointer[chan struct{}] // signalled when LoadBy is lowered

	// The shard's lock guards these.
	woken   bool
	joined  bool          // by another want than its leader; it does not change once the flight has woken
	done    chan struct{} // made when a caller first has to wait, and closed by wake
	overlap *int          // running flights of this key, once one has taken another's place

	// Waiters may read next once it has woken them, and the outcome if next is takeOutcome or they led.
	next next
	outcome[K, V]

	// The rest is the leader's, except that anyone may read stale.
	search[K, V]
	id       K           // its own copy, from the first miss on
	sharesID bool        // that copy is not whole
	loaded   *item[K, V] // released, like fetched, when the last user leaves
	shadowed *item[K, V] // what would have been served, but for shadow mode
	askedFor bool        // the id has been asked for before
	missed   bool        // a lookup has missed
	waiting  bool        // for another process's lease
	finished bool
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
	item     *item[K, V] // the value, or what the error rests on; nil if the leader gave up
	err      error       // the load's, even if a stale item stands in
	source   Source      // as its leader sees it
	decision layer.Decision
	spent    time.Duration // waiting on the backend

	failed      bool // err is no absence
	called      bool // the loader was
	private     bool // the result is for the leader only, and so is that of a load around the leader
	passThrough bool // a load around the leader inherits nothing: see Load.PassThrough
	counted     bool // the read has been counted, as the hit that it would have been
	unsure      bool // a stale item stands in, and the backend could not confirm it
}

type flightShard[K comparable, V any] struct {
	mu     sync.Mutex
	active map[uint64]*flight[K, V] // those that may be joined, by hash
}

// flights are some of a batch's, in the order of its sessions.
type flights[K comparable, V any] []*flight[K, V]

// chunks yields the flights of each session in turn.
func (fs flights[K, V]) chunks(yield func(flights[K, V]) bool) {
	for len(fs) > 0 {
		n := 1
		for n < len(fs) && fs[n].session == fs[0].session {
			n++
		}
		if !yield(fs[:n]) {
			return
		}
		fs = fs[n:]
	}
}

func (fs flights[K, V]) records() []*layer.Record {
	if len(fs) == 1 {
		return fs[0].records[:]
	}
	records := make([]*layer.Record, len(fs))
	for i, f := range fs {
		records[i] = f.record()
	}
	return records
}

// where returns those of the flights that are not finished, and pass the test.
func (fs flights[K, V]) where(test func(*flight[K, V]) bool) (some flights[K, V]) {
	for _, f := range fs {
		if !f.finished && test(f) {
			some = append(some, f)
		}
	}
	return some
}

func (b *batch[K, V]) dropFinished() {
	b.flights = slices.DeleteFunc(b.flights, func(f *flight[K, V]) bool { return f.finished })
}

// giveUp ends those of the flights that are not finished, and their leases. Their callers go round again.
func (b *batch[K, V]) giveUp(fs flights[K, V]) {
	for chunk := range fs.where(func(*flight[K, V]) bool { return true }).chunks {
		chunk[0].session.Abandon(b.tripCtx, chunk.records())
		for _, f := range chunk {
			f.finish(tryAgain, outcome[K, V]{})
		}
	}
}

// join puts w on its key's flight. If there is none that it can share, it leads a new one, in session s.
func (b *batch[K, V]) join(s *layer.Session, w *want[K, V], ticket uint64) {
	t := b.t
	subject, err := b.knownSubject(w.id)
	if err != nil {
		b.fail(w, err)
		return
	}
	now := b.now()
	loadBy := b.loadBy(w, now)
	w.alone = w.alone || b.mode == instance.ModeShadow || t.Core.Sharing.Unshared(w.who.hash, now)
	shard := &t.flights[w.who.hash%uint64(len(t.flights))]
	shard.mu.Lock()
	var overlap *int
	switch f := shard.active[w.who.hash]; {
	case f == nil || w.alone || f.tail != subject.Tail || f.variant != *b.variant.Packed:
	case t.turns != nil && f.Run.Load() == nil && b.env.Running().Within(&t.Entity):
		w.alone = true // the flight may be waiting for the turn that this caller's load has
	case f.overtaken() && *f.running() < maxOverlap:
		overlap = f.overlap // its result would be refused, so do not wait for it
		*overlap++
	default:
		f.users.Add(1)
		f.joined = true
		f.waitNoLongerThan(loadBy)
		shard.mu.Unlock()
		w.flight, w.leads = f, false
		return
	}
	f := &b.room.flight
	if f.shard != nil {
		f = new(flight[K, V])
	}
	f.core, f.shard, f.overlap = t.Core, shard, overlap
	f.variant, f.tail, f.hash = *b.variant.Packed, subject.Tail, w.who.hash
	f.ticket, f.underAlwaysCheck = ticket, b.underAlwaysCheck
	f.users.Store(2)
	f.LoadBy.Store(int64(loadBy))
	if !w.alone {
		shard.active[f.hash] = f
	}
	shard.mu.Unlock()
	w.flight, w.leads = f, true
	f.id = w.id
	subject.NoLease = w.alone
	f.askedFor = b.beginSearch(&f.search, s, w, subject)
	b.flights = append(b.flights, f)
}

// ownID gives the flight its own copy of its id, since the load may outlive the caller.
func (b *batch[K, V]) ownID(f *flight[K, V]) {
	var whole bool
	f.id, _, whole = b.t.ids.Own(f.id)
	f.sharesID = !whole
	if !b.t.ids.ByText() {
		f.who.id = f.id
	}
}

// loadBy returns until when w can wait for another process's load, and still have time for its own.
func (c *call[K, V]) loadBy(w *want[K, V], now time.Duration) time.Duration {
	if w.refused > 0 {
		return 0 // it has waited for one load that was invalidated, and the next may be too
	}
	parent := c.env.Running()
	wait := parent.LongestWait(&c.t.Entity)
	if deadline, ok := c.ctx.Deadline(); ok {
		wait = min(wait, time.Until(deadline)/2)
	}
	return min(parent.LoadBy(), now+wait)
}

// waitNoLongerThan lowers LoadBy. The caller holds the shard's lock.
func (f *flight[K, V]) waitNoLongerThan(loadBy time.Duration) {
	if int64(loadBy) >= f.LoadBy.Load() {
		return
	}
	f.LoadBy.Store(int64(loadBy))
	if wake := f.wakeLeader.Load(); wake != nil {
		select {
		case *wake <- struct{}{}:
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
	if f.shard.active[f.hash] == f {
		delete(f.shard.active, f.hash)
	}
	if f.overlap != nil {
		*f.overlap--
	}
	f.woken, f.next = true, n
	if f.done != nil {
		close(f.done)
	}
}

// release wakes the waiters and gives up the lease before the load has ended.
func (f *flight[K, V]) release(n next) {
	if n == loadAlone {
		f.core.Sharing.NoteUnshared(f.hash)
	}
	f.wake(n)
	f.fill.Load().Yield(n == loadAlone)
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
	if f.users.Add(-1) == 0 {
		release(f.core, f.fetched)
		release(f.core, f.loaded)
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
