package layer

import (
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/dgraph-io/ristretto/v2"
)

// What an entry costs besides its Item and its value, in bytes.
const (
	indexCost   = 160 // a slot in each of ristretto's two maps, and in the front table
	counterCost = int64(unsafe.Sizeof(counter{})) + 48
)

// local is the first tier. ristretto owns the entries, and decides which stay.
type local struct {
	front front
	era   atomic.Uint32

	store   *ristretto.Cache[uint64, *Entry]
	budget  int64
	release func(*Entry)

	stripes [256]stripe
	closed  bool // written with all the stripes held

	sets    atomic.Uint64 // given to ristretto, which applies them later and in order
	applied atomic.Uint64 // how many of them it is known to have applied

	lookups atomic.Uint64 // told to ristretto
	eraSize uint64
}

// A stripe puts the writes of its keys in order, and keeps every call away from ristretto's Close,
// during which they panic.
type stripe struct {
	sync.RWMutex
	last atomic.Pointer[Entry] // the one last Set, which ristretto may not show yet; nil once evicted
	set  uint64                // its number in local.sets
}

// pending returns the stripe's last entry if it has the given hash.
func (s *stripe) pending(hash uint64) *Entry {
	if e := s.last.Load(); e != nil && e.hash == hash {
		return e
	}
	return nil
}

func newLocal(budget int64, release func(*Entry)) (*local, error) {
	entries := uint64(min(max(budget>>9, 16), 1<<24)) // at most; few cost less than 512 bytes
	l := &local{budget: budget, release: release, eraSize: 4 * entries}
	l.front.init()
	var err error
	l.store, err = ristretto.NewCache(&ristretto.Config[uint64, *Entry]{
		NumCounters:        int64(l.eraSize),
		MaxCost:            budget,
		BufferItems:        64,
		IgnoreInternalCost: true,
		KeyToHash:          func(hash uint64) (uint64, uint64) { return hash, 0 },
		OnExit:             l.exit,
	})
	if err != nil {
		return nil, fmt.Errorf("cache: starting the local tier: %w", err)
	}
	return l, nil
}

// Find returns the local item that owner stored under hash, or nil, and counts that as a use of the key.
// The caller checks its identity, and whether it is current.
func Find[T any](t *Tiers, owner *Owner[T], hash uint64) *Item[T] {
	l := t.local
	e := l.front.find(hash)
	if e == nil {
		if e = l.get(hash); e == nil {
			return nil
		}
		l.front.add(e)
	} else if e.fed.Load() != l.era.Load()|fullyFed {
		l.feed(e)
	}
	if e.owner != &owner.id {
		return nil
	}
	// NewItem made e as the start of an Item[T]. A pointer in e would cost the hit one more wait for memory.
	return (*Item[T])(unsafe.Pointer(e))
}

// FindAgain is Find for a read that has already been counted, as far as ristretto allows.
func FindAgain[T any](t *Tiers, owner *Owner[T], hash uint64) *Item[T] {
	stripe := t.local.stripe(hash)
	stripe.RLock()
	_, ok := t.local.store.GetTTL(hash)
	ok = ok || stripe.pending(hash) != nil
	stripe.RUnlock()
	if !ok {
		return nil
	}
	return Find(t, owner, hash)
}

func (l *local) stripe(hash uint64) *stripe { return &l.stripes[hash>>56] }

func (l *local) get(hash uint64) *Entry {
	stripe := l.stripe(hash)
	stripe.RLock()
	defer stripe.RUnlock()
	if l.closed {
		return nil
	}
	if l.lookups.Add(1)%l.eraSize == 0 {
		l.era.Add(fullyFed + 1)
	}
	if e, ok := l.store.Get(hash); ok {
		return e
	}
	return stripe.pending(hash)
}

// fullyFed is where ristretto's count of a key's uses stops.
const fullyFed = 15

// feed tells ristretto of a hit in the front table. ristretto counts up to fullyFed uses of a key,
// and halves its counts every era, so further hits in one era would teach it nothing.
func (l *local) feed(e *Entry) {
	era, fed := l.era.Load(), e.fed.Load()
	if fed&^fullyFed != era {
		fed = era
	}
	e.fed.Store(min(fed+1, era|fullyFed))
	l.get(e.hash)
}

// exit runs when ristretto evicts, replaces or rejects an entry.
func (l *local) exit(e *Entry) {
	if e == nil {
		return
	}
	e.evicted.Store(true)
	l.stripe(e.hash).last.CompareAndSwap(e, nil)
	l.front.remove(e)
	l.front.count(-1)
	l.release(e)
}

// Put offers e to the local tier, once. size is the bytes of its Item and all that its content
// points to. When Put returns, Find sees e, unless it was refused.
func (t *Tiers) Put(e *Entry, size int) {
	cost := int64(size) + int64(unsafe.Sizeof(details{})) + indexCost
	for i, g := range e.gens {
		// Every entry shares the service's and the entity's counters, and pays in full for the others.
		if i == 0 || i > 2 {
			cost += counterCost + int64(len(g.counter.key))
		}
	}
	if len(e.gens) > len(e.few) {
		cost += int64(cap(e.gens)) * int64(unsafe.Sizeof(gen{}))
	}
	l := t.local
	stripe := l.stripe(e.hash)
	stripe.Lock()
	defer stripe.Unlock()
	if l.closed || e.superseded() { // a late fill must not displace a newer entry
		return
	}
	l.remove(e.hash) // an update in place would not evict to make up for a higher cost
	if cost > l.budget {
		return
	}
	e.refs.Add(1)
	l.front.count(1)
	stripe.last.Store(e)
	if !l.store.Set(e.hash, e, cost) {
		l.exit(e)
	}
	stripe.set = l.sets.Add(1)
	if cost > l.budget/8/int64(len(l.stripes)) { // so that all the pending ones are an eighth of the budget at most
		l.await(stripe.set)
	}
}

// await returns when ristretto has applied the Set of that number. The caller holds a stripe.
func (l *local) await(set uint64) {
	if set > l.applied.Load() {
		sets := l.sets.Load()
		l.store.Wait()
		raise(&l.applied, sets)
	}
}

// Remove drops e from the local tier, if it is still there.
func (t *Tiers) Remove(e *Entry) {
	stripe := t.local.stripe(e.hash)
	stripe.Lock()
	defer stripe.Unlock()
	if !t.local.closed && !e.evicted.Load() {
		t.local.remove(e.hash)
	}
}

// remove drops what is stored under hash. The caller holds its stripe.
func (l *local) remove(hash uint64) {
	// ristretto cannot see a pending Set, and of two in a row it keeps the first.
	l.await(l.stripe(hash).set)
	if _, ok := l.store.GetTTL(hash); ok { // unlike Get, it does not count as a use
		l.store.Del(hash)
	}
}

func (l *local) used() int64 {
	l.stripes[0].RLock()
	defer l.stripes[0].RUnlock()
	if !l.closed {
		l.await(l.sets.Load())
	}
	return l.budget - l.store.RemainingCost()
}

func (l *local) close() {
	for i := range l.stripes {
		l.stripes[i].Lock()
		defer l.stripes[i].Unlock()
	}
	l.closed = true
	l.store.Close()
}
