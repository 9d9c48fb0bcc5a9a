// Package query is not for users: it turns the filter of a cache.Query into a comparable id, and back.
// It is part of lamina's inside, and may change in any release.
package query

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"unsafe"

	"github.com/lamina/lamina/codec/internal/model"
	"github.com/lamina/lamina/codec/internal/wire"
	"github.com/lamina/lamina/keyspace/grammar"
)

// MaxBytes limits the encoding of a filter.
const MaxBytes = 8 << 20

// An ID is a filter of type T. Package grammar knows it by its one field.
type ID[T any] struct{ text grammar.QueryText }

// A plan is what is known about one type of filter.
type plan struct {
	root *model.Node
	err  error
}

// plans spares each call the examination of its type. It maps a reflect.Type to its *plan.
var plans sync.Map

func planOf[T any]() *plan {
	t := reflect.TypeFor[T]()
	if p, ok := plans.Load(t); ok {
		return p.(*plan)
	}
	root, err := model.Build(t, model.Rules{Format: model.Query, Unexported: model.Keep})
	if err != nil {
		err = fmt.Errorf("%s cannot be a query: %w", t, err)
	}
	p, _ := plans.LoadOrStore(t, &plan{root, err})
	return p.(*plan)
}

// Of returns the ID of v. If v has no encoding, the ID holds the reason.
func Of[T any](v T) (id ID[T]) {
	defer func() {
		if recover() != nil {
			id = failure[T]("a marshaler panicked")
		}
	}()
	data, err := encode(planOf[T](), &v)
	if err != nil {
		return failure[T]((&model.Error{Err: err}).Redacted())
	}
	return ID[T]{grammar.QueryText(data)}
}

func failure[T any](why string) ID[T] { return ID[T]{grammar.QueryText(grammar.QueryFailed + why)} }

func encode[T any](p *plan, v *T) ([]byte, error) {
	if p.err != nil {
		return nil, p.err
	}
	if err := p.root.Check(unsafe.Pointer(v), MaxBytes); err != nil {
		return nil, err
	}
	data, err := wire.AppendCanonical(make([]byte, 0, 128), p.root, unsafe.Pointer(v), MaxBytes)
	if len(data) > MaxBytes || errors.Is(err, model.ErrTooLarge) {
		return nil, fmt.Errorf("it is too large; the limit is %d bytes", MaxBytes)
	}
	if err != nil || !p.root.Lossy() {
		return data, err
	}
	// A marshaler that loses data would give two filters one key.
	decoded := unsafe.Pointer(new(T))
	if err := wire.DecodeCanonical(data, p.root, decoded); err != nil {
		return nil, err
	}
	if path, changed := p.root.Changed(unsafe.Pointer(v), decoded); changed {
		return nil, fmt.Errorf("its marshaler changes %s; put that part's data in plain fields", path)
	}
	return data, nil
}

// Value returns a new copy of the filter, or the zero T if it had no encoding.
func (id ID[T]) Value() (v T) {
	text := string(id.text)
	if text == "" || strings.HasPrefix(text, grammar.QueryFailed) {
		return v
	}
	data := unsafe.Slice(unsafe.StringData(text), len(text)) // only read
	if err := wire.DecodeCanonical(data, planOf[T]().root, unsafe.Pointer(&v)); err != nil {
		// Of has decoded these bytes, if anything in them can fail. A partial filter would load the wrong records.
		panic(fmt.Sprintf("cache: a marshaler in %T no longer reads what it read before: %v", v, err))
	}
	return v
}

// QueryShape describes T as keys see it, or says why T cannot be a query.
func (ID[T]) QueryShape() (string, error) {
	p := planOf[T]()
	if p.err != nil {
		return "", p.err
	}
	sum := sha256.Sum256([]byte(strings.Join(p.root.Shape(), "\n") + "\n"))
	return fmt.Sprintf("query %x", sum[:8]), nil
}
