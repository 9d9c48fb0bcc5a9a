package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// Invalidate drops records, with all their variants. ctx needs the scopes only.
func (t *Table[K, V]) Invalidate(ctx context.Context, ids ...K) error {
	if t.def.Normalize != nil {
		ids = slices.Clone(ids)
		for i, id := range ids {
			ids[i] = t.def.Normalize(id)
		}
	}
	return instance.InvalidateIDs(ctx, &t.Entity, t.ids, ids)
}

// Set invalidates the record, and stores v as this variant if the table has no other source of values.
// Whatever keeps v from being stored, the invalidation goes ahead.
func (t *Table[K, V]) Set(ctx context.Context, id K, v V) error {
	hasSource := t.def.Load != nil || t.def.LoadMany != nil || t.def.Tags != nil
	if hasSource || t.Mode() == instance.ModeOff || instance.EnvOf(ctx).Bypassed() {
		return t.Invalidate(ctx, id) // v may be older than the source's value, or be rolled back
	}
	r := loaded[V]{value: v}
	c, subject, who, err := t.locate(ctx, id)
	if err == nil {
		err = t.recode(&r)
	}
	if err != nil {
		result := t.Invalidate(ctx, id)
		if result != nil && !errors.Is(result, remote.ErrQueued) {
			return result
		}
		return instance.WithFailure(result, err)
	}
	s := c.open(1, 0)
	defer s.Close()
	subject.NoLease = true
	t.Meter.Invalidations[metrics.TargetRecord].Add(1)
	result := c.describe(&instance.Report{Deadline: generation.Forever}, &r)
	result.Premises = []envelope.Premise{setPremise}
	outcome, err := s.Write(context.WithoutCancel(ctx), s.Add(subject), result)
	release(t.Core, c.storeLocally(&who, &r, bySet, &result, &outcome))
	return err
}

// locate returns a call under ctx, and where the entry of id is for that.
func (t *Table[K, V]) locate(ctx context.Context, id K) (c call[K, V], s layer.Subject, who identity[K], err error) {
	id = t.normalize(id)
	err = t.begin(ctx, &c, nil)
	if err == nil {
		s, err = c.knownSubject(id)
	}
	if err == nil {
		err = t.identify(&who, id, c.variant.Hash)
	}
	return c, s, who, err
}

// Key returns the backend key that the entry of id has now.
func (t *Table[K, V]) Key(ctx context.Context, id K) (string, error) {
	c, subject, _, err := t.locate(ctx, id)
	if err != nil {
		return "", err
	}
	s := c.open(1, 0)
	defer s.Close()
	key, ok := s.Key(c.ctx, s.Add(subject))
	if !ok {
		return "", t.Wrap(errors.Join(errors.New("the key holds generations, which the backend cannot give now"), ctx.Err()))
	}
	return key, nil
}
