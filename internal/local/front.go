package local

import (
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
)

// A front holds the local entries that were found lately, so that most hits take no lock. It may
// lose any of them, since ristretto has them all. It grows with their number and no sooner: a
// dense table stays in the processor's cache.
type front struct {
	buckets atomic.Pointer[[]bucket]
	entries atomic.Int64 // in ristretto
}

// A bucket fills one cache line.
type bucket struct {
	hashBytes atomic.Uint64 // a byte of each slot's hash, so that a search fetches no other entry
	slots     [7]atomic.Pointer[Entry]
}

const (
	minBuckets = 16
	maxLoad    = 3 // entries to a bucket, at which under 0.6% of them find no slot
	lowBits    = 0x0001010101010101
)

func (f *front) init() {
	buckets := make([]bucket, minBuckets)
	f.buckets.Store(&buckets)
}

func (f *front) bucket(hash uint64) *bucket {
	buckets := *f.buckets.Load()
	return &buckets[hash&uint64(len(buckets)-1)]
}

func byteOf(hash uint64) uint64 { return hash >> 48 & 0xff }

func (f *front) find(hash uint64) *Entry {
	b := f.bucket(hash)
	diff := b.hashBytes.Load() ^ byteOf(hash)*lowBits
	// A bit for each byte of diff that is zero, and now and then for one that is not.
	for match := (diff - lowBits) &^ diff & (lowBits << 7); match != 0; match &= match - 1 {
		if e := b.slots[bits.TrailingZeros64(match)>>3].Load(); e != nil && e.hash == hash {
			return e
		}
	}
	return nil
}

// add puts e in a free slot, or else in any.
func (f *front) add(e *Entry) {
	b := f.bucket(e.hash)
	at := rand.N(len(b.slots))
	for i := range b.slots {
		if held := b.slots[i].Load(); held == e {
			at = i
			break
		} else if held == nil {
			at = i
		}
	}
	b.slots[at].Store(e)
	b.hashBytes.And(^(uint64(0xff) << (8 * at)))
	b.hashBytes.Or(byteOf(e.hash) << (8 * at)) // if another add spoils it, the next read adds e again
	if e.evicted.Load() {                      // remove may have looked before the store
		b.slots[at].CompareAndSwap(e, nil)
	}
}

// remove takes out an entry that is marked as evicted.
func (f *front) remove(e *Entry) {
	b := f.bucket(e.hash)
	for i := range b.slots {
		if b.slots[i].Load() == e {
			b.slots[i].CompareAndSwap(e, nil)
		}
	}
}

// count notes that ristretto has n more entries. A table that they outgrow is replaced by an empty
// one: a copy could bring back an entry that is being removed.
func (f *front) count(n int64) {
	if old := f.buckets.Load(); f.entries.Add(n) > int64(maxLoad*len(*old)) {
		buckets := make([]bucket, 2*len(*old))
		f.buckets.CompareAndSwap(old, &buckets)
	}
}
