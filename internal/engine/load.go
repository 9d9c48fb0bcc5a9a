package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/lamina/lamina/layer"
)

// A Load is a load in progress, as a middleware's LoadFunc sees it.
// Any goroutine may call its methods.
type Load[V any] struct {
	frame      *frame
	background bool
	miss       Miss
	standIn    bool
	previous   *layer.Entry
	value      V // previous's
	wide       []string
	freeTurn   func()
	release    func(advice) // nil if the waiters cannot be woken early
}

// Background reports whether this is a refresh that no caller waits for.
func (l *Load[V]) Background() bool { return l.background }

// Miss says why the load is needed.
func (l *Load[V]) Miss() Miss { return l.miss }

// Previous returns the entry that was too old to serve, if it has not been invalidated.
// It must not be modified.
func (l *Load[V]) Previous() (V, bool) { return l.value, l.previous != nil }

// Reuse says that the result is built from Previous, and so rests on all that that rests on.
func (l *Load[V]) Reuse() {
	l.frame.update(func() { l.frame.entity.core.tiers.Reuse(&l.frame.deps, l.previous) })
}

// HasStandIn reports whether an old entry is likely to be served if the load returns an error.
// It is checked again then, so the error may still come back.
func (l *Load[V]) HasStandIn() bool { return l.standIn }

// TTL returns what cache.SetTTL has set, if it was called.
func (l *Load[V]) TTL() (ttl time.Duration, ok bool) {
	l.frame.update(func() { ttl, ok = l.frame.ttl, l.frame.ttl > 0 })
	return ttl, ok
}

// SetLife makes the result expire after fresh, which may be negative, and keeps it for spare
// beyond that. It outranks the table's policy and cache.SetTTL, but not an inherited deadline.
func (l *Load[V]) SetLife(fresh, spare time.Duration) {
	l.frame.update(func() {
		l.frame.life = &life{min(max(fresh, -maxDuration), maxDuration), min(max(spare, 0), maxDuration)}
	})
}

// Storable reports whether nothing so far keeps the result to its own caller.
func (l *Load[V]) Storable() (ok bool) {
	l.frame.update(func() { ok = l.frame.private == 0 })
	return ok
}

// NotStored returns what is known so far to keep the result from being stored, or 0.
func (l *Load[V]) NotStored() (cause NotStored) {
	l.frame.update(func() {
		switch unverified, tooMany := l.frame.deps.Doubts(l.wide); {
		case l.frame.private != 0:
			cause = l.frame.private
		case tooMany:
			cause = TooManyDependencies
		case unverified:
			cause = Unverified
		}
	})
	return cause
}

// DoNotStore keeps the result to its own caller. In an inline load it frees the waiters at once,
// in every process, and for a while later callers of the key do not wait for each other.
// cause is NoStore or TooLarge.
func (l *Load[V]) DoNotStore(cause NotStored) {
	l.frame.keepPrivate(cause)
	if l.release != nil {
		l.release(alone)
	}
}

// Yield lets a waiter take over from an inline load that has become slow. The result may still be stored.
func (l *Load[V]) Yield() {
	if l.release != nil {
		l.release(retry)
	}
}

// Outlast frees the waiters as DoNotStore does, for an inline load that may never end. The result
// may still be stored.
func (l *Load[V]) Outlast() {
	if l.release != nil {
		l.release(alone)
	}
}

// FreeTurn ends an inline load's turn under MaxConcurrentLoads, for one that goes on as a stream.
func (l *Load[V]) FreeTurn() {
	if l.freeTurn != nil {
		l.freeTurn()
	}
}

// A loaded is what a loader gave for one id.
type loaded[V any] struct {
	value   V // decoded from payload
	payload []byte
	err     error
	cause   NotStored
}

