package inspect

import (
	"context"

	"github.com/lamina/lamina/keyspace"
)

// An Input is one piece of text that names a record: a field of its id, or the value of a dimension.
type Input struct {
	Name      string `json:"name"` // "id", "id.Org" or "url", or DimensionInput and a dimension's name
	Form      string `json:"form"` // how it is written
	Optional  bool   `json:"optional,omitempty"`
	Multiline bool   `json:"-"`
	Secret    bool   `json:"secret,omitempty"` // it may not be shown again
	Digested  bool   `json:"-"`                // keys hold a digest of it
}

// DimensionInput starts the name of each dimension's Input.
const DimensionInput = "dim."

// Answers returns the operator's text for the Input of a name.
type Answers func(input string) string

// A Naming is how an entity's records are named: by the fields of their ids, or as a middleware says, such as by URL.
type Naming[K comparable, V any] struct {
	Inputs []Input
	Own    []*keyspace.Dimension // the dimensions that the middleware sets itself

	// Places returns where the entries that are named may be, the most likely first.
	Places func(Answers) ([]Place[K], error)
	// Invalidate drops what is named. nil drops the records of the Places.
	Invalidate func(context.Context, Answers) error
	// Show writes a value for a person. nil writes it as JSON.
	Show func(V) string
	// Text, if not nil, writes an id as the first input takes it, or returns "" if it may not be shown.
	Text func(K) string
	// Route, if not nil, names the group that an id is counted in, such as "/items/*". It holds no secret.
	Route func(K) string
}

// A Place is one entry that a record may have.
type Place[K comparable] struct {
	Label string // tells it from the others
	ID    K
	Own   []string // the values of Naming.Own
}
