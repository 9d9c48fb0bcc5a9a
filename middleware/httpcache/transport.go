package httpcache

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/middleware/internal/fieldkey"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// A Transport is an [http.RoundTripper] that caches the responses to the calls that a service makes.
// It follows the rules of a [Middleware], with the upstream in the handler's place, and these:
//
//   - A call with credentials or cookies, and a response that is private, are cached only under an
//     Identity dimension. The key then holds a digest of the credentials too. If they could be guessed,
//     instances share the response only if they have a [cache.Encryption] with an IDKey.
//   - An error of the next transport is returned as it is, unless an expired response stands in under
//     StaleIfError. An expired response may stand in for a 429 too.
//   - A response that will be stored is read whole before RoundTrip returns. Any other is streamed.
//   - An entity whose loader calls through it, with the loader's context, expires with the response
//     and is purged with it.
//
// It is safe for concurrent use.
type Transport struct {
	*store
	next http.RoundTripper
}

// NewTransport adds a cache of outbound calls to c. Misses go to next, or to [http.DefaultTransport] if
// that is nil. Whatever adds credentials, such as an OAuth2 transport, belongs outside the Transport.
// It refuses bad options with an error that names the field.
func NewTransport(c *cache.Cache, next http.RoundTripper, opts Options) (*Transport, error) {
	opts.BackgroundRefresh = true
	s := &store{opts: opts, outbound: true}
	if opts.Public {
		return nil, s.wrap(errors.New(
			"field Public is for a Middleware; to cache calls with credentials, put an Identity dimension in Scope or Vary"))
	}
	if err := s.define(c); err != nil {
		return nil, s.wrap(err)
	}
	return &Transport{s, cmp.Or(next, http.DefaultTransport)}, nil
}

// Invalidate purges absolute URLs, as [Middleware.Invalidate] does.
func (t *Transport) Invalidate(ctx context.Context, urls ...string) error {
	return t.invalidate(ctx, urls)
}

// InvalidateAll purges all the transport's responses, in every scope.
func (t *Transport) InvalidateAll(ctx context.Context) error { return t.table.InvalidateAll(ctx) }

// CloseIdleConnections lets [http.Client.CloseIdleConnections] reach the next transport.
func (t *Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.next}).CloseIdleConnections()
}

// RoundTrip implements [http.RoundTripper].
func (t *Transport) RoundTrip(req *http.Request) (res *http.Response, err error) {
	sent := t.withoutIgnoredCookies(req)
	switch method := cmp.Or(req.Method, http.MethodGet); {
	case req.URL == nil:
		return t.next.RoundTrip(req) // which says what is wrong
	case method == http.MethodGet || method == http.MethodHead:
		res, err = (&call{lookup: lookup{store: t.store, r: asServerSees(sent), sent: sent}, next: t.next}).do()
	default:
		res, err = t.forward(sent)
	}
	if res != nil {
		res.Request = req
	}
	return res, err
}

// forward sends a request whose method is not cached, and purges what it may have changed. After an
// error nobody knows whether it has.
func (t *Transport) forward(req *http.Request) (*http.Response, error) {
	res, err := t.next.RoundTrip(req)
	var purgeErr error
	if u := req.URL; t.mayChange(req.Method, u.Path) && (err != nil || res.StatusCode < http.StatusBadRequest) {
		pages := t.appendPurged(nil, u.Host, u)
		if err == nil {
			pages = t.appendLocations(pages, address{host: u.Host, publicHost: req.Host}, u, res.Header)
		}
		purgeErr = t.table.Invalidate(instance.Undeferred(req.Context()), pages...) // a rollback does not undo the call
	}
	t.table.Skip(context.Background(), purgeErr) // not the call's context: a loader that POSTs may still be cached
	return withStatus(res, cacheStatus("method", "")), err
}

func withStatus(res *http.Response, status string) *http.Response {
	if res != nil {
		if res.Header == nil {
			res.Header = make(http.Header)
		}
		appendField(res.Header, "Cache-Status", status)
	}
	return res
}

// A call is one GET or HEAD on its way through a Transport.
type call struct {
	lookup
	next http.RoundTripper

	// What the next transport returned to this very call, if it was asked. All of the body is still to be read.
	res *http.Response
	err error
}

