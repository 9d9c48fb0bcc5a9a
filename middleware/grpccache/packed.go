package grpccache

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// An Any holds a message as the bytes that its sender made, with the entries of maps in any order.
// Deterministic encoding does not look inside those bytes, so a key is made from a repacked copy.

const (
	anyName      protoreflect.FullName    = "google.protobuf.Any"
	anyTypeField protoreflect.FieldNumber = 1
	anyDataField protoreflect.FieldNumber = 2

	// maxPackDepth limits how many Anys inside each other are repacked. Each level decodes all below it.
	maxPackDepth = 64
)

// mayHoldAny reports whether a message of this type can contain an Any.
func mayHoldAny(desc protoreflect.MessageDescriptor, seen map[protoreflect.FullName]bool) bool {
	if desc.FullName() == anyName || desc.ExtensionRanges().Len() > 0 {
		return true
	}
	if seen[desc.FullName()] {
		return false
	}
	seen[desc.FullName()] = true
	for i := range desc.Fields().Len() {
		if inner := desc.Fields().Get(i).Message(); inner != nil && mayHoldAny(inner, seen) {
			return true
		}
	}
	return false
}

// repack gives every Any in msg its deterministic encoding. depth counts the Anys around msg.
func repack(msg protoreflect.Message, depth int) {
	if msg.Descriptor().FullName() == anyName {
		repackAny(msg, depth)
		return
	}
	msg.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil, field.IsMap() && field.MapValue().Message() == nil:
		case field.IsMap():
			value.Map().Range(func(_ protoreflect.MapKey, item protoreflect.Value) bool {
				repack(item.Message(), depth)
				return true
			})
		case field.IsList():
			for i := range value.List().Len() {
				repack(value.List().Get(i).Message(), depth)
			}
		default:
			repack(value.Message(), depth)
		}
		return true
	})
}

// repackAny leaves alone an Any that it cannot decode: at worst, equal requests then have an entry each.
func repackAny(packed protoreflect.Message, depth int) {
	fields := packed.Descriptor().Fields()
	data := fields.ByNumber(anyDataField)
	inner := newMessage(packed.Get(fields.ByNumber(anyTypeField)).String())
	if inner == nil || depth >= maxPackDepth || !packed.Has(data) ||
		unmarshal.Unmarshal(packed.Get(data).Bytes(), inner) != nil {
		return
	}
	repack(inner.ProtoReflect(), depth+1)
	if wire, err := marshal.Marshal(inner); err == nil {
		packed.Set(data, protoreflect.ValueOfBytes(wire))
	}
}

// newMessage returns an empty message of the type that a URL names, or nil if this program lacks it.
func newMessage(typeURL string) proto.Message {
	name := protoreflect.FullName(typeURL[strings.LastIndexByte(typeURL, '/')+1:])
	found, _ := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if desc, ok := found.(protoreflect.MessageDescriptor); ok {
		return typeOf(desc).New().Interface()
	}
	return nil
}
