package layer

import (
	"context"
	"sync/atomic"
	"time"
)

// deadlineStep is the grain of shared deadlines.
const deadlineStep = 2 * time.Millisecond

// deadlines lets round trips that must end at about the same time share one timer.
type deadlines [64]atomic.Pointer[deadline]

type deadline struct {
	context.Context
	step int64
	stop context.CancelFunc // never needed: it ends by itself within one budget
}

// bound returns a context that has the values of ctx, and ends with it or within limit.
func (t *Tiers) bound(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if ctx.Done() != nil || limit < 16*deadlineStep {
		return context.WithTimeout(ctx, limit)
	}
	step := int64((t.Now() + limit) / deadlineStep)
	slot := &t.deadlines[step%int64(len(t.deadlines))]
	d := slot.Load()
	if d == nil || d.step != step {
		d = &deadline{step: step}
		d.Context, d.stop = context.WithDeadline(context.Background(), t.start.Add(time.Duration(step)*deadlineStep))
		slot.Store(d)
	}
	return &valued{d.Context, ctx}, func() {}
}

// valued is a context with the values of another.
type valued struct {
	context.Context
	values context.Context
}

func (v *valued) Value(key any) any { return v.values.Value(key) }
