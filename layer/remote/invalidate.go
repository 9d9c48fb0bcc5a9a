package remote

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/layer/remote/failover"
)

// Invalidate deletes generations, and returns how many of them existed. It goes ahead on a
// cancelled ctx. What the backend does not acknowledge is queued, and the error matches ErrQueued.
func (l *Link) Invalidate(ctx context.Context, obs Observer, keys []string) (existed int, err error) {
	l.scheduleRepeat(keys)
	return l.invalidateFor(ctx, obs, keys)
}

// InvalidateOnce is Invalidate with no repeat after ReplicaLag, for a caller that makes its own.
func (l *Link) InvalidateOnce(ctx context.Context, obs Observer, keys []string) error {
	_, err := l.invalidateFor(ctx, obs, keys)
	return err
}

// invalidateFor is invalidate for a caller, who is told whether other instances will see it in time.
func (l *Link) invalidateFor(ctx context.Context, obs Observer, keys []string) (existed int, err error) {
	if !l.enter() {
		return 0, ErrClosed
	}
	defer l.work.Done()
	start := time.Now()
	d := l.invalidate(context.WithoutCancel(ctx), keys)
	if d.sent {
		obs.BackendCall(ctx, StepInvalidate, start, time.Since(start), d.cause)
	}
	if cause := cmp.Or(d.cause, l.unsettled(keys, start.Add(l.cfg.Timeout), d)); cause != nil {
		err = fmt.Errorf("%w: %w", ErrQueued, cause)
	}
	return d.existed, err
}

// invalidate deletes or queues keys, and then tells the mirror.
func (l *Link) invalidate(ctx context.Context, keys []string) (d deletion) {
	if l.cfg.Backend != nil {
		d = l.delete(ctx, keys, l.cfg.Timeout, l.breaker.state.Load().causes(down))
	}
	if len(d.failed) > 0 {
		l.enqueue(d.failed, d.cause)
	}
	// The delete comes first, or a read that ran before it could confirm the old value again.
	l.markChanged(keys)
	return d
}

// unsettled returns an error if deletes that were acknowledged went to a primary that is new.
// Other instances may still be reading the old one, so they are sure to see the deletes only once the recovery is over.
func (l *Link) unsettled(keys []string, deadline time.Time, d deletion) error {
	v := l.breaker.state.Load()
	if d.cause == nil && !l.identified(v) {
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		defer cancel()
		// If the primary is not identified in time, the acknowledgement stands.
		v, _ = l.awaitIdentity(ctx, func(*backendState) bool { return false })
	}
	for _, key := range keys {
		if l.troubleOf(v, key).health == recovering {
			return failover.ErrRecovering
		}
	}
	return nil
}

// resend deletes keys again for the guard, and returns those that failed.
func (l *Link) resend(ctx context.Context, keys []string) []string {
	defer l.markChanged(keys) // behind a proxy, a read may have confirmed a value that came back
	return l.delete(ctx, keys, l.cfg.Timeout, backend.NodeErrors{}).failed
}

func (l *Link) markChanged(keys []string) {
	if slices.ContainsFunc(keys, l.cfg.Service.IsTag) {
		l.mirror.Changed(l.cfg.Service.Tags())
	}
	for _, key := range keys {
		l.mirror.Changed(key)
	}
}

// A deletion is how a number of deletes went.
type deletion struct {
	sent    bool // there was a round trip
	existed int
	deleted []string // the keys whose deletes were acknowledged
	failed  []string // the others
	cause   error    // why
}

func (d *deletion) fail(key string, cause error) { d.failed, d.cause = append(d.failed, key), cause }

// delete deletes keys from the backend, with a time limit for each round trip. It does not try the
// nodes in avoid, and adds those that it fails to reach.
//
// A load that names a tag late relies on gen:tags having gone before the tag, so if
// that delete fails, the tags are not tried.
func (l *Link) delete(ctx context.Context, keys []string, limit time.Duration, avoid backend.NodeErrors) (d deletion) {
	avoided := func(key string) error {
		if len(avoid) == 0 {
			return nil
		}
		return cmp.Or(avoid[l.nodeOf(key)], avoid[anyNode])
	}
	isTag := l.cfg.Service.IsTag
	var tagsFailure error
	if slices.ContainsFunc(keys, func(key string) bool { return isTag(key) && avoided(key) == nil }) {
		tagsFailure = avoided(l.cfg.Service.Tags())
		if tagsFailure == nil {
			first := l.deleteChunk(ctx, []string{l.cfg.Service.Tags()}, limit, avoid)
			d.sent, tagsFailure = true, first[0].Err
			delete(avoid, anyNode) // a backend that names no nodes may have several all the same
		}
	}
	for chunk := range slices.Chunk(keys, ChunkSize) {
		ready := make([]string, 0, len(chunk))
		for _, key := range chunk {
			if err := avoided(key); err != nil {
				d.fail(key, err)
			} else if tagsFailure != nil && isTag(key) {
				d.fail(key, tagsFailure)
			} else {
				ready = append(ready, key)
			}
		}
		for _, op := range l.deleteChunk(ctx, ready, limit, avoid) {
			d.sent = true
			if op.Err != nil {
				d.fail(op.Key, op.Err)
				continue
			}
			d.deleted = append(d.deleted, op.Key)
			if op.OK {
				d.existed++
			}
		}
	}
	return d
}

// deleteChunk deletes keys in one round trip, and has the guard record those that were acknowledged.
func (l *Link) deleteChunk(
	ctx context.Context, keys []string, limit time.Duration, avoid backend.NodeErrors,
) []backend.Op {
	if len(keys) == 0 {
		return nil
	}
	kinds := []backend.Kind{backend.Delete}
	var ticket failover.Ticket
	if l.guard != nil {
		ticket = l.guard.Ticket()
		if l.guard.NeedsWitnesses() {
			kinds = []backend.Kind{backend.Get, backend.Delete}
		}
	}
	ops := make([]backend.Op, 0, len(kinds)*len(keys))
	for _, kind := range kinds {
		for _, key := range keys {
			ops = append(ops, backend.Op{Kind: kind, Key: key})
		}
	}
	_ = l.call(ctx, ops, limit) // each operation has its own error
	if len(ops) > len(keys) {
		l.guard.Witness(ops[:len(keys)], ops[len(keys):])
		ops = ops[len(keys):]
	}
	for _, op := range ops {
		if !answered(op.Err) {
			avoid[l.nodeOf(op.Key)] = op.Err
		}
	}
	if l.guard != nil && !l.guard.Record(ticket, ops) {
		for i := range ops {
			ops[i].Err = failover.ErrRecovering // so the queue sends them again
		}
	}
	return ops
}
