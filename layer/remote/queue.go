package remote

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/keyspace/grammar"
)

const (
	maxQueued      = 10_000 // generations; beyond it they fold into wider ones
	replayInterval = 500 * time.Millisecond

	// minReplayTimeout is how long a replay waits for an answer, since no caller waits for it. On a
	// slow link, a delete that is given up on still lands, and each repeat would drop entries again.
	minReplayTimeout = 2 * time.Second
)

// A queue holds the generations whose delete the backend has not acknowledged.
type queue struct {
	pending atomic.Int64  // len(waiting) + len(sending)
	widened atomic.Uint64 // counts the replays that deleted a generation into which others fold
	wake    chan struct{} // asks for a replay now
	back    chan struct{} // says that a node has come back

	mu      sync.Mutex // guards what follows
	waiting grammar.Folding
	sending grammar.Folding
	drained chan struct{} // closed when pending falls to 0; nil while it is 0
}

// covers reports whether a delete that is queued or being replayed drops what rests on key.
func (q *queue) covers(s grammar.Service, key string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.waiting.Covers(s, key) || q.sending.Covers(s, key)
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
		l.cfg.Logger.Warn("cache: invalidations are being queued; what they cover is not read from the backend "+
			"until they are delivered", "error", cause)
		Signal(q.wake)
	}
}

// addToQueue adds keys to those that wait. The caller holds the queue's lock.
func (l *Link) addToQueue(keys []string) {
	q := &l.queue
	if q.waiting == nil {
		q.waiting = make(grammar.Folding)
	}
	q.waiting.Add(l.cfg.Service, maxQueued, keys)
	q.pending.Store(int64(len(q.waiting) + len(q.sending)))
}

// replay delivers the queue in the background until Close.
func (l *Link) replay() {
	limit := max(l.cfg.Timeout, minReplayTimeout)
	var retry <-chan time.Time
	for {
		select {
		case <-l.stopping.Done():
			return // Close makes the last attempt
		case <-l.queue.wake:
		case <-l.queue.back:
		case <-retry:
		}
		failing := l.breaker.state.Load().causes(suspect, down)
		err := l.replayOnce(l.stopping, limit, maps.Clone(failing))
		if err != nil && len(failing) > 0 && l.findSlowNodes(failing, limit) {
			err = l.replayOnce(l.stopping, limit, failing)
		}
		retry = nil
		if err != nil {
			retry = time.After(replayInterval)
			// A node that answers heartbeats and fails deletes comes back after each attempt.
			_ = wait(l.stopping, time.After(replayInterval/10), nil)
		} else if l.queue.pending.Load() > 0 {
			Signal(l.queue.wake)
		}
	}
}

// findSlowNodes takes the nodes out of failing that answer a read within limit, and reports whether
// there are any. They are too slow for heartbeats, but can be sent deletes. A node that might take a
// delete and not answer is sent none.
func (l *Link) findSlowNodes(failing backend.NodeErrors, limit time.Duration) (found bool) {
	l.queue.mu.Lock()
	keys := append(slices.Collect(maps.Keys(l.queue.waiting)), l.cfg.Service.Tags())
	l.queue.mu.Unlock()
	var ops []backend.Op
	asked := map[string]bool{}
	for _, key := range keys {
		if node := l.nodeOf(key); failing[node] != nil && !asked[node] {
			asked[node] = true
			ops = append(ops, backend.Op{Kind: backend.Get, Key: key})
		}
	}
	if len(ops) == 0 {
		return false
	}

	ctx, cancel := context.WithTimeout(l.stopping, limit)
	var interrupter sync.WaitGroup
	interrupter.Go(func() { // a node that is back need not wait for a read that it never got
		select {
		case <-l.queue.back:
			cancel()
			Signal(l.queue.wake)
		case <-ctx.Done():
		}
	})
	l.do(ctx, ops)
	cancel()
	interrupter.Wait()
	for _, op := range ops {
		if answered(op.Err) {
			delete(failing, l.nodeOf(op.Key))
			found = true
		}
	}
	return found
}

// replayOnce sends what is queued now, except to the nodes in avoid. It takes the keys off first:
// an invalidation that comes while they are on their way needs a delete of its own.
func (l *Link) replayOnce(ctx context.Context, limit time.Duration, avoid backend.NodeErrors) error {
	q := &l.queue
	q.mu.Lock()
	keys := slices.Collect(maps.Keys(q.waiting))
	q.waiting, q.sending = nil, q.waiting
	q.mu.Unlock()
	if len(keys) == 0 {
		return nil
	}

	d := l.delete(ctx, keys, limit, avoid)

	// The mirror has not been told of a key that others were folded into, and its push may come after reads resume.
	l.markChanged(d.deleted)
	if slices.ContainsFunc(d.deleted, l.cfg.Service.TakesFolds) {
		q.widened.Add(1) // after the mirror has been told, and before reads resume
	}

	q.mu.Lock()
	q.sending = nil
	l.addToQueue(d.failed)
	drained := q.drained
	empty := q.pending.Load() == 0
	if empty {
		q.drained = nil
	}
	q.mu.Unlock()
	if empty {
		l.mirror.Rejudge()
		l.cfg.Logger.Info("cache: the queued invalidations are delivered")
		close(drained)
	}
	return d.cause
}
