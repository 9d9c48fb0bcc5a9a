package link

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/lamina/lamina/backend"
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

// A Budget is the time that one read may wait on the backend, over all its round trips (P7).
// The zero value is a whole budget.
type Budget struct {
	Spent    time.Duration // in round trips so far
	withheld time.Duration // for the loader, because the caller has a short deadline
	ended    bool          // the read goes on without the backend
	failed   bool          // that is because the backend failed, and not for want of time
}

// Ended reports whether the read has had to go on without the backend.
func (b *Budget) Ended() bool { return b.ended }

// Fail ends the budget because the backend has failed.
func (b *Budget) Fail() { b.ended, b.failed = true, true }

// RefundTo takes back what was spent since Spent had the given value.
func (b *Budget) RefundTo(spent time.Duration) { b.Spent = spent }

// NewBudget returns a budget of which so much is spent. Without a backend it has ended already.
func (l *Link) NewBudget(spent time.Duration) Budget {
	return Budget{Spent: spent, ended: l.cfg.Backend == nil}
}

// Outage reports whether the budget has ended, and the backend is to blame. A healthy backend that
// is too far away for a caller's deadline is no outage.
func (l *Link) Outage(b *Budget) bool {
	return b.ended && l.cfg.Backend != nil && (b.failed || !l.usable())
}

// Send runs one round trip of a read, and reports whether the backend answered it. If not, the
// budget has ended, and no later round trip is sent.
func (l *Link) Send(ctx context.Context, b *Budget, obs Observer, step Step, ops []backend.Op) bool {
	if b.ended {
		return false
	}
	if !l.usable() {
		b.Fail()
		return false
	}
	start := time.Now()
	left := l.cfg.Timeout - b.Spent - b.withheld
	if deadline, ok := ctx.Deadline(); ok {
		withheld := max(0, left-deadline.Sub(start)/2) // half of the caller's time is for the loader
		b.withheld, left = b.withheld+withheld, left-withheld
	}
	if b.ended = left <= 0; b.ended {
		return false
	}
	err := l.call(ctx, ops, left)
	took := time.Since(start)
	b.Spent, b.ended, b.failed = b.Spent+took, err != nil, err != nil && !l.usable()
	obs.BackendCall(ctx, step, start, took, err)
	return err == nil
}

// SendAside runs a round trip that no read waits for, and whose failure does no harm.
func (l *Link) SendAside(ops []backend.Op) {
	if l.breaker.state() != down && l.enter() {
		defer l.work.Done()
		_ = l.call(l.stopping, ops, l.cfg.Timeout)
	}
}

// call runs ops within limit, and tells the breaker how it went. It returns an error only if the
// backend was not reached.
func (l *Link) call(ctx context.Context, ops []backend.Op, limit time.Duration) error {
	bounded, cancel := l.withTimeout(ctx, limit)
	defer cancel()
	l.do(bounded, ops)
	for i := range ops {
		switch err := ops[i].Err; {
		case err == nil || errors.Is(err, backend.ErrWrongType):
		case errors.Is(err, backend.ErrRefused):
			l.logRefusal(ctx, err)
		case ctx.Err() != nil: // the caller left, which says nothing about the backend
			return err
		default:
			// Nor does running out of a budget that was cut short.
			if bounded.Err() == nil || limit >= l.cfg.Timeout/10*9 {
				l.breaker.suspect()
			}
			signal(l.breaker.probe)
			return err
		}
	}
	return nil
}

// do is the backend's Do, with a panic turned into the error of every operation.
func (l *Link) do(ctx context.Context, ops []backend.Op) {
	if err := l.guard(func() error { l.cfg.Backend.Do(ctx, ops); return nil }); err != nil {
		for i := range ops {
			ops[i].OK, ops[i].Err = false, err
		}
	}
}

func (l *Link) guard(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the backend panicked: %v", p)
			l.cfg.Logger.Error("cache: the backend panicked", "stack", string(debug.Stack()))
		}
	}()
	return f()
}

func (l *Link) logRefusal(ctx context.Context, err error) {
	now, quiet := l.mirror.Now(), l.breaker.quietUntil.Load()
	if int64(now) >= quiet && l.breaker.quietUntil.CompareAndSwap(quiet, int64(now+refusalLogInterval)) {
		l.cfg.Logger.WarnContext(ctx, "cache: the backend refused a command; further refusals are not logged for a minute", "error", err)
	}
}
