package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/remote"
)

// Waiting for another process's lease.
const (
	firstPoll = 2 * time.Millisecond
	maxPoll   = 100 * time.Millisecond
)

// A batch loads the flights that have missed in one round of a call. It has its own copy of the
// call, since it may outlive the caller.
type batch[K comparable, V any] struct {
	call[K, V]
	chunks []chunk[K, V]
	hurry  chan struct{} // signalled when a caller joins that cannot wait as long

	returned func() // if not nil, is called when the loader returns, which may be after runLoader has
}

// launch fills the batch. An inline call or a refresh does so at once. Any other leaves it to a
// new goroutine, so that its caller's cancellation fails nobody else.
func (b *batch[K, V]) launch() {
	if b.req.Inline || b.background {
		b.fill(context.WithoutCancel(b.ctx))
		return
	}
	b.ctx = b.detached()
	if !b.t.core.spawn(func() { b.fill(b.ctx) }) {
		b.fill(b.ctx)
	}
}

// fill loads the flights whose leases it gets, in one call of the loader. It waits for leases only
// while it has none, so two batches cannot wait for each other.
func (b *batch[K, V]) fill(ctx context.Context) {
	defer closeAll(ctx, b.chunks)
	core := b.t.core
	limit := core.Mirror.Now() + b.t.def.LoadTimeout
	if b.req.Inline {
		limit = b.start + b.t.def.LoadTimeout
	}
	for pause := firstPoll; !core.closed(); pause = min(pause*3/2, maxPoll) {
		limit = min(limit, b.env.running().loadBy()) // a caller in a hurry may have joined the load around this one
		if b.claimAndLoad(ctx, pause > firstPoll, limit) || b.background {
			return
		}
		if b.hurry == nil {
			b.hurry = make(chan struct{}, 1)
		}
		wake := min(limit, core.Mirror.Now()+pause/2+rand.N(pause/2))
		for _, ch := range b.chunks {
			for _, f := range ch.flights {
				f.hurry.Store(&b.hurry)
				wake = min(wake, time.Duration(f.loadBy.Load()))
			}
		}
		if !b.sleep(wake - core.Mirror.Now()) {
			return
		}
	}
}

// claimAndLoad makes one attempt. It returns false if there are flights left, and they all have to wait.
// The turn comes before the leases, or other processes would wait for a load that cannot begin.
func (b *batch[K, V]) claimAndLoad(ctx context.Context, polling bool, limit time.Duration) (done bool) {
	turn := b.takeTurn(ctx)
	defer func() {
		if b.returned == nil {
			turn.free()
		}
	}()
	granted := make([]chunk[K, V], 0, 1)
	done = true
	for i := range b.chunks {
		ch := &b.chunks[i]
		for _, f := range ch.flights {
			f.waiting = false
		}
		if turn.err == nil { // otherwise they all go on, to fail
			b.claim(ctx, ch, polling, limit)
		}
		if ready, _ := ch.split(); len(ready) > 0 {
			granted = append(granted, chunk[K, V]{session: ch.session, flights: ready})
		}
		done = done && len(ch.flights) == 0
	}
	if len(granted) == 0 {
		return done
	}
	for _, ch := range b.chunks { // nobody should wait for the others behind a load that is not theirs
		_, waiting := ch.split()
		ch.giveUp(ctx, waiting)
	}
	b.load(ctx, granted, turn)
	return true
}

// split separates the chunk's flights that may be loaded now from those that wait for another process's lease.
func (ch *chunk[K, V]) split() (ready, waiting []*flight[K, V]) {
	if !slices.ContainsFunc(ch.flights, func(f *flight[K, V]) bool { return f.waiting }) {
		return ch.flights, nil
	}
	for _, f := range ch.flights {
		if f.waiting {
			waiting = append(waiting, f)
		} else {
			ready = append(ready, f)
		}
	}
	return ready, waiting
}

// claim asks for the leases of the chunk's flights. It finishes those that another process has
// filled, and marks as waiting those that one is loading, unless their callers cannot wait.
func (b *batch[K, V]) claim(ctx context.Context, ch *chunk[K, V], polling bool, limit time.Duration) {
	ask := (*layer.Session).Claim
	if polling {
		ask = (*layer.Session).Poll
	}
	asking := ch.flights
	for attempt := 0; len(asking) > 0; attempt++ {
		var written []*flight[K, V]
		for i, claim := range ask(ch.session, ctx, recordsOf(asking)) {
			switch f := asking[i]; {
			case claim == layer.Written && attempt < 2:
				written = append(written, f)
			case claim == layer.Busy && (b.background || b.t.core.Mirror.Now() < min(limit, time.Duration(f.loadBy.Load()))):
				f.waiting = true
			}
		}
		if len(written) > 0 {
			b.serveFromTiers(ctx, ch, written)
		}
		asking = slices.DeleteFunc(written, isFinished)
	}
}

// sleep waits for d at most, and reports whether the batch should go on.
func (b *batch[K, V]) sleep(d time.Duration) bool {
	var callerLeft <-chan struct{}
	if b.req.Inline {
		callerLeft = b.ctx.Done()
	}
	select {
	case <-time.After(d):
	case <-b.hurry:
	case <-callerLeft:
		return false
	case <-b.t.core.closing:
		return false
	}
	return true
}

// A turn is a place among the loads that MaxConcurrentLoads allows.
type turn struct {
	free func() // may be called more than once
	err  error  // there is no turn
}

// takeTurn waits for a turn. A load nested in one of the same entity runs in that one's turn, for
// which it could otherwise wait for ever.
func (b *batch[K, V]) takeTurn(ctx context.Context) turn {
	t := b.t
	if t.turns == nil || b.env.running().within(&t.entity) {
		return turn{free: noTurn}
	}
	cancel := func() {}
	if b.req.Inline {
		ctx = b.ctx
	} else {
		ctx, cancel = context.WithTimeout(ctx, t.def.LoadTimeout)
	}
	defer cancel()
	select {
	case t.turns <- struct{}{}:
		return turn{free: sync.OnceFunc(func() { <-t.turns })}
	case <-ctx.Done():
		return turn{noTurn, t.wrap(fmt.Errorf("waiting for a turn under MaxConcurrentLoads: %w", ctx.Err()))}
	case <-t.core.closing:
		return turn{noTurn, remote.ErrClosed}
	}
}
