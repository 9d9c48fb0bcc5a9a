package engine

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
	"unsafe"

	"github.com/lamina/lamina/layer"
)

// Waiting on another process's lease.
const (
	firstPoll = 2 * time.Millisecond
	maxPoll   = 100 * time.Millisecond
)

// sameEntry is how far apart two readings of one entry's deadline can be: the backend has it in
// milliseconds of wall-clock time.
const sameEntry = 2 * time.Millisecond

// A batch takes the flights that one call leads through the backend and the loader.
type batch[K comparable, V any] struct {
	*call[K, V]
	parts []*part[K, V]
	hurry chan struct{} // signalled when a caller joins that cannot wait as long
}

// A part is the flights of one session that have not finished.
type part[K comparable, V any] struct {
	s       *layer.Session
	flights []*flight[K, V]
}

func slotsOf[K comparable, V any](flights []*flight[K, V]) []*layer.Slot {
	if len(flights) == 1 {
		return flights[0].slots[:]
	}
	slots := make([]*layer.Slot, len(flights))
	for i, f := range flights {
		slots[i] = &f.slot
	}
	return slots
}

// place gives id a slot in s.
func (c *call[K, V]) place(s *layer.Session, slot *layer.Slot, id K) error {
	encoded, err := c.t.ids.Append(make([]byte, 0, 128), id)
	if err != nil {
		return c.t.wrap(err)
	}
	s.Add(slot, c.t.keys.Record(encoded, c.variant.values), string(c.t.keys.AppendTail(make([]byte, 0, 128), encoded, c.variant.values)))
	return nil
}

// look takes over s, and finishes the flights that the tiers can answer.
func (b *batch[K, V]) look(s *layer.Session, flights []*flight[K, V]) {
	placed := flights[:0]
	for _, f := range flights {
		if err := b.place(s, &f.slot, f.id); err != nil {
			f.finish(retry, outcome[K, V]{err: err})
			continue
		}
		// A flight that ended since the caller looked has left its result in the local tier.
		w := want[K, V]{identity: f.identity, counted: true}
		if it := b.find(&w); it != nil {
			f.old = it
		}
		if f.old != nil {
			s.Hint(&f.slot, &f.old.Entry)
		}
		b.knock(f)
		placed = append(placed, f)
	}
	missed := b.lookup(b.ctx, s, placed)
	if len(missed) == 0 {
		s.Close()
		return
	}
	p := &part[K, V]{s, missed}
	if b.req.Peek || b.ctx.Err() != nil {
		b.end(b.ctx, p)
		return
	}
	if b.hurry == nil {
		b.hurry = make(chan struct{}, 1)
	}
	for _, f := range p.flights {
		b.admit(f)
		f.detach(b.hurry)
	}
	b.parts = append(b.parts, p)
}

// lookup reads the flights' entries from the backend, and returns the flights that missed.
func (b *batch[K, V]) lookup(ctx context.Context, s *layer.Session, flights []*flight[K, V]) (missed []*flight[K, V]) {
	s.Lookup(ctx, slotsOf(flights))
	var hits []*flight[K, V]
	for _, f := range flights {
		it, source := b.best(s, f)
		if it != nil && b.acceptable(it, b.t.core.tiers.Now()) {
			if f.looked {
				hits = append(hits, f)
			}
			f.finish(take, outcome[K, V]{item: it, source: source, spent: s.Spent()})
			continue
		}
		if f.previous = it != nil; it != nil {
			f.stale.Store(it)
			f.miss = Expired
		}
		if !f.looked && !b.probe && !b.background {
			b.t.meter.misses[f.miss].Add(1)
		}
		f.looked = true
		missed = append(missed, f)
	}
	if len(hits) > 0 {
		s.Abandon(ctx, slotsOf(hits))
	}
	return missed
}