// load runs the loader once for all the flights, and finishes them.
func (b *batch[K, V]) load(ctx context.Context, parts []*part[K, V], turn turn) {
	t := b.t
	var flights []*flight[K, V]
	var lease *layer.Lease
	for _, p := range parts {
		flights = append(flights, p.flights...)
		lease = p.s.Begin(slotsOf(p.flights))
	}
	ids, hashes := make([]K, len(flights)), make([]uint64, len(flights))
	for i, f := range flights {
		ids[i], hashes[i] = f.id, f.hash
	}
	fr := newFrame(&t.entity, b.env.load(), hashes, b.check)
	fr.flight = &flights[0].node
	for _, f := range flights {
		f.frame.Store(fr)
	}
	l := b.handle(fr, flights[0], lease)

	var results []loaded[V]
	defer func() { b.commit(ctx, parts, fr, results) }() // with no results after an inline panic
	defer turn.free()
	switch {
	case errors.Is(turn.err, layer.ErrClosed):
		return
	case turn.err != nil:
		results = failAll[V](len(ids), turn.err)
	case b.req.Inline:
		overdue := time.AfterFunc(t.def.LoadTimeout, l.Yield)
		defer overdue.Stop()
		l.freeTurn = turn.free
		results = b.invoke(b.ctx, ids, l)
	default:
		results = b.supervise(ctx, ids, l)
	}
	for i := range results {
		if f := flights[i]; !f.ownsID && f.text != "" {
			if again := (want[K, V]{identity: identity[K]{id: f.id}}); b.identify(&again) != nil || again.text != f.text {
				results[i] = loaded[V]{err: t.wrap(errIDChanged)}
			}
		}
	}
	if !b.req.Inline {
		return
	}
	if deadline, ok := b.ctx.Deadline(); results[0].err != nil && (b.ctx.Err() != nil || ok && !time.Now().Before(deadline)) {
		fr.update(func() { fr.abandoned = true }) // the error is this caller's, not the key's
	}
}

// handle returns the loader's view of a load, of which f is the only flight if the loader looks.
func (b *batch[K, V]) handle(fr *frame, f *flight[K, V], lease *layer.Lease) *Load[V] {
	l := &Load[V]{frame: fr, wide: b.variant.wide, background: b.background, miss: f.miss}
	if b.req.Load == nil {
		return l
	}
	stale := f.stale.Load()
	l.standIn = b.canStandIn(stale)
	if f.previous && !stale.Content.absent {
		l.previous, l.value = &stale.Entry, stale.Content.value
	}
	if b.req.Inline || b.background {
		l.release = func(a advice) {
			if a == alone {
				b.t.core.passes.add(f.hash, b.t.core.tiers.Now())
			}
			f.wake(a)
			lease.Yield(a == alone)
		}
	}
	return l
}

// supervise runs the loader on a goroutine of its own, and returns by the load timeout whatever it does.
func (b *batch[K, V]) supervise(ctx context.Context, ids []K, l *Load[V]) []loaded[V] {
	t := b.t
	ctx, cancel := context.WithTimeout(ctx, t.def.LoadTimeout)
	defer cancel()

	done := make(chan []loaded[V], 1)
	t.core.loaders.Go(func() {
		var results []loaded[V]
		err := errGoexit
		defer func() {
			if err != nil {
				results = failAll[V](len(ids), t.wrap(err))
			}
			done <- results
		}()
		err = t.guard("the loader", func() error { results = b.invoke(ctx, ids, l); return nil })
	})
	select {
	case results := <-done:
		return results
	case <-ctx.Done():
		return failAll[V](len(ids), t.wrap(fmt.Errorf("the load took longer than LoadTimeout, %v: %w", t.def.LoadTimeout, ctx.Err())))
	case <-t.core.closing:
		return nil
	}
}

var (
	errGoexit    = errors.New("the loader ended its goroutine without returning")
	errIDChanged = errors.New("what the id points to changed during its load, and cannot be copied")
)

func failAll[V any](n int, err error) []loaded[V] {
	results := make([]loaded[V], n)
	for i := range results {
		results[i].err = err
	}
	return results
}

// A turn is a place among the loads that MaxConcurrentLoads allows.
type turn struct {
	free func() // may be called more than once
	err  error  // there is no turn
}

