package layer

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// A Plan describes the records that a Session reads: those of one entity, under one context.
type Plan struct {
	Wide      []string      // the keys of the service's, the entity's and each scope's generation
	Head      string        // entry keys, up to the digits of their generation
	Life      time.Duration // how long an entry is usually kept
	LoadTime  time.Duration // how long a load may take
	Records   int           // about how many there will be
	Codec     envelope.Codec
	ScopeMark envelope.Mark // for the entity's generation
	Observer  remote.Observer
	Forecast  *Forecast // the entity's, if a miss will be loaded at once; otherwise nil
	LocalOnly bool      // the backend has their generations, but no entries and no leases

	Spent            time.Duration // of the budget, by the same read's earlier sessions
	UnderAlwaysCheck bool          // the entity or a load around the read has it: the mirror's word is not enough
	AlwaysCheck      bool          // the entity has it, and so its results carry it
}

// A Session is one read's dealings with the backend. It is for one goroutine at a time.
type Session struct {
	t         *Tiers
	plan      Plan
	budget    remote.Budget
	trip      roundTrip
	now       time.Duration // the mirror's clock, as read for the latest step or round trip
	seenUntil time.Duration // when the oldest value in its views becomes older than MaxStaleness

	answeredFrom generation.Tick // from before the oldest value in its views

	views []*view
	wide  []*view          // the first of views
	index map[string]*view // of views, once there are many
	spare []view           // for the next views

	expanded []*envelope.Buffer // that hold the payloads which Lookup has found

	// Room for a read of one record.
	viewRoom    [6]*view
	spareRoom   [5]view
	first       Record
	foundRoom   [1]Found
	claimRoom   [1]Claim
	outcomeRoom [1]Outcome
}

// A view is what a session knows of one generation. The session holds its state.
type view struct {
	state  *generation.State
	value  uint64 // 0 if there is no answer, or the key is missing or foreign
	source viewSource

	foreign  bool // the key holds something that lamina did not write
	unwanted bool // it is to be deleted before it is made
	dated    bool // the backend has told this session when the key expires

	heldAtStart bool   // the session held the state when the load began
	startValue  uint64 // value at that moment

	readOp, addOp, dateOp position // in the round trip under way
}

type viewSource uint8

const (
	noAnswer viewSource = iota
	fromMirror
	fromBackend
)

// sessions recycles sessions, which are large. Only the goroutine that has a session ever reads it or its records.
var sessions = sync.Pool{New: func() any { return new(Session) }}

// Open starts a session. End it with Close.
func (t *Tiers) Open(plan Plan) *Session {
	s := sessions.Get().(*Session)
	s.t = t
	s.plan = plan
	s.plan.Life = max(plan.Life, plan.Forecast.likelyLife())
	s.budget = t.Link.NewBudget(plan.Spent)
	s.seenUntil = generation.Forever
	s.answeredFrom = generation.LastTick
	if !t.Link.HasBackend() {
		s.plan.UnderAlwaysCheck, s.plan.AlwaysCheck = false, false // the mirror is all there is
	}
	s.readClock()
	s.views, s.spare = s.viewRoom[:0], s.spareRoom[:]
	n := len(plan.Wide) + plan.Records
	s.trip.init(n)
	if n > len(s.spare) {
		s.spare = make([]view, n+2)
		s.views = slices.Grow(s.views, n+2)
	}
	for _, key := range plan.Wide {
		t.Mirror.Pin(s.view(key).state)
	}
	s.wide = slices.Clip(s.views)
	return s
}

// Close lets go of the session's states. It, its records and all that it has returned may not be used afterwards.
func (s *Session) Close() {
	for _, v := range s.views {
		s.t.Mirror.Release(v.state)
	}
	for _, b := range s.expanded {
		b.Free()
	}
	*s = Session{}
	sessions.Put(s)
}

// readClock sets now and returns it, unless there is no backend, and so no use for it.
func (s *Session) readClock() time.Duration {
	if s.t.Link.HasBackend() {
		s.now = s.t.Mirror.Now()
	}
	return s.now
}

// Spent returns how much of the budget this session has used.
func (s *Session) Spent() time.Duration { return s.budget.Spent - s.plan.Spent }

// Outage reports whether the session has had to go on without the backend because that failed, or a watcher
// cannot see its database.
func (s *Session) Outage() bool { return s.t.Link.Outage(&s.budget) || s.t.Mirror.Blind() }

