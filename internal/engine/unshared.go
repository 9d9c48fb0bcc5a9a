package engine

import (
	"sync/atomic"
	"time"
)

// unsharedFor is how long callers of a key do not wait for each other, after a result that could not be shared.
const unsharedFor = 10 * time.Second

// unsharedKeys marks those keys. Each word holds the top of a hash, and the second at which its mark
// ends. A mark that is lost or mistaken costs a wait or a load, no more.
type unsharedKeys [1024]atomic.Uint64

const secondBits = 1<<32 - 1

func (u *unsharedKeys) word(hash uint64) *atomic.Uint64 { return &u[hash%uint64(len(u))] }

func (u *unsharedKeys) add(hash uint64, now time.Duration) {
	u.word(hash).Store(hash&^secondBits | uint64((now+unsharedFor)/time.Second))
}

func (u *unsharedKeys) has(hash uint64, now time.Duration) bool {
	mark := u.word(hash).Load()
	return (mark^hash)&^secondBits == 0 && uint64(now/time.Second) < mark&secondBits
}

func (u *unsharedKeys) remove(hash uint64) {
	if mark := u.word(hash).Load(); (mark^hash)&^secondBits == 0 {
		u.word(hash).CompareAndSwap(mark, 0)
	}
}
