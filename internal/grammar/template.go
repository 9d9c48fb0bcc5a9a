package grammar

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/ambient"
)

// MaxDimensions limits the dimensions of one key, scopes included.
const MaxDimensions = 16

// A Template is the part of an entity's keys that does not depend on the id.
// Its methods take the values of Dims, in that order.
type Template struct {
	Service Service
	Entity  string
	Shape   string               // the key's shape segment
	Dims    []*ambient.Dimension // scopes by name, then variants by name
	Scopes  int                  // how many of Dims are scopes

	prefix string   // "catalog:product:v1-9f3a2c1d"
	labels []string // ":tenant=", for each of Dims
}

// A Schema is what a Template is made from. Service and Entity must be checked names.
type Schema struct {
	Service, Entity     string
	Version             int
	ValueShape, IDShape string
	Scope, Vary         []*ambient.Dimension
}

// NewTemplate checks the version and the dimensions. Its errors start with the field's name.
func NewTemplate(s Schema) (*Template, error) {
	if s.Version < 0 {
		return nil, fmt.Errorf("field Version is %d; it may not be negative", s.Version)
	}
	if err := checkDimensions(s.Scope, s.Vary); err != nil {
		return nil, err
	}
	byName := func(a, b *ambient.Dimension) int { return strings.Compare(a.Name, b.Name) }
	t := &Template{
		Service: Service(s.Service),
		Entity:  s.Entity,
		Dims:    append(slices.SortedFunc(slices.Values(s.Scope), byName), slices.SortedFunc(slices.Values(s.Vary), byName)...),
		Scopes:  len(s.Scope),
	}
	shape := fmt.Appendf(nil, "value %s\nid %s\n", s.ValueShape, s.IDShape)
	for i, d := range t.Dims {
		t.labels = append(t.labels, ":"+d.Name+"=")
		shape = fmt.Appendf(shape, "dimension %s scope=%t\n", d.Name, i < t.Scopes)
	}
	sum := sha256.Sum256(shape)
	t.Shape = string(appendToken(nil, binary.BigEndian.Uint64(sum[:]), 8))
	t.prefix = fmt.Sprintf("%s:%s:v%d-%s", s.Service, s.Entity, s.Version, t.Shape)
	return t, nil
}

func checkDimensions(scope, vary []*ambient.Dimension) error {
	all := slices.Concat(scope, vary)
	if len(all) > MaxDimensions {
		return fmt.Errorf("fields Scope and Vary hold %d dimensions; the limit is %d", len(all), MaxDimensions)
	}
	for i, d := range all {
		field := "Vary"
		if i < len(scope) {
			field = "Scope"
		}
		if err := CheckDimension(d, i < len(scope)); err != nil {
			return fmt.Errorf("field %s: %w", field, err)
		}
		if slices.ContainsFunc(all[:i], func(o *ambient.Dimension) bool { return o.Name == d.Name }) {
			return fmt.Errorf("field %s: dimension %q is listed twice", field, d.Name)
		}
	}
	return nil
}

// CheckDimension checks that d can stand in a key.
func CheckDimension(d *ambient.Dimension, scope bool) error {
	if d == nil {
		return errors.New("a dimension is nil; make it with keyspace.NewDimension")
	}
	if err := CheckName(d.Name); err != nil {
		return fmt.Errorf("a dimension's name %w", err)
	}
	if d.Default() != "" && (scope || d.Identity) {
		return fmt.Errorf("dimension %q has a Default, under which strangers would share entries; "+
			"a scope or identity dimension may have none", d.Name)
	}
	return nil
}

// Values appends the values that ctx gives the first n of Dims.
func (t *Template) Values(ctx context.Context, dst []string, n int) ([]string, error) {
	state := ambient.From(ctx)
	for _, d := range t.Dims[:n] {
		v := state.Lookup(ctx, d)
		if v.Text == "" {
			return nil, d.Missing(v)
		}
		dst = append(dst, v.Text)
	}
	return dst, nil
}

// Report tells the load that ctx belongs to, if any, that it depends on all of Dims.
func (t *Template) Report(state *ambient.State) {
	for _, d := range t.Dims {
		state.Report(d)
	}
}

// Prefix returns what all entry keys start with: service, entity, version and shape.
func (t *Template) Prefix() string { return t.prefix }

// AppendDimension appends Dims[i] with its value.
func (t *Template) AppendDimension(dst []byte, i int, value string) []byte {
	return AppendPart(append(dst, t.labels[i]...), value, t.Dims[i].Secret)
}

func (t *Template) appendScopes(dst []byte, values []string) []byte {
	for i := range t.Scopes {
		dst = t.AppendDimension(dst, i, values[i])
	}
	return dst
}

// AppendHead appends an entry key up to the digits of its generation.
func (t *Template) AppendHead(dst []byte, values []string) []byte {
	return append(t.appendScopes(append(dst, t.prefix...), values), ":g"...)
}

// AppendTail appends what follows the generation in an entry key. id is already encoded.
func (t *Template) AppendTail(dst, id []byte, values []string) []byte {
	dst = append(append(dst, ':'), id...)
	for i := t.Scopes; i < len(t.Dims); i++ {
		dst = t.AppendDimension(dst, i, values[i])
	}
	return dst
}

// Record names a record's generation. id is already encoded, and only the scopes' values are used.
func (t *Template) Record(id []byte, values []string) string {
	b := append(make([]byte, 0, MaxKey), t.Service...)
	b = t.appendScopes(append(append(b, ":gen:record:"...), t.Entity...), values)
	return string(Clamp(append(append(b, ':'), id...), 0))
}

// String returns the template with placeholders, as a manifest shows it.
func (t *Template) String() string {
	var scopes, variants string
	for i, d := range t.Dims {
		if part := t.labels[i] + "<" + d.Name + ">"; i < t.Scopes {
			scopes += part
		} else {
			variants += part
		}
	}
	return t.prefix + scopes + ":g<generation>:<id>" + variants
}
