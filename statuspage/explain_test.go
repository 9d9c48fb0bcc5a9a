package statuspage_test

import (
	"bytes"
	"context"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/statuspage"
)

func (d document) wantTiers(l1, l2 string) {
	d.t.Helper()
	d.want("l1.status", l1)
	d.want("l2.status", l2)
}

func TestExplainFollowsAnEntrysLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.NewStore()
		a := newSite(t, cache.Config{Backend: store.Open()}, statuspage.Options{})
		b := newSite(t, cache.Config{Backend: store.Open()}, statuspage.Options{})
		spec := cache.Spec[int, string]{
			TTL: time.Minute, StaleIfError: time.Hour, Scope: dims(tenant), Vary: dims(locale),
			Tags: func(context.Context, int) []string { return []string{"sale"} },
		}
		e, ctx, record := define(a, spec), tenant.With(t.Context(), "42"), []string{"id", " 915 ", "dim.tenant", "42"}
		define(b, spec)
		a.explain("item", record...).wantTiers("absent", "absent")
		if n := len(a.Stats().Entities); a.Stats().Entities["item"] != (cache.EntityStats{}) || n != 1 {
			t.Errorf("explaining was counted: %+v", a.Stats())
		}

		read(ctx, t, e, 915, 1)
		elapse(10 * time.Second)
		key, err := e.Key(ctx, 915)
		noErr(t, err)
		found := a.explain("item", record...)
		found.wantTiers("valid", "valid")
		found.want("key", key)
		found.want("l1.entry.written", "2000-01-01T00:00:00Z")
		found.want("l2.entry.fresh_until", "2000-01-01T00:01:00Z")
		b.explain("item", record...).wantTiers("absent", "valid")
		a.explain("item", append(record, "dim.locale", "de")...).wantTiers("absent", "absent")

		elapse(time.Minute)
		a.explain("item", record...).wantTiers("expired", "expired")

		noErr(t, b.InvalidateTags(ctx, "sale"))
		found = a.explain("item", record...)
		found.wantTiers("invalidated", "invalidated")
		found.want("l2.generations.sale.state", "missing")
		found.want("l2.generations.tenant=42.state", "unchanged")
	})
}

func explainsID[K comparable](t *testing.T, name string, id K, typed ...string) {
	t.Run(name, func(t *testing.T) {
		s := newSite(t, cache.Config{}, statuspage.Options{})
		read(t.Context(), t, define(s, cache.Spec[K, string]{}), id, 1)
		s.explain("item", typed...).want("l2.status", "valid")
	})
}

func TestExplainTakesEveryKindOfID(t *testing.T) {
	type stock struct {
		Store string
		Count uint8
		Open  bool
	}
	type filter struct{ Colors []string }
	explainsID(t, "string", " a:b%\n", "id", " a:b%\n")
	explainsID(t, "empty string", "", "id", "")
	explainsID(t, "struct", stock{"a,b", 7, true}, "id.Store", "a,b", "id.Count", "7\r\n", "id.Open", "TRUE")
	explainsID(t, "empty struct", struct{}{})
	explainsID(t, "bytes", [2]byte{0xab, 1}, "id", "AB01")
	explainsID(t, "UUID", [16]byte{0: 0xab, 15: 1}, "id", "AB000000-0000-0000-0000-000000000001")
	explainsID(t, "array", [2]int{3, -4}, "id[0]", "3", "id[1]", "-4")
	explainsID(t, "marshaler", netip.MustParseAddr("2001:db8::1"), "id", " 2001:DB8::1 ")
	explainsID(t, "query", cache.QueryOf(filter{[]string{"red"}}), "id", `{"colors": ["red"]}`)
}

func TestExplainNamesWhatIsWrong(t *testing.T) {
	s := newSite(t, cache.Config{}, statuspage.Options{})
	define(s, cache.Spec[int8, string]{Scope: dims(tenant)})
	define(s, cache.Spec[cache.Query[struct{ Colors []string }], string]{Name: "search"})
	for mention, pairs := range map[string][]string{
		`like {"Colors":null}`:             {"entity", "search", "id", `{"color": ["red"]}`},
		`named "itme"`:                     {"entity", "itme"},
		`dimension "tenant" needs a value`: {"entity", "item", "id", "1"},
		"id is empty":                      {"entity", "item", "id", " ", "dim.tenant", "42"},
		"id must be an integer":            {"entity", "item", "id", "x", "dim.tenant", "42"},
		"id is too large":                  {"entity", "item", "id", "300", "dim.tenant", "42"},
	} {
		s.json(http.MethodGet, append(pairs, "view", "explain")...).wantError(http.StatusBadRequest, mention)
	}
	s.json(http.MethodGet, "view", "explian").wantError(http.StatusNotFound, `"explian"`)
}

