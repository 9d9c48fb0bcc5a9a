package model

import (
	"fmt"
	"reflect"
	"slices"
	"time"
)

// Format selects the rules of a codec.
type Format uint8

// The formats.
const (
	Msgpack Format = iota
	JSON
	Custom
	Query  // the filter in an id: every field is stored, whatever its tags
	memory // every field, and no marshaler: for Node.mirror
)

// A Policy says what to do with one sort of field. It mirrors codec.FieldPolicy.
type Policy uint8

// The policies.
const (
	Refuse Policy = iota
	Omit
	Keep
)

// Rules says what a codec keeps of a type. codec.Msgpack documents the options that share its names.
type Rules struct {
	Format Format
	// Tag is the key of the struct tag whose value "-" leaves a field out.
	Tag string

	JSONIgnored, Unexported Policy
	LeaveOut                []string
	Types                   map[string]reflect.Type

	// Codec stores any one value under JSON and Custom.
	Codec *Marshaler
	// Keeps, if not nil, reports whether Codec takes responsibility for a type.
	Keeps func(reflect.Type) bool
}

var (
	stringType   = reflect.TypeFor[string]()
	anyType      = reflect.TypeFor[any]()
	timeType     = reflect.TypeFor[time.Time]()
	durationType = reflect.TypeFor[time.Duration]()
	locationType = reflect.TypeFor[*time.Location]()
)

// processPackages are those whose types would be wrong, not only useless, as copies of their unexported fields.
var processPackages = []string{"reflect", "sync", "unique", "weak"}

type builder struct {
	*Rules
	known   map[nodeKey]*Node
	nodes   []*Node  // in the order in which they were met
	members *Members // nil until an interface is met

	everywhere []path
	followed   []bool // for each of LeaveOut, whether it led to a field
}

// A type has one node, and another for each place where a path leaves out something inside it.
type nodeKey struct {
	t     reflect.Type
	paths string
}

// Build describes t, or says which of its fields would be lost and what to do about them.
func Build(t reflect.Type, rules Rules) (*Node, error) {
	if err := checkListed(rules.Types); err != nil {
		return nil, err
	}
	return newBuilder(rules).build(t)
}

func newBuilder(rules Rules) *builder {
	return &builder{Rules: &rules, known: map[nodeKey]*Node{}, followed: make([]bool, len(rules.LeaveOut))}
}

func (b *builder) build(t reflect.Type) (*Node, error) {
	var fromRoot []path
	fromRoot, b.everywhere = parsePaths(b.LeaveOut)
	root := b.node(t, fromRoot)
	if err := b.refusals(root); err != nil {
		return nil, err
	}
	if i := slices.Index(b.followed, false); i >= 0 {
		return nil, fmt.Errorf("Msgpack.LeaveOut has %q, which leads to no field; "+
			"write Go field names as in \"Lines[].Price\" or \"*.Price\", and none that is inside a type with its own marshaler",
			b.LeaveOut[i])
	}
	visited := map[*Node]bool{}
	for _, n := range b.nodes {
		n.layOut()
		n.markDeep(visited)
	}
	markLossy(b.nodes)
	return root, nil
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}

// node describes t. If t cannot be stored, the node has a refusal, and the building goes on to find the others.
func (b *builder) node(t reflect.Type, paths []path) *Node {
	key := nodeKey{t: t}
	if len(paths) > 0 {
		key.paths = fmt.Sprint(paths)
	}
	if n := b.known[key]; n != nil {
		return n
	}
	n := &Node{Type: t, Size: t.Size(), rules: b.Rules, pointers: holds(t, true)}
	b.known[key] = n
	b.nodes = append(b.nodes, n)
	if !b.whole(n) {
		n.building = true
		b.structure(n, paths)
		n.building = false
	}
	return n
}

