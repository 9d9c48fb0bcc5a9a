package httpcache

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/keyspace"
)

// A Middleware caches the responses of the handlers that it wraps. It is safe for concurrent use.
// They share its keys, so two handlers that answer the same URL need a Middleware each.
type Middleware struct {
	opts    Options
	table   *engine.Table[page, *response]
	variant *keyspace.Dimension // tells apart the entries of one page

	// trusted says that a response cannot reach the wrong user: it is the same for all, or the key says who asks.
	trusted bool
}

// New adds an HTTP cache to c. It refuses bad options with an error that names the field.
func New(c *cache.Cache, opts Options) (*Middleware, error) {
	m := &Middleware{opts: opts, variant: keyspace.NewDimension("http.variant", &keyspace.DimensionOptions{Default: "0"})}
	if err := m.define(c); err != nil {
		return nil, fmt.Errorf("httpcache: middleware %q: %w", opts.Name, err)
	}
	return m, nil
}

func (m *Middleware) define(c *cache.Cache) error {
	if c == nil {
		return errors.New("the Cache is nil")
	}
	o := &m.opts
	if err := o.settle(); err != nil {
		return err
	}
	m.trusted = o.Public || slices.ContainsFunc(ambient.UnwrapAll(slices.Concat(o.Scope, o.Vary)),
		func(d *ambient.Dimension) bool { return d != nil && d.Identity })
	plan, err := codec.For[stored](codec.Msgpack{})
	if err != nil {
		return err
	}
	m.table, err = engine.Define(engine.Of(c), engine.Definition[page, *response]{
		Policy: engine.Policy{
			Kind: "http", Name: o.Name, Version: o.Version, VersionNote: o.VersionNote, Codec: codec.Msgpack{}.Name(),
			Scope: o.Scope, Vary: append(o.Vary, m.variant), TTL: o.TTL,
			StaleWhileRevalidate: o.StaleWhileRevalidate, StaleIfError: o.StaleIfError,
			LoadTimeout: o.LoadTimeout, MaxConcurrentLoads: o.MaxConcurrentLoads,
			StoreOnSecondUse: o.StoreOnSecondUse, MaxNewKeysPerSecond: o.MaxNewKeysPerSecond,
			AlwaysCheck: o.AlwaysCheck, Shared: true,
		},
		Coder: coder{plan, m.trusted},
	})
	return err
}

// Handler returns next behind the cache.
//
// For a GET or HEAD, next starts with an empty header map: what outer middleware has set is sent
// with every response, and never stored. Recovery from panics goes outside too: inside, it makes a
// response that was cut short look complete.
func (m *Middleware) Handler(next http.Handler) http.Handler {
	return &handler{Middleware: m, next: next}
}

// Invalidate purges absolute URLs, such as "https://example.com/items?page=2", in all their
// variants and under both http and https. It needs only the scopes from ctx, and promises what
// [cache.Entity.Invalidate] does. A bad URL is an error, and the others are still purged.
//
// Tags and scopes are purged through the [cache.Cache].
func (m *Middleware) Invalidate(ctx context.Context, urls ...string) error {
	var pages []page
	var bad error
	for i, text := range urls {
		u, err := url.Parse(strings.TrimSpace(text))
		if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
			bad = fmt.Errorf("httpcache: middleware %q: Invalidate: urls[%d] is not an absolute URL, such as https://example.com/items", m.opts.Name, i)
			continue
		}
		pages = m.appendPages(pages, u.Host, u)
	}
	return errors.Join(m.table.Invalidate(ctx, pages...), bad)
}

// InvalidateAll purges all the middleware's responses, in every scope.
func (m *Middleware) InvalidateAll(ctx context.Context) error {
	return m.table.InvalidateAll(ctx)
}

// A handler is one handler behind a Middleware.
type handler struct {
	*Middleware
	next http.Handler
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch r.Method {
	case http.MethodGet, http.MethodHead:
		x := &exchange{handler: h, w: w, r: r}
		x.serve()
	case http.MethodOptions, http.MethodTrace, http.MethodConnect:
		h.table.Skip(r.Context(), nil)
		h.next.ServeHTTP(w, r)
	default:
		h.serveUnsafe(w, r)
	}
}

// serveUnsafe forwards a request that may change its target, and purges that unless the request
// fails (RFC 9111, section 4.4). It purges before the client can see the status, and again after
// the handler, which may commit its change last.
func (h *handler) serveUnsafe(w http.ResponseWriter, r *http.Request) {
	ctx, host, target := r.Context(), r.Host, *requested(r)
	pages := h.appendPages(nil, host, &target)
	out := &relay{client: w, ctx: ctx, header: w.Header(), direct: true}
	decide := func() {
		appendField(out.header, "Cache-Status", cacheStatus("method", ""))
		if out.status >= http.StatusBadRequest {
			return
		}
		for _, name := range []string{"Location", "Content-Location"} {
			if ref := out.header.Get(name); ref != "" {
				u, err := target.Parse(ref)
				if err == nil && (u.Host == "" || canonicalHost(u.Host) == canonicalHost(host)) {
					pages = h.appendPages(pages, host, u)
				}
			}
		}
		if !out.returned {
			_ = h.table.Invalidate(ctx, pages...) // the second purge reports a failure
		}
	}
	out.decide = decide
	defer func() { // also after a panic, or if the client has left, when nobody knows what has changed
		var err error
		if out.status < http.StatusBadRequest || ctx.Err() != nil {
			err = h.table.Invalidate(ctx, pages...)
		}
		h.table.Skip(ctx, err)
	}()
	if out.run(h.next, r); out.status == 0 && !out.hijacked {
		decide()
	}
}
