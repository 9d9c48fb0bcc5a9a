package grammar

import (
	"encoding"
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unsafe"

	"github.com/lamina/lamina/internal/seal"
)

// An IDEncoder writes ids of type K. A struct or array is written as its leaves, in order.
type IDEncoder[K comparable] struct {
	leaves []leaf
	shape  string
	byText bool

	hider  *seal.Digester // nil unless ids are hidden
	entity string
}

// A leaf is a value inside an id that is not taken apart further.
type leaf struct {
	kind   reflect.Kind // Int, Uint, Bool, String, Array (of bytes), Interface (a text marshaler) or Struct (a query)
	offset uintptr
	size   uintptr
	typ    reflect.Type
	path   string // such as "id.Org"
}

var textMarshaler = reflect.TypeFor[encoding.TextMarshaler]()

// NewIDEncoder refuses a K that has no stable encoding.
func NewIDEncoder[K comparable]() (*IDEncoder[K], error) {
	e := new(IDEncoder[K])
	shape, err := e.plan(reflect.TypeFor[K](), 0, "id")
	e.shape = shape
	return e, err
}

// Shape describes K as keys see it: type names do not matter, field names and order do.
func (e *IDEncoder[K]) Shape() string { return e.shape }

func (e *IDEncoder[K]) plan(t reflect.Type, offset uintptr, path string) (shape string, err error) {
	l := leaf{offset: offset, size: t.Size(), typ: t, path: path}
	// A number or string is written as itself even if it has a MarshalText, which need not be injective.
	switch kind := t.Kind(); {
	case kind >= reflect.Int && kind <= reflect.Int64:
		l.kind, shape = reflect.Int, "int"
	case kind >= reflect.Uint && kind <= reflect.Uint64:
		l.kind, shape = reflect.Uint, "int"
	case kind == reflect.Bool || kind == reflect.String:
		l.kind, shape = kind, kind.String()
	case (kind == reflect.Struct || kind == reflect.Array) && marshalsWhole(t):
		l.kind, shape = reflect.Interface, "text"
		e.byText = e.byText || !equalMeansSame(t)
	case kind == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		l.kind, shape = reflect.Array, fmt.Sprintf("[%d]byte", t.Len())
	case kind == reflect.Array:
		return e.planArray(t, offset, path)
	case isQuery(t):
		l.kind = reflect.Struct
		shape, err = queryShape(t)
		if err != nil {
			return "", fmt.Errorf("%s: %w", strings.TrimSuffix(path, ".id"), err) // less the name of cache.Query's field
		}
	case kind == reflect.Struct:
		return e.planStruct(t, offset, path)
	default:
		return "", fmt.Errorf("%s has type %s, which has no stable encoding in a key; "+
			"use integers, strings, bools, text marshalers, or an array or struct of those, "+
			"or wrap the id in a cache.Query", path, t)
	}
	e.leaves = append(e.leaves, l)
	return shape, nil
}

func (e *IDEncoder[K]) planArray(t reflect.Type, offset uintptr, path string) (shape string, err error) {
	for i := 0; i < t.Len() && err == nil; i++ {
		shape, err = e.plan(t.Elem(), offset+uintptr(i)*t.Elem().Size(), fmt.Sprintf("%s[%d]", path, i))
	}
	return fmt.Sprintf("[%d]%s", t.Len(), shape), err
}

func (e *IDEncoder[K]) planStruct(t reflect.Type, offset uintptr, path string) (string, error) {
	var shapes []string
	for i := range t.NumField() {
		f := t.Field(i)
		if f.Name == "_" {
			continue
		}
		shape, err := e.plan(f.Type, offset+f.Offset, path+"."+f.Name)
		if err != nil {
			return "", err
		}
		shapes = append(shapes, f.Name+" "+shape)
	}
	return "{" + strings.Join(shapes, ", ") + "}", nil
}

// marshalsWhole reports whether t has a MarshalText that covers all of it. One promoted from
// an embedded field would leave that field's siblings out of the key.
func marshalsWhole(t reflect.Type) bool {
	if !reflect.PointerTo(t).Implements(textMarshaler) {
		return false
	}
	if t.Kind() == reflect.Struct {
		for i := range t.NumField() {
			f := t.Field(i)
			if f.Anonymous && (f.Type.Implements(textMarshaler) || reflect.PointerTo(f.Type).Implements(textMarshaler)) {
				return false
			}
		}
	}
	return true
}

// ByText reports whether ids must be compared by what Append writes, and not with ==. That is so
// for a text marshaler that holds a pointer: equal ids may come to marshal differently, and ids
// that marshal alike need not be equal.
func (e *IDEncoder[K]) ByText() bool { return e.byText }

