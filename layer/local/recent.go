package local

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// RecentKeys remembers a number for each of some recent keys, by their hashes. When it is full, a new key takes
// the place of any other. About one key in a billion is mistaken for another. It is safe for concurrent use.
type RecentKeys [][4]atomic.Uint64 // each word holds the top half of a hash, and the number

// NewRecentKeys returns a set with room for about n keys, which takes 8n bytes.
func NewRecentKeys(n int) RecentKeys { return make(RecentKeys, n/4+1) }

func tagOf(hash uint64) uint64 { return hash>>32 | 1 }

// find returns the word that holds the key, or else one for it to take, and what that word holds.
func (r RecentKeys) find(hash uint64) (_ *atomic.Uint64, n uint32, found bool) {
	bucket := &r[uint64(uint32(hash))*uint64(len(r))>>32]
	var free *atomic.Uint64
	for i := range bucket {
		word := bucket[i].Load()
		if word>>32 == tagOf(hash) {
			return &bucket[i], uint32(word), true
		}
		if word == 0 {
			free = &bucket[i]
		}
	}
	if free == nil {
		free = &bucket[rand.N(len(bucket))]
	}
	return free, 0, false
}

// Get returns the key's number.
func (r RecentKeys) Get(hash uint64) (n uint32, found bool) {
	_, n, found = r.find(hash)
	return n, found
}

// Put sets the key's number, and reports whether it had one.
func (r RecentKeys) Put(hash uint64, n uint32) bool {
	word, old, found := r.find(hash)
	if !found || old != n {
		word.Store(tagOf(hash)<<32 | uint64(n))
	}
	return found
}

// Delete forgets the key, and reports whether it was there.
func (r RecentKeys) Delete(hash uint64) bool {
	word, _, found := r.find(hash)
	if found {
		word.Store(0)
	}
	return found
}

// Mark remembers the key until the given time, or up to a second less.
func (r RecentKeys) Mark(hash uint64, until time.Duration) { r.Put(hash, uint32(until/time.Second)) }

// Marked reports whether the key has a mark that has not ended.
func (r RecentKeys) Marked(hash uint64, now time.Duration) bool {
	until, _ := r.Get(hash)
	return uint32(now/time.Second) < until
}
