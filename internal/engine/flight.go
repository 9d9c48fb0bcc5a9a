package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/layer"
)

const (
	// maxOverlap limits the loads of one key that run at once because each was invalidated in turn.
	maxOverlap = 4
	// maxRefused is how many results of others a caller refuses before it loads alone.
	maxRefused = 3
)

// A flight is one lookup of one key, and the load that follows a miss. Callers share it.
type flight[K comparable, V any] struct {
	node
	table *Table[K, V]
	identity[K]
	variant string
	ticket  uint64
	check   bool
	shared  bool          // others may board it
	overlap *atomic.Int32 // running flights of this key, if it has taken another's place

	users atomic.Int32 // its leader's batch, and each want on board
	stale atomic.Pointer[item[K, V]]
	owned [2]*item[K, V] // the items that it made, released when the last user leaves

	hurry chan struct{} // wakes the leader when loadBy is lowered
	woken sync.Once
	done  chan struct{} // made when someone may have to wait, under the shard's lock; closed after advice is set
	// advice, unless it is take, is all that waiters may read: the flight may still be running.
	advice advice
	outcome[K, V]

	// The leader's.
	slot     layer.Slot
	slots    [1]*layer.Slot // of slot
	old      *item[K, V]
	previous bool // stale is known to be valid
	ownsID   bool
	seen     bool // the id has been asked for before
	looked   bool // a lookup has missed
	miss     Miss
}

// An advice tells waiters what to do when they wake.
type advice uint8

const (
	take  advice = iota // the outcome is there
	retry               // the leader gave up: one of them takes over
	alone               // the result is the leader's only: they all load for themselves
)

// An outcome is how a flight ended.
type outcome[K comparable, V any] struct {
	item    *item[K, V] // the value, or what the error rests on; nil after a Peek's miss, or if the leader gave up
	err     error       // the load's, even if a stale item stands in
	source  Source      // as its leader sees it
	stored  bool
	cause   NotStored
	private bool
	spent   time.Duration // waiting on the backend
	unsure  bool          // a stale item stands in, and the backend could not confirm it
}

type flightShard[K comparable, V any] struct {
	mu     sync.Mutex
	active map[uint64]*flight[K, V]
}

func (t *Table[K, V]) shard(hash uint64) *flightShard[K, V] {
	return &t.flights[hash>>32%uint64(len(t.flights))]
}

// board puts w on its key's flight, and reports whether it leads a new one.
func (c *call[K, V]) board(w *want[K, V], ticket uint64) bool {
	t := c.t
	loadBy := c.loadBy(w)
	w.alone = w.alone || t.core.passes.has(w.hash, t.core.tiers.Now())
	share := !w.alone && !c.req.Peek
	shard := t.shard(w.hash)
	var overlap *atomic.Int32
	if share {
		shard.mu.Lock()
		defer shard.mu.Unlock()
		switch f := shard.active[w.hash]; {
		case f == nil:
		case !f.is(w.id, w.text) || f.variant != c.variant.packed:
			share = false
		case t.slots != nil && !f.hasTurn() && c.env.load().within(&t.entity):
			share, w.alone = false, true // it may be waiting for the turn that this caller's load has
		case f.slot.Overtaken() && f.running().Load() < maxOverlap:
			overlap = f.overlap // its result would be refused, so do not wait for it
			overlap.Add(1)
		default:
			f.users.Add(1)
			f.expectWaiter()
			if int64(loadBy) < f.loadBy.Load() {
				f.loadBy.Store(int64(loadBy))
				select {
				case f.hurry <- struct{}{}:
				default:
				}
			}
			w.flight, w.led = f, false
			return false
		}
	}
	f := t.spareFlights.get()
	f.loadBy.Store(int64(loadBy))
	f.table, f.identity, f.variant, f.ticket, f.check = t, w.identity, c.variant.packed, ticket, c.check
	f.shared, f.overlap, f.old = share, overlap, w.old
	f.slots[0], f.slot.NoLease = &f.slot, w.alone
	f.users.Store(2)
	if share {
		if shard.active == nil {
			shard.active = make(map[uint64]*flight[K, V])
		}
		shard.active[w.hash] = f
	}
	w.flight, w.led = f, true
	return true
}

// expectWaiter gives the flight its channel. The caller holds the shard's lock.
func (f *flight[K, V]) expectWaiter() {
	if f.done == nil {
		f.done = make(chan struct{})
	}
}

// detach readies a flight that has missed for its leader's wait.
func (f *flight[K, V]) detach(hurry chan struct{}) {
	shard := f.table.shard(f.hash)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	f.expectWaiter()
	f.hurry = hurry
	f.id, _, f.ownsID = f.table.ids.Own(f.id)
}

// running returns the count of the key's running flights. The caller holds the shard's lock.
func (f *flight[K, V]) running() *atomic.Int32 {
	if f.overlap == nil {
		f.overlap = new(atomic.Int32)
		f.overlap.Store(1)
	}
	return f.overlap
}

