package model

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
	"unsafe"

	"google.golang.org/protobuf/proto"
)

// Lossy reports whether Changed can ever find a change in a value of the type.
func (n *Node) Lossy() bool { return n.lossy }

// Changed compares a value with its decoded form, in the parts that a marshaler stored.
// It returns the path of the first that differs.
func (n *Node) Changed(original, decoded unsafe.Pointer) (path string, changed bool) {
	c := comparer{roundTrip: true, lossyOnly: true}
	return c.result(c.same(n, original, decoded))
}

// Diff compares two decoded values, and returns the path of the first part that differs.
func (n *Node) Diff(a, b unsafe.Pointer) (path string, differ bool) {
	var c comparer
	return c.result(c.same(n, a, b))
}

type comparer struct {
	roundTrip bool // the second value is the decoded form of the first
	lossyOnly bool // parts that are not lossy are taken to be the same

	// steps is the path of the difference, from its end. Each step is added as the comparison returns.
	steps []string
	// open has the pairs of references that were followed inside types with a marshaler, which may hold cycles.
	open map[visit]bool
	// held has the locks of the structs inside the original that are being compared.
	held []sync.Locker
}

func (c *comparer) result(same bool) (path string, differ bool) {
	if same {
		return "", false
	}
	var b strings.Builder
	for i := len(c.steps) - 1; i >= 0 && b.Len() <= maxPath+1; i-- {
		b.WriteString(c.steps[i])
	}
	return cmp.Or(clip(strings.TrimPrefix(b.String(), ".")), "."), true
}

// differsAt adds a step to the path, and returns false.
func (c *comparer) differsAt(step string) bool {
	c.steps = append(c.steps, step)
	return false
}

func (c *comparer) same(n *Node, a, b unsafe.Pointer) bool {
	if c.lossyOnly && !n.lossy {
		return true
	}
	switch n.Kind {
	case Bool, Int, Uint, ByteArray:
		return sameMemory(a, b, n.Size)
	case Float, Complex:
		return sameNumber(n.At(a), n.At(b))
	case String:
		return *(*string)(a) == *(*string)(b)
	case Time:
		return c.sameTime(*(*time.Time)(a), *(*time.Time)(b))
	case Location:
		return sameLocation(*(**time.Location)(a), *(**time.Location)(b))
	case Array:
		return c.sameRun(n.Elem, a, b, n.Len)
	case Struct:
		for i := range n.Fields {
			if f := &n.Fields[i]; !c.same(f.Node, unsafe.Add(a, f.Offset), unsafe.Add(b, f.Offset)) {
				return c.differsAt("." + f.Name)
			}
		}
		return true
	case Opaque:
		return c.sameOpaque(n, a, b)
	case Interface:
		return c.sameHeld(n, n.Held(a), n.Held(b))
	default:
		return c.sameReference(n, a, b)
	}
}

func (c *comparer) sameReference(n *Node, a, b unsafe.Pointer) bool {
	x, y := *(*unsafe.Pointer)(a), *(*unsafe.Pointer)(b)
	if x == nil || y == nil {
		return x == y || c.dropsEmpty(n.rules) && isEmpty(n.At(a)) && isEmpty(n.At(b))
	}
	switch n.Kind {
	case Bytes:
		return bytes.Equal(*(*[]byte)(a), *(*[]byte)(b))
	case Slice:
		length := (*SliceHeader)(a).Len
		return length == (*SliceHeader)(b).Len && c.sameRun(n.Elem, x, y, length)
	case Map:
		return c.sameEntries(n.At(a), n.At(b), func(a, b reflect.Value) bool {
			return c.inFull(n.Key, a.Addr().UnsafePointer(), b.Addr().UnsafePointer())
		}, func(a, b reflect.Value) bool {
			return c.same(n.Elem, a.Addr().UnsafePointer(), b.Addr().UnsafePointer())
		})
	case Message:
		return proto.Equal(n.message(x), n.message(y))
	default:
		return c.same(n.Elem, x, y)
	}
}

// dropsEmpty reports whether the codec itself, and not a marshaler, may have turned an empty value into nil.
func (c *comparer) dropsEmpty(r *Rules) bool {
	return c.roundTrip && (r.Format == JSON || r.Format == Custom)
}

func isEmpty(v reflect.Value) bool {
	if v.Kind() == reflect.Pointer {
		return v.IsNil() || v.Elem().IsZero()
	}
	return v.Len() == 0
}

