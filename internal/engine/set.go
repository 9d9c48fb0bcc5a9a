package engine

import (
	"context"
	"errors"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/layer"
)

// Set invalidates the record, and stores v as this variant. Whatever keeps v from being stored,
// the invalidation goes ahead.
func (t *Table[K, V]) Set(ctx context.Context, id K, v V) error {
	id = t.normalize(id)
	invalidate := func() error { return invalidateRecords(ctx, t.core, t.meter, t.keys, t.ids, []K{id}) }
	if e := envOf(ctx); e != nil && e.deferral != nil {
		return invalidate()
	}
	c, err := t.resolve(ctx, ambient.From(ctx), Request[K, V]{})
	var r loaded[V]
	if err == nil {
		r = t.recode(v)
		err = r.err
	}
	if err != nil {
		if failure := invalidate(); !errors.Is(failure, layer.ErrQueued) && failure != nil {
			return failure
		} else if failure != nil {
			return WithFailure(failure, err)
		}
		return err
	}

	s := c.open(1)
	defer s.Close()
	var slot layer.Slot
	if err := c.place(s, &slot, id); err != nil {
		return err
	}
	w := want[K, V]{identity: identity[K]{id: id}}
	if err := c.identify(&w); err != nil {
		return err
	}
	c.decide(&slot, newFrame(&t.entity, nil, nil, false), &r)
	t.meter.invalidations[TargetRecord].Add(1)
	err = s.Write(context.WithoutCancel(ctx), &slot)
	it, _ := c.settle(w.identity, &slot, nil, r.value)
	t.core.tiers.Release(&it.Entry)
	return err
}

// Key returns the backend key that the entry of id has now.
func (t *Table[K, V]) Key(ctx context.Context, id K) (string, error) {
	c, err := t.newCall(ctx, Request[K, V]{})
	if err != nil {
		return "", err
	}
	s := c.open(1)
	defer s.Close()
	var slot layer.Slot
	if err := c.place(s, &slot, t.normalize(id)); err != nil {
		return "", err
	}
	key, ok := s.Key(ctx, &slot)
	if !ok {
		return "", t.wrap(errors.Join(errors.New("the key holds generations, which the backend cannot give now"), ctx.Err()))
	}
	return key, nil
}
