package httpcache

import (
	"bufio"
	"cmp"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lamina/lamina/middleware/forwarded"
)

// mayChange reports whether a request may change its target, and so purges it (RFC 9111, section 4.4).
func (s *store) mayChange(method, path string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodConnect:
		return false
	}
	return !matchesAny(s.opts.ReadOnlyPaths, path)
}

// An address is where a request was sent, and what a load balancer says that its client asked for.
type address struct {
	host               string
	publicHost, prefix string // "" if there is none
}

// appendChanged adds the pages that a change to u drops. Other instances may have another host, so
// those include the public one, on which their entries depend.
func (s *store) appendChanged(pages []page, at address, u *url.URL) []page {
	public := *u
	public.Path = at.prefix + cmp.Or(u.Path, "/")
	return s.appendPurged(s.appendPurged(pages, at.host, u), cmp.Or(at.publicHost, at.host), &public)
}

// appendLocations adds the pages that the response to an unsafe request names on the request's own host.
func (s *store) appendLocations(pages []page, at address, target *url.URL, response http.Header) []page {
	for _, name := range []string{"Location", "Content-Location"} {
		ref := response.Get(name)
		u, err := target.Parse(ref)
		if ref == "" || err != nil {
			continue
		}
		named := canonicalHost(cmp.Or(u.Host, at.host))
		if named == canonicalHost(at.host) || named == canonicalHost(at.publicHost) {
			pages = s.appendChanged(pages, at, u)
			pages = s.appendPurged(pages, cmp.Or(at.publicHost, at.host), u) // it may have the prefix already
		}
	}
	return pages
}

// serveUnsafe forwards a request that may change its target, and purges that unless the request fails.
// Where a watcher runs, the instance also catches up with the database: before the handler, so that an
// edit does not start from a stale row, and after it, so that the client sees its own write.
//
// Both must come after the handler, which may commit its change last, and before the client sees the
// status, since it may ask for the page at once. So the response is held back until the handler has
// returned. A response that is flushed or large cannot wait, and has them done twice.
func (h *handler) serveUnsafe(w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	target := *requested(r)
	at := address{r.Host, forwarded.Host(r.Header), forwardedPrefix(r.Header)}
	pages := h.appendChanged(nil, at, &target)
	held := &heldResponse{ResponseWriter: w}
	out := &writer{client: held, ctx: ctx, header: w.Header(), direct: true}
	settle := func() error {
		h.table.Core.CatchUpWatchers(ctx)
		if out.status >= http.StatusBadRequest && ctx.Err() == nil {
			return nil
		}
		return h.table.Invalidate(ctx, pages...)
	}
	withdraw := func() {}
	var early sync.Once
	onStatus := func() {
		appendField(out.header, "Cache-Status", cacheStatus("method", ""))
		if out.status < http.StatusBadRequest {
			pages = h.appendLocations(pages, at, &target, out.header)
		}
		if !out.returned {
			held.beforeSending = func() { early.Do(func() { _ = settle() }) } // the last one reports a failure
		}
		if !out.returned && out.status < http.StatusBadRequest { // a failure would hide another request's purge
			withdraw = h.pending.add(pages, held.beforeSending)
		}
	}
	out.onStatus = onStatus
	defer func() { // also after a panic, or if the client has left, when nobody knows what has changed
		err := settle()
		withdraw()
		early.Do(func() {}) // a GET that has found it must not use ctx once a framework has taken that back
		h.table.Skip(ctx, err)
		held.beforeSending = nil
		_ = held.release() // nothing more can be said to a client that has left
	}()
	h.table.Core.CatchUpWatchers(ctx)
	out.serve(h.next, r)
	if out.status == 0 && !out.hijacked {
		onStatus()
	}
}

// pendingPurges are the purges of handlers that have written their status, and are still running. Such
// a handler may ask for its own page, to warm it, so a GET on this instance does not wait for its end.
type pendingPurges struct {
	count  atomic.Int32 // spares a hit the map
	byPage sync.Map     // page to *func()
}

func (p *pendingPurges) add(pages []page, purge func()) (withdraw func()) {
	p.count.Add(1)
	for _, id := range pages {
		p.byPage.Store(id, &purge)
	}
	return func() {
		for _, id := range pages {
			p.byPage.CompareAndDelete(id, &purge)
		}
		p.count.Add(-1)
	}
}

// runFor runs the pending purge of a page, if it has one.
func (p *pendingPurges) runFor(id page) {
	if p.count.Load() > 0 {
		if purge, ok := p.byPage.Load(id); ok {
			(*purge.(*func()))()
		}
	}
}

// A heldResponse keeps a status and a small body from the client, while beforeSending is set.
type heldResponse struct {
	http.ResponseWriter
	beforeSending func()

	status int         // 0 if nothing is held
	header http.Header // as it was when the status was written
	body   []byte
}

// WriteHeader implements [http.ResponseWriter].
func (h *heldResponse) WriteHeader(status int) {
	if h.beforeSending == nil {
		h.ResponseWriter.WriteHeader(status)
		return
	}
	h.status = status
	h.header = h.Header().Clone()
}

// Write implements [http.ResponseWriter].
func (h *heldResponse) Write(p []byte) (int, error) {
	if h.status != 0 && len(h.body)+len(p) <= smallBody {
		h.body = append(h.body, p...)
		return len(p), nil
	}
	if err := h.release(); err != nil {
		return 0, err
	}
	return h.ResponseWriter.Write(p)
}

// FlushError is the Flush of [http.ResponseController].
func (h *heldResponse) FlushError() error {
	if err := h.release(); err != nil {
		return err
	}
	return http.NewResponseController(h.ResponseWriter).Flush()
}

// Hijack implements [http.Hijacker].
func (h *heldResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if err := h.release(); err != nil {
		return nil, nil, err
	}
	return http.NewResponseController(h.ResponseWriter).Hijack()
}

// Unwrap gives [http.ResponseController] the client's deadlines.
func (h *heldResponse) Unwrap() http.ResponseWriter { return h.ResponseWriter }

// release sends what is held.
func (h *heldResponse) release() (err error) {
	if h.status == 0 {
		return nil
	}
	if h.beforeSending != nil {
		h.beforeSending()
	}
	// Fields that were set after the status are trailers, and must not go with the header.
	header := h.Header()
	later := maps.Clone(header)
	clear(header)
	maps.Copy(header, h.header)
	h.ResponseWriter.WriteHeader(h.status)
	if len(h.body) > 0 {
		_, err = h.ResponseWriter.Write(h.body)
	}
	for name, values := range later {
		if !slices.Equal(values, h.header[name]) {
			header[name] = values
		}
	}
	*h = heldResponse{ResponseWriter: h.ResponseWriter}
	return err
}
