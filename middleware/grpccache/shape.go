package grpccache

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

// Shape implements engine.Coder.
func (c coder) Shape() string { return "grpc 1\n" + strings.Join(c.Fields(), "\n") }

// Fields lists all that decides what an entry means: the descriptors, and what is left out.
func (c coder) Fields() []string {
	s := shape{seen: make(map[protoreflect.FullName]bool)}
	s.add("request", string(c.in.Descriptor().FullName()))
	s.message(c.in.Descriptor())
	if c.streams {
		s.add("reply", "stream "+string(c.out.Descriptor().FullName()))
	} else {
		s.add("reply", string(c.out.Descriptor().FullName()))
	}
	s.message(c.out.Descriptor())
	for _, path := range c.ignored {
		s.add("request."+path.String(), "ignored")
	}
	for _, key := range c.omitted {
		s.add("metadata."+key, "omitted")
	}
	if names := c.sentFields.Unkeyed.String(); names != "" {
		s.add("unkeyed", names)
	}
	if c.opts.IgnoreCredentials {
		s.add("credentials", "ignored")
	}
	slices.Sort(s.lines) // so that moving a declaration changes nothing
	return slices.Compact(s.lines)
}

// A shape describes each message and enum once, under its full name.
type shape struct {
	lines []string
	seen  map[protoreflect.FullName]bool
}

func (s *shape) add(name, text string) { s.lines = append(s.lines, name+" "+text) }

func (s *shape) message(desc protoreflect.MessageDescriptor) {
	if s.seen[desc.FullName()] {
		return
	}
	s.seen[desc.FullName()] = true
	for i := range desc.Fields().Len() {
		field := desc.Fields().Get(i)
		s.add(string(field.FullName()), declaration(field))
		if field.Message() != nil {
			s.message(field.Message())
		}
		if field.Enum() != nil {
			s.enum(field.Enum())
		}
	}
}

func (s *shape) enum(desc protoreflect.EnumDescriptor) {
	for i := range desc.Values().Len() {
		value := desc.Values().Get(i)
		s.add(string(desc.FullName().Append(value.Name())), fmt.Sprintf("= %d", value.Number()))
	}
}

func declaration(field protoreflect.FieldDescriptor) string {
	text := field.Kind().String()
	if named := cmp.Or[protoreflect.Descriptor](field.Message(), field.Enum()); named != nil {
		text += " " + string(named.FullName())
	}
	if field.HasPresence() || field.Cardinality() == protoreflect.Repeated {
		text = field.Cardinality().String() + " " + text
	}
	text += fmt.Sprintf(" = %d", field.Number())
	if oneof := field.ContainingOneof(); oneof != nil && !oneof.IsSynthetic() {
		text += " in oneof " + string(oneof.Name())
	}
	if field.HasDefault() {
		text += fmt.Sprintf(" default %q", field.Default().String())
	}
	return text
}
