package link

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/backend"
)

// A health is a state of the breaker.
type health int32

const (
	up health = iota
	// suspect: a call failed. Reads skip the backend until a heartbeat, which is sent at once, has
	// been answered. Nothing is logged, because a pause of this process looks the same.
	suspect
	// down: two heartbeats in a row failed.
	down
)

const (
	maxHeartbeatInterval = time.Second
	refusalLogInterval   = time.Minute
	healthTimeout        = 5 * time.Second
)

// A breaker keeps reads away from servers that are failing.
type breaker struct {
	health     atomic.Int32
	cause      atomic.Pointer[error] // why it last went down
	probe      chan struct{}         // asks for a heartbeat now
	quietUntil atomic.Int64          // until when refusals are not logged
}

func (b *breaker) state() health             { return health(b.health.Load()) }
func (b *breaker) set(h health) (was health) { return health(b.health.Swap(int32(h))) }
func (b *breaker) suspect()                  { b.health.CompareAndSwap(int32(up), int32(suspect)) }

// usable reports whether reads may believe the backend. While a delete is queued or being
// replayed, the backend still holds what this instance has invalidated (ordering 4).
func (l *Link) usable() bool {
	return l.breaker.state() == up && l.queue.pending.Load() == 0
}

// heartbeat pings the backend until Close.
func (l *Link) heartbeat() {
	interval := min(l.mirror.MaxStaleness()/4, maxHeartbeatInterval)
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for failed, probed := false, false; ; {
		sent := l.mirror.Now()
		err := l.ping(l.stopping, l.cfg.Timeout, failed || probed)
		wait, probe := interval, l.breaker.probe
		switch {
		case l.stopping.Err() != nil:
			return
		case err == nil:
			l.mirror.Heard(sent)
			if l.breaker.set(up) == down {
				l.cfg.Logger.Info("cache: the backend is back")
				signal(l.queue.wake)
			}
		case !failed:
			l.breaker.suspect()
			wait = 0
		default:
			l.breaker.cause.Store(new(fmt.Errorf("the backend is down: %w", err)))
			if l.breaker.set(down) != down {
				l.cfg.Logger.Warn("cache: the backend is down; reads go to the loaders, and invalidations are queued", "error", err)
			}
			wait, probe = interval/2, nil
		}
		failed = err != nil
		timer.Reset(wait)
		select {
		case <-l.stopping.Done():
			return
		case <-timer.C:
			probed = false
		case <-probe:
			probed = true
		}
	}
}

// ping asks whether the backend is there. A proxy answers a ping itself, and so does a server that
// has paused its clients' writes, so a thorough ping reads a key as well.
func (l *Link) ping(ctx context.Context, limit time.Duration, thorough bool) error {
	first, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if err := l.guard(func() error { return l.cfg.Backend.Ping(first) }); err != nil || !thorough {
		return err
	}
	ctx, cancel = context.WithTimeout(ctx, limit)
	defer cancel()
	ops := []backend.Op{{Kind: backend.Get, Key: l.cfg.Service.All()}}
	l.do(ctx, ops)
	if err := ops[0].Err; !errors.Is(err, backend.ErrRefused) && !errors.Is(err, backend.ErrWrongType) {
		return err
	}
	return nil
}

// Health asks the backend, and waits for its answer for five seconds at most.
func (l *Link) Health(ctx context.Context) error {
	if l.cfg.Backend == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	if err := l.ping(ctx, healthTimeout, true); err != nil {
		return fmt.Errorf("cache: the backend is not usable: %w", err)
	}
	if l.breaker.state() != up {
		signal(l.breaker.probe)
	}
	return nil
}
