package engine

import (
	"cmp"
	"sync/atomic"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/local"
)

// A Load is a load in progress, as a middleware's LoadFunc sees it. Any goroutine may call its methods.
type Load[V any] struct {
	instance.Run
	turn    atomic.Pointer[instance.Tokens] // nil unless it holds one under MaxConcurrentLoads
	called  atomic.Bool                     // the loader has been
	answer  atomic.Bool                     // see ErrorIsAnswer
	waiters interface{ release(next) }      // nil unless they can be released before the load ends

	background, standIn, shadowed bool
	miss                          Miss
	notStored                     metrics.Reason // what is known at its start to keep the result from being stored

	previous *local.Entry
	value    *V                // previous's
	premises *ambient.Premises // previous's
}

// describeLoad tells the loader what it may ask about f, which is its only flight if it asks.
func (b *batch[K, V]) describeLoad(f *flight[K, V]) {
	if b.req.Load == nil {
		return
	}
	l, stale := &b.load, f.stale.Load()
	l.miss, l.standIn, l.shadowed = f.miss, b.canStandIn(stale), f.shadowed != nil
	if f.staleValid && !stale.Absent {
		l.previous, l.value, l.premises = &stale.Entry, &stale.Content.value, stale.Content.premises
	}
	if b.req.Inline || b.purpose == refreshing { // otherwise the leader is one of the waiters
		l.waiters = f
	}
}

// Background reports whether this is a refresh that no caller waits for.
func (l *Load[V]) Background() bool { return l.background }

// Shadowed reports whether the read would have been a hit, but for shadow mode.
func (l *Load[V]) Shadowed() bool { return l.shadowed }

// Miss says why the load is needed.
func (l *Load[V]) Miss() Miss { return l.miss }

// Previous returns the entry that was too old to serve, if it has not been invalidated. It must not be modified.
func (l *Load[V]) Previous() (v V, ok bool) {
	if l.previous == nil {
		return v, false
	}
	return *l.value, true
}

// Reuse says that the result is built from Previous, and so rests on all that that rests on.
func (l *Load[V]) Reuse() { l.BuildOn(&l.previous.Basis, l.premises) }

// HasStandIn reports whether an old entry is likely to be served if the load returns an error.
// It is checked again then, so the error may still come back.
func (l *Load[V]) HasStandIn() bool { return l.standIn }

// ErrorIsAnswer says that the error which the load returns is what the source has to say, and no failure.
// It then counts as an absence: no old entry stands in for it, and the old entry goes.
func (l *Load[V]) ErrorIsAnswer() { l.answer.Store(true) }

// NotStored returns what is known so far to keep the result out of the backend, or 0.
func (l *Load[V]) NotStored() metrics.Reason { return cmp.Or(l.Obstacle(), l.notStored) }

// DoNotStore keeps the result to its own caller. In an inline load it also calls StopWaiters.
func (l *Load[V]) DoNotStore(why metrics.Reason) {
	l.KeepPrivate(why)
	l.StopWaiters()
}

// Refuse is DoNotStore for a middleware's guard. It also logs once what that saw, which is a name and never a value.
func (l *Load[V]) Refuse(why metrics.Reason, saw, remedy string) {
	l.Guard(why, saw, remedy)
	l.StopWaiters()
}

// PassThrough is DoNotStore for a result that is no entry at all, such as an upstream's response
// without caching headers. The load around this one, if any, may still be stored.
func (l *Load[V]) PassThrough() {
	l.KeepFromParent()
	l.DoNotStore(metrics.NoStore)
}

// Yield lets a waiter take over from an inline load that has become slow. The result may still be stored.
func (l *Load[V]) Yield() {
	if l.waiters != nil {
		l.waiters.release(tryAgain)
	}
}

// StopWaiters has those that wait for an inline load, in every process, load for themselves at once. For a while,
// later callers of the key do not wait for each other either. The result may still be stored.
func (l *Load[V]) StopWaiters() {
	if l.waiters != nil {
		l.waiters.release(loadAlone)
	}
}

// FreeTurn ends the load's turn under MaxConcurrentLoads, as for one that goes on as a stream.
func (l *Load[V]) FreeTurn() {
	if turns := l.turn.Swap(nil); turns != nil {
		turns.Return()
	}
}
