package engine

import (
	"context"
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// These are the small steps that every part of a read uses.

// identify sets the identity of w from its id. If the id cannot be written, it ends w.
func (c *call[K, V]) identify(w *want[K, V]) {
	if err := c.t.identify(&w.who, w.id, c.variant.Hash); err != nil {
		c.fail(w, err)
	}
}

// A chunk is as many wants as one round trip can serve, not counting those that are done.
type chunk[K comparable, V any] struct {
	wants []want[K, V]
	size  int
	spent time.Duration // of the budget
}

// nextChunk takes a chunk off the front of wants.
func nextChunk[K comparable, V any](wants *[]want[K, V]) (ch chunk[K, V]) {
	n := 0
	for ; n < len(*wants) && ch.size < remote.ChunkSize; n++ {
		if w := &(*wants)[n]; !w.done {
			ch.size++
			ch.spent = max(ch.spent, w.spent)
		}
	}
	ch.wants, *wants = (*wants)[:n], (*wants)[n:]
	return ch
}

// mayGoOn reports whether w may go on to the backend and the loader. If not, it ends w.
func (c *call[K, V]) mayGoOn(w *want[K, V]) bool {
	err := c.ctx.Err()
	if c.t.Core.Closed() {
		err = remote.ErrClosed
	} else if err == nil && !c.req.Peek {
		inBatch, cycle := c.env.Running().MayRead(&c.t.Entity, w.who.hash)
		w.alone = w.alone || inBatch
		if cycle != nil {
			err = c.t.Wrap(cycle)
		}
	}
	if err != nil {
		c.fail(w, err)
	}
	return err == nil
}

// open starts a session with the backend for about so many records, with some of its budget spent.
func (c *call[K, V]) open(records int, spent time.Duration) *layer.Session {
	plan := c.t.Plan(c.variant)
	plan.Records, plan.Spent, plan.UnderAlwaysCheck = records, spent, c.underAlwaysCheck
	if !c.req.Peek && c.t.turns == nil { // the turn comes before the lease
		plan.Forecast = &c.t.forecast
	}
	return c.t.Core.Open(plan)
}

// subject returns the keys that follow from an id.
func (c *call[K, V]) subject(id K) (layer.Subject, error) {
	encoded, err := c.t.ids.Append(make([]byte, 0, 128), id)
	if err != nil {
		return layer.Subject{}, c.t.Wrap(err)
	}
	keys, values := c.t.Keys, c.variant.Values
	tail := keys.AppendVariants(append(grammar.AppendIDMark(make([]byte, 0, 128)), encoded...), values)
	return layer.Subject{Generation: keys.Record(encoded, values), Tail: string(tail)}, nil
}

// knownSubject is subject with the generations that the entry is known to rest on before its load:
// those of its dimensions, its Spec.Tags and the request's aliases.
func (c *call[K, V]) knownSubject(id K) (layer.Subject, error) {
	t, ctx := c.t, c.ctx
	keys := t.KnownGenerations(c.variant)
	for _, alias := range c.req.Aliases {
		subject, err := c.subject(alias)
		if err != nil {
			return subject, err
		}
		keys = append(keys, subject.Generation)
	}
	subject, err := c.subject(id)
	if err == nil && t.def.Tags != nil {
		err = t.Protect("the function", func() error {
			tags, err := t.TagGenerations(t.def.Tags(ctx, id))
			keys = append(keys, tags...)
			return err
		})
		if err != nil {
			err = t.Wrap(fmt.Errorf("field Tags: %w", err))
		}
	}
	slices.Sort(keys)
	subject.Known = slices.Compact(keys)
	return subject, err
}

// detached returns a context for work that may outlive the caller. It has the caller's values but not
// its cancellation, and its own copy of all that the cache reads from a context: frameworks reuse theirs.
func (c *call[K, V]) detached() context.Context {
	ctx := trace.ContextWithSpan(context.WithoutCancel(c.ctx), trace.SpanFromContext(c.ctx))
	return ambient.PinAll(ctx, ambient.From(c.ctx), c.env, c.t.Keys.Dims, c.variant.Values)
}

func (c *call[K, V]) newBatch() *batch[K, V] {
	b, _ := c.t.batches.Get().(*batch[K, V])
	if b == nil {
		b = new(batch[K, V])
	}
	b.call, b.tripCtx = *c, c.ctx
	b.flights, b.sessions, b.ids = b.room.flights[:0], b.room.sessions[:0], b.room.ids[:0]
	return b
}

// recycle lets a batch that had nothing to load be used again, once its caller has left its flights. It would be
// half of all that a read from the backend allocates. A load's context leads to its batch, so that one must stay.
func (b *batch[K, V]) recycle() {
	if t := b.t; !b.room.flight.joined {
		*b = batch[K, V]{}
		t.batches.Put(b)
	}
}

// initRun readies the run of the batch's loader. It completes the setting.
func (b *batch[K, V]) initRun(s instance.Setting) {
	t := b.t
	s.Outer, s.UnderAlwaysCheck, s.Credentials = b.env, b.underAlwaysCheck, b.req.Credentials
	s.Shadow = b.mode == instance.ModeShadow || b.purpose == Warming && t.Mode() != instance.ModeOn
	s.Identified = t.HasIdentity && (t.Kind != "entity" || b.req.Inline) && !b.req.ClaimedIdentity
	s.KeyedValue = b.req.KeyedValue
	s.UnkeyedPart = b.req.UnkeyedPart
	s.SourceKnown = b.req.Outbound || t.def.Tags != nil
	b.load.Init(&t.Entity, b.variant, s)
	b.load.background = b.purpose == refreshing
}

// bySet stands in for the premises of an entry that Set stored, and setPremise for them in the backend.
// No loader vouches for such a value, so a caller that brings a loader does not take it.
var bySet = new(ambient.Premises)

var setPremise = envelope.Premise{Name: envelope.StoredBySet}

// suits reports whether a caller may have an entry with these premises.
func suits(ctx context.Context, premises *ambient.Premises, bringsLoader bool) bool {
	if premises == bySet {
		return !bringsLoader
	}
	return premises.Hold(ctx)
}

// barred reports whether the modes keep this call from an entry. Warm serves nothing, so it may look at any.
func (c *call[K, V]) barred(b *generation.Basis) bool {
	return c.purpose != Warming && c.t.Core.Bars(b, c.mode == instance.ModeShadow)
}

// mayHave reports whether the modes and the caller's context let this call have an entry.
func (c *call[K, V]) mayHave(b *generation.Basis, premises *ambient.Premises) bool {
	return !c.barred(b) && suits(c.ctx, premises, c.req.Load != nil)
}

// terms returns when this call may take an item.
func (c *call[K, V]) terms(it *item[K, V]) Terms {
	if it.Absent || c.purpose == Warming {
		return Terms{}
	}
	terms := Terms{WhileRevalidate: c.t.StaleWhileRevalidate, IfError: c.t.StaleIfError}
	if c.req.Terms != nil {
		terms = c.req.Terms(it.Content.value)
	}
	if !c.canLoadLater(c.req.Refresh) {
		terms.WhileRevalidate = 0
	}
	return terms
}

// acceptable reports whether an item, if valid, is recent enough to serve without a load.
func (c *call[K, V]) acceptable(it *item[K, V], now time.Duration) bool {
	if it == nil || now >= it.Keep {
		return false
	}
	if c.purpose == refreshing {
		return now < it.Content.refreshAt
	}
	terms, over := c.terms(it), now-it.Fresh
	return over < terms.Grace || terms.WhileRevalidate > 0 && over < terms.WhileRevalidate
}

// canStandIn reports whether an item, if not invalidated, is recent enough to serve when its load fails.
func (c *call[K, V]) canStandIn(it *item[K, V]) bool {
	if it == nil {
		return false
	}
	now, ifError := c.now(), c.terms(it).IfError
	return now < it.Keep && ifError > 0 && now-it.Fresh < ifError
}

// serve gives w an acceptable entry from a tier, and notes whether that is due a refresh.
// rechecked says that the mirror's word was not enough for it.
func (c *call[K, V]) serve(w *want[K, V], it *item[K, V], from Source, rechecked bool) {
	if now, t := c.now(), c.t; !it.Absent && now >= it.Content.refreshAt {
		if now >= it.Fresh && (c.req.Terms != nil || t.StaleWhileRevalidate > 0) {
			from = Stale
		}
		if c.canLoadLater(c.req.Refresh) && (t.RefreshAhead > 0 || now-it.Fresh < c.terms(it).WhileRevalidate) {
			c.due = append(c.due, due[K, V]{id: w.id, item: it})
		}
	}
	if c.countRead(w, it, from, nil) && from == Local && rechecked {
		c.t.Meter.Rechecks.Add(1)
	}
	c.deliver(w, it, from, nil)
}