func TestValuesNeedTheOption(t *testing.T) {
	for _, show := range []bool{false, true} {
		s := newSite(t, cache.Config{}, statuspage.Options{ShowValues: show})
		read(t.Context(), t, define(s, cache.Spec[int, string]{}), 1, 2)
		read(t.Context(), t, define(s, cache.Spec[int, string]{Name: "local", LocalOnly: true}), 1, 2)
		if found := s.explain("item", "id", "1"); show {
			found.want("l2.value", `"the value"`)
		} else {
			wantNoText(t, found.text+s.html("view", "explain", "entity", "item", "id", "1"), "the value")
		}
		wantNoText(t, s.explain("local", "id", "1").text+s.html()+s.report().text, "the value")
	}
}

func TestSecretsNeverAppear(t *testing.T) {
	const email, password = "someone@example.com", "s3cr3t"
	s := newSite(t, cache.Config{Encryption: &cache.Encryption{IDKey: bytes.Repeat([]byte{1}, 32)}},
		statuspage.Options{AllowActions: true, ShowValues: true})
	e := define(s, cache.Spec[string, string]{HideIDs: true, Scope: dims(token), Load: func(ctx context.Context, id string) (string, error) {
		secret, _ := token.Value(ctx)
		return id + secret, nil
	}, Tags: func(ctx context.Context, id string) []string {
		secret, _ := token.Value(ctx)
		return []string{"user-" + id, "token-" + secret}
	}})
	read(token.With(t.Context(), password), t, e, email, 10)

	parent := define(s, cache.Spec[int, string]{Name: "parent", Load: func(ctx context.Context, _ int) (string, error) {
		_, err := e.Get(token.With(ctx, password), email)
		return "plain", err
	}})
	read(t.Context(), t, parent, 1, 1)
	s.explain("parent", "id", "1").wantTiers("valid", "valid")
	wantNoText(t, s.explain("parent", "id", "1").text, "someone", password)

	link, _ := s.report("view", "entity", "entity", "item").at("hot_keys.first.explain").root.(string)
	wantText(t, s.follow(link), `class="pill valid"`)
	wantNoText(t, link+s.follow(link), "someone", password)

	record := []string{"view", "explain", "entity", "item", "id", email, "dim.token", password}
	s.explain("item", record...).wantTiers("valid", "valid")
	wantText(t, s.html(record...), `<form id="explain" class="fields" method="post"`)
	for _, pairs := range [][]string{nil, record, append(record, "action", "invalidate"), append(record, "action", "burn")} {
		wantNoText(t, s.json(http.MethodPost, pairs...).text, "someone", password)
		page, location := s.submit(pairs...)
		wantNoText(t, page+location, "someone", password)
	}
}

func TestUsersTextStaysText(t *testing.T) {
	const markup = `"><img src=x>`
	s := newSite(t, cache.Config{}, statuspage.Options{AllowActions: true, ShowValues: true})
	e := define(s, cache.Spec[string, string]{
		Scope: dims(tenant), Tags: func(context.Context, string) []string { return []string{markup} },
		Load: func(context.Context, string) (string, error) { return markup, nil },
	})
	read(tenant.With(t.Context(), markup), t, e, markup, 10)
	read(tenant.With(t.Context(), "1"), t, e, "a\u202eb\xff", 10)
	for _, page := range []string{
		s.html(), s.html("view", markup), s.html("view", "explain", "entity", markup),
		s.html("view", "explain", "entity", "item", "id", markup, "dim.tenant", markup),
	} {
		wantText(t, page, "&lt;img src=x&gt;")
		wantNoText(t, page, "<img", "\u202e")
	}
}

func TestExplainKnowsThatTheDatabaseIsOutOfSight(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		database := rowtag.Database("first")
		sight := instance.Of(s.Cache).Mirror.NewSight("db")
		sight.Follow([]string{"test:gen:tag:" + database})
		sight.Saw(time.Now())
		read(t.Context(), t, define(s, tagged(func(int) string { return database })), 1, 1)
		s.explain("item", "id", "1").wantTiers("valid", "valid")
		elapse(time.Minute)
		s.explain("item", "id", "1").wantTiers("unconfirmed", "unconfirmed")
	})
}
