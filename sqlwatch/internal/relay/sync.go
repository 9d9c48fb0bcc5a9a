package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lamina/lamina/cache"
)

const (
	// errandTries lets an errand get past the dead connections that a pool holds after the database restarts.
	errandTries = 3
	// passPatience is how long a write or a read waits for a pass.
	passPatience = 2 * time.Second
	// removalPatience is how long Sync waits for its rows to leave the outbox. While they are there, another instance's
	// Sync drops their entries again.
	removalPatience = 50 * time.Millisecond
)

// An errand is one pass that callers wait for. It begins after they have all asked.
type errand struct {
	why  purpose
	done chan struct{}

	// These are set before done is closed.
	last    *delivery // the newest that the relay has queued; nil if there has been none
	err     error
	contest error
}

// ask returns the next errand.
func (r *Relay) ask(why purpose) *errand {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = &errand{done: make(chan struct{})}
		signal(r.asked)
	}
	r.next.why = max(r.next.why, why)
	return r.next
}

// runErrand runs the one that was asked for, and reports whether that woke the relay.
func (r *Relay) runErrand() (woke bool) {
	r.mu.Lock()
	e := r.next
	r.next = nil
	r.mu.Unlock()

	woke = !r.awake
	r.awake = true
	r.checkDue = r.checkDue || woke
	r.activeAt = time.Now()
	for range errandTries {
		e.err = r.pass(e.why)
		if !failed(e.err) || errors.Is(e.err, context.DeadlineExceeded) || errors.Is(e.err, errBehind) {
			break
		}
	}
	if e.err == nil {
		r.report(relayFailed, nil)
	}
	r.asleep.Store(false)
	e.last, e.contest = r.last, r.contest()
	close(e.done)
	return woke
}

// CatchUp returns when this instance serves nothing that was changed before the call. It relays what is new, in a pass
// that concurrent callers share. If that fails or takes long, the instance serves nothing watched until a later pass.
//
// Like an invalidation, it goes ahead on a context that has ended.
func (r *Relay) CatchUp(context.Context) { r.catchUp(catchUp) }

// CatchUpWithSchema is CatchUp after a statement that may have changed the schema.
func (r *Relay) CatchUpWithSchema(context.Context) { r.catchUp(recheck) }

func (r *Relay) catchUp(why purpose) {
	if !r.started() {
		return
	}
	if r.Closed() || r.status.failing() && !r.sight.Clear() {
		r.sight.lose()
		return
	}
	e := r.ask(why)
	timeout := time.NewTimer(passPatience)
	defer timeout.Stop()
	select {
	case <-e.done:
		if !failed(e.err) {
			return
		}
	case <-timeout.C:
	case <-r.running.Done():
	}
	r.sight.lose()
}

// Wake has a relay that sleeps make a pass, and waits for that. If it gives up, the read only misses.
func (r *Relay) Wake(ctx context.Context) {
	if !r.asleep.Load() || r.Closed() {
		return
	}
	select {
	case <-r.ask(resync).done:
	case <-time.After(passPatience):
		r.asleep.Store(false) // later reads need not wait as well
	case <-ctx.Done():
	case <-r.running.Done():
	}
}

// Sync is the Watcher's.
func (r *Relay) Sync(ctx context.Context) error {
	switch {
	case r.Closed():
		return ErrClosed
	case !r.started():
		return errors.New("sqlwatch: Sync needs Start to have succeeded")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.running, cancel)()

	switch err := r.relayAll(ctx); {
	case err == nil:
		return nil
	case r.Closed():
		return ErrClosed
	default:
		return fmt.Errorf("sqlwatch: Sync: %w", err)
	}
}

// relayAll returns nil when all that was committed before the call has had its last invalidation.
func (r *Relay) relayAll(ctx context.Context) error {
	for _, replica := range r.replicas {
		if !replica.down.Load() && replica.probe(ctx, probeTimeout) == nil {
			_ = r.noticeRestart(ctx, replica) // the pass reports a database that is out of reach
		}
	}
	e, err := r.await(ctx, resync)
	if err != nil {
		return err
	}
	if e.last != nil {
		if err := r.awaitRepeat(ctx, e.last); err != nil {
			return err
		}
	}
	if len(r.replicas) > 0 {
		if err := r.awaitReturned(ctx); err != nil {
			return err
		}
		// What a replica had missed is in the outbox now, and the replica shows it.
		if _, err := r.await(ctx, resync); err != nil {
			return err
		}
	}
	if e.last != nil && time.Since(e.last.read) < r.Cache.ReplicaLag()+adoptAfter {
		signal(r.removals.urgent)
		select {
		case <-e.last.removed:
		case <-time.After(removalPatience):
		case <-ctx.Done():
		}
	}
	return e.contest
}

// await asks for an errand, and waits for it.
func (r *Relay) await(ctx context.Context, why purpose) (*errand, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	e := r.ask(why)
	select {
	case <-e.done:
		return e, e.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// awaitRepeat waits for b's last invalidation, but not for a backend that is out.
func (r *Relay) awaitRepeat(ctx context.Context, b *delivery) error {
	signal(r.notes.urgent)
	for {
		select {
		case <-b.repeated:
			return nil
		case <-ctx.Done():
			return cmp.Or(r.awaitedBy(b, ctx.Err()), ctx.Err())
		case <-time.After(retryPause):
			if out, _ := r.Cache.BackendOut(); out {
				return fmt.Errorf("the repeat for the replicas is still to come: %w", cache.ErrQueued)
			}
		}
	}
}

// awaitedBy adds to err what b's last invalidation is waiting for. It returns nil if it cannot tell.
func (r *Relay) awaitedBy(b *delivery, err error) error {
	if lag := r.Cache.ReplicaLag(); time.Since(b.read) < lag {
		return fmt.Errorf("waiting for ReplicaLag, %v: %w", lag, err)
	}
	for _, replica := range r.replicas {
		if !replica.away.Load() && replica.shown.Load() < replica.awaited.Load() {
			return replica.waitFailed(err)
		}
	}
	return nil
}
