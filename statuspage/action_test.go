package statuspage_test

import (
	"html"
	"net/http"
	"strings"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/statuspage"
)

var switchOff = []string{"action", "set-mode", "entity", "item", "mode", " Off\n"}

func (s *site) wantMode(entity string, want cache.Mode) {
	s.t.Helper()
	if got := s.Stats().Entities[entity].Mode; got != want {
		s.t.Errorf("the mode of %s is %v, want %v", entity, got, want)
	}
}

func TestThePageIsReadOnlyByDefault(t *testing.T) {
	s := newSite(t, cache.Config{}, statuspage.Options{})
	define(s, cache.Spec[int, string]{})
	s.json(http.MethodPost, switchOff...).wantError(http.StatusForbidden, "AllowActions")
	s.wantMode("item", cache.ModeOn)
	wantNoText(t, s.html()+s.html("view", "explain", "entity", "item"), `name="action"`)
}

func TestActionsArePostsFromThePagesOwnOrigin(t *testing.T) {
	s := newSite(t, cache.Config{}, statuspage.Options{AllowActions: true})
	define(s, cache.Spec[int, string]{})
	s.json(http.MethodGet, switchOff...).wantError(http.StatusMethodNotAllowed, "POST")
	for _, from := range []struct {
		header, value string
		status        int
		mode          cache.Mode
	}{
		{"Sec-Fetch-Site", "cross-site", http.StatusForbidden, cache.ModeOn},
		{"Sec-Fetch-Site", "same-site", http.StatusForbidden, cache.ModeOn},
		{"Origin", "http://other.example", http.StatusForbidden, cache.ModeOn},
		{"Sec-Fetch-Site", "same-origin", http.StatusSeeOther, cache.ModeOff},
	} {
		r := request(http.MethodPost, form(switchOff...))
		r.Header.Set(from.header, from.value)
		w := s.send(r)
		if w.Code != from.status {
			t.Errorf("%s: %s gave %d, want %d", from.header, from.value, w.Code, from.status)
		}
		s.wantMode("item", from.mode)
	}
	wantText(t, s.send(request(http.MethodGet, nil)).Header().Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
}

func TestActions(t *testing.T) {
	s := newSite(t, cache.Config{}, statuspage.Options{AllowActions: true})
	e, ctx := define(s, cache.Spec[int, string]{Scope: dims(tenant)}), tenant.With(t.Context(), "42")
	read(ctx, t, e, 1, 1)
	read(ctx, t, e, 2, 1)
	first, second := []string{"id", "1", "dim.tenant", "42"}, []string{"id", "2", "dim.tenant", "42"}

	s.json(http.MethodPost, append(first, "action", "invalidate", "entity", "item")...).want("done", "The record 1 tenant=42 of item is invalidated.")
	s.explain("item", first...).want("l2.status", "invalidated")
	s.explain("item", second...).want("l2.status", "valid")
	s.json(http.MethodPost, "action", "invalidate-entity", "entity", "item").want("done", "All of item is invalidated.")
	s.explain("item", second...).want("l2.status", "absent")
	s.json(http.MethodPost, "action", "set-mode", "entity", "", "mode", "shadow").want("done", "On this instance, the mode of every entity is now shadow.")
	s.wantMode("item", cache.ModeShadow)

	for mention, pairs := range map[string][]string{
		`"of" is not a mode`: {"action", "set-mode", "entity", "item", "mode", "of"},
		`named "itme"`:       {"action", "set-mode", "entity", "itme", "mode", "off"},
		"needs an entity":    {"action", "set-mode", "mode", "off"},
		`no action "flush"`:  {"action", "flush"},
		`named ""`:           {"action", "invalidate-entity"},
		"needs a value":      {"action", "invalidate", "entity", "item", "id", "1"},
	} {
		s.json(http.MethodPost, pairs...).wantError(http.StatusBadRequest, mention)
	}
	wantText(t, s.send(request(http.MethodPost, form(append(switchOff, "pad", strings.Repeat("x", 1<<20))...))).Body.String(), "larger than 1 MiB")
	s.wantMode("item", cache.ModeShadow)
}

func TestAnActionIsConfirmedOnceAndNotRepeated(t *testing.T) {
	s := newSite(t, cache.Config{}, statuspage.Options{AllowActions: true})
	define(s, cache.Spec[int, string]{})
	for done, pairs := range map[string][]string{
		"The record 7 of item is invalidated.": {"action", "invalidate", "entity", "item", "id", "7"},
		"All of item is invalidated.":          {"action", "invalidate-entity", "entity", "item"},
		"the mode of item is now off.":         switchOff,
	} {
		page, location := s.submit(pairs...)
		wantText(t, page, done)
		before := s.Stats().Invalidations
		wantNoText(t, s.follow(location), done)
		if location == "" || s.Stats().Invalidations != before {
			t.Errorf("%v: a reload of %q acts again", pairs, location)
		}
	}
}

func TestThePageNamesTheRecordThatItUsed(t *testing.T) {
	s := newSite(t, cache.Config{}, statuspage.Options{AllowActions: true})
	e := define(s, cache.Spec[string, string]{Scope: dims(tenant), Vary: dims(locale), Normalize: strings.ToLower})
	read(tenant.With(t.Context(), "42"), t, e, "a", 1)
	submit := func(pairs ...string) string {
		page, _ := s.submit(append([]string{"view", "explain", "entity", "item", "id", "a", "dim.tenant", "42"}, pairs...)...)
		return html.UnescapeString(page)
	}
	wantNoText(t, submit(), "notice fair")
	wantText(t, submit("dim.locale", "fr"), "tenant=42 locale=en", `The locale, "fr", is not one of its allowed values`)
	wantText(t, submit("id", "A"), "<code>a</code>", "Normalize changed the id")
	wantText(t, submit("id", "a "), `The id, "a ", starts or ends with white space`)
	wantText(t, submit("dim.tenant", "42 ", "action", "invalidate"),
		`The record a tenant="42 " of item is invalidated`, `The tenant, "42 ", starts or ends`, "No entry was found")
	wantNoText(t, submit("action", "invalidate"), "No entry was found", "white space")
}

func TestAnOverlongInputGetsAMessage(t *testing.T) {
	s := newSite(t, cache.Config{}, statuspage.Options{})
	define(s, cache.Spec[string, string]{})
	for length, want := range map[int]string{10_000: `class="pill absent"`, 100_000: "longer than 64 KiB", 2 << 20: "larger than 1 MiB"} {
		page, location := s.submit("view", "explain", "entity", "item", "id", strings.Repeat("x", length))
		if wantText(t, page, want); location != "" {
			t.Errorf("an id of %d bytes was put in a URL", length)
		}
	}
}

func TestTheJSONLinkIsOfTheSameView(t *testing.T) {
	s := newSite(t, cache.Config{}, statuspage.Options{})
	define(s, cache.Spec[int, string]{})
	for query, want := range map[string]string{
		"?since=start":                   "?format=json&since=start",
		"?view=entity&entity=item":       "?entity=item&format=json&view=entity",
		"?view=explain&entity=item&id=7": "?entity=item&format=json&id=7&view=explain",
	} {
		wantText(t, html.UnescapeString(s.follow(query)), `id="json" href="`+want+`"`)
	}
}
