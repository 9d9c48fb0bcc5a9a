package layer

import (
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/layer/remote"
)

// A lease is a backend key that asks other processes to wait for this one's load. It only saves
// loads: no promise about values rests on it.
const (
	leaseTTL    = 3 * time.Second // how long a dead holder delays the others
	renewEvery  = time.Second
	dontWaitTTL = 2 * time.Second
)

// What a lease holds.
var (
	leaseHeld     = []byte("held")
	leaseDontWait = []byte("pass") // the last result could not be stored, so waiting would gain nothing
)

// endLease returns the operation that ends a lease. With dontWait, the processes that wait for it
// all load at once. Otherwise they find the entry, or one of them takes over.
func endLease(key string, dontWait bool) backend.Op {
	if dontWait {
		return backend.Op{Kind: backend.Set, Key: key, Value: leaseDontWait, TTL: dontWaitTTL}
	}
	return backend.Op{Kind: backend.Delete, Key: key}
}

// giveUp ends leases in the background.
func (t *Tiers) giveUp(leases []string, dontWait bool) {
	if len(leases) == 0 {
		return
	}
	ops := make([]backend.Op, len(leases))
	for i, key := range leases {
		ops[i] = endLease(key, dontWait)
	}
	go t.Link.SendAside(ops)
}

// A renewer keeps the leases of all running fills alive, from one timer. Most fills end before it fires.
type renewer struct {
	link *remote.Link

	mu      sync.Mutex    // guards what follows
	fills   map[*Fill]int // how often the timer has fired during each
	ticking bool
}

// start renews f's leases until stop.
func (r *renewer) start(f *Fill) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fills[f] = 0
	if !r.ticking {
		r.ticking = true
		time.AfterFunc(renewEvery/2, r.tick)
	}
}

// stop reports whether f's leases were being renewed until now.
func (r *renewer) stop(f *Fill) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, renewing := r.fills[f]
	delete(r.fills, f)
	return renewing
}

// tick renews each fill's leases at every second firing.
func (r *renewer) tick() {
	var ops []backend.Op
	r.mu.Lock()
	for f := range r.fills {
		r.fills[f]++
		if r.fills[f]%2 != 0 {
			continue
		}
		for _, key := range f.leases {
			ops = append(ops, backend.Op{Kind: backend.Extend, Key: key, TTL: leaseTTL})
		}
	}
	r.ticking = len(r.fills) > 0
	if r.ticking {
		time.AfterFunc(renewEvery/2, r.tick)
	}
	r.mu.Unlock()
	r.link.SendAside(ops) // a lease that lapses costs one more load
}
