package engine

import (
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/generation"
)

// A Load is a load in progress, as a middleware's LoadFunc sees it.
// Any goroutine may call its methods.
type Load[V any] struct {
	active     *activeLoad
	background bool
	miss       Miss
	standIn    bool
	shadowed   bool
	foreseen   metrics.Reason // what the claim knew would keep the result from being stored
	previous   *generation.Basis
	value      V               // previous's
	absent     *ambient.Absent // previous's
	freeTurn   func()
	release    func(next) // wakes the waiters and gives up the lease before the load has ended
}

func newLoad[V any](active *activeLoad) *Load[V] {
	return &Load[V]{active: active, freeTurn: noTurn, release: noWaiters}
}

func noTurn()        {}
func noWaiters(next) {}

// handle returns the loader's view of a load, of which f is the only flight if the loader looks.
func (b *batch[K, V]) handle(active *activeLoad, f *flight[K, V], turn turn) *Load[V] {
	l := newLoad[V](active)
	if l.background, l.miss = b.background, f.missCause; b.req.Load == nil {
		return l
	}
	stale, fill := f.stale.Load(), f.fill.Load()
	l.standIn, l.foreseen, l.shadowed = b.canStandIn(stale), fill.NotStoredSoFar(f.record), f.shadowed != nil
	if f.staleOK && !stale.Absent {
		l.previous, l.value = &stale.Basis, stale.Content.value
		l.absent = stale.Content.absent
	}
	if b.req.Inline {
		l.freeTurn = turn.free
	}
	if hash := f.who.hash; b.req.Inline || b.background {
		l.release = func(n next) {
			if n == loadAlone {
				b.t.core.unshared.add(hash, b.t.core.Mirror.Now()+unsharedFor)
			}
			f.wake(n)
			fill.Yield(n == loadAlone)
		}
	}
	return l
}

// Background reports whether this is a refresh that no caller waits for.
func (l *Load[V]) Background() bool { return l.background }

// Bypassed reports whether the load runs under cache.Bypass or Defer.
func (l *Load[V]) Bypassed() bool { return l.active.bypassed }

// Shadowed reports whether the read would have been a hit, but for shadow mode.
func (l *Load[V]) Shadowed() bool { return l.shadowed }

// Miss says why the load is needed.
func (l *Load[V]) Miss() Miss { return l.miss }

// Previous returns the entry that was too old to serve, if it has not been invalidated.
// It must not be modified.
func (l *Load[V]) Previous() (V, bool) { return l.value, l.previous != nil }

// Reuse says that the result is built from Previous, and so rests on all that that rests on.
func (l *Load[V]) Reuse() {
	l.active.update(func() { l.active.collector.Reuse(l.previous) })
	for _, k := range l.absent.Keys() {
		l.active.noteAbsent(k)
	}
}

// HasStandIn reports whether an old entry is likely to be served if the load returns an error.
// It is checked again then, so the error may still come back.
func (l *Load[V]) HasStandIn() bool { return l.standIn }

// TTL returns what cache.SetTTL has set, if it was called.
func (l *Load[V]) TTL() (ttl time.Duration, ok bool) {
	l.active.update(func() { ttl = l.active.ttl })
	return ttl, ttl > 0
}

// SetLife makes the result expire after fresh, which may be negative, and keeps it for spare
// beyond that. It outranks the table's policy and cache.SetTTL, but not an inherited deadline.
func (l *Load[V]) SetLife(fresh, spare time.Duration) {
	l.active.update(func() {
		l.active.life = &life{min(max(fresh, -maxDuration), maxDuration), min(max(spare, 0), maxDuration)}
	})
}

// Storable reports whether nothing so far keeps the result to its own caller.
func (l *Load[V]) Storable() (ok bool) {
	l.active.update(func() { ok = l.active.private == 0 })
	return ok
}

// NotStored returns what is known so far to keep the result out of the backend, or 0.
func (l *Load[V]) NotStored() (cause metrics.Reason) {
	l.active.update(func() {
		switch summary := l.active.collector.Summary(); {
		case l.active.private != 0:
			cause = l.active.private
		case summary.TooMany:
			cause = metrics.TooManyDependencies
		case summary.Unverified:
			cause = metrics.Unverified
		default:
			cause = l.foreseen
		}
	})
	return cause
}

// DoNotStore keeps the result to its own caller. In an inline load it frees the waiters at once,
// in every process, and for a while later callers of the key do not wait for each other.
func (l *Load[V]) DoNotStore(cause metrics.Reason) {
	l.active.keepPrivate(cause)
	l.release(loadAlone)
}

// PassThrough is DoNotStore for a result that is no entry at all, such as an upstream's response
// without caching headers. The load around this one, if any, may still be stored.
func (l *Load[V]) PassThrough() {
	l.active.update(func() { l.active.passThrough = true })
	l.DoNotStore(metrics.NoStore)
}

// Yield lets a waiter take over from an inline load that has become slow. The result may still be stored.
func (l *Load[V]) Yield() { l.release(tryAgain) }

// Outlast frees the waiters as DoNotStore does, for an inline load that may never end. The result
// may still be stored.
func (l *Load[V]) Outlast() { l.release(loadAlone) }

// FreeTurn ends an inline load's turn under MaxConcurrentLoads, for one that goes on as a stream.
func (l *Load[V]) FreeTurn() { l.freeTurn() }
