package cachetest_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/keyspace"
)

// ExampleCheckManifest needs a manifest that is out of date, which an update of all must not mend.
func TestMain(m *testing.M) {
	os.Unsetenv("LAMINA_UPDATE_MANIFEST")
	m.Run()
}

type dims = []*keyspace.Dimension

var (
	tenant = keyspace.NewDimension("tenant", nil)
	locale = keyspace.NewDimension("locale", &keyspace.DimensionOptions{Default: "en"})
)

func define[K comparable, V any](t testing.TB, c *cache.Cache, spec cache.Spec[K, V]) *cache.Entity[K, V] {
	t.Helper()
	e, err := cache.Define(c, spec)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

type money struct {
	Cents    int64
	Currency string
}

type product struct {
	Name  string
	Price money
	Tags  []string
}

// shop defines something of everything that a manifest can say.
func shop(t testing.TB) *cache.Cache {
	type cartID struct {
		Region string
		Number uint32
	}
	type cart struct {
		Items   map[string]int `json:"items,omitempty"`
		Changed time.Time
	}
	c := cachetest.New(t, cache.Config{Service: "shop"})
	define(t, c, cache.Spec[int, product]{
		Name: "product", Version: 3, VersionNote: "Preise für \"EU\"\nin cents ", TTL: time.Hour, Scope: dims{tenant}, Vary: dims{locale},
		NotFoundTTL: time.Minute, StaleWhileRevalidate: 30 * time.Second, StaleIfError: 24 * time.Hour,
	})
	define(t, c, cache.Spec[cartID, *cart]{
		Name: "cart", TTL: 90 * time.Second, Codec: codec.JSON{},
		Scope: dims{keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true, Secret: true}), tenant},
		Vary:  dims{keyspace.NewDimension("plan", &keyspace.DimensionOptions{Secret: true, Default: "hunter2"})},
	})
	return c
}

