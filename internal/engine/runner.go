package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/lamina/lamina/internal/instance"
)

// A runner says where a loader runs, and under which limits.
type runner[K comparable, V any] interface {
	// Start has the batch filled.
	Start(b *batch[K, V])
	// Load calls the batch's loader, frees its turn, and commits the results.
	Load(b *batch[K, V])
	// Overrun ends the wait for a load that has taken LoadTimeout, or whose cache is closing. The loader may still run.
	Overrun(b *batch[K, V])
	// Call calls the loader of a batch without flights, on this goroutine.
	Call(ctx context.Context, b *batch[K, V]) []loaded[V]
	// Limit returns the context of a wait or a load that the runner may limit to LoadTimeout.
	Limit(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc)
	// WaitsFrom returns from when a wait for leases counts, for a call that began at start.
	WaitsFrom(start, now time.Duration) time.Duration
	// Patience returns how long a caller waits for a flight, or 0, and whether it then loads alone or takes a stand-in.
	Patience(p *instance.Policy) (_ time.Duration, thenAlone bool)
}

// Overrun implements instance.Overrunner.
func (b *batch[K, V]) Overrun() { b.runner.Overrun(b) }

func runnerFor[K comparable, V any](req *Request[K, V]) runner[K, V] {
	if req.Inline {
		return inline[K, V]{}
	}
	return detached[K, V]{}
}

// inline runs a handler as if there were no cache: on its caller's goroutine and under its context, so that it
// can stream to the caller. A panic frees the waiters and goes on up the stack.
type inline[K comparable, V any] struct{}

func (inline[K, V]) Start(b *batch[K, V]) {
	b.tripCtx = context.WithoutCancel(b.ctx)
	b.fill()
}

func (r inline[K, V]) Load(b *batch[K, V]) {
	var results []loaded[V]
	defer func() {
		b.load.FreeTurn()
		b.commit(results)
	}()
	b.timeout.Start(b.ctx, &b.t.Entity, b)
	defer b.timeout.Stop()
	results = r.Call(b.ctx, b)
}

func (inline[K, V]) Overrun(b *batch[K, V]) { b.load.Yield() }

func (inline[K, V]) Call(ctx context.Context, b *batch[K, V]) []loaded[V] {
	results := b.invoke(ctx)
	if len(b.flights) > 0 && b.load.Storable() { // the caller has it already, so only others need it encoded
		b.t.recodeAll(results)
	}
	return results
}

func (inline[K, V]) Limit(ctx context.Context, _ time.Duration) (context.Context, context.CancelFunc) {
	return ctx, func() {}
}

func (inline[K, V]) WaitsFrom(start, _ time.Duration) time.Duration { return start }

func (inline[K, V]) Patience(p *instance.Policy) (time.Duration, bool) { return p.LoadTimeout, true }

// detached runs a loader apart from its caller, whose cancellation then fails nobody else. The loader
// gets LoadTimeout, and its panic becomes an error.
type detached[K comparable, V any] struct{}

var errGoexit = errors.New("the loader ended its goroutine without returning")

func (detached[K, V]) Start(b *batch[K, V]) {
	b.ctx = b.detached()
	b.tripCtx = b.ctx
	b.endsWork = true
	if !b.t.Core.Spawn(b.fillOnNewStack) {
		b.endsWork = false
		b.close()
	}
}

func (b *batch[K, V]) fillOnNewStack() {
	growStack(b == nil)
	b.fill()
}

// growStack makes a new goroutine's stack as large as a fill needs, at once and while there is little to copy.
// Left to itself it would grow three times, which took a quarter of a miss's time.
//
//go:noinline
func growStack(never bool) byte {
	if never {
		var frame [10 << 10]byte
		return frame[rand.N(len(frame))]
	}
	return 0
}

// Load runs the loader on this goroutine. If that overruns or the cache is closed, another goroutine
// commits the failure, so that the flights end on time whatever the loader does.
func (r detached[K, V]) Load(b *batch[K, V]) {
	t := b.t
	b.timeout.Start(b.ctx, &t.Entity, b)
	var results []loaded[V]
	defer func() {
		b.load.FreeTurn() // only now: a loader that overruns still weighs on the source
		switch {
		case !b.timeout.Stop():
		case results == nil:
			b.commit(b.failAll(t.Wrap(errGoexit)))
		default:
			b.refuseChangedIDs(results)
			b.commit(results)
		}
	}()
	results = r.Call(&b.timeout, b)
}

func (detached[K, V]) Overrun(b *batch[K, V]) {
	err := fmt.Errorf("the load took longer than LoadTimeout, %v: %w", b.t.LoadTimeout, context.DeadlineExceeded)
	if b.t.Core.Closed() {
		b.commit(nil)
	} else {
		b.commit(b.failAll(b.t.Wrap(err)))
	}
}

func (detached[K, V]) Call(ctx context.Context, b *batch[K, V]) (results []loaded[V]) {
	err := b.t.Protect("the loader", func() error {
		results = b.invoke(ctx)
		return nil
	})
	if err != nil {
		return b.failAll(b.t.Wrap(err))
	}
	misuse := b.load.Err()
	for i := range results {
		if r := &results[i]; misuse != nil && r.err == nil {
			*r = loaded[V]{err: misuse}
		}
	}
	b.t.recodeAll(results)
	return results
}

func (detached[K, V]) Limit(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, timeout)
}

func (detached[K, V]) WaitsFrom(_, now time.Duration) time.Duration { return now }

func (detached[K, V]) Patience(p *instance.Policy) (time.Duration, bool) { return p.SoftTimeout, false }

var errIDChanged = errors.New("what the id points to changed during its load, and cannot be copied")

// refuseChangedIDs fails the results of flights whose ids the caller has changed since it left.
func (b *batch[K, V]) refuseChangedIDs(results []loaded[V]) {
	for i, f := range b.flights {
		var now identity[K]
		if f.sharesID && results[i].err == nil &&
			(b.t.identify(&now, f.id, b.variant.Hash) != nil || now.text != f.who.text) {
			results[i] = loaded[V]{err: b.t.Wrap(errIDChanged)}
		}
	}
}
