package cache_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
)

func TestWarmInShadowFillsFromChildrenInShadow(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		ctx, n, src := t.Context(), f.node(), new(origin)
		n.setMode("", cache.ModeShadow)
		pages := defineOn(n, revSpec{Name: "page", Load: defineOn(n, revSpec{Load: src.load}).Get})
		_, err := pages.Warm(ctx, slices.Values([]int{1}), nil)
		noErr(t, err)
		n.setMode("", cache.ModeOn)
		wantCached(ctx, t, pages, 1, true)
	})
}

func TestSoftTimeoutServesNothingBuiltFromAnEntityThatIsOff(t *testing.T) {
	inBubbles(t, func(t *testing.T, f *fleet) {
		ctx, n, src := t.Context(), f.node(), new(origin)
		items := defineOn(n, revSpec{Load: src.load})
		pages := defineOn(n, revSpec{
			Name: "page", TTL: time.Minute, StaleIfError: time.Hour, SoftTimeout: time.Second,
			Load: func(ctx context.Context, id int) (int, error) {
				time.Sleep(10 * time.Second)
				return items.Get(ctx, id)
			},
		})
		wantGet(ctx, t, pages, 1, 0)
		elapse(2 * time.Minute)
		src.set(1, 1)
		wantGet(ctx, t, pages, 1, 0) // stale, while its load goes on
		n.setMode("item", cache.ModeOff)
		wantGet(ctx, t, pages, 1, 1)
	})
}
