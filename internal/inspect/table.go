package inspect

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/local"
)

// Records is what a Table needs of the engine.
type Records[K comparable, V any] interface {
	// Locate finds the entry that a read of id under ctx would use.
	Locate(ctx context.Context, id K) (Location[V], error)
	Normalize(K) K
	Decode(payload []byte) (V, error)
	FailsValidate(V) bool
	// WithCopy calls f with a copy of v, and returns a panic as an error.
	WithCopy(v V, f func(V) error) error
	Invalidate(ctx context.Context, ids ...K) error
	InvalidateAll(context.Context) error
}

// A Location says where one entry is in each tier.
type Location[V any] struct {
	layer.Subject
	Hash  uint64       // of its identity
	Wide  []string     // the keys of its wide generations
	Head  string       // its key, up to the g segment's digits
	Local *local.Entry // nil if the local tier has none
	Value V            // Local's
}

// A Table is the Entity of one of the engine's tables.
type Table[K comparable, V any] struct {
	Records[K, V]
	Catalog            *Catalog
	Meter              *metrics.Meter
	IDs                *grammar.IDEncoder[K]
	Keys               *grammar.Template
	Naming             Naming[K, V]
	HideIDs, LocalOnly bool
	Vary               string // the dimensions that make variants, less its own; set by Register
}

// Register puts the table in its catalog.
func (t *Table[K, V]) Register() {
	var names []string
	for _, d := range t.Keys.Dims[t.Keys.Scopes:] {
		if !t.owns(d) {
			names = append(names, d.Name)
		}
	}
	if t.HideIDs {
		t.Naming.Route = nil
	}
	t.Vary = strings.Join(names, " or ")
	t.Catalog.Set(t.Keys.Entity, t)
}

// ByID names records by the fields of their ids.
func ByID[K comparable, V any](ids *grammar.IDEncoder[K]) (n Naming[K, V]) {
	for _, f := range ids.Fields() {
		n.Inputs = append(n.Inputs, Input{Name: f.Name, Form: f.Form, Multiline: f.Query, Digested: f.Query})
	}
	n.Places = func(answers Answers) ([]Place[K], error) {
		id, err := ids.Parse(answers)
		return []Place[K]{{ID: id}}, err
	}
	return n
}

func (t *Table[K, V]) owns(d *ambient.Dimension) bool {
	return slices.Contains(ambient.UnwrapAll(t.Naming.Own), d)
}

// Inputs implements Entity.
func (t *Table[K, V]) Inputs() []Input {
	inputs := slices.Clone(t.Naming.Inputs)
	for i := range inputs {
		inputs[i].Secret = inputs[i].Secret || t.HideIDs
	}
	for i, d := range t.Keys.Dims {
		input := Input{Name: DimensionInput + d.Name, Form: "scope", Optional: d.Default() != "", Secret: d.Secret}
		if i >= t.Keys.Scopes {
			input.Form = "variant"
		}
		if input.Optional && !d.Secret {
			input.Form += "; by default " + d.Default()
		}
		if !t.owns(d) {
			inputs = append(inputs, input)
		}
	}
	return inputs
}

// places reads the answers. It sets the first so many dimensions in ctx, hiding any values that it has.
func (t *Table[K, V]) places(ctx context.Context, dims int, answers Answers) (context.Context, []Place[K], error) {
	for _, d := range t.Keys.Dims[:dims] {
		text := answers(DimensionInput + d.Name)
		switch {
		case t.owns(d):
		case d.Settle(text).Text != "":
			ctx = ambient.With(ctx, d, text)
		case text == "":
			return nil, nil, fmt.Errorf("dimension %q needs a value", d.Name)
		default:
			return nil, nil, fmt.Errorf("dimension %q does not allow that value", d.Name)
		}
	}
	places, err := t.Naming.Places(answers)
	return ctx, places, err
}

// Invalidate implements Entity.
func (t *Table[K, V]) Invalidate(ctx context.Context, answers Answers) (Report, error) {
	ctx, places, err := t.places(ctx, t.Keys.Scopes, answers)
	if err != nil {
		return Report{}, err
	}
	report := t.reportFor(places[0].ID, t.Keys.Scopes, answers)
	if before, err := t.Explain(ctx, answers, false); err == nil && before.Entries[0].holdsNothing() {
		report.Notes = append(report.Notes, "No entry was found for "+before.Record.String()+", so check how it is written.")
	}
	if t.Naming.Invalidate != nil {
		return report, t.Naming.Invalidate(ctx, answers)
	}
	ids := make([]K, len(places))
	for i, place := range places {
		ids[i] = place.ID
	}
	return report, t.Records.Invalidate(ctx, slices.Compact(ids)...)
}

// maxShownBytes is how much of a value is shown.
const maxShownBytes = 64 << 10

// show writes a value for a person, or says why it does not.
func (t *Table[K, V]) show(v V) (text string) {
	switch {
	case t.LocalOnly:
		return "(not shown: callers may be changing a LocalOnly value)"
	case hasSecret(t):
		return "(not shown: it may hold the hidden id, or the value of a Secret dimension)"
	}
	err := t.WithCopy(v, func(v V) error {
		if t.Naming.Show != nil {
			text = t.Naming.Show(v)
			return nil
		}
		data, err := json.MarshalIndent(v, "", "  ")
		text = string(data)
		return err
	})
	switch {
	case err != nil:
		return "(not shown: it cannot be written as JSON)"
	case len(text) > maxShownBytes:
		return Shorten(text, maxShownBytes) + "\n(the rest is not shown)"
	}
	return text
}
