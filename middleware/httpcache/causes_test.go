package httpcache_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/middleware/httpcache"
	"github.com/lamina/lamina/statuspage"
)

func TestStatusPageSaysWhyEachRouteMisses(t *testing.T) {
	c := newCache(t, memory.NewStore().Open())
	page := must(statuspage.New(c, statuspage.Options{}))
	pages := must(httpcache.New(c, httpcache.Options{Name: "pages", TTL: minute.TTL})).Handler(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch strings.Split(r.URL.Path, "/")[1] {
			case "cart":
				w.Header().Set("Cache-Control", "no-store")
			case "login":
				w.Header().Set("Set-Cookie", "session=s3cr3t")
			case "themed":
				w.Header().Set("Vary", "User-Agent")
			case "broken":
				w.WriteHeader(http.StatusInternalServerError)
			}
			fmt.Fprint(w, "a page")
		}))
	for i := range 20 {
		for _, r := range []*http.Request{
			request("GET", "/cart"), request("GET", "/login"), request("GET", "/broken"), request("GET", "/about"),
			request("GET", fmt.Sprintf("/items/s3cr3t%d/reviews", i)), request("GET", "/account", "Cookie: session=s3cr3t"),
			request("GET", "/themed", fmt.Sprint("User-Agent: ", i)), request("GET", "/traced", fmt.Sprint("X-Visit: ", i)),
		} {
			r.Host = "shop.test"
			pages.ServeHTTP(httptest.NewRecorder(), r)
		}
	}

	w := httptest.NewRecorder()
	page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?format=json", nil))
	type cause struct {
		Name    string
		Details []struct{ Saw string }
	}
	var answer struct {
		Report struct {
			Entities []struct {
				Routes []struct {
					Name   string
					Causes []cause
				}
			}
		}
	}
	check(t, json.Unmarshal(w.Body.Bytes(), &answer))
	var got []string
	for _, r := range answer.Report.Entities[0].Routes {
		got = append(got, fmt.Sprint(r.Name, " ", r.Causes[0]))
	}
	want := []string{
		"/account {credentials [{Cookie}]}", "/broken {load_failed [{the status 500}]}",
		"/cart {no_store [{Cache-Control: no-store}]}", "/items/*/reviews {new_key []}", "/login {no_store [{Set-Cookie}]}",
		"/themed {split [{Vary: User-Agent}]}", "/traced {split [{the header X-Visit}]}", "/about {new_key []}",
	}
	if strings.Join(got, "\n") != strings.Join(want, "\n") {
		t.Errorf("the routes, worst first, are\n%s", strings.Join(got, "\n"))
	}
	for path, why := range map[string]string{"/cart": "Cache-Control: no-store", "/login": "Set-Cookie", "/broken": "status 500"} {
		if answer := askStatusPage(c, "entity", "pages", "url", "http://shop.test"+path); !strings.Contains(answer, `"last_load"`) ||
			!strings.Contains(answer, why) || strings.Contains(answer, "s3cr3t") {
			t.Errorf("%s is explained as %s", path, answer)
		}
	}
}

func TestStatusPageKeepsOneRoutesTroubleApart(t *testing.T) {
	c := newCache(t, memory.NewStore().Open())
	page := must(statuspage.New(c, statuspage.Options{}))
	pages := must(httpcache.New(c, httpcache.Options{Name: "pages", TTL: minute.TTL})).Handler(
		http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "a page") }))
	get := func(path, header, value string) {
		r := httptest.NewRequest(http.MethodGet, "http://shop.test"+path, nil)
		r.RequestURI = path
		r.Header.Set(header, value)
		pages.ServeHTTP(httptest.NewRecorder(), r)
	}
	get("/ported", "X-Forwarded-Port", "8443")
	for i := range 120 {
		get("/menu", "X-Launch", fmt.Sprint(i))
		for range 4 {
			get("/about", "Accept", "*/*")
		}
	}

	expectEntries(t, askStatusPage(c, "entity", "pages", "url", "http://shop.test/about"), "valid valid a page")
	for path, stored := range map[string]bool{"/ported": true, "/never": false} {
		answer := askStatusPage(c, "entity", "pages", "url", "http://shop.test"+path)
		if strings.Contains(answer, "another variant") != stored || strings.Contains(answer, "X-Launch") {
			t.Errorf("%s is explained as %s", path, answer)
		}
	}
	if misses := c.Stats().Entities["pages"].Misses; misses.Expired != 0 {
		t.Errorf("nothing has expired, but the misses are %+v", misses)
	}
	w := httptest.NewRecorder()
	page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	for _, want := range []string{"The route /menu of pages misses on 100%", "(the header X-Launch", "hits fair"} {
		if !strings.Contains(w.Body.String(), want) {
			t.Errorf("the overview lacks %q", want)
		}
	}
}
