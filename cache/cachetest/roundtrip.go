package cachetest

import (
	"fmt"
	"math"
	"reflect"
	"time"
	"unsafe"

	"google.golang.org/protobuf/proto"

	"github.com/lamina/lamina/codec"
)

// RoundTrip stores sample with c, or with the default codec if c is nil, and reads it back. If the
// result differs, or the copy that a caller would get does, the error names the first such field.
// Use it for what cache.Define cannot see: a marshaler, a codec of your own, or the types in an interface.
//
// Give each field of sample a value, except those that are left out. Nil differs from empty.
// Times are compared by instant and offset, messages with [proto.Equal], and a type with
// unexported fields by its Equal or Cmp method if it has one.
func RoundTrip[V any](c codec.Codec, sample V) error {
	if err := roundTrip(c, sample); err != nil {
		return fmt.Errorf("cachetest: %v does not survive its codec: %w", reflect.TypeFor[V](), err)
	}
	return nil
}

func roundTrip[V any](c codec.Codec, sample V) error {
	plan, err := codec.For[V](c)
	if err != nil {
		return err
	}
	data, err := plan.Append(nil, sample)
	if err != nil {
		return err
	}
	decoded, err := plan.Decode(data)
	if err != nil {
		return err
	}
	for _, got := range []V{decoded, plan.Copy(decoded)} {
		if err := (differ{}).values("", reflect.ValueOf(&sample).Elem(), reflect.ValueOf(&got).Elem()); err != nil {
			return err
		}
	}
	return nil
}

// A differ compares two addressable values of one type. It holds the pairs of pointers that it has
// followed, since the inside of a type with a marshaler may be cyclic.
type differ map[visit]bool

type visit struct {
	want, got unsafe.Pointer
	typ       reflect.Type
}

func (d differ) values(path string, want, got reflect.Value) error {
	if same, known := ownEquality(want, got); known {
		return mismatch(same, path, want, got)
	}
	switch want.Kind() {
	case reflect.Struct:
		for i := range want.NumField() {
			if err := d.values(path+"."+want.Type().Field(i).Name, field(want, i), field(got, i)); err != nil {
				return err
			}
		}
		return nil
	case reflect.Array:
		return d.elements(path, want, got)
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map, reflect.Func:
		if want.IsNil() || got.IsNil() {
			return mismatch(want.IsNil() == got.IsNil(), path, want, got)
		}
		return d.targets(path, want, got)
	case reflect.Float32, reflect.Float64:
		return mismatch(sameFloat(want.Float(), got.Float()), path, want, got)
	case reflect.Complex64, reflect.Complex128:
		a, b := want.Complex(), got.Complex()
		return mismatch(sameFloat(real(a), real(b)) && sameFloat(imag(a), imag(b)), path, want, got)
	default:
		return mismatch(want.Equal(got), path, want, got)
	}
}

// targets compares what two references that are not nil lead to.
func (d differ) targets(path string, want, got reflect.Value) error {
	switch want.Kind() {
	case reflect.Pointer:
		v := visit{want.UnsafePointer(), got.UnsafePointer(), want.Type()}
		if d[v] {
			return nil
		}
		d[v] = true
		return d.values(path, want.Elem(), got.Elem())
	case reflect.Interface:
		if want.Elem().Type() != got.Elem().Type() {
			return fmt.Errorf("%s held a %v, and came back with a %v", subject(path), want.Elem().Type(), got.Elem().Type())
		}
		return d.values(path, addressable(want.Elem()), addressable(got.Elem()))
	case reflect.Slice, reflect.Map:
		if want.Len() != got.Len() {
			return fmt.Errorf("%s had %d elements, and came back with %d", subject(path), want.Len(), got.Len())
		}
		return d.elements(path, want, got)
	default:
		return nil // functions cannot be compared
	}
}

func (d differ) elements(path string, want, got reflect.Value) error {
	for key, element := range want.Seq2() {
		at := fmt.Sprintf("%s[%#v]", path, key)
		var other reflect.Value
		if want.Kind() != reflect.Map {
			other = got.Index(int(key.Int()))
		} else {
			other = got.MapIndex(key)
		}
		if !other.IsValid() {
			return fmt.Errorf("%s was lost", subject(at))
		}
		if err := d.values(at, addressable(element), addressable(other)); err != nil {
			return err
		}
	}
	return nil
}

// ownEquality compares the types whose memory may differ while their meaning does not.
func ownEquality(want, got reflect.Value) (same, known bool) {
	if want.Kind() != reflect.Struct {
		return false, false
	}
	switch a := want.Addr().Interface().(type) {
	case *time.Time:
		b, _ := reflect.TypeAssert[time.Time](got)
		_, offsetA := a.Zone()
		_, offsetB := b.Zone()
		return a.Equal(b) && offsetA == offsetB, true
	case *time.Location: // its other fields are caches
		b, _ := reflect.TypeAssert[*time.Location](got.Addr())
		return a.String() == b.String(), true
	case proto.Message:
		// A struct that embeds a message has its methods, and fields of its own.
		if reflect.TypeOf(a.ProtoReflect().Interface()) == want.Addr().Type() {
			b, _ := reflect.TypeAssert[proto.Message](got.Addr())
			return proto.Equal(a, b), true
		}
	}
	opaque := false
	for f := range want.Type().Fields() {
		opaque = opaque || !f.IsExported()
	}
	for _, other := range []reflect.Value{got, got.Addr()} {
		if result, ok := call[bool](want.Addr().MethodByName("Equal"), other, opaque); ok {
			return result, true
		}
		if result, ok := call[int](want.Addr().MethodByName("Cmp"), other, opaque); ok {
			return result == 0, true
		}
	}
	return false, false
}

// call calls method if that is wanted, and it takes arg and returns an R.
func call[R bool | int](method, arg reflect.Value, wanted bool) (result R, ok bool) {
	signature := reflect.FuncOf([]reflect.Type{arg.Type()}, []reflect.Type{reflect.TypeFor[R]()}, false)
	if !wanted || !method.IsValid() || method.Type() != signature {
		return result, false
	}
	return reflect.TypeAssert[R](method.Call([]reflect.Value{arg})[0])
}

// field returns a field of v, readable even if it is unexported.
func field(v reflect.Value, i int) reflect.Value {
	return reflect.NewAt(v.Field(i).Type(), v.Field(i).Addr().UnsafePointer()).Elem()
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	p := reflect.New(v.Type()).Elem()
	p.Set(v)
	return p
}

func sameFloat(a, b float64) bool { return a == b || math.IsNaN(a) && math.IsNaN(b) }

func mismatch(same bool, path string, want, got reflect.Value) error {
	if same {
		return nil
	}
	return fmt.Errorf("%s was %.200s, and came back as %.200s", subject(path), show(want), show(got))
}

func show(v reflect.Value) string {
	if v.Kind() == reflect.Struct {
		if s, ok := reflect.TypeAssert[fmt.Stringer](v.Addr()); ok {
			return s.String()
		}
	}
	switch v.Kind() {
	case reflect.String:
		return fmt.Sprintf("%q", v.String())
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map, reflect.Func:
		if v.IsNil() {
			return "nil"
		}
	default:
	}
	return fmt.Sprint(v)
}

func subject(path string) string {
	switch {
	case path == "":
		return "the value"
	case path[0] == '.':
		return "field " + path[1:]
	default:
		return "element " + path
	}
}
