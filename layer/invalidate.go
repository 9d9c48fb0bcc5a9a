package layer

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/backend"
)

// Invalidate deletes generations, and returns how many of them existed. It goes ahead on a
// cancelled ctx. What the backend does not acknowledge is queued, and the error matches ErrQueued.
func (t *Tiers) Invalidate(ctx context.Context, obs Observer, keys []string) (existed int, err error) {
	if !t.enter() {
		return 0, ErrClosed
	}
	defer t.work.Done()
	if t.cfg.Backend != nil {
		var failed []string
		var cause error
		if t.breaker.state.Load() == down {
			failed, cause = keys, *t.breaker.cause.Load()
		} else {
			start := time.Now()
			existed, failed, cause = t.remove(context.WithoutCancel(ctx), keys)
			obs.BackendCall(ctx, StepInvalidate, start, time.Since(start), cause)
		}
		if len(failed) > 0 {
			t.enqueue(failed, cause)
			err = fmt.Errorf("%w: %w", ErrQueued, cause)
		}
	}
	// Only now: a read that ran before the delete could confirm the old value again (ordering 3).
	t.changeAll(keys)
	return existed, err
}

func (t *Tiers) changeAll(keys []string) {
	if slices.ContainsFunc(keys, t.cfg.Service.IsTag) {
		t.counters.change(t.tagsKey)
	}
	for _, key := range keys {
		t.counters.change(key)
	}
}

// remove deletes keys from the backend, and returns those that it may have failed to, with a cause.
func (t *Tiers) remove(ctx context.Context, keys []string) (existed int, failed []string, cause error) {
	if slices.ContainsFunc(keys, t.cfg.Service.IsTag) {
		// A load that names a tag late relies on gen:tags having gone before the tag (ordering 5).
		if _, _, err := t.removeChunks(ctx, []string{t.tagsKey}); err != nil {
			others := slices.DeleteFunc(slices.Clone(keys), t.cfg.Service.IsTag)
			existed, failed, _ = t.removeChunks(ctx, others)
			tags := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !t.cfg.Service.IsTag(key) })
			return existed, append(failed, tags...), err
		}
	}
	return t.removeChunks(ctx, keys)
}

func (t *Tiers) removeChunks(ctx context.Context, keys []string) (existed int, failed []string, cause error) {
	reached := true
	for chunk := range slices.Chunk(keys, ChunkSize) {
		if !reached {
			failed = append(failed, chunk...)
			continue
		}
		ops := make([]backend.Op, len(chunk))
		for i, key := range chunk {
			ops[i] = backend.Op{Kind: backend.Delete, Key: key}
		}
		reached = t.call(ctx, ops, t.cfg.Timeout) == nil
		for _, op := range ops {
			if op.Err != nil {
				failed, cause = append(failed, op.Key), op.Err
			} else if op.OK {
				existed++
			}
		}
	}
	return existed, failed, cause
}
