package ambient

import (
	"context"
	"reflect"
	"runtime/pprof"
	"strings"
	"sync"
	"unsafe"
)

// This file finds a load without a context, for a query that was not given its loader's.
//
// A goroutine inherits only one thing from the goroutine that starts it: its profiler labels. So a load
// labels its goroutine. The label's text is the entity's name, which keeps a profile's labels few. Each
// load has its own copy of that text, and is known by the copy's address.

const loadLabel = "lamina.load"

// occupants holds the Env of each running load, by the address of its label's text.
var occupants sync.Map

// The runtime has promised to keep this function. Package pprof can set a goroutine's labels, but not read them.
//
//go:linkname goroutineLabels runtime/pprof.runtime_getProfLabel
func goroutineLabels() unsafe.Pointer

// labelsKey and labelsType are the key and the type under which package pprof keeps labels in a context.
var labelsKey, labelsType = func() (any, reflect.Type) {
	r := &recorder{Context: context.Background()}
	labelled := pprof.WithLabels(r, pprof.Labels())
	key := r.read[0].key
	return key, reflect.TypeOf(labelled.Value(key)).Elem()
}()

// labelContext returns a context that has a goroutine's labels, and nothing else.
func labelContext(labels unsafe.Pointer) context.Context {
	if labels == nil {
		return context.Background()
	}
	return context.WithValue(context.Background(), labelsKey, reflect.NewAt(labelsType, labels).Interface())
}

// Occupy makes env the result of [Occupant] on this goroutine, and on all that descend from it, until leave is
// called on this goroutine. Labels that are derived from the context that it returns keep that so.
// leave returns false if the goroutine was given other labels meanwhile.
func Occupy(ctx context.Context, env Env, name string) (_ context.Context, leave func() (kept bool)) {
	text := strings.Clone(name)
	before := labelContext(goroutineLabels())
	labelled := pprof.WithLabels(before, pprof.Labels(loadLabel, text))
	occupants.Store(unsafe.StringData(text), env)
	pprof.SetGoroutineLabels(labelled)
	return context.WithValue(ctx, labelsKey, labelled.Value(labelsKey)), func() bool {
		kept := Occupant() == env
		pprof.SetGoroutineLabels(before)
		occupants.Delete(unsafe.StringData(text))
		return kept
	}
}

// Occupant returns the Env of the innermost load that occupies this goroutine, or nil.
func Occupant() Env {
	labels := goroutineLabels()
	if labels == nil {
		return nil
	}
	text, _ := pprof.Label(labelContext(labels), loadLabel)
	found, _ := occupants.Load(unsafe.StringData(text))
	env, _ := found.(Env)
	return env
}
