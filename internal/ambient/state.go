// Package ambient holds all that lamina keeps in a context: dimension values, and the load or
// transaction that the context belongs to. It also sees what a load reads of its caller's context.
//
// Every node links to the one before it, so a read finds all of it with one context lookup.
package ambient

import "context"

// An Env is the load or transaction that a context belongs to.
type Env interface {
	// DimensionRead reports that the load read the value that d has for its caller.
	DimensionRead(d *Dimension)
	// DimensionSet reports that the load gave d a value of its own.
	DimensionSet(d *Dimension, text string)
	// ValueRead reports that the load asked its caller's context for key, and got value, which may be nil.
	ValueRead(key, value any)
}

// A State is a context node. A nil *State stands for a context with none.
type State struct {
	context.Context

	dim      *Dimension // nil if this node only changes env
	value    Value
	outer    *State
	env      Env
	inputs   []input // if Pin made the node: what the dimension's From function read
	source   string  // if Bind made it: where in the request the value came from
	boundary bool    // a load begins here
}

type stateKey struct{}

// Value implements context.Context.
func (s *State) Value(key any) any {
	if _, ok := key.(stateKey); ok || identical(key, stateOrGinKey) {
		return s
	}
	for _, in := range s.inputs {
		if in.key == key {
			return in.value
		}
	}
	value := s.Context.Value(key)
	if s.boundary && key != cancelKey {
		s.env.ValueRead(key, value)
	}
	return value
}

// String keeps dimension values out of a printed context.
func (s *State) String() string { return "lamina.Context" }

// Of returns the innermost State of ctx, or nil, and the context to go on with. That is ctx itself,
// unless ctx is a framework's own object that hides the request's context.
func Of(ctx context.Context) (context.Context, *State) {
	if s, ok := ctx.(*State); ok {
		return ctx, s
	}
	found := ctx.Value(stateOrGinKey)
	if s, ok := found.(*State); ok {
		return ctx, s
	}
	if _, isFiber := ctx.(contextHolder); found == nil && !isFiber {
		return ctx, nil
	}
	return ofFramework(ctx, found)
}

// From returns the innermost State of ctx, or nil.
func From(ctx context.Context) *State {
	_, s := Of(ctx)
	return s
}

// With returns a context in which d has the given value. The load that ctx belongs to is told.
func With(ctx context.Context, d *Dimension, text string) context.Context {
	return Bind(ctx, d, text, "")
}

// Bind is With for a value that the client chose, in the part of its request that source names.
// It never replaces what code has set for a dimension without a default, as every scope and identity is.
func Bind(ctx context.Context, d *Dimension, text, source string) context.Context {
	ctx, outer := Of(ctx)
	if source != "" && d.Default() == "" && outer.setByCode(ctx, d) {
		return ctx
	}
	s := &State{Context: ctx, dim: d, value: d.Settle(text), outer: outer, env: outer.Env(), source: source}
	if s.env != nil {
		s.env.DimensionSet(d, s.value.Text)
	}
	return s
}

// Select is With for a middleware, whose value says nothing about the load around it.
func Select(ctx context.Context, d *Dimension, text string) context.Context {
	ctx, outer := Of(ctx)
	return &State{Context: ctx, dim: d, value: d.Settle(text), outer: outer, env: outer.Env()}
}

func (s *State) setByCode(ctx context.Context, d *Dimension) bool {
	if n := s.find(d); n != nil {
		return n.source == ""
	}
	return d.unset(ctx) != Value{}
}

// BoundFrom returns the source that Bind was given for the value of d, or "" if no binder set it.
func (s *State) BoundFrom(d *Dimension) string {
	if n := s.find(d); n != nil {
		return n.source
	}
	return ""
}

// WithEnv returns a context that belongs to env. If a load begins with it, all that ctx holds
// is the caller's, and env is told when it is read.
func WithEnv(ctx context.Context, env Env, loadBegins bool) context.Context {
	ctx, outer := Of(ctx)
	return &State{Context: ctx, outer: outer, env: env, boundary: loadBegins}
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

// Report tells the load that ctx belongs to, if any, that its result depends on d. s is the State of ctx.
func (s *State) Report(ctx context.Context, d *Dimension) {
	if s.Env() == nil {
		return
	}
	n := s
	for ; n != nil && !n.boundary; n = n.outer {
		if n.dim == d && n.inputs == nil {
			return // the load was told when it set the value
		}
	}
	if d.from == nil || n == nil {
		s.env.DimensionRead(d)
		return
	}
	callers := n.Lookup(n.Context, d)
	if callers != d.fallback {
		s.env.DimensionRead(d)
	}
	if value := s.Lookup(ctx, d); value != callers {
		s.env.DimensionSet(d, value.Text) // the load has changed what From reads
	} else {
		s.env.DimensionRead(d)
	}
}
