package httpcache_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/lamina/lamina/middleware/httpcache"
)

func TestRedirectToHTTPSIsNotServedOverHTTPS(t *testing.T) {
	s := newSite(t, httpcache.Options{}, func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Cache-Control", "max-age=60"); r.Header.Get("X-Forwarded-Proto") != "https" {
			http.Redirect(w, r, "https://"+r.Host+r.RequestURI, http.StatusMovedPermanently)
			return
		}
		counting()(w, r)
	})
	for client := range 2 {
		from := fmt.Sprint("X-Forwarded-For: 192.0.2.", client)
		if w := s.get("/", from, "X-Forwarded-Proto: http"); w.Code != http.StatusMovedPermanently {
			t.Errorf("over http the status is %d", w.Code)
		}
		s.expect("2", "/", from, "X-Forwarded-Proto: https")
	}
	s.expectRuns(2)
}

func TestForwardingHeadersGetTheirOwnEntries(t *testing.T) {
	alike := [][]string{
		{"", "X-Forwarded-For: 192.0.2.1|X-Real-Ip: 192.0.2.1", `Forwarded: For="[2001:db8::1]:1";by=_a`},
		{"X-Forwarded-Proto: http"},
		{"X-Forwarded-Proto: https"},
		{"X-Forwarded-Proto: https|X-Forwarded-Proto: http"},
		{"X-Forwarded-Proto: https|X-Forwarded-Host: other.test"},
		{"X_Forwarded_Host: other.test"},
		{"X-Forwarded-Port: 8443"},
		{"X-Forwarded-Prefix: /shop"},
		{"X-Forwarded-Ssl: on"},
		{"X-Original-URL: /other"},
		{`CF-Visitor: {"scheme":"https"}`},
		{"Forwarded: for=192.0.2.1;proto=https", "Forwarded: for=192.0.2.2;proto=https"},
		{"Forwarded: for=192.0.2.1,proto=https"},
		{`Forwarded: for="192.0.2.1;proto=https`},
		{"Forwarded: for=192.0.2.1 host=other.test"},
	}
	s := newSite(t, minute, counting())
	for round := range 2 {
		for range 2 {
			for i, requests := range alike {
				for _, lines := range requests {
					s.expect(fmt.Sprint(round*len(alike)+i+1), "/", strings.Split(lines, "|")...)
				}
			}
		}
		check(t, s.pages.Invalidate(t.Context(), "https://example.com/"))
	}
}

func TestUnsafeRequestPurgesThePublicURL(t *testing.T) {
	s := newSite(t, minute, counting("Location: /shop/list"))
	public := []string{"X-Forwarded-Host: shop.example", "X-Forwarded-Prefix: /shop"}
	s.expect("1", "http://pod1/item", public...)
	s.expect("2", "http://pod1/list", public...)
	s.do(request(http.MethodPut, "http://pod0/item", public...))
	s.expect("4", "http://pod1/item", public...)
	s.expect("5", "http://pod1/list", public...)
}

func TestCredentialHeaderWithUnderscores(t *testing.T) {
	s := newSite(t, minute, counting())
	s.expect("1", "/", "X_API_KEY: a")
	s.expect("2", "/")
}
