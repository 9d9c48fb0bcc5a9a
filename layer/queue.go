package layer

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

func (t *Tiers) enqueue(keys []string, cause error) {
	q := &t.queue
	q.mu.Lock()
	first := q.drained == nil
	if first {
		q.drained = make(chan struct{})
	}
	t.add(keys)
	q.mu.Unlock()
	if first {
		t.cfg.Logger.Warn("cache: invalidations are being queued; the backend is not read until they are delivered", "error", cause)
		signal(q.wake)
	}
}

// add queues keys. The caller holds the queue's lock.
func (t *Tiers) add(keys []string) {
	q := &t.queue
	if q.waiting == nil {
		q.waiting = make(grammar.Folding)
	}
	q.waiting.Add(t.cfg.Service, maxQueued, keys)
	q.pending.Store(int64(len(q.waiting) + q.sending))
}

// replay delivers the queue in the background until Close.
func (t *Tiers) replay() {
	var retry <-chan time.Time
	for {
		select {
		case <-t.stopping.Done():
			return
		case <-t.queue.wake:
		case <-retry:
		}
		if retry = nil; t.stopping.Err() != nil {
			return // Close makes the last attempt
		}
		if t.replayOnce() != nil {
			retry = time.After(replayInterval)
		} else if t.queue.pending.Load() > 0 {
			signal(t.queue.wake)
		}
	}
}

// replayOnce sends what is queued now. It takes the keys off first: an invalidation that comes
// while they are on their way needs a delete of its own (ordering 4).
func (t *Tiers) replayOnce() error {
	q := &t.queue
	q.mu.Lock()
	keys := slices.Collect(maps.Keys(q.waiting))
	q.waiting, q.sending = nil, len(keys)
	q.mu.Unlock()
	if len(keys) == 0 {
		return nil
	}

	_, failed, err := t.remove(context.Background(), keys)
	if len(failed) < len(keys) {
		// A folded key's counter has not been changed yet, and its push may come after reads resume.
		undelivered := make(map[string]bool, len(failed))
		for _, key := range failed {
			undelivered[key] = true
		}
		t.changeAll(slices.DeleteFunc(keys, func(key string) bool { return undelivered[key] }))
	}

	q.mu.Lock()
	q.sending = 0
	t.add(failed)
	var drained chan struct{}
	if q.pending.Load() == 0 {
		drained, q.drained = q.drained, nil
	}
	q.mu.Unlock()
	if drained != nil {
		t.cfg.Logger.Info("cache: the queued invalidations are delivered")
		close(drained)
	}
	return err
}

// Drain waits until no invalidation is queued.
func (t *Tiers) Drain(ctx context.Context) error {
	t.queue.mu.Lock()
	drained := t.queue.drained
	t.queue.mu.Unlock()
	if drained == nil {
		return nil
	}
	signal(t.queue.wake)
	cause := ErrClosed
	select {
	case <-drained:
		return nil
	case <-t.stopping.Done():
	case <-ctx.Done():
		cause = ctx.Err()
	}
	return fmt.Errorf("cache: %d invalidations are undelivered (%w): %w", t.queue.pending.Load(), cause, ErrQueued)
}
