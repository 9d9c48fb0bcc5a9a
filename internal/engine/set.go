package engine

import (
	"context"
	"errors"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/remote"
)

// Set invalidates the record, and stores v as this variant if the table has no other source of values.
// Whatever keeps v from being stored, the invalidation goes ahead.
func (t *Table[K, V]) Set(ctx context.Context, id K, v V) error {
	id = t.normalize(id)
	invalidate := func() error { return invalidateRecords(ctx, t.core, t.meter, t.keys, t.ids, []K{id}) }
	hasSource := t.def.Load != nil || t.def.LoadMany != nil || t.def.Tags != nil
	if hasSource || t.Mode() == ModeOff || envOf(ctx).bypassed() {
		return invalidate() // v may be older than the source's value, or be rolled back
	}
	c, err := t.newCall(ctx, Request[K, V]{})
	var r loaded[V]
	if err == nil {
		r, err = t.recode(v)
	}
	if err != nil {
		result := invalidate()
		if result != nil && !errors.Is(result, remote.ErrQueued) {
			return result
		}
		return WithFailure(result, err)
	}

	subject, err := c.subject(id)
	if err != nil {
		return err
	}
	var who identity[K]
	_ = t.identify(&who, id, c.variant.hash) // subject has written the id
	s := c.open(1, 0)
	defer s.Close()
	subject.NoLease = true
	subject.Known = t.variedScopes(c.variant.values)
	t.meter.Invalidations[metrics.TargetRecord].Add(1)
	result := c.describe(c.newActiveLoad(nil), &r)
	result.AbsentKeys = []string{setName}
	outcome, err := s.Write(context.WithoutCancel(ctx), s.Add(subject), result)
	t.core.Local.Release(&c.storeLocally(&who, r.value, bySet, &result, &outcome).Entry)
	return err
}

// Key returns the backend key that the entry of id has now.
func (t *Table[K, V]) Key(ctx context.Context, id K) (string, error) {
	c, err := t.newCall(ctx, Request[K, V]{})
	if err != nil {
		return "", err
	}
	subject, err := c.subject(t.normalize(id))
	if err != nil {
		return "", err
	}
	s := c.open(1, 0)
	defer s.Close()
	key, ok := s.Key(c.ctx, s.Add(subject))
	if !ok {
		return "", t.wrap(errors.Join(errors.New("the key holds generations, which the backend cannot give now"), ctx.Err()))
	}
	return key, nil
}
