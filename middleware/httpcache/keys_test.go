package httpcache_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/language"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

func TestURLsThatDifferNeverShare(t *testing.T) {
	targets := []string{
		"/items", "/items/", "/Items", "//items", "/items?", "/items?page=1", "/items?page=2", "/items%3Fpage=1",
		"/items?a=1&b=2", "/items?b=2&a=1", "/items?a=%31&b=2", "/items?a=1;b=2", "/items?%zz", "/a/b", "/a%2Fb", "/a%2fb", "/a%252Fb",
		"https://example.com/items", "http://other.test/items", "http://OTHER.test/items", "http://other.test:81/items",
	}
	s := newSite(t, minute, counting())
	for range 2 {
		for i, target := range targets {
			s.expect(fmt.Sprint(i+1), target)
		}
	}
}

func TestRewrittenURLs(t *testing.T) {
	m := must(httpcache.New(newCache(t, nil), httpcache.Options{Name: "pages", TTL: time.Minute}))
	mux, revision := http.NewServeMux(), 0
	for _, prefix := range []string{"/a", "/b"} {
		mux.Handle(prefix+"/", http.StripPrefix(prefix, m.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, prefix, r.URL.Path, revision)
		}))))
	}
	s := &site{Handler: mux, t: t}
	s.expect("/a/x0", "/a/x")
	s.expect("/b/x0", "/b/x")
	revision++
	check(t, m.Invalidate(t.Context(), "http://example.com/a/x"))
	s.expect("/a/x1", "/a/x")
	s.expect("/b/x0", "/b/x")
}

func TestQueryOptions(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.URL.RawQuery, " ", r.RequestURI, r.FormValue("utm_a"))
	}
	for _, opts := range []httpcache.Options{{DropQuery: []string{"utm_*", " ref "}}, {KeepQuery: []string{"page", "q*"}}} {
		opts.TTL = time.Minute
		s := newSite(t, opts, echo)
		s.expect("page=1&q=a /?page=1&q=a", "/?utm_a=1&page=1&utm%5Fb&q=a&ref=x")
		s.expect("page=1&q=a /?page=1&q=a", "/?page=1&q=a")
		s.expect(" /", "/?utm_a=2")
		s.expect(" /", "/")
		s.expectRuns(2)
		check(t, s.pages.Invalidate(t.Context(), "http://example.com?ref=y"))
		s.get("/")
		s.expectRuns(3)
	}
}

func TestBypasses(t *testing.T) {
	for detail, r := range map[string]func() *http.Request{
		"upgrade":      func() *http.Request { return request("GET", "/", "Upgrade: websocket") },
		"precondition": func() *http.Request { return request("GET", "/", `If-Match: "a"`) },
		"long-url":     func() *http.Request { return request("GET", "/"+strings.Repeat("a", 16<<10)) },
		"userinfo":     func() *http.Request { return request("GET", "http://ann:hunter2@example.com/") },
		"request-body": func() *http.Request { return httptest.NewRequest(http.MethodGet, "/", strings.NewReader("q")) },
	} {
		s := newSite(t, minute, counting())
		s.do(r())
		expectHeader(t, s.do(r()).Header(), "Cache-Status: lamina; fwd=bypass; detail="+detail)
		s.expect("3", "/")
		if got := s.cache.Stats().Entities["pages"].Reads.Bypassed; got != 2 {
			t.Errorf("%s: %d bypasses were counted, want 2", detail, got)
		}
	}
}

