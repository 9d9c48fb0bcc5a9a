package cache_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/lamina/lamina/cache"
)

func TestCallsAfterCloseReturnErrClosed(t *testing.T) {
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		n, db, ctx := f.node(), new(origin), tenantContext(t)
		e := defineOn(n, reachable(db))
		for range 3 {
			wantGet(ctx, t, e, 1, 0)
		}
		tx, commit := n.Defer(ctx)
		noErr(t, e.Invalidate(tx, 1))
		noErr(t, n.Close())
		noErr(t, n.Close())

		_, get := e.Get(ctx, 1)
		_, bypass := e.Get(cache.Bypass(ctx), 1)
		_, many := e.GetMany(ctx, []int{1})
		_, _, peek := e.Peek(ctx, 1)
		_, key := e.Key(ctx, 1)
		_, define := cache.Define(n.Cache, revSpec{Name: "late", TTL: time.Hour})
		for _, err := range []error{get, bypass, many, peek, key, define, e.Set(ctx, 1, 1), commit(), n.Drain(ctx), n.Health(ctx)} {
			wantIs(t, err, cache.ErrClosed)
		}
		for _, way := range invalidations {
			wantIs(t, way.run(ctx, n, e), cache.ErrClosed)
		}
		wantEqual(t, "loads in Stats", n.stats("item").Loads, 1)
		if n.wire != nil && n.inner.Ping(ctx) == nil {
			t.Error("the backend is still open")
		}
	})
}

func TestCloseEndsLoadsAndLeavesNoGoroutine(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	running := goleak.IgnoreCurrent()
	xn, yn := f.node(), f.node()
	x, y := defineOn(xn, revSpec{Load: db.load}), defineOn(yn, revSpec{Load: db.load})
	load := db.stall(t)
	leader := goGet(ctx, t, x, 1)
	load.await()
	joiner := goJoin(ctx, t, x, 1)
	poll := yn.holdReply(keyIs(f.keys("shop:lease:*")[0]))
	waiter := goGet(ctx, t, y, 1)
	poll.await()
	poll.open()

	noErr(t, yn.Close())
	noErr(t, xn.Close())
	for _, read := range []*future[int]{leader, joiner, waiter} {
		read.wantErr(cache.ErrClosed)
	}
	goleak.VerifyNone(t, running)
}

func TestCloseDoesNotWaitLongForALoader(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		n := f.node()
		e := defineOn(n, revSpec{Load: func(context.Context, int) (int, error) { time.Sleep(time.Hour); return 0, nil }})
		read := goGet(t.Context(), t, e, 1)
		elapse(0)
		start := time.Now()
		noErr(t, n.Close())
		read.wantErr(cache.ErrClosed)
		wantBetween(t, "time", time.Since(start), 0, 2*time.Second)
		elapse(time.Hour)
	})
}

// ristretto panics if it is closed during a write.
func TestCloseIsSafeAtAnyMoment(t *testing.T) {
	t.Parallel()
	withAndWithoutRedis(t, func(t *testing.T, f *fleet) {
		for round := range 15 {
			n, ctx := f.node(oneMiB), t.Context()
			e := defineOn(n, revSpec{Load: new(origin).tagged("sale"), TTL: time.Millisecond, StaleWhileRevalidate: time.Hour})
			calls := make(chan struct{})
			var users sync.WaitGroup
			for _, call := range []func(int) error{
				func(id int) error { _, err := e.Get(ctx, id); return err },
				func(id int) error { _, err := e.Get(ctx, id); return err },
				func(id int) error { _, err := e.GetMany(ctx, []int{id, id + 1}); return err },
				func(id int) error { return e.Set(ctx, id, 1) },
				func(id int) error { return e.Invalidate(ctx, id) },
			} {
				users.Go(func() {
					for i := 0; ; i++ {
						if err := call(i % 5); err != nil {
							if !errors.Is(err, cache.ErrClosed) {
								t.Errorf("a call during Close: %v", err)
							}
							return
						}
						select {
						case calls <- struct{}{}:
						default:
						}
					}
				})
			}
			for range 1 + round {
				receive(t, calls)
			}
			noErr(t, n.Close())
			users.Wait()
		}
	})
}
