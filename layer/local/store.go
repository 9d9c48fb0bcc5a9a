// Package local is the first tier: decoded values in the process, within a budget of bytes.
//
// A hit finds its entry in an index, without a lock, and notes the use in the entry. The index knows
// entries only by a 64-bit hash, so whoever finds an [Item] checks that its content has the id that
// was asked for.
//
// Each entry is in one of two parts. New ones wait in the window, a queue, so that what was used
// lately stays for a while. Those that leave it are offered to the main part, where ristretto keeps
// the ones that are used most often. evict.go moves them, and adapts the window's size.
//
// The tier is never told of an invalidation. An [Entry] holds the states of the generations that it
// rests on, and [Store.Valid] asks the generation mirror about them on every hit. A state counts
// against the budget once, however many entries hold it.
//
// The package is lamina's inside. It may change in any release.
package local

import (
	"math"
	"sync"
	"unsafe"

	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/internal/hashtable"
)

// A Store is the local tier of one cache. It is safe for concurrent use.
type Store struct {
	index  [16]hashtable.Table[Entry] // several, so that growing one is quick
	mirror *generation.Mirror
	budget int64

	_ [64]byte // hits read what is above, and should not share a cache line with what writes change

	mu         sync.Mutex // guards what follows, and writes to the index
	window     window
	main       *mainPart // nil until the store is first full
	stateBytes int64     // of the generations that the entries rest on
	closed     bool
	evicting   bool      // a caller is in makeRoom
	evicted    sync.Cond // signalled when it leaves
}

// New returns an empty store that holds up to budget bytes.
func New(budget int64, mirror *generation.Mirror) *Store {
	s := &Store{mirror: mirror, budget: budget, window: window{share: firstWindow}}
	s.evicted.L = &s.mu
	for i := range s.index {
		s.index[i].Init((*Entry).Hash)
	}
	return s
}

func (s *Store) table(hash uint64) *hashtable.Table[Entry] { return &s.index[hash>>60] }

func (s *Store) find(hash uint64) *Entry {
	for e := range s.table(hash).Candidates(hash) {
		if e.hash == hash {
			return e
		}
	}
	return nil
}

// maxUses is where an entry's count of hits stops, so that further hits write nothing.
const maxUses = 3

// Find returns the item that owner stored under hash, or nil, and counts that as a use of it.
// The caller checks the item's identity, and whether it is valid.
func Find[T any](s *Store, owner *Owner[T], hash uint64) *Item[T] {
	return (*Item[T])(s.findOwned(&owner.Usage, hash, maxUses))
}

// Peek is Find, but counts no use.
func Peek[T any](s *Store, owner *Owner[T], hash uint64) *Item[T] {
	return (*Item[T])(s.findOwned(&owner.Usage, hash, 0))
}

// findOwned returns the address of owner's entry, and counts a use if it has fewer than most. That is the
// address of its Item too, which NewItem made. A pointer in the entry would cost the hit one more wait for memory.
func (s *Store) findOwned(owner *Usage, hash uint64, most uint32) unsafe.Pointer {
	for e := range s.table(hash).Candidates(hash) {
		if e.hash == hash && e.owner == owner {
			if n := e.uses.Load(); n < most {
				e.uses.Store(n + 1) // two hits at once may count as one
			}
			return unsafe.Pointer(e)
		}
	}
	return nil
}

// Put offers e to the store, once. size is the bytes of its Item and of all that its content
// points to. When Put returns, Find sees e, unless it was refused or has been evicted already.
// It returns false if e is larger than the whole budget.
func (s *Store) Put(e *Entry, size int) (fits bool) {
	cost := int64(size) + e.overhead()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.mirror.KnownInvalid(&e.Basis) { // a late fill must not displace a newer entry
		return true
	}
	old := s.find(e.hash)
	if cost+e.stateBytes() > min(s.budget, math.MaxUint32) {
		if old != nil {
			s.remove(old)
		}
		return false
	}
	e.cost = uint32(cost)
	s.hold(e)
	if old == nil {
		s.table(e.hash).Add(e.hash, e)
		s.noteMiss(e.hash)
	} else {
		e.uses.Store(old.uses.Load())
		s.table(e.hash).Replace(e.hash, old, e)
		s.leavePart(old)
		s.letGo(old)
	}
	s.enterWindow(e)
	s.makeRoom(e)
	return true
}

// hold takes the store's reference to e, and charges for the generations that no other entry has.
func (s *Store) hold(e *Entry) {
	e.refs.Add(1)
	e.owner.add(e, 1)
	for _, d := range e.Basis.Dependencies {
		d.State.Entries++
		if d.State.Entries == 1 {
			s.stateBytes += stateCost(d.State)
		}
	}
}

// letGo undoes hold.
func (s *Store) letGo(e *Entry) {
	for _, d := range e.Basis.Dependencies {
		d.State.Entries--
		if d.State.Entries == 0 {
			s.stateBytes -= stateCost(d.State)
		}
	}
	e.owner.add(e, -1)
	s.Release(e)
}

// Remove drops e from the store, if it is still there.
func (s *Store) Remove(e *Entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.find(e.hash) == e {
		s.remove(e)
	}
}

func (s *Store) remove(e *Entry) {
	s.leavePart(e)
	s.drop(e)
}

// drop removes an entry that is in neither part any more.
func (s *Store) drop(e *Entry) {
	s.table(e.hash).Remove(e.hash, e)
	s.letGo(e)
}

// all yields every entry.
func (s *Store) all(yield func(*Entry) bool) {
	for i := range s.index {
		for e := range s.index[i].All {
			if !yield(e) {
				return
			}
		}
	}
}

// Used returns the bytes that the entries and their generations are charged.
func (s *Store) Used() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used()
}

func (s *Store) used() int64 { return s.entryBytes() + s.stateBytes }

func (s *Store) entryBytes() int64 {
	if s.main == nil {
		return s.window.bytes
	}
	return s.window.bytes + s.main.bytes
}

// Close empties the store and stops ristretto's goroutines. Later calls find and store nothing.
func (s *Store) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.evicting {
		s.evicted.Wait()
	}
	for e := range s.all {
		s.letGo(e)
	}
	for i := range s.index {
		s.index[i].Init((*Entry).Hash)
	}
	if s.main != nil {
		s.main.ristretto.Close()
	}
	s.window, s.main, s.closed = window{}, nil, true
}
