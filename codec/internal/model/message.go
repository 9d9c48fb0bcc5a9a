package model

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"unsafe"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

var messageType = reflect.TypeFor[proto.Message]()

// IsMessage reports whether t points to a generated protobuf message. A struct that embeds one is not one, and
// neither is a dynamic message, whose fields its type does not tell.
func IsMessage(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct && t.Implements(messageType) &&
		declares(t.Elem(), messageType) && descriptor(t) != nil
}

func descriptor(t reflect.Type) protoreflect.MessageDescriptor {
	return reflect.New(t.Elem()).Interface().(proto.Message).ProtoReflect().Descriptor()
}

// message returns the message that m points to.
func (n *Node) message(m unsafe.Pointer) proto.Message {
	return reflect.NewAt(n.Type.Elem(), m).Interface().(proto.Message)
}

// AppendMessage appends the encoding of the message that m points to, unless that is over limit bytes.
func (n *Node) AppendMessage(dst []byte, m unsafe.Pointer, limit int) ([]byte, error) {
	message := n.message(m)
	if proto.Size(message) > limit {
		return nil, ErrTooLarge
	}
	return proto.MarshalOptions{Deterministic: true, AllowPartial: true, UseCachedSize: true}.MarshalAppend(dst, message)
}

// DecodeMessage returns a pointer to a new message.
func (n *Node) DecodeMessage(data []byte) (unsafe.Pointer, error) {
	m := reflect.New(n.Type.Elem()).UnsafePointer()
	// A map entry is a level of its own on the wire.
	return m, proto.UnmarshalOptions{AllowPartial: true, RecursionLimit: 2*MaxDepth + 2}.Unmarshal(data, n.message(m))
}

func (n *Node) cloneMessage(m unsafe.Pointer) unsafe.Pointer {
	return reflect.ValueOf(proto.Clone(n.message(m))).UnsafePointer()
}

// eachValue calls visit for every value in m's populated fields, map keys included, until it returns false.
func eachValue(m protoreflect.Message, visit func(protoreflect.FieldDescriptor, protoreflect.Value) bool) {
	m.Range(func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		more := true
		switch {
		case fd.IsMap():
			v.Map().Range(func(key protoreflect.MapKey, elem protoreflect.Value) bool {
				more = visit(fd.MapKey(), key.Value()) && visit(fd.MapValue(), elem)
				return more
			})
		case fd.IsList():
			for i, list := 0, v.List(); more && i < list.Len(); i++ {
				more = visit(fd, list.Get(i))
			}
		default:
			more = visit(fd, v)
		}
		return more
	})
}

func (c *checker) message(m protoreflect.Message, depth int) (err error) {
	if err := c.descend(depth); err != nil {
		return err
	}
	eachValue(m, func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		if fd.Message() != nil {
			err = c.message(v.Message(), depth+1)
		}
		return err == nil
	})
	return err
}

func messageSize(m protoreflect.Message) int {
	size := block(int(reflect.TypeOf(m.Interface()).Elem().Size())) + block(cap(m.GetUnknown()))
	var inMap protoreflect.Descriptor
	eachValue(m, func(fd protoreflect.FieldDescriptor, v protoreflect.Value) bool {
		size += 2 * word // its place in a list, a map or a oneof, with room to grow
		if entry := fd.ContainingMessage(); entry.IsMapEntry() {
			size += 3 * word
			if entry != inMap {
				size += mapSize(1, 5*word)
				inMap = entry
			}
		}
		switch fd.Kind() {
		case protoreflect.MessageKind, protoreflect.GroupKind:
			size += messageSize(v.Message())
		case protoreflect.StringKind:
			size += 2*word + block(len(v.String()))
		case protoreflect.BytesKind:
			size += 4*word + block(len(v.Bytes()))
		default:
		}
		return true
	})
	return size
}

// message describes md's fields by number. Each message and enum is described once, where it first appears.
func (s *shape) message(md protoreflect.MessageDescriptor, path string) {
	if !s.first(md, path) {
		return
	}
	fields := make([]protoreflect.FieldDescriptor, md.Fields().Len())
	for i := range fields {
		fields[i] = md.Fields().Get(i)
	}
	slices.SortFunc(fields, func(a, b protoreflect.FieldDescriptor) int { return cmp.Compare(a.Number(), b.Number()) })
	for _, fd := range fields {
		at := join(path, string(fd.Name()))
		text := fd.Kind().String()
		if fd.Message() != nil {
			text += " " + string(fd.Message().FullName())
		}
		if fd.IsList() || fd.IsMap() || fd.HasPresence() {
			text = fd.Cardinality().String() + " " + text
		}
		text += fmt.Sprintf(" = %d", fd.Number())
		if oneof := fd.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
			text += " in oneof " + string(oneof.Name())
		}
		if fd.HasDefault() {
			text += fmt.Sprintf(" default %q", fd.Default().String())
		}
		s.add(at, text)
		if fd.Message() != nil {
			s.message(fd.Message(), at)
		}
		if fd.Enum() != nil {
			s.enum(fd.Enum(), at)
		}
	}
}

func (s *shape) enum(ed protoreflect.EnumDescriptor, path string) {
	if !s.first(ed, path) {
		return
	}
	start := len(s.lines)
	for i := range ed.Values().Len() {
		v := ed.Values().Get(i)
		s.add(join(path, string(v.Name())), fmt.Sprintf("= %d", v.Number()))
	}
	slices.Sort(s.lines[start:])
}

// first reports whether d is new. If not, it adds a line that refers to where d was described.
func (s *shape) first(d protoreflect.Descriptor, path string) bool {
	name := string(d.FullName())
	if at, ok := s.messages[name]; ok {
		s.add(path, "same as "+cmp.Or(at, "."))
		return false
	}
	s.messages[name] = path
	return true
}