func (c *call) do() (*http.Response, error) {
	ctx := c.r.Context()
	c.readCaller()
	c.id, c.spelling = c.locateOutbound(c.r)
	why := c.begin()
	switch {
	case why.forward != "":
		return c.pass(why)
	case c.caller.credential != "" && !c.trusted:
		return c.pass(bypass{forward: "bypass", detail: credentials, barredBy: c.caller.credential})
	case ctx.Err() != nil:
		c.table.Cancelled(ctx)
		return nil, context.Cause(ctx)
	}
	if res, ttl := c.hit(); res != nil {
		return c.respond(res, hitStatus(ttl)), nil
	}

	c.peek = c.peek || len(c.r.Header["Range"]) > 0 // the caller has no use for the whole
	c.sent = copyRequest(c.sent)
	c.origin = c
	c.r = asServerSees(c.sent)
	cloneAll(&c.id.Scheme, &c.id.Host)
	o := c.miss(readRequest{Load: c.load})
	switch {
	case o.cancelled:
		return nil, cmp.Or(context.Cause(ctx), context.DeadlineExceeded) // its timer may have yet to fire
	case o.pass.forward != "":
		return c.pass(o.pass)
	case o.res == nil:
		return withStatus(c.res, o.status), c.err
	case c.own != nil && c.err == nil:
		_ = c.res.Body.Close() // a stored response takes its place
	}
	return c.respond(o.res, o.status), nil
}

// asServerSees returns r, or a copy, with what a client may leave loose made plain: its method, the
// names of its headers, and whether it has a body.
func asServerSees(r *http.Request) *http.Request {
	if r.Method != "" && (r.Body == nil || r.Body == http.NoBody) && isCanonical(r.Header) {
		return r
	}
	seen := r.WithContext(r.Context())
	seen.Method = cmp.Or(r.Method, http.MethodGet)
	seen.Header = canonicalHeader(r.Header)
	if r.Body != nil && r.Body != http.NoBody {
		seen.ContentLength = -1
	}
	return seen
}

// outboundID returns the id of an upstream's page. Its path and query are a digest, because APIs take
// secrets in both. It is part of the stored format.
func (p page) outboundID() page {
	p = p.normal()
	return page{Scheme: p.Scheme, Host: p.Host, Path: digest(fmt.Appendf(nil, "%q%q", p.Path, p.Query))}
}

// hasGuessableSecret reports whether the id of an upstream's page must leave out the secrets of its query. That id
// is never keyed, since every instance must find it to purge it.
func (s *store) hasGuessableSecret(u *url.URL) bool {
	var credentials fieldkey.Credentials
	credentials.AddQuery(s.filterQuery(u.RawQuery))
	return credentials.Guessable()
}

// locateOutbound returns the page of a call, and a digest of its exact URL and its credentials.
func (s *store) locateOutbound(r *http.Request) (p page, spelling string) {
	u := *r.URL
	u.RawQuery = s.filterQuery(u.RawQuery)
	b := fmt.Appendf(make([]byte, 0, 256), "%q%q%q%q%q",
		u.Host, cmp.Or(r.Host, u.Host), u.RequestURI(), s.forwardedSpelling(r.Header), r.Header["Cookie"])
	var credentials fieldkey.Credentials
	credentials.AddQuery(u.RawQuery)
	dropSecrets := credentials.Guessable() // as hasGuessableSecret says, and so before any header is added
	for _, name := range s.namesOf(nil, r.Header, fieldname.Credential) {
		credentials.AddField(name, r.Header[name])
		if name != "Cookie" {
			b = fmt.Appendf(b, "%s%q", name, r.Header[name])
		}
	}
	return s.pageOf(u.Scheme, u.Host, &u, dropSecrets).outboundID(), s.digestSpelling(b, credentials)
}

func digest(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:16])
}

// pass gives the call to the next transport, and stores nothing.
func (c *call) pass(why bypass) (*http.Response, error) {
	c.skip(why)
	if c.requested.onlyIfCached {
		if c.sent.Body != nil {
			_ = c.sent.Body.Close() // a RoundTripper must; nothing was read
		}
		w := &collector{header: make(http.Header)}
		sendNotCached(w)
		return w.response(), nil
	}
	res, err := c.next.RoundTrip(c.forOrigin(c.r.Context()))
	return withStatus(res, why.status()), err
}

// respond returns the caller's own copy of a stored response.
func (c *call) respond(res *response, status string) *http.Response {
	w := &collector{header: make(http.Header, len(res.Header)+4)}
	c.send(w, c.r, res, status)
	if len(w.header["Content-Type"]) == 0 {
		delete(w.header, "Content-Type")
	}
	return w.response()
}

// A collector is a ResponseWriter that makes an [http.Response].
type collector struct {
	header http.Header
	status int
	body   []byte
}

func (w *collector) Header() http.Header    { return w.header }
func (w *collector) WriteHeader(status int) { w.status = status }

func (w *collector) Write(p []byte) (int, error) {
	w.body = append(w.body, p...)
	return len(p), nil
}

func (w *collector) response() *http.Response {
	length, err := strconv.ParseInt(w.header.Get("Content-Length"), 10, 64)
	if err != nil {
		length = int64(len(w.body))
	}
	return &http.Response{
		Status: strconv.Itoa(w.status) + " " + http.StatusText(w.status), StatusCode: w.status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		Header: w.header, ContentLength: length, Body: io.NopCloser(bytes.NewReader(w.body)),
	}
}
