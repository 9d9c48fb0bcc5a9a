// Command bench measures lamina beside other caches, prints each row with its target, and
// regenerates the tables and charts of README.md. That page gives the methods.
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/lamina/lamina/bench/internal/report"
	"github.com/lamina/lamina/bench/internal/row"
	"github.com/lamina/lamina/bench/internal/scenario"
	"github.com/lamina/lamina/internal/testserver"
)

const (
	behaviourID = "Behaviour"
	tracesID    = "Traces"
)

func main() {
	only := flag.String("rows", "", "run only these rows, and leave the docs alone: a comma-separated list from "+strings.Join(rowIDs(), ", "))
	docs := flag.String("docs", ".", "the `directory` that holds the benchmark's README.md")
	traces := flag.String("traces", "", "a `directory` of traces, for hit ratios: text files with a key on each line")
	small := flag.Bool("small", false, "with -rows, leave out the large values")
	flag.Parse()
	if err := run(*only, *docs, *traces, *small); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(only, docs, traceDir string, small bool) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("unexpected argument %q; name rows with -rows", flag.Arg(0))
	}
	ids, err := selectRows(only)
	if err != nil {
		return err
	}
	var traces []row.Trace
	if traceDir != "" {
		traces, err = row.ReadTraces(traceDir)
		if err != nil {
			return fmt.Errorf("-traces: %w", err)
		}
	}
	sizes := []row.Size{row.Full}
	if !small || only == "" {
		sizes = append(sizes, row.Full.WithLargeValues())
	}
	results := measure(new(testserver.Program), plan{ids, sizes, 2 * time.Second, traces}, os.Stderr)
	if err := results.Print(os.Stdout); err != nil || only != "" {
		return err
	}
	return results.WriteDocs(docs)
}

func rowIDs() (ids []string) {
	for _, r := range row.Races() {
		ids = append(ids, r.ID)
	}
	for _, s := range row.Studies() {
		ids = append(ids, s.ID)
	}
	return append(ids, tracesID, behaviourID)
}

// selectRows reads the -rows flag.
func selectRows(list string) (ids []string, _ error) {
	all := rowIDs()
	if list == "" {
		return all, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.IndexFunc(all, func(id string) bool { return strings.EqualFold(id, strings.TrimSpace(name)) })
		if i < 0 {
			return nil, fmt.Errorf("-rows: no row is named %q; choose from %s", name, strings.Join(all, ", "))
		}
		ids = append(ids, all[i])
	}
	return ids, nil
}

// A plan says what to run.
type plan struct {
	ids      []string
	sizes    []row.Size    // the studies take the first
	patience time.Duration // of the scenarios
	traces   []row.Trace
}

// A scope fails as its parent does, but stops its servers and caches when a row ends.
type scope struct {
	testserver.TB
	own testserver.Program
}

func (s *scope) Cleanup(f func()) { s.own.Cleanup(f) }

func measure(t testserver.TB, p plan, progress io.Writer) *report.Results {
	logging.Disable() // go-redis would log the frozen Redis
	within := func(work func(testserver.TB)) {
		s := &scope{TB: t}
		t.Cleanup(s.own.Close) // for a failure that exits
		defer s.own.Close()
		work(s)
	}
	step := func(id string, work func(testserver.TB)) {
		if slices.Contains(p.ids, id) {
			start := time.Now()
			within(work)
			fmt.Fprintf(progress, "%s took %.1f s\n", id, time.Since(start).Seconds())
		}
	}
	r := new(report.Results)
	within(func(t testserver.TB) { r.Setup = setup(t) })
	for _, race := range row.Races() {
		for _, size := range p.sizes {
			if !size.Large || !race.SmallOnly {
				step(race.ID, func(t testserver.TB) { r.Timings = append(r.Timings, race.Run(t, size)) })
			}
		}
	}
	for _, study := range row.Studies() {
		step(study.ID, func(t testserver.TB) { r.Findings = append(r.Findings, study.Run(t, p.sizes[0])...) })
	}
	step(tracesID, func(t testserver.TB) {
		for _, trace := range p.traces {
			r.Curves = append(r.Curves, trace.Replay(t))
		}
	})
	step(behaviourID, func(t testserver.TB) { r.Behaviour = behaviour(t, p.patience) })
	return r
}

func behaviour(t testserver.TB, patience time.Duration) report.Table {
	table := report.Table{{"Scenario"}}
	for _, kind := range scenario.Kinds {
		table[0] = append(table[0], string(kind))
	}
	for _, s := range scenario.All() {
		line := []string{s.Title}
		for _, kind := range scenario.Kinds {
			line = append(line, s.Run(t, kind, patience))
		}
		table = append(table, line)
	}
	return table
}
