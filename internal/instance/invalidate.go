package instance

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/remote"
)

// invalidate deletes generations, now or at the commit of the transaction that ctx belongs to.
func (c *Core) invalidate(
	ctx context.Context, m *metrics.Meter, kind metrics.Target, keys []string,
) (existed int, err error) {
	if c.Closed() {
		return 0, remote.ErrClosed
	}
	m.Invalidations[kind].Add(uint64(len(keys)))
	if e := EnvOf(ctx); len(keys) == 0 || e != nil && e.deferral.hold(c, keys) {
		return 0, nil
	}
	return c.Link.Invalidate(ctx, m, keys)
}

// WithFailure joins the result of an invalidation with a failure in the same call. Callers take
// ErrQueued for a success, so the result matches it only if nothing failed.
func WithFailure(result, failure error) error {
	if failure != nil && errors.Is(result, remote.ErrQueued) {
		return fmt.Errorf("%w; for the rest of the call, %s", failure, result.Error())
	}
	return errors.Join(result, failure)
}

// InvalidateGenerations deletes generations by their keys, for the operator's tool. It returns
// how many existed.
func (c *Core) InvalidateGenerations(
	ctx context.Context, kind metrics.Target, keys ...string,
) (existed int, err error) {
	return c.invalidate(ctx, c.Metrics.Meter, kind, keys)
}

// InvalidateAll drops everything in the service.
func (c *Core) InvalidateAll(ctx context.Context) error {
	_, err := c.invalidate(ctx, c.Metrics.Meter, metrics.TargetAll, []string{c.service.All()})
	return err
}

// InvalidateScope drops everything under one value of a scope.
func (c *Core) InvalidateScope(ctx context.Context, scope *keyspace.Dimension, text string) error {
	d := ambient.UnwrapAll([]*keyspace.Dimension{scope})[0]
	if err := grammar.CheckDimension(d, true); err != nil {
		return fmt.Errorf("cache: InvalidateScope: %w", err)
	}
	value := d.Settle(text)
	if value.Text == "" {
		return fmt.Errorf("cache: InvalidateScope: %w", d.Missing(value))
	}
	keys := []string{c.service.Scope(d.Name, value.Text, d.Secret)}
	var mistake error
	for _, e := range c.Entities() {
		switch i := slices.Index(e.Keys.Dims, d); {
		case i < 0:
		case !d.Scoped.Load():
			mistake = fmt.Errorf("cache: InvalidateScope: %q is in no Scope, only in the Vary of entity %q, whose entries stay",
				d.Name, e.Name)
		case e.unscoped.Load()&(1<<i) != 0:
			keys = append(keys, e.generation) // some of its entries do not rest on the scope
		}
	}
	_, err := c.invalidate(ctx, c.Metrics.Meter, metrics.TargetScope, keys)
	return WithFailure(err, mistake)
}

// InvalidateTags drops everything that has one of the tags. An empty tag is an error, but the others go.
func (c *Core) InvalidateTags(ctx context.Context, tags ...string) error {
	keys, bad := c.tagKeys(tags)
	_, err := c.invalidate(ctx, c.Metrics.Meter, metrics.TargetTag, keys)
	return WithFailure(err, bad)
}

// tagKeys returns the keys of the tags that are valid, and an error if one is not.
func (c *Core) tagKeys(tags []string) (keys []string, bad error) {
	keys = make([]string, 0, len(tags))
	for i, tag := range tags {
		if tag == "" {
			bad = fmt.Errorf("cache: InvalidateTags: tags[%d]: %w", i, errEmptyTag)
		} else {
			keys = append(keys, c.service.Tag(tag))
		}
	}
	return keys, bad
}

// InvalidateAll drops the entity's entries, in every scope and version.
func (e *Entity) InvalidateAll(ctx context.Context) error {
	_, err := e.Core.invalidate(ctx, e.Meter, metrics.TargetEntity, []string{e.generation})
	return err
}

// InvalidateIDs drops records of e, with all their variants. ctx needs the scopes only.
func InvalidateIDs[K comparable](ctx context.Context, e *Entity, encoder *grammar.IDEncoder[K], ids []K) error {
	return invalidateRecords(ctx, e.Core, e.Meter, e.Keys, encoder, ids)
}

