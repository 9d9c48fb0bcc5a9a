package grpccache_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/lamina/lamina/statuspage"
)

func TestStatusPageExplainsAndInvalidatesARequest(t *testing.T) {
	inEachKind(t, func(t *testing.T, k kind) {
		in := start(t, setup{kind: k, service: new(service)})
		page, err := statuspage.New(in.cache, statuspage.Options{AllowActions: true, ShowValues: true})
		must(t, err)
		form := url.Values{"view": {"explain"}, "format": {"json"}, "entity": {strings.ReplaceAll(k.method()[1:], "/", ".")}}
		if k == unaryClient {
			form.Set("target", " passthrough:///server\n")
		}
		ask := func(request, want string) {
			t.Helper()
			form.Set("request", request)
			w := httptest.NewRecorder()
			page.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/?"+form.Encode(), nil))
			if !regexp.MustCompile(want).Match(w.Body.Bytes()) {
				t.Errorf("the answer for %q lacks %q: %s", request, want, w.Body)
			}
		}
		in.call(t.Context()).want(t, "1", "miss")
		ask("{}", `(?s)"valid".*"OK\\n.*(username|payload)`)
		ask(`{"payload": {"body": "AA=="}}`, `"l1":\s*{\s*"status":\s*"absent"`)
		ask(`{"colour": 1}`, "is not a grpc.testing.* as JSON.*colour")
		in.call(t.Context()).want(t, "1", "hit")

		form.Set("action", "invalidate")
		ask(" ", "done")
		in.call(t.Context()).want(t, "2", "miss")
	})
}
