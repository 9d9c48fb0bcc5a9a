package model

import (
	"math/bits"
	"reflect"
	"time"
	"unsafe"
)

const (
	// StringChunk is the most that a decoder allocates ahead for the short strings of one value, unless an
	// eighth of the strings so far is more. That is within what block adds to each.
	StringChunk = 256
	// locationSize covers a fixed zone that a time may have to itself.
	locationSize = 176
	word         = bits.UintSize / 8
)

// Footprint estimates the heap that the value at p takes, itself included.
func (n *Node) Footprint(p unsafe.Pointer) int {
	size := block(int(n.Size))
	if n.pointers {
		size += n.reach(p)
		size += min(size/2, StringChunk) // the unused end of the last chunk
	}
	return size
}

// block is what the allocator may take for n bytes: a size class or a run of pages adds up to a quarter.
func block(n int) int { return (n + n/4 + 7) &^ 7 }

// mapSize allows for a table that has just doubled, and for the eight slots of the smallest one.
func mapSize(entries, slot int) int {
	if entries == 0 {
		return 6 * word
	}
	return 12*word + block(max(8, entries*16/7)*(slot+word))
}

// reach estimates the heap that the value at p refers to.
func (n *Node) reach(p unsafe.Pointer) (size int) {
	if !n.pointers {
		return 0
	}
	switch n.Kind {
	case String:
		return block(len(*(*string)(p)))
	case Time:
		if loc := (*time.Time)(p).Location(); loc != time.UTC && loc != time.Local {
			return locationSize
		}
	case Location: // shared by all the values that name it
	case Interface:
		return n.reachHeld(n.Held(p))
	case Bytes, Slice:
		h := (*SliceHeader)(p)
		return block(h.Cap*int(n.Elem.Size)) + n.Elem.reachAll(h.Data, h.Len)
	case Array:
		return n.Elem.reachAll(p, n.Len)
	case Struct:
		for i := range n.Fields {
			f := &n.Fields[i]
			size += f.Node.reach(unsafe.Add(p, f.Offset))
		}
	case Opaque:
		if n.mirror != nil {
			return n.mirror.reach(p)
		}
		return reachValue(n.At(p), map[unsafe.Pointer]bool{})
	default:
		if target := *(*unsafe.Pointer)(p); target != nil {
			return n.reachTarget(p, target)
		}
	}
	return size
}

// reachHeld is reach for what the interface n holds. JSON's types take no reflection.
func (n *Node) reachHeld(v any) (size int) {
	switch v := v.(type) {
	case nil, bool:
		return 0
	case float64:
		return block(8)
	case string:
		return block(2*word) + block(len(v))
	case []any:
		for _, elem := range v {
			size += n.reachHeld(elem)
		}
		return size + block(3*word) + block(cap(v)*2*word)
	case map[string]any:
		for key, elem := range v {
			size += block(len(key)) + n.reachHeld(elem)
		}
		return size + mapSize(len(v), 4*word)
	}
	m, err := n.Members.Of(v)
	if err != nil {
		return reachValue(reflect.ValueOf(v), map[unsafe.Pointer]bool{})
	}
	if !m.pointers {
		return block(int(m.Size))
	}
	return block(int(m.Size)) + m.reach(m.Unbox(v))
}

func (n *Node) reachAll(p unsafe.Pointer, count int) (size int) {
	for i := 0; n.pointers && i < count; i++ {
		size += n.reach(n.Index(p, i))
	}
	return size
}

func (n *Node) reachTarget(p, target unsafe.Pointer) int {
	switch n.Kind {
	case Message:
		return messageSize(n.message(target).ProtoReflect())
	case Map:
		if n.IsAnyMap() {
			return n.Elem.reachHeld(*(*map[string]any)(p))
		}
		size := mapSize(n.At(p).Len(), int(n.Key.Size+n.Elem.Size))
		if n.Key.pointers || n.Elem.pointers {
			_ = n.Entries(p, func(key, elem unsafe.Pointer) error { // fails only if this function does
				size += n.Key.reach(key) + n.Elem.reach(elem)
				return nil
			})
		}
		return size
	default:
		return block(int(n.Elem.Size)) + n.Elem.reach(target)
	}
}

// reachValue is reach for the inside of a type with its own marshaler, which may hold anything, cycles too.
func reachValue(v reflect.Value, seen map[unsafe.Pointer]bool) (size int) {
	kind := v.Kind()
	if kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
		if v.IsNil() || seen[v.UnsafePointer()] {
			return 0
		}
		seen[v.UnsafePointer()] = true
	}
	switch kind {
	case reflect.String:
		return block(v.Len())
	case reflect.Pointer, reflect.Interface:
		if !v.IsNil() {
			return block(int(v.Elem().Type().Size())) + reachValue(v.Elem(), seen)
		}
	case reflect.Slice:
		size = block(v.Cap() * int(v.Type().Elem().Size()))
		fallthrough
	case reflect.Array:
		if holds(v.Type().Elem(), true) {
			for i := range v.Len() {
				size += reachValue(v.Index(i), seen)
			}
		}
	case reflect.Map:
		size = mapSize(v.Len(), int(v.Type().Key().Size()+v.Type().Elem().Size()))
		for it := v.MapRange(); it.Next(); {
			size += reachValue(it.Key(), seen) + reachValue(it.Value(), seen)
		}
	case reflect.Struct:
		if v.Type() == timeType {
			return locationSize // another goroutine may be loading time.Local
		}
		for i := range v.NumField() {
			size += reachValue(v.Field(i), seen)
		}
	default:
	}
	return size
}
