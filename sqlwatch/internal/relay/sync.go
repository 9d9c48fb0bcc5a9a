package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/layer/remote"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
)

const (
	// requestTries lets a request get past the dead connections that a pool holds after the database restarts.
	requestTries = 3
	// passPatience is how long a write or a read waits for a pass.
	passPatience = 2 * time.Second
	// removalPatience is how long Sync waits for its rows to leave the outbox. While they are there, another instance's
	// Sync drops their entries again.
	removalPatience = 50 * time.Millisecond
)

// A request is one pass that callers wait for. It begins after they have all asked.
type request struct {
	why  purpose
	done chan struct{}

	// These are set before done is closed.
	last    *delivery // the newest that the relay has queued; nil if there has been none
	defined dialect.Mark
	err     error
	contest error
}

// ask returns the next request.
func (r *Relay) ask(why purpose) *request {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.next == nil {
		r.next = &request{done: make(chan struct{})}
		remote.Signal(r.asked)
	}
	r.next.why = max(r.next.why, why)
	return r.next
}

// runRequest runs the one that was asked for, and reports whether that woke the relay.
func (r *Relay) runRequest() (woke bool) {
	r.mu.Lock()
	req := r.next
	r.next = nil
	r.mu.Unlock()

	woke = !r.awake
	r.awake = true
	r.checkDue = r.checkDue || woke
	r.activeAt = time.Now()
	for range requestTries {
		req.err = r.pass(req.why)
		if !failed(req.err) || errors.Is(req.err, context.DeadlineExceeded) || errors.Is(req.err, errBehind) {
			break
		}
	}
	if req.err == nil {
		r.report(relayFailed, nil)
	}
	r.asleep.Store(false)
	req.last = r.last
	req.defined = r.definedMark
	req.contest = r.contest()
	close(req.done)
	return woke
}

// CatchUp returns when this instance serves nothing that was changed before the call. It relays what is new, in a pass
// that concurrent callers share. If that fails or takes long, the instance serves nothing watched until a later pass.
//
// Like an invalidation, it goes ahead on a context that has ended.
func (r *Relay) CatchUp(context.Context) { r.catchUp(catchUp) }

// AfterCommit is CatchUp for a writer, which says whether it may have altered the schema.
func (r *Relay) AfterCommit(_ context.Context, altered bool) {
	if altered {
		r.catchUp(recheck)
	} else {
		r.catchUp(catchUp)
	}
}

func (r *Relay) catchUp(why purpose) {
	if !r.started() {
		return
	}
	if r.Closed() || r.status.failing() && !r.sight.Clear() {
		r.sight.lose()
		return
	}
	req := r.ask(why)
	timeout := time.NewTimer(passPatience)
	defer timeout.Stop()
	select {
	case <-req.done:
		if !failed(req.err) {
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

	err := r.relayAll(ctx)
	switch {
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
	req, err := r.await(ctx, resync)
	if err != nil {
		return err
	}
	if req.last != nil {
		if err := r.awaitRepeat(ctx, req.last); err != nil {
			return err
		}
	}
	if len(r.replicas) > 0 {
		if err := r.awaitReturned(ctx, req.defined); err != nil {
			return err
		}
		// What a replica had missed is in the outbox now, and the replica shows it.
		if _, err := r.await(ctx, resync); err != nil {
			return err
		}
	}
	if req.last != nil && time.Since(req.last.readAt) < r.Cache.ReplicaLag()+adoptAfter {
		req.last.awaited.Store(true) // it may have yet to reach that queue
		remote.Signal(r.removals.urgent)
		select {
		case <-req.last.removed:
		case <-time.After(removalPatience):
		case <-ctx.Done():
		}
	}
	return req.contest
}

// await asks for a request, and waits for it.
func (r *Relay) await(ctx context.Context, why purpose) (*request, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	req := r.ask(why)
	select {
	case <-req.done:
		return req, req.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// awaitRepeat waits for d's last invalidation, but not for a backend that is out.
func (r *Relay) awaitRepeat(ctx context.Context, d *delivery) error {
	remote.Signal(r.notes.urgent)
	for {
		select {
		case <-d.repeated:
			return nil
		case <-ctx.Done():
			return cmp.Or(r.awaitedBy(d, ctx.Err()), ctx.Err())
		case <-time.After(retryPause):
			if out, _ := r.Cache.BackendOut(); out {
				return fmt.Errorf("the repeat for the replicas is still to come: %w", cache.ErrQueued)
			}
		}
	}
}

// awaitedBy adds to err what d's last invalidation is waiting for. It returns nil if it cannot tell.
func (r *Relay) awaitedBy(d *delivery, err error) error {
	if lag := r.Cache.ReplicaLag(); time.Since(d.readAt) < lag {
		return fmt.Errorf("waiting for ReplicaLag, %v: %w", lag, err)
	}
	for _, replica := range r.replicas {
		if !replica.away.Load() && replica.shown.Load() < replica.awaited.Load() {
			return replica.waitFailed(err)
		}
	}
	return nil
}
