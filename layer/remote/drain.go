package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lamina/lamina/backend"
)

const (
	// briefly is how long Drain and Close wait for the backend's replicas, which confirm once a
	// second. Close also waits that long for a repeat.
	briefly = 3 * time.Second

	// While somebody waits for the replicas, the primaries are asked at intervals that grow between these.
	minPoll, maxPoll = 10 * time.Millisecond, 250 * time.Millisecond
)

// ErrNotReplicated is why Drain fails when only the backend's replicas are behind.
var ErrNotReplicated = errors.New("the backend's replicas have not confirmed recent invalidations, " +
	"which a failover could undo")

// Drain waits until the invalidations so far have been repeated and delivered, and then briefly
// until the backend's replicas have them. Its error matches ErrQueued.
func (l *Link) Drain(ctx context.Context) error {
	if err := l.awaitDelivery(ctx); err != nil {
		return err
	}
	bounded, cancel := context.WithTimeout(ctx, briefly)
	defer cancel()
	return l.awaitReplicas(bounded, l.guard.Safe, l.stopping.Done())
}

// AwaitReplication returns nil when the invalidations so far no longer need this instance. It is
// Drain with no limit on the wait for replicas. That wait ends at once if none has been seen, even in an
// outage, and after two minutes if one is stuck, since a failover to that one would then drop every entry.
func (l *Link) AwaitReplication(ctx context.Context) error {
	if err := l.awaitDelivery(ctx); err != nil {
		return err
	}
	return l.awaitReplicas(ctx, l.guard.LikelySafe, l.stopping.Done())
}

// awaitDelivery waits for the repeats, the queue, and the end of any recovery from a failover.
func (l *Link) awaitDelivery(ctx context.Context) error {
	if repeats := l.repeats.pending(); len(repeats) > 0 {
		if err := wait(ctx, repeats[len(repeats)-1].done, l.stopping.Done()); err != nil {
			return fmt.Errorf("cache: invalidations have yet to be repeated after ReplicaLag (%w): %w", err, ErrQueued)
		}
	}
	l.queue.mu.Lock()
	drained := l.queue.drained
	l.queue.mu.Unlock()
	if drained != nil {
		Signal(l.queue.wake)
		if err := wait(ctx, drained, l.stopping.Done()); err != nil {
			return fmt.Errorf("cache: %d invalidations are undelivered (%w): %w", l.queue.pending.Load(), err, ErrQueued)
		}
	}
	for v := l.breaker.state.Load(); v.count(recovering) > 0; v = l.breaker.state.Load() {
		if err := wait(ctx, v.replaced, l.stopping.Done()); err != nil {
			return fmt.Errorf("cache: the backend is recovering from a failover (%w): %w", err, ErrQueued)
		}
	}
	return nil
}

// awaitReplicas waits until the deletes acknowledged so far would survive a failover, by the guard's given test.
func (l *Link) awaitReplicas(ctx context.Context, test func() func() bool, closed <-chan struct{}) error {
	if l.guard == nil {
		return nil
	}
	safe := test()
	for poll := minPoll; ; poll = min(2*poll, maxPoll) {
		v := l.breaker.state.Load()
		if safe() {
			return nil
		}
		Signal(l.breaker.probe)
		err := wait(ctx, v.replaced, closed)
		if err == nil && !safe() {
			err = wait(ctx, time.After(poll), closed)
		}
		if err != nil {
			return fmt.Errorf("cache: %w (%w): %w", ErrNotReplicated, err, ErrQueued)
		}
	}
}

// wait returns nil when event comes, or an error if ctx ends or the link is closed first.
func wait[T any](ctx context.Context, event <-chan T, closed <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-closed:
		return ErrClosed
	}
}

// Close sends the repeats, makes a last attempt at the queue, and waits briefly for the replicas.
// Then it closes the backend. Call it once. Its error matches ErrQueued if invalidations are lost.
func (l *Link) Close() error {
	l.workMu.Lock()
	l.stop()
	l.workMu.Unlock()
	l.work.Wait()
	if l.cfg.Backend == nil {
		return nil
	}

	var early, lost error
	latest := l.mirror.Now() + briefly
	for _, b := range l.repeats.pending() {
		if b.due <= latest {
			time.Sleep(b.due - l.mirror.Now())
		} else {
			early = fmt.Errorf("cache: closed before ReplicaLag had passed; call Drain first: %w", ErrQueued)
		}
		l.sendRepeat(b)
	}
	if err := l.replayOnce(context.Background(), l.cfg.Timeout, backend.NodeErrors{}); err != nil {
		lost = fmt.Errorf("cache: closed with %d invalidations undelivered (%w): %w", l.queue.pending.Load(), err, ErrQueued)
	}
	ctx, cancel := context.WithTimeout(context.Background(), briefly)
	defer cancel()
	if l.awaitReplicas(ctx, l.guard.LikelySafe, nil) != nil {
		l.cfg.Logger.Warn("cache: closed, but " + ErrNotReplicated.Error())
	}
	l.stopHeartbeat()
	l.beating.Wait()
	return errors.Join(early, lost, l.cfg.Backend.Close())
}
