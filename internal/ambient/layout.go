package ambient

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

// This file says, from a type alone, what a digest may read of its values.

// A layout says how the values of a type are read.
type layout struct {
	opaque error // why they are not: somewhere the type holds what is no plain data
	isTime bool
	frozen bool  // its name shows that nobody writes its maps
	mutex  int   // the index of a struct's mutex, or -1
	fields []int // those of a struct's fields that hold its data
	claims []int // those of fields that are named like claims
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
	name, _, _ := strings.Cut(t.Name(), "[") // type arguments do not count
	l.frozen = namesClaims(name) || slices.Contains(frozenTypes, t.String())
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
			if namesClaims(f.Name) {
				l.claims = append(l.claims, i)
			}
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

// namesClaims reports whether a type, a field or a context key is named like a token's claims, which are written
// once, when the token is parsed. The name of its package does not count.
func namesClaims(name string) bool {
	name = strings.ToLower(name[strings.LastIndexAny(name, "./")+1:])
	return strings.Contains(name, "claims") || strings.Contains(name, "jwt")
}

// frozenTypes are other types whose maps nobody writes once they are in a context.
var frozenTypes = []string{"jwt.Token", "metadata.MD"}
