package main

import (
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lamina/lamina/internal/metrics"
)

var (
	// A selector is a metric with any matchers, or else a label.
	selector = regexp.MustCompile(`(lamina_\w+)(\{[^}]*\})?`)
	matcher  = regexp.MustCompile(`(\w+)=~?\\?"([^"\\]*)`)
)

func fetch(t *testing.T, url string) string {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	resp, err := http.DefaultClient.Do(req)
	must(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	return string(body)
}

// Every metric, label and label value that the dashboard and the alerts name is one that a service exports.
func TestMonitoringFilesNameRealMetrics(t *testing.T) {
	base := "http://" + start(t, options{httpAddr: "127.0.0.1:0"})
	fetch(t, base+"/tenants/42/categories/kitchen") // a histogram appears with its first value
	series := strings.Split(fetch(t, base+"/metrics"), "\n")
	for _, f := range metrics.Families { // and a counter when it is no longer zero
		for _, value := range f.Values {
			series = append(series, strings.ReplaceAll(f.Name+"_total{lamina_service=\"\",lamina_entity=\"\","+f.Attribute, ".", "_")+`="`+value+`"}`)
		}
	}
	exported := func(metric, label string) bool {
		return slices.ContainsFunc(series, func(line string) bool { return strings.HasPrefix(line, metric) && strings.Contains(line, label) })
	}

	for _, file := range []string{"alerts.yml", "dashboard.json"} {
		text, err := os.ReadFile("../../monitoring/" + file)
		must(t, err)
		selectors := selector.FindAllStringSubmatch(string(text), -1)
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