// takeTurn waits for a turn. A load nested in one of the same entity runs in that one's turn:
// it could otherwise wait for it for ever.
func (b *batch[K, V]) takeTurn(ctx context.Context) turn {
	t, none := b.t, func() {}
	if t.slots == nil || b.env.load().within(&t.entity) {
		return turn{free: none}
	}
	cancel := none
	if b.req.Inline {
		ctx = b.ctx
	} else {
		ctx, cancel = context.WithTimeout(ctx, t.def.LoadTimeout)
	}
	defer cancel()
	select {
	case t.slots <- struct{}{}:
		return turn{free: sync.OnceFunc(func() { <-t.slots })}
	case <-ctx.Done():
		return turn{none, t.wrap(fmt.Errorf("waiting for a turn under MaxConcurrentLoads: %w", ctx.Err()))}
	case <-t.core.closing:
		return turn{none, layer.ErrClosed}
	}
}

// pick sets each id's result from what LoadMany returned, which may spell an id in another way.
func (t *Table[K, V]) pick(results []loaded[V], ids []K, values map[K]V) {
	var byText map[string]V
	for i, id := range ids {
		value, found := values[id]
		if !found {
			if byText == nil {
				byText = make(map[string]V, len(values))
				for id, value := range values {
					if text, err := t.ids.Append(nil, t.normalize(id)); err == nil {
						byText[string(text)] = value
					}
				}
			}
			if text, err := t.ids.Append(nil, id); err == nil {
				value, found = byText[string(text)]
			}
		}
		if results[i].value = value; !found {
			results[i].err = ErrNotFound
		}
	}
}

// guard turns a panic in the application's code into an error, and logs its stack.
func (e *entity) guard(what string, f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("%s panicked: %v", what, p)
			e.core.log.Error("cache: "+what+" panicked", "entity", e.keys.Entity, "stack", string(debug.Stack()))
		}
	}()
	return f()
}

// invoke calls the loader, in the load's frame and span, and encodes what it returns.
func (c *call[K, V]) invoke(ctx context.Context, ids []K, l *Load[V]) []loaded[V] {
	t := c.t
	ctx, end := t.meter.startLoad(l.frame.enter(ctx, c.env), len(ids))
	failed := true
	defer func() { end(failed) }()

	results := make([]loaded[V], len(ids))
	switch {
	case c.req.Load != nil:
		results[0].value, results[0].err = c.req.Load(ctx, ids[0], l)
	case t.def.Load != nil && (len(ids) == 1 && c.one[0] != nil || t.def.LoadMany == nil):
		results[0].value, results[0].err = t.def.Load(ctx, ids[0])
	case t.def.LoadMany != nil:
		values, err := t.def.LoadMany(ctx, append([]K(nil), ids...))
		if err != nil {
			results = failAll[V](len(ids), err)
		} else {
			t.pick(results, ids, values)
		}
		if len(ids) > 1 && errors.Is(err, ErrNotFound) {
			// That cannot mean all of them: it must not be cached as their absence.
			results = failAll[V](len(ids), t.wrap(fmt.Errorf("LoadMany failed with %q; it should leave an absent id out of its map", err.Error())))
		}
	default:
		results[0].err = t.wrap(errNoLoader)
	}
	failed = results[0].err != nil && !errors.Is(results[0].err, ErrNotFound)

	// A handler's result has gone to its caller already, so one that goes nowhere else needs no encoding.
	if c.req.Inline && !l.Storable() {
		return results
	}
	for i := range results {
		if r := &results[i]; r.err == nil {
			*r = t.recode(r.value)
		}
	}
	return results
}

// recode encodes v and decodes it again. Serving that, in place of v, makes a miss equal a hit,
// and leaves the loader no hold on what is cached.
func (t *Table[K, V]) recode(v V) (r loaded[V]) {
	err := t.guard("the codec", func() (err error) {
		if r.payload, err = t.def.Coder.Append(make([]byte, 0, 256), v); err == nil {
			r.value, err = t.def.Coder.Decode(r.payload)
		}
		return err
	})
	if err != nil {
		return loaded[V]{err: t.wrap(err)}
	}
	return r
}
