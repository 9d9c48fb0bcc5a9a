// ristretto gathers its counts in a sync.Pool, which the race detector makes lose most of them.

//go:build !race

package local

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
)

// withEveryUseCounted runs test on a store for 500 items, in which ristretto catches up after each put.
// It counts uses on a goroutine of its own, and loses them while that is kept from running.
func withEveryUseCounted(t *testing.T, test func(*testing.T, *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := withRoomFor(t, 500)
		f.afterPut = synctest.Wait
		test(t, f)
	})
}

func TestScanLeavesTheHotKeys(t *testing.T) {
	withEveryUseCounted(t, func(t *testing.T, f *fixture) {
		// A hot key comes round after 900 others, so an LRU would never hit. A third of the reads can.
		mixed := func(first int) func(int) int {
			return func(i int) int {
				if i%3 == 0 {
					return i / 3 % 300
				}
				return first + i
			}
		}
		f.hitRatio(18_000, mixed(1e6))
		if got := f.hitRatio(9000, mixed(2e6)); got < 0.2 {
			t.Errorf("the hit ratio is %.2f", got)
		}
	})
}

func TestWindowGrowsWhenRecencyCountsAndShrinksWhenFrequencyDoes(t *testing.T) {
	withEveryUseCounted(t, func(t *testing.T, f *fixture) {
		r := rand.New(rand.NewPCG(1, 2))
		drifting := func(i int) int { return 1e6 + i/3 + r.IntN(150) } // each key is read about three times, and then never
		if got := f.hitRatio(30_000, drifting); got < 0.55 || f.window.share <= firstWindow {
			t.Errorf("with drifting keys, the hit ratio is %.2f and the window's share %.2f", got, f.window.share)
		}
		f.window.share = mostWindow
		zipf := rand.NewZipf(r, 1.01, 1, 100_000)
		if f.hitRatio(60_000, func(int) int { return int(zipf.Uint64()) }); f.window.share > 0.7 {
			t.Errorf("with a steady hot set, the window's share is %.2f", f.window.share)
		}
	})
}

func TestLoopOverTooManyKeysKeepsSome(t *testing.T) {
	withEveryUseCounted(t, func(t *testing.T, f *fixture) {
		loop := func(i int) int { return i % 1000 } // an LRU would never hit, and half of the reads can
		f.hitRatio(3000, loop)
		if got := f.hitRatio(10_000, loop); got < 0.3 {
			t.Errorf("the hit ratio is %.2f", got)
		}
	})
}
