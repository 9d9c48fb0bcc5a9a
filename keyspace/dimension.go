// Package keyspace defines the dimensions of a cache key, and builds and parses keys. It does no I/O.
//
// An entry's key is
//
//	<service>:<entity>:v<version>-<shape>[:<scope>=<value>…]:g<generation>:<id>[:<dimension>=<value>…]
//
// A [Dimension] carries a value such as the tenant or the locale in a context. Most programs need
// nothing else from this package: package cache builds their keys. [Builder] and [Parse] are for
// tools and tests.
package keyspace

import (
	"context"

	"github.com/lamina/lamina/internal/ambient"
)

// ErrMissingDimension is matched by the error of a call whose context has no usable value for a
// dimension of the key.
var ErrMissingDimension = ambient.ErrMissing

// DimensionOptions configure a [Dimension]. The zero value makes a required dimension that takes any value.
type DimensionOptions struct {
	// Default is the value of a context that has none. "" makes the dimension required.
	// A scope or identity dimension may have no Default.
	Default string

	// Allowed, if not empty, is a closed set. Another value becomes Default, or is an error without one.
	// It limits the variants that clients can make.
	Allowed []string

	// Normalize, if not nil, is applied to every value that is not empty, Default and Allowed included.
	Normalize func(string) string

	// Identity marks a dimension that says who is asking: a user, an API key, a permission set.
	// With one in its key, a middleware may cache what differs from caller to caller. Set its value
	// from what authentication has verified.
	Identity bool

	// Secret keeps the value out of keys, logs and traces. Keys hold its digest, which is
	// unsalted: it hides a token, but not a value that can be guessed.
	Secret bool

	// From, if not nil, reads the application's own context value where [Dimension.With] has set none.
	// A loader may then read that value in its own way. But if the value is a struct or a map, such as a
	// token's claims, and the dimension is no Identity, the loader must use [Dimension.Value]: the rest of
	// the value may differ between callers, so any other read keeps the result from being stored.
	From func(context.Context) (string, bool)
}

type handle = ambient.Handle

// A Dimension is a part of a key whose value comes from the context. Make each one once, as a
// package variable: two dimensions never see each other's values, even under one name.
// Values are compared byte for byte, unless Normalize says otherwise.
type Dimension struct{ handle }

// NewDimension returns a dimension. opts may be nil.
//
// A name is 1 to 64 ASCII letters, digits, '-', '_' and '.'. A bad name or bad options are
// reported by whatever first puts the dimension in a key, such as cache.Define.
func NewDimension(name string, opts *DimensionOptions) *Dimension {
	if opts == nil {
		opts = new(DimensionOptions)
	}
	return &Dimension{ambient.Wrap(ambient.NewDimension(name, ambient.Options(*opts)))}
}

// Name returns the dimension's name.
func (d *Dimension) Name() string { return ambient.Unwrap(d).Name }

// With returns a context in which the dimension has the given value.
// An empty value counts as missing, and hides any value that ctx had.
func (d *Dimension) With(ctx context.Context, value string) context.Context {
	return ambient.With(ctx, ambient.Unwrap(d), value)
}

// Value returns the value that a key uses under ctx, after Normalize, Allowed and Default, and
// whether there is one.
//
// A loader should read dimensions through Value. The cache then notices one that the key lacks,
// and keeps the result from other callers.
func (d *Dimension) Value(ctx context.Context) (string, bool) {
	dim := ambient.Unwrap(d)
	ctx, state := ambient.Of(ctx)
	state.Report(ctx, dim)
	text := state.Lookup(ctx, dim).Text
	return text, text != ""
}