// Invalidate is cache.Invalidate, or with hidden set, cache.InvalidateHidden.
func Invalidate[K comparable](
	ctx context.Context, c *Core, name string, scope []*keyspace.Dimension, hidden bool, ids []K,
) error {
	c.mu.RLock()
	e := c.entities[name]
	c.mu.RUnlock()
	if e != nil {
		hidden = e.HideIDs
	}
	if err := grammar.CheckEntity(name); err != nil {
		return fmt.Errorf("cache: Invalidate: entity %w", err)
	}
	encoder, err := newIDEncoder[K](c, name, hidden)
	if err != nil {
		return fmt.Errorf("cache: entity %q: %w", name, err)
	}
	keys, err := grammar.NewTemplate(grammar.Schema{Service: c.Service(), Entity: name, Scope: ambient.UnwrapAll(scope)})
	if err != nil {
		return fmt.Errorf("cache: entity %q: %w", name, err)
	}
	var mismatch error
	m := c.Metrics.Meter
	if e != nil {
		if !slices.EqualFunc(e.Keys.Dims[:e.Keys.Scopes], keys.Dims, func(a, b *ambient.Dimension) bool {
			return a.Name == b.Name && a.Secret == b.Secret
		}) {
			return e.Wrap(errors.New("the scope given to Invalidate is not the entity's Scope"))
		}
		m = e.Meter
		for i := 0; i < len(ids) && mismatch == nil; i++ {
			if err := encoder.CheckAgainst(e.idForm, ids[i]); err != nil {
				mismatch = e.Wrap(err)
			}
		}
	}
	err = invalidateRecords(ctx, c, m, keys, encoder, ids)
	if e == nil && err == nil && len(ids) > 0 {
		return c.checkScopes(ctx, keys)
	}
	return WithFailure(err, mismatch)
}

// scopeMarkOf returns the mark that the generation of an entity with these scopes holds.
func scopeMarkOf(keys *grammar.Template) envelope.Mark {
	var text []byte
	for _, d := range keys.Dims[:keys.Scopes] {
		text = fmt.Appendf(text, "%s %t\n", d.Name, d.Secret)
	}
	return envelope.Mark(1 + crc32.ChecksumIEEE(text)%envelope.MaxMark)
}

// checkScopes asks the backend whether the entity is cached under the scopes of keys. If not, it drops the
// whole entity, since it cannot name the records.
func (c *Core) checkScopes(ctx context.Context, keys *grammar.Template) error {
	ops := []backend.Op{{Kind: backend.Get, Key: c.service.Entity(keys.Entity)}}
	budget := c.Link.NewBudget(0)
	ctx = context.WithoutCancel(ctx)
	if !c.Link.HasBackend() || !c.Link.Send(ctx, &budget, c.Metrics.Meter, remote.StepGenerations, ops) {
		return nil
	}
	if mark := envelope.MarkOf(envelope.ParseGeneration(ops[0].Value)); mark == 0 || mark == scopeMarkOf(keys) {
		return nil
	}
	_, err := c.invalidate(ctx, c.Metrics.Meter, metrics.TargetEntity, []string{ops[0].Key})
	return WithFailure(err, fmt.Errorf("cache: entity %q: the scope given to Invalidate is not the Scope that the "+
		"entity is cached under, so all its records were invalidated", keys.Entity))
}

// invalidateRecords drops the records of all the ids that can be encoded.
func invalidateRecords[K comparable](
	ctx context.Context, c *Core, m *metrics.Meter, keys *grammar.Template, encoder *grammar.IDEncoder[K], ids []K,
) error {
	scopes := make([]string, keys.Scopes)
	ctx, state := ambient.Of(ctx)
	_, bad := keys.Resolve(ctx, state, scopes, nil)
	var records []string
	if bad == nil {
		var buf []byte
		for _, id := range ids {
			var err error
			buf, err = encoder.Append(buf[:0], id)
			if err != nil {
				bad = err
			} else {
				records = append(records, keys.Record(buf, scopes))
			}
		}
	}
	_, err := c.invalidate(ctx, m, metrics.TargetRecord, records)
	if bad != nil {
		return WithFailure(err, fmt.Errorf("cache: entity %q: %w", keys.Entity, bad))
	}
	return err
}
