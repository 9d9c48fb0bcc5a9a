package main

import (
	"strings"
	"testing"

	"github.com/lamina/lamina/bench/internal/row"
	"github.com/lamina/lamina/internal/testserver"
)

// The local rows run one goroutine for each core, so give -cpu 1 for the latency of a hit.

func BenchmarkKey(b *testing.B)          { race(b) }
func BenchmarkL1Shared(b *testing.B)     { race(b) }
func BenchmarkL1Pointer(b *testing.B)    { race(b) }
func BenchmarkL1Nested(b *testing.B)     { race(b) }
func BenchmarkL1Copied(b *testing.B)     { race(b) }
func BenchmarkL1NewContext(b *testing.B) { race(b) }
func BenchmarkL1Tagged(b *testing.B)     { race(b) }
func BenchmarkL1Verified(b *testing.B)   { race(b) }
func BenchmarkL1HotKey(b *testing.B)     { race(b) }
func BenchmarkL1Zipf(b *testing.B)       { race(b) }
func BenchmarkL2Hit(b *testing.B)        { race(b) }
func BenchmarkL2Tagged(b *testing.B)     { race(b) }
func BenchmarkL2Encrypted(b *testing.B)  { race(b) }
func BenchmarkGetMany(b *testing.B)      { race(b) }
func BenchmarkFill(b *testing.B)         { race(b) }
func BenchmarkHTTP(b *testing.B)         { race(b) }
func BenchmarkGRPC(b *testing.B)         { race(b) }

var subName = strings.NewReplacer("/", "-", ", ", "-", " ", "-")

// A host fails the current call of a sub-benchmark, but keeps its servers from one call to the next.
type host struct {
	*testing.B
	servers testserver.Program
}

func (h *host) Cleanup(f func()) { h.servers.Cleanup(f) }

// race runs the race that b is named for, with a sub-benchmark for each entrant.
func race(b *testing.B) {
	for _, r := range row.Races() {
		if "Benchmark"+r.ID != b.Name() {
			continue
		}
		for _, e := range r.Entrants {
			// The runner starts once, however often the sub-benchmark is called, which keeps
			// its set-up small in a profile.
			var runner row.Runner
			host := new(host)
			b.Run(subName.Replace(e.Name), func(b *testing.B) {
				b.StopTimer()
				if host.B = b; runner.Turn == nil {
					runner = e.Start(host, row.Full)
				}
				turns(b, runner)
			})
			host.servers.Close()
		}
		return
	}
	b.Fatal("no race has this name")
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
