package engine

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/layer/remote"
)

const (
	reservedFor = time.Second // how long a read has to start a refresh before another may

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

// canLoadLater reports whether the call may start a load that outlives it, with load or else the table's loader.
func (c *call[K, V]) canLoadLater(load LoadFunc[K, V]) bool {
	if c.req.Peek && !c.many || c.purpose == Warming || c.mode == instance.ModeOff {
		return false
	}
	return load != nil || c.t.def.Load != nil || c.t.def.LoadMany != nil
}

// later returns a call that runs load in the background. It belongs to no run of the caller's.
func (c *call[K, V]) later(load LoadFunc[K, V]) *call[K, V] {
	r := new(*c)
	r.req.Load, r.req.Inline, r.req.Peek = load, false, false
	r.purpose, r.runner = refreshing, detached[K, V]{}
	r.ctx, r.env = ambient.WithEnv(c.detached(), new(instance.Env), true), nil
	r.underAlwaysCheck = c.underAlwaysCheck && c.t.AlwaysCheck
	r.arrived, r.due = 0, nil
	return r
}

// refreshDue starts background loads of the entries that the call has found due. With
// Request.RefreshLater it starts none, and returns a function that runs the refresh.
func (c *call[K, V]) refreshDue() (later func()) {
	core, size := c.t.Core, 1
	if c.t.Batches() && c.req.Load == nil {
		size = remote.ChunkSize
	}
	for entries := range slices.Chunk(c.due, size) {
		if !c.req.RefreshLater && len(core.Refreshes) == cap(core.Refreshes) {
			break
		}
		reserved := c.reserve(entries)
		if len(reserved) == 0 {
			continue
		}
		r := c.later(c.req.Refresh)
		if c.req.RefreshLater {
			return func() { r.refresh(reserved, func() {}) }
		}
		if core.Refreshes.TryTake() {
			core.Spawn(func() {
				r.refresh(reserved, func() {
					core.Refreshes.Return()
					core.EndWork()
				})
			})
		}
	}
	return nil
}

// reserve returns the entries that no other read is refreshing, and that are not backing off.
func (c *call[K, V]) reserve(entries []due[K, V]) (reserved []due[K, V]) {
	now := int64(c.now())
	for _, d := range entries {
		b := d.item.Content.backoff()
		until := b.until.Load()
		d.reserved = now + int64(reservedFor)
		if now >= max(until, c.t.backoff.until.Load()) && b.until.CompareAndSwap(until, d.reserved) {
			d.id = c.t.OwnID(d.id)
			reserved = append(reserved, d)
		}
	}
	return reserved
}

// refresh loads reserved entries again, on this goroutine, and calls done within LoadTimeout. It takes a fresher
// entry from the backend if another process has made one, and leaves alone any that is being loaded, here or there.
func (c *call[K, V]) refresh(entries []due[K, V], done func()) {
	entries = slices.DeleteFunc(entries, func(d due[K, V]) bool { // unless it was so slow that another read took over
		return !d.item.Content.backoff().until.CompareAndSwap(d.reserved, d.reserved+int64(instance.MaxDuration))
	})
	var endSpan func()
	c.ctx, endSpan = c.t.Meter.StartRefresh(c.ctx)
	c.many = len(entries) > 1
	wants := make([]want[K, V], len(entries))
	for i, d := range entries {
		wants[i].id = d.id
		c.identify(&wants[i])
	}
	b := c.round(wants)
	b.then = func() {
		b.backOff(entries, wants)
		leaveAll(wants)
		endSpan()
		done()
	}
	b.fill()
}

// backOff sets when the entries, and the entity, may next be refreshed.
func (b *batch[K, V]) backOff(entries []due[K, V], wants []want[K, V]) {
	now := b.now()
	var failed, worked bool
	for i, w := range wants {
		own, f := entries[i].item.Content.backoff(), w.flight
		own.until.Store(int64(now + firstBackoff))
		if f == nil || !w.leads || f.item == nil {
			continue
		}
		failed = failed || f.failed
		worked = worked || !f.failed
		if !f.decision.Stored() {
			own.failed(now, 0)
		} else if b.load.End().Deadline <= now { // it was built from an entry whose own refresh is failing
			f.item.Content.backoff().failures.Store(own.failures.Load())
			f.item.Content.backoff().failed(now, 0)
		}
	}
	if worked {
		b.t.backoff.failures.Store(0)
	} else if failed {
		b.t.backoff.failed(now, entityPatience)
	}
}
