package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/layer/remote/failover"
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

// A Budget is the time that one read may wait on the backend, over all its round trips.
type Budget struct {
	Spent     time.Duration // in round trips so far
	withheld  time.Duration // for the loader, because the caller has a short deadline
	ended     bool          // the read goes on without the backend
	failed    bool          // that is because the backend failed, and not for want of time
	recovered uint64        // the state's count when the read began
	widened   uint64        // and the queue's
}

// Ended reports whether the read has had to go on without the backend.
func (b *Budget) Ended() bool { return b.ended }

// Fail ends the budget because the backend has failed.
func (b *Budget) Fail() { b.ended, b.failed = true, true }

// NewBudget returns a budget of which so much is spent. Without a backend it has ended already.
func (l *Link) NewBudget(spent time.Duration) Budget {
	return Budget{
		Spent: spent, ended: l.cfg.Backend == nil,
		recovered: l.breaker.state.Load().recovered, widened: l.queue.widened.Load(),
	}
}

// Outage reports whether the budget has ended, and the backend is to blame. A healthy backend that
// is too far away for a caller's deadline is no outage.
func (l *Link) Outage(b *Budget) bool {
	return b.ended && l.cfg.Backend != nil && (b.failed || l.obstacle(l.breaker.state.Load(), l.cfg.Service.All()) != none)
}

var errNoTime = errors.New("the read's time for the backend was used up")

// Send runs one round trip of a read, and reports whether the backend answered it. If not, the
// budget has ended, and no later round trip is sent.
func (l *Link) Send(ctx context.Context, b *Budget, obs Observer, step Step, ops []backend.Op) bool {
	if b.ended {
		return false
	}
	v := l.breaker.state.Load()
	if r := l.firstObstacle(v, ops); r != none {
		return l.skip(b, r)
	}
	// A recovery may make up for a node's lost deletes by deleting the service's generation, on
	// another node. A read that saw that generation before must not now see what the deletes had dropped.
	if b.recovered != v.recovered {
		return l.skip(b, failingOver)
	}
	// A replay does the same for the deletes that were folded into a wider one, which are never sent.
	if b.widened != l.queue.widened.Load() {
		return l.skip(b, queued)
	}
	start := time.Now()
	left := l.cfg.Timeout - b.Spent - b.withheld
	if deadline, ok := ctx.Deadline(); ok {
		withheld := max(0, left-deadline.Sub(start)/2) // half of the caller's time is for the loader
		b.withheld, left = b.withheld+withheld, left-withheld
	}
	if left <= 0 {
		l.log.lastFailure.Store(&errNoTime)
		return l.skip(b, timedOut)
	}
	err := l.callIdentified(ctx, v, ops, start, left)
	took := time.Since(start)
	b.Spent += took
	obs.BackendCall(ctx, step, start, took, err)
	if err == nil {
		l.noteRefusal(ops)
		return true
	}

	obstacle := l.firstObstacle(l.breaker.state.Load(), ops)
	switch {
	case ctx.Err() != nil: // the caller left
	case errors.Is(err, failover.ErrRecovering):
		return l.skip(b, cmp.Or(obstacle, failingOver))
	case !errors.Is(err, context.DeadlineExceeded):
		l.log.lastFailure.Store(new(err))
		l.skip(b, unreachable)
	default:
		if took < 2*l.cfg.Timeout { // much longer means that this process was paused
			l.log.lastFailure.Store(new(err))
		}
		l.skip(b, timedOut)
	}
	b.ended, b.failed = true, obstacle != none
	return false
}

// ErrSkipped is the error of an operation that SendPart left out.
var ErrSkipped = errors.New("the key's node is not in use")

