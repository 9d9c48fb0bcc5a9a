package engine

import (
	"math/bits"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// A door remembers which keys have been asked for lately, by 32 bits of their hashes.
type door struct{ buckets [][4]atomic.Uint32 }

// newDoor returns a door that takes about a sixty-fourth of the local tier's bytes.
func newDoor(localBytes int64) *door {
	buckets := uint64(min(max(localBytes>>10, 1<<10), 1<<22))
	return &door{make([][4]atomic.Uint32, 1<<(bits.Len64(buckets)-1))}
}

// knock reports whether hash has knocked before, and remembers that it has.
func (d *door) knock(hash uint64) bool {
	bucket, mark := &d.buckets[hash&uint64(len(d.buckets)-1)], uint32(hash>>32)|1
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

// knock comes before a flight's lookup. While the id might not be stored, the lookup must leave
// nothing in the backend, not even a tracking slot.
func (b *batch[K, V]) knock(f *flight[K, V]) {
	t := b.t
	if f.old != nil || b.req.Warm || !t.def.StoreOnSecondUse && t.newKeys == nil {
		return
	}
	f.seen = !t.def.StoreOnSecondUse || !b.req.Peek && t.core.door().knock(f.hash)
	f.slot.Quiet = !f.seen || t.newKeys != nil
}

// admit comes after a miss, and lets the result be stored if the key is not new or the limits allow it.
func (b *batch[K, V]) admit(f *flight[K, V]) {
	if f.slot.Quiet && (f.slot.Repeated() || f.seen && b.t.newKeys.Allow()) {
		f.slot.Quiet = false
	}
}

// passTime is how long callers of a key do not wait for each other, after a result that could not be shared.
const passTime = 10 * time.Second

// passes marks those keys. Each slot holds the top of a hash, and the second at which its mark
// ends. A mark that is lost or mistaken costs a wait or a load, no more.
type passes [1024]atomic.Uint64

const secondBits = 1<<32 - 1

func (p *passes) slot(hash uint64) *atomic.Uint64 { return &p[hash%uint64(len(p))] }

func (p *passes) add(hash uint64, now time.Duration) {
	p.slot(hash).Store(hash&^secondBits | uint64((now+passTime)/time.Second))
}

func (p *passes) has(hash uint64, now time.Duration) bool {
	mark := p.slot(hash).Load()
	return (mark^hash)&^secondBits == 0 && uint64(now/time.Second) < mark&secondBits
}

func (p *passes) remove(hash uint64) {
	if mark := p.slot(hash).Load(); (mark^hash)&^secondBits == 0 {
		p.slot(hash).CompareAndSwap(mark, 0)
	}
}
