package httpcache

import (
	"errors"
	"sync"
)

// smallBody is the size up to which a body is not counted: its connection's buffers take as much.
const smallBody = 64 << 10

var bypassOverBudget = bypass{
	forward: "bypass", detail: overBudget, cause: errors.New("the responses in flight have reached MaxBytesInFlight"),
}

// A budget counts the bodies that requests hold in memory, against MaxBytesInFlight.
type budget struct {
	limit int64

	mu   sync.Mutex // guards used, and the senders of every response
	used int64
}

// add counts n more bytes, unless that would pass the limit. n may be negative. b.mu is held.
func (b *budget) add(n int) bool {
	if n > 0 && b.used+int64(n) > b.limit {
		return false
	}
	b.used += int64(n)
	return true
}

// hold counts a stored response until release, and reports whether the budget had room. A response
// counts once, however many requests hold it.
func (b *budget) hold(res *response) bool {
	if len(res.Body) <= smallBody {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if res.senders == 0 && !b.add(len(res.Body)) {
		return false
	}
	res.senders++
	return true
}

func (b *budget) release(res *response) {
	if len(res.Body) <= smallBody {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	res.senders--
	if res.senders == 0 {
		b.add(-len(res.Body))
	}
}

// A buffer is the copy of a body that is being written. Its capacity is counted until free.
type buffer struct {
	budget  *budget
	bytes   []byte
	counted int
}

// grow makes room for size bytes in all, if the budget has it.
func (b *buffer) grow(size int) bool {
	if size <= cap(b.bytes) {
		return true
	}
	if size > smallBody && !b.count(size) {
		return false
	}
	b.bytes = append(make([]byte, 0, size), b.bytes...)
	return true
}

func (b *buffer) free() {
	b.bytes = nil
	if b.counted > 0 {
		b.count(0)
	}
}

func (b *buffer) count(size int) bool {
	b.budget.mu.Lock()
	defer b.budget.mu.Unlock()
	if !b.budget.add(size - b.counted) {
		return false
	}
	b.counted = size
	return true
}
