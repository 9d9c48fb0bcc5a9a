package relay

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	maxQueuedBatches = 100_000
	maxQueuedTags    = 200_000 // kept for the repeat; beyond it a batch keeps its tables' tags
)

// A queue holds batches, oldest first. One goroutine adds, and another finishes them.
type queue struct {
	added  chan struct{}
	urgent chan struct{} // says that a caller waits for the batches

	mu      sync.Mutex // guards the fields below
	batches []*delivery
	rows    int64
	tags    int
}

func newQueue() *queue { return &queue{added: make(chan struct{}, 1), urgent: make(chan struct{}, 1)} }

func (q *queue) add(b *delivery) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.tags+len(b.tags) > maxQueuedTags {
		b.tags = tableTags(b.tables)
	}
	q.batches = append(q.batches, b)
	q.rows += b.rows
	q.tags += len(b.tags)
	signal(q.added)
}

// drop takes off the n oldest batches.
func (q *queue) drop(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, b := range q.batches[:n] {
		q.rows -= b.rows
		q.tags -= len(b.tags)
	}
	q.batches = q.batches[n:]
}

// all returns the batches that are queued now. The caller must not change the slice.
func (q *queue) all() []*delivery {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clip(q.batches)
}

// await reports whether there came to be a batch before ctx ended.
func (q *queue) await(ctx context.Context) bool {
	for ctx.Err() == nil && len(q.all()) == 0 {
		select {
		case <-q.added:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// gather lets batches gather for d, unless a caller waits for them.
func (q *queue) gather(ctx context.Context, d time.Duration) {
	if d == 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-q.urgent:
	case <-ctx.Done():
	}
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
