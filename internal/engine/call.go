package engine

import (
	"context"
	"hash/maphash"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/layer"
)

// A call is one caller's read of one or more ids.
type call[K comparable, V any] struct {
	t       *Table[K, V]
	ctx     context.Context
	req     Request[K, V]
	env     *env
	variant *variant

	arrived    uint64 // its first ticket
	start      time.Duration
	spent      time.Duration // of the backend's budget, in earlier rounds
	check      bool          // AlwaysCheck applies (ordering 8)
	background bool          // a refresh, with no caller
	probe      bool          // a Peek whose misses will be read again
	lent       bool          // a load has it, and may outlive its caller

	due []due[K, V]

	only want[K, V]
	one  [1]*want[K, V]
}

// A due is an entry that was served, and is due a refresh.
type due[K comparable, V any] struct {
	identity[K]
	item *item[K, V]
}

// A want is one id of a call.
type want[K comparable, V any] struct {
	identity[K]
	Result[V]
	err  error
	done bool

	counted bool
	old     *item[K, V] // what the local tier holds, valid or not
	flight  *flight[K, V]
	led     bool
	alone   bool          // it may share no flight
	spent   time.Duration // of the budget, by the flights that it led or refused
	refused int           // results of others that it could not take
}

// newCall reads the dimensions, and tells the load that ctx belongs to that it depends on them.
func (t *Table[K, V]) newCall(ctx context.Context, req Request[K, V]) (*call[K, V], error) {
	state := ambient.From(ctx)
	t.keys.Report(state)
	return t.resolve(ctx, state, req)
}

func (t *Table[K, V]) resolve(ctx context.Context, state *ambient.State, req Request[K, V]) (*call[K, V], error) {
	if t.core.closed() {
		return nil, layer.ErrClosed
	}
	var values dimensionValues
	var dims uint64
	for i, d := range t.keys.Dims {
		value := state.Lookup(ctx, d)
		if value.Text == "" {
			return nil, t.wrap(d.Missing(value))
		}
		values[i], dims = value.Text, mix(dims, value.Hash)
	}
	c := t.spareCalls.get()
	c.t, c.ctx, c.req, c.variant, c.start = t, ctx, req, t.variant(values[:len(t.keys.Dims)], dims), t.core.tiers.Now()
	c.env, _ = state.Env().(*env)
	c.check = t.core.tiers.Shared() && (t.def.AlwaysCheck || c.env.load().checks())
	return c, nil
}

// An identity tells one id from another, as the key does.
type identity[K comparable] struct {
	id   K
	text string // the id as the key has it, if == cannot tell ids apart
	hash uint64 // of the id and the variant
}

func (i *identity[K]) is(id K, text string) bool { return i.text == text && (text != "" || i.id == id) }

// identify fills in the identity of w, whose id is set.
func (c *call[K, V]) identify(w *want[K, V]) error {
	if !c.t.ids.ByText() {
		w.hash = mix(c.variant.hash, maphash.Comparable(c.t.seed, w.id))
		return nil
	}
	text, err := c.t.ids.Append([]byte{':'}, w.id)
	if err != nil {
		return c.t.wrap(err)
	}
	w.text, w.hash = string(text), mix(c.variant.hash, maphash.Bytes(c.t.seed, text))
	return nil
}

// detached returns a context for a load that may outlive the caller. It has the caller's values
// but not its cancellation, and holds its own copy of all that the cache reads from it.
func (c *call[K, V]) detached() context.Context {
	ctx := context.WithoutCancel(c.ctx)
	for i, d := range c.t.keys.Dims {
		ctx = ambient.Pin(ctx, d, c.variant.values[i])
	}
	return ambient.WithEnv(trace.ContextWithSpan(ctx, trace.SpanFromContext(ctx)), c.env, false)
}

