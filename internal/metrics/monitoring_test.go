package metrics

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/lamina/lamina/layer/remote"
)

var update = flag.Bool("update", false, "write monitoring/alerts.yml")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("../../" + path)
	must(t, err)
	return string(text)
}

// A rig is a registry whose state a test sets, and that Prometheus can scrape.
type rig struct {
	*Registry
	state  Snapshot
	meters map[string]*Meter
	mode   string
	series http.Handler
}

func newRig(t *testing.T, entities ...string) *rig {
	gathered := prometheus.NewRegistry()
	reader, err := exporter.New(exporter.WithRegisterer(gathered), exporter.WithoutScopeInfo())
	must(t, err)
	r := &rig{meters: make(map[string]*Meter), mode: "on", series: promhttp.HandlerFor(gathered, promhttp.HandlerOpts{})}
	r.Registry, err = New("shop", sdk.NewMeterProvider(sdk.WithReader(reader)), nil, func() *Snapshot {
		s := r.state
		s.Entities = make(map[string]*Entity)
		for name, m := range r.meters {
			s.Entities[name] = m.Entity()
			s.Entities[name].Mode = r.mode
		}
		return &s
	})
	must(t, err)
	for _, name := range entities {
		r.meters[name] = r.NewMeter(name)
	}
	r.Start()
	t.Cleanup(r.Stop)
	return r
}

func (r *rig) scrape() []string {
	w := httptest.NewRecorder()
	r.series.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return strings.Split(w.Body.String(), "\n")
}

func TestAlertsAreTheConditions(t *testing.T) {
	var b strings.Builder
	b.WriteString(`# Prometheus alert rules for a service that uses lamina. Each instance judges the conditions itself, as it does for the
# banner of its status page. To write this file anew, run "go test ./internal/metrics -run Alerts -update".
groups:
  - name: lamina
    rules:`)
	for _, c := range Conditions {
		subject := ""
		if c.ofEntity != nil {
			subject = " {{ $labels.lamina_entity }}"
		} else if c.ofWatcher != nil {
			subject = " {{ $labels.lamina_feed }}"
		}
		fmt.Fprintf(&b, `
      - alert: Lamina%s
        expr: max by (lamina_service, lamina_entity, lamina_feed) (lamina_problem{lamina_condition=%[1]q}) == 1
        for: %s
        labels: {severity: %s}
        annotations:
          summary: "{{ $labels.lamina_service }}%s: %s"
          description: %q
`, c.Name, c.For, c.Severity, subject, c.Summary, c.Remedy)
	}
	if *update {
		must(t, os.WriteFile("../../monitoring/alerts.yml", []byte(b.String()), 0o600))
	}
	if read(t, "monitoring/alerts.yml") != b.String() {
		t.Error("monitoring/alerts.yml is out of date; run this test with -update")
	}
}

var (
	// A selector is a metric with any matchers, or else a label.
	selector = regexp.MustCompile(`(lamina_\w+)(\{[^}]*\})?`)
	matcher  = regexp.MustCompile(`(\w+)=~?\\?"([^"\\]*)`)
)

// Every metric, label and label value that the dashboard and the alerts name is one that a service can export.
func TestMonitoringFilesNameRealMetrics(t *testing.T) {
	r := newRig(t, "item", "cold")
	r.meters["cold"].Reads[Loaded].Add(100)
	r.meters["cold"].Causes[NewKey].Add(100)
	m := r.meters["item"]
	_, end := m.StartLoad(t.Context(), 1, new(Account))
	end(true)
	m.BackendCall(t.Context(), remote.StepLookup, time.Now(), time.Second, nil)
	for _, counters := range [][]atomic.Uint64{
		m.Reads[Local:], m.Causes[1 : reasonCount+1], m.Time[:], m.Misses[:], m.NotStored[1 : reasonCount+1],
		m.Invalidations[:], m.Verified[:],
	} {
		for i := range counters {
			counters[i].Add(100)
		}
	}
	m.Causes[Evicted].Add(1e6)
	m.Causes[Unverified].Add(1e6)
	m.ShadowHits.Add(1)
	m.SlowTrips.Add(100)
	m.Unwatched.Store(true)
	r.mode = "off"
	r.state.Status = remote.Status{
		Queued: 1, Failovers: 2, FailoverDrops: 1, Refusals: 1, WithoutBackend: remote.WithoutBackend{Timeout: 1},
	}
	r.state.Nodes = []remote.NodeStatus{{Name: "a", Health: "down"}, {Name: "b", Health: "recovering"}}
	_, err := r.AddWatcher("db", func() Watcher { return Watcher{Lag: time.Hour, Err: errors.New("down")} })
	must(t, err)

	series := r.scrape()
	exported := func(metric, label string) bool {
		return slices.ContainsFunc(series, func(line string) bool {
			return strings.HasPrefix(line, metric) && strings.Contains(line, label)
		})
	}
	if !json.Valid([]byte(read(t, "monitoring/dashboard.json"))) {
		t.Error("the dashboard is not JSON")
	}
	for _, file := range []string{"alerts.yml", "dashboard.json"} {
		selectors := selector.FindAllStringSubmatch(read(t, "monitoring/"+file), -1)
		if len(selectors) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, s := range selectors {
			name := s[1]
			if !exported(name+"{", "") && !exported("", name+`="`) {
				t.Errorf("%s: there is no metric or label %s", file, name)
			}
			for _, m := range matcher.FindAllStringSubmatch(s[2], -1) {
				for value := range strings.SplitSeq(m[2], "|") {
					label := m[1] + `="`
					if !strings.HasPrefix(value, "$") {
						label += value + `"`
					}
					if !exported(name+"{", label) {
						t.Errorf("%s: %s has no series with %s", file, name, label)
					}
				}
			}
		}
	}
}

func TestTheManualNamesEveryCounterAndCondition(t *testing.T) {
	manual := read(t, "docs/reference.md")
	var names []string
	for _, f := range Families {
		names = append(append(names, f.Name), f.Values...)
	}
	for _, c := range Conditions {
		names = append(names, c.Name)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		if name != "" && !strings.Contains(manual, "`"+name+"`") {
			t.Errorf("docs/reference.md does not name `%s`", name)
		}
	}
}

func TestManyEntitiesStayWithinTheSDKsSeries(t *testing.T) {
	var names []string
	for i := range 300 {
		names = append(names, fmt.Sprint("e", i))
	}
	r := newRig(t, names...)
	for _, m := range r.meters {
		m.NotStored[TooLarge].Add(1)
	}
	series := slices.DeleteFunc(r.scrape(), func(line string) bool { return !strings.HasPrefix(line, "lamina_not_stored_total") })
	if len(series) != len(names) || strings.Contains(strings.Join(series, ""), "overflow") {
		t.Errorf("%d entities with one cause each have %d series", len(names), len(series))
	}
}
