package layer

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
)

// A Step names the purpose of a round trip.
type Step string

// The steps.
const (
	StepGenerations Step = "generations"
	StepLookup      Step = "lookup"
	StepClaim       Step = "claim"
	StepStore       Step = "store"
	StepInvalidate  Step = "invalidate"
)

// An Observer is told of each round trip when it has ended.
type Observer interface {
	BackendCall(ctx context.Context, step Step, start time.Time, took time.Duration, err error)
}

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
	t      *Tiers
	plan   Plan
	left   time.Duration // of the budget
	spent  time.Duration
	down   bool
	failed bool          // down because of the backend, and not for want of time
	sure   time.Duration // when the oldest generation that it saw becomes older than MaxStaleness

	views []*view
	index map[string]*view // of views, once there are many
	spare []view
	wide  []*view

	ops    []backend.Op // the round trip being put together, or the last one's results
	asked  []*view      // the views that it reads
	sent   bool
	lease  *Lease
	viewsA [6]*view
	askedA [4]*view
	opsA   [6]backend.Op
	spareA [5]view
}

// A view is what a session knows of one generation. The session holds its counter.
type view struct {
	counter *counter
	value   uint64 // 0 unless state is cached or present
	early   uint64 // value, when the load began
	state   viewState
	before  bool // the counter was held when the load began
	dated   bool // the backend has told this session when it expires

	// Positions in Session.ops, plus one, of the operations that are under way.
	readOp, addOp, dateOp int32
}

type viewState uint8

const (
	unknown viewState = iota
	cached            // from the counter
	present           // from the backend, as are the next two
	missing
	foreign // the key holds something that lamina did not write
)

var sessions = sync.Pool{New: func() any { return new(Session) }}

// Open starts a session. End it with Close.
func (t *Tiers) Open(plan Plan) *Session {
	s, _ := sessions.Get().(*Session)
	*s = Session{t: t, plan: plan, left: t.cfg.Timeout - plan.Spent, sure: forever, down: t.cfg.Backend == nil}
	if t.cfg.Backend == nil {
		s.plan.Check, s.plan.Strict = false, false // local counters are exact
	}
	s.views, s.asked, s.spare, s.ops = s.viewsA[:0], s.askedA[:0], s.spareA[:], s.opsA[:0]
	s.reserve(len(plan.Wide) + plan.Records)
	for _, key := range plan.Wide {
		t.counters.keep(s.view(key).counter)
	}
	s.wide = s.views[:len(plan.Wide):len(plan.Wide)]
	return s
}

// Close lets go of the session's counters. It and its slots may not be used afterwards.
func (s *Session) Close() {
	for _, v := range s.views {
		s.t.counters.release(v.counter)
	}
	*s = Session{}
	sessions.Put(s)
}

// Spent returns how much of the budget the session has used.
func (s *Session) Spent() time.Duration { return s.spent }

// Unreachable reports whether the session has had to go on without its backend because that failed.
// Running out of time under a short deadline does not count.
func (s *Session) Unreachable() bool {
	return s.down && s.t.cfg.Backend != nil && (s.failed || !s.t.usable())
}

// reserve makes room for n more records.
func (s *Session) reserve(n int) {
	if n > len(s.spare) {
		s.spare, s.views = make([]view, n+2), slices.Grow(s.views, n+2)
		s.ops, s.asked = slices.Grow(s.ops, 2*n), slices.Grow(s.asked, n)
	}
}

func (s *Session) view(key string) *view {
	if s.index != nil {
		if v := s.index[key]; v != nil {
			return v
		}
	} else {
		for _, v := range s.views {
			if v.counter.key == key {
				return v
			}
		}
	}
	if len(s.spare) == 0 {
		s.spare = make([]view, len(s.views))
	}
	v := &s.spare[0]
	s.spare = s.spare[1:]
	v.counter = s.t.counters.hold(key)
	s.views = append(s.views, v)
	if s.index != nil {
		s.index[key] = v
	} else if len(s.views) > 16 {
		s.index = make(map[string]*view, cap(s.views))
		for _, v := range s.views {
			s.index[v.counter.key] = v
		}
	}
	return v
}

// known reports whether the session has an answer for v, taking the counter's if it may.
func (s *Session) known(v *view) bool {
	if s.plan.Check {
		return v.state > cached
	}
	if v.state == unknown {
		value, tr := s.t.trustOf(v.counter)
		if until := s.t.until(tr); value != 0 && s.t.Now() < until {
			v.value, v.state, s.sure = value, cached, min(s.sure, until)
		}
	}
	return v.state != unknown
}

