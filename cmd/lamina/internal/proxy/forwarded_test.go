package proxy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/lamina/lamina/internal/testserver"
)

func showForwarding(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "max-age=3600")
	for _, name := range []string{"X-Forwarded-Proto", "X-Forwarded-Host", "X-Forwarded-For", "Forwarded", "X-Real-Ip", "X_forwarded_host"} {
		fmt.Fprint(w, strings.Join(r.Header[name], "&"), "|")
	}
}

func TestProxyBelievesOnlyTrustedProxies(t *testing.T) {
	sent := []string{
		"X-Forwarded-Proto", "https", "X-Forwarded-Host", "public.test", "X-Forwarded-For", "192.0.2.1",
		"Forwarded", "proto=https", "X-Real-IP", "192.0.2.1", "X_Forwarded_Host", "other.test",
	}
	for flag, want := range map[string]string{
		"--trusted-proxy=10.0.0.0/8, 127.0.0.0/8": "https|public.test|192.0.2.1, 127.0.0.1|proto=https|192.0.2.1|other.test|",
		"--trusted-proxy=::ffff:127.0.0.1":        "https|public.test|192.0.2.1, 127.0.0.1|proto=https|192.0.2.1|other.test|",
		"--trusted-proxy=10.0.0.1":                "http|shop.test|127.0.0.1||||",
		"--trusted-proxy=":                        "http|shop.test|127.0.0.1||192.0.2.1||",
	} {
		p := startProxy(t, showForwarding, flag)
		p.expect("200 "+want, "GET", "/", sent...)
		p.expect("200 http|shop.test|127.0.0.1||||", "GET", "/plain")
		if strings.HasPrefix(want, "https") {
			p.expect("200 http|shop.test|127.0.0.1||||", "GET", "/")
		}
	}
}

// Proxies of different releases share these keys, so the proxy's own headers must not be in them.
func TestProxyKeepsItsOwnHeadersOutOfKeys(t *testing.T) {
	server := testserver.Redis(t)
	p := startProxy(t, showForwarding, "--redis", server.URL(), "--service=proxy", "--trusted-proxy=127.0.0.1")
	p.expect("200 http|shop.test|127.0.0.1||||", "GET", "/", "X-Forwarded-Proto", "http")
	p.interrupt()
	if err := p.wait(); err != nil {
		t.Fatal(err)
	}
	if keys := server.Do("KEYS", "proxy:proxy:*").Strings(); len(keys) != 1 || !strings.HasSuffix(keys[0], ":http.variant=0") {
		t.Errorf("the keys are %q", keys)
	}
}

func TestProxyIgnoresCookies(t *testing.T) {
	var runs atomic.Int32
	show := func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, runs.Add(1), r.Header["Cookie"]) }
	p := startProxy(t, show, "--ttl=1m", "--ignore-cookie=_ga*")
	p.expect("200 1 []", "GET", "/", "Cookie", "_ga=1")
	p.expect("200 1 []", "GET", "/", "Cookie", "_ga=2; _ga_X=3")
	p.expect("200 2 [id=1]", "GET", "/", "Cookie", "_ga=1; id=1")

	p = startProxy(t, show, "--ttl=1m", "--public", "--read-only-path=/")
	p.expect("200 3 [id=1]", "GET", "/", "Cookie", "id=1")
	p.expect("200 4 []", "POST", "/")
	p.expect("200 3 [id=1]", "GET", "/", "Cookie", "id=2")
}

func TestRedirectStaysOnTheProxy(t *testing.T) {
	p := startProxy(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/old" {
			http.Redirect(w, r, "http://"+r.Host+"/new", http.StatusFound)
			return
		}
		fmt.Fprint(w, "via ", r.Header.Get("Via"))
	})
	if _, got := fetch(t, http.DefaultClient, "GET", p.url+"/old", nil); got != "via 1.1 lamina" {
		t.Errorf("the client ended at %q", got)
	}
}

