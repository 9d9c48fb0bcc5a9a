// Package report turns results into text for a terminal, and into the tables and charts of the docs.
package report

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/lamina/lamina/bench/internal/row"
)

// Results are all that a run found.
type Results struct {
	Setup     string // the command, the hardware and the versions
	Timings   []row.Timing
	Findings  []row.Finding
	Curves    []row.Curve
	Behaviour Table
}

// A Table is lines of cells. The first line is the heading.
type Table [][]string

func verdict(holds bool) string {
	if holds {
		return "holds"
	}
	return "MISSED"
}

// Timings returns a line for each peer in each race.
func Timings(timings []row.Timing) Table {
	table := Table{{"Work", "lamina", "Allocations", "Beside", "Its time", "lamina's speed (quartiles)", "Target", "Result"}}
	for _, t := range timings {
		ours, title := t.Times[0], t.Race.Title
		if t.Large {
			title += ", 100 KB"
		}
		for i, e := range t.Race.Entrants[1:] {
			theirs, target, result := t.Times[i+1], "", ""
			if e.Target != 0 && (!t.Large || t.Race.LargeTargets) {
				target, result = fmt.Sprintf("%.3g×", e.Target), verdict(theirs.Ratio >= e.Target)
			}
			table = append(table, []string{
				title, row.Duration(ours.Nanos), fmt.Sprintf("%.2f", ours.Allocs), e.Name, row.Duration(theirs.Nanos),
				fmt.Sprintf("%.2f× (%.2f–%.2f)", theirs.Ratio, theirs.Low, theirs.High), target, result,
			})
		}
	}
	return table
}

// Ratios returns a line for each peer in each race, with the small and the large value side by side.
func Ratios(timings []row.Timing) Table {
	table := Table{{"Work", "lamina's time", "Beside", "lamina's speed", "With 100 KB"}}
	for _, t := range timings {
		peers := t.Race.Entrants[1:]
		for i, e := range peers {
			speed := fmt.Sprintf("%.2f×", t.Times[i+1].Ratio)
			if t.Large { // its small values came just before
				table[len(table)-len(peers)+i][4] = speed
			} else {
				table = append(table, []string{t.Race.Title, row.Duration(t.Times[0].Nanos), e.Name, speed, ""})
			}
		}
	}
	return table
}

// Findings returns a line for each finding.
func Findings(findings []row.Finding) Table {
	table := Table{{"Work", "lamina", "Beside", "Target", "Result"}}
	for _, f := range findings {
		result := ""
		if f.Target != "" {
			result = verdict(f.Holds)
		}
		table = append(table, []string{f.Title, f.Lamina, f.Beside, f.Target, result})
	}
	return table
}

// Print writes the tables that have results, in columns.
func (r *Results) Print(w io.Writer) error {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	var text strings.Builder
	for _, table := range []Table{Timings(r.Timings), Findings(r.Findings), Findings(row.CompareCurves(r.Curves)), r.Behaviour} {
		if len(table) < 2 {
			continue
		}
		for _, line := range table {
			text.WriteString(strings.Join(line, "\t") + "\n")
		}
		text.WriteString("\n")
	}
	if _, err := io.WriteString(columns, text.String()+r.Setup+"\n"); err != nil {
		return err
	}
	return columns.Flush()
}

// withoutTargets leaves out the last two columns, which are for maintainers.
func (t Table) withoutTargets() (cut Table) {
	for _, line := range t {
		cut = append(cut, line[:len(line)-2])
	}
	return cut
}

func (t Table) markdown() string {
	var b strings.Builder
	for i, line := range t {
		b.WriteString("| " + strings.Join(line, " | ") + " |\n")
		if i == 0 {
			b.WriteString(strings.Repeat("|---", len(line)) + "|\n")
		}
	}
	return b.String()
}

// WriteDocs replaces what stands between the markers of README.md in dir, and the charts beside it.
func (r *Results) WriteDocs(dir string) error {
	path := filepath.Join(dir, "README.md")
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	page := string(old)
	sections := map[string]string{
		"setup": r.Setup + "\n", "timings": Ratios(r.Timings).markdown(),
		"findings": Findings(r.Findings).withoutTargets().markdown(), "behaviour": r.Behaviour.markdown(),
	}
	files := map[string]string{"headline.svg": chart(r.Timings, "L1Shared", "L1Copied", "L2Hit", "Fill")}
	if len(r.Curves) > 0 { // a run without traces leaves those of the last run that had them
		sections["traces"], files["traces.svg"] = Findings(row.CompareCurves(r.Curves)).withoutTargets().markdown(), curveChart(r.Curves)
	}
	for name, text := range sections {
		begin, end := "<!-- begin "+name+" -->", "<!-- end "+name+" -->"
		before, rest, _ := strings.Cut(page, begin)
		_, after, ok := strings.Cut(rest, end)
		if !ok {
			return fmt.Errorf("%s lacks %s followed by %s; put them back", path, begin, end)
		}
		page = before + begin + "\n\n" + text + "\n" + end + after
	}
	if err := os.MkdirAll(filepath.Join(dir, "charts"), 0o755); err != nil {
		return err
	}
	for name, svg := range files {
		if err := os.WriteFile(filepath.Join(dir, "charts", name), []byte(svg), 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(path, []byte(page), 0o644)
}
