package wire

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"time"
	"unsafe"

	"github.com/lamina/lamina/codec/internal/model"
)

var errTooLong = errors.New("the payload is over 2 GiB; store less in one entry")

// Append appends the value at p, which must have passed Check.
func Append(dst []byte, n *model.Node, p unsafe.Pointer) ([]byte, error) {
	b, err := encode(dst, n, p)
	if err == nil && uint64(len(b)-len(dst)) > math.MaxInt32 { // so no length inside overflowed either
		return nil, errTooLong
	}
	return b, err
}

func encode(b []byte, n *model.Node, p unsafe.Pointer) (_ []byte, err error) {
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
		return appendString(b, *(*string)(p)), nil
	case model.Time:
		return appendTime(b, *(*time.Time)(p)), nil
	case model.ByteArray:
		return appendBytes(b, unsafe.Slice((*byte)(p), n.Len)), nil
	case model.Array:
		return encodeRun(b, n.Elem, p, n.Len)
	case model.Struct:
		b = appendArray(b, len(n.Fields))
		for i := range n.Fields {
			f := &n.Fields[i]
			if at := unsafe.Add(p, f.Offset); f.Node.Kind == model.String {
				b = appendString(b, *(*string)(at))
			} else if b, err = encode(b, f.Node, at); err != nil {
				return nil, model.InField(f.Name, err)
			}
		}
		return b, nil
	case model.Opaque:
		return encodeOpaque(b, n, p)
	case model.Interface:
		return encodeInterface(b, n.Members, n.Held(p))
	default:
		return encodeReference(b, n, p)
	}
}

func encodeReference(b []byte, n *model.Node, p unsafe.Pointer) ([]byte, error) {
	target := *(*unsafe.Pointer)(p)
	if target == nil {
		return append(b, null), nil
	}
	switch n.Kind {
	case model.Bytes:
		return appendBytes(b, *(*[]byte)(p)), nil
	case model.Slice:
		return encodeRun(b, n.Elem, target, (*model.SliceHeader)(p).Len)
	case model.Map:
		return encodeMap(b, n, p)
	case model.Location:
		return appendLocation(b, (*time.Location)(target)), nil
	case model.Message:
		data, err := n.AppendMessage(nil, target)
		return appendBytes(b, data), err
	default:
		if n.Elem.Nillable() { // tell a pointer to nil from a nil pointer
			b = appendArray(b, 1)
		}
		return encode(b, n.Elem, target)
	}
}

func encodeRun(b []byte, n *model.Node, p unsafe.Pointer, count int) (_ []byte, err error) {
	b = appendArray(b, count)
	if n.Kind == model.String {
		for _, s := range unsafe.Slice((*string)(p), count) {
			b = appendString(b, s)
		}
		return b, nil
	}
	for i := 0; i < count && err == nil; i++ {
		b, err = encode(b, n, n.Index(p, i))
	}
	return b, err
}

// appendMapStart starts a map if the keys are strings. Many decoders take no other key, so the rest alternate in an array.
func appendMapStart(b []byte, n *model.Node, count int) []byte {
	if n.Key.Kind == model.String {
		return appendCount(b, fixMap, map16, count)
	}
	return appendArray(b, 2*count)
}

func encodeMap(b []byte, n *model.Node, p unsafe.Pointer) ([]byte, error) {
	if n.IsStringMap() {
		m := *(*map[string]string)(p)
		b = appendCount(b, fixMap, map16, len(m))
		for key, elem := range m {
			b = appendString(appendString(b, key), elem)
		}
		return b, nil
	}
	if n.IsAnyMap() {
		return encodeObject(b, n.Elem.Members, *(*map[string]any)(p))
	}
	b = appendMapStart(b, n, n.At(p).Len())
	err := n.Entries(p, func(key, elem unsafe.Pointer) (err error) {
		if b, err = encode(b, n.Key, key); err == nil {
			b, err = encode(b, n.Elem, elem)
		}
		return err
	})
	return b, err
}

// encodeOpaque writes a zero value as nil, since many marshalers refuse it or turn it into something else.
func encodeOpaque(b []byte, n *model.Node, p unsafe.Pointer) ([]byte, error) {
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
		return appendString(b, string(data)), nil
	}
	return appendBytes(b, data), nil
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
