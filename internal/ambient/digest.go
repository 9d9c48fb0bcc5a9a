package ambient

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file sums up a context value, so that two callers' values can be compared without keeping either.
//
// It reads only what its type shows to be plain data, and calls none of the value's methods. A struct's mutex is held
// while the struct is read. But a field that the loader never touches may be guarded by a lock elsewhere, and to range
// over a map while it is written ends the process. So a map is read only if it is the value itself, a field of a
// struct with a mutex, or an element of one of those.

// Limits on one value.
const (
	maxDigestBytes = 64 << 10
	maxDigestDepth = 32 // which also ends a cycle
	lockAttempts   = 64 // the caller itself may hold the lock, so it is never waited for
)

var (
	errTooLarge = fmt.Errorf("it holds over %d KiB", maxDigestBytes>>10)
	errTooDeep  = fmt.Errorf("it has a cycle, or is nested over %d deep", maxDigestDepth)
	errLocked   = errors.New("it is locked")
	errTorn     = errors.New("it was written to while it was read")
)

// A Digest stands for all that a value holds, and is the same in every process. It has no key, so whoever
// sees one can test guesses at the value.
type Digest [16]byte

var digesters = sync.Pool{New: func() any { return new(digester) }}

// digestOf returns the digest of a value that is not nil. An error says why there is none, and quotes only types.
func digestOf(value any) (_ Digest, err error) {
	d := digesters.Get().(*digester)
	defer digesters.Put(d)
	// A string or a slice that is half written may lead to memory that is not there.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errTorn
		}
	}()
	*d = digester{text: d.text[:0], readsMaps: true}
	if err := d.dynamic(reflect.ValueOf(value), 0); err != nil {
		return Digest{}, err
	}
	sum := sha256.Sum256(d.text)
	return Digest(sum[:len(Digest{})]), nil
}

// A digester writes a value as a text that no other value has.
type digester struct {
	text      []byte
	readsMaps bool // in the part of the value that it has come to
}

// enter sets readsMaps for a part of the value. It returns the setting to go back to.
func (d *digester) enter(readsMaps bool) (outer bool) {
	outer = d.readsMaps
	d.readsMaps = readsMaps
	return outer
}

func (d *digester) number(n uint64) { d.text = binary.AppendUvarint(d.text, n) }

func (d *digester) flag(set bool) {
	if set {
		d.number(1)
	} else {
		d.number(0)
	}
}

// string writes no more of a long s than it takes to pass the limit.
func (d *digester) string(s string) {
	d.number(uint64(len(s)))
	d.text = append(d.text, s[:min(len(s), maxDigestBytes)]...)
}

// dynamic writes what an interface holds, with its type.
func (d *digester) dynamic(v reflect.Value, depth int) error {
	if err := layoutOf(v.Type()).opaque; err != nil {
		return err
	}
	d.string(v.Type().String())
	return d.value(v, depth)
}

// value writes v, whose type is not opaque.
func (d *digester) value(v reflect.Value, depth int) (err error) {
	if depth > maxDigestDepth {
		return errTooDeep
	}
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		d.flag(v.Bool())
	case kind == reflect.String:
		d.string(v.String())
	case v.CanInt():
		d.number(uint64(v.Int()))
	case v.CanUint():
		d.number(v.Uint())
	case v.CanFloat():
		d.number(math.Float64bits(v.Float()))
	case v.CanComplex():
		d.number(math.Float64bits(real(v.Complex())))
		d.number(math.Float64bits(imag(v.Complex())))
	case kind == reflect.Struct:
		err = d.structure(v, depth+1)
	case kind == reflect.Array:
		err = d.elements(v, depth+1)
	default:
		err = d.reference(v, depth+1)
	}
	if err == nil && len(d.text) > maxDigestBytes {
		return errTooLarge
	}
	return err
}

// reference writes a value of a kind that may be nil.
func (d *digester) reference(v reflect.Value, depth int) error {
	d.flag(v.IsNil())
	switch {
	case v.IsNil():
		return nil
	case v.Kind() == reflect.Slice:
		return d.elements(v, depth)
	case v.Kind() == reflect.Map && !d.readsMaps:
		return fmt.Errorf("it holds a %s with no mutex beside it", v.Type())
	case v.Kind() == reflect.Map:
		return d.entries(v, depth)
	case v.Kind() == reflect.Pointer:
		defer d.enter(d.enter(false))
		return d.value(v.Elem(), depth)
	case isLoggerType(v.Elem().Type()):
		return nil
	}
	return d.dynamic(v.Elem(), depth)
}

func (d *digester) elements(v reflect.Value, depth int) error {
	if v.Len() > maxDigestBytes {
		return errTooLarge
	}
	d.number(uint64(v.Len()))
	for i := range v.Len() {
		if err := d.value(v.Index(i), depth); err != nil {
			return err
		}
	}
	return nil
}

// entries writes a map's entries in the order of their texts.
func (d *digester) entries(v reflect.Value, depth int) error {
	d.number(uint64(v.Len()))
	start := len(d.text)
	var texts [][]byte
	for entry := v.MapRange(); entry.Next(); {
		from := len(d.text)
		if err := d.value(entry.Key(), depth); err != nil {
			return err
		}
		if err := d.value(entry.Value(), depth); err != nil {
			return err
		}
		texts = append(texts, d.text[from:])
	}
	slices.SortFunc(texts, bytes.Compare)
	copy(d.text[start:], bytes.Join(texts, nil))
	return nil
}

