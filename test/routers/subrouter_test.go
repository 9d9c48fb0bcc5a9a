package routers

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/lamina/lamina/middleware/httpcache"
)

// subrouted serves /items/{id} from a subrouter behind the cache. A request that is routed twice
// reaches /{id}, since chi has cut /items from its path by then.
func subrouted(t *testing.T, item http.HandlerFunc) func(header ...string) *httptest.ResponseRecorder {
	router := chi.NewRouter()
	router.Use(newMiddleware(t, httpcache.Options{}).Handler)
	router.Route("/items", func(r chi.Router) { r.Get("/{id}", item) })
	router.Get("/{id}", chiItem(func(string) string { return "another page" }))
	return func(header ...string) *httptest.ResponseRecorder {
		r := httptest.NewRequest(http.MethodGet, "/items/7", nil)
		for _, line := range header {
			name, value, _ := strings.Cut(line, ": ")
			r.Header.Set(name, value)
		}
		w := httptest.NewRecorder()
		router.ServeHTTP(w, r)
		return w
	}
}

func TestAPartialAnswerFromASubrouterFillsItsOwnPage(t *testing.T) {
	for header, status := range map[string]int{
		`If-None-Match: "1"`: http.StatusNotModified,
		"Range: bytes=0-1":   http.StatusPartialContent,
	} {
		get := subrouted(t, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Etag", `"1"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("item "+chi.URLParam(r, "id")))
		})
		if w := get(header); w.Code != status {
			t.Errorf("%s: got status %d, want %d", header, w.Code, status)
		}
		w := get()
		if status := w.Header().Get("Cache-Status"); w.Body.String() != "item 7" || !strings.Contains(status, "hit") {
			t.Errorf("after %s: got %q (%s), want a hit of item 7", header, w.Body, status)
		}
	}
}

func TestASubrouterIsAskedAgainAfterA304ForAnotherResponse(t *testing.T) {
	version := "1"
	get := subrouted(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Etag", `"`+version+`"`)
		if r.Header.Get("If-None-Match") != "" {
			w.WriteHeader(http.StatusNotModified)
			return
		}
		_, _ = io.WriteString(w, "version "+version)
	})
	get()
	version = "2"
	if w := get("Cache-Control: no-cache"); w.Body.String() != "version 2" {
		t.Errorf("got %q, want version 2", w.Body)
	}
}
