package local

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/lamina/lamina/internal/generation"
)

// Life holds a result's deadlines, on the clock of [generation.Mirror.Now].
type Life struct {
	Written time.Duration
	Fresh   time.Duration // when it expires
	Keep    time.Duration // when it is of no more use, even as a stale value
}

// An Entry is the part of a result that says whether it may be served.
type Entry struct {
	*details

	hash     uint64
	owner    *Usage
	memo     generation.Memo
	reported atomic.Uint32 // see Store.reportHit
}

// details are the parts of an Entry that a hit does not read. The cost of a hit is mostly that of
// fetching memory, so they are kept apart, and items lie close together.
type details struct {
	Life
	Basis generation.Basis
	room  [4]generation.Dependency // for a Basis with few

	cost    int64 // once it is stored
	refs    atomic.Int32
	evicted atomic.Bool
}

// Hash returns the hash that the entry is stored under.
func (e *Entry) Hash() uint64 { return e.hash }

// An Item is an Entry with its content.
type Item[T any] struct {
	Entry
	Content T
}

// An Owner tells its items from those of all others, whatever their hashes. It must not be copied.
type Owner[T any] struct{ Usage }

// Usage is what the entries of one owner take of the store.
type Usage struct{ Bytes, Entries atomic.Int64 }

// NewItem makes an item with a copy of basis, whose states the caller must be holding. The caller
// has a reference to the item, which [Store.Release] gives up.
func NewItem[T any](owner *Owner[T], hash uint64, life Life, basis *generation.Basis) *Item[T] {
	it := new(Item[T])
	e := &it.Entry
	e.hash, e.owner, e.details = hash, &owner.Usage, &details{Life: life, Basis: *basis}
	e.Basis.Dependencies = append(e.room[:0], basis.Dependencies...)
	for _, d := range basis.Dependencies {
		d.State.Retain()
	}
	e.memo.Init(basis)
	e.refs.Store(1)
	return it
}

// Release gives up a reference to e. After the last one, e may never be valid again.
func (s *Store) Release(e *Entry) {
	if e.refs.Add(-1) == 0 {
		for _, d := range e.Basis.Dependencies {
			s.mirror.Release(d.State)
		}
	}
}

// Valid reports whether e is known to be valid, without asking the backend. It ignores e's Life.
func (s *Store) Valid(e *Entry, now time.Duration) bool {
	return s.mirror.Remembers(&e.memo, now) || s.mirror.JudgeAndRemember(&e.memo, &e.Basis, now)
}

// What an entry costs besides its Item and its value, in bytes.
const (
	indexCost = 160 // a place in each of ristretto's two maps, and in the front table
	stateCost = int64(unsafe.Sizeof(generation.State{})) + 48
)

// overhead returns the bytes that e takes besides its Item and its value.
func (e *Entry) overhead() int64 {
	cost := int64(unsafe.Sizeof(details{})) + indexCost
	deps := e.Basis.Dependencies
	for i, d := range deps {
		// Every entry shares the states of the service and the entity, and pays in full for the others.
		if i == 0 || i > 2 {
			cost += stateCost + int64(len(d.State.Key()))
		}
	}
	if len(deps) > len(e.room) {
		cost += int64(cap(deps)) * int64(unsafe.Sizeof(generation.Dependency{}))
	}
	return cost
}
