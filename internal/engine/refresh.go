package engine

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/layer/remote"
)

const (
	maxRefreshes = 64          // running at once in one cache; an entry that finds no room waits for its next read
	reservedFor  = time.Second // how long a read has to start a refresh before another may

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

// A due is an entry that was served, and is due a refresh.
type due[K comparable, V any] struct {
	id       K
	item     *item[K, V]
	reserved int64 // what this read has set the item's backoff to
}

func (c *call[K, V]) canRefresh() bool {
	return c.mode != ModeOff && c.canLoadInBackground(c.req.Refresh)
}

// canLoadInBackground reports whether the call may start a load that outlives it. An Inline request needs
// a loader for that purpose, which is forInline.
func (c *call[K, V]) canLoadInBackground(forInline LoadFunc[K, V]) bool {
	if c.req.Peek && !c.probe || c.req.Warm {
		return false
	}
	if c.req.Inline {
		return forInline != nil
	}
	return c.req.Load != nil || c.t.def.Load != nil || c.t.def.LoadMany != nil
}

// refreshDue starts background loads of the entries that the call has found due. With
// Request.RefreshLater it starts none, and returns a function that runs the refresh.
func (c *call[K, V]) refreshDue() (later func()) {
	core, size := c.t.core, 1
	if c.t.Batches() && c.req.Load == nil {
		size = remote.ChunkSize
	}
	for entries := range slices.Chunk(c.due, size) {
		if !c.req.RefreshLater && len(core.refreshing) == cap(core.refreshing) {
			break
		}
		if entries = c.reserve(entries); len(entries) == 0 {
			continue
		}
		r := c.refresher()
		if c.req.RefreshLater {
			return func() { r.refresh(entries) }
		}
		select {
		case core.refreshing <- struct{}{}:
			core.spawn(func() {
				defer func() { <-core.refreshing }()
				r.refresh(entries)
			})
		default:
		}
	}
	return nil
}

// reserve returns the entries that no other read is refreshing, and that are not backing off.
func (c *call[K, V]) reserve(entries []due[K, V]) (reserved []due[K, V]) {
	now := int64(c.t.core.Mirror.Now())
	for _, d := range entries {
		until := d.item.Content.backoff().until.Load()
		d.reserved = now + int64(reservedFor)
		if now >= max(until, c.t.backoff.until.Load()) && d.item.Content.backoff().until.CompareAndSwap(until, d.reserved) {
			d.id = c.t.OwnID(d.id)
			reserved = append(reserved, d)
		}
	}
	return reserved
}

// refresher returns a call that refreshes what c found due. It belongs to no load of the caller's.
func (c *call[K, V]) refresher() *call[K, V] {
	req := Request[K, V]{Load: c.req.Load, Terms: c.req.Terms, Aliases: c.req.Aliases, RefreshLater: c.req.RefreshLater}
	req.Credentials, req.ClaimedIdentity = c.req.Credentials, c.req.ClaimedIdentity
	if c.req.Inline {
		req.Load = c.req.Refresh
	}
	r := c.t.callFor(ambient.WithEnv(c.detached(), new(env), true), req, c.variant, nil)
	r.background = true
	return &r
}

// refresh loads reserved entries again. It takes a fresher one from the backend if another process
// has made one, and leaves alone any that is being loaded already, here or there.
func (c *call[K, V]) refresh(entries []due[K, V]) {
	t := c.t
	entries = slices.DeleteFunc(entries, func(d due[K, V]) bool { // unless it was so slow that another read has taken over
		return !d.item.Content.backoff().until.CompareAndSwap(d.reserved, d.reserved+int64(maxDuration))
	})
	ctx, end := t.meter.StartRefresh(c.ctx)
	defer end()
	c.ctx, c.single = ctx, len(entries) == 1
	wants := make([]want[K, V], len(entries))
	for i, d := range entries {
		wants[i].counted = true
		c.want(&wants[i], d.id)
	}
	defer leaveAll(wants)
	c.round(wants)

	now := t.core.Mirror.Now()
	var failed, worked bool
	for i, w := range wants {
		b, f := entries[i].item.Content.backoff(), w.flight
		if b.until.Store(int64(now + firstBackoff)); f == nil || !w.leads || f.item == nil {
			continue
		}
		bad := f.err != nil && !errors.Is(f.err, ErrNotFound)
		failed, worked = failed || bad, worked || !bad
		if !f.decision.Stored() {
			b.failed(now, 0)
		} else if f.load.Load().deadline <= now { // it was built from an entry whose own refresh is failing
			f.item.Content.backoff().failures.Store(b.failures.Load())
			f.item.Content.backoff().failed(now, 0)
		}
	}
	if worked {
		t.backoff.failures.Store(0)
	} else if failed {
		t.backoff.failed(now, entityPatience)
	}
}
