package cache_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/cache"
)

// The page is right, and the check is not: its load reads an item whose invalidation it has not heard of.
func TestACheckThatReadsAnInvalidatedChildIsNoDifference(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, src, checker := t.Context(), new(origin), f.node(verifyAll)
		define := func(n *node) (items, pages *revEntity) {
			items = defineOn(n, revSpec{Load: src.load, NoVerify: true})
			return items, defineOn(n, revSpec{Name: "page", Load: through(items)})
		}
		items, pages := define(checker)
		written, writtenPages := define(f.node())
		wantGet(ctx, t, items, 1, 0)
		checker.holdPushes()
		src.set(1, 1)
		noErr(t, written.Invalidate(ctx, 1))
		seed(ctx, t, writtenPages, 1, 1)

		wantGet(ctx, t, pages, 1, 1)
		elapse(pastGrace)
		checker.wantVerified("page", cache.Verified{Skipped: 1})
	})
}

// Without a backend, only the entry's own hold on its generation lets it hear of an invalidation.
func TestAnInvalidationCountsAfterTheEntryHasLeftL1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, n, src := t.Context(), (&fleet{t: t}).node(verifyAll), new(origin)
		items := defineOn(n, revSpec{Load: src.load, TTL: time.Second, StaleIfError: time.Hour})
		wantGet(ctx, t, items, 1, 0)
		src.set(1, -1)
		wantGet(ctx, t, items, 1, 0)
		elapse(1500 * time.Millisecond)
		wantGetErr(ctx, t, items, 1, cache.ErrNotFound) // which removes the expired entry
		elapse(time.Second)
		noErr(t, items.Invalidate(ctx, 1))
		elapse(pastGrace)
		n.wantVerified("item", cache.Verified{Skipped: 1})
	})
}
