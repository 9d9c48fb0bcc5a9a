package engine

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/remote"
)

// A call is one caller's read of one or more ids. Only the caller's goroutine uses it, and its wants.
type call[K comparable, V any] struct {
	t       *Table[K, V]
	ctx     context.Context
	req     Request[K, V]
	env     *env
	variant *variant
	start   time.Duration

	check      bool // AlwaysCheck applies (ordering 8)
	mode       Mode
	single     bool // it reads one id, and so prefers Load to LoadMany
	background bool // it is a refresh, for which nobody waits
	probe      bool // it is a Peek whose misses will be read again

	arrived uint64      // its first ticket (ordering 6)
	due     []due[K, V] // served, and due a refresh
}

// A want is one id of a call.
type want[K comparable, V any] struct {
	id  K // the caller's, which only the caller's goroutine may read
	who identity[K]
	Result[V]
	err  error
	done bool

	countedRead bool          // its flight has counted it
	uncopied    bool          // Value is the loader's own, since the codec cannot copy it
	counted     bool          // the local tier has counted this use
	rechecked   bool          // the mirror's word was not enough for the local tier's entry
	old         *item[K, V]   // what the local tier holds, valid or not
	flight      *flight[K, V] // that it is on
	leads       bool          // it started that flight
	alone       bool          // it may share no flight
	refused     int           // outcomes of others' flights that it could not take
	spent       time.Duration // of its budget, by earlier rounds
}

// Read returns the value of id. If a dimension is missing, nothing is loaded and the error matches
// keyspace.ErrMissingDimension.
func (t *Table[K, V]) Read(ctx context.Context, id K, req Request[K, V]) (Result[V], error) {
	return t.read(ctx, t.normalize(id), req)
}

// read is Read for a normalized id.
func (t *Table[K, V]) read(ctx context.Context, id K, req Request[K, V]) (Result[V], error) {
	c, err := t.newCall(ctx, req)
	if err != nil {
		return Result[V]{}, err
	}
	wants := [1]want[K, V]{{counted: req.AfterHit}}
	w := &wants[0]
	c.single = true
	c.want(w, id)
	c.run(wants[:])
	w.Refresh = c.refreshDue()
	return w.Result, w.err
}

// newCall reads the dimensions.
func (t *Table[K, V]) newCall(ctx context.Context, req Request[K, V]) (call[K, V], error) {
	var room [grammar.MaxDimensions]string
	values := room[:len(t.keys.Dims)]
	ctx, state := ambient.Of(ctx)
	t.keys.Report(ctx, state)
	hash, err := t.keys.Resolve(ctx, state, values)
	if t.core.closed() {
		return call[K, V]{}, remote.ErrClosed
	} else if err != nil {
		return call[K, V]{}, t.wrap(err)
	}
	env, _ := state.Env().(*env)
	return t.callFor(ambient.Steady(ctx), req, t.variant(values, hash), env), nil
}

func (t *Table[K, V]) callFor(ctx context.Context, req Request[K, V], v *variant, env *env) call[K, V] {
	check := t.core.Link.HasBackend() && (t.def.AlwaysCheck || env.running().checks())
	c := call[K, V]{t: t, ctx: ctx, req: req, env: env, variant: v, start: t.core.Mirror.Now(), check: check}
	if !req.Warm { // which serves nothing
		c.mode = t.Mode()
	}
	return c
}

// want makes w the call's want of a normalized id. If the id cannot be written, it ends w.
func (c *call[K, V]) want(w *want[K, V], id K) {
	w.id = id
	if err := c.t.identify(&w.who, id, c.variant.hash); err != nil {
		c.fail(w, err)
	}
}

// run gives every want an answer.
func (c *call[K, V]) run(wants []want[K, V]) {
	if c.mode != ModeOn {
		c.reportModeToParent()
	}
	if c.mode == ModeOff || c.mode == ModeShadow && c.req.Peek || c.env.bypassed() || c.req.direct {
		c.bypass(wants)
		return
	}
	defer leaveAll(wants) // after a panic
	for again := true; again; {
		c.round(wants)
		again = false
		for i := range wants {
			if wants[i].flight != nil {
				c.await(&wants[i])
			}
			again = again || !wants[i].done
		}
	}
}

