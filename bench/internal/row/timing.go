package row

import (
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/lamina/lamina/internal/testserver"
)

// A Timing is the outcome of a race on values of one size.
type Timing struct {
	Race  Race
	Large bool
	Times []Time // one for each entrant
}

// A Time is one entrant's outcome.
type Time struct {
	Nanos  float64 // the processor time of an operation, the median of the rounds
	Allocs float64 // for an operation, in the whole process

	// Ratio is this entrant's time over the first's in the same round: the median and the quartiles.
	Ratio, Low, High float64
}

// Run times the race. In every round each entrant takes a turn, and the one that goes first rotates.
//
// Where an instance's entries happen to lie in memory can change its local hits by a tenth. So
// entrants whose turns need no set-up are started several times, and all their rounds count.
func (r Race) Run(t testserver.TB, size Size) Timing {
	var rounds []round
	for range size.Starts {
		runners := make([]Runner, len(r.Entrants))
		for i, e := range r.Entrants {
			runners[i] = e.Start(t, size)
		}
		rounds = append(rounds, interleave(t, runners, size)...)
		if runners[0].Limit > 0 {
			break
		}
	}
	return Timing{r, size.Large, summarize(rounds)}
}

// A round has what one operation cost in each entrant's turn.
type round []struct{ nanos, allocs float64 }

func interleave(t testserver.TB, runners []Runner, size Size) []round {
	ops := make([]int, len(runners))
	for i, r := range runners {
		ops[i] = r.calibrate(t, size.Turn)
	}
	rounds := make([]round, size.Rounds)
	for n := range rounds {
		rounds[n] = make(round, len(runners))
		for turn := range runners {
			i := (n + turn) % len(runners)
			took, mallocs := runners[i].turn(t, ops[i])
			rounds[n][i].nanos, rounds[n][i].allocs = float64(took)/float64(ops[i]), float64(mallocs)/float64(ops[i])
		}
	}
	return rounds
}

func summarize(rounds []round) []Time {
	times := make([]Time, len(rounds[0]))
	for i := range times {
		var nanos, allocs, ratios []float64
		for _, r := range rounds {
			nanos, allocs, ratios = append(nanos, r[i].nanos), append(allocs, r[i].allocs), append(ratios, r[i].nanos/r[0].nanos)
		}
		times[i] = Time{quantile(nanos, .5), quantile(allocs, .5), quantile(ratios, .5), quantile(ratios, .25), quantile(ratios, .75)}
	}
	return times
}

// calibrate returns how many operations make a turn.
func (r Runner) calibrate(t testserver.TB, length time.Duration) int {
	if r.Limit > 0 {
		return r.Limit
	}
	for n := 64; ; n *= 4 {
		if took, _ := r.turn(t, n); took >= length/4 {
			return max(int(float64(n)*float64(length)/float64(took)), 64)
		}
	}
}

func (r Runner) turn(t testserver.TB, n int) (took time.Duration, mallocs uint64) {
	run, check := r.Turn()
	runtime.GC() // nobody pays for another's garbage
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	start := r.used(t)
	err := run(n)
	took = max(r.used(t)-start, 1)
	runtime.ReadMemStats(&after)
	must(t, err)
	check(n)
	return took, after.Mallocs - before.Mallocs
}

// used returns the processor time that counts for the runner, so far.
func (r Runner) used(t testserver.TB) (sum time.Duration) {
	var pids []int
	if !r.OnlyServers || runtime.GOOS != "linux" {
		pids = append(pids, 0)
	}
	for _, s := range r.Servers {
		pids = append(pids, s.Pid())
	}
	for _, pid := range pids {
		used, err := processorTime(pid)
		must(t, err)
		sum += used
	}
	return sum
}

// quantile interpolates between the nearest two values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	at := q * float64(len(sorted)-1)
	i := int(at)
	return sorted[i] + (at-float64(i))*(sorted[min(i+1, len(sorted)-1)]-sorted[i])
}

// Duration writes nanoseconds with about three digits.
func Duration(nanos float64) string {
	unit := "ns"
	for _, larger := range []string{"µs", "ms", "s"} {
		if nanos < 999.5 {
			break
		}
		nanos, unit = nanos/1000, larger
	}
	return fmt.Sprintf("%.3g %s", nanos, unit)
}
