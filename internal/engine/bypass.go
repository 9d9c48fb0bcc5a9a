package engine

import (
	"context"

	"github.com/lamina/lamina/internal/ambient"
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
	c.env.running().keepPrivate(NoStore)
	var ids []K
	var hashes []uint64
	var loading []int
	for i := range wants {
		if w := &wants[i]; !w.done && !c.req.Peek && c.mayGoOn(w) {
			ids, hashes, loading = append(ids, w.id), append(hashes, w.who.hash), append(loading, i)
		}
	}
	if len(ids) == 0 {
		return
	}
	active := c.newActiveLoad(hashes)
	active.bypassed, active.private = true, NoStore
	defer active.collector.Release()
	defer active.close() // if an inline load panics

	b := batch[K, V]{call: *c}
	results := b.runLoader(c.ctx, ids, &Load[V]{active: active, freeTurn: func() {}, release: func(next) {}})
	if active.close(); active.err != nil && !c.req.Inline {
		results = failAll[V](len(ids), active.err)
	}
	c.t.meter.reads[Bypassed].Add(uint64(len(ids)))
	for i, at := range loading {
		w := &wants[at]
		if w.Source, w.err = Bypassed, results[i].err; w.err == nil {
			w.Value = results[i].value
		}
	}
}

// Skip counts a request that a middleware passes around the cache. If cause is not nil it is
// logged, once a minute at most; it must hold no secret. A load that ctx belongs to is not stored.
func (e *entity) Skip(ctx context.Context, cause error) {
	e.meter.reads[Bypassed].Add(1)
	envOf(ctx).running().keepPrivate(NoStore)
	if cause != nil {
		e.skipLog.Do(func() {
			e.core.log.WarnContext(ctx, "cache: a request bypasses the cache", "entity", e.keys.Entity, "error", cause)
		})
	}
}
