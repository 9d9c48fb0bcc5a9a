// Package local is the first tier: decoded values in the process, within a budget of bytes.
//
// ristretto owns the entries and decides which stay. It knows them only by a 64-bit hash, so whoever
// finds an [Item] checks that its content has the id that was asked for. A lock-free front table
// holds the entries that were found lately, and serves most hits.
//
// The tier is never told of an invalidation. An [Entry] holds the states of the generations that it
// rests on, and [Store.Valid] asks the generation mirror about them on every hit.
package local

import (
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/lamina/lamina/internal/generation"
)

// A Store is the local tier of one cache. It is safe for concurrent use.
type Store struct {
	front  front
	period atomic.Uint32 // counts the times that ristretto has halved its counts, in steps of maxUses+1
	mirror *generation.Mirror

	ristretto *ristretto.Cache[uint64, *Entry]
	budget    int64

	stripes [256]stripe
	closed  bool // written with all the stripes held

	sets    atomic.Uint64 // given to ristretto, which applies them later and in order
	applied atomic.Uint64 // at least so many of them have been applied

	lookups    atomic.Uint64 // that ristretto has counted
	periodSize uint64        // in lookups
}

// A stripe puts the writes of its keys in order, and keeps every call away from ristretto's Close,
// during which they panic.
type stripe struct {
	sync.RWMutex
	last atomic.Pointer[Entry] // the entry last Set, which ristretto may not show yet; nil once evicted
	set  uint64                // its number in Store.sets
}

// pending returns the stripe's last entry if it has the given hash.
func (s *stripe) pending(hash uint64) *Entry {
	if e := s.last.Load(); e != nil && e.hash == hash {
		return e
	}
	return nil
}

// New returns an empty store that holds up to budget bytes.
func New(budget int64, mirror *generation.Mirror) (*Store, error) {
	entries := uint64(min(max(budget>>9, 16), 1<<24)) // at most; few cost less than 512 bytes
	s := &Store{mirror: mirror, budget: budget, periodSize: 4 * entries}
	s.front.init()
	var err error
	s.ristretto, err = ristretto.NewCache(&ristretto.Config[uint64, *Entry]{
		NumCounters:        int64(s.periodSize),
		MaxCost:            budget,
		BufferItems:        64,
		IgnoreInternalCost: true,
		KeyToHash:          func(hash uint64) (uint64, uint64) { return hash, 0 },
		OnExit:             s.evicted,
	})
	if err != nil {
		return nil, fmt.Errorf("cache: starting the local tier: %w", err)
	}
	return s, nil
}

// Find returns the item that owner stored under hash, or nil, and counts that as a use of the key.
// The caller checks the item's identity, and whether it is valid.
func Find[T any](s *Store, owner *Owner[T], hash uint64) *Item[T] {
	e := s.front.find(hash)
	if e == nil {
		if e = s.get(hash); e == nil {
			return nil
		}
		s.front.add(e)
	} else if e.reported.Load() != s.period.Load()|maxUses {
		s.reportHit(e)
	}
	if e.owner != &owner.Usage {
		return nil
	}
	// NewItem made e as the start of an Item[T]. A pointer in e would cost the hit one more wait for memory.
	return (*Item[T])(unsafe.Pointer(e))
}

// FindAgain is Find for a read that has been counted already. It does not count a miss again.
func FindAgain[T any](s *Store, owner *Owner[T], hash uint64) *Item[T] {
	stripe := s.stripe(hash)
	stripe.RLock()
	_, ok := s.ristretto.GetTTL(hash) // unlike Get, it does not count as a use
	ok = ok || stripe.pending(hash) != nil
	stripe.RUnlock()
	if !ok {
		return nil
	}
	return Find(s, owner, hash)
}

func (s *Store) stripe(hash uint64) *stripe { return &s.stripes[hash>>56] }