func TestVary(t *testing.T) {
	s := newSite(t, minute, counting("Vary: Service, accept-encoding", "Vary: Accept-Language"))
	variants := [][]string{
		{"Service: a", "Service:  a"},
		{"Service: b", "Service: b|Referer: /other"},
		{"Service:"},
		{"", "Accept-Encoding: rare"},
		{"Service: a, b", "Service: a|Service: b"},
		{"Accept-Encoding: gzip, br", "Accept-Encoding: BR;q=0.5,gzip,rare"},
		{"Accept-Encoding: gzip;q=0, br", "Accept-Encoding: br, gzip; q=0.000"},
		{"Accept-Language: en, de", "Accept-Language: EN,de"},
		{"Accept-Language: de, en"},
	}
	for round := range 2 {
		for range 2 {
			for i, same := range variants {
				for _, lines := range same {
					s.expect(fmt.Sprint(round*len(variants)+i+1), "/", strings.Split(lines, "|")...)
				}
			}
		}
		check(t, s.pages.Invalidate(t.Context(), "http://example.com/"))
	}
	if got, want := s.cache.Stats().Entities["pages"].Reads, (cache.Reads{Loaded: 18, L1: 46}); got != want {
		t.Errorf("the reads are %+v, want one for each request: %+v", got, want)
	}
}

func TestSpacesInAListOfTokens(t *testing.T) {
	for _, tt := range []struct{ first, second, want string }{
		{"a,b", "a ,  b", "1"}, {"a, b", "a,b", "1"}, {"a,b", "b,a", "2"}, {"a,b", "a,,b", "2"}, {`"a,b"`, `"a, b"`, "2"},
	} {
		s := newSite(t, minute, counting("Vary: Service"))
		s.get("/", "Service: "+tt.first)
		s.expect(tt.want, "/", "Service: "+tt.second)
	}
}

func TestRareEncodingNeedsTheSameHeader(t *testing.T) {
	s := newSite(t, minute, counting("Content-Encoding: rare"))
	s.expect("1", "/", "Accept-Encoding: gzip, rare")
	s.expect("2", "/", "Accept-Encoding: gzip")
	s.expect("1", "/", "Accept-Encoding: gzip, rare")
}

func TestFloodsAreBounded(t *testing.T) {
	page := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Vary", "Service")
		fmt.Fprintf(w, "%-10000s", r.Header.Get("Service"))
	}
	s := newSite(t, httpcache.Options{TTL: time.Minute, MaxVariants: 8}, page)
	for i := range 200 {
		s.expect(fmt.Sprintf("%-10000d", i), "/", fmt.Sprint("Service: ", i))
	}
	if got := s.cache.Stats().LocalBytes; got > 8*15000 {
		t.Errorf("200 variants take %d bytes, more than 8 would", got)
	}
	for i := range 2000 {
		s.get(fmt.Sprint("/", i))
	}
	if got := s.cache.Stats().LocalBytes; got > 4<<20 {
		t.Errorf("the local tier has %d bytes, over its budget", got)
	}

	s = newSite(t, httpcache.Options{TTL: time.Minute, StoreOnSecondUse: true}, counting())
	s.expect("1", "/")
	s.expect("2", "/")
	s.expect("2", "/")
}

func TestBinders(t *testing.T) {
	d := keyspace.NewDimension("bound", nil)
	languages := httpcache.BindLanguage(d, language.English, language.German, language.BrazilianPortuguese)
	for _, tt := range []struct {
		bind                     func(http.Handler) http.Handler
		target, line, want, vary string
	}{
		{httpcache.BindHeader(d, "x-tenant"), "/p", "X-Tenant: 42", "42", "X-Tenant"},
		{httpcache.BindHeader(d, "x-tenant"), "/p", "", "", "X-Tenant"},
		{httpcache.BindHeader(d, "host"), "/p", "", "example.com", ""},
		{httpcache.BindCookie(d, "theme"), "/p", "Cookie: a=b; theme=dark", "dark", "Cookie"},
		{httpcache.BindQuery(d, "currency"), "/p?currency=EUR", "", "EUR", ""},
		{httpcache.BindPathValue(d, "tenant"), "/acme", "", "acme", ""},
		{languages, "/p", "Accept-Language: fr, DE-ch;q=0.8, en;q=0.5", "de", "Accept-Language"},
		{languages, "/p", "Accept-Language: pt", "pt-BR", "Accept-Language"},
		{languages, "/p", "Accept-Language: !!, de", "de", "Accept-Language"},
		{languages, "/p", "Accept-Language: ja", "en", "Accept-Language"},
		{languages, "/p", "", "en", "Accept-Language"},
	} {
		s := newSite(t, httpcache.Options{TTL: time.Minute, Public: true, Vary: []*keyspace.Dimension{d}}, func(w http.ResponseWriter, r *http.Request) {
			value, _ := d.Value(r.Context())
			w.Header().Set("Vary", "Accept")
			fmt.Fprint(w, value)
		})
		mux := http.NewServeMux()
		mux.Handle("/{tenant}", tt.bind(s.Handler))
		s.Handler = mux
		for range 2 {
			expectHeader(t, s.expect(tt.want, tt.target, tt.line).Header(), "Vary: "+strings.TrimPrefix(tt.vary+", Accept", ", "))
		}
		if tt.want == "" { // a missing dimension bypasses the cache
			s.expectRuns(2)
			expectHeader(t, s.get(tt.target).Header(), "Cache-Status: lamina; fwd=bypass; detail=dimension")
		} else {
			s.expectRuns(1)
		}
	}
}

