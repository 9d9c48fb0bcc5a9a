package model

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// Format selects the rules of a codec.
type Format uint8

// The formats.
const (
	Msgpack Format = iota
	JSON
	Custom
	memory // every field, unexported ones too: for mirrors
)

// Rules says what a codec keeps of a type.
type Rules struct {
	Format Format
	// Tag is the key of the struct tag whose value "-" leaves a field out.
	Tag string
	// OmitJSONIgnored and KeepJSONIgnored settle `json:"-"` fields under Msgpack.
	OmitJSONIgnored, KeepJSONIgnored bool
	// Codec stores any one value under JSON and Custom.
	Codec *Marshaler
}

var (
	stringType   = reflect.TypeFor[string]()
	timeType     = reflect.TypeFor[time.Time]()
	durationType = reflect.TypeFor[time.Duration]()
)

type builder struct {
	Rules
	nodes map[reflect.Type]*Node
}

// Build describes t, or says which of its fields would be lost and what to do about it.
func Build(t reflect.Type, rules Rules) (*Node, error) {
	b := builder{rules, map[reflect.Type]*Node{}}
	root, err := b.node(t, "")
	if err != nil {
		return nil, err
	}
	for _, n := range b.nodes {
		n.layOut()
	}
	root.markDeep(map[*Node]bool{})
	return root, nil
}