// best returns the later of the flight's valid entries, local and remote. If there is none, it
// sets f.miss, and f.stale if the local one may yet stand in for a failed load.
func (b *batch[K, V]) best(s *layer.Session, f *flight[K, V]) (*item[K, V], Source) {
	t, slot := b.t, &f.slot
	f.miss = Absent
	f.stale.Store(nil)
	var old *item[K, V]
	if f.old != nil {
		switch verdict := s.Verdict(&f.old.Entry); {
		case verdict == layer.Invalid:
			f.miss = Invalidated
		case !t.valid(&f.old.Content):
			f.miss = Damaged
		case verdict == layer.Unsure:
			f.stale.Store(f.old)
		default:
			old = f.old
		}
	}
	switch slot.Finding {
	case layer.Invalidated:
		f.miss = Invalidated
	case layer.Damaged:
		f.miss = Damaged
	case layer.Found:
		if old != nil && slot.Written <= old.Written+sameEntry && slot.Fresh <= old.Fresh+sameEntry {
			break
		}
		it, err := b.decode(f.identity, slot)
		if err == nil && t.valid(&it.Content) {
			if prior := f.owned[0]; prior != nil {
				t.core.tiers.Release(&prior.Entry)
			}
			f.owned[0] = it
			b.put(it)
			return it, Remote
		}
		t.core.tiers.Release(&it.Entry)
		f.miss, slot.Finding = Damaged, layer.Damaged
	}
	return old, Local
}

// newItem makes an item, without a value, of what is in slot.
func (c *call[K, V]) newItem(key identity[K], slot *layer.Slot) *item[K, V] {
	it := layer.NewItem(c.t.core.tiers, &c.t.owner, key.hash, slot)
	r := &it.Content
	r.text, r.variant, r.absent, r.calm = key.text, c.variant.packed, slot.Absent, it.Fresh
	if key.text == "" {
		r.id = key.id
	}
	if ahead := c.t.def.RefreshAhead; ahead > 0 && !r.absent {
		// Not before half its life, or an entry with a short one would be refreshed on every read.
		r.calm = min(it.Fresh, max(it.Fresh-ahead, it.Written+(it.Fresh-it.Written)/2))
	}
	return it
}

// decode makes an item of the entry in slot. It returns one to release even with an error.
func (c *call[K, V]) decode(key identity[K], slot *layer.Slot) (it *item[K, V], err error) {
	if it = c.newItem(key, slot); !slot.Absent {
		err = c.t.guard("the codec", func() (err error) {
			it.Content.value, err = c.t.def.Coder.Decode(slot.Payload)
			return err
		})
	}
	return it, err
}

// put offers an item that nobody else has seen yet to the local tier.
func (c *call[K, V]) put(it *item[K, V]) {
	r := &it.Content
	idBytes := len(r.text)
	if r.text == "" {
		r.id, idBytes, _ = c.t.ids.Own(r.id)
	}
	size := int(unsafe.Sizeof(*it))*9/8 + idBytes + len(r.variant) // an eighth for the allocator's rounding
	if !r.absent {
		size += c.t.def.Coder.Size(r.value)
	}
	c.t.core.tiers.Put(&it.Entry, size)
}

// giveUp ends the flights that are left in p. Their callers go round again.
func (b *batch[K, V]) giveUp(ctx context.Context, p *part[K, V]) {
	if len(p.flights) > 0 {
		p.s.Abandon(ctx, slotsOf(p.flights))
	}
	for _, f := range p.flights {
		f.finish(retry, outcome[K, V]{spent: p.s.Spent()})
	}
	p.flights = nil
}

func (b *batch[K, V]) end(ctx context.Context, p *part[K, V]) {
	b.giveUp(ctx, p)
	p.s.Close()
}

// launch loads what look has left: at once for a call that is inline or has no caller, and
// otherwise detached, so that the first caller's cancellation fails nobody else.
func (b *batch[K, V]) launch() {
	if len(b.parts) == 0 {
		return
	}
	b.lent = true
	ctx := b.detached()
	if b.req.Inline || b.background || !b.t.core.spawn(func() { b.fill(ctx) }) {
		b.fill(ctx)
	}
}

