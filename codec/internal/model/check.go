package model

import (
	"errors"
	"fmt"
	"math/bits"
	"reflect"
	"time"
	"unicode/utf8"
	"unsafe"
)

const (
	// MaxDepth is how many pointers, slices, maps and messages may lie inside one another.
	MaxDepth = 2500
	// maxVisits ends the walk of a small value that shares its parts so often that it would be stored as a huge one.
	maxVisits = 1 << 24
)

var (
	// ErrTooDeep reports a value beyond MaxDepth.
	ErrTooDeep = fmt.Errorf("the value is cyclic, or nested more than %d deep; "+
		"break the cycle, or leave out the field that points back, with a tag or codec.Msgpack.LeaveOut", MaxDepth)

	// ErrTooLarge reports a value whose encoding would pass its limit.
	ErrTooLarge = errors.New("the value is too large")

	errTooMany = fmt.Errorf("the value has more than %d nested parts, counting a shared one at each use; "+
		"store less in one entry", maxVisits)
	errJSONString  = errors.New("the string is not UTF-8, so JSON would change it; use []byte, or codec.Msgpack")
	errJSONPointer = errors.New("a pointer to nil would come back from JSON as a nil pointer; use codec.Msgpack")
	errJSONOffset  = errors.New("the time's offset has seconds, which JSON drops; convert it to UTC, or use codec.Msgpack")
)

type checker struct {
	json bool
	// foreign says that an encoder will run which cannot be stopped halfway. So every part is visited, and room
	// counts down by the least that each will take.
	foreign bool
	room    int
	visits  int
	// marks holds the references at depths 0, 1, 2, 4, 8 and so on of the way to the current part. Meeting the
	// latest again shows a cycle within a few turns of it (Brent's method), long before MaxDepth would.
	marks [13]mark
}

type mark struct {
	node   *Node
	target unsafe.Pointer
	length int
}

// cyclic reports whether the reference at p, which is depth deep, leads back to itself.
func (c *checker) cyclic(n *Node, p unsafe.Pointer, depth int) bool {
	m := mark{node: n, target: *(*unsafe.Pointer)(p)}
	if n.Kind == Slice {
		m.length = (*SliceHeader)(p).Len
	}
	if depth > 1 && c.marks[bits.Len(uint(depth-1))] == m {
		return true
	}
	c.setMark(m, depth)
	return false
}

func (c *checker) setMark(m mark, depth int) {
	if depth&(depth-1) == 0 {
		c.marks[bits.Len(uint(depth))] = m
	}
}

// Check refuses a value that is cyclic or too deep, or has an unknown type in an interface, before an encoder can
// follow it. It also refuses what encoding/json would silently change, if that is the encoder. If the encoder is
// not package wire, it refuses a value whose strings and elements alone are over limit bytes.
func (n *Node) Check(p unsafe.Pointer, limit int) error {
	foreign := n.rules.Codec != nil
	if !n.Deep && !foreign {
		return nil
	}
	c := checker{json: n.rules.Format == JSON, foreign: foreign, room: limit}
	return c.value(n, p, 0)
}

// take counts bytes that the encoding will have.
func (c *checker) take(bytes int) error {
	c.room -= bytes
	if c.foreign && c.room < 0 {
		return ErrTooLarge
	}
	return nil
}

func (c *checker) descend(depth int) error {
	c.visits++
	if c.visits > maxVisits {
		return errTooMany
	}
	if depth >= MaxDepth {
		return ErrTooDeep
	}
	return nil
}

func (c *checker) value(n *Node, p unsafe.Pointer, depth int) error {
	if !n.Deep && !c.foreign {
		return nil
	}
	switch n.Kind {
	case String:
		s := *(*string)(p)
		if c.json && !utf8.ValidString(s) {
			return errJSONString
		}
		return c.take(len(s))
	case Bytes:
		return c.take(len(*(*[]byte)(p)))
	case Time:
		if _, offset := (*time.Time)(p).Zone(); c.json && offset%60 != 0 {
			return errJSONOffset
		}
	case Array:
		return c.run(n.Elem, p, n.Len, depth)
	case Struct:
		for _, f := range n.Fields {
			if err := c.value(f.Node, unsafe.Add(p, f.Offset), depth); err != nil {
				return InField(f.Name, err)
			}
		}
	case Opaque:
		if n.Deep {
			return c.exported(n.At(p), depth)
		}
	case Slice, Map, Pointer, Message:
		if *(*unsafe.Pointer)(p) != nil {
			return c.reference(n, p, depth)
		}
	case Interface:
		return c.held(n, n.Held(p), depth)
	default:
	}
	return nil
}

