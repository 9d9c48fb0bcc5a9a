package proxy

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/internal/testserver"
)

// numbered answers with the number of its run, and says nothing of caching but the given header.
func numbered(name, value string) http.HandlerFunc {
	var runs atomic.Int32
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(name, value)
		fmt.Fprint(w, runs.Add(1))
	}
}

var lastYear = time.Now().AddDate(-1, 0, 0).UTC().Format(http.TimeFormat)

func TestGuessedLifetimeSharesNothingAcrossUnknownHeaders(t *testing.T) {
	for _, name := range []string{"X-Auth-Token", "X-API-Key", "X-Tenant", "X-House", "X_house"} {
		p := startProxy(t, numbered("Last-Modified", lastYear), "--credential-header=X-Badge")
		p.expect("200 1", "GET", "/", name, "a")
		p.expect("200 2", "GET", "/", name, "b")
		p.expect("200 3", "GET", "/")
		p.expect("200 4", "GET", "/", name, "c")
		p.expect("200 3", "GET", "/", "User-Agent", "other", "X-Request-Id", "1", "X-Forwarded-For", "192.0.2.1", "Via", "1.1 edge")
	}
}

func TestUnkeyedHeaderFlag(t *testing.T) {
	p := startProxy(t, numbered("Last-Modified", lastYear), "--unkeyed-header=x-debug-*, X-Flavour")
	p.expect("200 1", "GET", "/", "X-Debug-Id", "1", "X-Flavour", "a")
	p.expect("200 1", "GET", "/", "X-Debug-Id", "2", "X-Flavour", "b")
	p.expect("200 2", "GET", "/", "X-House", "a")
	p.expect("200 2", "GET", "/", "X-House", "a")
}

func TestPageBehindASessionReachesNoStranger(t *testing.T) {
	for _, name := range []string{"Cookie", "Authorization"} {
		p := startProxy(t, numbered("Cache-Control", "max-age=60, must-revalidate"))
		p.expect("200 1", "GET", "/", name, "id=ann")
		p.expect("200 2", "GET", "/", name, "id=bob")
		p.expect("200 3", "GET", "/")
	}
}

func TestReplicasShareAPageThatVariesByCookieOnlyWithAnIDKey(t *testing.T) {
	server := testserver.Redis(t)
	for key, want := range map[string]string{"": "200 2", strings.Repeat("B", 42) + "A=\n": "200 1"} {
		t.Setenv("LAMINA_ID_KEY", key)
		page := numbered("Vary", "Cookie")
		for _, want := range []string{"200 1", want} {
			startProxy(t, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Cache-Control", "max-age=3600")
				page(w, r)
			}, "--redis", server.URL(), fmt.Sprint("--service=shop", len(key))).expect(want, "GET", "/", "Cookie", "id=ann")
		}
	}
	t.Setenv("LAMINA_ID_KEY", "hunter2")
	_, err := (&settings{service: "shop", redis: server.URL()}).openCache(nil, nil)
	if err == nil || !strings.Contains(err.Error(), "LAMINA_ID_KEY") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("for a bad key the error is: %v", err)
	}
}

func TestRevokedTokenInTheQueryStopsWorking(t *testing.T) {
	p := startProxy(t, numbered("Last-Modified", lastYear))
	p.expect("200 1", "GET", "/?access_token=a")
	p.expect("200 2", "GET", "/?access_token=a")
}

func TestConditionalHitInventsNoContentType(t *testing.T) {
	p := startProxy(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Content-Type"] = nil
		fmt.Fprint(w, "<html>an upload")
	}, "--ttl=1m")
	fetch(t, http.DefaultClient, "GET", p.url, nil)
	for name, value := range map[string]string{"If-None-Match": `"other"`, "Range": "bytes=0-5"} {
		res, _ := fetch(t, http.DefaultClient, "GET", p.url, nil, name, value)
		if h := res.Header; len(h["Content-Type"]) > 0 || !strings.Contains(h.Get("Cache-Status"), "hit") {
			t.Errorf("with %s, want a hit with no Content-Type, but got %v", name, h)
		}
	}
}