func TestBadOptions(t *testing.T) {
	c := newCache(t, nil)
	for field, opts := range map[string]httpcache.Options{
		"Name":              {},
		"TTL":               {Name: "a", TTL: -1},
		"MaxHeuristicTTL":   {Name: "a", MaxHeuristicTTL: -1},
		"MaxResponseBytes":  {Name: "a", MaxResponseBytes: -1},
		"MaxVariants":       {Name: "a", MaxVariants: -1},
		"CredentialHeaders": {Name: "a", CredentialHeaders: []string{"X-Key: 1"}},
		"KeepQuery":         {Name: "a", KeepQuery: []string{""}},
		"DropQuery":         {Name: "a", DropQuery: []string{"*_id"}},
		"IgnoreCookies":     {Name: "a", IgnoreCookies: []string{" "}},
		"ReadOnlyPaths":     {Name: "a", ReadOnlyPaths: []string{"graphql"}},
		"MaxBytesInFlight":  {Name: "a", MaxBytesInFlight: -1},
		"Vary":              {Name: "a", Vary: []*keyspace.Dimension{nil}},
	} {
		if _, err := httpcache.New(c, opts); err == nil || !strings.Contains(err.Error(), field) {
			t.Errorf("the error for a bad %s is: %v", field, err)
		}
	}
}

func cancellable(r *http.Request) (*http.Request, context.CancelFunc) {
	ctx, cancel := context.WithCancel(r.Context())
	return r.WithContext(ctx), cancel
}

// One client's odd spelling must not put the handler's answer to it in the way of the others.
func TestOddRequestsDoNotAnswerPlainOnes(t *testing.T) {
	for name, tt := range map[string]struct{ sent, oddTarget, odd, plain string }{
		"empty path":           {oddTarget: "http://example.com"},
		"absolute target":      {oddTarget: "http://example.com/"},
		"no-break space":       {"Vary: Service", "/", "a\u00a0", "a"},
		"space in a language":  {"Vary: Accept-Language", "/", "d e", "de"},
		"no-break in language": {"Vary: Accept-Language", "/", "de\u00a0", "de"},
		"Kelvin sign":          {"Vary: Accept-Language", "/", "\u212ao", "ko"},
		"coding not asked for": {"Vary: Accept-Encoding|Content-Encoding: gzip", "/", "identity, notgzip", "identity"},
		"second coding":        {"Vary: Accept-Encoding|Content-Encoding: gzip|Content-Encoding: rare", "/", "gzip, rare", "gzip"},
	} {
		t.Run(name, func(t *testing.T) {
			lines := strings.Split(tt.sent, "|")
			s := newSite(t, minute, counting(lines...))
			field := strings.TrimPrefix(lines[0], "Vary: ")
			for range 2 {
				odd := request("GET", tt.oddTarget)
				odd.Header.Set(field, tt.odd)
				s.do(odd)
				s.expect("2", "/", field+": "+tt.plain)
			}
			s.expectRuns(2)
		})
	}
}
