package layer

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/keyspace/grammar"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/local"
	"github.com/lamina/lamina/layer/remote"
)

// A Finding says what a Lookup found.
type Finding uint8

// The findings.
const (
	Nothing     Finding = iota
	Invalidated         // an entry whose generations have changed
	Damaged             // bytes that are not ours
	Valid               // a valid entry, fresh or not
)

// Found is the result of a Lookup for one record. Only a Valid one has more than its Finding.
type Found struct {
	Finding  Finding
	Absent   bool // the entry says that the record does not exist
	Life     local.Life
	Basis    generation.Basis // good until the record's next Lookup or Commit
	Payload  []byte
	Premises []envelope.Premise
}

// Lookup reads the records' entries, each with its record's generation, in one round trip. Wide
// generations that the process has never seen add one before it, and dependencies that it does
// not watch add one after. The results are good until the next Lookup.
func (s *Session) Lookup(ctx context.Context, records []*Record) []Found {
	s.t.wakeWatchers(ctx)
	found := append(s.foundRoom[:0], make([]Found, len(records))...)
	again := slices.ContainsFunc(records, func(r *Record) bool { return r.key != "" })
	// The wide generations that the process last saw are nearly always right.
	early := !again && s.plan.Forecast != nil
	fetched := s.fetch(ctx, records, early)
	if !fetched && !s.budget.Ended() && s.captureWide(ctx) {
		fetched = s.fetch(ctx, records, early)
	}
	if !fetched || s.plan.LocalOnly {
		return found
	}
	now := time.Now()
	for i, r := range records {
		s.unpack(r, &found[i], now)
	}
	for i, r := range records {
		if found[i].Finding != Valid {
			continue
		}
		s.readUnknown(&found[i].Basis)
		if r.subject.NotAdmitted {
			s.watch(r.own) // it is no new key after all, and its local copy needs pushes
		}
		for _, d := range found[i].Basis.Dependencies[1+len(s.wide):] {
			if v := s.view(d.State.Key()); again && v.value != d.Value {
				s.watch(v) // the entry may be newer than the session's answer
			}
		}
	}
	s.sendPart(ctx, remote.StepGenerations)
	for i, r := range records {
		f := &found[i]
		f.Basis.SeenUntil = s.seenUntil
		if f.Finding == Valid && s.Judge(&f.Basis) != generation.Valid {
			f.Finding = Invalidated
		}
		r.damaged = f.Finding == Damaged
		// If another process has written an entry that will not do, its next may not either.
		r.noWait = r.noWait || again && f.Finding != Nothing
	}
	return found
}

// fetch reads the entries under the wide generations that are known, and reports whether those proved right.
// With early, it may make the records' claims too.
func (s *Session) fetch(ctx context.Context, records []*Record, early bool) bool {
	var room [2 + grammar.MaxDimensions]uint64
	wide, ok := s.wideValues(room[:0])
	if !ok || len(records) == 0 || s.budget.Ended() {
		forgetKeys(records)
		return len(records) == 0
	}
	for _, v := range s.wide {
		if !s.known(v) {
			s.watch(v)
		}
	}
	s.setKeys(records, wide)
	for _, r := range records {
		r.leaseOp = 0
		if early && s.mayClaimEarly(r) {
			s.request(r)
		}
		s.ask(r)
	}
	spent := s.budget.Spent
	reached := s.sendPart(ctx, remote.StepLookup)
	if reached && slices.EqualFunc(s.wide, wide, func(v *view, value uint64) bool { return v.value == value }) {
		for _, r := range records {
			if early {
				s.readEarlyClaim(r)
			}
		}
		return true
	}
	// An early claim may have arrived, though its reply did not, or be on its way behind a caller who has left.
	// One under other wide generations holds up nobody.
	var maybeHeld []string
	for _, r := range records {
		if r.leaseOp != 0 && !reached && s.budget.Spent > spent {
			maybeHeld = append(maybeHeld, r.lease)
		}
	}
	if len(maybeHeld) > 0 {
		go s.t.Link.DeleteOnArrival(maybeHeld)
	}
	forgetKeys(records)
	return false
}