func (c *comparer) sameRun(n *Node, a, b unsafe.Pointer, count int) bool {
	for i := range count {
		if !c.same(n, n.Index(a, i), n.Index(b, i)) {
			return c.differsAt("[]")
		}
	}
	return true
}

// inFull is same for every part, lossy or not.
func (c *comparer) inFull(n *Node, a, b unsafe.Pointer) bool {
	before := c.lossyOnly
	c.lossyOnly = false
	same := c.same(n, a, b)
	c.lossyOnly = before
	return same
}

func (c *comparer) sameHeld(n *Node, a, b any) bool {
	if reflect.TypeOf(a) != reflect.TypeOf(b) {
		return false
	}
	if isScalar(a) && a == b {
		return true
	}
	m, err := n.Members.Of(a)
	switch {
	case err != nil:
		return false
	case n.rules.Format == Custom:
		return c.inFull(m.Node, m.Unbox(a), m.Unbox(b))
	default:
		return c.same(m.Node, m.Unbox(a), m.Unbox(b))
	}
}

// sameEntries compares two maps. Its functions get addressable values.
func (c *comparer) sameEntries(a, b reflect.Value, sameKey, sameElem func(a, b reflect.Value) bool) bool {
	if a.Len() != b.Len() {
		return false
	}
	// A key such as a time or a NaN can be the same as another without being == to it.
	var lone [][2]reflect.Value
	for it := a.MapRange(); it.Next(); {
		if other := b.MapIndex(it.Key()); !other.IsValid() {
			lone = append(lone, [2]reflect.Value{addressable(it.Key()), addressable(it.Value())})
		} else if !sameElem(addressable(it.Value()), addressable(other)) {
			return c.differsAt("[]")
		}
	}
	for it := b.MapRange(); len(lone) > 0 && it.Next(); {
		if a.MapIndex(it.Key()).IsValid() {
			continue
		}
		key, elem := addressable(it.Key()), addressable(it.Value())
		i := slices.IndexFunc(lone, func(e [2]reflect.Value) bool {
			c.steps = c.steps[:0]
			return sameKey(e[0], key) && sameElem(e[1], elem)
		})
		c.steps = c.steps[:0]
		if i < 0 {
			return false
		}
		lone = slices.Delete(lone, i, i+1)
	}
	return true
}

func addressable(v reflect.Value) reflect.Value {
	p := reflect.New(v.Type()).Elem()
	p.Set(v)
	return p
}

func sameMemory(a, b unsafe.Pointer, size uintptr) bool {
	return bytes.Equal(unsafe.Slice((*byte)(a), size), unsafe.Slice((*byte)(b), size))
}

// sameNumber compares floats or complex numbers, and takes all NaNs for one.
func sameNumber(a, b reflect.Value) bool {
	if a.CanFloat() {
		return cmp.Compare(a.Float(), b.Float()) == 0
	}
	x, y := a.Complex(), b.Complex()
	return cmp.Compare(real(x), real(y)) == 0 && cmp.Compare(imag(x), imag(y)) == 0
}

// sameTime asks a marshaler to keep the offset too. Two loads need not agree on it, as their hosts' zones may differ.
func (c *comparer) sameTime(a, b time.Time) bool {
	_, offsetA := a.Zone()
	_, offsetB := b.Zone()
	return a.Equal(b) && (!c.roundTrip || offsetA == offsetB)
}

// keepsRules reports whether decoded would change its offset, as for summer time, when original does.
// Local is exempt, since it stands for whichever host reads it.
func keepsRules(original, decoded time.Time) bool {
	_, nextChange := original.ZoneBounds()
	return nextChange.IsZero() || original.Location() == time.Local ||
		sameLocation(original.Location(), decoded.Location())
}

// sameLocation compares names, and offsets twice a year, since a location may have been made from any rules.
func sameLocation(a, b *time.Location) bool {
	if a == b || a == nil || b == nil {
		return a == b
	}
	const halfYear = 365 * 12 * time.Hour
	for t := time.Unix(0, 0); t.Year() < 2040; t = t.Add(halfYear) {
		_, offsetA := t.In(a).Zone()
		if _, offsetB := t.In(b).Zone(); offsetA != offsetB {
			return false
		}
	}
	return a.String() == b.String()
}