func refuse(path, format string, args ...any) error {
	subject := "the value"
	if path != "" {
		subject = "field " + path
	}
	return fmt.Errorf("%s %s", subject, fmt.Sprintf(format, args...))
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

func (b *builder) node(t reflect.Type, path string) (*Node, error) {
	if n := b.nodes[t]; n != nil {
		return n, nil
	}
	n := &Node{Type: t, Size: t.Size(), pointers: holds(t, true)}
	b.nodes[t] = n
	switch {
	case t == timeType, b.Format == Msgpack && t.Kind() == reflect.Struct && t.ConvertibleTo(timeType):
		n.Kind = Time
		return n, nil
	case IsMessage(t):
		n.Kind = Message
		if b.Format == JSON {
			return nil, refuse(path, "is a protobuf message, which encoding/json does not keep; use codec.Msgpack or codec.Protobuf")
		}
		return n, nil
	case IsMessage(reflect.PointerTo(t)):
		return nil, refuse(path, "is a protobuf message held by value; make it a *%s", t)
	}
	var err error
	if n.Marshaler, err = b.marshaler(t, path); err != nil {
		return nil, err
	}
	if n.Marshaler != nil {
		n.Kind = Opaque
		if plainMemory(t) {
			n.mirror, err = Build(t, Rules{Format: memory})
		}
		return n, err
	}
	n.building = true
	if err := b.structure(n, path); err != nil {
		return nil, fmt.Errorf("%w%s", err, passedOver(t))
	}
	n.building = false
	return n, nil
}

func (b *builder) structure(n *Node, path string) (err error) {
	switch t := n.Type; t.Kind() {
	case reflect.Bool:
		n.Kind = Bool
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64:
		n.Kind = Int
	case reflect.Uint, reflect.Uint8, reflect.Uint16, reflect.Uint32, reflect.Uint64, reflect.Uintptr:
		n.Kind = Uint
	case reflect.Float32, reflect.Float64:
		n.Kind = Float
	case reflect.Complex64, reflect.Complex128:
		n.Kind = Complex
		if b.Format == JSON {
			return refuse(path, "is a complex number, which JSON lacks; use codec.Msgpack")
		}
	case reflect.String:
		n.Kind = String
	case reflect.Pointer:
		n.Kind = Pointer
		n.Elem, err = b.node(t.Elem(), path)
	case reflect.Slice:
		n.Kind = Slice
		if n.Elem, err = b.node(t.Elem(), path+"[]"); err == nil && n.Elem.isByte() {
			n.Kind = Bytes
		}
	case reflect.Array:
		n.Kind, n.Len = Array, t.Len()
		if n.Elem, err = b.node(t.Elem(), path+"[]"); err == nil && n.Elem.isByte() {
			n.Kind = ByteArray
		}
	case reflect.Map:
		n.Kind = Map
		return b.entries(n, path)
	case reflect.Struct:
		n.Kind = Struct
		return b.fields(n, path)
	case reflect.Interface:
		return refuse(path, "is an interface (%s), so the type inside it would be lost; use a concrete type or json.RawMessage%s", t, b.orLeaveOut(path))
	default:
		return refuse(path, "is a %s, which cannot be stored; use a type that holds data%s", t.Kind(), b.orLeaveOut(path))
	}
	return err
}

func (n *Node) isByte() bool { return n.Kind == Uint && n.Size == 1 }

func (b *builder) orLeaveOut(path string) string {
	if strings.Trim(path, "[]") == "" {
		return ""
	}
	return fmt.Sprintf(", or leave the field out with the tag `%s:\"-\"`", b.Tag)
}

func (b *builder) entries(n *Node, path string) (err error) {
	if n.Key, err = b.node(n.Type.Key(), path+"[key]"); err != nil {
		return err
	}
	if !n.Key.keepsIdentity() {
		return refuse(path, "has keys of type %s, which hold a pointer or a field that is left out, so a stored key would not equal the original; use keys of plain values", n.Key.Type)
	}
	if n.Elem, err = b.node(n.Type.Elem(), path+"[]"); err != nil {
		return err
	}
	if b.Format == JSON {
		return checkJSONMap(n, path)
	}
	return nil
}

// keepsIdentity reports whether a decoded value can be == to the one that was stored.
func (n *Node) keepsIdentity() bool {
	if n.building { // a key can lead back to its map only through a pointer
		return false
	}
	switch n.Kind {
	case Pointer, Message:
		return false
	case Array:
		return n.Elem.keepsIdentity()
	case Opaque:
		return !holds(n.Type, false) || !plainMemory(n.Type)
	default:
		for _, f := range n.Fields {
			if !f.Node.keepsIdentity() {
				return false
			}
		}
		return !n.leftOut
	}
}

func (b *builder) fields(n *Node, path string) error {
	for f := range n.Type.Fields() {
		if f.Name == "_" || !f.IsExported() && f.Type.Size() == 0 {
			continue
		}
		at := join(path, f.Name)
		stored, err := b.stores(n.Type, f, at)
		if err != nil {
			return err
		}
		if !stored {
			n.leftOut = true
			continue
		}
		child, err := b.node(f.Type, at)
		if err != nil {
			return err
		}
		n.Fields = append(n.Fields, Field{Name: f.Name, Offset: f.Offset, Node: child, label: label(n.Type, f), tag: b.shapeTag(f)})
	}
	if b.Format == JSON {
		return checkJSONNames(n.Type, path, map[string]string{}, map[reflect.Type]bool{})
	}
	return nil
}

// stores reports whether a field is stored or is left out on purpose. One that would be dropped unasked is an error.
func (b *builder) stores(owner reflect.Type, f reflect.StructField, path string) (bool, error) {
	tag, tagged := f.Tag.Lookup(b.Tag)
	switch {
	case b.Format == memory:
		return true, nil
	case tag == "-", b.Format == Msgpack && strings.HasPrefix(tag, "-,"):
		return false, nil
	case b.Format == Msgpack && !tagged && f.Tag.Get("json") == "-" && !b.KeepJSONIgnored:
		if b.OmitJSONIgnored {
			return false, nil
		}
		return false, refuse(path, "is tagged `json:\"-\"`, so it may be a secret; add `msgpack:\"-\"` to leave it out or `msgpack:%q` to store it, or set codec.Msgpack.JSONIgnored", f.Name)
	case f.IsExported(), embedsStruct(f) && (b.Format == Msgpack || f.Type.Kind() == reflect.Struct):
		return true, nil
	}
	methods := "MarshalBinary and UnmarshalBinary"
	if b.Format == JSON {
		methods = "MarshalJSON and UnmarshalJSON"
	}
	return false, refuse(path, "is unexported and would be lost; export it, give %s its own %s%s; "+
		"if that type is not yours to change, copy its data into one that is", owner, methods, b.orLeaveOut(path))
}

func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func embedsStruct(f reflect.StructField) bool {
	return f.Anonymous && indirect(f.Type).Kind() == reflect.Struct
}

// label names a field in the shape. An embedded struct is named for its type, and renaming a type must not change
// the shape, so it goes unnamed unless only its name tells it from a sibling.
func label(owner reflect.Type, f reflect.StructField) string {
	if !embedsStruct(f) {
		return f.Name
	}
	for other := range owner.Fields() {
		if other.Anonymous && other.Name != f.Name && indirect(other.Type).ConvertibleTo(indirect(f.Type)) {
			return f.Name
		}
	}
	return "(embedded)"
}

func (b *builder) shapeTag(f reflect.StructField) string {
	tag := f.Tag.Get(b.Tag)
	switch b.Format {
	case Msgpack:
		tag, _, _ = strings.Cut(tag, ",") // no option changes an array
	case Custom:
		tag = string(f.Tag) // which tags it reads is not known
	default:
	}
	if tag == "" {
		return ""
	}
	return " tag " + strconv.Quote(tag)
}

// layOut fills in Parts and the slots, which depend only on what a value holds in its own memory.
func (n *Node) layOut() {
	if n.Parts > 0 {
		return
	}
	n.Parts = 1
	switch n.Kind {
	case Bytes, Slice, Map, Pointer, Message:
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
	n.Deep = n.Kind == Message || n.Kind == Opaque && n.mirror == nil && holds(n.Type, false)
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