// OutageCovers is Outage, but counts only a watcher whose database b depends on.
func (s *Session) OutageCovers(b *generation.Basis) bool {
	return s.t.Link.Outage(&s.budget) || s.t.Mirror.BlindTo(b)
}

// view returns the session's view of the generation at key.
func (s *Session) view(key string) *view {
	if s.index != nil {
		if v := s.index[key]; v != nil {
			return v
		}
	} else {
		for _, v := range s.views {
			if v.state.Key() == key {
				return v
			}
		}
	}
	if len(s.spare) == 0 {
		s.spare = make([]view, len(s.views))
	}
	v := &s.spare[0]
	s.spare = s.spare[1:]
	s.views = append(s.views, v)
	v.state = s.t.Mirror.Hold(key)
	if s.index == nil && len(s.views) > 16 {
		s.index = make(map[string]*view, cap(s.views))
	}
	for i := len(s.index); s.index != nil && i < len(s.views); i++ {
		s.index[s.views[i].state.Key()] = s.views[i]
	}
	return v
}

// known reports whether the session has an answer for v. It takes the mirror's, if it may.
func (s *Session) known(v *view) bool {
	if v.source == noAnswer && !s.plan.UnderAlwaysCheck {
		tick := s.t.Mirror.Tick()
		if value, until := s.t.Mirror.Trusted(v.state); s.now < until {
			s.t.Mirror.NoteUse(v.state)
			v.value = value
			v.source = fromMirror
			s.seenUntil = min(s.seenUntil, until)
			s.answeredFrom = min(s.answeredFrom, tick)
		}
	}
	return v.source == fromBackend || v.source == fromMirror && !s.plan.UnderAlwaysCheck
}

// mirrored reports whether the mirror vouches for the generation having that value.
func (s *Session) mirrored(state *generation.State, value uint64) bool {
	current, until := s.t.Mirror.Trusted(state)
	return current == value && s.now < until
}

// answer returns the session's value of a generation, and whether it has one.
func (s *Session) answer(state *generation.State) (uint64, bool) {
	v := s.view(state.Key())
	known := s.known(v)
	return v.value, known
}

// WorthChecking reports whether a Recheck is likely to find b valid. After a push for the record's own generation or
// for a tag it is not, since that nearly always means an invalidation. A Lookup reads those generations anyway.
func (s *Session) WorthChecking(b *generation.Basis) bool {
	if b.Proof != generation.ByValue {
		return false
	}
	for i, d := range b.Dependencies {
		if d.State.Value() == 0 && (i == 0 || s.t.service.IsTag(d.State.Key())) {
			return false
		}
	}
	return !s.t.Mirror.KnownInvalid(b)
}

// Recheck reads those generations of the bases that the session does not know, in one round trip.
func (s *Session) Recheck(ctx context.Context, bases ...*generation.Basis) {
	s.readClock()
	s.t.wakeWatchers(ctx)
	for _, b := range bases {
		s.readUnknown(b)
	}
	s.sendPart(ctx, remote.StepGenerations)
}

// readUnknown has the next round trip read what the session needs to judge b.
func (s *Session) readUnknown(b *generation.Basis) {
	if b.Proof != generation.ByValue {
		return
	}
	s.plan.UnderAlwaysCheck = s.plan.UnderAlwaysCheck || b.AlwaysCheck
	for _, d := range b.Dependencies {
		if v := s.view(d.State.Key()); !s.known(v) {
			s.watch(v)
		}
	}
}

// Judge asks the mirror about b, with what the session has learned. It sends nothing.
func (s *Session) Judge(b *generation.Basis) generation.Verdict {
	s.plan.UnderAlwaysCheck = s.plan.UnderAlwaysCheck || b.AlwaysCheck && b.Proof == generation.ByValue
	reader := &generation.Reader{
		Answer: s.answer, AnsweredFrom: s.answeredFrom,
		AlwaysCheck: s.plan.UnderAlwaysCheck, CutOff: s.budget.Ended(),
	}
	s.now = s.t.Mirror.Now()
	verdict, _ := s.t.Mirror.Judge(b, s.now, reader)
	return verdict
}

// Forget drops the session's answers, so that it judges by newer ones. What a claim captured stays.
func (s *Session) Forget() {
	s.readClock()
	s.answeredFrom = generation.LastTick
	for _, v := range s.views {
		v.value, v.source = 0, noAnswer
	}
}