// loadBy returns until when this caller can wait for another instance's load, and still run its own.
func (c *call[K, V]) loadBy(w *want[K, V]) time.Duration {
	by := c.env.load().loadBy()
	if w.refused > 0 { // it has waited for one load that was invalidated (P11)
		return 0
	}
	if deadline, ok := c.ctx.Deadline(); ok {
		by = min(by, c.t.core.tiers.Now()+time.Until(deadline)/2)
	}
	return by
}

// run settles every want.
func (c *call[K, V]) run(wants []*want[K, V]) {
	if c.env != nil && c.env.bypass {
		c.bypass(wants)
		return
	}
	if c.req.Inline {
		defer func(w *want[K, V]) {
			if w.flight != nil { // the handler panicked
				w.flight.leave()
			}
		}(wants[0])
	}
	for len(wants) > 0 {
		c.round(wants)
		var rest []*want[K, V]
		for _, w := range wants {
			if w.flight != nil {
				c.await(w)
			}
			if !w.done {
				rest = append(rest, w)
			}
		}
		wants = rest
	}
	c.refresh()
}

// round serves what the local tier can, and gives every other want a flight or an error.
// The flights that it leads are under way when it returns.
func (c *call[K, V]) round(wants []*want[K, V]) {
	var b *batch[K, V]
	for chunk := range slices.Chunk(wants, layer.ChunkSize) {
		// The ticket is taken before anything is read that a flight could rest on (ordering 6).
		ticket := c.t.tickets.Add(1)
		if c.arrived == 0 {
			c.arrived = ticket
		}
		s := c.local(chunk)
		led := make([]*flight[K, V], 0, len(chunk))
		for _, w := range chunk {
			if !w.done && c.admissible(w) && c.board(w, ticket) {
				led = append(led, w.flight)
			}
		}
		if len(led) > 0 {
			if s == nil {
				s = c.open(len(led))
			}
			if b == nil {
				b = &batch[K, V]{call: c}
			}
			b.look(s, led)
		} else if s != nil {
			s.Close()
		}
	}
	if b != nil {
		b.launch()
	}
}

// open starts a session with the backend, for about so many records.
func (c *call[K, V]) open(records int) *layer.Session {
	t := c.t
	return t.core.tiers.Open(layer.Plan{
		Wide:     c.variant.wide,
		Head:     c.variant.head,
		Records:  records,
		Life:     t.def.TTL + max(t.def.StaleWhileRevalidate, t.def.StaleIfError),
		LoadTime: t.def.LoadTimeout,
		Codec:    t.codec,
		Observer: t.meter,
		Spent:    c.spent,
		Check:    c.check,
		Strict:   t.def.AlwaysCheck,
	})
}

// local serves wants from the local tier. Entries that only lack a recent check share one round
// trip; if there were any, it returns the session.
func (c *call[K, V]) local(wants []*want[K, V]) *layer.Session {
	tiers := c.t.core.tiers
	var doubted []*want[K, V]
	var entries []*layer.Entry
	for _, w := range wants {
		if w.old = c.find(w); w.old == nil {
			continue
		}
		switch now := tiers.Now(); {
		case !c.acceptable(w.old, now):
		case !c.check && tiers.Current(&w.old.Entry, now):
			c.serveLocal(w)
		case w.old.Recheckable():
			doubted, entries = append(doubted, w), append(entries, &w.old.Entry)
		}
	}
	if len(doubted) == 0 {
		return nil
	}
	s := c.open(len(wants))
	s.Verify(c.ctx, entries...)
	for _, w := range doubted {
		if s.Verdict(&w.old.Entry) == layer.Valid {
			c.serveLocal(w)
		}
	}
	return s
}

// find returns the local item of w, after checking its whole identity.
func (c *call[K, V]) find(w *want[K, V]) (it *item[K, V]) {
	if w.counted {
		it = layer.FindAgain(c.t.core.tiers, &c.t.owner, w.hash)
	} else {
		it, w.counted = layer.Find(c.t.core.tiers, &c.t.owner, w.hash), true
	}
	if it == nil || !w.is(it.Content.id, it.Content.text) || it.Content.variant != c.variant.packed {
		return nil
	}
	return it
}