// SendPart is Send for operations that do not depend on each other. If only some of them meet an
// obstacle, those fail with ErrSkipped, and the round trip goes ahead with the others.
func (l *Link) SendPart(ctx context.Context, b *Budget, obs Observer, step Step, ops []backend.Op) bool {
	v := l.breaker.state.Load()
	if b.ended || v.nodes == 1 || l.firstObstacle(v, ops) == none {
		return l.Send(ctx, b, obs, step, ops)
	}
	var part []backend.Op
	var places []int
	for i, op := range ops {
		if l.obstacle(v, op.Key) == none {
			part = append(part, op)
			places = append(places, i)
		}
	}
	if len(part) == 0 {
		return l.Send(ctx, b, obs, step, ops)
	}
	answered := l.Send(ctx, b, obs, step, part)
	for i := range ops {
		ops[i].Err = ErrSkipped
	}
	for i, place := range places {
		ops[place] = part[i]
	}
	return answered
}

// skip ends a budget for the given reason, and returns false.
func (l *Link) skip(b *Budget, r reason) bool {
	l.log.skipped[r].Add(1)
	b.ended, b.failed = true, r != timedOut
	return false
}

// noteRefusal counts a round trip in which the backend would not read a generation.
func (l *Link) noteRefusal(ops []backend.Op) {
	for i := range ops {
		if op := &ops[i]; op.Err != nil && op.Kind == backend.Watch && errors.Is(op.Err, backend.ErrRefused) {
			l.log.skipped[refused].Add(1)
			return
		}
	}
}

// callIdentified is call for a read. A new connection may lead to a primary that lacks recent deletes,
// so a heartbeat must have identified it before an answer from it counts. That includes a connection
// which the call itself makes.
func (l *Link) callIdentified(
	ctx context.Context, v *backendState, ops []backend.Op, start time.Time, limit time.Duration,
) error {
	deadline := start.Add(limit)
	check := func() error {
		if l.identified(v) {
			return nil
		}
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		blocked := func(v *backendState) bool { return l.firstObstacle(v, ops) != none }
		next, err := l.awaitIdentity(ctx, blocked)
		switch {
		case err != nil:
			return fmt.Errorf("checking a new connection: %w", err)
		case blocked(next) || next.failovers != v.failovers && v.epoch != unidentified:
			return cmp.Or(l.troubleOf(next, ops[0].Key).cause, failover.ErrRecovering)
		}
		v, limit = next, time.Until(deadline)
		return nil
	}
	if err := check(); err != nil {
		return err
	}
	if err := l.call(ctx, ops, limit); err != nil {
		return err
	}
	if err := l.checkRedirects(v, ops); err != nil {
		return err
	}
	return check()
}

// checkRedirects returns an error if one of ops was sent on to a node that may not be read.
func (l *Link) checkRedirects(v *backendState, ops []backend.Op) error {
	for i := range ops {
		switch node := ops[i].Node; {
		case node == "" || l.sharded == nil:
		case v.of(node).health != up:
			return v.of(node).cause
		case !slices.Contains(l.sharded.Nodes(), node): // no heartbeat has asked it who it is
			return failover.ErrRecovering
		}
	}
	return nil
}

// SendAside runs a round trip that no read waits for, and whose failure does no harm. It returns the
// operations that it has sent, in the memory of ops.
func (l *Link) SendAside(ops []backend.Op) (sent []backend.Op) {
	v := l.breaker.state.Load()
	ops = slices.DeleteFunc(ops, func(op backend.Op) bool { return l.troubleOf(v, op.Key).health == down })
	if len(ops) == 0 || !l.enter() {
		return nil
	}
	defer l.work.Done()
	_ = l.call(l.stopping, ops, l.cfg.Timeout)
	return ops
}

// DeleteOnArrival deletes keys that an abandoned round trip may yet make. A delete can overtake that one on
// another connection, so it tries again, for a second or so, until each key has been there to delete.
func (l *Link) DeleteOnArrival(keys []string) {
	for pause := time.Millisecond; ; pause *= 4 {
		ops := make([]backend.Op, len(keys))
		for i, key := range keys {
			ops[i] = backend.Op{Kind: backend.Delete, Key: key}
		}
		keys = nil
		for _, op := range l.SendAside(ops) {
			if !op.OK && op.Err == nil {
				keys = append(keys, op.Key)
			}
		}
		if len(keys) == 0 || pause > 2*time.Second {
			return
		}
		select {
		case <-time.After(pause):
		case <-l.stopping.Done():
			return
		}
	}
}
