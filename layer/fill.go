package layer

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// A Fill is a running load of some of a session's records. It owns their leases, and renews them until Commit.
type Fill struct {
	t         *Tiers
	s         *Session
	records   []*Record
	began     generation.Tick
	seenUntil time.Duration
	leases    []string
	states    []*generation.State // the wide ones, and then each record's; for Overtaken, which may not read the session

	// Room for a fill of one record.
	leaseRoom [1]string
	stateRoom [4]*generation.State
}

// Begin marks the start of the records' load. What the session knows now counts as captured before it.
func (s *Session) Begin(records []*Record) *Fill {
	for _, v := range s.views {
		v.heldAtStart, v.startValue = true, v.value
	}
	f := &Fill{t: s.t, s: s, records: records, began: s.t.Mirror.Tick(), seenUntil: generation.Forever}
	if s.t.Link.HasBackend() {
		f.seenUntil = s.readClock() + s.t.Mirror.MaxStaleness() // a result proved by ticks ages from here
	}
	f.states, f.leases = f.stateRoom[:0], f.leaseRoom[:0]
	for _, v := range s.wide {
		f.states = append(f.states, v.state)
	}
	for _, r := range records {
		f.states = append(f.states, r.own.state)
		if r.held {
			f.leases = append(f.leases, r.lease)
		}
	}
	if len(f.leases) > 0 {
		s.t.renewer.start(f)
	}
	return f
}

// Yield gives up the leases before the load has ended. With dontWait, other processes all load at
// once; otherwise one of them takes over. It does not block, and any goroutine may call it.
func (f *Fill) Yield(dontWait bool) {
	if f.t.renewer.stop(f) {
		f.t.giveUp(f.leases, dontWait)
	}
}

// Overtaken reports whether the fill's i-th record has probably been invalidated since the load
// began. Any goroutine may call it.
func (f *Fill) Overtaken(i int) bool {
	wide := len(f.states) - len(f.records)
	changed := func(s *generation.State) bool { return s.ChangedSince(f.began) }
	return changed(f.states[wide+i]) || slices.ContainsFunc(f.states[:wide], changed)
}

// Write invalidates the record, and then commits result as if a load had given it. It returns the
// invalidation's error. r must have been added with NoLease.
//
// Two loads under one generation are as good as each other, but two written values are not: each would stay in
// the local tiers, and the results, that had it. So no two writes share a generation, or without a backend, a tick.
func (s *Session) Write(ctx context.Context, r *Record, result Result) (Outcome, error) {
	records := []*Record{r}
	// The wide generations are captured first, so that dropping a scope meanwhile covers this value too.
	if s.captureWide(ctx) {
		wide, _ := s.wideValues(nil)
		s.setKeys(records, wide)
	}
	before := s.t.Mirror.Tick()
	_, err := s.t.Link.Invalidate(ctx, s.plan.Observer, []string{r.subject.Generation})
	if errors.Is(err, remote.ErrClosed) {
		return Outcome{}, err
	}
	result.Abandoned = !s.claimAlone(ctx, r) // a later write has taken its place
	fill := s.Begin(records)
	if r.captured == 0 {
		fill.began = s.t.Mirror.Renew(r.own.state)
	}
	nothing := s.t.Mirror.NewCollector(nil)
	if slices.ContainsFunc(s.wide, func(v *view) bool { return v.state.ChangedSince(before) }) {
		nothing.DoubtTicks() // they vouch only for the time since Begin, which is too late for the wide generations
	}
	return fill.Commit(ctx, []Result{result}, &nothing)[0], err
}

// claimAlone is Claim under a generation that this session makes. If a load has made one since the invalidation,
// it deletes that too. It reports false if that happens twice, or if another write has made one: that write's
// entry may still be on its way, and would replace this one's.
func (s *Session) claimAlone(ctx context.Context, r *Record) bool {
	for range 2 {
		var proposed uint64
		if r.key != "" {
			proposed = s.createMarked(r.own, s.generationTTL(0, s.plan.Life), envelope.BySet)
		}
		s.Claim(ctx, []*Record{r})
		if r.captured == 0 || r.captured == proposed {
			return true
		}
		if envelope.MarkOf(r.captured) == envelope.BySet {
			return false
		}
		r.own.unwanted = true
	}
	return false
}

// NotStoredSoFar returns what is known at the start of the load to keep the result for r out of the backend, or 0.
func (f *Fill) NotStoredSoFar(r *Record) metrics.Reason {
	return decide(&facts{
		notAdmitted: r.subject.NotAdmitted, embedded: !f.s.t.Link.HasBackend(),
		captured: r.key != "" && r.captured != 0, reachable: !f.s.budget.Ended(),
	}).NotStored
}
