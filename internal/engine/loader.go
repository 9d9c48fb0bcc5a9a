package engine

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/remote"
)

var (
	errNoLoader = errors.New("it has no loader; set Spec.Load or Spec.LoadMany, or call GetOrLoad")
	errGoexit   = errors.New("the loader ended its goroutine without returning")
)

// A loaded is what a loader gave for one id.
type loaded[V any] struct {
	value   V // decoded from payload
	payload []byte
	err     error
	private metrics.Reason // if not 0, the codec cannot keep value, which is the loader's own
}

func failAll[V any](n int, err error) []loaded[V] {
	results := make([]loaded[V], n)
	for i := range results {
		results[i].err = err
	}
	return results
}

// load runs the loader once for the flights of all the chunks, commits the results, and finishes the flights.
func (b *batch[K, V]) load(ctx context.Context, chunks []chunk[K, V], turn turn) {
	var ids []K
	var hashes []uint64
	for _, ch := range chunks {
		for _, f := range ch.flights {
			ids, hashes = append(ids, f.id), append(hashes, f.who.hash)
		}
	}
	first, active := chunks[0].flights[0], b.newActiveLoad(hashes)
	active.flight = &first.flightState
	active.notAdmitted = len(ids) == 1 && first.record.Treatment().NotAdmitted
	for _, ch := range chunks {
		fill := ch.session.Begin(recordsOf(ch.flights))
		for i, f := range ch.flights {
			f.indexInFill = i
			f.fill.Store(fill)
			f.load.Store(active)
		}
	}

	var results []loaded[V]
	defer func() { // also when an inline load panics
		if b.returned == nil {
			turn.free()
		}
		b.commit(ctx, chunks, active, results, len(ids))
	}()
	switch l := b.handle(active, first, turn); {
	case errors.Is(turn.err, remote.ErrClosed):
	case turn.err != nil:
		results = failAll[V](len(ids), turn.err)
	case b.req.Inline:
		defer time.AfterFunc(b.t.def.LoadTimeout, l.Yield).Stop()
		results = b.runLoader(b.ctx, ids, l)
	default:
		b.returned = turn.free // a loader that overruns LoadTimeout still weighs on the source
		results = b.runLoader(ctx, ids, l)
	}
}

// runLoader is the one place that runs a loader. It returns nil if the cache is closed first.
//
// An inline handler runs as if there were no cache. Any other loader gets LoadTimeout, and its panic
// becomes an error. It also gets a goroutine of its own, so that runLoader returns on time whatever
// the loader does, unless it may be using its caller's transaction or request.
func (b *batch[K, V]) runLoader(ctx context.Context, ids []K, l *Load[V]) []loaded[V] {
	t := b.t
	if b.req.Inline {
		return b.invoke(ctx, ids, l)
	}
	ctx, cancel := context.WithTimeout(ctx, t.def.LoadTimeout)
	defer cancel()
	done := make(chan []loaded[V], 1)
	run := func() {
		var results []loaded[V]
		err := errGoexit
		defer func() {
			if err != nil {
				results = failAll[V](len(ids), t.wrap(err))
			}
			if b.returned != nil {
				b.returned()
			}
			done <- results
		}()
		err = t.guard("the loader", func() error { results = b.invoke(ctx, ids, l); return nil })
	}
	if l.active.bypassed || b.req.RefreshLater {
		run()
		return <-done
	}
	t.core.loaders.Go(run)
	select {
	case results := <-done:
		return results
	case <-ctx.Done():
		return failAll[V](len(ids), t.wrap(fmt.Errorf("the load took longer than LoadTimeout, %v: %w", t.def.LoadTimeout, ctx.Err())))
	case <-t.core.closing:
		return nil
	}
}

// invoke calls the loader, in the load's context and span, and encodes what it returns.
func (b *batch[K, V]) invoke(ctx context.Context, ids []K, l *Load[V]) []loaded[V] {
	t := b.t
	t.countInRoute(l.active, ids[0])
	ctx, end := t.meter.StartLoad(l.active.enter(ctx, b.env), len(ids), &l.active.account)
	ctx, leave := l.active.occupy(ctx)
	defer leave()
	failed := true
	defer func() { end(failed) }()

	results := make([]loaded[V], len(ids))
	switch {
	case b.req.Load != nil:
		results[0].value, results[0].err = b.req.Load(ctx, ids[0], l)
	case t.def.Load != nil && (b.single || t.def.LoadMany == nil):
		results[0].value, results[0].err = t.def.Load(ctx, ids[0])
	case t.def.LoadMany != nil:
		results = t.loadMany(ctx, ids)
	default:
		results[0].err = t.wrap(errNoLoader)
	}
	failed = results[0].err != nil && !errors.Is(results[0].err, ErrNotFound)

	// A handler's result has gone to its caller already, so one that goes nowhere else needs no encoding.
	if b.req.Inline && !l.Storable() {
		return results
	}
	for i := range results {
		if r := &results[i]; r.err == nil {
			*r, _ = t.recode(r.value) // a value that cannot be stored does not fail the read
		}
	}
	return results
}

// loadMany calls LoadMany, whose map may spell an id in any way that gives the same key.
func (t *Table[K, V]) loadMany(ctx context.Context, ids []K) []loaded[V] {
	values, err := t.def.LoadMany(ctx, slices.Clone(ids))
	if len(ids) > 1 && errors.Is(err, ErrNotFound) {
		// That cannot mean all of them: it must not be cached as their absence.
		err = t.wrap(fmt.Errorf("LoadMany failed with %q; it should leave an absent id out of its map", err.Error()))
	}
	results := failAll[V](len(ids), err)
	var byText map[string]V
	for i := 0; i < len(ids) && err == nil; i++ {
		value, found := values[ids[i]]
		if !found && byText == nil {
			byText = make(map[string]V, len(values))
			for id, value := range values {
				if text, err := t.ids.Append(nil, t.normalize(id)); err == nil {
					byText[string(text)] = value
				}
			}
		}
		if !found {
			text, _ := t.ids.Append(nil, ids[i]) // it has been written before
			value, found = byText[string(text)]
		}
		if results[i].value = value; !found {
			results[i].err = ErrNotFound
		}
	}
	return results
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
