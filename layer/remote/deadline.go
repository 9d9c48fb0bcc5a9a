package remote

import (
	"cmp"
	"context"
	"sync"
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

// deadlineAt returns a context that ends at the given time on the mirror's clock, or up to deadlineStep before.
func (l *Link) deadlineAt(at time.Duration) context.Context {
	step := int64(at / deadlineStep)
	place := &l.deadlines[step%int64(len(l.deadlines))]
	d := place.Load()
	if d == nil || d.step != step {
		d = &deadline{step: step}
		end := l.mirror.Start().Add(time.Duration(step) * deadlineStep)
		d.Context, d.stop = context.WithDeadline(context.Background(), end)
		place.Store(d)
	}
	return d.Context
}

// A tripContext has its caller's values, and ends with its caller or at a deadline. Joining the two into one
// Done channel costs a tenth of a read from Redis, so that is left until a backend asks for it.
type tripContext struct {
	caller, deadline context.Context

	mu     sync.Mutex // guards what follows
	joined context.Context
	cancel context.CancelFunc
}

// Either returns the two contexts, for a backend that can wait for both.
func (c *tripContext) Either() (_, _ context.Context) { return c.caller, c.deadline }

func (c *tripContext) Deadline() (time.Time, bool) {
	own, _ := c.deadline.Deadline()
	if callers, ok := c.caller.Deadline(); ok && callers.Before(own) {
		return callers, true
	}
	return own, true
}

func (c *tripContext) Done() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.joined != nil:
	case c.caller.Done() == nil:
		c.joined = c.deadline
	default:
		end, _ := c.deadline.Deadline()
		c.joined, c.cancel = context.WithDeadline(c.caller, end)
	}
	return c.joined.Done()
}

// ending returns the context whose end Done reports, or the deadline if Done has not been called.
func (c *tripContext) ending() context.Context {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.joined, c.deadline)
}

func (c *tripContext) Err() error { return cmp.Or(c.caller.Err(), c.deadline.Err(), c.ending().Err()) }

// Value asks the context behind Done first, so that package context finds that, and needs no goroutine to follow it.
func (c *tripContext) Value(key any) any {
	if value := c.ending().Value(key); value != nil {
		return value
	}
	return c.caller.Value(key)
}

// release frees what Done has set up.
func (c *tripContext) release() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cancel != nil {
		c.cancel()
	}
}
