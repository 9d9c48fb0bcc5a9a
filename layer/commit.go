package layer

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
)

// A Fate is what becomes of a load's result.
type Fate uint8

// The fates that a caller of Commit chooses from.
const (
	Dropped  Fate = iota // there is no result; another process may take over
	Private              // it goes to one caller, so its generations do not matter
	Failed               // an error: shared with those who wait, and another process may try
	Unstored             // shared with those who wait
	Gone                 // as Unstored, and the entry that was there is deleted
	Stored               // kept in both tiers
)

// The fates that Commit lowers Stored to.
const (
	LocalOnly  Fate = iota + Stored + 1 // the backend did not take it; Put it
	TagsOnly                            // a late tag is in doubt; Put it without its value, for Hint
	Unverified                          // ordering 7
	Superseded                          // it was invalidated during its load
)

const hintTTL = 10 * time.Minute

// Commit ends a load that Begin began. It works out what each result rests on, stores those that
// may be, and gives up the leases. That takes one round trip. Tags named late add one, or two if
// they are not watched, and so does a generation that must be extended.
func (s *Session) Commit(ctx context.Context, slots []*Slot, d *Deps) {
	yielded := s.lease.stop()
	shared, tagDoubt := s.captureTags(ctx, slots, d)
	for _, slot := range slots {
		s.conclude(slot, d, shared, tagDoubt)
	}
	s.outlive(ctx, slots, d)
	for _, slot := range slots {
		s.store(slot)
		if yielded {
			slot.lease, slot.held = "", false
		}
		s.unlease(slot)
	}
	s.part(ctx, slots)
	for _, slot := range slots {
		s.confirmStore(slot, d, tagDoubt)
	}
}

// Abandon gives up any leases of slots that will not be loaded.
func (s *Session) Abandon(ctx context.Context, slots []*Slot) {
	for _, slot := range slots {
		if slot.held {
			slot.Fate = Dropped
			s.unlease(slot)
		}
	}
	s.part(ctx, slots)
}

// part sends a load's last round trip. If the session is down, it gives up the leases in the
// background: the backend may be well, and others would wait for them to lapse.
func (s *Session) part(ctx context.Context, slots []*Slot) {
	var leases []string
	reached := s.send(ctx, StepStore)
	for _, slot := range slots {
		if slot.held && !reached {
			leases = append(leases, slot.lease)
		}
		slot.lease, slot.held = "", false
	}
	s.t.renew(leases).Yield(false)
}

// A doubt says by which proofs a tag that was named late may have been invalidated during the load.
type doubt struct{ byValue, byCounter bool }

// provable reports whether the slot's result can rest on the backend's generations.
func (s *Session) provable(slot *Slot, d *Deps) bool {
	return slot.Fate > Private && !slot.Quiet && slot.key != "" && slot.captured != 0 && !d.doubt && !d.byCounter
}

// captureTags returns the generations that all the slots share: those inherited, and the tags'.
func (s *Session) captureTags(ctx context.Context, slots []*Slot, d *Deps) (shared []gen, dt doubt) {
	if d.doubt || len(d.gens)+len(d.tags) == 0 {
		return nil, dt
	}
	for _, g := range d.gens {
		shared = append(shared, gen{s.view(g.counter.key).counter, g.value})
	}
	tags := slices.Sorted(maps.Keys(d.tags))
	var late []*view
	for _, key := range tags {
		if v := s.view(key); v.early == 0 {
			late = append(late, v)
			dt.byCounter = dt.byCounter || !v.before
		}
	}
	if len(late) > 0 {
		all := s.view(s.t.tagsKey)
		dt.byCounter = dt.byCounter && (!all.before || all.counter.changed.Load() > slots[0].began)
		if slices.ContainsFunc(slots, func(slot *Slot) bool { return s.provable(slot, d) }) {
			dt.byValue = !s.captureLate(ctx, late, all)
		}
	}
	for _, key := range tags {
		v := s.view(key)
		g := gen{v.counter, v.early}
		if g.value == 0 {
			g.value = v.value
		}
		if value, inherited := d.index[v.counter]; !inherited || value != g.value {
			shared = append(shared, g)
		}
	}
	return shared, dt
}

