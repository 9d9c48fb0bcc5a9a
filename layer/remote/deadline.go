package remote

import (
	"context"
	"sync/atomic"
	"time"
)

// deadlineStep is the grain of shared deadlines.
const deadlineStep = 2 * time.Millisecond

// deadlines lets round trips that must end at about the same time share one timer. It serves
// contexts that cannot be cancelled, such as that of every load that runs apart from its caller.
type deadlines [64]atomic.Pointer[deadline]

type deadline struct {
	context.Context
	step int64
	stop context.CancelFunc // never needed: it ends by itself within one budget
}

// withTimeout is context.WithTimeout, but may end up to deadlineStep early.
func (l *Link) withTimeout(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	if ctx.Done() != nil || limit < 16*deadlineStep {
		return context.WithTimeout(ctx, limit)
	}
	step := int64((l.mirror.Now() + limit) / deadlineStep)
	place := &l.deadlines[step%int64(len(l.deadlines))]
	d := place.Load()
	if d == nil || d.step != step {
		d = &deadline{step: step}
		d.Context, d.stop = context.WithDeadline(context.Background(), l.mirror.Start().Add(time.Duration(step)*deadlineStep))
		place.Store(d)
	}
	return &withValues{d.Context, ctx}, func() {}
}

// withValues is a context with the values of another.
type withValues struct {
	context.Context
	values context.Context
}

func (c *withValues) Value(key any) any { return c.values.Value(key) }
