package layer

import (
	"context"
	"errors"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/layer/generation"
	"github.com/lamina/lamina/layer/remote"
)

// A roundTrip holds the operations that are being put together, or the results of those last sent.
type roundTrip struct {
	ops   []backend.Op
	views []*view // that the operations read
	sent  bool

	opRoom   [6]backend.Op
	viewRoom [4]*view
}

// A position is that of an operation in a round trip, from 1. It is 0 for none.
type position int32

// init makes room for reading so many generations, each with an entry.
func (rt *roundTrip) init(generations int) {
	rt.ops, rt.views = rt.opRoom[:0], rt.viewRoom[:0]
	if generations > len(rt.opRoom) {
		rt.ops = make([]backend.Op, 0, 2*generations)
		rt.views = make([]*view, 0, generations)
	}
}

func (rt *roundTrip) add(op backend.Op) position {
	if rt.sent {
		rt.ops, rt.sent = rt.ops[:0], false
	}
	rt.ops = append(rt.ops, op)
	return position(len(rt.ops))
}

func (rt *roundTrip) pending() bool { return !rt.sent && len(rt.ops) > 0 }

func (rt *roundTrip) result(at position) *backend.Op { return &rt.ops[at-1] }

// read has the next round trip read v, with backend.Get or backend.Watch.
func (s *Session) read(v *view, kind backend.Kind) {
	if v.readOp == 0 {
		v.readOp = s.trip.add(backend.Op{Kind: kind, Key: v.state.Key()})
		s.trip.views = append(s.trip.views, v)
	}
}

// watch has the next round trip read v, and ask for a push when it changes.
func (s *Session) watch(v *view) { s.read(v, backend.Watch) }

// create has the next round trip make v if it is absent, and read it. It returns the value
// proposed, which is new for each attempt. Only the value read back counts as captured.
func (s *Session) create(v *view, ttl time.Duration) (proposed uint64) {
	var mark envelope.Mark
	if len(s.wide) > 1 && v == s.wide[1] {
		mark = s.plan.ScopeMark
	}
	return s.createMarked(v, ttl, mark)
}

// createMarked is create with a given mark.
func (s *Session) createMarked(v *view, ttl time.Duration, mark envelope.Mark) (proposed uint64) {
	if v.readOp != 0 {
		return 0
	}
	if v.foreign || v.unwanted {
		s.trip.add(backend.Op{Kind: backend.Delete, Key: v.state.Key()})
	}
	proposed, data := mark.NewGeneration()
	v.addOp = s.trip.add(backend.Op{Kind: backend.Add, Key: v.state.Key(), Value: data, TTL: ttl})
	s.watch(v)
	return proposed
}

// date has the next round trip read v, and when it expires.
func (s *Session) date(v *view) {
	s.watch(v)
	if v.dateOp == 0 {
		v.dateOp = s.trip.add(backend.Op{Kind: backend.Remaining, Key: v.state.Key()})
	}
}

// send runs the round trip that has been put together, if any. It reports whether the backend is still in use.
func (s *Session) send(ctx context.Context, step remote.Step) bool { return s.run(ctx, step, false) }

// sendPart is send for reads that do not depend on each other. If some are on a node that is
// down, the others go ahead, and the views of the former have no answer.
func (s *Session) sendPart(ctx context.Context, step remote.Step) bool { return s.run(ctx, step, true) }

func (s *Session) run(ctx context.Context, step remote.Step, part bool) bool {
	if rt := &s.trip; rt.pending() {
		// The tick comes first, before the link even asks whether the backend is usable.
		reading := generation.Reading{Tick: s.t.Mirror.Tick(), At: s.readClock()}
		if part {
			s.t.Link.SendPart(ctx, &s.budget, s.plan.Observer, step, rt.ops)
		} else {
			s.t.Link.Send(ctx, &s.budget, s.plan.Observer, step, rt.ops)
		}
		for _, v := range rt.views {
			if !s.budget.Ended() {
				s.receive(ctx, v, reading)
			}
			v.readOp, v.addOp, v.dateOp = 0, 0, 0
		}
		rt.sent, rt.views = true, rt.views[:0]
	}
	return !s.budget.Ended()
}

// receive takes what the last round trip said about v, and passes it on to the mirror.
func (s *Session) receive(ctx context.Context, v *view, r generation.Reading) {
	op := s.trip.result(v.readOp)
	wrongType := errors.Is(op.Err, backend.ErrWrongType)
	if op.Err != nil && !wrongType {
		v.value, v.source = 0, noAnswer
		if !errors.Is(op.Err, remote.ErrSkipped) {
			s.budget.Fail() // a backend that refuses reads is no better than none
		}
		return
	}
	r.Value = envelope.ParseGeneration(op.Value)
	r.Watched = r.Value != 0 && s.t.Link.Watched(ctx, op)
	s.t.Mirror.Confirm(v.state, r)
	s.seenUntil = min(s.seenUntil, r.At+s.t.Mirror.MaxStaleness())
	s.answeredFrom = min(s.answeredFrom, r.Tick)
	v.value = r.Value
	v.source = fromBackend
	v.foreign = r.Value == 0 && (op.OK || wrongType)
	switch {
	case r.Value == 0:
	case v.addOp != 0 && s.trip.result(v.addOp).OK:
		v.state.SetExpiry(v.value, r.At+s.trip.result(v.addOp).TTL)
	case v.dateOp != 0:
		v.state.SetExpiry(v.value, r.At+s.trip.result(v.dateOp).TTL)
		v.dated = true
	}
}
