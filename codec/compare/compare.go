// Package compare lets package cache use a codec.Plan's comparisons, which are not part of the public API.
package compare

// Funcs compare values of one type. Each returns the path of the first part that differs, as in
// "Lines[].Price", or "." for the value itself. A path holds no index, key or value, so it may be logged.
type Funcs[V any] struct {
	// Changed reports whether a marshaler lost data: whether decoded, which came from the encoding of
	// original, differs from it in a part that has its own marshaler. Two values whose memory differs are
	// still the same if their type's Equal or Cmp method says so. For a type with no marshaler, it does no work.
	Changed func(original, decoded V) (path string, changed bool)

	// Diff reports whether two values from the plan's Decode or Copy differ. It compares maps in any order,
	// times by their instant, messages with proto.Equal, and types with a marshaler as Changed does.
	// NaN equals NaN, and nil differs from empty.
	Diff func(a, b V) (path string, differ bool)
}

// A Handle lets a codec.Plan hold its Funcs without exporting anything.
type Handle[V any] struct{ f Funcs[V] }

// Wrap returns the handle of f.
func Wrap[V any](f Funcs[V]) Handle[V] { return Handle[V]{f} }

func (h *Handle[V]) funcs() Funcs[V] { return h.f } //nolint:unused // Of calls it, through a generic interface

// Of returns the Funcs inside a *codec.Plan.
func Of[V any](plan interface{ funcs() Funcs[V] }) Funcs[V] { return plan.funcs() }
