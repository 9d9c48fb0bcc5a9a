package model

import (
	"errors"
	"fmt"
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
	ErrTooDeep = fmt.Errorf("the value is cyclic, or nested more than %d deep; break the cycle, or tag the field that points back to be left out", MaxDepth)

	errTooMany     = fmt.Errorf("the value has more than %d nested parts, counting a shared one at each use; store less in one entry", maxVisits)
	errJSONString  = errors.New("the string is not UTF-8, so JSON would change it; use []byte, or codec.Msgpack")
	errJSONPointer = errors.New("a pointer to nil would come back from JSON as a nil pointer; use codec.Msgpack")
	errJSONOffset  = errors.New("the time's offset has seconds, which JSON drops; convert it to UTC, or use codec.Msgpack")
)

type checker struct {
	json   bool
	visits int
}

// Check refuses a value that is cyclic or too deep, before an encoder can follow it.
// With json it also refuses what encoding/json would silently change.
func (n *Node) Check(p unsafe.Pointer, json bool) error {
	if !n.Deep && !json {
		return nil
	}
	c := checker{json: json}
	return c.value(n, p, 0)
}

func (c *checker) descend(depth int) error {
	if c.visits++; c.visits > maxVisits {
		return errTooMany
	}
	if depth >= MaxDepth {
		return ErrTooDeep
	}
	return nil
}

func (c *checker) value(n *Node, p unsafe.Pointer, depth int) error {
	if !n.Deep && !c.json {
		return nil
	}
	switch n.Kind {
	case String:
		if !utf8.ValidString(*(*string)(p)) {
			return errJSONString
		}
	case Time:
		if _, offset := (*time.Time)(p).Zone(); offset%60 != 0 {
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
	default:
	}
	return nil
}

func (c *checker) reference(n *Node, p unsafe.Pointer, depth int) error {
	target := *(*unsafe.Pointer)(p)
	if n.Kind == Message {
		return c.message(n.message(target).ProtoReflect(), depth)
	}
	if err := c.descend(depth); err != nil {
		return err
	}
	switch n.Kind {
	case Slice:
		return c.run(n.Elem, target, (*SliceHeader)(p).Len, depth+1)
	case Map:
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

func (c *checker) run(n *Node, p unsafe.Pointer, count, depth int) error {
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
			if f := v.Type().Field(i); (f.IsExported() || f.Anonymous) && f.Tag.Get("json") != "-" && f.Tag.Get("msgpack") != "-" {
				err = c.exported(v.Field(i), depth)
			}
		}
	}
	return err
}
