package link

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/grammar"
)

const (
	maxQueued      = 10_000 // generations; beyond it they fold into wider ones
	replayInterval = 500 * time.Millisecond
)

// A queue holds the generations whose delete the backend has not acknowledged.
type queue struct {
	pending atomic.Int64 // len(waiting) + sending
	wake    chan struct{}

	mu      sync.Mutex
	waiting grammar.Folding
	sending int
	drained chan struct{} // closed when pending falls to 0; nil while it is 0
}

func (l *Link) enqueue(keys []string, cause error) {
	q := &l.queue
	q.mu.Lock()
	first := q.drained == nil
	if first {
		q.drained = make(chan struct{})
	}
	l.addToQueue(keys)
	q.mu.Unlock()
	if first {
		l.cfg.Logger.Warn("cache: invalidations are being queued; the backend is not read until they are delivered", "error", cause)
		signal(q.wake)
	}
}

// addToQueue does just that. The caller holds the queue's lock.
func (l *Link) addToQueue(keys []string) {
	q := &l.queue
	if q.waiting == nil {
		q.waiting = make(grammar.Folding)
	}
	q.waiting.Add(l.cfg.Service, maxQueued, keys)
	q.pending.Store(int64(len(q.waiting) + q.sending))
}

// replay delivers the queue in the background until Close.
func (l *Link) replay() {
	var retry <-chan time.Time
	for {
		select {
		case <-l.stopping.Done():
			return
		case <-l.queue.wake:
		case <-retry:
		}
		if retry = nil; l.stopping.Err() != nil {
			return // Close makes the last attempt
		}
		if l.replayOnce() != nil {
			retry = time.After(replayInterval)
		} else if l.queue.pending.Load() > 0 {
			signal(l.queue.wake)
		}
	}
}

// replayOnce sends what is queued now. It takes the keys off first: an invalidation that comes
// while they are on their way needs a delete of its own (ordering 4).
func (l *Link) replayOnce() error {
	q := &l.queue
	q.mu.Lock()
	keys := slices.Collect(maps.Keys(q.waiting))
	q.waiting, q.sending = nil, len(keys)
	q.mu.Unlock()
	if len(keys) == 0 {
		return nil
	}

	d := l.delete(context.Background(), keys)
	if len(d.failed) < len(keys) {
		// The mirror has not been told of a key that others were folded into, and its push may come after reads resume.
		undelivered := make(map[string]bool, len(d.failed))
		for _, key := range d.failed {
			undelivered[key] = true
		}
		l.markChanged(slices.DeleteFunc(keys, func(key string) bool { return undelivered[key] }))
	}

	q.mu.Lock()
	q.sending = 0
	l.addToQueue(d.failed)
	var drained chan struct{}
	if q.pending.Load() == 0 {
		drained, q.drained = q.drained, nil
	}
	q.mu.Unlock()
	if drained != nil {
		l.cfg.Logger.Info("cache: the queued invalidations are delivered")
		close(drained)
	}
	return d.cause
}

// Drain waits until no invalidation is queued.
func (l *Link) Drain(ctx context.Context) error {
	l.queue.mu.Lock()
	drained := l.queue.drained
	l.queue.mu.Unlock()
	if drained == nil {
		return nil
	}
	signal(l.queue.wake)
	cause := ErrClosed
	select {
	case <-drained:
		return nil
	case <-l.stopping.Done():
	case <-ctx.Done():
		cause = ctx.Err()
	}
	return fmt.Errorf("cache: %d invalidations are undelivered (%w): %w", l.queue.pending.Load(), cause, ErrQueued)
}

// AwaitReplication returns nil when the deletes made so far no longer need this instance.
func (l *Link) AwaitReplication(ctx context.Context) error { return l.Drain(ctx) }
