package httpcache

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
)

// A GET finds a POST's pending purge, and calls it only after the POST has ended. By then a framework may have given
// the POST's context to another request.
func TestAPendingPurgeEndsWithItsRequest(t *testing.T) {
	c := cachetest.New(t, cache.Config{})
	m, err := New(c, Options{Name: "pages"})
	if err != nil {
		t.Fatal(err)
	}
	var found any
	m.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusOK)
		found, _ = m.pending.byPage.Load(page{"http", "example.com", "/", ""})
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil))
	before := c.Stats().Invalidations
	(*found.(*func()))()
	if after := c.Stats().Invalidations; before == 0 || after != before {
		t.Errorf("%d invalidations by the POST's end, and %d after it", before, after)
	}
}
