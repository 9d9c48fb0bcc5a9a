package model

import (
	"reflect"
	"slices"
)

// layOut fills in Parts and the slots, which depend only on what a value holds in its own memory.
func (n *Node) layOut() {
	if n.Parts > 0 {
		return
	}
	n.Parts = 1
	switch n.Kind {
	case Bytes, Slice, Map, Pointer, Message, Interface:
		n.refs = []slot{{0, 1, n}}
	case Opaque:
		if n.mirror != nil {
			n.refs = n.mirror.refs
		} else if holds(n.Type, false) {
			n.opaques = []slot{{0, 1, n}}
		}
	case ByteArray:
		n.Parts += n.Len
	case Array:
		n.Elem.layOut()
		n.Parts += n.Len * n.Elem.Parts
		if len(n.Elem.refs) > 0 {
			n.refs = []slot{{0, n.Len, n.Elem}}
		}
		if len(n.Elem.opaques) > 0 {
			n.opaques = []slot{{0, n.Len, n.Elem}}
		}
	case Struct:
		for _, f := range n.Fields {
			f.Node.layOut()
			n.Parts += f.Node.Parts
			n.refs = appendShifted(n.refs, f.Node.refs, f.Offset)
			n.opaques = appendShifted(n.opaques, f.Node.opaques, f.Offset)
		}
	default:
	}
}

func appendShifted(dst, slots []slot, offset uintptr) []slot {
	for _, s := range slots {
		s.offset += offset
		dst = append(dst, s)
	}
	return dst
}

// markDeep sets Deep on each node that leads to a cycle, or to a value whose depth the graph does not show.
// open is true for the nodes being visited, and false for those that are done.
func (n *Node) markDeep(open map[*Node]bool) bool {
	if n == nil {
		return false
	}
	if onPath, seen := open[n]; seen {
		return onPath || n.Deep
	}
	open[n] = true
	n.Deep = n.Kind == Message || n.Kind == Interface || n.Kind == Opaque && n.mirror == nil && holds(n.Type, false)
	children := []*Node{n.Key, n.Elem}
	for _, f := range n.Fields {
		children = append(children, f.Node)
	}
	for _, child := range children {
		if child.markDeep(open) {
			n.Deep = true
		}
	}
	open[n] = false
	return n.Deep
}

// markLossy sets lossy on each node that leads to one which has it.
func markLossy(nodes []*Node) {
	for again := true; again; {
		again = false
		for _, n := range slices.Backward(nodes) {
			if !n.lossy && n.hasLossyPart() {
				n.lossy = true
				again = true
			}
		}
	}
}

func (n *Node) hasLossyPart() bool {
	if n.Kind == Interface {
		return slices.ContainsFunc(n.Members.listed, func(m *Member) bool { return m.lossy })
	}
	return n.Key != nil && n.Key.lossy || n.Elem != nil && n.Elem.lossy ||
		slices.ContainsFunc(n.Fields, func(f Field) bool { return f.Node.lossy })
}

// holds reports whether t has references in its own memory. Those to immutable data count only if asked for.
func holds(t reflect.Type, countImmutable bool) bool {
	switch t.Kind() {
	case reflect.String:
		return countImmutable
	case reflect.Array:
		return t.Len() > 0 && holds(t.Elem(), countImmutable)
	case reflect.Struct:
		if t == timeType || t.PkgPath() == "net/netip" || t.PkgPath() == "unique" {
			return countImmutable
		}
		for f := range t.Fields() {
			if holds(f.Type, countImmutable) {
				return true
			}
		}
		return false
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface, reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return true
	default:
		return false
	}
}