func TestRewriter(t *testing.T) {
	const app, based = "http://app:3000", "http://127.0.0.1:3000/shop/"
	for _, tt := range []struct{ upstream, proto, name, value, want string }{
		{app, "http", "Location", "HTTP://App:3000/a%2Fb?c=http://app:3000/#d", "http://public.test/a%2Fb?c=http://app:3000/#d"},
		{app, "https", "Location", "http://app:3000", "https://public.test"},
		{app, "https", "Content-Location", "//app:3000/a", "https://public.test/a"},
		{app, "http", "Location", "https://app:3000/a", "https://public.test/a"},
		{app, "http", "Location", "http://public.test:3000/a", "http://public.test/a"},
		{"https://app", "http", "Location", "https://app:443/a", "http://public.test/a"},
		{app, "http", "Location", "http://app:30000/a", ""},
		{app, "http", "Location", "http://app.example:3000/a", ""},
		{app, "http", "Location", "https://public.test/a", ""},
		{app, "http", "Location", "ftp://app:3000/a", ""},
		{app, "http", "Location", "/a", ""},
		{app, "http", "Location", "?page=2", ""},
		{based, "http", "Location", "http://localhost:3000/shop/a", "http://public.test/a"},
		{based, "http", "Location", "https://public.test/shop/a", "https://public.test/a"},
		{based, "http", "Location", "/shop?a", "/?a"},
		{based, "http", "Location", "/shop//other.test/", "http://public.test//other.test/"},
		{based, "http", "Location", "/shopping", ""},
		{based, "http", "Location", "shop/a", ""},
		{app, "http", "Refresh", "5; URL='http://app:3000/a'", "5; URL='http://public.test/a'"},
		{app, "http", "Link", `<http://app:3000/?page=2>; rel=next, <http://cdn.test/a>, <http://app:3000/b>`, `<http://public.test/?page=2>; rel=next, <http://cdn.test/a>, <http://public.test/b>`},
		{app, "http", "Set-Cookie", "domain=app; Domain=.App; Path=/; Secure", "domain=app; Path=/; Secure"},
		{app, "http", "Set-Cookie", "a=b; Domain=public.test", ""},
		{based, "http", "Set-Cookie", "a=/shop; path=/shop", "a=/shop; path=/"},
	} {
		upstream, err := url.Parse(tt.upstream)
		if err != nil {
			t.Fatal(err)
		}
		h := http.Header{tt.name: {tt.value}}
		newRewriter(upstream, true, http.Header{forwardedHost: {"public.test"}, forwardedProto: {tt.proto}}).rewrite(h)
		if tt.want == "" {
			tt.want = tt.value
		}
		if got := h.Get(tt.name); got != tt.want {
			t.Errorf("%s: %s became %s, want %s", tt.name, tt.value, got, tt.want)
		}
	}
}

func TestProxyFollowsATrustedForwardedHeader(t *testing.T) {
	p := startProxy(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Location", "http://"+r.Host+"/x")
		fmt.Fprint(w, r.Header.Get("X-Forwarded-Proto"))
	}, "--trusted-proxy=127.0.0.1")
	res, proto := fetch(t, http.DefaultClient, "GET", p.url, nil, "Forwarded", `Proto=https; host="shop.example"`, "X-Forwarded-Port", "8443")
	if got := res.Header.Get("Content-Location"); proto != "https" || got != "https://shop.example:8443/x" {
		t.Errorf("the upstream was told %q, and its address became %q", proto, got)
	}
}

func TestProxyInventsNoContentType(t *testing.T) {
	p := startProxy(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = nil
		fmt.Fprint(w, "<html>an upload")
	}, "--ttl=1m")
	for _, want := range []string{"fwd=", "hit"} {
		res, _ := fetch(t, http.DefaultClient, "GET", p.url, nil)
		if h := res.Header; len(h["Content-Type"]) > 0 || !strings.Contains(h.Get("Cache-Status"), want) {
			t.Errorf("want %s and no Content-Type, but got %v", want, h)
		}
	}
}

func TestRequestStaysUnderTheUpstreamsPath(t *testing.T) {
	for target, want := range map[string]int{
		"/%2e%2e/admin": 400, "/a/..": 400, `/..\admin`: 400, "/..;/admin": 400, "/..#": 400, "/a..b/..c": 404,
	} {
		w := httptest.NewRecorder()
		forwardTo(&url.URL{Path: "/app"}, http.NotFoundHandler()).ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
		if w.Code != want {
			t.Errorf("%s: got %d, want %d", target, w.Code, want)
		}
	}
}
