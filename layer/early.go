package layer

import "slices"

// A record that has no generation has no valid entry and no lease either, so it will be loaded here.
// While most of an entity's lookups meet such records, a lookup makes the claim too: an early claim.
// It saves a round trip if the generation is indeed missing. If not, it has made a lease that is named
// for a value which nobody has, and that lapses unseen.

// mayClaimEarly reports whether the first lookup of r should make its claim too.
func (s *Session) mayClaimEarly(r *Record) bool {
	usual := r.subject.Treatment == Treatment{}
	return s.plan.Forecast.likelyMissing() && usual && !r.mayBeLocal && r.own.source == noAnswer
}

// readEarlyClaim reads what a lookup says of r's generation and, if it asked for that, its lease.
func (s *Session) readEarlyClaim(r *Record) {
	made := r.leaseOp != 0 && r.captured != 0 && r.own.value == r.captured
	if r.own.source == fromBackend {
		s.plan.Forecast.noteLookup(made || r.own.value == 0)
	}
	r.held = made && s.trip.result(r.leaseOp).OK
	r.claimedEarly = r.held
	if !r.held {
		r.lease = ""
	}
}

// isClaimed reports whether an early claim has captured all that r's load needs. An entry that the lookup
// found may have named further tags.
func (s *Session) isClaimed(r *Record) bool {
	return r.claimedEarly && !slices.ContainsFunc(r.hints, func(key string) bool { return s.view(key).value == 0 })
}
