package main

import (
	"strings"
	"testing"

	"github.com/lamina/lamina/bench/internal/row"
	"github.com/lamina/lamina/internal/testserver"
)

var subName = strings.NewReplacer("/", "-", ", ", "-", " ", "-")

// A host fails the current call of a sub-benchmark, but keeps its servers from one call to the next.
type host struct {
	*testing.B
	servers testserver.Program
}

func (h *host) Cleanup(f func()) { h.servers.Cleanup(f) }

// BenchmarkRace has a sub-benchmark for each race, size and entrant, such as Race/L2Hit/small/lamina.
// The local rows run one goroutine for each core, so give -cpu 1 for the latency of a hit.
func BenchmarkRace(b *testing.B) {
	for _, r := range row.Races() {
		for _, e := range r.Entrants {
			enter(b, r.ID+"/small/", e, row.Full)
			if !r.SmallOnly {
				enter(b, r.ID+"/large/", e, row.Full.WithLargeValues())
			}
		}
	}
}

// enter starts the runner once, however often the sub-benchmark is called, which keeps its set-up small in a profile.
func enter(b *testing.B, prefix string, e row.Entrant, size row.Size) {
	var runner row.Runner
	host := new(host)
	defer host.servers.Close()
	b.Run(prefix+subName.Replace(e.Name), func(b *testing.B) {
		b.StopTimer()
		host.B = b
		if runner.Turn == nil {
			runner = e.Start(host, size)
		}
		turns(b, runner)
	})
}

func turns(b *testing.B, runner row.Runner) {
	b.ReportAllocs()
	for left := b.N; left > 0; {
		n := left
		if runner.Limit > 0 {
			n = min(n, runner.Limit)
		}
		run, check := runner.Turn()
		b.StartTimer()
		err := run(n)
		b.StopTimer()
		if err != nil {
			b.Fatal(err)
		}
		check(n)
		left -= n
	}
}
