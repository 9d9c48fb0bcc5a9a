package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/lamina/lamina/backend"
)

// answered reports whether an operation with this outcome reached a server.
func answered(err error) bool {
	return err == nil || errors.Is(err, backend.ErrWrongType) || errors.Is(err, backend.ErrRefused)
}

// call runs ops within limit, and tells the breaker how it went. It returns an error only if a
// node was not reached.
func (l *Link) call(ctx context.Context, ops []backend.Op, limit time.Duration) (failure error) {
	bounded := &tripContext{caller: ctx}
	defer bounded.release()
	if limit < 16*deadlineStep { // too short to be cut by a step
		exact, cancel := context.WithTimeout(context.Background(), limit)
		defer cancel()
		bounded.deadline = exact
	} else {
		bounded.deadline = l.deadlineAt(l.mirror.Now() + limit)
	}
	answers := l.breaker.answers.Load()
	l.do(bounded, ops)
	late := bounded.Err() != nil
	// Running out of time says little if the time was cut short, or if other calls were answered
	// meanwhile, as when one value is large. The heartbeat then decides.
	blame := !late || limit >= l.cfg.Timeout/10*9 && answers == l.breaker.answers.Load()
	for i := range ops {
		switch err := ops[i].Err; {
		case err == nil:
		case errors.Is(err, backend.ErrRefused):
			l.logRefusal(ctx, err)
		case answered(err):
		case ctx.Err() != nil: // the caller left, which says nothing about the backend
			return err
		default:
			failure = cmp.Or(failure, err)
			if blame {
				l.breaker.suspect(l.nodeOf(ops[i].Key), err, late)
			}
		}
	}
	if failure == nil {
		l.breaker.answers.Add(1)
		return nil
	}
	Signal(l.breaker.probe)
	if late && !errors.Is(failure, context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", context.DeadlineExceeded, failure)
	}
	return failure
}

// do is the backend's Do, with a panic turned into the error of every operation.
func (l *Link) do(ctx context.Context, ops []backend.Op) {
	if err := l.protect(func() error { l.cfg.Backend.Do(ctx, ops); return nil }); err != nil {
		for i := range ops {
			ops[i].OK, ops[i].Err = false, err
		}
	}
}

// protect calls f, and returns a panic as an error.
func (l *Link) protect(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the backend panicked: %v", p)
			l.cfg.Logger.Error("cache: the backend panicked", "stack", string(debug.Stack()))
		}
	}()
	return f()
}

// protected is the backend as the guard uses it, with panics turned into errors.
type protected struct {
	backend.Replicated
	link *Link
}

func (p protected) Do(ctx context.Context, ops []backend.Op) { p.link.do(ctx, ops) }

func (p protected) Primary(ctx context.Context, node string) (primary backend.Primary, err error) {
	err = p.link.protect(func() error {
		primary, err = p.Replicated.Primary(ctx, node)
		return err
	})
	return primary, err
}
