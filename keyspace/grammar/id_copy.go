package grammar

import (
	"reflect"
	"strings"
	"time"
	"unsafe"
)

// maxCopied bounds the values that are visited to copy one text marshaler. It also ends a cycle.
const maxCopied = 10_000

// Own returns a copy of id that stays the same whatever the caller does with its buffers, or with
// what id points to. size is about the bytes that the copy points to. whole is false if the copy
// still shares something that may change, such as a struct with a lock.
func (e *IDEncoder[K]) Own(id K) (_ K, size int, whole bool) {
	whole = true
	for i := range e.leaves {
		switch l := &e.leaves[i]; l.kind {
		case reflect.String:
			s := (*string)(unsafe.Add(unsafe.Pointer(&id), l.offset))
			*s = strings.Clone(*s)
			size += len(*s)
		case reflect.Struct: // a query made its string itself
			size += len(*(*string)(unsafe.Add(unsafe.Pointer(&id), l.offset)))
		case reflect.Interface:
			if l.typ.Kind() != reflect.Array || l.typ.Elem().Kind() != reflect.Uint8 { // a UUID points to nothing
				var c copier
				id = ownLeaf(&c, id, l)
				size += c.size
				whole = whole && !c.shares
			}
		}
	}
	return id, size, whole
}

// ownLeaf takes its own copy of id, which escapes.
//
//go:noinline
func ownLeaf[K comparable](c *copier, id K, l *leaf) K {
	original := id
	v := l.in(unsafe.Pointer(&id))
	text, err := textOf(v)
	if parsed, ok := fromText(l.typ, text); ok && v.Comparable() && parsed.Equal(v) {
		// Any pointers are the type's own, to values that it keeps one of. A copy would not be ==.
		v.Set(parsed)
		c.size = len(text)
		return id
	}
	c.own(v)
	if again, _ := textOf(v); err != nil || again != text { // the text depends on a pointer's identity
		c.shares = true
		return original
	}
	return id
}

// A copier replaces what a value points to by copies.
type copier struct {
	visited, size int
	shares        bool // something was left as it is
}

// own does that for an addressable v.
func (c *copier) own(v reflect.Value) {
	t := v.Type()
	c.visited++
	if c.visited > maxCopied || t.Kind() == reflect.Pointer && isLive(t.Elem()) {
		c.shares = true
		return
	}
	if t.PkgPath() == "time" || t.PkgPath() == "unique" || t == reflect.TypeFor[*time.Location]() {
		return // these never change, and the identity of their pointers matters
	}
	v = reflect.NewAt(t, v.Addr().UnsafePointer()).Elem() // so that unexported fields can be set
	switch t.Kind() {
	case reflect.String:
		v.SetString(strings.Clone(v.String()))
		c.size += v.Len()
	case reflect.Struct:
		for i := range t.NumField() {
			c.own(v.Field(i))
		}
	case reflect.Array:
		c.ownElements(v)
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		if !v.IsNil() {
			v.Set(c.copyTarget(v))
		}
	}
}

// copyTarget returns a reference like v, to a copy of what v refers to.
func (c *copier) copyTarget(v reflect.Value) reflect.Value {
	switch v.Kind() {
	case reflect.Pointer:
		return c.copy(v.Elem()).Addr().Convert(v.Type())
	case reflect.Interface:
		return c.copy(v.Elem())
	case reflect.Slice:
		s := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(s, v)
		c.ownElements(s)
		return s
	}
	m := reflect.MakeMapWithSize(v.Type(), v.Len())
	for key, value := range v.Seq2() {
		m.SetMapIndex(c.copy(key), c.copy(value))
	}
	return m
}

func (c *copier) copy(v reflect.Value) reflect.Value {
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	c.size += int(v.Type().Size())
	c.own(copied)
	return copied
}

func (c *copier) ownElements(v reflect.Value) {
	if v.Type().Elem().Kind() > reflect.Complex128 { // numbers point to nothing
		for i := range v.Len() {
			c.own(v.Index(i))
		}
	}
}

// isLive reports whether t holds a lock, a channel or a function. Such a value is not plain data:
// other goroutines may be changing it, and a copy would not work.
func isLive(t reflect.Type) bool {
	switch kind := t.Kind(); {
	case t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic":
		return true
	case kind == reflect.Array:
		return isLive(t.Elem())
	case kind == reflect.Struct:
		for f := range t.Fields() {
			if isLive(f.Type) || f.Type.Kind() == reflect.Pointer && f.Type.Elem().PkgPath() == "sync" {
				return true
			}
		}
	}
	return t.Kind() == reflect.Chan || t.Kind() == reflect.Func || t.Kind() == reflect.UnsafePointer
}
