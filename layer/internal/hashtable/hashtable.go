// Package hashtable is a set of pointers that are found by a 64-bit hash.
//
// It differs from a Go map in two ways. A search takes no lock, and may run during a write. And since the
// table keeps no keys, an item costs 13 to 19 bytes of it, where a map takes two or three times that.
package hashtable

import (
	"iter"
	"math/bits"
	"sync/atomic"
)

// A Table holds pointers to T. It uses the low 40 bits of a hash, so the others may pick one of
// several tables. Only one goroutine at a time may call methods other than Candidates.
type Table[T any] struct {
	buckets atomic.Pointer[[]bucket[T]]
	len     int
	hashOf  func(*T) uint64
}

// A bucket fills one cache line. An item goes in the bucket that its hash names, or if that is full,
// in the next one with room.
type bucket[T any] struct {
	// control has a byte of each slot's hash, so that a search fetches hardly any other item.
	// Its top byte counts the items that found this bucket full, and lie further on.
	control atomic.Uint64
	slots   [7]atomic.Pointer[T]
}

const (
	maxLoad   = 5 // items to a bucket
	eachSlot  = 0x0001010101010101
	onePassed = 1 << 56
	maxPassed = 0xff // a count that gets there stays there
)

// Init makes the table empty. hashOf returns the hash of an item, which must not change.
func (t *Table[T]) Init(hashOf func(*T) uint64) {
	t.len, t.hashOf = 0, hashOf
	t.buckets.Store(new(make([]bucket[T], 1)))
}

// Len returns the number of items.
func (t *Table[T]) Len() int { return t.len }

func home(hash uint64, buckets int) int { return int(uint64(uint32(hash)) * uint64(buckets) >> 32) }

func byteOf(hash uint64) uint64 { return hash >> 32 & 0xff }

// Candidates yields every item with that hash, and now and then another.
func (t *Table[T]) Candidates(hash uint64) iter.Seq[*T] {
	return func(yield func(*T) bool) {
		buckets := *t.buckets.Load()
		at := home(hash, len(buckets))
		for range buckets {
			b := &buckets[at]
			control := b.control.Load()
			diff := control ^ byteOf(hash)*eachSlot
			// A bit for each byte of diff that is zero, and now and then for one that is not.
			for match := (diff - eachSlot) &^ diff & (eachSlot << 7); match != 0; match &= match - 1 {
				if item := b.slots[bits.TrailingZeros64(match)>>3].Load(); item != nil && !yield(item) {
					return
				}
			}
			if control < onePassed {
				return
			}
			at = (at + 1) % len(buckets)
		}
	}
}

// Add adds an item that has the given hash, and is not in the table.
func (t *Table[T]) Add(hash uint64, item *T) {
	if t.len++; t.len > maxLoad*len(*t.buckets.Load()) {
		t.resize()
	}
	add(*t.buckets.Load(), hash, item)
}

func add[T any](buckets []bucket[T], hash uint64, item *T) {
	for at := home(hash, len(buckets)); ; at = (at + 1) % len(buckets) {
		b := &buckets[at]
		if b.swap(hash, nil, item) {
			return
		}
		if control := b.control.Load(); control/onePassed < maxPassed {
			b.control.Store(control + onePassed)
		}
	}
}

// swap puts item in a slot that holds old, and reports whether there is one.
func (b *bucket[T]) swap(hash uint64, old, item *T) bool {
	for i := range b.slots {
		if b.slots[i].Load() == old {
			b.slots[i].Store(item)
			if old == nil {
				b.control.Store(b.control.Load()&^(0xff<<(8*i)) | byteOf(hash)<<(8*i))
			}
			return true
		}
	}
	return false
}

// Replace puts item in the place of old, which is in the table and has the same hash. A search
// meanwhile sees one or the other.
func (t *Table[T]) Replace(hash uint64, old, item *T) {
	buckets := *t.buckets.Load()
	for at := home(hash, len(buckets)); !buckets[at].swap(hash, old, item); {
		at = (at + 1) % len(buckets)
	}
}

// Remove removes an item that has the given hash, and is in the table.
func (t *Table[T]) Remove(hash uint64, item *T) {
	buckets := *t.buckets.Load()
	for at := home(hash, len(buckets)); !buckets[at].swap(hash, item, nil); at = (at + 1) % len(buckets) {
		if control := buckets[at].control.Load(); control/onePassed < maxPassed {
			buckets[at].control.Store(control - onePassed)
		}
	}
	if t.len--; t.len < len(buckets) && len(buckets) > 8 {
		t.resize()
	}
}

// resize moves the items to new buckets, with room for half as many again.
func (t *Table[T]) resize() {
	buckets := make([]bucket[T], t.len*3/2/maxLoad+1)
	for item := range t.All {
		add(buckets, t.hashOf(item), item)
	}
	t.buckets.Store(&buckets)
}

// All yields the items. The table must not change meanwhile.
func (t *Table[T]) All(yield func(*T) bool) {
	buckets := *t.buckets.Load()
	for at := range buckets {
		for i := range buckets[at].slots {
			if item := buckets[at].slots[i].Load(); item != nil && !yield(item) {
				return
			}
		}
	}
}