// add puts an operation in the next round trip, and returns its position plus one.
func (s *Session) add(op backend.Op) int32 {
	if s.sent {
		s.ops, s.sent = s.ops[:0], false
	}
	s.ops = append(s.ops, op)
	return int32(len(s.ops))
}

func (s *Session) result(position int32) *backend.Op { return &s.ops[position-1] }

// read has the next round trip read v, with backend.Get or backend.Watch.
func (s *Session) read(v *view, kind backend.Kind) {
	if v.readOp == 0 {
		v.readOp = s.add(backend.Op{Kind: kind, Key: v.counter.key})
		s.asked = append(s.asked, v)
	}
}

// create has the next round trip read v, after making it if it is absent. It returns the value
// proposed, which is new for each attempt. Only the value read back counts as captured (ordering 1).
func (s *Session) create(v *view, ttl time.Duration) (proposed uint64) {
	if v.readOp != 0 {
		return 0
	}
	if v.state == foreign {
		s.add(backend.Op{Kind: backend.Delete, Key: v.counter.key})
	}
	proposed, data := envelope.NewGeneration()
	v.addOp = s.add(backend.Op{Kind: backend.Add, Key: v.counter.key, Value: data, TTL: ttl})
	s.read(v, backend.Watch)
	return proposed
}

// date has the next round trip read v and when it expires.
func (s *Session) date(v *view) {
	if s.read(v, backend.Watch); v.dateOp == 0 {
		v.dateOp = s.add(backend.Op{Kind: backend.Remaining, Key: v.counter.key})
	}
}

// send runs the round trip that has been put together, if any, and reports whether the backend was reached.
func (s *Session) send(ctx context.Context, step Step) bool {
	if s.sent || len(s.ops) == 0 {
		return !s.down
	}
	s.sent = true
	t := s.t
	// The tick comes first, before even asking whether the backend is usable (ordering 2).
	r := reading{noted: t.counters.clock.Load(), at: t.Now()}
	if deadline, ok := ctx.Deadline(); ok {
		s.left = min(s.left, time.Until(deadline)/2) // leave the loader its turn
	}
	s.failed = s.failed || !t.usable()
	if s.down = s.down || s.left <= 0 || s.failed; !s.down {
		err := t.call(ctx, s.ops, s.left)
		s.failed = err != nil && !t.usable()
		took := t.Now() - r.at
		s.left, s.spent = s.left-took, s.spent+took
		s.down = err != nil
		s.plan.Observer.BackendCall(ctx, step, t.start.Add(r.at), took, err)
	}
	for _, v := range s.asked {
		if !s.down {
			s.absorb(ctx, v, r)
		}
		v.readOp, v.addOp, v.dateOp = 0, 0, 0
	}
	s.asked = s.asked[:0]
	return !s.down
}

// absorb takes what the last round trip said about v.
func (s *Session) absorb(ctx context.Context, v *view, r reading) {
	op := s.result(v.readOp)
	wrongType := errors.Is(op.Err, backend.ErrWrongType)
	if op.Err != nil && !wrongType {
		v.value, v.state, s.down, s.failed = 0, unknown, true, true // a backend that refuses reads is no better than none
		return
	}
	r.value, r.watched = envelope.ParseGeneration(op.Value), op.Watched && s.t.listening.Load()
	s.t.confirm(v.counter, r)
	s.sure = min(s.sure, r.at+s.t.cfg.MaxStaleness)
	switch v.value = r.value; {
	case r.value != 0:
		v.state = present
	case op.OK || wrongType:
		v.state = foreign
		return
	default:
		v.state = missing
		return
	}
	if v.addOp != 0 && s.result(v.addOp).OK {
		v.counter.setExpiry(v.value, r.at+s.result(v.addOp).TTL)
	} else if v.dateOp != 0 {
		v.counter.setExpiry(v.value, r.at+s.result(v.dateOp).TTL)
		v.dated = true
	}
	if op.Kind == backend.Watch && !r.watched {
		s.t.unwatched.Store(true)
		s.t.noPush.Do(func() {
			s.t.cfg.Logger.WarnContext(ctx, "cache: the backend cannot push invalidations; "+
				"other instances see one within MaxStaleness", "max_staleness", s.t.cfg.MaxStaleness)
		})
	}
}
