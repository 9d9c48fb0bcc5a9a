// Package model describes a Go type as a codec sees it, as one graph of nodes. The loss check, the shape, the
// copier, the size estimate and the msgpack encoding are all read off that graph, so they cannot disagree.
//
// Values are reached through unsafe pointers: wherever a function takes a node and a pointer, the pointer
// addresses a value of the node's type.
package model

import (
	"reflect"
	"unsafe"
)

// Kind says how a value is stored.
type Kind uint8

// The kinds of node.
const (
	Bool Kind = iota + 1
	Int
	Uint
	Float
	Complex
	String
	Time
	Bytes     // a slice of plain bytes
	ByteArray // an array of plain bytes
	Array
	Slice
	Map
	Pointer
	Struct
	Opaque   // stored through its own marshaler
	Message  // a pointer to a generated protobuf message
	Location // a *time.Location
	Interface
)

// Node describes one type. The nodes of a recursive type form a cycle.
type Node struct {
	Kind Kind
	Type reflect.Type
	Size uintptr
	Len  int // of an array

	Key, Elem *Node
	Fields    []Field    // those that are stored, in order
	Marshaler *Marshaler // of an Opaque node
	Members   *Members   // what an Interface node may hold

	// Deep says that the type puts no bound on how deeply a value nests.
	Deep bool
	// Parts is the number of fields and array elements that every value has, itself included.
	Parts int

	rules    *Rules
	refusal  *refusal // why it cannot be stored; only while the graph is built
	lossy    bool     // it leads to a part that may come back changed, with no error
	pointers bool     // the garbage collector scans it
	building bool     // its parts are not all known yet
	leftOut  bool     // a struct with a field that is not stored
	mirror   *Node    // an Opaque node's memory, where copying that is known to be right
	refs     []slot   // the slices, maps, pointers and interfaces in the value's own memory
	opaques  []slot   // the parts of its own memory that only a marshaler can copy
}

// Field is a stored field of a struct.
type Field struct {
	Name   string
	Offset uintptr
	Node   *Node
	Label  string // the name in the shape, and in a query's encoding

	tag string // what the shape keeps of the tags
}

// slot is a run of count values of one type inside another value.
type slot struct {
	offset uintptr
	count  int
	node   *Node
}

// SliceHeader is the memory of a slice.
type SliceHeader struct {
	Data     unsafe.Pointer
	Len, Cap int
}

// At returns the settable value at p.
func (n *Node) At(p unsafe.Pointer) reflect.Value { return reflect.NewAt(n.Type, p).Elem() }

// Index returns the address of the i'th of the values that start at p.
func (n *Node) Index(p unsafe.Pointer, i int) unsafe.Pointer { return unsafe.Add(p, uintptr(i)*n.Size) }

// New allocates a zero value.
func (n *Node) New() unsafe.Pointer { return reflect.New(n.Type).UnsafePointer() }

// MakeSlice allocates a slice of n's type with no spare capacity, in one allocation.
func (n *Node) MakeSlice(length int) SliceHeader {
	h := SliceHeader{Len: length, Cap: length}
	switch bytes := uintptr(length) * n.Elem.Size; {
	case bytes == 0:
		h.Data = unsafe.Pointer(unsafe.SliceData([]uint64{}))
	case n.Elem.Kind == String:
		h.Data = unsafe.Pointer(unsafe.SliceData(make([]string, length)))
	case !n.Elem.pointers:
		h.Data = unsafe.Pointer(unsafe.SliceData(make([]uint64, (bytes+7)/8)))
	default:
		var grown SliceHeader
		n.At(unsafe.Pointer(&grown)).Grow(length)
		h.Data = grown.Data
	}
	return h
}

// Entries calls visit with a copy of each key and element of the map at p, until it fails.
func (n *Node) Entries(p unsafe.Pointer, visit func(key, elem unsafe.Pointer) error) error {
	m := n.At(p)
	if m.Len() == 0 {
		return nil
	}
	kp, ep := n.Key.New(), n.Elem.New()
	key, elem := n.Key.At(kp), n.Elem.At(ep)
	for it := m.MapRange(); it.Next(); {
		key.SetIterKey(it)
		elem.SetIterValue(it)
		if err := visit(kp, ep); err != nil {
			return err
		}
	}
	return nil
}

// IsStringMap reports whether a map has the memory of a map[string]string.
func (n *Node) IsStringMap() bool { return n.Key.Type == stringType && n.Elem.Type == stringType }

// IsAnyMap reports whether a map has the memory of a map[string]any.
func (n *Node) IsAnyMap() bool {
	return n.Key.Type == stringType && n.Elem.Type == anyType && n.Elem.Kind == Interface
}

// Nillable reports whether a value can be nil, or is stored as nil when it is zero.
func (n *Node) Nillable() bool {
	switch n.Kind {
	case Bytes, Slice, Map, Pointer, Opaque, Message, Location, Interface:
		return true
	default:
		return false
	}
}