func (d *digester) structure(v reflect.Value, depth int) error {
	if !v.CanAddr() {
		own := reflect.New(v.Type()).Elem()
		own.Set(v)
		v = own
	}
	l := layoutOf(v.Type())
	switch {
	case l.isTime:
		t := (*time.Time)(v.Addr().UnsafePointer())
		d.number(uint64(t.Unix()))
		d.number(uint64(t.Nanosecond()))
		d.zone(*t)
		return nil
	case v.Type() == locationType:
		d.zone(time.Unix(0, 0).In((*time.Location)(v.Addr().UnsafePointer())))
		return nil
	case l.mutex >= 0:
		lock, ok := tryLock(field(v, l.mutex).Addr().Interface())
		if !ok {
			return errLocked
		}
		defer lock.Unlock()
	}
	defer d.enter(d.enter(l.mutex >= 0))
	for _, i := range l.fields {
		if err := d.value(field(v, i), depth); err != nil {
			return err
		}
	}
	return nil
}

func (d *digester) zone(t time.Time) {
	_, offset := t.Zone()
	d.number(uint64(offset))
	d.string(t.Location().String())
}

// field returns a field of an addressable struct, as if it were exported.
func field(v reflect.Value, i int) reflect.Value {
	f := v.Field(i)
	if f.CanInterface() {
		return f
	}
	return reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()
}

// tryLock locks a *sync.Mutex, or a *sync.RWMutex for reading.
func tryLock(mutex any) (_ sync.Locker, ok bool) {
	for range lockAttempts {
		if m, isPlain := mutex.(*sync.Mutex); isPlain && m.TryLock() {
			return m, true
		}
		if m, isShared := mutex.(*sync.RWMutex); isShared && m.TryRLock() {
			return m.RLocker(), true
		}
		runtime.Gosched()
	}
	return nil, false
}

// A layout says how the values of a type are read.
type layout struct {
	opaque error // why they are not: somewhere the type holds what is no plain data
	isTime bool
	mutex  int   // the index of a struct's mutex, or -1
	fields []int // those of a struct's fields that hold its data
}

var (
	layouts sync.Map // of *layout, by reflect.Type

	timeType     = reflect.TypeFor[time.Time]()
	locationType = reflect.TypeFor[time.Location]()
	mutexTypes   = []reflect.Type{reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex]()}
)

// livePackages start the paths of packages whose types change while they are shared.
var livePackages = []string{"sync/", "internal/", "context/", protobufInternals}

const protobufInternals = "google.golang.org/protobuf/internal/"

func layoutOf(t reflect.Type) *layout {
	if known, ok := layouts.Load(t); ok {
		return known.(*layout)
	}
	l := ownLayout(t)
	if part := opaquePart(t, make(map[reflect.Type]bool)); part != nil {
		l.opaque = fmt.Errorf("it holds a %s", part)
	}
	layouts.Store(t, l)
	return l
}

// ownLayout is layoutOf without a look at the types that t refers to.
func ownLayout(t reflect.Type) *layout {
	l := &layout{mutex: -1, isTime: t.Kind() == reflect.Struct && t.ConvertibleTo(timeType)}
	if t.Kind() != reflect.Struct || l.isTime || t == locationType {
		return l
	}
	// A generated message has two fields that protobuf writes to while others read the rest.
	isMessage := t.NumField() > 0 && strings.HasPrefix(t.Field(0).Type.PkgPath(), protobufInternals)
	for i := range t.NumField() {
		switch f := t.Field(i); {
		case isMessage && (f.Name == "state" || f.Name == "sizeCache"), isLoggerType(f.Type):
		case l.mutex < 0 && slices.Contains(mutexTypes, f.Type): // a second one makes the struct opaque
			l.mutex = i
		default:
			l.fields = append(l.fields, i)
		}
	}
	return l
}

// opaquePart returns a type that is no plain data and that t holds, however indirectly, or nil.
func opaquePart(t reflect.Type, seen map[reflect.Type]bool) reflect.Type {
	if seen[t] {
		return nil
	}
	seen[t] = true
	var parts []reflect.Type
	switch t.Kind() {
	case reflect.Func, reflect.Chan, reflect.Uintptr, reflect.UnsafePointer:
		return t
	case reflect.Pointer, reflect.Slice, reflect.Array:
		parts = append(parts, t.Elem())
	case reflect.Map:
		parts = append(parts, t.Key(), t.Elem())
	case reflect.Struct:
		if hasAnyPrefix(t.PkgPath()+"/", livePackages) {
			return t
		}
		fields := ownLayout(t).fields
		for _, i := range fields {
			part := t.Field(i).Type
			if len(fields) > 1 && embedsMutex(part) {
				return part // its mutex may guard the fields beside it too
			}
			parts = append(parts, part)
		}
	}
	for _, part := range parts {
		if found := opaquePart(part, seen); found != nil {
			return found
		}
	}
	return nil
}

// embedsMutex reports whether t is a struct with a mutex in its own memory.
func embedsMutex(t reflect.Type) bool {
	l := ownLayout(t)
	return l.mutex >= 0 || slices.ContainsFunc(l.fields, func(i int) bool { return embedsMutex(t.Field(i).Type) })
}
