package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/remote"
)

// Waiting for another process's lease.
const (
	firstPoll = 2 * time.Millisecond
	maxPoll   = 100 * time.Millisecond
)

// claim gets a turn and some of the flights' leases, and gives up the other flights. It waits for leases
// only while it has none, so two batches cannot wait for each other. ready is false if there is nothing to load.
// An error says why there is no turn.
func (b *batch[K, V]) claim() (ready bool, err error) {
	limit := b.runner.WaitsFrom(b.start, b.now()) + b.t.LoadTimeout
	for pause := firstPoll; len(b.flights) > 0 && !b.t.Core.Closed(); pause = min(pause*3/2, maxPoll) {
		// The turn comes first, or other processes would wait for a load that cannot begin.
		if err := b.takeTurn(); err != nil {
			return true, err
		}
		limit = min(limit, b.env.Running().LoadBy()) // a caller with less time may have joined the load around this one
		for chunk := range b.flights.chunks {
			b.askForLeases(chunk, pause > firstPoll, limit)
		}
		b.dropFinished()
		if slices.ContainsFunc(b.flights, func(f *flight[K, V]) bool { return !f.waiting }) {
			// Nobody should wait for the others behind a load that is not theirs.
			b.giveUp(b.flights.where(func(f *flight[K, V]) bool { return f.waiting }))
			b.dropFinished()
			return true, nil
		}
		b.load.FreeTurn()
		if len(b.flights) == 0 || b.purpose == refreshing || !b.sleep(min(limit, b.now()+pause/2+rand.N(pause/2))) {
			break
		}
	}
	return false, nil
}

// askForLeases finishes those of one chunk's flights that another process has filled, and marks as waiting
// those that one is loading, unless their callers cannot wait.
func (b *batch[K, V]) askForLeases(asking flights[K, V], polling bool, limit time.Duration) {
	s, ask := asking[0].session, (*layer.Session).Claim
	if polling {
		ask = (*layer.Session).Poll
	}
	for attempt := 0; len(asking) > 0; attempt++ {
		var written flights[K, V]
		for i, claim := range ask(s, b.tripCtx, asking.records()) {
			f := asking[i]
			f.waiting = claim == layer.Busy && (b.purpose == refreshing || b.now() < min(limit, time.Duration(f.LoadBy.Load())))
			if claim == layer.Written && attempt < 2 {
				written = append(written, f)
			}
		}
		if len(written) > 0 {
			b.serveFromTiers(b.tripCtx, written)
		}
		asking = written.where(func(*flight[K, V]) bool { return true })
	}
}

// sleep waits until that time, or until one of the flights may wait no longer. It reports whether to go on.
func (b *batch[K, V]) sleep(until time.Duration) bool {
	if b.wakeUp == nil {
		b.wakeUp = make(chan struct{}, 1)
	}
	for _, f := range b.flights {
		f.wakeLeader.Store(&b.wakeUp)
		until = min(until, time.Duration(f.LoadBy.Load()))
	}
	select {
	case <-time.After(until - b.now()):
	case <-b.wakeUp:
	case <-b.ctx.Done():
		return false
	case <-b.t.Core.Life.Done():
		return false
	}
	return true
}

// takeTurn waits for a place among the loads that MaxConcurrentLoads allows. A load nested in one of
// the same entity runs in that one's turn, for which it could otherwise wait for ever.
func (b *batch[K, V]) takeTurn() error {
	t := b.t
	if t.turns == nil || b.env.Running().Within(&t.Entity) {
		return nil
	}
	ctx, cancel := b.runner.Limit(b.ctx, t.LoadTimeout)
	defer cancel()
	select {
	case t.turns <- struct{}{}:
		b.load.turn.Store(&t.turns)
		return nil
	case <-ctx.Done():
		return t.Wrap(fmt.Errorf("waiting for a turn under MaxConcurrentLoads: %w", ctx.Err()))
	case <-t.Core.Life.Done():
		return remote.ErrClosed
	}
}
