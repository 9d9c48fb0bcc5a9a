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
func (c *call[K, V]) bypass(wants []*want[K, V]) {
	t := c.t
	c.env.load().keepPrivate(NoStore)
	var ids []K
	var hashes []uint64
	var loading []*want[K, V]
	for _, w := range wants {
		if !c.req.Peek && c.admissible(w) {
			ids, hashes, loading = append(ids, w.id), append(hashes, w.hash), append(loading, w)
		}
	}
	if len(ids) == 0 {
		return
	}
	fr := newFrame(&t.entity, c.env.load(), hashes, false)
	fr.private = bypassing
	defer t.core.tiers.Drop(&fr.deps)
	defer fr.close() // if an inline load panics

	var results []loaded[V]
	if l := (&Load[V]{frame: fr}); c.req.Inline {
		results = c.invoke(c.ctx, ids, l)
	} else {
		ctx, cancel := context.WithTimeout(c.ctx, t.def.LoadTimeout)
		defer cancel()
		if err := t.guard("the loader", func() error { results = c.invoke(ctx, ids, l); return nil }); err != nil {
			results = failAll[V](len(ids), t.wrap(err))
		}
	}
	if fr.close(); fr.err != nil && !c.req.Inline {
		results = failAll[V](len(ids), fr.err)
	}
	t.meter.reads[Bypassed].Add(uint64(len(ids)))
	for i, w := range loading {
		if w.Source, w.err = Bypassed, results[i].err; w.err == nil {
			w.Value = results[i].value
		}
	}
}
