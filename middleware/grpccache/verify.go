package grpccache

import (
	"bytes"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// diff names the first part in which two replies differ. Metadata and the text of a status are not
// compared, because they often belong to one call.
func (m *method) diff(stored, loaded *reply) (path string, differ bool) {
	switch {
	case codeOf(stored.err) != codeOf(loaded.err):
		return "(status)", true
	case len(stored.messages) != len(loaded.messages):
		return "(number of messages)", true
	}
	for i, wire := range stored.messages {
		if bytes.Equal(wire, loaded.messages[i]) {
			continue
		}
		was, is := m.forComparison(wire), m.forComparison(loaded.messages[i])
		if proto.Equal(was.Interface(), is.Interface()) {
			continue
		}
		path = firstDifference(was, is)
		if m.streams {
			path = fmt.Sprintf("[%d]%s", i, path)
		}
		return strings.TrimPrefix(path, "."), true
	}
	return "", false
}

// forComparison decodes a message of a reply, with each Any in it repacked.
func (m *method) forComparison(wire []byte) protoreflect.Message {
	msg := m.out.New()
	_ = unmarshal.Unmarshal(wire, msg.Interface()) // the coder has decoded it before
	repack(msg, 0)
	return msg
}

// firstDifference returns the path of a field in which two unequal messages differ. It stops at a list
// or a map, so the path holds nothing but names from the descriptor.
func firstDifference(a, b protoreflect.Message) string {
	fields := a.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		switch name := "." + string(field.Name()); {
		case a.Has(field) != b.Has(field):
			return name
		case !a.Has(field) || a.Get(field).Equal(b.Get(field)):
		case field.Message() == nil || field.IsList() || field.IsMap():
			return name
		default:
			return name + firstDifference(a.Get(field).Message(), b.Get(field).Message())
		}
	}
	return ".(unknown field or extension)"
}
