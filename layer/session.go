package layer

import (
	"context"
	"errors"
	"time"

	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/generation"
	"github.com/lamina/lamina/internal/tiers"
)

// A Plan describes the records that a Session reads: those of one entity, under one context.
type Plan struct {
	Wide     []string      // the keys of the service's, the entity's and each scope's generation
	Head     string        // entry keys, up to the digits of their generation
	Life     time.Duration // how long an entry is usually kept
	LoadTime time.Duration // how long a load may take
	Records  int           // about how many slots there will be
	Codec    envelope.Codec
	Observer Observer

	Spent  time.Duration // of the budget, by the same read's earlier sessions
	Check  bool          // believe no locally cached generation
	Strict bool          // and mark results so that no later read does
}

// A Session is one read's dealings with the backend, within one time budget. When the backend
// fails or the budget is spent, its methods go on without the backend. It is for one goroutine at a time.
type Session struct {
	t     *Tiers
	inner *tiers.Session
}

// Open starts a session. End it with Close.
func (t *Tiers) Open(p Plan) *Session {
	return &Session{t, t.inner.Open(tiers.Plan{
		Wide: p.Wide, Head: p.Head, Life: p.Life, LoadTime: p.LoadTime, Records: p.Records, Codec: p.Codec,
		Observer: observer{p.Observer}, Spent: p.Spent, Check: p.Check, Strict: p.Strict,
	})}
}

// Close ends the session. It and its slots may not be used afterwards.
func (s *Session) Close() {
	if s.inner != nil { // a closed one is reused, so closing it again would end another read
		s.inner.Close()
		s.inner = nil
	}
}

// Spent returns how much of the budget the session has used.
func (s *Session) Spent() time.Duration { return s.inner.Spent() }

// Unreachable reports whether the session has had to go on without its backend because that failed.
func (s *Session) Unreachable() bool { return s.inner.Outage() }

// Add makes slot the place of the record whose generation has the given key. tail ends the entry's key.
func (s *Session) Add(slot *Slot, record, tail string) {
	slot.record = s.inner.Add(tiers.Subject{Generation: record, Tail: tail})
}

// Hint has the next load of slot capture up front the tags that e has.
func (s *Session) Hint(slot *Slot, e *Entry) { s.inner.Hint(slot.record, &e.inner.Basis) }

// Key returns the key that an entry has now, or false if the backend cannot say.
func (s *Session) Key(ctx context.Context, slot *Slot) (string, bool) {
	return s.inner.Key(ctx, slot.record)
}

// Lookup reads the slots' entries, and sets their Finding.
func (s *Session) Lookup(ctx context.Context, slots []*Slot) {
	for i, found := range s.inner.Lookup(ctx, records(slots)) {
		slot := slots[i]
		slot.Finding, slot.Life, slot.basis = Finding(found.Finding), Life(found.Life), found.Basis
		slot.Absent, slot.Payload = found.Absent, found.Payload
	}
}

// Claim captures what the slots' loads will depend on, asks for their leases, and sets their Claim.
func (s *Session) Claim(ctx context.Context, slots []*Slot) {
	setClaims(slots, s.inner.Claim(ctx, records(slots)))
}

// Poll is Claim for slots that were Busy. Waiting on a lease does not use up the budget.
func (s *Session) Poll(ctx context.Context, slots []*Slot) {
	setClaims(slots, s.inner.Poll(ctx, records(slots)))
}

func setClaims(slots []*Slot, claims []tiers.Claim) {
	for i, claim := range claims {
		slots[i].Claim = Claim(claim)
	}
}

// A Lease stands for the leases that one load holds. A nil *Lease holds none.
type Lease struct{ fill *tiers.Fill }

// Yield lets other processes go on before the load has ended. With dontWait they all load at
// once; otherwise one of them takes over. It does not block, and any goroutine may call it.
func (l *Lease) Yield(dontWait bool) {
	if l != nil && l.fill != nil {
		l.fill.Yield(dontWait)
	}
}

// Begin marks the start of the slots' load. It renews their leases until Commit.
func (s *Session) Begin(slots []*Slot) *Lease {
	fill := s.inner.Begin(records(slots))
	for i, slot := range slots {
		slot.index = i
		slot.fill.Store(fill)
	}
	return &Lease{fill}
}

// Commit ends the load that Begin began for the same slots. It stores the results that may be, and gives up the leases.
func (s *Session) Commit(ctx context.Context, slots []*Slot, d *Deps) {
	if len(records(slots)) == 0 {
		return
	}
	results := make([]tiers.Result, len(slots))
	for i, slot := range slots {
		results[i] = slot.result()
	}
	for i, outcome := range slots[0].fill.Load().Commit(ctx, results, s.t.collector(d)) {
		slots[i].setOutcome(outcome)
	}
}

// Abandon gives up any leases of slots that will not be loaded.
func (s *Session) Abandon(ctx context.Context, slots []*Slot) { s.inner.Abandon(ctx, records(slots)) }

// Write invalidates the slot's record, and then commits the slot as if a load had given it.
// It returns the invalidation's error.
func (s *Session) Write(ctx context.Context, slot *Slot) error {
	slot.NoLease = true
	outcome, err := s.inner.Write(ctx, records([]*Slot{slot})[0], slot.result())
	if errors.Is(err, ErrClosed) {
		slot.Fate = Dropped
	}
	slot.setOutcome(outcome)
	return err
}

// A Verdict says whether an entry's generations still hold.
type Verdict uint8

// The verdicts.
const (
	Invalid Verdict = iota
	Valid
	// Unsure: nothing says that it was invalidated, but that could not be checked.
	Unsure
)

// Verify reads those generations of the entries that the session does not know, in one round trip.
func (s *Session) Verify(ctx context.Context, entries ...*Entry) {
	bases := make([]*generation.Basis, len(entries))
	for i, e := range entries {
		bases[i] = &e.inner.Basis
	}
	s.inner.Check(ctx, bases...)
}

// Verdict judges e by what the session knows. It sends nothing.
func (s *Session) Verdict(e *Entry) Verdict {
	return map[generation.Verdict]Verdict{generation.Valid: Valid, generation.Unconfirmed: Unsure}[s.inner.Judge(&e.inner.Basis)]
}

// Forget drops what the session knows of generations, so that it judges by newer knowledge.
func (s *Session) Forget() { s.inner.Forget() }
