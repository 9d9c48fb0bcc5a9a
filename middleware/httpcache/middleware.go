package httpcache

import (
	"context"
	"net/http"

	"github.com/lamina/lamina/cache"
)

// A Middleware caches the responses of the handlers that it wraps. It is safe for concurrent use.
// They share its keys, so two handlers that answer the same URL need a Middleware each.
type Middleware struct {
	*store
	pending *pendingPurges
}

// New adds an HTTP cache to c. It refuses bad options with an error that names the field.
func New(c *cache.Cache, opts Options) (*Middleware, error) {
	s := &store{opts: opts}
	if err := s.define(c); err != nil {
		return nil, s.wrap(err)
	}
	return &Middleware{s, new(pendingPurges)}, nil
}

// Handler returns next behind the cache.
//
// For a GET or HEAD, next starts with an empty header map: what outer middleware has set is sent
// with every response, and never stored. Recovery from panics goes outside too: inside, it makes a
// response that was cut short look complete.
func (m *Middleware) Handler(next http.Handler) http.Handler {
	return &handler{Middleware: *m, next: next}
}

// Invalidate purges absolute URLs, such as "https://example.com/items?page=2", in all their
// variants and spellings, and under both http and https. It needs only the scopes from ctx, and promises what
// [cache.Entity.Invalidate] does. A bad URL is an error, and the others are still purged.
//
// Tags and scopes are purged through the [cache.Cache].
func (m *Middleware) Invalidate(ctx context.Context, urls ...string) error {
	return m.invalidate(ctx, urls)
}

// InvalidateAll purges all the middleware's responses, in every scope.
func (m *Middleware) InvalidateAll(ctx context.Context) error {
	return m.table.InvalidateAll(ctx)
}

// A handler is one handler behind a Middleware.
type handler struct {
	Middleware
	next http.Handler
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r = h.withoutIgnoredCookies(r)
	switch {
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		v := &visit{lookup: lookup{store: h.store, r: r, sent: r}, handler: h, w: w}
		v.serve()
	case h.mayChange(r.Method, requested(r).Path):
		h.serveUnsafe(w, r)
	default:
		h.table.Skip(r.Context(), nil)
		appendField(w.Header(), "Cache-Status", cacheStatus("method", ""))
		h.next.ServeHTTP(w, r)
	}
}
