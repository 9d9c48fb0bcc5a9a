package link

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/backend"
)

// Invalidate deletes generations, and returns how many of them existed. It goes ahead on a
// cancelled ctx. What the backend does not acknowledge is queued, and the error matches ErrQueued.
func (l *Link) Invalidate(ctx context.Context, obs Observer, keys []string) (existed int, err error) {
	if !l.enter() {
		return 0, ErrClosed
	}
	defer l.work.Done()
	var d deletion
	switch {
	case l.cfg.Backend == nil:
	case l.breaker.state() == down:
		d = deletion{failed: keys, cause: *l.breaker.cause.Load()}
	default:
		start := time.Now()
		d = l.delete(context.WithoutCancel(ctx), keys)
		obs.BackendCall(ctx, StepInvalidate, start, time.Since(start), d.cause)
	}
	if len(d.failed) > 0 {
		l.enqueue(d.failed, d.cause)
		err = fmt.Errorf("%w: %w", ErrQueued, d.cause)
	}
	// Only now: a read that ran before the delete could confirm the old value again (ordering 3).
	l.markChanged(keys)
	return d.existed, err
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
	existed int
	failed  []string // the keys that may not have been deleted
	cause   error    // why
}

// delete deletes keys from the backend. A load that names a tag late relies on gen:tags having
// gone before the tag (ordering 5), so if that delete fails, the tags are not tried.
func (l *Link) delete(ctx context.Context, keys []string) deletion {
	isTag := l.cfg.Service.IsTag
	if !slices.ContainsFunc(keys, isTag) {
		return l.deleteChunks(ctx, keys)
	}
	first := l.deleteChunks(ctx, []string{l.cfg.Service.Tags()})
	if first.cause == nil {
		return l.deleteChunks(ctx, keys)
	}
	d := l.deleteChunks(ctx, slices.DeleteFunc(slices.Clone(keys), isTag))
	tags := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !isTag(key) })
	return deletion{d.existed, append(d.failed, tags...), cmp.Or(d.cause, first.cause)}
}

func (l *Link) deleteChunks(ctx context.Context, keys []string) (d deletion) {
	reached := true
	for chunk := range slices.Chunk(keys, ChunkSize) {
		if !reached {
			d.failed = append(d.failed, chunk...)
			continue
		}
		ops := make([]backend.Op, len(chunk))
		for i, key := range chunk {
			ops[i] = backend.Op{Kind: backend.Delete, Key: key}
		}
		reached = l.call(ctx, ops, l.cfg.Timeout) == nil
		for _, op := range ops {
			if op.Err != nil {
				d.failed, d.cause = append(d.failed, op.Key), op.Err
			} else if op.OK {
				d.existed++
			}
		}
	}
	return d
}
