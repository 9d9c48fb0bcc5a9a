// Package docs checks the manual against the code.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var root = os.DirFS("../..")

// files returns the text of the files whose paths pass keep.
func files(t *testing.T, keep func(name string) bool) map[string]string {
	t.Helper()
	found := make(map[string]string)
	err := fs.WalkDir(root, ".", func(name string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && name != "." && strings.HasPrefix(d.Name(), "."):
			return fs.SkipDir
		case !d.IsDir() && keep(name):
			data, err := fs.ReadFile(root, name)
			found[name] = string(data)
			return err
		}
		return nil
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d files: %v", len(found), err)
	}
	return found
}

func pages(t *testing.T) map[string]string {
	return files(t, func(name string) bool { return strings.HasSuffix(name, ".md") })
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestSamplesAreCompiled(t *testing.T) {
	if _, err := fs.Stat(root, "examples"); err != nil {
		t.Skip("examples/ is a module of its own, and not part of this copy")
	}
	var sources []string
	for _, text := range files(t, func(name string) bool {
		return strings.HasSuffix(name, ".go") && (strings.HasPrefix(name, "examples/") || strings.HasPrefix(path.Base(name), "example"))
	}) {
		sources = append(sources, squeeze(text))
	}
	sample := regexp.MustCompile("(?s)```go\r?\n(.*?)```")
	for name, text := range pages(t) {
		for _, m := range sample.FindAllStringSubmatch(text, -1) {
			if !slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, squeeze(m[1])) }) {
				t.Errorf("%s: this sample is in no Example, and not in examples/:\n%s", name, m[1])
			}
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	if _, err := fs.Stat(root, "examples"); err != nil {
		t.Skip("examples/ is a module of its own, and not part of this copy")
	}
	all := pages(t)
	link, code := regexp.MustCompile(`\]\(([^)#:\s]*)(?:#([^)\s]+))?\)`), regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	heading, unsaid := regexp.MustCompile(`(?m)^#+ (.*?)\r?$`), regexp.MustCompile(`[^\w\- ]`)
	for name, text := range all {
		for _, m := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target := name
			if m[1] != "" {
				target = path.Join(path.Dir(name), m[1])
			}
			if _, err := fs.Stat(root, target); err != nil {
				t.Errorf("%s: %v", name, err)
			} else if m[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(all[target], -1), func(h []string) bool {
				return strings.ReplaceAll(unsaid.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == m[2]
			}) {
				t.Errorf("%s: %s has no heading for #%s", name, target, m[2])
			}
		}
	}
}

func TestCodeCitesPagesThatExist(t *testing.T) {
	cited := regexp.MustCompile(`\bdocs/[\w/-]+\.md`)
	for name, text := range files(t, func(name string) bool {
		return slices.Contains([]string{".go", ".sql", ".html", ".yml", ".json"}, path.Ext(name))
	}) {
		for _, page := range cited.FindAllString(text, -1) {
			if _, err := fs.Stat(root, page); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestManualIsShort(t *testing.T) {
	const maxPages, maxWords = 12, 18_000
	all := pages(t)
	count, words := 0, len(strings.Fields(all["README.md"]))
	for name, text := range all {
		if path.Dir(name) == "docs" {
			count++
			words += len(strings.Fields(text))
		}
	}
	if count > maxPages || words > maxWords {
		t.Errorf("the manual has %d pages and %d words, over %d or %d: move details to the Go docs",
			count, words, maxPages, maxWords)
	}
}