// round serves what the local tier can, and gives every other want a flight or an error.
// The flights that it leads are finished or under way when it returns.
func (c *call[K, V]) round(wants []want[K, V]) {
	var ch chunk[K, V]
	var missed []chunk[K, V]
	defer func() { // there is something left only if the application's code has panicked
		ch.close(c.ctx)
		closeAll(c.ctx, missed)
	}()
	for len(wants) > 0 {
		some := ch.take(wants)
		wants = wants[len(some):]
		// The ticket is taken before anything is read that a flight could rest on (ordering 6).
		ticket := c.t.tickets.Add(1)
		c.arrived = cmp.Or(c.arrived, ticket)
		c.serveLocal(&ch, some)
		for i := range some {
			if w := &some[i]; !w.done && c.mayGoOn(w) {
				c.join(&ch, w, ticket)
			}
		}
		if c.lookUp(&ch); len(ch.flights) > 0 {
			missed, ch = append(missed, ch), chunk[K, V]{}
		}
		ch.close(c.ctx)
	}
	if len(missed) > 0 {
		b := &batch[K, V]{call: *c, chunks: missed}
		missed = nil
		b.launch()
	}
}

// mayGoOn reports whether w may go on to the backend and the loader. If not, it ends w.
func (c *call[K, V]) mayGoOn(w *want[K, V]) bool {
	err := c.ctx.Err()
	if c.t.core.closed() {
		err = remote.ErrClosed
	} else if err == nil && !c.req.Peek {
		inBatch, cycle := c.env.running().mayRead(&c.t.entity, w.who.hash)
		if w.alone = w.alone || inBatch; cycle != nil {
			err = c.t.wrap(cycle)
		}
	}
	if err != nil {
		c.fail(w, err)
	}
	return err == nil
}

// open starts a session with the backend for about so many records, with some of its budget spent.
func (c *call[K, V]) open(records int, spent time.Duration) *layer.Session {
	t := c.t
	var forecast *layer.Forecast
	if !c.req.Peek && t.turns == nil { // the turn comes before the lease
		forecast = &t.forecast
	}
	return t.core.Open(layer.Plan{
		Forecast: forecast,
		Wide:     c.variant.wide, Head: c.variant.head, Records: records, Codec: t.codec, ScopeMark: t.scopeMark, Observer: t.meter,
		Life: t.def.TTL + max(t.def.StaleWhileRevalidate, t.def.StaleIfError), LoadTime: t.def.LoadTimeout,
		Spent: spent, UnderAlwaysCheck: c.check, AlwaysCheck: t.def.AlwaysCheck, LocalOnly: t.def.LocalOnly,
	})
}

// subject returns the keys that follow from an id.
func (c *call[K, V]) subject(id K) (layer.Subject, error) {
	encoded, err := c.t.ids.Append(make([]byte, 0, 128), id)
	if err != nil {
		return layer.Subject{}, c.t.wrap(err)
	}
	keys, values := c.t.keys, c.variant.values
	tail := keys.AppendVariants(append(grammar.AppendIDMark(make([]byte, 0, 128)), encoded...), values)
	return layer.Subject{Generation: keys.Record(encoded, values), Tail: string(tail)}, nil
}

// detached returns a context for work that may outlive the caller. It has the caller's values but not
// its cancellation, and its own copy of all that the cache reads from a context: frameworks reuse theirs.
func (c *call[K, V]) detached() context.Context {
	ctx := trace.ContextWithSpan(context.WithoutCancel(c.ctx), trace.SpanFromContext(c.ctx))
	return ambient.PinAll(ctx, ambient.From(c.ctx), c.env, c.t.keys.Dims, c.variant.values)
}
