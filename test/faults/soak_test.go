package faults

import (
	"flag"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
)

var soak = flag.Duration("soak", 0, "how long TestSoak runs; in a short run the local tiers are still filling, and memory is not flat")

// soakSlowdown throttles the workload, so that a soak leaves the machine usable.
const soakSlowdown = 3

// TestSoak is TestFaults for longer. It also compares the second quarter of the run with the last.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("give -soak a duration, or run `make soak`")
	}
	const samples = 120
	var heap, goroutines []int
	var sampler sync.WaitGroup
	sampler.Go(func() {
		tick := time.NewTicker(*soak / samples)
		defer tick.Stop()
		for range samples {
			<-tick.C
			runtime.GC()
			var stats runtime.MemStats
			runtime.ReadMemStats(&stats)
			heap, goroutines = append(heap, int(stats.HeapAlloc>>10)), append(goroutines, runtime.NumGoroutine())
		}
	})
	t.Cleanup(func() {
		sampler.Wait()
		wantFlat(t, "live heap in KiB", heap)
		wantFlat(t, "goroutines", goroutines)
	})
	for name, launch := range stages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			play(t, launch(t), *seed, flaw{}, *soak).wantNoBreach(t)
		})
	}
}

// wantFlat allows a tenth of growth in the median.
func wantFlat(t *testing.T, what string, samples []int) {
	t.Helper()
	var medians []int
	for quarter := range slices.Chunk(samples, len(samples)/4) {
		medians = append(medians, slices.Sorted(slices.Values(quarter))[len(quarter)/2])
	}
	t.Logf("%s, the median of each quarter: %v", what, medians)
	if medians[3] > medians[1]*11/10 {
		t.Errorf("%s grew from %d to %d", what, medians[1], medians[3])
	}
}
