package routers

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/lamina/lamina/middleware/httpcache"
)

// subrouted serves /items/{id} from a subrouter behind the cache. A request that is routed twice
// reaches /{id}, since chi has cut /items from its path by then. In a group it reaches the list, since
// the subrouter has written its own parameters over the rest of the path.
func subrouted(
	t *testing.T, inGroup bool, opts httpcache.Options, item http.HandlerFunc,
) func(target string, header ...string) *httptest.ResponseRecorder {
	router := chi.NewRouter()
	routes := func(r chi.Router) {
		r.Use(newMiddleware(t, opts).Handler)
		r.Route("/items", func(r chi.Router) {
			r.Get("/", chiItem(func(string) string { return "the list" }))
			r.Get("/{id}", item)
		})
	}
	if inGroup {
		router.Group(routes)
	} else {
		routes(router)
	}
	router.Get("/{id}", chiItem(func(string) string { return "another page" }))
	return func(target string, header ...string) *httptest.ResponseRecorder {
		r := httptest.NewRequest(http.MethodGet, target, nil)
		for _, line := range header {
			name, value, _ := strings.Cut(line, ": ")
			r.Header.Set(name, value)
		}
		w := httptest.NewRecorder()
		router.ServeHTTP(w, r)
		return w
	}
}

func TestASubrouterRunsTwiceForOneRequest(t *testing.T) {
	for name, test := range map[string]func(*testing.T, bool){
		"a partial answer":                fillsAfterAPartialAnswer,
		"a 304 for another response":      asksAgainAfterAStray304,
		"a stale response over the limit": refreshesAfterPassing,
	} {
		t.Run(name, func(t *testing.T) { test(t, false) })
		t.Run(name+" in a group", func(t *testing.T) { test(t, true) })
	}
}

func fillsAfterAPartialAnswer(t *testing.T, inGroup bool) {
	for header, status := range map[string]int{
		`If-None-Match: "1"`: http.StatusNotModified,
		"Range: bytes=0-1":   http.StatusPartialContent,
	} {
		get := subrouted(t, inGroup, httpcache.Options{}, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Etag", `"1"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("item "+chi.URLParam(r, "id")))
		})
		if w := get("/items/7", header); w.Code != status {
			t.Errorf("%s: got status %d, want %d", header, w.Code, status)
		}
		w := get("/items/7")
		if status := w.Header().Get("Cache-Status"); w.Body.String() != "item 7" || !strings.Contains(status, "hit") {
			t.Errorf("after %s: got %q (%s), want a hit of item 7", header, w.Body, status)
		}
	}
}

func asksAgainAfterAStray304(t *testing.T, inGroup bool) {
	version := "1"
	get := subrouted(t, inGroup, httpcache.Options{}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Etag", `"`+version+`"`)
		if r.Header.Get("If-None-Match") != "" {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		_, _ = io.WriteString(w, "version "+version)
	})
	get("/items/7")
	version = "2"
	if w := get("/items/7", "Cache-Control: no-cache"); w.Body.String() != "version 2" {
		t.Errorf("got %q, want version 2", w.Body)
	}
}

// A stale response that is over the budget comes from the handler, which then runs again to refresh it.
func refreshesAfterPassing(t *testing.T, inGroup bool) {
	synctest.Test(t, func(t *testing.T) {
		body := strings.Repeat("x", 100<<10)
		opts := httpcache.Options{StaleWhileRevalidate: time.Hour, MaxBytesInFlight: int64(len(body))}
		release := make(chan struct{})
		get := subrouted(t, inGroup, opts, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, body)
			if chi.URLParam(r, "id") == "slow" {
				<-release
			}
		})
		get("/items/7")
		time.Sleep(2 * time.Minute)
		go get("/items/slow")
		synctest.Wait()
		if status := get("/items/7").Header().Get("Cache-Status"); !strings.Contains(status, "bypass") {
			t.Errorf("got %s, want a bypass", status)
		}
		close(release)
		synctest.Wait()
		if got := get("/items/7").Body.String(); got != body {
			t.Errorf("got %.20q, want the item", got)
		}
	})
}
