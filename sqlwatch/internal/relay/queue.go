package relay

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/layer/remote"
)

const (
	maxQueuedDeliveries = 100_000
	maxQueuedTags       = 200_000 // kept for the repeat; beyond it a delivery keeps its tables' tags
)

// A queue holds deliveries, oldest first. One goroutine adds, and another finishes them.
type queue struct {
	added  chan struct{}
	urgent chan struct{} // says that a caller waits for the deliveries

	mu         sync.Mutex // guards the fields below
	deliveries []*delivery
	rows       int64
	tags       int
}

func newQueue() *queue { return &queue{added: make(chan struct{}, 1), urgent: make(chan struct{}, 1)} }

func (q *queue) add(d *delivery) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.tags+len(d.tags) > maxQueuedTags {
		d.tags = tableTags(d.tables)
	}
	q.deliveries = append(q.deliveries, d)
	q.rows += d.rows
	q.tags += len(d.tags)
	remote.Signal(q.added)
	if d.awaited.Load() {
		remote.Signal(q.urgent)
	}
}

// drop takes off the n oldest deliveries.
func (q *queue) drop(n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, d := range q.deliveries[:n] {
		q.rows -= d.rows
		q.tags -= len(d.tags)
	}
	q.deliveries = q.deliveries[n:]
}

// all returns the deliveries that are queued now. The caller must not change the slice.
func (q *queue) all() []*delivery {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Clip(q.deliveries)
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

// gather lets deliveries gather for d, unless a caller waits for them.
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

func (q *queue) full() bool { return len(q.all()) >= maxQueuedDeliveries }

// earliest returns when the oldest delivery was read, or t if that is earlier.
func (q *queue) earliest(t time.Time) time.Time {
	if deliveries := q.all(); len(deliveries) > 0 && deliveries[0].readAt.Before(t) {
		return deliveries[0].readAt
	}
	return t
}

func (q *queue) rowCount() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.rows
}
