package wire

import (
	"fmt"
	"math"
	"reflect"
	"unsafe"

	"github.com/lamina/lamina/codec/internal/model"
)

// held writes the commonest types as themselves, and any other as [the type's name, the value].
func (e encoder) held(b []byte, members *model.Members, v any) (_ []byte, err error) {
	switch v := v.(type) {
	case nil:
		return append(b, null), nil
	case bool:
		return appendBool(b, v), nil
	case int64:
		return appendInt(b, v), nil
	case float64:
		return appendFloat(b, unsafe.Pointer(&v), 8), nil
	case string:
		return e.string(b, v)
	case map[string]any:
		if v != nil {
			return e.object(b, members, v)
		}
	}
	m, err := members.Of(v)
	if err != nil {
		return nil, err
	}
	return e.value(appendString(appendArray(b, 2), m.Name), m.Node, m.Unbox(v))
}

func (e encoder) object(b []byte, members *model.Members, object map[string]any) (_ []byte, err error) {
	b = appendCount(b, fixMap, map16, len(object))
	for key, elem := range object {
		b, err = e.string(b, key)
		if err == nil {
			b, err = e.held(b, members, elem)
		}
		if err != nil {
			return nil, err
		}
	}
	return b, nil
}

func (d *decoder) iface(n *model.Node, p unsafe.Pointer) {
	switch v := d.held(n.Members); {
	case v == nil:
	case n.Type.NumMethod() == 0:
		*(*any)(p) = v
	case reflect.TypeOf(v).Implements(n.Type):
		n.At(p).Set(reflect.ValueOf(v))
	default:
		d.fail(fmt.Errorf("found a %T where a %s belongs", v, n.Type))
	}
}

// held reads what an interface holds.
func (d *decoder) held(members *model.Members) any {
	if d.pos == len(d.data) {
		d.fail(errShort)
		return nil
	}
	switch tag := d.data[d.pos]; {
	case tag == null:
		d.pos++
		return nil
	case tag == boolNo, tag == boolYes:
		return d.tag() == boolYes
	case tag == real64:
		d.pos++
		return math.Float64frombits(d.number(3))
	case tag&0xe0 == fixStr, tag-str8 < 3, tag-bin8 < 3:
		return d.string()
	case tag&0xf0 == fixMap, tag-map16 < 2:
		var object map[string]any
		d.nillable(members.Object.Node, unsafe.Pointer(&object))
		return object
	case tag == fixArray|2:
		d.pos++
		m := members.Named(d.raw())
		if m == nil || m.Kind == model.Interface {
			d.fail(errMember)
			return nil
		}
		return d.member(m)
	default:
		return d.signed(8)
	}
}

func (d *decoder) member(m *model.Member) any {
	if m.IsLevel() {
		if d.depth >= model.MaxDepth {
			d.fail(model.ErrTooDeep)
		}
		d.depth++
		defer func() { d.depth-- }()
	}
	if !d.afford(1, m.Parts-1) { // the interface was paid for
		return nil
	}
	p := m.New()
	d.value(m.Node, p)
	return m.At(p).Interface()
}

func (d *decoder) object(members *model.Members, count int) map[string]any {
	object := make(map[string]any, count)
	for i := 0; i < count && d.err == nil; i++ {
		key := d.string()
		object[key] = d.held(members)
	}
	return object
}