// captureLate reads tags that were named after the source was read, and then gen:tags. A tag's
// invalidation deletes gen:tags first. So if that is as it was before the load, any such
// invalidation has yet to delete the tag, and will end what is captured here (ordering 5).
func (s *Session) captureLate(ctx context.Context, late []*view, all *view) bool {
	for attempt := 0; attempt < 2 && !captured(late); attempt++ {
		for _, v := range late {
			s.acquire(v, groupTTL)
		}
		s.send(ctx, StepGenerations)
	}
	s.read(all, backend.Watch)
	return s.send(ctx, StepGenerations) && all.early != 0 && all.value == all.early
}

// conclude sets the slot's basis, as far as it is known before the entry is written.
func (s *Session) conclude(slot *Slot, d *Deps, shared []gen, dt doubt) {
	slot.gens, slot.strict = s.own(slot, slot.captured), s.plan.Strict || d.strict
	own, complete := len(slot.gens), true
	for _, g := range shared {
		if !slices.Contains(slot.gens[:own], g) {
			slot.gens = append(slot.gens, g)
		}
		complete = complete && g.value != 0
	}
	if d.sure != 0 {
		slot.sure = min(slot.sure, d.sure)
	}
	d.tooMany = d.tooMany || len(slot.gens)-own > envelope.MaxDependencies
	switch {
	case slot.Fate <= Private || slot.Quiet || d.doubt || d.tooMany:
		slot.lower(unverified, Unverified)
	case !s.provable(slot, d) || !complete || s.down:
		slot.fallBack(d, dt)
	case dt.byValue:
		slot.lower(unverified, TagsOnly)
	default:
		slot.proof = byValue
	}
}

// lower sets the proof, and the fate of a result that was to be stored.
func (slot *Slot) lower(p proof, f Fate) {
	if slot.proof = p; slot.Fate >= Stored {
		slot.Fate = f
	}
}

// fallBack makes the result rest on local counters alone.
func (slot *Slot) fallBack(d *Deps, dt doubt) {
	switch {
	case d.gap:
		slot.lower(unverified, Unverified)
	case dt.byCounter:
		slot.lower(unverified, TagsOnly)
	default:
		slot.lower(byCounter, LocalOnly)
	}
}

// outlive extends the generations that would expire before the entries, and looks again at those
// that have been pushed during the load. Usually there are none, and it sends nothing.
func (s *Session) outlive(ctx context.Context, slots []*Slot, d *Deps) {
	eachShort := func(f func(v *view, g gen, least, keep time.Duration)) {
		for _, slot := range slots {
			if slot.Fate != Stored {
				continue
			}
			for i, g := range slot.gens {
				_, inherited := d.index[g.counter]
				if inherited && slot.Keep <= d.lasts || g.counter.outlasts(g.value, slot.Keep) {
					continue
				}
				least := time.Duration(0)
				if i > 0 {
					least = wideTTL(i - 1)
				}
				f(s.view(g.counter.key), g, least, slot.Keep)
			}
		}
	}
	eachShort(func(v *view, _ gen, _, _ time.Duration) {
		if !v.dated { // someone else may have extended it, and further
			s.date(v)
		}
	})
	s.send(ctx, StepGenerations)

	now := s.t.Now()
	eachShort(func(v *view, g gen, least, keep time.Duration) {
		if ttl := s.generationTTL(least, keep-now); v.readOp == 0 && v.value == g.value {
			s.add(backend.Op{Kind: backend.Extend, Key: g.counter.key, TTL: ttl})
			s.read(v, backend.Watch) // the extension's own push comes before this reply
			g.counter.setExpiry(g.value, now+ttl)
		}
	})
	for _, slot := range slots {
		for _, g := range slot.gens {
			if slot.Fate == Stored && g.counter.value.Load() == 0 && g.counter.changed.Load() > slot.began {
				s.read(s.view(g.counter.key), backend.Watch)
			}
		}
	}
	s.send(ctx, StepGenerations)
}

