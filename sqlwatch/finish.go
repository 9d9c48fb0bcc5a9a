package sqlwatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/cache"
)

const (
	maxQueuedBatches = 100_000
	maxQueuedTags    = 200_000 // kept for the repeat; beyond it a batch keeps its tables' tags
	maxRemovedAtOnce = 100     // batches in one transaction
)

// A queue holds batches, oldest first. One goroutine adds, and another finishes them.
type queue struct {
	wake chan struct{}

	mu      sync.Mutex // guards the fields below
	batches []*batch
	rows    int64
	tags    int
}

func newQueue() *queue { return &queue{wake: make(chan struct{}, 1)} }

func (q *queue) add(b *batch) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.tags+len(b.tags) > maxQueuedTags {
		b.tags = tableTags(b.tables)
	}
	q.batches, q.rows, q.tags = append(q.batches, b), q.rows+b.rows, q.tags+len(b.tags)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

// drop takes off the n oldest batches.
func (q *queue) drop(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, b := range q.batches[:n] {
		q.rows, q.tags, b.tags = q.rows-b.rows, q.tags-len(b.tags), nil
	}
	q.batches = q.batches[n:]
}

// all returns the batches that are queued now. The caller must not change the slice.
func (q *queue) all() []*batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clip(q.batches)
}

// await is all, once there is a batch. It returns none when ctx has ended.
func (q *queue) await(ctx context.Context) []*batch {
	for ctx.Err() == nil {
		if batches := q.all(); len(batches) > 0 {
			return batches
		}
		select {
		case <-q.wake:
		case <-ctx.Done():
		}
	}
	return nil
}

func (q *queue) full() bool { return len(q.all()) >= maxQueuedBatches }

// earliest returns when the oldest batch was read, or t if that is earlier.
func (q *queue) earliest(t time.Time) time.Time {
	if batches := q.all(); len(batches) > 0 && batches[0].read.Before(t) {
		return batches[0].read
	}
	return t
}

func (q *queue) rowCount() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.rows
}

// enqueue takes a batch whose tags have been invalidated once.
func (r *relay) enqueue(b *batch) {
	r.last = b
	if !r.needsRepeat() {
		b.tags = nil
		close(b.repeated)
		r.removals.add(b)
		return
	}
	r.repeats.add(b)
}

// repeatLoop invalidates each batch again once loaders can no longer read what it replaced.
func (w *Watcher) repeatLoop() {
	for w.running.Err() == nil {
		batches := w.repeats.await(w.running)
		if len(batches) == 0 {
			return
		}
		err := w.repeat(batches[0])
		if w.running.Err() != nil {
			return
		}
		if w.status.report("changes cannot be invalidated again for the replicas", err); err != nil {
			sleep(w.running, retryPause)
			continue
		}
		if w.repeats.drop(1); !batches[0].unsent {
			w.removals.add(batches[0])
		}
		close(batches[0].repeated)
	}
}

func (w *Watcher) repeat(b *batch) error {
	if !sleep(w.running, time.Until(b.read.Add(w.core.ReplicaLag()))) {
		return ErrClosed
	}
	if err := w.awaitReplicas(b); err != nil {
		return err
	}
	// A delete that is queued for one node must not hold up later batches. The rows stay until it is delivered.
	if err := w.invalidate(b.tags); !errors.Is(err, cache.ErrQueued) {
		return err
	}
	return nil
}

// removeLoop takes the rows of finished batches out of the outbox.
func (w *Watcher) removeLoop() {
	for w.running.Err() == nil {
		err := w.remove(w.running, w.removals.await(w.running))
		if w.running.Err() != nil {
			return
		}
		if w.status.report("relayed changes cannot be removed from the outbox", err); err != nil {
			sleep(w.running, retryPause)
		}
	}
}

// remove deletes the rows of the oldest batches in w.removals, once a failover of the backend cannot undo their invalidations.
func (w *Watcher) remove(ctx context.Context, batches []*batch) error {
	if len(batches) == 0 {
		return nil
	}
	if err := w.core.AwaitReplication(ctx); err != nil {
		return fmt.Errorf("waiting for the backend's replicas: %w", err)
	}
	for len(batches) > 0 {
		n, rows := 0, int64(0)
		for n < min(len(batches), maxRemovedAtOnce) && rows < maxBatchRows {
			n, rows = n+1, rows+batches[n].rows
		}
		if err := w.outbox.remove(ctx, batches[:n]); err != nil {
			return err
		}
		w.removals.drop(n)
		for _, b := range batches[:n] {
			close(b.removed)
		}
		batches = batches[n:]
	}
	return nil
}