func (c *checker) held(n *Node, v any, depth int) error {
	if v == nil || !c.foreign && isScalar(v) {
		return nil
	}
	if c.json && !keptByJSON(v) {
		return fmt.Errorf("an interface holds a %T that JSON would give back as another type; use codec.Msgpack", v)
	}
	m, err := n.Members.Of(v)
	if err != nil || !m.Deep && !c.foreign {
		return err
	}
	if m.IsLevel() {
		if err := c.descend(depth); err != nil {
			return err
		}
		c.setMark(mark{}, depth)
		depth++
	}
	return c.value(m.Node, m.Unbox(v), depth)
}

func keptByJSON(v any) bool {
	switch v := v.(type) {
	case bool, float64, string:
		return true
	case []any:
		return v != nil
	case map[string]any:
		return v != nil
	default:
		return false
	}
}

func (c *checker) reference(n *Node, p unsafe.Pointer, depth int) error {
	target := *(*unsafe.Pointer)(p)
	if n.Kind == Message {
		return c.message(n.message(target).ProtoReflect(), depth)
	}
	if err := c.descend(depth); err != nil {
		return err
	}
	if c.cyclic(n, p, depth) {
		return ErrTooDeep
	}
	switch n.Kind {
	case Slice:
		return c.run(n.Elem, target, (*SliceHeader)(p).Len, depth+1)
	case Map:
		if n.IsAnyMap() && !c.foreign {
			return c.object(n.Elem, *(*map[string]any)(p), depth+1)
		}
		if err := c.take(n.At(p).Len()); err != nil {
			return err
		}
		return n.Entries(p, func(key, elem unsafe.Pointer) error {
			if err := c.value(n.Key, key, depth+1); err != nil {
				return err
			}
			return c.value(n.Elem, elem, depth+1)
		})
	default:
		if c.json && n.Elem.Nillable() && n.Elem.Kind != Opaque && *(*unsafe.Pointer)(target) == nil {
			return errJSONPointer
		}
		return c.value(n.Elem, target, depth+1)
	}
}

func (c *checker) object(elem *Node, object map[string]any, depth int) error {
	for _, v := range object {
		if err := c.held(elem, v, depth); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) run(n *Node, p unsafe.Pointer, count, depth int) error {
	if err := c.take(count); err != nil {
		return err
	}
	for i := range count {
		if err := c.value(n, n.Index(p, i), depth); err != nil {
			return err
		}
	}
	return nil
}

// exported walks the inside of a type with its own marshaler, which often hands its exported fields to an encoder.
// A cycle among its other fields is its own affair.
func (c *checker) exported(v reflect.Value, depth int) (err error) {
	kind := v.Kind()
	if kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
		if v.IsNil() {
			return nil
		}
		err = c.descend(depth)
		depth++
	}
	switch {
	case err != nil, !v.IsValid():
	case kind == reflect.Pointer, kind == reflect.Interface:
		return c.exported(v.Elem(), depth)
	case kind == reflect.Map:
		for it := v.MapRange(); err == nil && it.Next(); {
			err = c.exported(it.Value(), depth)
		}
	case (kind == reflect.Slice || kind == reflect.Array) && holds(v.Type().Elem(), false):
		for i := 0; err == nil && i < v.Len(); i++ {
			err = c.exported(v.Index(i), depth)
		}
	case kind == reflect.Struct:
		for i := 0; err == nil && i < v.NumField(); i++ {
			f := v.Type().Field(i)
			if (f.IsExported() || f.Anonymous) && f.Tag.Get("json") != "-" && f.Tag.Get("msgpack") != "-" {
				err = c.exported(v.Field(i), depth)
			}
		}
	}
	return err
}
