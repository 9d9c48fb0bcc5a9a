package cache

import "github.com/lamina/lamina/codec/query"

// A Query is an id made of a value that could not be one by itself: a filter with slices, maps, pointers or
// floats. Use it as a Spec's K, or as a field of one. [Define] refuses a T that is not plain data.
//
// Queries of equal values are ==, and have one key on every instance and in every build:
//
//   - Every field counts, whatever its tags, and whether or not it is exported. Their order does not.
//   - A pointer counts by what it points to. Nil differs from a pointer to zero, and from an empty slice or map.
//   - The order of a slice counts, so sort one that is a set.
//   - -0 is 0, and all NaNs are equal.
//   - A time counts by its instant and its zone, so convert it to UTC unless the loader needs the zone.
//   - In an interface the type counts: 1 differs from int64(1).
//   - A type with a marshaler counts by its bytes, so the decimals 1.5 and 1.50 differ.
//
// Functions, channels, protobuf messages and interfaces with methods, other than driver.Valuer, are refused.
// Invalidating a Query also reaches a build whose T has more or fewer fields, if those fields are zero.
//
// The zero Query is that of the zero T.
type Query[T any] struct{ id query.ID[T] }

// QueryOf returns the Query of v. The Query keeps no reference to v. If v cannot be encoded, for example
// because it is cyclic or over 8 MiB, each call that is given the Query fails with the reason.
func QueryOf[T any](v T) Query[T] { return Query[T]{query.Of(v)} }

// Value returns a new copy of the value, for the caller to keep or change.
// It returns the zero T if the value could not be encoded; no loader is given such a Query.
func (q Query[T]) Value() T { return q.id.Value() }
