package engine

import (
	"context"
	"errors"
	"sync"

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
	defer fr.close()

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
	t.meter.reads[Bypassed].Add(uint64(len(ids)))
	for i, w := range loading {
		if w.Source, w.err = Bypassed, results[i].err; w.err == nil {
			w.Value = results[i].value
		}
	}
}

// A deferral holds the invalidations of a transaction until its commit.
type deferral struct {
	outer *deferral

	mu        sync.Mutex
	keys      map[*Core]map[string]struct{}
	committed bool
}

// Defer is cache.Cache.Defer. It covers every cache that is used under the context.
func Defer(ctx context.Context) (_ context.Context, commit func() error) {
	e := envOf(ctx).clone()
	d := &deferral{outer: e.deferral, keys: make(map[*Core]map[string]struct{})}
	e.bypass, e.deferral = true, d
	return ambient.WithEnv(ctx, e, false), func() error { return d.commit(ctx) }
}

// hold reports whether d holds keys back until its commit. Transactions around d get them too:
// d may be a savepoint, whose changes nobody sees until the outermost commit.
func (d *deferral) hold(c *Core, keys []string) (held bool) {
	if d == nil {
		return false
	}
	d.outer.hold(c, keys)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.committed {
		return false
	}
	if d.keys[c] == nil {
		d.keys[c] = make(map[string]struct{})
	}
	for _, key := range keys {
		d.keys[c][key] = struct{}{}
	}
	return true
}

func (d *deferral) commit(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock() // held throughout, so that a second commit does not return before the first
	d.committed = true
	var errs []error
	for c, set := range d.keys {
		keys := make([]string, 0, len(set))
		for key := range set {
			keys = append(keys, key)
		}
		if _, err := c.tiers.Invalidate(ctx, c.meter, keys); err != nil {
			errs = append(errs, err)
		} else {
			delete(d.keys, c)
		}
	}
	return errors.Join(errs...)
}
