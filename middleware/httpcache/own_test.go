package httpcache_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
)

// A leavingClient calls a function when its response is flushed.
type leavingClient struct {
	*httptest.ResponseRecorder
	leave func()
}

func (c leavingClient) Flush() { c.leave() }

// Once a response is flushed and its client has left, fasthttp gives the request's buffers to another
// request, although the handler has not returned.
func TestRunAfterTheResponseOwnsItsRequest(t *testing.T) {
	tenant := keyspace.NewDimension("tenant", nil)
	for name, condition := range map[string]string{"refresh": "", "fill after a 304": `If-None-Match: "1"`} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				opts := staleForAnHour
				opts.Scope = []*keyspace.Dimension{tenant}
				s := newSite(t, opts, func(w http.ResponseWriter, r *http.Request) {
					owner, _ := tenant.Value(r.Context())
					if condition != "" {
						w.Header().Set("Etag", `"1"`)
					}
					http.ServeContent(w, r, "", time.Time{}, strings.NewReader(fmt.Sprint(r.Header.Get("Run"), " ", owner, r.URL.Path)))
				})
				s.Handler = httpcache.BindHeader(tenant, "Tenant")(s.Handler)
				if condition == "" {
					s.expect("1 acme/915", "/915", "Tenant: acme")
					time.Sleep(time.Minute)
				}

				buffer := []byte("acme/915")
				text, r := unsafe.String(&buffer[0], len(buffer)), request("GET", "/", condition)
				r.Header["Tenant"], r.RequestURI, r.URL.Path = []string{text[:4]}, text[4:], text[4:]
				s.ServeHTTP(leavingClient{httptest.NewRecorder(), func() { copy(buffer, "bolt/777") }}, r)
				s.expect("2 acme/915", "/915", "Tenant: acme")
			})
		})
	}
}
