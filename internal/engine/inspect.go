package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/layer/remote"
)

// This file lets an operator name a record in text. explain.go says what the tiers hold for it.

// An Input is one piece of text that names a record: a field of its id, or the value of a dimension.
type Input struct {
	Name      string // "id", "id.Org" or "url", or DimensionInput and a dimension's name
	Form      string // how it is written
	Optional  bool
	Multiline bool
	Secret    bool // it may not be shown again
	Digested  bool // keys hold a digest of it
}

// DimensionInput starts the name of each dimension's Input.
const DimensionInput = "dim."

// Answers returns the operator's text for the Input of a name.
type Answers func(input string) string

// A Naming is how a middleware's records are named, such as by URL, in place of the fields of their ids.
type Naming[K comparable, V any] struct {
	Inputs []Input
	Own    []*keyspace.Dimension // the dimensions that the middleware sets itself

	// Places returns where the entries that are named may be, the most likely first.
	Places func(Answers) ([]Place[K], error)
	// Invalidate drops what is named. nil drops the records of the Places.
	Invalidate func(context.Context, Answers) error
	// Show writes a value for a person. nil writes it as JSON.
	Show func(V) string
}

// A Place is one entry that a record may have.
type Place[K comparable] struct {
	Label string // tells it from the others
	ID    K
	Own   []string // the values of Naming.Own
}

// An inspector is a Table as an operator sees it, whatever its types.
type inspector interface {
	inputs() []Input
	explain(ctx context.Context, answers Answers, showValues bool) ([]Explanation, error)
	invalidate(ctx context.Context, answers Answers) error
	invalidateAll(ctx context.Context) error
}

type tableInspector[K comparable, V any] struct {
	t *Table[K, V]
	Naming[K, V]
}

// newInspector returns an inspector that names records by the fields of their ids.
func newInspector[K comparable, V any](t *Table[K, V]) inspector {
	in := &tableInspector[K, V]{t: t}
	for _, field := range t.ids.Fields() {
		in.Inputs = append(in.Inputs, Input{Name: field.Name, Form: field.Form, Multiline: field.Query, Digested: field.Query})
	}
	in.Places = func(answers Answers) ([]Place[K], error) {
		id, err := t.ids.Parse(answers)
		return []Place[K]{{ID: id}}, err
	}
	return in
}

// SetNaming replaces the way in which an operator names the table's records.
func (t *Table[K, V]) SetNaming(naming Naming[K, V]) {
	t.core.mu.Lock()
	defer t.core.mu.Unlock()
	t.inspector = &tableInspector[K, V]{t, naming}
}

func (c *Core) inspectorOf(entity string) (inspector, error) {
	if c.closed() {
		return nil, remote.ErrClosed
	}
	c.mu.RLock()
	defer c.mu.RUnlock()
	if e := c.tables[entity]; e != nil {
		return e.inspector, nil
	}
	return nil, fmt.Errorf("no entity, HTTP middleware or gRPC method is named %q", entity)
}

// Inputs returns what Explain and InvalidateNamed ask for, to name a record of the entity.
func (c *Core) Inputs(entity string) ([]Input, error) {
	in, err := c.inspectorOf(entity)
	if err != nil {
		return nil, err
	}
	return in.inputs(), nil
}

// Explain says what both tiers hold for a record. It loads nothing and stores nothing. Neither
// the result nor an error holds a Secret value or a hidden id.
func (c *Core) Explain(ctx context.Context, entity string, answers Answers, showValues bool) ([]Explanation, error) {
	in, err := c.inspectorOf(entity)
	if err != nil {
		return nil, err
	}
	return in.explain(ctx, answers, showValues)
}

// InvalidateNamed drops a record, in all its variants.
func (c *Core) InvalidateNamed(ctx context.Context, entity string, answers Answers) error {
	in, err := c.inspectorOf(entity)
	if err != nil {
		return err
	}
	return in.invalidate(ctx, answers)
}

