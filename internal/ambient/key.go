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
	maxKeys    = 1024 // that one Keys remembers; others are named again at each read, and unknown to Restore
	maxKeyName = 200  // bytes
)

// A Key is a context key that a load has asked its caller's context for.
type Key struct {
	Name string // the same in every process
	key  any
	part *Part // nil if it stands for the whole value

	harmless bool
	frozen   bool         // if its value is a map, nobody writes that any more
	listed   atomic.Bool  // by the program, and no other key has its name
	counted  atomic.Bool  // it may hold a transaction, for all that Judge has seen
	changes  atomic.Int32 // entries that its value has outdated since it was last the same
}

// A Part is a piece of a context value that a premise can rest on alone.
type Part struct {
	Name string
	Of   func(value any) any // a copy of the piece; nil if the value, which is not nil, has none
}

// A partKey is what Keys knows a Part of the value under key by.
type partKey struct {
	key  any
	part *Part
}

// keyName returns the type of key, and the constant that tells it from others of that type.
func keyName(key any) string {
	if of, ok := key.(partKey); ok {
		return keyName(of.key) + "(" + of.part.Name + ")"
	}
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

	byKey    sync.Map                 // of *Key
	last     atomic.Pointer[Premises] // most entries of a table have the same, and share it
	digested atomic.Bool

	mu  sync.Mutex
	all []*Key // only grows
}

// Meet returns the Key of a context key.
func (ks *Keys) Meet(key any) *Key {
	if k, _ := ks.find(key); k != nil {
		return k
	}
	name := keyName(key)
	k := &Key{Name: name, key: key, harmless: isHarmlessKey(key, name), frozen: namesClaims(name)}
	if of, ok := key.(partKey); ok {
		k.key = of.key
		k.part = of.part
		k.frozen = true
	}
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

// MeetPart returns a Key that stands for a part of the value under a context key.
func (ks *Keys) MeetPart(key any, part *Part) *Key { return ks.Meet(partKey{key, part}) }

// Select returns what the Key stands for in a context's value, or nil.
func (k *Key) Select(value any) any {
	if k.part == nil || value == nil {
		return value
	}
	return k.part.Of(value)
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

// A Verdict says what a read that left a load means for the result.
type Verdict uint8

// The verdicts.
const (
	Harmless Verdict = iota // it says nothing about the result
	Premised                // the result is for callers who have the same under that key, be it nothing
	Private                 // the result is for this caller only
)

// Judge says what it means that a load found value, which may be nil, under the key. caller is the context that the
// load began with, and dims are the dimensions in its key. identified says that it is a handler whose key says who
// its caller is.
func (k *Key) Judge(caller context.Context, dims []*Dimension, identified bool, value any) Verdict {
	inTransaction := isTransaction(value)
	if k.harmless || value != nil && isLogger(value) || k.listed.Load() && !inTransaction {
		return Harmless
	}
	// Where the key all but settles the value, as an identity does its user's record, entries are worth keeping.
	settled := identified && !inTransaction
	for _, d := range dims {
		text, covered := d.covers(caller, k.key, value)
		if covered && (spells(value, text) || readBy(dimensionReaders)) {
			return Harmless
		}
		settled = settled || covered && (d.Identity || isScalar(value))
	}
	switch {
	case readBy(reporters):
		return Harmless
	case settled:
		return Premised
	}
	k.counted.Store(true)
	if value == nil {
		return Premised
	}
	return Private
}

// AnyIn reports whether ctx holds something that one of the loads has asked for.
func (ks *Keys) AnyIn(ctx context.Context) bool {
	return slices.ContainsFunc(ks.met(), func(k *Key) bool { return k.counted.Load() && k.in(ctx) })
}

func (k *Key) in(ctx context.Context) bool {
	value := k.Select(ctx.Value(k.key))
	return value != nil && !isLogger(value) && (!k.listed.Load() || isTransaction(value))
}
