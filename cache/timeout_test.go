package cache_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// An entity's loads share one timer, which must serve each of them, whichever others have ended.
func TestEachLoadHasItsOwnLoadTimeout(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		const timeout = 10 * time.Second
		e := defineOn(f.node(), revSpec{LoadTimeout: timeout, Load: func(_ context.Context, seconds int) (int, error) {
			time.Sleep(time.Duration(seconds) * time.Second)
			return 0, nil
		}})
		var reads []*future[time.Duration]
		loadTimes := []int{3, 20, 4, 21, 1, 22, 9}
		for _, seconds := range loadTimes {
			reads = append(reads, inBackground(t, func() (time.Duration, error) {
				start := time.Now()
				_, err := e.Get(t.Context(), seconds)
				return time.Since(start), err
			}))
			elapse(time.Second)
		}
		elapse(time.Minute)
		for i, read := range reads {
			took, err := read.wait()
			wantEqual(t, "the read's time", took, min(time.Duration(loadTimes[i])*time.Second, timeout))
			if took == timeout {
				wantIs(t, err, context.DeadlineExceeded)
			}
		}
	})
}

func TestALoadersContextEndsWithItsLoad(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		var unasked context.Context
		derived := make(chan context.Context, 2)
		e := defineOn(f.node(), revSpec{LoadTimeout: time.Second, Load: func(ctx context.Context, id int) (int, error) {
			if id == 0 {
				unasked = ctx
				return 0, nil
			}
			child, cancel := context.WithCancel(ctx)
			t.Cleanup(cancel)
			derived <- child
			if id == 2 {
				<-child.Done()
			}
			return 0, nil
		}})
		wantGet(t.Context(), t, e, 0, 0)
		wantIs(t, unasked.Err(), context.Canceled)
		wantGet(t.Context(), t, e, 1, 0)
		wantIs(t, (<-derived).Err(), context.Canceled)
		wantGetErr(t.Context(), t, e, 2, context.DeadlineExceeded)
		synctest.Wait()
		wantIs(t, (<-derived).Err(), context.DeadlineExceeded)
	})
}
