package redisconn

import (
	"context"
	"fmt"
	"sync"
	"time"
)

const (
	// While n calls have not returned, the next starts firstGap × 2ⁿ after the last at the earliest.
	firstGap = 250 * time.Millisecond

	// No call starts while this many have not returned. It takes over four hours to get there.
	maxStuck = 16
)

// A callback runs a function that the user supplied, and that may never return, for one server.
// Its callers return when their context ends, and stuck calls do not pile up.
type callback struct {
	mu       sync.Mutex
	running  int
	started  time.Time     // of the latest call
	returned chan struct{} // closed and replaced when a call returns
}

type callbackKey struct{ name, addr string }

func (c *Config) callback(name, addr string) *callback {
	found, _ := c.callbacks.LoadOrStore(callbackKey{name, addr}, &callback{returned: make(chan struct{})})
	return found.(*callback)
}

// admit waits until another call may start. With count, it counts that call as running.
func (cb *callback) admit(ctx context.Context, count bool) error {
	for {
		cb.mu.Lock()
		running, returned := cb.running, cb.returned
		wait := firstGap<<min(running, maxStuck) - time.Since(cb.started)
		if running == 0 || running < maxStuck && wait <= 0 {
			cb.started = time.Now()
			if count {
				cb.running++
			}
			cb.mu.Unlock()
			return nil
		}
		cb.mu.Unlock()
		select {
		case <-returned:
		case <-time.After(max(wait, firstGap)):
		case <-ctx.Done():
			return fmt.Errorf("%d earlier calls have not returned: %w", running, ctx.Err())
		}
	}
}

func (cb *callback) add(calls int) {
	cb.mu.Lock()
	defer cb.mu.Unlock()
	cb.running += calls
	close(cb.returned)
	cb.returned = make(chan struct{})
}

// A call is one run of a callback.
type call[T any] struct {
	run func() (T, error)

	// heedsContext says that run should return when the context ends. It then holds up later calls
	// only from that moment, so that a dial into a silent link can be raced by another.
	heedsContext bool

	discard func(T) // takes a result that came too late; may be nil
}

func (c call[T]) through(ctx context.Context, cb *callback) (value T, err error) {
	if err := cb.admit(ctx, !c.heedsContext); err != nil {
		return value, err
	}
	type result struct {
		value T
		err   error
	}
	results := make(chan result)
	abandoned := make(chan struct{})
	go func() {
		value, err := c.run()
		select {
		case results <- result{value, err}:
		case <-abandoned:
			cb.add(-1)
			if err == nil && c.discard != nil {
				c.discard(value)
			}
		}
	}()
	select {
	case r := <-results:
		if !c.heedsContext {
			cb.add(-1)
		}
		return r.value, r.err
	case <-ctx.Done():
		if c.heedsContext {
			cb.add(1)
		}
		close(abandoned)
		return value, fmt.Errorf("it did not finish in time: %w", ctx.Err())
	}
}
