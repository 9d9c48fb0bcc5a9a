package engine

import (
	"sync/atomic"
	"time"
)

// keyMarks marks keys for some seconds. Each word holds the top of a hash, and the second at which its mark
// ends. A mark that is lost or mistaken costs a wait or a load, no more.
type keyMarks [1024]atomic.Uint64

const secondBits = 1<<32 - 1

func (m *keyMarks) word(hash uint64) *atomic.Uint64 { return &m[hash%uint64(len(m))] }

func (m *keyMarks) add(hash uint64, until time.Duration) {
	m.word(hash).Store(hash&^secondBits | uint64(until/time.Second))
}

func (m *keyMarks) has(hash uint64, now time.Duration) bool {
	mark := m.word(hash).Load()
	return (mark^hash)&^secondBits == 0 && uint64(now/time.Second) < mark&secondBits
}

func (m *keyMarks) remove(hash uint64) {
	if mark := m.word(hash).Load(); (mark^hash)&^secondBits == 0 {
		m.word(hash).CompareAndSwap(mark, 0)
	}
}
