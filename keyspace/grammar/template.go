package grammar

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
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
	for _, d := range s.Scope {
		d.Scoped.Store(true)
	}
	byName := func(a, b *ambient.Dimension) int { return strings.Compare(a.Name, b.Name) }
	t := &Template{
		Service: Service(s.Service),
		Entity:  s.Entity,
		Dims:    slices.Concat(s.Scope, s.Vary),
		Scopes:  len(s.Scope),
	}
	slices.SortFunc(t.Dims[:t.Scopes], byName)
	slices.SortFunc(t.Dims[t.Scopes:], byName)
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

// Resolve fills values with what ctx, whose state is given, has for the first so many of Dims. own, if not nil, has
// those of a middleware's own dimensions. It returns a hash of the values, which is the same throughout the process.
func (t *Template) Resolve(ctx context.Context, state *ambient.State, values, own []string) (hash uint64, err error) {
	for i, d := range t.Dims[:len(values)] {
		var v *ambient.Value
		if own != nil && d.Own > 0 {
			v = new(d.Settle(own[d.Own-1]))
		} else {
			v = state.Fixed(d)
		}
		if v == nil {
			v = new(state.Lookup(ctx, d))
		}
		if v.Text == "" {
			return 0, d.Missing(*v)
		}
		values[i] = v.Text
		hash = Mix(hash, v.Hash)
	}
	return hash, nil
}

// Mix folds n into the hash h.
func Mix(h, n uint64) uint64 {
	hi, lo := bits.Mul64(h^n, 0x9e3779b97f4a7c15)
	return hi ^ lo
}

// Report tells the load that ctx belongs to, if any, that it depends on all of Dims.
func (t *Template) Report(ctx context.Context, state *ambient.State) {
	for _, d := range t.Dims {
		if d.Own == 0 {
			state.Report(ctx, d)
		}
	}
}

// An entry's key is written in this order, by a cache and by keyspace.Builder alike: AppendHead, the
// digits of the generation, AppendIDMark, the id, AppendVariants, and then Clamp.

// AppendHead appends an entry key up to the digits of its generation.
func (t *Template) AppendHead(dst []byte, values []string) []byte {
	return append(t.appendDimensions(append(dst, t.prefix...), values, 0, t.Scopes), ":g"...)
}

// AppendIDMark appends what stands between the generation and the id.
func AppendIDMark(dst []byte) []byte { return append(dst, ':') }

// AppendVariants appends what follows the id.
func (t *Template) AppendVariants(dst []byte, values []string) []byte {
	return t.appendDimensions(dst, values, t.Scopes, len(t.Dims))
}

func (t *Template) appendDimensions(dst []byte, values []string, from, to int) []byte {
	for i := from; i < to; i++ {
		dst = append(dst, t.labels[i]...)
		if isPlain(values[i], t.Dims[i].Secret) {
			dst = append(dst, values[i]...) // as AppendPart would, without the call
		} else {
			dst = AppendPart(dst, values[i], t.Dims[i].Secret)
		}
	}
	return dst
}

// Record names a record's generation. id is already encoded, and only the scopes' values are used.
func (t *Template) Record(id []byte, values []string) string {
	b := append(make([]byte, 0, MaxKey), t.Service...)
	b = t.appendDimensions(append(append(b, ":gen:record:"...), t.Entity...), values, 0, t.Scopes)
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
