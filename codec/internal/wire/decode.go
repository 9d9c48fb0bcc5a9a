package wire

import (
	"bytes"
	"errors"
	"fmt"
	"math/bits"
	"reflect"
	"time"
	"unsafe"

	"github.com/lamina/lamina/codec/internal/model"
)

var (
	errKeys   = errors.New("a map has the same key twice")
	errMember = errors.New("an interface holds a type that this build does not know")
)

type decoder struct {
	reader
	depth int
	// credit is the number of parts that may still be allocated. Each part takes at least a byte of its own, so an
	// honest payload never runs out, and nested arrays cannot each claim all the bytes that are left.
	credit int
	// canonical says that structs are written by the names of their fields.
	canonical bool
}

// Decode reads data into the zero value at p.
func Decode(data []byte, n *model.Node, p unsafe.Pointer) error {
	d := decoder{reader: reader{data: data}, credit: len(data)}
	d.value(n, p)
	return d.finish()
}

func (d *decoder) afford(count, parts int) bool {
	if over, cost := bits.Mul(uint(count), uint(parts)); over != 0 || cost > uint(d.credit) {
		d.fail(errShort)
	} else {
		d.credit -= int(cost)
	}
	return d.err == nil
}

func (d *decoder) value(n *model.Node, p unsafe.Pointer) {
	switch n.Kind {
	case model.Bool:
		tag := d.tag()
		*(*bool)(p) = tag == boolYes
		if tag != boolYes && tag != boolNo {
			d.unexpected(tag, "a bool")
		}
	case model.Int:
		store(p, n.Size, uint64(d.signed(n.Size)))
	case model.Uint:
		store(p, n.Size, d.unsigned(n.Size))
	case model.Float:
		d.float(p, n.Size)
	case model.Complex:
		d.arrayOf(2)
		d.float(p, n.Size/2)
		d.float(unsafe.Add(p, n.Size/2), n.Size/2)
	case model.String:
		*(*string)(p) = d.string()
	case model.Time:
		*(*time.Time)(p) = d.time()
	case model.ByteArray:
		b := d.raw()
		copy(unsafe.Slice((*byte)(p), n.Len), b)
		if len(b) != n.Len {
			d.fail(fmt.Errorf("found %d bytes where %d belong", len(b), n.Len))
		}
	case model.Array:
		d.arrayOf(n.Len)
		d.run(n.Elem, p, n.Len)
	case model.Struct:
		if d.canonical {
			d.fieldsByName(n, p)
			return
		}
		d.arrayOf(len(n.Fields))
		for i := 0; i < len(n.Fields) && d.err == nil; i++ {
			f := &n.Fields[i]
			if at := unsafe.Add(p, f.Offset); f.Node.Kind == model.String {
				*(*string)(at) = d.string()
			} else {
				d.value(f.Node, at)
			}
			if d.err != nil {
				d.err = model.InField(f.Name, d.err)
			}
		}
	case model.Interface:
		d.iface(n, p)
	default:
		if !d.accept(null) {
			d.nillable(n, p)
		}
	}
}

func (d *decoder) nillable(n *model.Node, p unsafe.Pointer) {
	if n.Deep && n.Kind != model.Opaque && d.depth >= model.MaxDepth {
		d.fail(model.ErrTooDeep)
		return
	}
	d.depth++
	switch n.Kind {
	case model.Bytes:
		from := d.raw()
		to := make([]byte, len(from))
		copy(to, from)
		*(*[]byte)(p) = to
	case model.Slice:
		if count := d.array(); d.afford(count, n.Elem.Parts) {
			h := n.MakeSlice(count)
			*(*model.SliceHeader)(p) = h
			d.run(n.Elem, h.Data, count)
		}
	case model.Map:
		d.entries(n, p)
	case model.Pointer:
		if n.Elem.Nillable() {
			d.arrayOf(1)
		}
		if d.afford(1, n.Elem.Parts-1) { // a pointer shares its first byte with its target
			target := n.Elem.New()
			*(*unsafe.Pointer)(p) = target
			d.value(n.Elem, target)
		}
	case model.Location:
		*(**time.Location)(p) = d.location()
	case model.Message:
		m, err := n.DecodeMessage(d.raw())
		*(*unsafe.Pointer)(p) = m
		if err != nil {
			d.fail(err)
		}
	default:
		d.opaque(n, p)
	}
	d.depth--
}

func (d *decoder) run(n *model.Node, p unsafe.Pointer, count int) {
	if n.Kind == model.String {
		list := unsafe.Slice((*string)(p), count)
		for i := range list {
			list[i] = d.string()
		}
		return
	}
	for i := 0; i < count && d.err == nil; i++ {
		d.value(n, n.Index(p, i))
	}
}

func (d *decoder) entries(n *model.Node, p unsafe.Pointer) {
	var count int
	if n.Key.Kind == model.String {
		count = d.count(fixMap, map16, "a map")
	} else {
		both := d.array()
		count = both / 2
		if both%2 != 0 {
			d.fail(errShort)
		}
	}
	if !d.afford(count, n.Key.Parts+n.Elem.Parts) {
		return
	}
	var got int
	if n.IsStringMap() {
		m := make(map[string]string, count)
		for i := 0; i < count && d.err == nil; i++ {
			key := d.string()
			m[key] = d.string()
		}
		*(*map[string]string)(p), got = m, len(m)
	} else if n.IsAnyMap() {
		m := d.object(n.Elem.Members, count)
		*(*map[string]any)(p), got = m, len(m)
	} else {
		m := reflect.MakeMapWithSize(n.Type, count)
		d.fill(m, n, count)
		*(*unsafe.Pointer)(p), got = m.UnsafePointer(), m.Len()
	}
	if got != count {
		d.fail(errKeys)
	}
}

func (d *decoder) fill(m reflect.Value, n *model.Node, count int) {
	if count == 0 {
		return
	}
	key, elem := reflect.New(n.Key.Type), reflect.New(n.Elem.Type)
	for i := 0; i < count && d.err == nil; i++ {
		d.value(n.Key, key.UnsafePointer())
		d.value(n.Elem, elem.UnsafePointer())
		m.SetMapIndex(key.Elem(), elem.Elem())
		key.Elem().SetZero()
		elem.Elem().SetZero()
	}
}

func (d *decoder) opaque(n *model.Node, p unsafe.Pointer) {
	data := d.raw()
	err := d.err
	if err == nil && n.Marshaler.Msgpack {
		err = wellFormed(data)
	}
	if err == nil { // a copy, in case the type keeps the bytes
		err = model.Foreign(n.Marshaler.Unmarshal(bytes.Clone(data), reflect.NewAt(n.Type, p).Interface()))
	}
	if err != nil {
		d.fail(fmt.Errorf("%s: %w", n.Type, err))
	}
}

func (d *decoder) float(p unsafe.Pointer, size uintptr) {
	if tag := d.tag(); tag == real32 && size == 4 || tag == real64 && size == 8 {
		store(p, size, d.number(tag-real32+2))
	} else {
		d.unexpected(tag, "a float")
	}
}

func store(p unsafe.Pointer, size uintptr, v uint64) {
	switch size {
	case 8:
		*(*uint64)(p) = v
	case 4:
		*(*uint32)(p) = uint32(v)
	case 2:
		*(*uint16)(p) = uint16(v)
	default:
		*(*uint8)(p) = uint8(v)
	}
}
