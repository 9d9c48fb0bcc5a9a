package statuspage_test

import (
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

	s.json(http.MethodPost, append(first, "action", "invalidate", "entity", "item")...).want("done", "A record of item is invalidated.")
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
