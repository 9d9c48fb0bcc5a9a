package engine

import (
	"math/bits"
	"math/rand/v2"
	"sync/atomic"

	"github.com/lamina/lamina/layer"
)

// mayBeTurnedAway comes before a flight's lookup, and reports whether the limits on new keys might
// keep its result from being stored. The lookup must then leave nothing in the backend.
func (c *call[K, V]) mayBeTurnedAway(f *flight[K, V]) bool {
	t := c.t
	if f.old != nil || c.req.Warm || !t.def.StoreOnSecondUse && t.newKeys == nil {
		return false
	}
	f.askedFor = !t.def.StoreOnSecondUse || !c.req.Peek && t.core.seenKeys().add(f.who.hash)
	return !f.askedFor || t.newKeys != nil
}

// admit comes after a miss, and lets the result be stored if the key is not new or the limits allow it.
func (c *call[K, V]) admit(f *flight[K, V]) {
	if t := f.record.Treatment(); t.NotAdmitted && (f.record.Exists() || f.askedFor && c.t.newKeys.Allow()) {
		f.record.SetTreatment(layer.Treatment{NoLease: t.NoLease})
	}
}

// seenKeys remembers which keys have been asked for lately, by 32 bits of their hashes.
type seenKeys [][4]atomic.Uint32

// newSeenKeys returns a set that takes about a sixty-fourth of the local tier's bytes.
func newSeenKeys(localBytes int64) seenKeys {
	buckets := uint64(min(max(localBytes>>10, 1<<10), 1<<22))
	return make(seenKeys, 1<<(bits.Len64(buckets)-1))
}

// add remembers hash, and reports whether it was there already.
func (s seenKeys) add(hash uint64) bool {
	bucket, mark := &s[hash&uint64(len(s)-1)], uint32(hash>>32)|1
	for i := range bucket {
		if bucket[i].CompareAndSwap(0, mark) {
			return false
		}
		if bucket[i].Load() == mark {
			return true
		}
	}
	bucket[rand.N(len(bucket))].Store(mark)
	return false
}
