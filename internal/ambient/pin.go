package ambient

import (
	"context"
	"slices"
	"strings"
	"unsafe"
)

// An input is a context value that a dimension's From function has read.
type input struct{ key, value any }

// Pin returns a context in which d keeps the value text, whatever becomes of ctx. A load that may
// outlive its caller needs that, because frameworks reuse their contexts and buffers for the next
// request. text must be the value that d has under ctx, in memory that nobody changes.
//
// If the value came from From, the context values that From reads are kept too, since the loader
// may well read them in the same way. A load that ctx belongs to does not see those reads, so pin
// before the load begins.
func Pin(ctx context.Context, d *Dimension, text string) context.Context {
	ctx, outer := Of(ctx)
	return new(pin(ctx, outer, outer.Env(), d, text))
}

// PinAll is Pin for each of dims, with the text at the same index. The context also keeps env.
// outer is the State of ctx.
func PinAll(ctx context.Context, outer *State, env Env, dims []*Dimension, texts []string) context.Context {
	if len(dims) == 0 {
		return &State{Context: ctx, outer: outer, env: env}
	}
	nodes := make([]State, len(dims))
	for i, d := range dims {
		nodes[i] = pin(ctx, outer, env, d, texts[i])
		ctx, outer = &nodes[i], &nodes[i]
	}
	return ctx
}

func pin(ctx context.Context, outer *State, env Env, d *Dimension, text string) State {
	s := State{Context: ctx, dim: d, value: valueOf(text), outer: outer, env: env, source: outer.BoundFrom(d)}
	if n := outer.find(d); d.from != nil && (n == nil || n.inputs != nil) {
		s.inputs = d.inputs(ctx)
	}
	return s
}

// inputs returns what From reads of ctx.
func (d *Dimension) inputs(ctx context.Context) (read []input) {
	r := &recorder{Context: ctx}
	defer func() {
		_ = recover() // From may assert the type of its context; then it reads no values
		read = r.read
	}()
	d.from(r)
	return nil
}

// covers reports whether d has the value that it has in ctx because ctx holds value under key.
// text is then the value of d.
func (d *Dimension) covers(ctx context.Context, key, value any) (text string, ok bool) {
	if d.from == nil {
		return "", false
	}
	defer func() { _ = recover() }() // as in inputs
	r, fixed := &recorder{Context: ctx}, From(ctx).Fixed(d)
	if fixed != nil { // With has overruled From, which might still agree
		r.Context = context.WithValue(context.Background(), key, value)
	}
	got := d.unset(r)
	isInput := slices.ContainsFunc(r.read, func(in input) bool { return in.key == key })
	return got.Text, isInput && (fixed == nil || got == *fixed)
}

// A recorder is a context that notes the values that are read from it.
type recorder struct {
	context.Context
	read []input
}

func (r *recorder) Value(key any) any {
	value := r.Context.Value(key)
	if text, ok := value.(string); ok {
		value = strings.Clone(text) // fiber's strings point into a buffer that it reuses
	}
	r.read = append(r.read, input{key, value})
	return value
}

// overridden reports whether ctx, which is derived from the node, gives From other inputs than
// those that were pinned. A loader does that to read another tenant's entries, for instance.
func (s *State) overridden(ctx context.Context) bool {
	for _, in := range s.inputs {
		if !identical(ctx.Value(in.key), s.Value(in.key)) {
			return true
		}
	}
	return false
}

// identical reports whether a is a copy of b. Unlike ==, it does not panic on a map or a slice.
func identical(a, b any) bool {
	return *(*[2]unsafe.Pointer)(unsafe.Pointer(&a)) == *(*[2]unsafe.Pointer)(unsafe.Pointer(&b))
}
