package statuspage_test

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/statuspage"
)

var (
	tenant = keyspace.NewDimension("tenant", nil)
	locale = keyspace.NewDimension("locale", &keyspace.DimensionOptions{Default: "en", Allowed: []string{"en", "de"}})
	token  = keyspace.NewDimension("token", &keyspace.DimensionOptions{Secret: true})
)

func dims(d ...*keyspace.Dimension) []*keyspace.Dimension { return d }

// A site is one instance and its page.
type site struct {
	*cache.Cache
	t    *testing.T
	page http.Handler
}

func newSite(t *testing.T, cfg cache.Config, opts statuspage.Options) *site {
	t.Helper()
	return siteOf(t, cachetest.New(t, cfg), opts)
}

func siteOf(t *testing.T, c *cache.Cache, opts statuspage.Options) *site {
	t.Helper()
	page, err := statuspage.New(c, opts)
	noErr(t, err)
	return &site{c, t, page}
}

// inBubble runs test on a fake clock.
func inBubble(t *testing.T, opts statuspage.Options, test func(*testing.T, *site)) {
	synctest.Test(t, func(t *testing.T) { test(t, newSite(t, cache.Config{}, opts)) })
}

func elapse(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// define adds an entity that is by default named "item", and loads "the value".
func define[K comparable](s *site, spec cache.Spec[K, string]) *cache.Entity[K, string] {
	s.t.Helper()
	spec.Name, spec.TTL = cmp.Or(spec.Name, "item"), cmp.Or(spec.TTL, time.Hour)
	if spec.Load == nil {
		spec.Load = func(context.Context, K) (string, error) { return "the value", nil }
	}
	e, err := cache.Define(s.Cache, spec)
	noErr(s.t, err)
	return e
}

func read[K comparable](ctx context.Context, t *testing.T, e *cache.Entity[K, string], id K, times int) {
	t.Helper()
	for range times {
		_, err := e.Get(ctx, id)
		noErr(t, err)
	}
}

// form makes a form of names and values in turn.
func form(pairs ...string) url.Values {
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		values.Set(pairs[i], pairs[i+1])
	}
	return values
}

func request(method string, values url.Values) *http.Request {
	if method != http.MethodPost {
		return httptest.NewRequest(method, "/debug/cache?"+values.Encode(), nil)
	}
	r := httptest.NewRequest(method, "/debug/cache", strings.NewReader(values.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

func (s *site) send(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.page.ServeHTTP(w, r)
	return w
}

func (s *site) html(pairs ...string) string {
	return s.send(request(http.MethodGet, form(pairs...))).Body.String()
}

// follow returns the page at a relative URL.
func (s *site) follow(link string) string {
	return s.send(httptest.NewRequest(http.MethodGet, "/debug/cache"+link, nil)).Body.String()
}

// submit posts a form as a browser would, and returns the page that it ends on.
func (s *site) submit(pairs ...string) (page, location string) {
	w := s.send(request(http.MethodPost, form(pairs...)))
	if w.Code != http.StatusSeeOther {
		return w.Body.String(), ""
	}
	return s.follow(w.Header().Get("Location")), w.Header().Get("Location")
}

// A document is a page as JSON.
type document struct {
	t      *testing.T
	status int
	text   string
	root   any
}

func (s *site) json(method string, pairs ...string) document {
	s.t.Helper()
	w := s.send(request(method, form(append(pairs, "format", "json")...)))
	d := document{t: s.t, status: w.Code, text: w.Body.String()}
	noErr(s.t, json.Unmarshal(w.Body.Bytes(), &d.root))
	return d
}

func (s *site) report(pairs ...string) document {
	s.t.Helper()
	return s.json(http.MethodGet, pairs...).at("report")
}

// explain returns the first entry of an explanation.
func (s *site) explain(entity string, pairs ...string) document {
	s.t.Helper()
	return s.json(http.MethodGet, append(pairs, "view", "explain", "entity", entity)...).at("explain.entries.first")
}

// at follows a path with dots. In an array, a step is "first", or the name of an element.
func (d document) at(path string) document {
	d.t.Helper()
	for step := range strings.SplitSeq(path, ".") {
		var next any
		switch v := d.root.(type) {
		case map[string]any:
			next = v[step]
		case []any:
			for _, element := range v {
				if fields, _ := element.(map[string]any); next == nil && (step == "first" || fields["name"] == step) {
					next = element
				}
			}
		}
		if d.root = next; next == nil {
			d.t.Fatalf("no %q of %s in %s", step, path, d.text)
		}
	}
	return d
}

func (d document) want(path string, want any) {
	d.t.Helper()
	if n, ok := want.(int); ok {
		want = float64(n)
	}
	if got := d.at(path).root; !reflect.DeepEqual(got, want) {
		d.t.Errorf("%s = %v, want %v", path, got, want)
	}
}

func (d document) wantBetween(path string, least, most float64) {
	d.t.Helper()
	if got, _ := d.at(path).root.(float64); got < least || got > most {
		d.t.Errorf("%s = %v, want %v to %v", path, got, least, most)
	}
}

func (d document) wantError(status int, mention string) {
	d.t.Helper()
	if text, _ := d.at("error").root.(string); d.status != status || !strings.Contains(text, mention) {
		d.t.Errorf("got %d %q, want %d and a mention of %q", d.status, text, status, mention)
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, withoutStyle(text))
		}
	}
}

func wantNoText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("%q is in:\n%s", part, withoutStyle(text))
		}
	}
}

func withoutStyle(page string) string {
	if _, rest, ok := strings.Cut(page, "</style>"); ok {
		return rest
	}
	return page
}

func noErr(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
