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

// A renewer keeps leases alive from a timer. A nil *renewer has none.
type renewer struct {
	link *remote.Link
	keys []string

	mu      sync.Mutex // guards what follows
	timer   *time.Timer
	next    *backend.Op // what the timer does to each key when it next fires; nil for nothing
	stopped bool
}

var renewal = backend.Op{Kind: backend.Extend, TTL: leaseTTL}

// keepLeases renews the leases at keys until yield or stop.
func (t *Tiers) keepLeases(keys []string) *renewer {
	if len(keys) == 0 {
		return nil
	}
	r := &renewer{link: t.Link, keys: keys, next: &renewal}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timer = time.AfterFunc(renewEvery, r.fire)
	return r
}

// yield ends the leases in the background.
func (r *renewer) yield(dontWait bool) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.stopped {
		r.next = new(endLease("", dontWait))
		r.stopped = true
		r.timer.Reset(0)
	}
}

// stop ends the renewals, and reports whether the leases have been yielded already.
func (r *renewer) stop() (yielded bool) {
	if r == nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	yielded = r.stopped
	if !yielded {
		r.next, r.stopped = nil, true
		r.timer.Stop()
	}
	return yielded
}

func (r *renewer) fire() {
	r.mu.Lock()
	op := r.next
	if r.stopped {
		r.next = nil
	} else {
		r.timer.Reset(renewEvery)
	}
	r.mu.Unlock()
	if op == nil {
		return
	}
	ops := make([]backend.Op, len(r.keys))
	for i, key := range r.keys {
		ops[i] = *op
		ops[i].Key = key
	}
	r.link.SendAside(ops) // a lease that lapses costs one more load
}
