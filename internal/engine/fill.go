package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/internal/link"
	"github.com/lamina/lamina/internal/tiers"
)

// Waiting for another process's lease.
const (
	firstPoll = 2 * time.Millisecond
	maxPoll   = 100 * time.Millisecond
)

// launch fills the flights that have missed. An inline call or a refresh does so at once. Any other
// leaves it to a new goroutine, so that its caller's cancellation fails nobody else.
func (b *batch[K, V]) launch() {
	if !slices.ContainsFunc(b.chunks, func(ch *chunk[K, V]) bool { return len(ch.flights) > 0 }) {
		return
	}
	inPlace := b.req.Inline || b.background
	ctx := context.WithoutCancel(b.ctx)
	if !inPlace {
		ctx = b.detached(b.env)
	}
	if b.launched = true; inPlace || !b.t.core.spawn(func() { b.fill(ctx) }) {
		b.fill(ctx)
	}
}

// fill loads the flights whose leases it gets, in one call of the loader. It waits for leases only
// while it has none, so two batches cannot wait for each other.
func (b *batch[K, V]) fill(ctx context.Context) {
	defer b.close(ctx)
	core := b.t.core
	limit := core.Mirror.Now() + b.t.def.LoadTimeout
	if b.req.Inline {
		limit = b.start + b.t.def.LoadTimeout
	}
	for pause := firstPoll; !core.closed(); pause = min(pause*3/2, maxPoll) {
		if b.claimAndLoad(ctx, pause > firstPoll, limit) || b.background {
			return
		}
		wake := min(limit, core.Mirror.Now()+pause/2+rand.N(pause/2))
		for _, ch := range b.chunks {
			for _, f := range ch.flights {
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
	defer turn.free()
	var granted []*chunk[K, V]
	for _, ch := range b.chunks {
		mine := slices.Clone(ch.flights) // without a turn, they all fail
		if turn.err == nil {
			mine = b.claim(ctx, ch, polling, limit)
		}
		if len(mine) > 0 {
			granted = append(granted, &chunk[K, V]{session: ch.session, flights: mine})
		}
	}
	if len(granted) == 0 {
		return !slices.ContainsFunc(b.chunks, func(ch *chunk[K, V]) bool { return len(ch.flights) > 0 })
	}
	for _, ch := range b.chunks { // nobody should wait for the others behind a load that is not theirs
		others := slices.DeleteFunc(slices.Clone(ch.flights), func(f *flight[K, V]) bool { return turn.err != nil || f.granted })
		b.giveUp(ctx, &chunk[K, V]{session: ch.session, flights: others})
	}
	b.load(ctx, granted, turn)
	return true
}

// claim returns the chunk's flights that may be loaded now. It finishes those that another process
// has filled, and leaves those that one is loading, unless their callers cannot wait.
func (b *batch[K, V]) claim(ctx context.Context, ch *chunk[K, V], polling bool, limit time.Duration) (granted []*flight[K, V]) {
	ask := (*tiers.Session).Claim
	if polling {
		ask = (*tiers.Session).Poll
	}
	asking := ch.flights
	for attempt := 0; len(asking) > 0; attempt++ {
		var written []*flight[K, V]
		for i, claim := range ask(ch.session, ctx, recordsOf(asking)) {
			switch f := asking[i]; {
			case claim == tiers.Written && attempt < 2:
				written = append(written, f)
			case claim == tiers.Busy && (b.background || b.t.core.Mirror.Now() < min(limit, time.Duration(f.loadBy.Load()))):
			default:
				f.granted, granted = true, append(granted, f)
			}
		}
		if len(written) > 0 {
			b.serveFromTiers(ctx, ch, written)
		}
		asking = slices.DeleteFunc(written, func(f *flight[K, V]) bool { return f.finished })
	}
	return granted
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
	t, none := b.t, func() {}
	if t.turns == nil || b.env.running().within(&t.entity) {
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
	case t.turns <- struct{}{}:
		return turn{free: sync.OnceFunc(func() { <-t.turns })}
	case <-ctx.Done():
		return turn{none, t.wrap(fmt.Errorf("waiting for a turn under MaxConcurrentLoads: %w", ctx.Err()))}
	case <-t.core.closing:
		return turn{none, link.ErrClosed}
	}
}
