package redis

import (
	"hash/maphash"
	"strings"
	"sync/atomic"
)

// enoughSizes is how many of an entity's values must have been seen before the next is expected to be no larger.
const enoughSizes = 16

// sizes remembers how large each entity's values have been, by the first two segments of their keys.
// Entities may share a place, and then count as one.
type sizes [1024]struct{ seen, largest atomic.Int32 }

var sizesSeed = maphash.MakeSeed()

func (s *sizes) place(key string) int {
	service := strings.IndexByte(key, ':') + 1
	if entity := strings.IndexByte(key[service:], ':'); entity >= 0 {
		key = key[:service+entity]
	}
	return int(maphash.String(sizesSeed, key) % uint64(len(s)))
}

// note takes the size of a value that was read or written.
func (s *sizes) note(key string, size int) {
	p, size32 := &s[s.place(key)], int32(min(size, largeValue))
	for old := p.largest.Load(); old < size32 && !p.largest.CompareAndSwap(old, size32); {
		old = p.largest.Load()
	}
	if p.seen.Load() < enoughSizes {
		p.seen.Add(1)
	}
}

// expect returns the largest size so far, up to largeValue, and whether that is enough to go by.
func (s *sizes) expect(key string) (size int, known bool) {
	p := &s[s.place(key)]
	known = p.seen.Load() >= enoughSizes
	return int(p.largest.Load()), known
}
