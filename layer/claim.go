package layer

import (
	"bytes"
	"context"

	"github.com/lamina/lamina/backend"
)

// A Claim is the outcome of asking for the right to load.
type Claim uint8

// The outcomes.
const (
	Granted Claim = iota // load now
	Busy                 // another process is loading: wait, and claim again
	Changed              // the entry has been written since Lookup: look again
)

// Claim captures what the slots' loads will rest on, and asks for their leases. That takes one
// round trip, and another if someone else makes a record's generation at the same moment.
func (s *Session) Claim(ctx context.Context, slots []*Slot) {
	for attempt := 0; len(slots) > 0; attempt++ {
		slots = s.claim(ctx, slots, attempt == 2)
	}
}

// Poll is Claim for slots that were Busy. Waiting on a lease does not use up the budget.
func (s *Session) Poll(ctx context.Context, slots []*Slot) {
	left, spent := s.left, s.spent
	s.Claim(ctx, slots)
	s.left, s.spent = left, spent
}

// claim returns the slots whose generation was not what their lease was named for.
func (s *Session) claim(ctx context.Context, slots []*Slot, last bool) (again []*Slot) {
	tags := s.view(s.t.tagsKey)
	s.t.counters.keep(tags.counter)
	for _, slot := range slots {
		if slot.Claim, slot.op = Granted, [3]int32{}; slot.Quiet {
			slot.key = "" // nothing is captured, claimed or written for it
			continue
		}
		for _, key := range slot.hints {
			if v := s.view(key); slot.key != "" {
				s.acquire(v, groupTTL)
			}
		}
		if slot.key != "" {
			s.acquire(tags, serviceTTL)
			s.request(slot)
		}
	}
	spent := s.spent
	reached := s.send(ctx, StepClaim)
	var maybeHeld []string
	for _, slot := range slots {
		if !reached && s.spent > spent && slot.op[0] != 0 && !slot.busy {
			maybeHeld = append(maybeHeld, slot.lease) // the request may have landed, though its reply did not
		}
		if reached && slot.key != "" && !s.settle(slot) && !last {
			again = append(again, slot)
		}
		slot.captured, slot.busy = slot.record.value, slot.Claim == Busy
	}
	s.t.renew(maybeHeld).Yield(false)
	if tags.state == foreign {
		s.acquire(tags, serviceTTL)
		s.send(ctx, StepGenerations)
	}
	return again
}

// request adds the operations that claim one slot.
func (s *Session) request(slot *Slot) {
	record := slot.record
	existed := record.value != 0
	if slot.captured = record.value; !existed {
		slot.captured = s.create(record, s.generationTTL(0, s.plan.Life))
	}
	if slot.NoLease {
		return
	}
	if existed && !record.counter.outlasts(record.value, s.t.Now()+s.plan.Life) {
		s.date(record)
	} else if existed && !s.current(record) {
		s.read(record, backend.Watch)
	}
	key := s.t.cfg.Service.Lease(slot.key, slot.captured)
	if slot.held && slot.lease == key {
		return
	}
	slot.lease, slot.held = key, false
	slot.op[0] = s.add(backend.Op{Kind: backend.Add, Key: key, Value: leaseHeld, TTL: leaseTTL})
	if existed { // under a new generation there can be neither a mark nor a valid entry
		slot.op[1] = s.add(backend.Op{Kind: backend.Get, Key: key})
		slot.op[2] = s.add(backend.Op{Kind: backend.Get, Key: slot.key})
	}
}

// current reports whether the process still vouches for the value that the session has for v.
func (s *Session) current(v *view) bool {
	value, tr := s.t.trustOf(v.counter)
	return value == v.value && s.t.Now() < s.t.until(tr)
}

// settle reads the results of request, and reports whether they stand.
func (s *Session) settle(slot *Slot) bool {
	if slot.op[0] != 0 {
		slot.held = s.result(slot.op[0]).OK
	}
	if slot.record.value != slot.captured {
		// The load that it waited for has been invalidated, and so may the next one be (P11).
		slot.NoWait = slot.NoWait || slot.busy
		if slot.record.state == missing && slot.op[1] == 0 {
			return true // the backend refuses writes
		}
		return slot.NoLease && slot.record.value != 0
	}
	if slot.op[1] == 0 { // someone may have read the new generation, and been quicker to the lease
		return slot.op[0] == 0 || slot.held || s.result(slot.op[0]).Err != nil
	}
	add, lease, entry := s.result(slot.op[0]), s.result(slot.op[1]), s.result(slot.op[2])
	switch {
	case entry.OK && !bytes.Equal(entry.Value, slot.seen):
		slot.Claim = Changed
	case !slot.NoWait && !slot.held && add.Err == nil && lease.Err == nil && (!lease.OK || bytes.Equal(lease.Value, leaseHeld)):
		slot.Claim = Busy
	}
	return true
}

// A progress is what others may know of a load that is running.
type progress struct {
	began uint64
	wide  []*view
}

// Begin marks the start of the slots' load: what the session knows now is captured. It renews
// their leases until Commit.
func (s *Session) Begin(slots []*Slot) *Lease {
	for _, v := range s.views {
		v.before, v.early = true, v.value
	}
	p := &progress{began: s.t.counters.clock.Load(), wide: s.wide}
	sure := forever
	if s.t.cfg.Backend != nil {
		sure = s.t.Now() + s.t.cfg.MaxStaleness // an outage entry ages from here (ordering 9)
	}
	var leases []string
	for _, slot := range slots {
		slot.began, slot.sure = p.began, sure
		slot.loading.Store(p)
		if slot.held {
			leases = append(leases, slot.lease)
		}
	}
	s.lease = s.t.renew(leases)
	return s.lease
}

// Overtaken reports whether the slot's load is running, and has probably been invalidated since
// it began. Any goroutine may call it.
func (slot *Slot) Overtaken() bool {
	p := slot.loading.Load()
	if p == nil {
		return false
	}
	for _, v := range p.wide {
		if v.counter.changed.Load() > p.began {
			return true
		}
	}
	return slot.record.counter.changed.Load() > p.began
}
