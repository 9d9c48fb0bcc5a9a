package row

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/testserver"
)

// maxTraceReads is how much of a trace is used.
const maxTraceReads = 600_000

// traceSizes are the sizes of the caches, in entries.
var traceSizes = []int{250, 500, 1000, 2000, 4000}

// A Trace is the reads of some real system, with its keys numbered.
type Trace struct {
	Name string
	keys []int
}

// ReadTraces reads each file in dir as a trace, with a key on each line.
func ReadTraces(dir string) (traces []Trace, _ error) {
	files, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if file.IsDir() || strings.HasPrefix(file.Name(), ".") {
			continue
		}
		keys, err := readKeys(filepath.Join(dir, file.Name()))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name(), err)
		}
		traces = append(traces, Trace{strings.TrimSuffix(file.Name(), filepath.Ext(file.Name())), keys})
	}
	if len(traces) == 0 {
		return nil, fmt.Errorf("%s has no file", dir)
	}
	return traces, nil
}

func readKeys(path string) (keys []int, _ error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	numbers, lines := map[string]int{}, bufio.NewScanner(f)
	for len(keys) < maxTraceReads && lines.Scan() {
		key := strings.TrimSpace(strings.TrimPrefix(lines.Text(), "\ufeff"))
		if strings.ContainsRune(key, 0) {
			return nil, errors.New("it is not plain text; unpack it, and write a key on each line")
		}
		if key == "" {
			continue
		}
		if numbers[key] == 0 {
			numbers[key] = len(numbers) + 1
		}
		keys = append(keys, numbers[key])
	}
	if len(keys) == 0 && lines.Err() == nil {
		return nil, errors.New("it has no key")
	}
	return keys, lines.Err()
}

// A Curve is the hit ratios on one trace.
type Curve struct {
	Trace  string
	Points []Point
}

// A Point is the hit ratios, in percent, of caches with room for the same number of entries.
type Point struct {
	Entries            int // about
	Lamina, LRU, Otter float64
}

// Replay measures the trace at each size.
func (tr Trace) Replay(t testserver.TB) Curve {
	curve := Curve{Trace: tr.Name}
	for _, entries := range traceSizes {
		ours, held := laminaHits(t, entries, tr.keys)
		curve.Points = append(curve.Points, Point{entries, ours, lruHits(held, tr.keys), otterHits(t, held, tr.keys)})
	}
	return curve
}

// CompareCurves gives each trace's hit ratios, as the mean over the sizes, and then the mean of those.
func CompareCurves(curves []Curve) (findings []Finding) {
	finding := func(title string, points []Point, mostBelow float64) Finding {
		var mean Point
		for _, p := range points {
			n := float64(len(points))
			mean.Lamina, mean.LRU, mean.Otter = mean.Lamina+p.Lamina/n, mean.LRU+p.LRU/n, mean.Otter+p.Otter/n
		}
		return Finding{
			Title: title, Lamina: fmt.Sprintf("%.1f%%", mean.Lamina), Beside: fmt.Sprintf("LRU %.1f%%, otter %.1f%%", mean.LRU, mean.Otter),
			Target: fmt.Sprintf("otter's less %g", mostBelow), Holds: mean.Lamina >= mean.Otter-mostBelow,
		}
	}
	var all []Point
	for _, c := range curves {
		f := finding("Hit ratio on "+c.Trace, c.Points, 5)
		worst := slices.MinFunc(c.Points, func(a, b Point) int { return cmp.Compare(a.Lamina-a.Otter, b.Lamina-b.Otter) })
		f.Target += fmt.Sprintf(" at each size; the worst is %+.1f", worst.Lamina-worst.Otter)
		f.Holds = worst.Lamina >= worst.Otter-5
		findings, all = append(findings, f), append(all, c.Points...)
	}
	if len(all) > 0 {
		findings = append(findings, finding("The mean", all, 1))
	}
	return findings
}