func forgetKeys(records []*Record) {
	for _, r := range records {
		r.key, r.seen = "", nil
	}
}

// ask adds the operations that look one record up.
func (s *Session) ask(r *Record) {
	if !s.plan.LocalOnly {
		r.entryOp = s.trip.add(backend.Op{Kind: backend.Get, Key: r.key})
	}
	if r.subject.NotAdmitted {
		s.read(r.own, backend.Get)
		return
	}
	s.watch(r.own)
	for _, key := range slices.Concat(r.subject.Known, r.hints) {
		if v := s.view(key); !s.known(v) {
			s.watch(v)
		}
	}
}

// unpack decodes the entry that fetch read. It calls the entry Valid before its dependencies are checked.
func (s *Session) unpack(r *Record, f *Found, now time.Time) {
	op := s.trip.result(r.entryOp)
	r.seen = nil
	if errors.Is(op.Err, backend.ErrWrongType) {
		f.Finding = Damaged
	}
	if op.Err != nil || !op.OK {
		return
	}
	r.seen = op.Value
	env, err := envelope.Open(s.t.keyring, r.key, op.Value, s.t.MaxValueBytes)
	if env.Expanded != nil {
		s.expanded = append(s.expanded, env.Expanded)
	}
	if errors.Is(err, envelope.ErrOtherKey) {
		return // it is another build's, during a change of keys
	}
	if err != nil || slices.ContainsFunc(env.Dependencies, s.t.badlyNamed) {
		f.Finding = Damaged
		return
	}
	for _, d := range env.Dependencies {
		s.hint(r, s.t.prefix+d.Name)
	}
	if env.Flags&envelope.TagsOnly != 0 {
		return
	}
	if generation.Compare(env.Record, r.own.value) == generation.Invalid || s.lacksKnown(r, env.Dependencies) {
		f.Finding = Invalidated // its dependencies are not worth a round trip
		return
	}
	deps := s.ownDependencies(r, env.Record)
	for _, d := range env.Dependencies {
		deps = append(deps, generation.Dependency{State: s.view(s.t.prefix + d.Name).state, Value: d.Value})
	}
	fromWall := func(millis int64) time.Duration {
		const century = 100 * 365 * 24 * time.Hour // far enough, and safe to add to
		return now.Sub(s.t.Mirror.Start()) + min(max(time.UnixMilli(millis).Sub(now), -century), century)
	}
	f.Finding = Valid
	f.Absent = env.Flags&envelope.NotFound != 0
	f.Payload = env.Payload
	f.Premises = env.Premises
	f.Life = local.Life{Written: fromWall(env.Written), Fresh: fromWall(env.Fresh), Keep: fromWall(env.Keep)}
	f.Basis = generation.Basis{
		Dependencies: deps, Proof: generation.ByValue, Lasts: f.Life.Keep,
		AlwaysCheck: s.plan.AlwaysCheck || env.Flags&envelope.AlwaysCheck != 0,
	}
}

// lacksKnown reports whether an entry was stored without a generation that it should rest on, as an older build would.
func (s *Session) lacksKnown(r *Record, stored []envelope.Dependency) bool {
	return slices.ContainsFunc(r.subject.Known, func(key string) bool {
		return !slices.ContainsFunc(stored, func(d envelope.Dependency) bool { return d.Name == key[len(s.t.prefix):] })
	})
}

// badlyNamed reports whether a dependency's name is unsafe to send to the backend.
func (t *Tiers) badlyNamed(d envelope.Dependency) bool {
	unprintable := func(r rune) bool { return r <= ' ' || r > '~' }
	return len(t.prefix)+len(d.Name) > grammar.MaxKey || strings.ContainsFunc(d.Name, unprintable)
}