func (s *Store) get(hash uint64) *Entry {
	stripe := s.stripe(hash)
	stripe.RLock()
	defer stripe.RUnlock()
	if s.closed {
		return nil
	}
	if s.lookups.Add(1)%s.periodSize == 0 {
		s.period.Add(maxUses + 1)
	}
	if e, ok := s.ristretto.Get(hash); ok {
		return e
	}
	return stripe.pending(hash)
}

// maxUses is where ristretto's count of a key's uses stops.
const maxUses = 15

// reportHit tells ristretto of a hit in the front table. ristretto counts up to maxUses of a key,
// and halves its counts after each period, so further hits in one period would teach it nothing.
// e.reported holds the period, plus the hits that were reported in it.
func (s *Store) reportHit(e *Entry) {
	period, reported := s.period.Load(), e.reported.Load()
	if reported&^maxUses != period {
		reported = period
	}
	e.reported.Store(min(reported+1, period|maxUses))
	s.get(e.hash)
}

// evicted runs when ristretto evicts, replaces or rejects an entry.
func (s *Store) evicted(e *Entry) {
	if e == nil {
		return
	}
	e.evicted.Store(true)
	s.stripe(e.hash).last.CompareAndSwap(e, nil)
	s.front.remove(e)
	s.front.count(-1)
	e.owner.Bytes.Add(-e.cost)
	e.owner.Entries.Add(-1)
	s.Release(e)
}

// Put offers e to the store, once. size is the bytes of its Item and of all that its content
// points to. When Put returns, Find sees e, unless it was refused.
func (s *Store) Put(e *Entry, size int) {
	cost := int64(size) + e.overhead()
	stripe := s.stripe(e.hash)
	stripe.Lock()
	defer stripe.Unlock()
	if s.closed || s.mirror.KnownInvalid(&e.Basis) { // a late fill must not displace a newer entry
		return
	}
	s.remove(e.hash) // an update in place would not evict to make up for a higher cost
	if cost > s.budget {
		return
	}
	e.refs.Add(1)
	s.front.count(1)
	e.cost = cost
	e.owner.Bytes.Add(cost)
	e.owner.Entries.Add(1)
	stripe.last.Store(e)
	if !s.ristretto.Set(e.hash, e, cost) {
		s.evicted(e)
	}
	stripe.set = s.sets.Add(1)
	if cost > s.budget/8/int64(len(s.stripes)) { // so that all the pending entries are an eighth of the budget at most
		s.await(stripe.set)
	}
}

// await returns when ristretto has applied the Set of that number. The caller holds a stripe.
func (s *Store) await(set uint64) {
	if set > s.applied.Load() {
		sets := s.sets.Load()
		s.ristretto.Wait()
		s.applied.Store(sets) // if a slower caller lowers it again, that costs one more Wait
	}
}

// Remove drops e from the store, if it is still there.
func (s *Store) Remove(e *Entry) {
	stripe := s.stripe(e.hash)
	stripe.Lock()
	defer stripe.Unlock()
	if !s.closed && !e.evicted.Load() {
		s.remove(e.hash)
	}
}

// remove drops what is stored under hash. The caller holds its stripe.
func (s *Store) remove(hash uint64) {
	// ristretto cannot see a pending Set, and of two in a row it keeps the first.
	s.await(s.stripe(hash).set)
	if _, ok := s.ristretto.GetTTL(hash); ok {
		s.ristretto.Del(hash)
	}
}

// Used returns the bytes that the entries are charged.
func (s *Store) Used() int64 {
	s.stripes[0].RLock()
	defer s.stripes[0].RUnlock()
	if !s.closed {
		s.await(s.sets.Load())
	}
	return s.budget - s.ristretto.RemainingCost()
}

// Close empties the store and stops ristretto's goroutines. Later calls find and store nothing.
func (s *Store) Close() {
	for i := range s.stripes {
		s.stripes[i].Lock()
		defer s.stripes[i].Unlock()
	}
	s.closed = true
	s.ristretto.Close()
}