func (c *call[K, V]) serveLocal(w *want[K, V]) {
	if c.t.valid(&w.old.Content) {
		c.serve(w, w.old, Local)
	}
}

// terms returns when this call may take it.
func (c *call[K, V]) terms(it *item[K, V]) (terms Terms) {
	switch {
	case it.Content.absent || c.req.Warm:
		return Terms{}
	case c.req.Terms != nil:
		terms = c.req.Terms(it.Content.value)
	default:
		terms = Terms{WhileRevalidate: c.t.def.StaleWhileRevalidate, IfError: c.t.def.StaleIfError}
	}
	if !c.canRefresh() {
		terms.WhileRevalidate = 0
	}
	return terms
}

// acceptable reports whether it, if valid, is recent enough to serve without a load.
func (c *call[K, V]) acceptable(it *item[K, V], now time.Duration) bool {
	if now >= it.Keep {
		return false
	}
	if c.background {
		return now < it.Content.calm
	}
	terms, over := c.terms(it), now-it.Fresh
	return over < terms.Grace || terms.WhileRevalidate > 0 && over < terms.WhileRevalidate
}

// canStandIn reports whether it, if not invalidated, is recent enough to serve when its load fails.
func (c *call[K, V]) canStandIn(it *item[K, V]) bool {
	now := c.t.core.tiers.Now()
	if it == nil || now >= it.Keep {
		return false
	}
	terms := c.terms(it)
	return terms.IfError > 0 && now-it.Fresh < terms.IfError
}

// serve gives w an acceptable entry from a tier, and notes whether that is due a refresh.
func (c *call[K, V]) serve(w *want[K, V], it *item[K, V], from Source) {
	now := c.t.core.tiers.Now()
	if now >= it.Fresh && (c.req.Terms != nil || c.t.def.StaleWhileRevalidate > 0) && !it.Content.absent {
		from = Stale
	}
	if now >= it.Content.calm && c.canRefresh() && !it.Content.absent &&
		(c.t.def.RefreshAhead > 0 || now-it.Fresh < c.terms(it).WhileRevalidate) {
		c.due = append(c.due, due[K, V]{w.identity, it})
	}
	c.deliver(w, it, from, nil)
}

// deliver ends w with the value in it, or with err. The caller's load, if any, inherits from it.
func (c *call[K, V]) deliver(w *want[K, V], it *item[K, V], from Source, err error) {
	c.env.load().inherit(c.t.core, &it.Entry)
	if !c.background && (from == Loaded || err != nil || c.req.Terms == nil || !c.terms(it).Uncounted) {
		c.t.meter.reads[from].Add(1)
	}
	w.done, w.Source, w.TTL = true, from, it.Fresh-c.t.core.tiers.Now()
	switch {
	case err != nil:
		w.err = err
	case it.Content.absent:
		w.err = ErrNotFound
	default:
		w.Value = c.t.copy(it.Content.value)
	}
}

// fail ends w with an error that rests on no generation. A load that goes on without the value
// could not be told of its invalidation, so it is unverified.
func (c *call[K, V]) fail(w *want[K, V], err error) {
	c.env.load().doubt()
	w.done, w.err = true, err
}

// admissible reports whether w may go on to the backend and the loader. If not, it ends w.
func (c *call[K, V]) admissible(w *want[K, V]) bool {
	err := c.ctx.Err()
	if c.t.core.closed() {
		err = layer.ErrClosed
	} else if err == nil && !c.req.Peek {
		var inBatch bool
		if inBatch, err = c.env.load().mayLoad(&c.t.entity, w.hash); err != nil {
			err = c.t.wrap(err)
		}
		w.alone = w.alone || inBatch
	}
	if err != nil {
		c.fail(w, err)
	}
	return err == nil
}
