package layer

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/grammar"
)

// A Finding is what a Lookup found.
type Finding uint8

// The findings.
const (
	Nothing     Finding = iota
	Invalidated         // an entry whose generations have changed
	Damaged             // bytes that are not ours
	Found               // a valid entry, fresh or not
)

// A Slot is one record's place in a Session.
type Slot struct {
	// Quiet makes Lookup leave no trace in the backend. NoLease makes Claim take none.
	Quiet, NoLease bool
	// NoWait makes Claim grant a load whose lease another process holds.
	NoWait bool

	Finding Finding // set by Lookup
	Claim   Claim   // set by Claim
	Fate    Fate    // set for Commit, which may lower it

	// The entry that Lookup found, or the result for Commit.
	Life
	Absent  bool // the record does not exist
	Payload []byte

	basis
	record *view
	tail   string
	key    string // "" if the wide generations are not known
	wide   []uint64
	seen   []byte   // what Lookup read under key
	hints  []string // generations of tags that an earlier load named
	lease  string   // the lease that this session holds, or the mark that it found
	busy   bool     // the last claim found the lease to be another's
	held   bool

	captured uint64                   // the record's generation, as Claim found it
	loading  atomic.Pointer[progress] // set by Begin
	op       [3]int32                 // positions in the round trip under way
	fewWide  [3]uint64
	few      [4]gen
}

// Add makes slot the place of the record whose generation has the given key. tail ends the entry's key.
func (s *Session) Add(slot *Slot, record, tail string) {
	slot.record, slot.tail = s.view(record), tail
}

// Hint has the next load of slot capture up front the tags that e has.
func (s *Session) Hint(slot *Slot, e *Entry) {
	for _, g := range e.gens[min(len(s.wide)+1, len(e.gens)):] {
		s.hint(slot, g.counter.key)
	}
}

func (s *Session) hint(slot *Slot, key string) {
	if s.t.cfg.Service.IsTag(key) && len(slot.hints) < 2*envelope.MaxDependencies {
		slot.hints = append(slot.hints, key)
	}
}

// Lookup reads the slots' entries, each with its record's generation, in one round trip. Wide
// generations that the process has never seen add one before it, and dependencies that it does
// not watch add one after.
func (s *Session) Lookup(ctx context.Context, slots []*Slot) {
	again := false
	for _, slot := range slots {
		again = again || slot.key != ""
		slot.Finding, slot.key, slot.seen = Nothing, "", nil
	}
	if s.down || len(slots) == 0 {
		return
	}
	wide, ok := s.wideValues(slots[0].fewWide[:0])
	if !ok || !s.fetch(ctx, slots, wide) {
		if !s.acquireWide(ctx) {
			return
		}
		wide, _ = s.wideValues(wide[:0])
		if !s.fetch(ctx, slots, wide) {
			return
		}
	}
	now := time.Now()
	for _, slot := range slots {
		s.unpack(slot, now)
	}
	for _, slot := range slots {
		if slot.Finding != Found {
			continue
		}
		if s.ask(&slot.basis); slot.Quiet { // it is no new key, and its local copy needs pushes
			s.read(slot.record, backend.Watch)
		}
		for _, g := range slot.gens[1+len(s.wide):] {
			if v := s.view(g.counter.key); again && v.value != g.value { // it may be newer than the first look
				s.read(v, backend.Watch)
			}
		}
	}
	s.send(ctx, StepGenerations)
	for _, slot := range slots {
		if slot.sure = s.sure; slot.Finding == Found && s.judge(&slot.basis) != Valid {
			slot.Finding = Invalidated
		}
	}
}

// fetch reads the entries under the given wide generations, and reports whether those proved right.
func (s *Session) fetch(ctx context.Context, slots []*Slot, wide []uint64) bool {
	for _, v := range s.wide {
		if !s.known(v) {
			s.read(v, backend.Watch)
		}
	}
	head := s.appendHead(make([]byte, 0, grammar.MaxKey), wide)
	for _, slot := range slots {
		slot.key, slot.wide = entryKey(head, slot.tail), append(slot.fewWide[:0], wide...)
		slot.op[0] = s.add(backend.Op{Kind: backend.Get, Key: slot.key})
		if slot.Quiet {
			s.read(slot.record, backend.Get)
		} else {
			s.read(slot.record, backend.Watch)
		}
	}
	if s.send(ctx, StepLookup) && slices.EqualFunc(s.wide, wide, func(v *view, value uint64) bool { return v.value == value }) {
		return true
	}
	for _, slot := range slots {
		slot.key = ""
	}
	return false
}

// unpack decodes the entry that fetch read. Its dependencies are not checked yet.
func (s *Session) unpack(slot *Slot, now time.Time) {
	op := s.result(slot.op[0])
	if errors.Is(op.Err, backend.ErrWrongType) {
		slot.Finding = Damaged
	}
	if op.Err != nil || !op.OK {
		return
	}
	slot.seen = op.Value
	env, err := envelope.Decode(slot.key, op.Value, s.t.cfg.MaxValueBytes)
	if err != nil || slices.ContainsFunc(env.Dependencies, func(d envelope.Dependency) bool { return !s.wellNamed(d.Name) }) {
		slot.Finding = Damaged
		return
	}
	for _, d := range env.Dependencies {
		s.hint(slot, s.t.prefix+d.Name)
	}
	switch {
	case env.Flags&envelope.TagsOnly != 0:
		return
	case env.Record == 0 || env.Record != slot.record.value:
		slot.Finding = Invalidated
		return
	}
	slot.basis = basis{gens: s.own(slot, env.Record), proof: byValue, lasting: true, strict: s.plan.Strict || env.Flags&envelope.AlwaysCheck != 0}
	for _, d := range env.Dependencies {
		slot.gens = append(slot.gens, gen{s.view(s.t.prefix + d.Name).counter, d.Value})
	}
	local := func(millis int64) time.Duration {
		const century = 100 * 365 * 24 * time.Hour // far enough, and safe to add to
		return now.Sub(s.t.start) + min(max(time.UnixMilli(millis).Sub(now), -century), century)
	}
	slot.Life = Life{local(env.Written), local(env.Fresh), local(env.Keep)}
	slot.Finding, slot.Absent, slot.Payload = Found, env.Flags&envelope.NotFound != 0, env.Payload
}

// wellNamed reports whether a dependency's name is safe to send to the backend.
func (s *Session) wellNamed(name string) bool {
	for i := range len(name) {
		if name[i] <= ' ' || name[i] > '~' {
			return false
		}
	}
	return len(s.t.prefix)+len(name) <= grammar.MaxKey
}

// own returns the slot's record generation and wide ones. Their values are 0 if it has no key.
func (s *Session) own(slot *Slot, record uint64) []gen {
	gens := append(slot.few[:0], gen{slot.record.counter, record})
	for i, v := range s.wide {
		g := gen{counter: v.counter}
		if slot.key != "" {
			g.value = slot.wide[i]
		}
		gens = append(gens, g)
	}
	return gens
}

// Repeated reports whether Lookup saw any entry under the slot's key.
func (slot *Slot) Repeated() bool { return slot.seen != nil }
