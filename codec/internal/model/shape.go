package model

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// Shape returns the canonical description of n: a line for each part, in stored order, with no name of a Go type.
// These lines are a stored format, because their hash is in every key.
func (n *Node) Shape() []string {
	s := shape{shown: map[*Node]string{}, messages: map[string]string{}}
	s.node(n, "", "")
	if s.members != nil {
		for _, m := range s.members.listed {
			s.node(m.Node, m.path(), "")
		}
	}
	return s.lines
}

type shape struct {
	lines []string
	// shown has the path of each node that is being described, or that was and refers back to one.
	// Later uses of those refer to the path, which keeps a web of recursive types linear.
	shown    map[*Node]string
	backRefs int
	messages map[string]string
	members  *Members // of the interfaces that were met
}

func (s *shape) add(path, text string) {
	s.lines = append(s.lines, cmp.Or(path, ".")+" "+text)
}

func (s *shape) node(n *Node, path, tag string) {
	if first, ok := s.shown[n]; ok {
		s.backRefs++
		s.add(path, "same as "+cmp.Or(first, ".")+tag)
		return
	}
	s.shown[n] = path
	before := s.backRefs
	s.parts(n, path, tag)
	if s.backRefs == before {
		delete(s.shown, n)
	}
}

func (s *shape) parts(n *Node, path, tag string) {
	stars := ""
	for chain := []*Node{}; n.Kind == Pointer; n = n.Elem {
		if slices.Contains(chain, n) {
			s.add(path, stars+"itself"+tag)
			return
		}
		chain = append(chain, n)
		stars += "*"
	}
	if first, ok := s.shown[n]; ok && stars != "" {
		s.backRefs++
		s.add(path, stars+"same as "+cmp.Or(first, ".")+tag)
		return
	}
	s.add(path, stars+n.describe()+statement(n.Type)+tag)
	switch n.Kind {
	case Map:
		s.node(n.Key, path+"[key]", "")
		fallthrough
	case Slice, Array:
		s.node(n.Elem, path+"[]", "")
	case Struct:
		for _, f := range n.Fields {
			s.node(f.Node, join(path, f.Label), f.tag)
		}
	case Message:
		s.message(descriptor(n.Type), path)
	case Interface:
		s.members = n.Members
	default:
	}
}

// statement returns what a type says of its own shape.
func statement(t reflect.Type) string {
	for inner := t; ; {
		f, lent := lender(inner, shaperType)
		if !lent {
			break
		}
		inner = f.Type
		if inner.Kind() == reflect.Pointer || inner.Kind() == reflect.Interface {
			return "" // the method may be that of a field that is nil in a zero value
		}
	}
	if s, ok := reflect.New(t).Interface().(shaper); ok {
		return " " + strconv.Quote(s.CacheShape())
	}
	return ""
}

func (n *Node) describe() string {
	switch n.Kind {
	case Time:
		return "time"
	case Location:
		return "location"
	case Bytes:
		return "bytes"
	case ByteArray:
		return fmt.Sprintf("%d bytes", n.Len)
	case Array:
		return fmt.Sprintf("array of %d", n.Len)
	case Struct:
		return fmt.Sprintf("struct of %d", len(n.Fields))
	case Message:
		return "message " + string(descriptor(n.Type).FullName())
	case Opaque:
		if declares(n.Type, shaperType) {
			return n.Marshaler.Name
		}
		return n.Marshaler.Name + " " + outline(n.Type, map[reflect.Type]int{})
	default:
		if n.Type == durationType {
			return "duration"
		}
		return n.Type.Kind().String()
	}
}

// outline describes the memory of a type with its own marshaler: the nearest thing to a format that it does not state.
func outline(t reflect.Type, seen map[reflect.Type]int) string {
	if standard(t) {
		name, _, _ := strings.Cut(t.Name(), "[")
		return t.PkgPath() + "." + name
	}
	if IsMessage(t) {
		s := shape{messages: map[string]string{}}
		s.message(descriptor(t), "")
		return "message{" + strings.Join(s.lines, "; ") + "}"
	}
	if i, ok := seen[t]; ok {
		return "#" + strconv.Itoa(i)
	}
	if kind := t.Kind(); t.Name() != "" && kind >= reflect.Array && kind != reflect.String {
		seen[t] = len(seen)
	}
	switch t.Kind() {
	case reflect.Pointer:
		return "*" + outline(t.Elem(), seen)
	case reflect.Slice:
		return "[]" + outline(t.Elem(), seen)
	case reflect.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), outline(t.Elem(), seen))
	case reflect.Map:
		return "map[" + outline(t.Key(), seen) + "]" + outline(t.Elem(), seen)
	case reflect.Struct:
		var fields []string
		for f := range t.Fields() {
			if f.Name == "_" {
				continue
			}
			field := label(t, f) + " " + outline(f.Type, seen)
			if f.Tag != "" {
				field += " " + strconv.Quote(string(f.Tag))
			}
			fields = append(fields, field)
		}
		return "{" + strings.Join(fields, "; ") + "}"
	default:
		return t.Kind().String()
	}
}
