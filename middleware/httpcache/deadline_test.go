package httpcache_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A lateTimer is a context whose timer does not fire at its deadline, as on a busy machine.
type lateTimer struct {
	context.Context
	deadline time.Time
}

func (c lateTimer) Deadline() (time.Time, bool) { return c.deadline, true }

func TestWaitingCallWhoseDeadlineHasJustPassedGetsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		errReset := errors.New("connection reset")
		c := newCaller(t, nil, minute, roundTripFunc(func(*http.Request) (*http.Response, error) {
			time.Sleep(time.Second)
			return nil, errReset
		}))
		var leader sync.WaitGroup
		defer leader.Wait()
		leader.Go(func() {
			if _, err := c.call(t.Context(), "GET", "/"); !errors.Is(err, errReset) {
				t.Errorf("the first call's error is %v", err)
			}
		})
		synctest.Wait()
		ctx := lateTimer{t.Context(), time.Now().Add(time.Second)}
		if _, err := c.call(ctx, "GET", "/"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the waiting call's error is %v", err)
		}
	})
}
