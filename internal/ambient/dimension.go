package ambient

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"sync/atomic"
)

// ErrMissing is keyspace.ErrMissingDimension.
var ErrMissing = errors.New("keyspace: missing dimension")

// Options are keyspace.DimensionOptions.
type Options struct {
	Default   string
	Allowed   []string
	Normalize func(string) string
	Identity  bool
	Secret    bool
	From      func(context.Context) (string, bool)
}

// A Dimension is the inside of a keyspace.Dimension. Only Scoped changes once it is made.
type Dimension struct {
	Name     string
	Identity bool
	Secret   bool
	Own      int         // if positive, a middleware passes its value with each read, at this place from 1
	Scoped   atomic.Bool // some key has it as a scope

	from      func(context.Context) (string, bool)
	normalize func(string) string
	allowed   map[string]struct{} // nil: any value
	fallback  Value
}

// A Value is a dimension's value as a key uses it. Text is empty if there is none.
type Value struct {
	Text string
	Hash uint64 // of Text, the same throughout the process
}

// refused is the Value of text outside a closed set that has no default.
var refused = Value{Hash: 1}

var seed = maphash.MakeSeed()

// NewDimension makes a dimension. Its name and options are checked when a key first uses it.
func NewDimension(name string, opts Options) *Dimension {
	d := &Dimension{Name: name, Identity: opts.Identity, Secret: opts.Secret, from: opts.From, normalize: opts.Normalize}
	d.fallback = d.Settle(opts.Default)
	if len(opts.Allowed) > 0 {
		allowed := make(map[string]struct{}, len(opts.Allowed))
		for _, text := range opts.Allowed {
			allowed[d.Settle(text).Text] = struct{}{}
		}
		d.allowed = allowed
	}
	return d
}

// Default returns the value that stands in for a missing one, or "".
func (d *Dimension) Default() string { return d.fallback.Text }

// Settle applies the normalizer, the closed set and the default to text.
func (d *Dimension) Settle(text string) Value {
	if text != "" && d.normalize != nil {
		text = d.normalize(text)
	}
	if text == "" {
		return d.fallback
	}
	if d.allowed != nil {
		if _, ok := d.allowed[text]; !ok {
			if d.fallback.Text == "" {
				return refused
			}
			return d.fallback
		}
	}
	return valueOf(text)
}

func valueOf(text string) Value { return Value{Text: text, Hash: maphash.String(seed, text)} }

// Missing returns the error for a v without text. It never quotes the user's input.
func (d *Dimension) Missing(v Value) error {
	if v == refused {
		return fmt.Errorf("%w %q: its value is not one of Allowed, and it has no Default", ErrMissing, d.Name)
	}
	if d.from != nil {
		return fmt.Errorf("%w %q: its From found no value, and it has no Default", ErrMissing, d.Name)
	}
	return fmt.Errorf("%w %q: it has no value; set one on the context with With", ErrMissing, d.Name)
}

// A Handle lets a public type hold a Dimension, and other packages of this module reach it,
// without exporting anything.
type Handle struct{ d *Dimension }

// Wrap returns the handle of d.
func Wrap(d *Dimension) Handle { return Handle{d} }

func (h Handle) dimension() *Dimension { return h.d }

// A Holder is a type that embeds a Handle: *keyspace.Dimension.
type Holder interface{ dimension() *Dimension }

// Unwrap returns the Dimension inside h.
func Unwrap(h Holder) *Dimension { return h.dimension() }

// HasIdentity reports whether one of dims, which may hold nil, says who the caller is.
func HasIdentity(dims []*Dimension) bool {
	return slices.ContainsFunc(dims, func(d *Dimension) bool { return d != nil && d.Identity })
}

// UnwrapAll unwraps a list. A nil pointer stays nil.
func UnwrapAll[T any, P interface {
	*T
	Holder
}](holders []P) []*Dimension {
	dims := make([]*Dimension, len(holders))
	for i, h := range holders {
		if h != nil {
			dims[i] = h.dimension()
		}
	}
	return dims
}

// AsOwn makes h a middleware's own dimension, whose value it passes with each read at that place, from 1.
func AsOwn[H Holder](h H, place int) H {
	h.dimension().Own = place
	return h
}
