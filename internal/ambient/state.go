// Package ambient holds all that lamina keeps in a context: dimension values, and the load or
// transaction that the context belongs to.
//
// Every node links to the one before it, so a read finds all of it with one context lookup.
package ambient

import "context"

// An Env is the load or transaction that a context belongs to.
type Env interface {
	// DimensionRead reports that d was read, and that the current load had not set it.
	DimensionRead(d *Dimension)
	// OwnerRead reports that d, a scope or an identity, was read with a value that the current load had set.
	OwnerRead(d *Dimension)
}

// A State is a context node. A nil *State stands for a context with none.
type State struct {
	context.Context

	dim      *Dimension // nil if this node only changes env
	value    Value
	outer    *State
	env      Env
	inputs   []input // if Pin made the node: what the dimension's From function read
	boundary bool    // a load begins here
}

type stateKey struct{}

// Value implements context.Context.
func (s *State) Value(key any) any {
	if _, ok := key.(stateKey); ok {
		return s
	}
	for _, in := range s.inputs {
		if in.key == key {
			return in.value
		}
	}
	return s.Context.Value(key)
}

// String keeps dimension values out of a printed context.
func (s *State) String() string { return "lamina.Context" }

// From returns the innermost State of ctx, or nil.
func From(ctx context.Context) *State {
	if s, ok := ctx.(*State); ok {
		return s
	}
	s, _ := ctx.Value(stateKey{}).(*State)
	return s
}

// With returns a context in which d has the given value.
func With(ctx context.Context, d *Dimension, text string) context.Context {
	outer := From(ctx)
	return &State{Context: ctx, dim: d, value: d.Settle(text), outer: outer, env: outer.Env()}
}

// WithEnv returns a context that belongs to env. If a load begins with it, the values set so
// far count as that load's input.
func WithEnv(ctx context.Context, env Env, loadBegins bool) context.Context {
	return &State{Context: ctx, outer: From(ctx), env: env, boundary: loadBegins}
}

// Env returns the innermost Env, or nil.
func (s *State) Env() Env {
	if s == nil {
		return nil
	}
	return s.env
}

// Lookup returns the value of d in ctx, whose State is s.
func (s *State) Lookup(ctx context.Context, d *Dimension) Value {
	if n := s.find(d); n != nil && (n.inputs == nil || !n.overridden(ctx)) {
		return n.value
	}
	return d.unset(ctx)
}

// Fixed returns the value that a node holds for d, if that does not depend on the rest of the context.
// Otherwise it returns nil, and Lookup has the answer. Unlike Lookup, it is small enough to be inlined.
func (s *State) Fixed(d *Dimension) *Value {
	if n := s.find(d); n != nil && n.inputs == nil {
		return &n.value
	}
	return nil
}

// find returns the innermost node that sets d, or nil.
func (s *State) find(d *Dimension) *State {
	for s != nil && s.dim != d {
		s = s.outer
	}
	return s
}

func (d *Dimension) unset(ctx context.Context) Value {
	if d.from != nil {
		if text, ok := d.from(ctx); ok {
			return d.Settle(text)
		}
	}
	return d.fallback
}

// Report tells the current load, if any, that its result depends on d.
func (s *State) Report(d *Dimension) {
	if s.Env() == nil {
		return
	}
	for n := s; n != nil && !n.boundary; n = n.outer {
		if n.dim == d {
			if d.Identity || d.Scoped.Load() {
				s.env.OwnerRead(d)
			}
			return
		}
	}
	s.env.DimensionRead(d)
}
