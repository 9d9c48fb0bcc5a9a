package cache_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/middleware/httpcache"
)

// The handler's ETag covers its template, and it leaves the product to the cache's dependencies.
//
//	a request finds the expired page, still valid
//	                                  the product is invalidated
//	its claim fails, or not
//	the handler answers 304
//	                                  the next request must not get the old page
func TestRevalidationDoesNotReviveAnInvalidatedPage(t *testing.T) {
	for _, claimFails := range []bool{true, false} {
		for _, by := range []string{"record", "tag", "another instance"} {
			t.Run(fmt.Sprintf("invalidated by %s, the claim fails %v", by, claimFails), func(t *testing.T) {
				inBubble(t, func(t *testing.T, f *fleet) {
					n, db, ctx := f.node(), new(origin), t.Context()
					products := defineOn(n, revSpec{Load: db.tagged("sale")})
					pages, err := httpcache.New(n.Cache, httpcache.Options{Name: "page", TTL: time.Minute})
					noErr(t, err)
					handler := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						if w.Header().Set("ETag", `"template"`); r.Header.Get("If-None-Match") == `"template"` {
							w.WriteHeader(http.StatusNotModified)
							return
						}
						rev, err := products.Get(r.Context(), 1)
						fmt.Fprint(w, rev, err)
					}))
					get := func() (string, error) {
						w := httptest.NewRecorder()
						handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "http://shop.example/", nil))
						return w.Body.String(), nil
					}
					inBackground(t, get).want("0 <nil>")
					elapse(2 * time.Minute)

					claim := newGate(t)
					n.trap(opOn(backend.Add, ":lease:"), func(ctx context.Context, ops []backend.Op) {
						if claim.pass(ctx); !claimFails {
							n.inner.Do(ctx, ops)
							return
						}
						for i := range ops {
							ops[i].Err = errors.New("connection reset")
						}
					})
					revalidating := inBackground(t, get)
					claim.await()
					db.set(1, 1)
					switch by {
					case "record":
						noErr(t, products.Invalidate(ctx, 1))
					case "tag":
						noErr(t, n.InvalidateTags(ctx, "sale"))
					default:
						noErr(t, defineOn(f.node(), revSpec{}).Invalidate(ctx, 1))
					}
					claim.open()
					_, _ = revalidating.wait() // it began before the invalidation, so either page will do
					inBackground(t, get).want("1 <nil>")
				})
			})
		}
	}
}
