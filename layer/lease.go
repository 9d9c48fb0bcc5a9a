package layer

import (
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
)

// A lease saves other processes a load. No promise rests on it.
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

// A Lease stands for the leases that one load holds. A nil *Lease holds none.
type Lease struct {
	t    *Tiers
	keys []string

	mu      sync.Mutex
	timer   *time.Timer
	parting *backend.Op // what to do to the keys instead of renewing them
	stopped bool
}

// renew keeps the leases at keys alive until they are yielded or stopped.
func (t *Tiers) renew(keys []string) *Lease {
	if len(keys) == 0 {
		return nil
	}
	l := &Lease{t: t, keys: keys}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(renewEvery, l.tick)
	return l
}

// Yield lets other processes go on before the load has ended. With dontWait they all load at
// once; otherwise one of them takes over. It does not block, and any goroutine may call it.
func (l *Lease) Yield(dontWait bool) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.stopped {
		op := parting("", dontWait)
		l.parting, l.stopped = &op, true
		l.timer.Reset(0)
	}
}

func parting(key string, dontWait bool) backend.Op {
	if dontWait {
		return backend.Op{Kind: backend.Set, Key: key, Value: leaseDontWait, TTL: dontWaitTTL}
	}
	return backend.Op{Kind: backend.Delete, Key: key}
}

// stop ends the renewals, and reports whether the leases have been yielded already.
func (l *Lease) stop() (yielded bool) {
	if l == nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if yielded = l.stopped; !yielded {
		l.stopped = true
		l.timer.Stop()
	}
	return yielded
}

func (l *Lease) tick() {
	if !l.t.enter() {
		return
	}
	defer l.t.work.Done()
	op := backend.Op{Kind: backend.Extend, TTL: leaseTTL}
	l.mu.Lock()
	switch {
	case l.parting != nil:
		op, l.parting = *l.parting, nil
	case l.stopped:
		l.mu.Unlock()
		return
	default:
		l.timer.Reset(renewEvery)
	}
	l.mu.Unlock()
	if l.t.breaker.state.Load() == down {
		return
	}
	ops := make([]backend.Op, len(l.keys))
	for i, key := range l.keys {
		ops[i] = op
		ops[i].Key = key
	}
	_ = l.t.call(l.t.stopping, ops, l.t.cfg.Timeout) // a lease that lapses costs one more load
}
