package cache_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
)

func TestPeekIsNotVerified(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		ctx, src := t.Context(), new(origin)
		items := defineOn(f.node(verifyAll), revSpec{Load: src.load})
		seed(ctx, t, items, 1, 0)
		wantCached(ctx, t, items, 1, true)
		elapse(pastGrace)
		src.wantLoads(t, 0)
	})
}

func TestChecksThatOverrunKeepTheirPlaces(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		var running atomic.Int64
		ctx, release := t.Context(), make(chan struct{})
		defer close(release)
		items := defineOn(f.node(verifyAll), revSpec{LoadTimeout: time.Second, Load: func(context.Context, int) (int, error) {
			running.Add(1)
			<-release
			return 0, nil
		}})
		for id := range 20 {
			seed(ctx, t, items, id, 0)
			wantGet(ctx, t, items, id, 0)
			elapse(time.Second)
		}
		wantEqual(t, "loaders running", running.Load(), 4)
	})
}

func TestALoadThatFailsValidateIsNoDifference(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		ctx, n, src := t.Context(), f.node(verifyAll), new(origin)
		items := defineOn(n, revSpec{Load: src.load, Validate: func(revision int) error {
			if revision > 0 {
				return errSource
			}
			return nil
		}})
		wantGet(ctx, t, items, 1, 0)
		src.set(1, 1)
		wantGet(ctx, t, items, 1, 0)
		elapse(pastGrace)
		n.wantVerified("item", cache.Verified{Skipped: 1})
	})
}
