package ambient

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Limits.
const (
	maxKeys    = 1024 // that one Keys remembers; others are named again at each read, and unknown to Named
	maxKeyName = 200  // bytes
)

// A Key is a context key that a load has asked its caller's context for.
type Key struct {
	Name string // the same in every process
	key  any

	harmless bool
	tenancy  bool        // its name speaks of something that one user may have several of
	listed   atomic.Bool // by the program, and no other key has its name
	counted  atomic.Bool // Judge has returned it
}

// keyName returns the type of key, and the constant that tells it from others of that type.
func keyName(key any) string {
	v, name := reflect.ValueOf(key), ""
	if !v.IsValid() {
		return "nil"
	}
	t, isPointer := v.Type(), v.Kind() == reflect.Pointer
	if isPointer {
		v, t, name = v.Elem(), t.Elem(), "*"
	}
	if t.PkgPath() == "" {
		name += t.String()
	} else {
		name += t.PkgPath() + "." + t.Name()
	}
	if v.Kind() == reflect.Struct && v.NumField() == 1 {
		v = v.Field(0)
	}
	switch {
	case v.Kind() == reflect.String:
		name += "(" + v.String() + ")"
	case isPointer: // a number behind it may change
	case v.CanInt():
		name += fmt.Sprintf("(%d)", v.Int())
	case v.CanUint():
		name += fmt.Sprintf("(%d)", v.Uint())
	}
	return strings.ToValidUTF8(name[:min(len(name), maxKeyName)], "")
}

// Keys are the context keys that the loads of one table have met.
type Keys struct {
	// Listed reports whether the program has said that the key of that name needs no place in the table's key.
	Listed func(name string) bool

	byKey sync.Map               // of *Key
	last  atomic.Pointer[Absent] // most entries of a table have the same, and share it

	mu  sync.Mutex
	all []*Key // only grows
}

func (ks *Keys) meet(key any) *Key {
	if k, _ := ks.find(key); k != nil {
		return k
	}
	name := keyName(key)
	k := &Key{Name: name, key: key, harmless: isHarmlessKey(key, name), tenancy: tenancyKey.MatchString(name)}
	k.listed.Store(ks.Listed(name))
	ks.mu.Lock()
	defer ks.mu.Unlock()
	first, hashable := ks.find(key)
	if first != nil {
		return first
	}
	if hashable && len(ks.all) < maxKeys {
		for _, other := range ks.all {
			if other.Name == name { // nothing tells which of the two the program meant
				other.listed.Store(false)
				k.listed.Store(false)
			}
		}
		ks.byKey.Store(key, k)
		ks.all = append(ks.all, k)
	}
	return k
}

func (ks *Keys) find(key any) (k *Key, hashable bool) {
	defer func() { _ = recover() }() // no context can hold such a key, but a load may ask for it
	found, _ := ks.byKey.Load(key)
	k, _ = found.(*Key)
	return k, true
}

func (ks *Keys) met() []*Key {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	return ks.all
}

// Judge returns the key of a read that left a load, or nil if the read says nothing about the result. caller is the
// context that the load began with, and dims are the dimensions in its key. identified says that it is a handler
// whose key says who its caller is.
func (ks *Keys) Judge(caller context.Context, dims []*Dimension, identified bool, key, value any) *Key {
	k := ks.meet(key)
	if k.harmless || value != nil && isLogger(value) {
		return nil
	}
	if (k.listed.Load() || identified && !k.tenancy) && !isTransaction(value) {
		return nil
	}
	covers := func(d *Dimension) bool {
		// The key holds one part of a value such as the claims. Unless that says who the caller is, the rest may differ.
		return d.covers(caller, key, value) && (d.Identity || isScalar(value) || readBy(dimensionReaders))
	}
	if slices.ContainsFunc(dims, covers) || readBy(reporters) {
		return nil
	}
	k.counted.Store(true)
	return k
}

// AnyIn reports whether ctx holds something that one of the loads has asked for.
func (ks *Keys) AnyIn(ctx context.Context) bool {
	return slices.ContainsFunc(ks.met(), func(k *Key) bool { return k.counted.Load() && k.in(ctx) })
}

func (k *Key) in(ctx context.Context) bool {
	value := ctx.Value(k.key)
	return value != nil && !isLogger(value) && (!k.listed.Load() || isTransaction(value))
}

// Absent are keys that a load looked for in its caller's context, and did not find. Its result is
// only for callers who lack them too. A nil *Absent has none. It does not change.
type Absent struct{ keys []*Key }

// Absent returns keys as an Absent.
func (ks *Keys) Absent(keys []*Key) *Absent {
	if len(keys) == 0 {
		return nil
	}
	a := ks.last.Load()
	if a == nil || !slices.Equal(a.keys, keys) {
		a = &Absent{slices.Clone(keys)}
		ks.last.Store(a)
	}
	return a
}

// Named undoes Absent.Names. It returns false if the table's loads have not met one of the names in
// this process, which then cannot tell whether a caller has that key.
func (ks *Keys) Named(names []string) (*Absent, bool) {
	var keys []*Key
	for _, name := range names {
		before := len(keys)
		for _, k := range ks.met() {
			if k.Name == name {
				keys = append(keys, k)
			}
		}
		if len(keys) == before && !ks.Listed(name) {
			return nil, false
		}
	}
	return ks.Absent(keys), true
}

// Keys returns the keys. They must not be modified.
func (a *Absent) Keys() []*Key {
	if a == nil {
		return nil
	}
	return a.keys
}

// Names returns what a stored entry holds in place of the keys.
func (a *Absent) Names() (names []string) {
	for _, k := range a.Keys() {
		names = append(names, k.Name)
	}
	return names
}

// From reports whether ctx lacks all the keys. A load that ctx belongs to sees these lookups
// like any others, and so inherits the keys.
func (a *Absent) From(ctx context.Context) bool {
	for _, k := range a.Keys() {
		if k.in(ctx) {
			return false
		}
	}
	return true
}
