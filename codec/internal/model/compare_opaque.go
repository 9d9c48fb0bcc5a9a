package model

import (
	"reflect"
	"slices"
	"sync"
	"time"
	"unsafe"

	"google.golang.org/protobuf/proto"
)

type visit struct {
	a, b   unsafe.Pointer
	length int
	t      reflect.Type
}

// An inside compares the memory of a type with its own marshaler, which the graph does not describe.
// All its values are addressable, and may be read even if they are unexported fields.
type inside struct {
	*comparer
	rules *Rules
	// loose takes nil for empty. It is set below an unexported field, where the two are forms of one value.
	loose bool
}

func (c *comparer) sameOpaque(n *Node, a, b unsafe.Pointer) (same bool) {
	if sameMemory(a, b, n.Size) {
		return true
	}
	defer func() {
		if recover() != nil { // in the type's Equal or Cmp
			same = false
		}
	}()
	return inside{c, n.rules, c.dropsEmpty(n.rules)}.same(n.At(a), n.At(b))
}

func (in inside) same(a, b reflect.Value) bool {
	switch t := a.Type(); {
	case t.Kind() == reflect.Struct && t.ConvertibleTo(timeType):
		x, y := *(*time.Time)(a.Addr().UnsafePointer()), *(*time.Time)(b.Addr().UnsafePointer())
		return in.sameTime(x, y) && (!in.roundTrip || in.dropsEmpty(in.rules) || keepsRules(x, y))
	case t == locationType:
		return sameLocation((*time.Location)(a.UnsafePointer()), (*time.Location)(b.UnsafePointer()))
	case t.Kind() == reflect.Pointer && t.Implements(messageType) && IsMessage(t):
		return proto.Equal(a.Interface().(proto.Message), b.Interface().(proto.Message))
	case isLock(t), in.sameParts(a, b):
		return true
	}
	equal, asked := askType(a, b)
	if asked || standard(a.Type()) { // its fields would mean nothing to the reader of a path
		in.steps = in.steps[:0]
	}
	return equal
}

func (in inside) sameParts(a, b reflect.Value) bool {
	switch a.Kind() {
	case reflect.Struct:
		return in.sameFields(a, b)
	case reflect.Array:
		return in.sameElements(a, b)
	case reflect.Pointer, reflect.Slice, reflect.Map:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil() || in.loose && a.Kind() != reflect.Pointer && a.Len() == b.Len()
		}
		return in.sameTargets(a, b)
	case reflect.Interface:
		if a.IsNil() || b.IsNil() {
			return a.IsNil() == b.IsNil()
		}
		in.loose = in.dropsEmpty(in.rules) // the value is most likely handed out as it is
		return a.Elem().Type() == b.Elem().Type() && in.same(addressable(a.Elem()), addressable(b.Elem()))
	case reflect.Func:
		return a.UnsafePointer() == b.UnsafePointer()
	case reflect.Chan:
		return a.IsNil() == b.IsNil()
	case reflect.Float32, reflect.Float64, reflect.Complex64, reflect.Complex128:
		return sameNumber(a, b)
	default:
		return a.Equal(b)
	}
}

func (in inside) sameFields(a, b reflect.Value) bool {
	if in.roundTrip {
		defer in.release(len(in.held))
		if !in.lock(a) {
			return false
		}
	}
	for i := range a.NumField() {
		f := a.Type().Field(i)
		below := in
		if f.Name == "_" || in.rules.leavesOut(f) {
			continue
		}
		below.loose = in.loose || !f.IsExported()
		if !below.same(fieldOf(a, f), fieldOf(b, f)) {
			return in.differsAt("." + f.Name)
		}
	}
	return true
}

func fieldOf(v reflect.Value, f reflect.StructField) reflect.Value {
	return reflect.NewAt(f.Type, unsafe.Add(v.Addr().UnsafePointer(), f.Offset)).Elem()
}

// lock takes the locks of a struct. A loader may return a value that other goroutines change under its lock, which
// is safe for the marshaler, and reading a map meanwhile would end the process. Waiting for a lock could deadlock,
// so lock reports false if one is busy, and the value is then not stored.
func (c *comparer) lock(v reflect.Value) bool {
	for f := range v.Type().Fields() {
		if !isLock(indirect(f.Type)) {
			continue
		}
		field := reflect.Indirect(fieldOf(v, f))
		if !field.IsValid() {
			continue
		}
		var l sync.Locker
		var try func() bool
		switch mu := field.Addr().Interface().(type) {
		case *sync.Mutex:
			l, try = mu, mu.TryLock
		case *sync.RWMutex:
			l, try = mu.RLocker(), mu.TryRLock
		}
		if l == nil || slices.Contains(c.held, l) {
			continue
		}
		if !try() {
			return false
		}
		c.held = append(c.held, l)
	}
	return true
}

// release unlocks all but the first keep of the locks that are held.
func (c *comparer) release(keep int) {
	for _, l := range c.held[keep:] {
		l.Unlock()
	}
	c.held = c.held[:keep]
}

// sameTargets compares what two references that are not nil lead to.
func (in inside) sameTargets(a, b reflect.Value) (same bool) {
	v := visit{a: a.UnsafePointer(), b: b.UnsafePointer(), t: a.Type()}
	if a.Kind() != reflect.Pointer {
		v.length = a.Len()
		if v.length != b.Len() {
			return false
		}
	}
	if v.a == v.b || in.open[v] {
		return true
	}
	if a.Kind() == reflect.Slice && sameMemory(v.a, v.b, uintptr(v.length)*v.t.Elem().Size()) {
		return true
	}
	if in.open == nil {
		in.open = map[visit]bool{}
	}
	in.open[v] = true
	switch a.Kind() {
	case reflect.Pointer:
		same = in.same(a.Elem(), b.Elem())
	case reflect.Slice:
		same = in.sameElements(a, b)
	default:
		same = in.sameEntries(a, b, in.same, in.same)
	}
	in.open[v] = same
	return same
}

func (in inside) sameElements(a, b reflect.Value) bool {
	for i := range a.Len() {
		if !in.same(a.Index(i), b.Index(i)) {
			return in.differsAt("[]")
		}
	}
	return true
}

// askType calls the Equal or Cmp method by which a type compares two of its values, if it has one.
// The names are constants, so that the linker can still drop the program's other unused methods.
func askType(a, b reflect.Value) (equal, asked bool) {
	if result, ok := callWith(a.Addr().MethodByName("Equal"), b, reflect.Bool); ok {
		return result.Bool(), true
	}
	if result, ok := callWith(a.Addr().MethodByName("Cmp"), b, reflect.Int); ok {
		return result.Int() == 0, true
	}
	return false, false
}

// callWith calls method with v or its address, if it takes just that and returns one result of the given kind.
func callWith(method, v reflect.Value, result reflect.Kind) (reflect.Value, bool) {
	if !method.IsValid() {
		return reflect.Value{}, false
	}
	if t := method.Type(); t.NumIn() == 1 && t.NumOut() == 1 && t.Out(0).Kind() == result {
		for _, arg := range []reflect.Value{v, v.Addr()} {
			if t.In(0) == arg.Type() {
				return method.Call([]reflect.Value{arg})[0], true
			}
		}
	}
	return reflect.Value{}, false
}
