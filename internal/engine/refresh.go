package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/layer"
)

const (
	maxRefreshes = 64 // running at once in one cache; an entry that finds no room waits for its next read

	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 30 * time.Second
	// entityPatience is how many refreshes of an entity fail in a row before all of them back off.
	entityPatience = 8
)

// A backoff spaces out attempts that fail.
type backoff struct {
	until    atomic.Int64
	failures atomic.Int32
}

// failed notes a failure, and delays the next attempt unless it is one of the first free ones.
func (b *backoff) failed(now time.Duration, free int32) {
	if n := b.failures.Add(1) - free; n > 0 {
		b.until.Store(int64(now + min(firstBackoff<<min(n-1, 10), maxBackoff)))
	}
}

func (c *call[K, V]) canRefresh() bool {
	if c.req.Peek && !c.probe || c.req.Warm {
		return false
	}
	if c.req.Inline {
		return c.req.Refresh != nil
	}
	return c.req.Load != nil || c.t.def.Load != nil || c.t.def.LoadMany != nil
}

// refresh starts background loads of the entries that the call has found due.
func (c *call[K, V]) refresh() {
	if len(c.due) == 0 {
		return
	}
	size := 1
	if c.t.def.LoadMany != nil && c.req.Load == nil {
		size = layer.ChunkSize
	}
	core := c.t.core
	ctx := c.detached()
	for entries := range slices.Chunk(c.due, size) {
		now := core.tiers.Now()
		if int64(now) < c.t.backoff.until.Load() {
			return
		}
		select {
		case core.refreshing <- struct{}{}:
		default:
			return
		}
		entries = slices.DeleteFunc(entries, func(d due[K, V]) bool {
			b := &d.item.Content.backoff
			until := b.until.Load()
			return int64(now) < until || !b.until.CompareAndSwap(until, int64(now+maxDuration))
		})
		for i := range entries {
			entries[i].id, _, _ = c.t.ids.Own(entries[i].id)
		}
		if len(entries) == 0 || !core.spawn(func() { defer func() { <-core.refreshing }(); c.reload(ctx, entries) }) {
			<-core.refreshing
		}
	}
}

// reload refreshes entries. It takes a fresher one from the backend if another process has made
// one, and leaves alone any that is being loaded already, here or there.
func (c *call[K, V]) reload(ctx context.Context, due []due[K, V]) {
	t := c.t
	req := Request[K, V]{Load: c.req.Load, Terms: c.req.Terms}
	if c.req.Inline {
		req.Load = c.req.Refresh
	}
	// It keeps the caller's values, but belongs to no load of the caller's.
	ctx, end := t.meter.startRefresh(ambient.WithEnv(ctx, new(env), true))
	defer end()
	r := c.fork(ctx, req)
	r.background = true
	wants := make([]*want[K, V], len(due))
	for i, d := range due {
		wants[i] = &want[K, V]{identity: d.identity, counted: true}
	}
	if len(wants) == 1 {
		r.one[0] = wants[0]
	}
	r.round(wants)

	now := t.core.tiers.Now()
	var failed, worked bool
	for i, w := range wants {
		b, f := &due[i].item.Content.backoff, w.flight
		b.until.Store(int64(now + firstBackoff))
		if f == nil {
			continue
		}
		if w.led && f.item != nil {
			if f.err != nil && !errors.Is(f.err, ErrNotFound) {
				failed = true
			} else {
				worked = true
			}
			if fr := f.frame.Load(); !f.stored {
				b.failed(now, 0)
			} else if fr.deadline <= now { // it was built from an entry whose own refresh is failing
				f.item.Content.backoff.failures.Store(b.failures.Load())
				f.item.Content.backoff.failed(now, 0)
			}
		}
		f.leave()
	}
	if worked {
		t.backoff.failures.Store(0)
	} else if failed {
		t.backoff.failed(now, entityPatience)
	}
}
