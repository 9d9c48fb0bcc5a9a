package layer

import (
	"context"
	"slices"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// hintTTL is how long the backend keeps the tags of a result that was not stored.
const hintTTL = 10 * time.Minute

// An Outcome is the result of a Commit for one record.
type Outcome struct {
	Decision
	Basis generation.Basis // good while the session is open and the collector is not released
}

// A commit is the part of a Commit that its records share.
type commit struct {
	*Fill
	collector       *generation.Collector
	collected       []generation.Found // empty if the results are unverified
	summary         generation.Summary
	byValue, byTick evidence
}

// Commit ends the load, which gave these results for the fill's records and read what is in collected.
// It works out what each result rests on, writes to the backend what decide says, and gives up the
// leases. The local tier is left to the caller. The outcomes are good until the session's next Commit.
//
// That takes one round trip. Tags that were named late add one or two, and so does a generation
// that must be extended, or that was pushed during the load.
func (f *Fill) Commit(ctx context.Context, results []Result, collected *generation.Collector) []Outcome {
	s := f.s
	yielded := len(f.leases) > 0 && !f.t.renewer.stop(f)
	s.readClock()
	c := commit{Fill: f, collector: collected, summary: collected.Summary()}
	if !c.summary.Unverified {
		c.collected = collected.Found()
	}
	c.byValue.missing = c.summary.NotByValue
	c.byTick.missing = c.summary.NotByTick
	provable := false
	for i, r := range f.records {
		provable = provable || r.key != "" && r.captured != 0 && !results[i].Abandoned && results[i].Private == 0
	}
	c.captureTags(ctx, provable && !c.byValue.missing)

	outcomes := append(s.outcomeRoom[:0], make([]Outcome, len(results))...)
	for i, r := range f.records {
		outcomes[i].Basis = generation.Basis{
			Dependencies: c.dependencies(r), AlwaysCheck: s.plan.AlwaysCheck || c.summary.AlwaysCheck,
			Began: f.began, SeenUntil: min(f.seenUntil, c.summary.SeenUntil),
		}
		c.decide(r, &results[i], &outcomes[i], false)
	}
	if c.prepareGenerations(ctx, results, outcomes) {
		for i, r := range f.records { // the backend may have failed, or shown an invalidation
			c.decide(r, &results[i], &outcomes[i], false)
		}
	}

	for i, r := range f.records {
		c.write(r, &results[i], &outcomes[i])
		if yielded {
			r.held = false
		} else if r.held || r.lease != "" && outcomes[i].Remote == StoreValue { // or it clears a mark not to wait
			s.trip.add(endLease(r.lease, outcomes[i].DontWait))
		}
	}
	reached := s.sendLast(ctx, f.records)
	for i, r := range f.records {
		o := &outcomes[i]
		if written := o.Remote == StoreValue; !reached || written && !s.trip.result(r.entryOp).OK {
			c.decide(r, &results[i], o, reached)
		} else if written {
			o.Basis.Lasts = results[i].Life.Keep
		}
		s.plan.Forecast.noteResult(o.Remote == StoreValue, results[i].Life.Keep-results[i].Life.Written)
	}
	return outcomes
}

// decide gathers the facts about one result as they are now, and puts the decision in o.
func (c *commit) decide(r *Record, result *Result, o *Outcome, writeRefused bool) {
	s, b := c.s, &o.Basis
	f := facts{
		Result: *result, expired: result.Life.Keep <= result.Life.Written, tooLarge: len(result.Payload) > s.t.MaxValueBytes,
		notAdmitted: r.subject.NotAdmitted, embedded: !s.t.Link.HasBackend(),
		localOnly: s.plan.LocalOnly, unverified: c.summary.Unverified,
		tooMany:   c.summary.TooMany || len(b.Dependencies)-1-len(s.wide) > envelope.MaxDependencies,
		captured:  !slices.ContainsFunc(b.Dependencies, func(d generation.Dependency) bool { return d.Value == 0 }),
		reachable: !s.budget.Ended(), writeRefused: writeRefused, hinted: len(r.hints) > len(r.subject.Known),
		byValue: c.byValue, byTick: c.byTick,
	}
	f.unverified = f.unverified || f.tooMany
	b.Proof = generation.ByTick
	f.byTick.invalidated = s.t.Mirror.KnownInvalid(b)
	if f.captured {
		b.Proof = generation.ByValue
		verdict, _ := s.t.Mirror.Judge(b, 0, &generation.Reader{Answer: s.answerBehindMirror})
		f.byValue.invalidated = verdict == generation.Invalid
	}
	o.Decision = decide(&f)
	b.Proof = o.Proof
}

// answerBehindMirror returns the session's answer from the backend, for a generation that the mirror
// has no value for. The mirror's comes first here, since a nested read may have brought a newer one.
func (s *Session) answerBehindMirror(state *generation.State) (uint64, bool) {
	if state.Value() != 0 {
		return 0, false
	}
	v := s.view(state.Key())
	return v.value, v.source == fromBackend
}

// prepareGenerations extends the generations that would expire before the entries that are to be
// stored, and reads again those that were pushed during the load. It reports whether there were any.
func (c *commit) prepareGenerations(ctx context.Context, results []Result, outcomes []Outcome) (sent bool) {
	s := c.s
	each := func(do func(d generation.Dependency, short bool, ttl time.Duration)) {
		for i := range outcomes {
			if outcomes[i].Local != StoreValue || outcomes[i].Proof != generation.ByValue {
				continue
			}
			life := results[i].Life
			for at, d := range outcomes[i].Basis.Dependencies {
				short := !d.State.LastsUntil(d.Value, life.Keep) && (life.Keep > c.summary.Lasts || !c.collector.Inherited(d.State))
				do(d, short, s.generationTTL(leastTTL(at), life.Keep-life.Written))
			}
		}
		sent = sent || s.trip.pending()
		s.send(ctx, remote.StepGenerations)
	}
	each(func(d generation.Dependency, short bool, _ time.Duration) {
		if short && !s.view(d.State.Key()).dated { // someone else may have extended it, and further
			s.date(s.view(d.State.Key()))
		}
	})
	each(func(d generation.Dependency, short bool, ttl time.Duration) {
		// A push from before the load came to rest on a generation is most often that of making it.
		pushed := d.State.Value() == 0 && d.State.ChangedSince(max(c.began, c.collector.InheritedAt(d.State)))
		if !short && !pushed {
			return
		}
		v := s.view(d.State.Key())
		if short && v.readOp == 0 && v.value == d.Value {
			s.trip.add(backend.Op{Kind: backend.Extend, Key: d.State.Key(), TTL: ttl})
			d.State.SetExpiry(d.Value, s.now+ttl)
		} else if short && d.State.Value() != 0 {
			return // it has another value
		}
		s.watch(v) // after an extension, whose own push comes before this reply
	})
	return sent
}

// write adds the operations that carry out a decision in the backend. They also watch the result's
// generations again: making one pushes too, so otherwise the next read would not be a local hit.
func (c *commit) write(r *Record, result *Result, o *Outcome) {
	s := c.s
	for _, d := range o.Basis.Dependencies {
		if o.Proof == generation.ByValue && !s.mirrored(d.State, d.Value) {
			s.watch(s.view(d.State.Key()))
		}
	}
	switch {
	case r.key == "" || s.plan.LocalOnly:
	case o.Remote == StoreValue || o.Remote == StoreTags:
		r.entryOp = s.trip.add(s.pack(r, result, o))
	case o.Remote == Remove && r.seen != nil || r.damaged:
		s.trip.add(backend.Op{Kind: backend.Delete, Key: r.key})
	}
}

// pack returns the operation that writes the record's entry.
func (s *Session) pack(r *Record, result *Result, o *Outcome) backend.Op {
	now := time.Now()
	elapsed := now.Sub(s.t.Mirror.Start())
	life := result.Life
	toWall := func(at time.Duration) int64 { return now.Add(at - elapsed).UnixMilli() }
	env := envelope.Envelope{
		Codec: s.plan.Codec, Written: toWall(life.Written), Fresh: toWall(life.Fresh), Keep: toWall(life.Keep),
	}
	for _, d := range o.Basis.Dependencies[1+len(s.wide):] {
		if key := d.State.Key(); o.Remote == StoreValue || s.t.service.IsTag(key) {
			env.Dependencies = append(env.Dependencies, envelope.Dependency{Name: key[len(s.t.prefix):], Value: d.Value})
		}
	}
	ttl := hintTTL
	if o.Remote == StoreTags {
		env.Flags = envelope.TagsOnly
	} else {
		env.Record = r.captured
		env.Payload = result.Payload
		ttl = max(life.Keep-elapsed, time.Millisecond)
		env.Premises = result.Premises
		if result.Absent {
			env.Flags |= envelope.NotFound
		}
		if o.Basis.AlwaysCheck {
			env.Flags |= envelope.AlwaysCheck
		}
	}
	return backend.Op{Kind: backend.Set, Key: r.key, Value: env.Seal(s.t.keyring, r.key), TTL: ttl}
}
