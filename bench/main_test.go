package main

import (
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/bench/internal/report"
	"github.com/lamina/lamina/bench/internal/row"
)

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	b, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

func docsWith(t *testing.T, page string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "README.md"), []byte(page), 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Each row fails the test itself if its work is not what its name says.
func TestEveryRowRunsAndReachesTheDocs(t *testing.T) {
	traces, err := row.ReadTraces(docsWith(t, strings.Repeat("a\r\n b \n\nc\n", 100)))
	if err != nil {
		t.Fatal(err)
	}
	results := measure(t, plan{rowIDs(), []row.Size{row.Quick, row.Quick.WithLargeValues()}, 50 * time.Millisecond, traces}, io.Discard)
	if got := results.Curves[0].Points[0]; got.Lamina != 99 || got.LRU != 99 || got.Otter != 99 {
		t.Errorf("300 reads of three keys gave the hit ratios %+v", got)
	}

	// The scenarios that no clock decides.
	for line, want := range map[int][]string{
		1: {"fresh", "fresh", "stale", "stale", "fresh"},
		3: {"the right value", "the right value", "0, with no error", "0, with no error", "0, with no error"},
	} {
		if got := results.Behaviour[line]; !slices.Equal(got[1:], want) {
			t.Errorf("%s: got %q, want %q", got[0], got[1:], want)
		}
	}

	dir := docsWith(t, readFile(t, "README.md"))
	if err := results.WriteDocs(dir); err != nil {
		t.Fatal(err)
	}
	page := readFile(t, dir, "README.md")
	for _, table := range []report.Table{report.Ratios(results.Timings), report.Findings(results.Findings), results.Behaviour} {
		for _, line := range table {
			if start := "| " + strings.Join(line[:3], " | "); !strings.Contains(page, start) {
				t.Errorf("the page lacks %q", start)
			}
		}
	}
	for _, name := range []string{"headline.svg", "traces.svg"} {
		var svg struct {
			Labels []string `xml:"text"`
		}
		if err := xml.Unmarshal([]byte(readFile(t, dir, "charts", name)), &svg); err != nil || !slices.Contains(svg.Labels, "lamina") {
			t.Errorf("%s has the labels %q, error %v", name, svg.Labels, err)
		}
	}
}

func TestPageWithoutMarkersIsLeftAlone(t *testing.T) {
	dir := docsWith(t, "prose")
	err := new(report.Results).WriteDocs(dir)
	if page := readFile(t, dir, "README.md"); err == nil || page != "prose" {
		t.Errorf("got error %v and page %q", err, page)
	}
}

func TestSelectRows(t *testing.T) {
	if ids, err := selectRows("l2hit, Fill"); err != nil || !slices.Equal(ids, []string{"L2Hit", "Fill"}) {
		t.Errorf("got %q, %v", ids, err)
	}
	if _, err := selectRows("L3"); err == nil || !strings.Contains(err.Error(), `"L3"`) {
		t.Errorf("got %v for an unknown row", err)
	}
}