// store adds the operations that write the slot's entry, and that watch its generations again.
// Making a generation pushes too, so without that the next read would not be a local hit.
func (s *Session) store(slot *Slot) {
	slot.op[0] = 0
	if slot.proof == byValue {
		for _, g := range slot.gens {
			v := s.view(g.counter.key)
			if v.state > cached && v.value != g.value && g.counter.value.Load() != g.value {
				slot.lower(byValue, Superseded)
			}
			if value, tr := s.t.trustOf(g.counter); value != g.value || s.t.Now() >= s.t.until(tr) {
				s.read(v, backend.Watch)
			}
		}
	}
	if slot.Fate == Stored && slot.superseded() {
		slot.Fate = Superseded // writing it could only displace a valid entry
	}
	switch {
	case slot.key == "":
	case slot.Fate == Stored || slot.Fate == TagsOnly:
		data, ttl := s.pack(slot)
		slot.op[0] = s.add(backend.Op{Kind: backend.Set, Key: slot.key, Value: data, TTL: ttl})
	case slot.Fate == Gone && slot.seen != nil || slot.Finding == Damaged:
		s.add(backend.Op{Kind: backend.Delete, Key: slot.key})
	}
}

func (s *Session) pack(slot *Slot) (data []byte, ttl time.Duration) {
	now := time.Now()
	elapsed := now.Sub(s.t.start)
	wall := func(at time.Duration) int64 { return now.Add(at - elapsed).UnixMilli() }
	env := envelope.Envelope{Codec: s.plan.Codec, Written: wall(slot.Written), Fresh: wall(slot.Fresh), Keep: wall(slot.Keep)}
	hint := slot.Fate == TagsOnly
	for _, g := range slot.gens[1+len(s.wide):] {
		if !hint || s.t.cfg.Service.IsTag(g.counter.key) {
			env.Dependencies = append(env.Dependencies, envelope.Dependency{Name: g.counter.key[len(s.t.prefix):], Value: g.value})
		}
	}
	if hint {
		env.Flags = envelope.TagsOnly
		return env.Encode(slot.key), hintTTL
	}
	env.Record, env.Payload = slot.captured, slot.Payload
	if slot.Absent {
		env.Flags |= envelope.NotFound
	}
	if slot.strict {
		env.Flags |= envelope.AlwaysCheck
	}
	return env.Encode(slot.key), max(slot.Keep-elapsed, time.Millisecond)
}

// unlease adds the operation that ends the slot's lease, or clears the mark that it found.
func (s *Session) unlease(slot *Slot) {
	// After these fates, the next process to load stands a better chance. After an invalidation it does
	// not: what changed once during a load may change during each, and processes would take turns (P11).
	handOver := slot.Fate == Stored || slot.Fate == Failed || slot.Fate == Dropped || slot.Fate == TagsOnly && len(slot.hints) == 0
	if slot.held || slot.lease != "" && slot.Fate == Stored {
		s.add(parting(slot.lease, !handOver))
	}
}

// confirmStore settles the slot's basis and fate by how the last round trip went.
func (s *Session) confirmStore(slot *Slot, d *Deps, dt doubt) {
	switch {
	case slot.proof != byValue || slot.Fate == Superseded:
	case s.down:
		slot.fallBack(d, dt)
	case slot.Fate == Stored && !s.result(slot.op[0]).OK:
		slot.Fate = LocalOnly
	}
	if slot.Fate == LocalOnly && slot.superseded() {
		slot.Fate = Superseded
	}
	if slot.Fate == LocalOnly && s.t.cfg.Backend == nil {
		slot.Fate = Stored
	}
	slot.lasting = slot.Fate == Stored
}
