package model

import (
	"bytes"
	"maps"
	"reflect"
	"slices"
	"unsafe"
)

// HasRefs reports whether a plain assignment would share a slice, map or pointer.
func (n *Node) HasRefs() bool { return len(n.refs) > 0 }

// HasOpaques reports whether DetachRefs leaves something shared that Detach does not.
func (n *Node) HasOpaques() bool { return len(n.opaques) > 0 }

// Detach turns the shallow copy at p into a deep one.
func (n *Node) Detach(p unsafe.Pointer) {
	n.DetachRefs(p)
	n.detachOpaques(p)
}

// DetachRefs is the part of Detach that does not let p escape, so the value may stay on the stack.
func (n *Node) DetachRefs(p unsafe.Pointer) {
	for _, s := range n.refs {
		for i := range s.count {
			at := s.node.Index(unsafe.Add(p, s.offset), i)
			switch s.node.Kind {
			case Bytes, Slice:
				if h := (*SliceHeader)(at); h.Data != nil {
					*h = s.node.cloneSlice(*h)
				}
			case Map, Pointer, Message:
				if ref := (*unsafe.Pointer)(at); *ref != nil {
					*ref = s.node.cloneTarget(*ref)
				}
			case Interface:
				s.node.detachInterface(at)
			default:
				s.node.DetachRefs(at)
			}
		}
	}
}

func (n *Node) cloneSlice(src SliceHeader) SliceHeader {
	elem := n.Elem
	if elem.Kind == String {
		from := unsafe.Slice((*string)(src.Data), src.Len)
		to := make([]string, len(from))
		copy(to, from)
		return SliceHeader{unsafe.Pointer(unsafe.SliceData(to)), src.Len, src.Len}
	}
	dst := n.MakeSlice(src.Len)
	if !elem.pointers {
		size := uintptr(src.Len) * elem.Size
		copy(unsafe.Slice((*byte)(dst.Data), size), unsafe.Slice((*byte)(src.Data), size))
		return dst
	}
	reflect.Copy(n.At(unsafe.Pointer(&dst)), n.At(unsafe.Pointer(&src)))
	if elem.HasRefs() || elem.HasOpaques() {
		for i := range dst.Len {
			elem.Detach(elem.Index(dst.Data, i))
		}
	}
	return dst
}

func (n *Node) cloneTarget(src unsafe.Pointer) unsafe.Pointer {
	switch n.Kind {
	case Message:
		return n.cloneMessage(src)
	case Map:
		if n.IsStringMap() {
			m := maps.Clone(*(*map[string]string)(unsafe.Pointer(&src)))
			return *(*unsafe.Pointer)(unsafe.Pointer(&m))
		}
		if n.IsAnyMap() {
			m := n.Elem.Members.cloneObject(*(*map[string]any)(unsafe.Pointer(&src)))
			return *(*unsafe.Pointer)(unsafe.Pointer(&m))
		}
		return n.cloneMap(src)
	default:
		dst := reflect.New(n.Elem.Type)
		dst.Elem().Set(n.Elem.At(src))
		n.Elem.Detach(dst.UnsafePointer())
		return dst.UnsafePointer()
	}
}

func (n *Node) cloneMap(src unsafe.Pointer) unsafe.Pointer {
	from := n.At(unsafe.Pointer(&src))
	to := reflect.MakeMapWithSize(n.Type, from.Len())
	if from.Len() == 0 {
		return to.UnsafePointer()
	}
	kp, ep := reflect.New(n.Key.Type), reflect.New(n.Elem.Type)
	for it := from.MapRange(); it.Next(); {
		kp.Elem().SetIterKey(it)
		ep.Elem().SetIterValue(it)
		n.Key.Detach(kp.UnsafePointer())
		n.Elem.Detach(ep.UnsafePointer())
		to.SetMapIndex(kp.Elem(), ep.Elem())
	}
	return to.UnsafePointer()
}

func (n *Node) detachInterface(p unsafe.Pointer) {
	v := n.Held(p)
	if v == nil {
		return
	}
	v = n.Members.clone(v)
	if n.Type.NumMethod() == 0 {
		*(*any)(p) = v
		return
	}
	var onHeap withMethods // reflection would make p escape
	n.At(unsafe.Pointer(&onHeap)).Set(reflect.ValueOf(v))
	*(*withMethods)(p) = onHeap
}

// clone copies what an interface holds. Nothing can change a value in place there, so a flat one is shared.
func (s *Members) clone(v any) any {
	switch v := v.(type) {
	case map[string]any:
		return s.cloneObject(v)
	case []any:
		list := slices.Clip(slices.Clone(v))
		for i, elem := range list {
			list[i] = s.clone(elem)
		}
		return list
	}
	if isScalar(v) {
		return v
	}
	m, err := s.Of(v)
	if err != nil || !m.HasRefs() && !m.HasOpaques() { // Changed keeps a value with an unknown type from being stored
		return v
	}
	p := m.Unbox(v)
	m.Detach(p)
	return m.At(p).Interface()
}

func (s *Members) cloneObject(src map[string]any) map[string]any {
	dst := maps.Clone(src)
	for key, elem := range src {
		if !isScalar(elem) {
			dst[key] = s.clone(elem)
		}
	}
	return dst
}

func (n *Node) detachOpaques(p unsafe.Pointer) {
	for _, s := range n.opaques {
		for i := range s.count {
			if at := s.node.Index(unsafe.Add(p, s.offset), i); s.node.Kind == Opaque {
				s.node.remarshal(at)
			} else {
				s.node.detachOpaques(at)
			}
		}
	}
}

// remarshal replaces a value by what its marshaler makes of it. The value has passed through that marshaler once,
// so a failure now means that the marshaler is broken, and the value is the only right answer left.
func (n *Node) remarshal(p unsafe.Pointer) {
	old := reflect.NewAt(n.Type, p)
	if old.Elem().IsZero() {
		return
	}
	data, err := n.Marshaler.Marshal(old.Interface())
	if fresh := reflect.New(n.Type); err == nil && n.Marshaler.Unmarshal(bytes.Clone(data), fresh.Interface()) == nil {
		old.Elem().Set(fresh.Elem())
	}
}