// InvalidateEntity drops all the records of the entity of that name.
func (c *Core) InvalidateEntity(ctx context.Context, entity string) error {
	in, err := c.inspectorOf(entity)
	if err != nil {
		return err
	}
	return in.invalidateAll(ctx)
}

func (in *tableInspector[K, V]) inputs() []Input {
	inputs, own := slices.Clone(in.Inputs), ambient.UnwrapAll(in.Own)
	for i := range inputs {
		inputs[i].Secret = inputs[i].Secret || in.t.def.HideIDs
	}
	for i, d := range in.t.keys.Dims {
		input := Input{Name: DimensionInput + d.Name, Form: "scope", Optional: d.Default() != "", Secret: d.Secret}
		if i >= in.t.keys.Scopes {
			input.Form = "variant"
		}
		if input.Optional && !d.Secret {
			input.Form += "; by default " + d.Default()
		}
		if !slices.Contains(own, d) {
			inputs = append(inputs, input)
		}
	}
	return inputs
}

func (in *tableInspector[K, V]) hasSecret() bool { return anySecret(in.inputs()) }

func anySecret(inputs []Input) bool {
	return slices.ContainsFunc(inputs, func(input Input) bool { return input.Secret })
}

// restsOnSecret reports whether supports include an entity with a hidden id or a Secret dimension.
func (c *Core) restsOnSecret(supports []Support) bool {
	return slices.ContainsFunc(c.entities(), func(e *entity) bool {
		if !slices.ContainsFunc(supports, func(s Support) bool { return s.Key == e.wide[1] }) {
			return false
		}
		inputs, err := c.Inputs(e.keys.Entity)
		return err != nil || anySecret(inputs)
	})
}

// withDimensions sets the answers for some of the table's dimensions, hiding any values that ctx has.
func (in *tableInspector[K, V]) withDimensions(ctx context.Context, dims []*ambient.Dimension, answers Answers) (context.Context, error) {
	own := ambient.UnwrapAll(in.Own)
	for _, d := range dims {
		switch text := answers(DimensionInput + d.Name); {
		case slices.Contains(own, d):
		case d.Settle(text).Text != "":
			ctx = ambient.With(ctx, d, text)
		case text == "":
			return nil, fmt.Errorf("dimension %q needs a value", d.Name)
		default:
			return nil, fmt.Errorf("dimension %q does not allow that value", d.Name)
		}
	}
	return ctx, nil
}

func (in *tableInspector[K, V]) invalidate(ctx context.Context, answers Answers) error {
	ctx, err := in.withDimensions(ctx, in.t.keys.Dims[:in.t.keys.Scopes], answers)
	if err != nil {
		return err
	}
	if in.Invalidate != nil {
		return in.Invalidate(ctx, answers)
	}
	places, err := in.Places(answers)
	if err != nil {
		return err
	}
	ids := make([]K, len(places))
	for i, place := range places {
		ids[i] = place.ID
	}
	return in.t.Invalidate(ctx, slices.Compact(ids)...)
}

func (in *tableInspector[K, V]) invalidateAll(ctx context.Context) error {
	return in.t.InvalidateAll(ctx)
}

// show writes a value for a person, or says why it does not.
func (in *tableInspector[K, V]) show(v V) (text string) {
	t := in.t
	switch {
	case t.def.LocalOnly:
		return "(not shown: callers may be changing a LocalOnly value)"
	case in.hasSecret():
		return "(not shown: it may hold the hidden id, or the value of a Secret dimension)"
	}
	if t.guard("showing a value", func() error {
		if in.Show != nil {
			text = in.Show(v)
			return nil
		}
		data, err := json.MarshalIndent(t.copy(v), "", "  ")
		text = string(data)
		return err
	}) != nil {
		return "(not shown: it cannot be written as JSON)"
	}
	return text
}

// Every calls tick at each interval, on a goroutine that Close waits for, and then calls done.
// It reports false, and calls neither, if Close has begun.
func (c *Core) Every(interval time.Duration, tick, done func()) bool {
	return c.spawn(func() {
		defer done()
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				tick()
			case <-c.closing:
				return
			}
		}
	})
}