// whole describes a type that is not stored part by part, and reports whether n's is one.
func (b *builder) whole(n *Node) bool {
	own := b.Format == Msgpack || b.Format == Query // package wire writes the bytes
	t := n.Type
	switch {
	case b.Keeps != nil && b.Keeps(t):
		n.Kind = Opaque
		n.Marshaler = b.through("kept by the codec")
	case t == timeType, own && t.Kind() == reflect.Struct && t.ConvertibleTo(timeType):
		n.Kind = Time
	case t == locationType && own:
		n.Kind = Location
		n.lossy = true
	case t == locationType:
		n.refusal = b.refuse("is a *time.Location, which only msgpack keeps",
			"use codec.Msgpack, or hold the location's name")
	case b.Format == Query && (IsMessage(t) || IsMessage(reflect.PointerTo(t))):
		n.refusal = b.refuse("is a protobuf message, whose encoding may differ between builds",
			"copy its fields into a struct")
	case IsMessage(t):
		n.Kind = Message
		if b.Format == JSON {
			n.refusal = &refusal{
				problem: "is a protobuf message, which encoding/json does not keep",
				remedy:  "use codec.Msgpack or codec.Protobuf",
			}
		}
	case IsMessage(reflect.PointerTo(t)):
		n.refusal = b.refuse("is a protobuf message held by value", "make it a *"+t.String())
	default:
		n.Marshaler, n.refusal = b.marshaler(t)
		if n.Marshaler == nil {
			return n.refusal != nil
		}
		n.Kind = Opaque
		n.lossy = !b.trusts(t)
		if plainMemory(t) {
			n.mirror, _ = Build(t, Rules{Format: memory}) // those types hold only numbers, slices and pointers
		}
	}
	return true
}

func (b *builder) structure(n *Node, paths []path) {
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
			n.refusal = &refusal{problem: "is a complex number, which JSON lacks", remedy: "use codec.Msgpack"}
		}
	case reflect.String:
		n.Kind = String
	case reflect.Pointer:
		n.Kind = Pointer
		n.Elem = b.node(t.Elem(), paths)
	case reflect.Slice:
		n.Kind = Slice
		n.Elem = b.node(t.Elem(), paths)
		if n.Elem.isByte() {
			n.Kind = Bytes
		}
	case reflect.Array:
		n.Kind, n.Len = Array, t.Len()
		n.Elem = b.node(t.Elem(), paths)
		if n.Elem.isByte() {
			n.Kind = ByteArray
		}
	case reflect.Map:
		b.entries(n, paths)
	case reflect.Struct:
		if _, unexported := b.visibility(t); unexported && !isLock(t) && slices.Contains(processPackages, t.PkgPath()) {
			n.refusal = b.refuse(fmt.Sprintf("is a %s, which has a meaning only inside one process", t),
				"use a type that holds data")
			return
		}
		b.fields(n, paths)
	case reflect.Interface:
		b.iface(n)
	default:
		n.refusal = b.refuse(fmt.Sprintf("is a %s, which cannot be stored", t.Kind()), "use a type that holds data")
	}
}

func (n *Node) isByte() bool { return n.Kind == Uint && n.Size == 1 }

func (b *builder) entries(n *Node, paths []path) {
	n.Kind = Map
	n.Key = b.node(n.Type.Key(), nil)
	n.Elem = b.node(n.Type.Elem(), paths)
	switch {
	case !n.Key.keepsIdentity():
		n.refusal = b.refuse(fmt.Sprintf("has keys of type %s, which hold a pointer, an interface or a field "+
			"that is left out, so a stored key would not equal the original", n.Key.Type), "use keys of plain values")
	case b.Format == JSON:
		n.refusal = checkJSONMap(n)
	}
}

// keepsIdentity reports whether a decoded value can be == to the one that was stored.
func (n *Node) keepsIdentity() bool {
	if n.building { // a key can lead back to its map only through a pointer
		return false
	}
	switch n.Kind {
	case Pointer, Message, Location, Interface:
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
