package layer

import (
	"bytes"
	"context"
	"slices"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/layer/remote"
)

// A Claim is the outcome of asking for the right to load.
type Claim uint8

// The outcomes.
const (
	Granted Claim = iota // load now
	Busy                 // another process is loading: wait, and Poll
	Written              // an entry has been written since Lookup: look again

	// renamed: the record's generation is not the one that the lease was named for, so ask again.
	renamed
)

// Claim captures what the records' loads will rest on, and asks for their leases. That takes one
// round trip, and another if someone else makes a record's generation at the same moment. It takes
// none if Lookup has made the claims early.
// The session holds the leases that it gets until Abandon, or until Begin hands them to a Fill.
// The results are good until the next Claim.
func (s *Session) Claim(ctx context.Context, records []*Record) []Claim {
	s.readClock()
	return s.claim(ctx, records, s.claimRoom[:0], 3)
}

// Poll is Claim for records that were Busy. Waiting for a lease does not use up the budget.
func (s *Session) Poll(ctx context.Context, records []*Record) []Claim {
	spent := s.budget.Spent
	claims := s.Claim(ctx, records)
	s.budget.Spent = spent
	return claims
}

func (s *Session) claim(ctx context.Context, records []*Record, room []Claim, attempts int) []Claim {
	allTags := s.allTags()
	for _, r := range records {
		r.entryOp, r.leaseOp, r.holderOp = 0, 0, 0
		if !s.isClaimed(r) {
			s.request(r)
		}
		r.claimedEarly = false
	}
	spent := s.budget.Spent
	reached := s.send(ctx, remote.StepClaim)

	claims := append(room, make([]Claim, len(records))...)
	var again []*Record
	var maybeHeld []string
	for i, r := range records {
		if reached && r.key != "" {
			claims[i] = s.readClaim(r)
		} else if s.budget.Spent > spent && r.leaseOp != 0 && !r.waited {
			maybeHeld = append(maybeHeld, r.lease) // the request may have arrived, though its reply did not
		}
		r.captured, r.waited = r.own.value, claims[i] == Busy
		if claims[i] == renamed {
			again = append(again, r)
		}
	}
	s.t.giveUp(maybeHeld, false)
	if allTags.foreign {
		s.capture(allTags, serviceTTL)
		s.send(ctx, remote.StepGenerations)
	}
	if len(again) > 0 {
		retried := make([]Claim, len(again)) // after the last attempt, they load as they are
		if attempts > 1 {
			retried = s.claim(ctx, again, nil, attempts-1)
		}
		for i := range claims {
			if claims[i] == renamed {
				claims[i], retried = retried[0], retried[1:]
			}
		}
	}
	return claims
}

// allTags returns the view of gen:tags, which every load captures.
func (s *Session) allTags() *view {
	v := s.view(s.t.tagsKey)
	s.t.Mirror.Pin(v.state)
	return v
}

// request adds the operations that claim one record.
func (s *Session) request(r *Record) {
	if r.subject.NotAdmitted {
		r.key = ""
		return
	}
	for _, key := range slices.Concat(r.subject.Known, r.hints) {
		if v := s.view(key); r.key != "" { // without the backend, holding the state is all that can be done
			s.captureLatest(v)
		}
	}
	if r.key == "" {
		return
	}
	s.capture(s.allTags(), serviceTTL)
	existed := r.own.value != 0
	r.captured = r.own.value
	if !existed {
		r.captured = s.create(r.own, s.generationTTL(0, s.plan.Life))
	}
	if r.subject.NoLease {
		return
	}
	if existed && !r.own.state.LastsUntil(r.captured, s.now+s.plan.Life) {
		s.date(r.own)
	} else if existed && !s.mirrored(r.own.state, r.captured) {
		s.watch(r.own)
	}
	lease := s.t.service.Lease(r.key, r.captured)
	if r.held && r.lease == lease {
		return
	}
	r.lease, r.held = lease, false
	r.leaseOp = s.trip.add(backend.Op{Kind: backend.Add, Key: lease, Value: leaseHeld, TTL: leaseTTL})
	if existed { // under a new generation there can be neither a lease nor a valid entry
		r.holderOp = s.trip.add(backend.Op{Kind: backend.Get, Key: lease})
		r.entryOp = s.trip.add(backend.Op{Kind: backend.Get, Key: r.key})
	}
}

// readClaim reads the results of request.
func (s *Session) readClaim(r *Record) Claim {
	taken := false // the lease exists, and is not this session's
	if r.leaseOp != 0 {
		add := s.trip.result(r.leaseOp)
		r.held, taken = add.OK, !add.OK && add.Err == nil
	}
	if r.own.value != r.captured {
		// If it was waiting, that load has been invalidated, and so may the next one be.
		r.noWait = r.noWait || r.waited
		refused := r.own.value == 0 && !r.own.foreign && r.holderOp == 0 // the backend takes no writes
		if refused || r.subject.NoLease && r.own.value != 0 {
			return Granted
		}
		return renamed
	}
	if r.holderOp == 0 {
		if taken { // someone has read the new generation, and was quicker to the lease
			return renamed
		}
		return Granted
	}
	holder := s.trip.result(r.holderOp)
	entry := s.trip.result(r.entryOp)
	switch {
	case entry.OK && !bytes.Equal(entry.Value, r.seen):
		return Written
	case taken && !r.noWait && holder.Err == nil && (!holder.OK || bytes.Equal(holder.Value, leaseHeld)):
		return Busy
	}
	return Granted
}

// Abandon gives up any leases of records that will not be loaded.
func (s *Session) Abandon(ctx context.Context, records []*Record) {
	for _, r := range records {
		if r.held {
			s.trip.add(endLease(r.lease, false))
		}
	}
	s.sendLast(ctx, records)
}

// sendLast sends the round trip that ends the records' leases. If the session cannot, it gives them
// up in the background: the backend may be well, and other processes would wait for them to lapse.
func (s *Session) sendLast(ctx context.Context, records []*Record) bool {
	reached := s.send(ctx, remote.StepStore)
	var leases []string
	for _, r := range records {
		if r.held && !reached {
			leases = append(leases, r.lease)
		}
		r.lease, r.held = "", false
	}
	s.t.giveUp(leases, false)
	return reached
}
