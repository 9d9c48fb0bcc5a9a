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
	"sync"
	"sync/atomic"
	"time"
)

// This file sums up a context value, so that two callers' values can be compared without keeping either.
//
// It reads only what its type shows to be plain data, and calls none of the value's methods. A struct's mutex is held
// while the struct is read, and integers are read atomically. But a lock elsewhere may guard any part of the value, and
// to touch a map while it is written ends the process. So a map is read only as a field of a struct whose mutex is
// held, or where a name shows that it is frozen: nobody writes it any more.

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
// frozen says so of the value, if that is a map. mayChange reports that the value has a mutex.
func digestOf(value any, frozen bool) (_ Digest, mayChange bool, err error) {
	d := digesters.Get().(*digester)
	defer digesters.Put(d)
	// A string or a slice that is half written may lead to memory that is not there.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errTorn
		}
	}()
	*d = digester{text: d.text[:0], frozen: frozen}
	if err := d.dynamic(reflect.ValueOf(value), 0); err != nil {
		return Digest{}, false, err
	}
	sum := sha256.Sum256(d.text)
	return Digest(sum[:len(Digest{})]), d.metMutex, nil
}

// A digester writes a value as a text that no other value has.
type digester struct {
	text     []byte
	frozen   bool // the maps are, in the part of the value that it has come to
	metMutex bool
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
	case v.CanInt() || v.CanUint():
		d.number(integer(v))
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

// integer reads an integer, atomically if the functions of package atomic could write it.
func integer(v reflect.Value) uint64 {
	size := v.Type().Size()
	canBeAtomic := v.CanAddr() && size >= 4 && v.UnsafeAddr()%size == 0
	switch {
	case !canBeAtomic && v.CanInt():
		return uint64(v.Int())
	case !canBeAtomic:
		return v.Uint()
	case size == 8:
		return atomic.LoadUint64((*uint64)(v.Addr().UnsafePointer()))
	case v.CanInt():
		return uint64(atomic.LoadInt32((*int32)(v.Addr().UnsafePointer())))
	}
	return uint64(atomic.LoadUint32((*uint32)(v.Addr().UnsafePointer())))
}

// reference writes a value of a kind that may be nil.
func (d *digester) reference(v reflect.Value, depth int) error {
	d.flag(v.IsNil())
	switch {
	case v.IsNil():
		return nil
	case v.Kind() == reflect.Slice:
		return d.elements(v, depth)
	case v.Kind() == reflect.Map && d.isFrozen(v.Type()):
		return d.entries(v, depth)
	case v.Kind() == reflect.Map:
		return fmt.Errorf("it holds a %s that is not named as claims and has no mutex beside it", v.Type())
	case v.Kind() == reflect.Pointer:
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

// isFrozen reports whether nobody writes the map of type t that d has come to. Claims have texts for keys.
func (d *digester) isFrozen(t reflect.Type) bool {
	return t.Key().Kind() == reflect.String && (d.frozen || layoutOf(t).frozen)
}

// entries writes a map's entries in the order of their texts. The maps in a frozen one are frozen too.
func (d *digester) entries(v reflect.Value, depth int) error {
	defer func(outer bool) { d.frozen = outer }(d.frozen)
	d.frozen = d.isFrozen(v.Type())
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
	isCopy := !v.CanAddr() // and so its mutex guards nothing
	if isCopy {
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
		d.metMutex = true
	}
	defer func(outer bool) { d.frozen = outer }(d.frozen)
	for _, i := range l.fields {
		d.frozen = l.frozen || slices.Contains(l.claims, i)
		if err := d.member(field(v, i), l.mutex >= 0 && !isCopy, depth); err != nil {
			return err
		}
	}
	return nil
}

// member writes a struct's field. guarded says that the struct's mutex is held.
func (d *digester) member(v reflect.Value, guarded bool, depth int) error {
	if !guarded || v.Kind() != reflect.Map || v.IsNil() {
		return d.value(v, depth)
	}
	d.flag(false) // it is not nil
	return d.entries(v, depth+1)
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