// equalMeansSame reports whether values of t that are == stay alike in every way.
func equalMeansSame(t reflect.Type) bool {
	switch kind := t.Kind(); {
	case t.PkgPath() == "unique": // a handle stands for a value that never changes
		return true
	case kind == reflect.Array:
		return equalMeansSame(t.Elem())
	case kind == reflect.Struct:
		for f := range t.Fields() {
			if !equalMeansSame(f.Type) {
				return false
			}
		}
		return true
	default:
		return kind == reflect.String || kind >= reflect.Bool && kind <= reflect.Uintptr
	}
}

// Hidden returns an encoder whose Append writes a keyed digest in place of each id of the entity.
// Its Shape differs too. The digest is of the id as it is written before any limit on length.
func (e *IDEncoder[K]) Hidden(d *seal.Digester, entity string) *IDEncoder[K] {
	hidden := *e
	hidden.hider = d
	hidden.entity = entity
	hidden.shape = "hidden " + e.shape
	return &hidden
}

// Append appends id as one part of a key. Only a text marshaler allocates, and only that or a query can fail.
func (e *IDEncoder[K]) Append(dst []byte, id K) ([]byte, error) {
	start := len(dst)
	dst, err := e.appendLeaves(dst, id)
	if err != nil {
		return dst[:start], err
	}
	if e.hider != nil {
		var room [len(DigestMark) + seal.DigestLen]byte
		sum := e.hider.Append(append(room[:0], DigestMark...), e.entity, dst[start:])
		clear(dst[start:]) // leave no id in the buffer's spare room
		return append(dst[:start], sum...), nil
	}
	if len(dst)-start > MaxPart {
		dst = digest(dst, start, start, DigestMark)
	}
	return dst, nil
}

// appendLeaves is Append without the limit on length.
func (e *IDEncoder[K]) appendLeaves(dst []byte, id K) ([]byte, error) {
	for i := range e.leaves {
		if i > 0 {
			dst = append(dst, FieldMark...)
		}
		l := &e.leaves[i]
		// Reading through offsets keeps id on the stack, and reaches unexported fields.
		p := unsafe.Add(unsafe.Pointer(&id), l.offset)
		switch l.kind {
		case reflect.Int:
			shift := 64 - 8*l.size
			dst = strconv.AppendInt(dst, int64(loadUint(p, l.size)<<shift)>>shift, 10)
		case reflect.Uint:
			dst = strconv.AppendUint(dst, loadUint(p, l.size), 10)
		case reflect.Bool:
			dst = strconv.AppendBool(dst, *(*bool)(p))
		case reflect.String:
			dst = AppendEscaped(dst, *(*string)(p))
		case reflect.Array:
			dst = hex.AppendEncode(dst, unsafe.Slice((*byte)(p), l.size))
		case reflect.Struct:
			var err error
			dst, err = appendQuery(dst, *(*string)(p))
			if err != nil {
				return dst, err
			}
		default:
			text, err := marshalLeaf(id, l)
			if err != nil {
				return dst, fmt.Errorf("id: %w", err)
			}
			dst = AppendEscaped(dst, text)
		}
	}
	return dst, nil
}

func loadUint(p unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 1:
		return uint64(*(*uint8)(p))
	case 2:
		return uint64(*(*uint16)(p))
	case 4:
		return uint64(*(*uint32)(p))
	}
	return *(*uint64)(p)
}

// marshalLeaf takes its own copy of id, which escapes.
//
//go:noinline
func marshalLeaf[K comparable](id K, l *leaf) (string, error) {
	return textOf(l.in(unsafe.Pointer(&id)))
}

// in returns the leaf inside the id that p points to, as a value that can be set.
func (l *leaf) in(p unsafe.Pointer) reflect.Value {
	return reflect.NewAt(l.typ, unsafe.Add(p, l.offset)).Elem()
}

// textOf marshals an addressable text marshaler.
func textOf(v reflect.Value) (_ string, err error) {
	defer func() {
		if p := recover(); p != nil { // others may be waiting for this caller's lookup
			err = fmt.Errorf("%s.MarshalText panicked: %v", v.Type(), p)
		}
	}()
	m, _ := reflect.TypeAssert[encoding.TextMarshaler](v.Addr())
	text, err := m.MarshalText()
	return string(text), err
}

// fromText returns the value of type t that marshals to text, if t's UnmarshalText can make it.
func fromText(t reflect.Type, text string) (v reflect.Value, ok bool) {
	defer func() { _ = recover() }() // UnmarshalText may not expect a zero value
	v = reflect.New(t).Elem()
	u, can := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr())
	if !can || u.UnmarshalText([]byte(text)) != nil {
		return v, false
	}
	again, err := textOf(v)
	return v, err == nil && again == text
}
