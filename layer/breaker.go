package layer

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/backend"
)

// States of the breaker.
const (
	up = iota
	// suspect: a call failed. Reads skip the backend until a heartbeat, sent at once, settles it.
	// Nothing is logged, because a pause of this process looks the same.
	suspect
	// down: two heartbeats in a row failed.
	down
)

const (
	maxHeartbeatInterval = time.Second
	refusalLogInterval   = time.Minute
	healthTimeout        = 5 * time.Second
)

type breaker struct {
	state      atomic.Int32
	cause      atomic.Pointer[error] // why it last went down
	probe      chan struct{}         // asks for a heartbeat now
	quietUntil atomic.Int64          // until when refusals are not logged
}

// usable reports whether reads may believe the backend. While a delete is queued or being
// replayed, it still holds what this instance has invalidated (ordering 4).
func (t *Tiers) usable() bool {
	return t.cfg.Backend != nil && t.breaker.state.Load() == up && t.queue.pending.Load() == 0
}

// call runs ops within limit, and tells the breaker how it went. It returns an error only if the
// backend was not reached.
func (t *Tiers) call(ctx context.Context, ops []backend.Op, limit time.Duration) error {
	bounded, cancel := t.bound(ctx, limit)
	defer cancel()
	t.do(bounded, ops)
	for i := range ops {
		switch err := ops[i].Err; {
		case err == nil || errors.Is(err, backend.ErrWrongType):
		case errors.Is(err, backend.ErrRefused):
			t.logRefusal(ctx, err)
		case ctx.Err() != nil: // the caller left, which says nothing about the backend
			return err
		default:
			// Nor does running out of a budget that was cut short.
			if bounded.Err() == nil || limit >= t.cfg.Timeout/10*9 {
				t.breaker.state.CompareAndSwap(up, suspect)
			}
			signal(t.breaker.probe)
			return err
		}
	}
	return nil
}

// do is the backend's Do, with a panic turned into the error of every operation.
func (t *Tiers) do(ctx context.Context, ops []backend.Op) {
	if err := t.guard(func() error { t.cfg.Backend.Do(ctx, ops); return nil }); err != nil {
		for i := range ops {
			ops[i].OK, ops[i].Err = false, err
		}
	}
}

func (t *Tiers) guard(f func() error) (err error) {
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the backend panicked: %v", p)
			t.cfg.Logger.Error("cache: the backend panicked", "stack", string(debug.Stack()))
		}
	}()
	return f()
}

func (t *Tiers) logRefusal(ctx context.Context, err error) {
	now, quiet := t.Now(), t.breaker.quietUntil.Load()
	if int64(now) >= quiet && t.breaker.quietUntil.CompareAndSwap(quiet, int64(now+refusalLogInterval)) {
		t.cfg.Logger.WarnContext(ctx, "cache: the backend refused a command; further refusals are not logged for a minute", "error", err)
	}
}

// heartbeat pings the backend until Close. An answer vouches for watched generations for
// MaxStaleness from when the ping was sent, not from when it was answered (ordering 9).
func (t *Tiers) heartbeat() {
	interval := min(t.cfg.MaxStaleness/4, maxHeartbeatInterval)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for failed, probed := false, false; ; {
		sent := t.Now()
		err := t.ping(t.stopping, t.cfg.Timeout, failed || probed)
		wait, probe := interval, t.breaker.probe
		switch {
		case t.stopping.Err() != nil:
			return
		case err == nil:
			t.heard.Store(int64(sent + t.cfg.MaxStaleness))
			if t.breaker.state.Swap(up) == down {
				t.cfg.Logger.Info("cache: the backend is back")
				signal(t.queue.wake)
			}
		case !failed:
			t.breaker.state.CompareAndSwap(up, suspect)
			wait = 0
		default:
			cause := fmt.Errorf("the backend is down: %w", err)
			t.breaker.cause.Store(&cause)
			if t.breaker.state.Swap(down) != down {
				t.cfg.Logger.Warn("cache: the backend is down; reads go to the loaders, and invalidations are queued", "error", err)
			}
			wait, probe = interval/2, nil
		}
		failed = err != nil
		timer.Reset(wait)
		select {
		case <-t.stopping.Done():
			return
		case <-timer.C:
			probed = false
		case <-probe:
			probed = true
		}
	}
}

// ping asks whether the backend is there. A proxy answers a ping itself, and so does a server that
// has paused its clients' writes, so a thorough one reads a key as well.
func (t *Tiers) ping(ctx context.Context, limit time.Duration, thorough bool) error {
	first, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := t.guard(func() error { return t.cfg.Backend.Ping(first) }); err != nil || !thorough {
		return err
	}
	ctx, cancel = context.WithTimeout(ctx, limit)
	defer cancel()
	ops := []backend.Op{{Kind: backend.Get, Key: t.cfg.Service.All()}}
	t.do(ctx, ops)
	if err := ops[0].Err; !errors.Is(err, backend.ErrRefused) && !errors.Is(err, backend.ErrWrongType) {
		return err
	}
	return nil
}

// Health asks the backend, and waits for its answer for five seconds at most.
func (t *Tiers) Health(ctx context.Context) error {
	if t.cfg.Backend == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if err := t.ping(ctx, healthTimeout, true); err != nil {
		return fmt.Errorf("cache: the backend is not usable: %w", err)
	}
	if t.breaker.state.Load() != up {
		signal(t.breaker.probe)
	}
	return nil
}
