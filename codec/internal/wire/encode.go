package wire

import (
	"fmt"
	"reflect"
	"time"
	"unsafe"

	"github.com/lamina/lamina/codec/internal/model"
)

// An encoder stops once its output is longer than limit, so that a huge value costs no huge buffer.
type encoder struct{ limit int }

// Append appends the value at p, which must have passed Check. It fails if that takes more than limit bytes.
func Append(dst []byte, n *model.Node, p unsafe.Pointer, limit int) ([]byte, error) {
	return encoder{len(dst) + limit}.value(dst, n, p)
}

// fits returns an error if b cannot take more bytes.
func (e encoder) fits(b []byte, more int) error {
	if more > e.limit-len(b) {
		return model.ErrTooLarge
	}
	return nil
}

func (e encoder) string(b []byte, s string) ([]byte, error) {
	if err := e.fits(b, len(s)); err != nil {
		return nil, err
	}
	return appendString(b, s), nil
}

func (e encoder) bytes(b, v []byte) ([]byte, error) {
	if err := e.fits(b, len(v)); err != nil {
		return nil, err
	}
	return appendBytes(b, v), nil
}

func (e encoder) value(b []byte, n *model.Node, p unsafe.Pointer) (_ []byte, err error) {
	if err := e.fits(b, 1); err != nil {
		return nil, err
	}
	switch n.Kind {
	case model.Bool:
		return appendBool(b, *(*bool)(p)), nil
	case model.Int:
		shift := 64 - 8*n.Size
		return appendInt(b, int64(load(p, n.Size)<<shift)>>shift), nil
	case model.Uint:
		return appendUint(b, load(p, n.Size)), nil
	case model.Float:
		return appendFloat(b, p, n.Size), nil
	case model.Complex:
		half := n.Size / 2
		return appendFloat(appendFloat(appendArray(b, 2), p, half), unsafe.Add(p, half), half), nil
	case model.String:
		return e.string(b, *(*string)(p))
	case model.Time:
		return appendTime(b, *(*time.Time)(p)), nil
	case model.ByteArray:
		return e.bytes(b, unsafe.Slice((*byte)(p), n.Len))
	case model.Array:
		return e.run(b, n.Elem, p, n.Len)
	case model.Struct:
		b = appendArray(b, len(n.Fields))
		for i := range n.Fields {
			f := &n.Fields[i]
			if at := unsafe.Add(p, f.Offset); f.Node.Kind == model.String {
				b, err = e.string(b, *(*string)(at))
			} else {
				b, err = e.value(b, f.Node, at)
			}
			if err != nil {
				return nil, model.InField(f.Name, err)
			}
		}
		return b, nil
	case model.Opaque:
		return e.opaque(b, n, p)
	case model.Interface:
		return e.held(b, n.Members, n.Held(p))
	default:
		return e.reference(b, n, p)
	}
}

func (e encoder) reference(b []byte, n *model.Node, p unsafe.Pointer) ([]byte, error) {
	target := *(*unsafe.Pointer)(p)
	if target == nil {
		return append(b, null), nil
	}
	switch n.Kind {
	case model.Bytes:
		return e.bytes(b, *(*[]byte)(p))
	case model.Slice:
		return e.run(b, n.Elem, target, (*model.SliceHeader)(p).Len)
	case model.Map:
		return e.entries(b, n, p)
	case model.Location:
		return appendLocation(b, (*time.Location)(target)), nil
	case model.Message:
		data, err := n.AppendMessage(nil, target, e.limit-len(b))
		return appendBytes(b, data), err
	default:
		if n.Elem.Nillable() { // tell a pointer to nil from a nil pointer
			b = appendArray(b, 1)
		}
		return e.value(b, n.Elem, target)
	}
}

func (e encoder) run(b []byte, n *model.Node, p unsafe.Pointer, count int) (_ []byte, err error) {
	b = appendArray(b, count)
	for i := 0; i < count && err == nil; i++ {
		if n.Kind == model.String {
			b, err = e.string(b, *(*string)(n.Index(p, i)))
		} else {
			b, err = e.value(b, n, n.Index(p, i))
		}
	}
	return b, err
}

// appendMapStart starts a map if the keys are strings. Many decoders take no other key, so the rest alternate in an
// array.
func appendMapStart(b []byte, n *model.Node, count int) []byte {
	if n.Key.Kind == model.String {
		return appendCount(b, fixMap, map16, count)
	}
	return appendArray(b, 2*count)
}

func (e encoder) entries(b []byte, n *model.Node, p unsafe.Pointer) ([]byte, error) {
	if n.IsStringMap() {
		m := *(*map[string]string)(p)
		b = appendCount(b, fixMap, map16, len(m))
		for key, elem := range m {
			if err := e.fits(b, len(key)+len(elem)); err != nil {
				return nil, err
			}
			b = appendString(appendString(b, key), elem)
		}
		return b, nil
	}
	if n.IsAnyMap() {
		return e.object(b, n.Elem.Members, *(*map[string]any)(p))
	}
	b = appendMapStart(b, n, n.At(p).Len())
	err := n.Entries(p, func(key, elem unsafe.Pointer) (err error) {
		b, err = e.value(b, n.Key, key)
		if err == nil {
			b, err = e.value(b, n.Elem, elem)
		}
		return err
	})
	return b, err
}

// opaque writes a zero value as nil, since many marshalers refuse it or turn it into something else.
func (e encoder) opaque(b []byte, n *model.Node, p unsafe.Pointer) ([]byte, error) {
	v := reflect.NewAt(n.Type, p)
	if v.Elem().IsZero() {
		return append(b, null), nil
	}
	data, err := n.Marshaler.Marshal(v.Interface())
	if err == nil && n.Marshaler.Msgpack {
		err = wellFormed(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s of %s: %w", n.Marshaler.Name, n.Type, model.Foreign(err))
	}
	if n.Marshaler.Text {
		return e.string(b, string(data))
	}
	return e.bytes(b, data)
}

// appendFloat moves bits and not numbers, which keeps every NaN.
func appendFloat(b []byte, p unsafe.Pointer, size uintptr) []byte {
	if size == 4 {
		return be.AppendUint32(append(b, real32), *(*uint32)(p))
	}
	return be.AppendUint64(append(b, real64), *(*uint64)(p))
}

func load(p unsafe.Pointer, size uintptr) uint64 {
	switch size {
	case 8:
		return *(*uint64)(p)
	case 4:
		return uint64(*(*uint32)(p))
	case 2:
		return uint64(*(*uint16)(p))
	default:
		return uint64(*(*uint8)(p))
	}
}
