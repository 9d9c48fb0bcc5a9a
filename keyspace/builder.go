package keyspace

import (
	"context"
	"errors"
	"fmt"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/keyspace/grammar"
)

// A Schema describes the keys of one entity.
type Schema struct {
	Service string // as cache.Config.Service
	Entity  string // as cache.Spec.Name
	Version int    // as cache.Spec.Version

	// Shape describes the value, as codec.Plan.Shape does. The key's shape segment is a hash of
	// it, the id's type and the dimensions' names.
	Shape string

	Scope []*Dimension // stand before the generation
	Vary  []*Dimension // stand after the id
}

// A Builder writes the entry keys of one entity, exactly as a cache does. It is safe for concurrent use.
//
// K is an integer, string, bool, text marshaler or cache.Query, or an array or struct of those.
type Builder[K comparable] struct {
	template *grammar.Template
	ids      *grammar.IDEncoder[K]
}

// NewBuilder checks s and K. Its errors name the field at fault.
func NewBuilder[K comparable](s Schema) (*Builder[K], error) {
	if err := grammar.CheckName(s.Service); err != nil {
		return nil, fmt.Errorf("keyspace: field Service %w", err)
	}
	if err := grammar.CheckEntity(s.Entity); err != nil {
		return nil, fmt.Errorf("keyspace: field Entity %w", err)
	}
	ids, err := grammar.NewIDEncoder[K]()
	if err != nil {
		return nil, fmt.Errorf("keyspace: %w", err)
	}
	template, err := grammar.NewTemplate(grammar.Schema{
		Service: s.Service, Entity: s.Entity, Version: s.Version, ValueShape: s.Shape, IDShape: ids.Shape(),
		Scope: ambient.UnwrapAll(s.Scope), Vary: ambient.UnwrapAll(s.Vary),
	})
	if err != nil {
		return nil, fmt.Errorf("keyspace: %w", err)
	}
	return &Builder[K]{template, ids}, nil
}

var errGeneration = errors.New("keyspace: a generation is 1 to 64 lower-case letters and digits")

// Append appends to dst the key of id under a generation, with dimension values from ctx.
// On an error it returns dst as it was. It allocates nothing if dst has room and K holds no text marshaler.
func (b *Builder[K]) Append(ctx context.Context, dst []byte, generation string, id K) ([]byte, error) {
	if !grammar.IsToken(generation) {
		return dst, errGeneration
	}
	t := b.template
	ctx, state := ambient.Of(ctx)
	if state.Env() != nil {
		t.Report(ctx, state)
	}
	values := new([4]string)[:] // clearing room for the most would take a tenth of the time
	if len(t.Dims) > len(values) {
		values = new([grammar.MaxDimensions]string)[:]
	}
	values = values[:len(t.Dims)]
	if _, err := t.Resolve(ctx, state, values, nil); err != nil {
		return dst, err
	}
	key, err := b.ids.Append(grammar.AppendIDMark(append(t.AppendHead(dst, values), generation...)), id)
	if err != nil {
		return dst, fmt.Errorf("keyspace: %w", err)
	}
	return grammar.Clamp(t.AppendVariants(key, values), len(dst)), nil
}
