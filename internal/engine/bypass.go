package engine

import (
	"cmp"
	"context"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
)

// Bypass is cache.Bypass.
func Bypass(ctx context.Context) context.Context {
	e := envOf(ctx).clone()
	e.bypass = true
	return ambient.WithEnv(ctx, e, false)
}

// bypass loads the wants for this caller only. The loader runs on the caller's goroutine and
// under its context, which may hold a transaction.
func (c *call[K, V]) bypass(wants []want[K, V]) {
	parent := c.env.running()
	var ids []K
	var hashes []uint64
	var loading []int
	for i := range wants {
		if w := &wants[i]; !w.done && !c.req.Peek && c.mayGoOn(w) {
			ids, hashes, loading = append(ids, w.id), append(hashes, w.who.hash), append(loading, i)
		}
	}
	if len(ids) == 0 {
		parent.readUncached(&c.t.entity)
		return
	}
	active := c.newActiveLoad(hashes)
	active.bypassed, active.private = true, metrics.NoStore
	defer active.collector.Release()
	defer func() {
		if active.close(); !active.passThrough {
			parent.readUncached(&c.t.entity)
		}
	}()

	b := batch[K, V]{call: *c}
	l := newLoad[V](active)
	if !c.env.bypassed() { // a transaction may hold the connection that the running loads wait for
		turn := b.takeTurn(c.ctx)
		defer turn.free()
		l.freeTurn = turn.free
		if turn.err != nil {
			for _, at := range loading {
				c.fail(&wants[at], turn.err)
			}
			return
		}
	}
	results := b.runLoader(c.ctx, ids, l)
	if active.close(); active.err != nil && !c.req.Inline {
		results = failAll[V](len(ids), active.err)
	}
	why := metrics.Note{Reason: metrics.Bypass}
	if c.req.Load != nil && !c.req.Inline {
		why = cmp.Or(c.t.capturable(c.ctx), why)
	}
	c.t.countBypassed(len(ids), why)
	for i, at := range loading {
		w := &wants[at]
		if w.Source, w.err = Bypassed, results[i].err; w.err == nil {
			w.Value, w.uncopied = results[i].value, results[i].private != 0
		}
		if cause := results[i].private; cause != 0 {
			c.t.meter.NotStored[cause].Add(1)
		}
	}
}

// Skip counts a request that a middleware passes around the cache. If cause is not nil it is
// logged, once a minute at most; it must hold no secret. A load that ctx belongs to is not stored.
func (e *entity) Skip(ctx context.Context, cause error) {
	e.SkipFor(ctx, metrics.Note{Reason: metrics.PassedOn}, cause)
}

// SkipFor is Skip with a note for the status page.
func (e *entity) SkipFor(ctx context.Context, why metrics.Note, cause error) {
	if cause != nil {
		why.Saw = cause.Error()
	}
	e.countBypassed(1, why)
	envOf(ctx).running().readUncached(e)
	if cause != nil {
		e.skipLog.Do(func() {
			e.core.log.WarnContext(ctx, "cache: a request bypasses the cache", "entity", e.keys.Entity, "error", cause)
		})
	}
}
