package proxy

import (
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/internal/testserver"
)

var oddTargets = []string{
	"/a|b", "/a%7Cb", "/a%2Fb|c", "/a/b|c", "/a%2fb", "/caf\xc3\xa9", "/caf%c3%a9", "/\xff", `/{x}^"<y>"\z`, "/%41", "/a#b",
	"//a", "/a//b/./c", "/a?", "/a?b=|&c=%zz;d", "/a[0]:@!$'()*",
}

func echoTarget(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "max-age=600")
	io.WriteString(w, r.RequestURI)
}

// ask sends target as it is, and returns the response's body.
func (p *runningProxy) ask(target string) string {
	_, _, res := p.dial("GET " + target + " HTTP/1.1\r\nHost: shop.test\r\n\r\n")
	return string(orFatal(io.ReadAll(res.Body))(p.t))
}

func TestUpstreamGetsTheTargetByteForByte(t *testing.T) {
	plain := startProxy(t, echoTarget)
	based := startProxy(t, nil, "--upstream", plain.upstreamURL+"/my%2Fapp/")
	for range 2 {
		for _, target := range oddTargets {
			if got := plain.ask(target); got != target {
				t.Errorf("%q became %q", target, got)
			}
			if got := based.ask(target); got != "/my%2Fapp"+target {
				t.Errorf("under a path, %q became %q", target, got)
			}
		}
	}
	if got := plain.ask("//a%2F|b"); got != plain.upstreamURL+"//a%2F|b" {
		t.Errorf("a path that needs a whole URL became %q", got)
	}
}

// overHTTP2 returns the proxy's handler for an upstream that speaks HTTP/2.
func overHTTP2(t *testing.T, s settings, upstream http.HandlerFunc) http.Handler {
	origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 2 {
			t.Errorf("the upstream was asked over %s", r.Proto)
		}
		upstream(w, r)
	}))
	origin.EnableHTTP2 = true
	origin.StartTLS()
	t.Cleanup(origin.Close)
	handler, transport := s.reverseProxy(orFatal(parseUpstream(origin.URL))(t), slog.New(slog.DiscardHandler))
	transport.TLSClientConfig = origin.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
	t.Cleanup(transport.CloseIdleConnections)
	return handler
}

func TestHTTP2UpstreamGetsTheTargetByteForByte(t *testing.T) {
	handler := overHTTP2(t, settings{}, echoTarget)
	for _, target := range append(oddTargets, "//a%2F|b") {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
		if got := w.Body.String(); got != target {
			t.Errorf("%q became %q", target, got)
		}
	}
}

func TestHTTP2UpstreamThatTimesOutGives504(t *testing.T) {
	frozen := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	w := httptest.NewRecorder()
	overHTTP2(t, settings{upstreamTimeout: 10 * time.Millisecond}, frozen).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	if w.Code != http.StatusGatewayTimeout {
		t.Errorf("got %d", w.Code)
	}
}

func TestProxiesOnOneRedisShareOnlyAnUpstreamOrANamedService(t *testing.T) {
	var runs atomic.Int32
	site := func(name string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Cache-Control", "max-age=600")
			fmt.Fprint(w, name, runs.Add(1))
		}
	}
	server := testserver.Redis(t)
	redis := "--redis=" + server.URL()
	// The second request waits for the first response to be stored.
	fill := func(p *runningProxy, want string) {
		p.expect(want, "GET", "/")
		p.expect(want, "GET", "/")
	}
	intranet := startProxy(t, site("intranet"), redis)
	fill(intranet, "200 intranet1")
	fill(startProxy(t, site("shop"), redis), "200 shop2")
	fill(startProxy(t, nil, redis, "--upstream", intranet.upstreamURL+"/"), "200 intranet1")
	fill(startProxy(t, nil, redis, "--upstream", intranet.upstreamURL+"/other"), "200 intranet3")

	fill(startProxy(t, site("replica"), redis, "--service=shop"), "200 replica4")
	fill(startProxy(t, site("replica"), redis, "--service=shop"), "200 replica4")
	if keys := strings.Join(server.Do("KEYS", "proxy:gen:record:*").Strings(), " "); keys == "" || strings.Contains(keys, "upstream") {
		t.Errorf("one purge should reach every upstream, but the records are %q", keys)
	}
}