// wake closes the flight to newcomers and wakes its waiters. Only the first call counts, and the
// others wait for it: the leader goes on to close the session that a newcomer reads through slot.
func (f *flight[K, V]) wake(a advice) {
	f.woken.Do(func() {
		if f.shared {
			f.withdraw()
		}
		if f.advice = a; f.done != nil {
			close(f.done)
		}
	})
}

func (f *flight[K, V]) withdraw() {
	shard := f.table.shard(f.hash)
	shard.mu.Lock()
	defer shard.mu.Unlock()
	if shard.active[f.hash] == f {
		delete(shard.active, f.hash)
	}
	if f.overlap != nil {
		f.overlap.Add(-1)
	}
}

// finish ends the leader's work on the flight.
func (f *flight[K, V]) finish(a advice, out outcome[K, V]) {
	f.outcome = out
	f.wake(a)
	f.leave()
}

func (f *flight[K, V]) leave() {
	if f.users.Add(-1) != 0 {
		return
	}
	for _, it := range f.owned {
		if it != nil {
			f.table.core.tiers.Release(&it.Entry)
		}
	}
	if !f.looked { // after a miss, a loader's goroutines and timers may still reach it
		f.table.spareFlights.put(f)
	}
}

// await waits for w's flight, and ends w if it may take the outcome.
func (c *call[K, V]) await(w *want[K, V]) {
	f := w.flight
	w.flight = nil
	defer f.leave()
	if !c.wait(w, f) {
		return
	}
	if w.led {
		w.spent += f.spent
	}
	switch {
	case w.led && f.item == nil:
		w.done = c.req.Peek && c.ctx.Err() == nil
		if f.err != nil {
			c.fail(w, f.err)
		}
	case w.led:
		if f.private {
			c.env.load().keepPrivate(NoStore)
		}
		c.take(w, f, f.source)
	case f.advice != take:
		w.alone = f.advice == alone
	case !c.mayTake(f):
		c.refuse(w, f)
	case f.source == Loaded:
		w.alone = c.req.Terms != nil && f.err == nil && !c.acceptable(f.item, max(c.start, f.item.Written))
		if !w.alone {
			c.take(w, f, Joined)
		}
	case f.err != nil && c.canStandIn(f.item) || f.err == nil && c.acceptable(f.item, c.t.core.tiers.Now()):
		c.take(w, f, f.source)
	default: // good enough for the leader, but not for this caller
		c.refuse(w, f)
	}
}

// refuse sends w round again. What the flight spent of the budget, the caller has waited for too.
func (c *call[K, V]) refuse(w *want[K, V], f *flight[K, V]) {
	w.refused++
	w.alone, w.spent = w.refused >= maxRefused, w.spent+f.spent
	c.spent = max(c.spent, w.spent)
}

// mayTake is ordering 6: an invalidation may have returned after the flight read its generations
// and before this caller came.
func (c *call[K, V]) mayTake(f *flight[K, V]) bool {
	if f.ticket > c.arrived && (f.check || !c.check) {
		return true
	}
	tiers := c.t.core.tiers
	return !c.check && !f.unsure && tiers.Current(&f.item.Entry, tiers.Now())
}

func (c *call[K, V]) take(w *want[K, V], f *flight[K, V], from Source) {
	switch from {
	case Local, Remote:
		c.serve(w, f.item, from)
	case Stale:
		if f.unsure {
			c.env.load().doubt()
		}
		c.deliver(w, f.item, from, nil)
	default:
		w.Stored, w.NotStored = f.stored, f.cause
		c.deliver(w, f.item, from, f.err)
	}
}

// wait reports whether f has woken its waiters. If not, w has ended, or is to load alone.
func (c *call[K, V]) wait(w *want[K, V], f *flight[K, V]) bool {
	if f.done == nil { // this caller led it, and its lookup was enough
		return true
	}
	select {
	case <-f.done:
		return true
	default:
	}
	if load := c.env.load(); load != nil && !w.led {
		if !load.waitOn(&f.node) {
			w.alone = true // if the entry really needs itself, that load fails
			return false
		}
		defer load.doneWaiting(&f.node)
	}
	var impatient <-chan time.Time
	patience := c.t.def.SoftTimeout
	if c.req.Inline {
		patience = c.t.def.LoadTimeout
	}
	if patience > 0 {
		impatient = time.After(c.start + patience - c.t.core.tiers.Now())
	}
	for {
		select {
		case <-f.done:
			return true
		case <-c.ctx.Done():
			c.fail(w, c.ctx.Err())
		case <-c.t.core.closing:
			c.fail(w, layer.ErrClosed)
		case <-impatient:
			if w.alone = c.req.Inline; !w.alone && !c.serveStale(w, f.stale.Load()) {
				impatient = time.After(max(patience, maxPoll)) // the lookup may not have found it yet
				continue
			}
		}
		return false
	}
}

// serveStale serves an expired entry in place of a slow load, if it is still valid.
func (c *call[K, V]) serveStale(w *want[K, V], it *item[K, V]) bool {
	if !c.canStandIn(it) {
		return false
	}
	s := c.open(1)
	defer s.Close()
	if s.Verify(c.ctx, &it.Entry); s.Verdict(&it.Entry) != layer.Valid {
		return false
	}
	c.deliver(w, it, Stale, nil)
	return true
}
