package codec

import (
	"crypto/sha256"
	"encoding/hex"
	"reflect"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

// A Plan stores, copies and measures values of one type under one codec. It is safe for concurrent use.
type Plan[V any] struct {
	format
	fields []string
	shape  string
	// scratch holds zeroed *V. A value that reflection or a marshaler sees must be on the heap.
	scratch sync.Pool
}

// For returns the plan for V under c, or under [Msgpack] if c is nil.
// It refuses a type that would lose data, and says which fields and what to do.
func For[V any](c Codec) (*Plan[V], error) {
	f, err := bind(c, reflect.TypeFor[V]())
	if err != nil {
		return nil, err
	}
	p := &Plan[V]{format: *f, fields: f.root.Shape()}
	sum := sha256.Sum256([]byte(f.name + "\n" + strings.Join(p.fields, "\n") + "\n"))
	p.shape = hex.EncodeToString(sum[:])
	p.scratch.New = func() any { return new(V) }
	return p, nil
}

func (p *Plan[V]) borrow() *V { return p.scratch.Get().(*V) }

func (p *Plan[V]) release(s *V) {
	var zero V
	*s = zero
	p.scratch.Put(s)
}

// Append appends the encoding of v to dst. A value that is cyclic or too deep, that has an unlisted type in an
// interface, or that the codec would change, is an error, and dst is then returned as it was.
func (p *Plan[V]) Append(dst []byte, v V) ([]byte, error) { return p.AppendUpTo(dst, v, maxBytes) }

// AppendUpTo is Append, but stops with [ErrTooLarge] once the encoding is sure to be over limit bytes.
func (p *Plan[V]) AppendUpTo(dst []byte, v V, limit int) ([]byte, error) {
	s := p.borrow()
	*s = v
	dst, err := p.append(dst, unsafe.Pointer(s), min(limit, maxBytes))
	p.release(s)
	return dst, err
}

// Decode returns the value that data holds, sharing no memory with data. Bytes that are not one whole value of
// this shape are an error: Decode does not panic, and allocates only in proportion to len(data).
func (p *Plan[V]) Decode(data []byte) (v V, err error) {
	s := p.borrow()
	err = p.read(data, unsafe.Pointer(s))
	if err == nil {
		v = *s
	}
	p.release(s)
	return v, err
}

// Copy returns a value equal to v that shares no mutable memory with it. v must have come from Decode or Copy.
// It allocates only for the slices, maps and pointers that v holds.
func (p *Plan[V]) Copy(v V) V {
	switch {
	case p.root.HasOpaques():
		s := p.borrow()
		*s = v
		p.root.Detach(unsafe.Pointer(s))
		v = *s
		p.release(s)
	case p.root.HasRefs():
		p.root.DetachRefs(unsafe.Pointer(&v))
	}
	return v
}

// Changed reports whether a marshaler lost data: whether decoded, which came from the encoding of original, differs
// from it in a part that has its own marshaler. Two values whose memory differs are still the same if their type's
// Equal or Cmp method says so. For a type with no marshaler, it does no work. The path is as for [Plan.Diff].
func (p *Plan[V]) Changed(original, decoded V) (path string, changed bool) {
	if !p.root.Lossy() {
		return "", false
	}
	return p.compareBy(original, decoded, p.root.Changed)
}

// Diff reports whether two values from Decode or Copy differ. It compares maps in any order, times by their instant,
// messages with proto.Equal, and types with a marshaler as Changed does. NaN equals NaN, and nil differs from empty.
//
// The path is that of the first part that differs, as in "Lines[].Price", or "." for the value itself. It holds no
// index, key or value, so it may be logged.
func (p *Plan[V]) Diff(a, b V) (path string, differ bool) { return p.compareBy(a, b, p.root.Diff) }

func (p *Plan[V]) compareBy(a, b V, by func(a, b unsafe.Pointer) (string, bool)) (path string, differ bool) {
	x, y := p.borrow(), p.borrow()
	*x, *y = a, b
	path, differ = by(unsafe.Pointer(x), unsafe.Pointer(y))
	p.release(x)
	p.release(y)
	return path, differ
}

// Size estimates the bytes of heap that a decoded value takes, itself included. It errs on the high side.
func (p *Plan[V]) Size(v V) int {
	s := p.borrow()
	*s = v
	size := p.root.Footprint(unsafe.Pointer(s))
	p.release(s)
	return size
}

// Shape returns the shape hash: in lower-case hex, the SHA-256 of the codec's name and the lines of
// [Plan.Fields], each followed by a newline. It is the same in every build and on every machine.
func (p *Plan[V]) Shape() string { return p.shape }

// Fields returns the shape as lines in stored order, such as "Price.Cents int64".
// Each starts with a path and a space. The value's own path is ".".
func (p *Plan[V]) Fields() []string { return slices.Clone(p.fields) }