func golden(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("testdata/shop.manifest")
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// Users commit manifests, so this text may change only with the format's number.
func TestManifestGolden(t *testing.T) {
	got := cachetest.Manifest(shop(t))
	if want := golden(t); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
	if strings.Contains(got, "hunter2") {
		t.Error("the manifest shows a secret dimension's default")
	}
}

func TestManifestShowsLocalOnlyAndHiddenIDs(t *testing.T) {
	c := build(t, func(s *cache.Spec[string, func()]) { s.LocalOnly, s.HideIDs = true, true })
	text := cachetest.Manifest(c)
	if want := "  scope tenant\n  id hidden string\n  codec local-only\n"; !strings.HasSuffix(text, want) {
		t.Errorf("want a manifest that ends in %q, got:\n%s", want, text)
	}
	if err := cachetest.CompareManifest(c, text); err != nil {
		t.Error(err)
	}
	wantIn(t, cachetest.CompareManifest(build[string, int](t, nil), text), "codec changed from local-only to msgpack")
}

func TestCompareForgivesEditors(t *testing.T) {
	text, c := golden(t), shop(t)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for name, variant := range map[string]string{
		"CRLF":             strings.ReplaceAll(text, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(text, "\n", "\r"),
		"BOM":              "\ufeff" + text,
		"UTF-16":           wide,
		"trailing spaces":  strings.ReplaceAll(text, "\n", " \t\n"),
		"tabs":             strings.ReplaceAll(text, "\n  ", "\n\t"),
		"comments":         strings.ReplaceAll(text, "\n", "\n\n # reviewed\n"),
		"no final newline": strings.TrimSpace(text),
	} {
		if err := cachetest.CompareManifest(c, variant); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCompareRefusesWhatIsNoManifest(t *testing.T) {
	text, c := golden(t), shop(t)
	for want, bad := range map[string]string{
		"it is empty":               "",
		"a manifest starts with":    "{}",
		"reads format 1 only":       strings.Replace(text, "manifest 1", "manifest 2", 1),
		"merge conflict":            text + "<<<<<<< HEAD\n",
		"listed twice":              text + "entity cart\n",
		"entity order has no key":   text + "entity order\n",
		`line 4, "\x1b[2J": a mani`: strings.Replace(text, "\n\n", "\n\x1b[2J\n", 1),
	} {
		wantIn(t, cachetest.CompareManifest(c, bad), want)
	}
}

func wantIn(t *testing.T, got any, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(fmt.Sprint(got), want) {
			t.Errorf("want %q in:\n%v", want, got)
		}
	}
}

// build returns a cache whose one entity has the given types, and the options that edit leaves.
func build[K comparable, V any](t *testing.T, edit func(*cache.Spec[K, V])) *cache.Cache {
	c := cachetest.New(t, cache.Config{Encryption: &cache.Encryption{IDKey: []byte(strings.Repeat("k", 32))}})
	spec := cache.Spec[K, V]{Name: "product", TTL: time.Hour, Scope: dims{tenant}}
	if edit != nil {
		edit(&spec)
	}
	define(t, c, spec)
	return c
}

func TestCompareNamesTheChange(t *testing.T) {
	type spec = cache.Spec[int, product]
	type renamed struct {
		Name string
		Cost money
		Tags []string
	}
	type retyped struct {
		Name  string
		Price struct {
			Cents    float64
			Currency string
		}
		Tags []string
	}
	type moved struct {
		Name  string
		Tags  []string
		Price money
	}
	type swapped struct {
		Price money
		Tags  []string
		Stock int
		Sold  bool
	}
	const cold, warm, warning = "keys that go cold: test:product:v0-", "no key goes cold", "warning: "
	secret := keyspace.NewDimension("tenant", &keyspace.DimensionOptions{Secret: true})
	committed := cachetest.Manifest(build[int, product](t, nil))

	for _, test := range []struct {
		now  *cache.Cache
		want []string // the start of each line of the report, less its headings and the new keys
	}{
		{build[int, renamed](t, nil), []string{"field Price renamed to Cost", cold}},
		{build[int, retyped](t, nil), []string{"field Price.Cents changed from int64 to float64", cold}},
		{build[int, moved](t, nil), []string{"field Tags now comes before Price", cold}},
		{build[int, swapped](t, nil), []string{"field Name removed (string)", "field Stock added (int)", "field Sold added (bool)", cold}},
		{build[string, product](t, nil), []string{"id changed from int to string", cold, warning}},
		{build(t, func(s *spec) { s.TTL = time.Minute }), []string{"ttl changed from 1h0m0s to 1m0s", warm}},
		{build(t, func(s *spec) { s.Version, s.VersionNote = 1, "tax" }), []string{"version changed from 0 to 1", `note added ("tax")`, cold}},
		{build(t, func(s *spec) { s.Codec = codec.JSON{} }), []string{"codec changed from msgpack to json", cold}},
		{build(t, func(s *spec) { s.Vary = dims{locale} }), []string{`vary locale added (default "en")`, cold}},
		{build(t, func(s *spec) { s.Scope = dims{secret} }), []string{"scope tenant changed from plain to secret", cold, warning}},
		{build(t, func(s *spec) { s.Name = "item" }), []string{cold, "warning: if this is product renamed"}},
		{build(t, func(s *spec) { s.HideIDs = true }), []string{"id changed from int to hidden int", cold, warning}},
		{build(t, func(s *spec) { s.HideIDs, s.Name = true, "item" }), []string{cold, "warning: if this is product renamed"}},
	} {
		report := fmt.Sprint(cachetest.CompareManifest(test.now, committed))
		var lines []string
		for line := range strings.Lines(report) {
			if rest, ok := strings.CutPrefix(line, "  "); ok && !strings.HasPrefix(rest, "new keys") {
				lines = append(lines, rest)
			}
		}
		ok := len(lines) == len(test.want)
		for i := 0; ok && i < len(lines); i++ {
			ok = strings.HasPrefix(lines[i], test.want[i])
		}
		if !ok {
			t.Errorf("want %q, got:\n%s", test.want, report)
		}
	}
	wantIn(t, cachetest.CompareManifest(shop(t), committed), "service test is now shop", "entity cart: added")
}

// A recorder is a test whose failures are kept, not reported.
type recorder struct {
	testing.TB
	failure string
}

func (r *recorder) Errorf(format string, args ...any) { r.failure += fmt.Sprintf(format, args...) }
func (r *recorder) Logf(string, ...any)               {}
func (r *recorder) Fatalf(format string, args ...any) {
	r.Errorf(format, args...)
	runtime.Goexit()
}

func TestCheckManifestWritesOnlyWhenAsked(t *testing.T) {
	path := filepath.Join(t.TempDir(), "testdata", "keys.manifest")
	check := func(c *cache.Cache, update string) string {
		t.Setenv("LAMINA_UPDATE_MANIFEST", update)
		r, done := &recorder{TB: t}, make(chan struct{})
		go func() {
			defer close(done)
			cachetest.CheckManifest(r, c, path)
		}()
		<-done
		return r.failure
	}
	before, after := build[int, struct{ Name string }](t, nil), build[int, struct{ Title string }](t, nil)

	wantIn(t, check(before, ""), "does not exist", path, "LAMINA_UPDATE_MANIFEST=1")
	wantIn(t, check(cachetest.New(t, cache.Config{}), "1"), "nothing is defined")
	wantIn(t, check(before, "please"), "use 1 or 0")
	if failure := check(before, "1") + check(before, ""); failure != "" {
		t.Fatal(failure)
	}
	wantIn(t, check(after, "0"), "field Name renamed to Title")
	if failure := check(before, "") + check(after, " TRUE ") + check(after, ""); failure != "" {
		t.Fatal(failure)
	}
}
