package cache_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/lamina/lamina/backend"
)

// A wire lies between an instance and its backend. It counts round trips, and can hold or fail
// them and hold pushes.
type wire struct {
	t     *testing.T
	inner backend.Pusher
	trips atomic.Int64

	mu       sync.Mutex
	traps    []*trap
	listener backend.Listener
	holding  bool
	held     []string
}

// A trap takes over the next round trip that has a matching operation.
type trap struct {
	match opMatch
	run   func(context.Context, []backend.Op)
}

type opMatch func(backend.Op) bool

// opOn matches operations of one kind on keys that contain part.
func opOn(kind backend.Kind, part string) opMatch {
	return func(op backend.Op) bool { return op.Kind == kind && strings.Contains(op.Key, part) }
}

func keyIs(key string) opMatch { return func(op backend.Op) bool { return op.Key == key } }

var (
	entryRead  = opOn(backend.Get, ":item:v")
	entryWrite = opOn(backend.Set, ":item:v")
)

func (w *wire) trap(match opMatch, run func(context.Context, []backend.Op)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.traps = append(w.traps, &trap{match, run})
}

// holdRequest stops a round trip before the backend sees it.
func (w *wire) holdRequest(match opMatch) *gate {
	g := newGate(w.t)
	w.trap(match, func(ctx context.Context, ops []backend.Op) { g.pass(ctx); w.inner.Do(ctx, ops) })
	return g
}

// holdReply stops a round trip after the backend has run it.
func (w *wire) holdReply(match opMatch) *gate {
	g := newGate(w.t)
	w.trap(match, func(ctx context.Context, ops []backend.Op) { w.inner.Do(ctx, ops); g.pass(ctx) })
	return g
}

// holdOps lets the rest of a round trip overtake its matching operations, as a cluster may.
func (w *wire) holdOps(match opMatch) *gate {
	g := newGate(w.t)
	w.trap(match, func(ctx context.Context, ops []backend.Op) {
		w.runSome(ctx, ops, func(op backend.Op) bool { return !match(op) })
		g.pass(ctx)
		w.runSome(ctx, ops, match)
	})
	return g
}

// failOps fails the matching operations of one round trip, and runs the rest.
func (w *wire) failOps(match opMatch, err error) {
	w.trap(match, func(ctx context.Context, ops []backend.Op) {
		w.runSome(ctx, ops, func(op backend.Op) bool { return !match(op) })
		for i := range ops {
			if match(ops[i]) {
				ops[i].Err = err
			}
		}
	})
}

func (w *wire) runSome(ctx context.Context, ops []backend.Op, match opMatch) {
	some := slices.DeleteFunc(slices.Clone(ops), func(op backend.Op) bool { return !match(op) })
	w.inner.Do(ctx, some)
	for i := range ops {
		if match(ops[i]) {
			ops[i], some = some[0], some[1:]
		}
	}
}

// holdPushes keeps pushes from the instance until hear.
func (w *wire) holdPushes() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holding = true
}

// hear returns when the instance has had the push for every change so far.
func (w *wire) hear() {
	if w == nil {
		return
	}
	w.t.Helper()
	noErr(w.t, w.inner.Ping(w.t.Context()))
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range w.held {
		w.listener.Changed(key)
	}
	w.holding, w.held = false, nil
}

func (w *wire) wantTrips(want int, f func()) {
	w.t.Helper()
	before := w.trips.Load()
	f()
	wantEqual(w.t, "round trips", int(w.trips.Load()-before), want)
}

// A wireBackend is the side of a wire that the cache and the real backend see.
type wireBackend struct{ w *wire }

func (b wireBackend) Do(ctx context.Context, ops []backend.Op) {
	w, run := b.w, b.w.inner.Do
	if !slices.ContainsFunc(ops, opOn(backend.Extend, ":lease:")) { // renewals depend on the machine's speed
		w.trips.Add(1)
	}
	w.mu.Lock()
	if i := slices.IndexFunc(w.traps, func(tr *trap) bool { return slices.ContainsFunc(ops, tr.match) }); i >= 0 {
		run = w.traps[i].run
		w.traps = slices.Delete(w.traps, i, i+1)
	}
	w.mu.Unlock()
	run(ctx, ops)
}

func (b wireBackend) Ping(ctx context.Context) error { return b.w.inner.Ping(ctx) }
func (b wireBackend) Close() error                   { return b.w.inner.Close() }
func (b wireBackend) Lost()                          { b.w.listener.Lost() }

func (b wireBackend) Listen(l backend.Listener) {
	b.w.listener = l
	b.w.inner.Listen(b)
}

func (b wireBackend) Changed(key string) {
	b.w.mu.Lock()
	defer b.w.mu.Unlock()
	if b.w.holding {
		b.w.held = append(b.w.held, key)
	} else {
		b.w.listener.Changed(key)
	}
}
