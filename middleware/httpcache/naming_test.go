package httpcache_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
	"github.com/lamina/lamina/statuspage"
)

// askStatusPage posts a form of names and values in turn, and returns the JSON that answers it.
func askStatusPage(c *cache.Cache, pairs ...string) string {
	form := url.Values{"view": {"explain"}, "format": {"json"}}
	for i := 0; i < len(pairs); i += 2 {
		form.Set(pairs[i], pairs[i+1])
	}
	r, w := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(form.Encode())), httptest.NewRecorder()
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	must(statuspage.New(c, statuspage.Options{AllowActions: true, ShowValues: true})).ServeHTTP(w, r)
	return w.Body.String()
}

// expectEntries checks the status of each entry in both tiers, and the body that is shown for it.
func expectEntries(t *testing.T, answer, want string) {
	t.Helper()
	type tier struct{ Status, Value string }
	var page struct {
		Explain struct{ Entries []struct{ L1, L2 tier } }
	}
	check(t, json.Unmarshal([]byte(answer), &page))
	var got []string
	for _, e := range page.Explain.Entries {
		_, body, _ := strings.Cut(e.L1.Value, "\n\n")
		got = append(got, strings.TrimSpace(fmt.Sprintln(e.L1.Status, e.L2.Status, body)))
	}
	if strings.Join(got, "; ") != want {
		t.Errorf("got %q, want %q, in %s", got, want, answer)
	}
}

func TestStatusPageExplainsAndPurgesAURL(t *testing.T) {
	c := newCache(t, memory.NewStore().Open())
	s := siteOn(t, c, httpcache.Options{TTL: minute.TTL, DropQuery: []string{"utm_*"}}, counting("Vary: X-Theme"))
	get := func(target string, lines ...string) {
		r := request("GET", target, lines...)
		r.Host = "shop.test"
		s.do(r)
	}
	get("/a%2Fb?q=1")
	get("/a%2Fb?q=1", "X-Theme: dark")
	get("/b", "X-Forwarded-Proto: https")
	get("/c", "X-Forwarded-Proto: https", "X-Forwarded-Port: 443")
	for _, tc := range []struct{ url, headers, want string }{
		{" HTTP://Shop.test:80/a%2Fb?q=1&utm_source=x#top\n", "", "valid valid 1; valid valid 2"},
		{"http://shop.test/a/b?q=1", "", "absent absent"},
		{"https://shop.test/b", "", "valid valid 3"},
		{"https://shop.test/c", "", "absent absent"},
		{"https://shop.test/c", "x-forwarded-port:443\r\n\r\n X-Forwarded-Proto: https \r\n", "valid valid 4"},
	} {
		expectEntries(t, askStatusPage(c, "entity", "pages", "url", tc.url, "headers", tc.headers), tc.want)
	}
	s.expectRuns(4)

	askStatusPage(c, "entity", "pages", "action", "invalidate", "url", "https://shop.test/c")
	get("/b", "X-Forwarded-Proto: https")
	s.expectRuns(4)
	get("/c", "X-Forwarded-Proto: https", "X-Forwarded-Port: 443")
	s.expectRuns(5)

	for want, form := range map[string][]string{
		"not an absolute URL":   {"entity", "pages", "url", "/b"},
		"line 2 of the headers": {"entity", "pages", "url", "https://shop.test/b", "headers", "A: b\nhttps"},
	} {
		if got := askStatusPage(c, form...); !strings.Contains(got, want) {
			t.Errorf("the answer lacks %q: %s", want, got)
		}
	}
}

func TestStatusPageExplainsACallAndShowsNoSecret(t *testing.T) {
	c, account := newCache(t, memory.NewStore().Open()), keyspace.NewDimension("account", &keyspace.DimensionOptions{Identity: true})
	api := newCaller(t, c, httpcache.Options{TTL: minute.TTL, Scope: []*keyspace.Dimension{account}}, upstream(counting()))
	api.expect(account.With(t.Context(), "acme"), "1", "/rates?key=s3cret", "Authorization: Bearer s3cret")
	for token, want := range map[string]string{"s3cret": "valid valid", "other": "absent absent"} {
		answer := askStatusPage(c, "entity", "api", "dim.account", "acme", "url", api.url+"/rates?key=s3cret", "headers", "Authorization: Bearer "+token)
		if expectEntries(t, answer, want); strings.Contains(answer, "s3cret") {
			t.Errorf("the secret is shown: %s", answer)
		}
	}
}
