package cache_test

import (
	"context"
	"fmt"
	"testing"
	"time"
)

// Reads make progress although the entry has expired by the time that a waiting instance looks for it again.
func TestInstancesDoNotTakeTurnsAtAShortLivedEntry(t *testing.T) {
	const load = 200 * time.Millisecond
	for _, ttl := range []time.Duration{time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond} {
		t.Run(fmt.Sprint("TTL ", ttl), func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				db, began := new(origin), time.Now()
				var reads []*future[int]
				for range 50 {
					reads = append(reads, goGet(t.Context(), t, defineOn(f.distantNode(time.Millisecond), revSpec{TTL: ttl, Load: slowly(db, load)}), 1))
				}
				for _, r := range reads {
					r.want(0)
				}
				wantBetween(t, "the slowest read", time.Since(began), 0, 5*load)
			})
		})
	}
}

// The page's load is waiting for another instance's lease on a product when a caller with a deadline joins it.
func TestAJoinersDeadlineReachesANestedWaitForALease(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db := new(origin)
		stuck := db.stall(t)
		holder := goGet(t.Context(), t, defineOn(f.node(), revSpec{Load: db.load}), 1)
		stuck.await()

		n := f.node()
		pages := defineOn(n, revSpec{Name: "page", Load: defineOn(n, revSpec{Load: slowly(db, 100*time.Millisecond)}).Get})
		defer goGet(t.Context(), t, pages, 1).want(0)
		elapse(time.Second)
		defer holder.want(0)
		defer stuck.open()
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		wantGet(ctx, t, pages, 1, 0)
	})
}

// Each instance loads a batch of its own, and all of them read one cold record of another entity.
func TestAColdKeyThatBatchesReadIsLoadedOncePerFleet(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		db := new(origin)
		var reads []*future[bool]
		for i := range 16 {
			n := f.node()
			settings := defineOn(n, revSpec{Load: slowly(db, 100*time.Millisecond)})
			pages := defineOn(n, revSpec{Name: "page", LoadMany: func(ctx context.Context, _ []int) (map[int]int, error) {
				_, err := settings.Get(ctx, 0)
				return nil, err
			}})
			reads = append(reads, goDo(t, func() error {
				_, err := pages.GetMany(t.Context(), []int{2 * i, 2*i + 1})
				return err
			}))
		}
		for _, r := range reads {
			r.want(true)
		}
		db.wantLoads(t, 1)
	})
}