// fill loads the flights whose leases it gets, in one call. It waits for leases only while it has
// none, so two batches cannot wait on each other.
func (b *batch[K, V]) fill(ctx context.Context) {
	defer func() {
		for _, p := range b.parts {
			b.end(ctx, p)
		}
	}()
	core := b.t.core
	limit := core.tiers.Now() + b.t.def.LoadTimeout
	if b.req.Inline {
		limit = b.start + b.t.def.LoadTimeout
	}
	for pause := firstPoll; !core.closed(); pause = min(pause*3/2, maxPoll) {
		next, waiting := b.attempt(ctx, pause > firstPoll, limit)
		if !waiting || b.background || !b.sleep(min(pause/2+rand.N(pause/2), next-core.tiers.Now())) {
			return
		}
	}
}

// attempt claims the flights and loads those that it may. If they all have to wait, it says until when at most.
// The turn comes before the leases: another instance would otherwise wait for a load that has not begun.
func (b *batch[K, V]) attempt(ctx context.Context, polling bool, limit time.Duration) (next time.Duration, waiting bool) {
	turn := b.takeTurn(ctx)
	defer turn.free()
	var granted []*part[K, V]
	next = limit
	for _, p := range b.parts {
		var mine []*flight[K, V]
		if turn.err != nil {
			mine, p.flights = p.flights, nil
		} else {
			mine = b.claim(ctx, p, polling, limit)
		}
		if len(mine) > 0 {
			granted = append(granted, &part[K, V]{p.s, mine})
		}
		for _, f := range p.flights {
			next, waiting = min(next, time.Duration(f.loadBy.Load())), true
		}
	}
	if len(granted) == 0 {
		return next, waiting
	}
	for _, p := range b.parts { // nobody should wait for these behind a load that is not theirs
		b.giveUp(ctx, p)
	}
	b.load(ctx, granted, turn)
	return 0, false
}

// claim takes out of p the flights that may be loaded now. It finishes those that another
// process has filled, and leaves those that one is loading, unless their callers cannot wait.
func (b *batch[K, V]) claim(ctx context.Context, p *part[K, V], polling bool, limit time.Duration) (mine []*flight[K, V]) {
	asking := p.flights
	p.flights = nil
	for attempt := 0; len(asking) > 0; attempt++ {
		slots := slotsOf(asking)
		if polling {
			p.s.Poll(ctx, slots)
		} else {
			p.s.Claim(ctx, slots)
		}
		var changed []*flight[K, V]
		for _, f := range asking {
			switch {
			case f.slot.Claim == layer.Changed && attempt < 2:
				changed = append(changed, f)
			case f.slot.Claim == layer.Busy && (b.background || b.t.core.tiers.Now() < min(limit, time.Duration(f.loadBy.Load()))):
				p.flights = append(p.flights, f)
			default:
				mine = append(mine, f)
			}
		}
		if asking = nil; len(changed) > 0 {
			asking = b.lookup(ctx, p.s, changed)
		}
		for _, f := range asking { // another process's result was of no use, and its next may be none either (P11)
			f.slot.NoWait = !b.background && (f.slot.NoWait || f.slot.Finding != layer.Nothing)
		}
	}
	return mine
}

// sleep waits for d at most, and reports whether the batch should go on.
func (b *batch[K, V]) sleep(d time.Duration) bool {
	var callerLeft <-chan struct{}
	if b.req.Inline {
		callerLeft = b.ctx.Done()
	}
	select {
	case <-time.After(d):
		return true
	case <-b.hurry:
		return true
	case <-callerLeft:
	case <-b.t.core.closing:
	}
	return false
}

var errNoLoader = errors.New("it has no loader; set Spec.Load or Spec.LoadMany, or call GetOrLoad")
