package local

import (
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/lamina/lamina/layer/generation"
)

// Life holds a result's deadlines, on the clock of [generation.Mirror.Now].
type Life struct {
	Written time.Duration
	Fresh   time.Duration // when it expires
	Keep    time.Duration // when it is of no more use, even as a stale value
}

// An Entry is the part of a result that says whether it may be served.
//
// The cost of a hit is mostly that of fetching memory, so an Entry holds little more than a hit reads.
type Entry struct {
	*Details
	hash   uint64
	owner  *Usage
	memo   generation.Memo
	uses   atomic.Uint32 // hits that ristretto has not been told of, up to maxUses
	refs   atomic.Int32
	cost   uint32 // in bytes, without its generations; set by Put
	inMain bool   // guarded by the store's lock
	Absent bool   // it says that the record does not exist
}

// Details are the part of an Entry that most hits do not read.
type Details struct {
	Life
	Basis generation.Basis
	room  [4]generation.Dependency // for a Basis with few
}

// Hash returns the hash that the entry is stored under.
func (e *Entry) Hash() uint64 { return e.hash }

// PassOn makes the load that c collects for rest on all that e rests on.
func (e *Entry) PassOn(c *generation.Collector) { c.InheritWithMemo(&e.Basis, &e.memo) }

// An Item is an Entry with its content.
type Item[T any] struct {
	Entry
	Content T
}

// An Owner tells its items from those of all others, whatever their hashes. It must not be copied.
type Owner[T any] struct{ Usage }

// Usage is what the entries of one owner take of the store, each with its record's generation.
type Usage struct{ Bytes, Entries atomic.Int64 }

// add counts n more entries like e.
func (u *Usage) add(e *Entry, n int64) {
	bytes := int64(e.cost)
	if deps := e.Basis.Dependencies; len(deps) > 0 {
		bytes += stateCost(deps[0].State)
	}
	u.Bytes.Add(n * bytes)
	u.Entries.Add(n)
}

// NewItem makes an item with a copy of basis, whose states the caller must be holding. The caller
// has a reference to the item, which [Store.Release] gives up.
func NewItem[T any](owner *Owner[T], hash uint64, life Life, basis *generation.Basis) *Item[T] {
	it := new(Item[T])
	e := &it.Entry
	e.hash, e.owner, e.Details = hash, &owner.Usage, &Details{Life: life, Basis: *basis}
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
	return s.mirror.MemoHolds(&e.memo, now) || s.mirror.JudgeIntoMemo(&e.memo, &e.Basis, now)
}

// What it costs to keep track of things, in bytes. These are averages, since tables grow in steps.
const (
	tableCost = 16  // a place in a hashtable.Table
	queueCost = 10  // a place in the window
	mainCost  = 150 // a place in each of ristretto's two maps, and a share of its counters
)

// Allocated returns about how much heap an object of n bytes takes.
func Allocated(n int) int {
	if n > 256 {
		n += n / 16 // the allocator's size classes are about an eighth apart
	}
	return (n + 15) &^ 15
}

// overhead returns the bytes that e takes besides its Item, its value and its generations.
func (e *Entry) overhead() int64 {
	cost := tableCost + queueCost + Allocated(int(unsafe.Sizeof(*e.Details)))
	if deps := e.Basis.Dependencies; len(deps) > len(e.room) {
		cost += cap(deps) * int(unsafe.Sizeof(deps[0]))
	}
	return int64(cost)
}

// stateBytes returns the bytes that e's generations take in the mirror.
func (e *Entry) stateBytes() (bytes int64) {
	for _, d := range e.Basis.Dependencies {
		bytes += stateCost(d.State)
	}
	return bytes
}

// stateCost returns the bytes that a generation takes in the mirror.
func stateCost(s *generation.State) int64 {
	return int64(Allocated(int(unsafe.Sizeof(*s))) + Allocated(len(s.Key())) + tableCost)
}
