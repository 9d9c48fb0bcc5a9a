package sqlite

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	gatePause = time.Millisecond
	// A write that has waited for gatePatience holds up new transactions for gateHold, so that the others can end.
	gatePatience = time.Second
	gateHold     = 50 * time.Millisecond
)

// A Gate keeps the watcher's writes out of the service's transactions. A transaction that reads and then writes fails
// at once, whatever its busy timeout, if another connection has written in between.
//
// It is a [sync.Locker] for the transactions, any number of which may hold it.
type Gate struct {
	mu        sync.RWMutex // a write never waits in Lock, which would hold up transactions behind a long one
	heldUntil atomic.Int64
}

// Lock comes before a transaction begins.
func (g *Gate) Lock() {
	for time.Now().UnixNano() < g.heldUntil.Load() {
		time.Sleep(gatePause)
	}
	g.mu.RLock()
}

// Unlock comes when it has ended.
func (g *Gate) Unlock() { g.mu.RUnlock() }

// between runs write while no transaction is open.
func (g *Gate) between(ctx context.Context, write func() error) error {
	for since := time.Now(); !g.mu.TryLock(); time.Sleep(gatePause) {
		if ctx.Err() != nil {
			return fmt.Errorf("%w, while the service had a transaction open", ctx.Err())
		}
		if time.Since(since) > gatePatience {
			since = time.Now()
			g.heldUntil.Store(since.Add(gateHold).UnixNano())
		}
	}
	defer g.mu.Unlock()
	g.heldUntil.Store(0)
	return write()
}
