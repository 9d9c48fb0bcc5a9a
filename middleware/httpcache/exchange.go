package httpcache

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/keyspace"
)

// An exchange is one GET or HEAD on its way through the cache.
type exchange struct {
	*handler
	w        http.ResponseWriter
	standing standing
	asks     directives
	peek     bool // it may take a stored response, but not store one
	search   search
	fill     *fill // the run of the handler for this request, if there was one

	mu sync.Mutex // guards r against a background refresh, which may outlive the request
	r  *http.Request
}

func (x *exchange) serve() {
	r := x.r
	x.standing, x.asks = x.standingOf(r), cacheControl(r.Header)
	if x.opts.IgnoreClientNoCache {
		x.asks.noCache, x.asks.noStore, x.asks.maxAge, x.asks.minFresh = false, false, delta{}, delta{}
	}
	id, spelling := x.locate(r)
	if detail := x.bypass(id); detail != "" {
		x.pass("bypass", detail, nil)
		return
	}

	// A HEAD has no body to store, so on a miss it goes to the handler as it is.
	x.peek = r.Method == http.MethodHead || x.asks.onlyIfCached
	req := engine.Request[page, *response]{Inline: true, Load: x.load, Terms: x.terms, Peek: x.peek}
	if x.opts.BackgroundRefresh {
		req.Refresh = x.refresh
	}
	// Inside another load the dimension is always set, or that load would seem to depend on it.
	nested := ambient.From(r.Context()).Env() != nil
	for x.search.further = x.opts.MaxVariants - 1; ; {
		ctx := r.Context()
		if nested || spelling != "" || x.search.slot > 0 {
			ctx = x.variant.With(ctx, x.search.variant(spelling))
		}
		result, err := x.table.Read(ctx, id, req)
		res := result.Value
		switch {
		case x.fill != nil:
			x.fill.conclude(result, err)
		case err != nil:
			x.fail(err)
		case res != nil && x.mayHave(res):
			if result.Source == engine.Stale && x.refreshesItself() && -result.TTL < x.terms(res).WhileRevalidate {
				x.sendAndRefresh(ctx, id, result)
			} else {
				x.hit(result)
			}
		case res != nil && res.selects(r.Header):
			x.pass("request", "credentials", nil)
		case res != nil && !x.search.last():
			x.search.advance(res, r.Header)
			continue
		default:
			x.pass(x.missReason(), "", nil)
		}
		return
	}
}

// bypass returns why the cache can have no part in the request, or "".
func (x *exchange) bypass(id page) string {
	h := x.r.Header
	switch {
	case len(h["Upgrade"]) > 0:
		return "upgrade"
	case x.r.ContentLength != 0:
		return "request-body" // the handler might read it, and the key does not hold it
	case x.r.URL.User != nil:
		return "userinfo" // the key may not hold a password
	case x.asks.noStore:
		return "no-store"
	case len(h["If-Unmodified-Since"]) > 0, len(h["If-Match"]) > 0 && !strings.HasPrefix(h["If-Match"][0], madeETagPrefix):
		return "precondition" // for the origin to evaluate (RFC 9111, section 4.3.2)
	case len(id.Host)+len(id.Path)+len(id.Query) > maxURLBytes:
		return "long-url"
	}
	return ""
}

// mayHave reports whether res is for this request, however old it is.
func (x *exchange) mayHave(res *response) bool {
	return res.Status != 0 && x.standing <= res.Reuse.Audience && res.selects(x.r.Header)
}

// terms says when this request may take res, from a tier or from another request's handler.
//
// It also takes two kinds that mayHave then keeps from the client. Another variant says where to
// look next. A response for a lower standing says to go straight to the handler: a load that
// ended unshared would stop the page's other requests from waiting for each other.
func (x *exchange) terms(res *response) engine.Terms {
	const forever = math.MaxInt64
	x.mu.Lock()
	selected := res.selects(x.r.Header)
	x.mu.Unlock()
	asks, reuse := &x.asks, &res.Reuse
	switch {
	case selected:
	case x.search.last():
		return engine.Terms{Grace: -forever}
	case x.search.probes == 0:
		return engine.Terms{Grace: forever, Uncounted: true}
	default:
		return engine.Terms{Uncounted: true} // a further entry that has expired is free for this variant
	}
	if x.standing > reuse.Audience {
		return engine.Terms{Grace: forever, Uncounted: true}
	}
	if asks.noCache {
		return engine.Terms{Grace: -forever}
	}
	terms := engine.Terms{IfError: reuse.IfError}
	if !reuse.Revalidate {
		terms.Grace, terms.IfError = asks.maxStale.Duration, asks.ifError.or(reuse.IfError)
	}
	switch {
	case asks.maxAge.set && res.age() >= asks.maxAge.Duration:
		terms.Grace = -forever
	case asks.minFresh.set:
		terms.Grace = -asks.minFresh.Duration
	case !asks.maxAge.set && !res.refreshes.withdrawn.Load():
		if terms.WhileRevalidate = reuse.WhileRevalidate; x.refreshesItself() {
			terms.Grace = max(terms.Grace, terms.WhileRevalidate)
		}
	}
	return terms
}

// refreshesItself reports whether an expired response is refreshed by this request, not by the engine.
func (x *exchange) refreshesItself() bool { return !x.opts.BackgroundRefresh && !x.peek }

func (x *exchange) hit(result engine.Result[*response]) {
	r := x.r
	if result.Source == engine.Joined {
		result.Value.send(x.w, r, cacheStatus(x.missReason(), "")+"; collapsed")
		return
	}
	if result.Source == engine.Stale && x.opts.BackgroundRefresh {
		// A refresh may have started, and r is the server's again when this request ends.
		x.mu.Lock()
		x.r = r.Clone(r.Context())
		x.mu.Unlock()
	}
	result.Value.send(x.w, r, hitStatus(result.TTL))
}

func (x *exchange) missReason() string {
	if x.search.probes > 0 {
		return "vary-miss"
	}
	return "uri-miss"
}

// fail answers a request whose read ended before its handler ran.
func (x *exchange) fail(err error) {
	switch {
	case x.r.Context().Err() != nil:
		http.Error(x.w, "the request ended while it waited for the response", http.StatusServiceUnavailable)
	case errors.Is(err, errIncomplete) || errors.Is(err, errServerError): // of another request's handler
		x.pass(x.missReason(), "", nil)
	case errors.Is(err, keyspace.ErrMissingDimension):
		x.pass("bypass", "dimension", fmt.Errorf("%w; authentication and binders go outside the middleware", err))
	default:
		x.pass("bypass", "error", err)
	}
}

// pass gives the request to the handler, and stores nothing.
func (x *exchange) pass(forward, detail string, cause error) {
	ctx := x.r.Context()
	x.table.Skip(ctx, cause)
	if x.asks.onlyIfCached { // RFC 9111, section 5.2.1.7
		x.w.Header().Add("Cache-Status", "lamina; detail=only-if-cached")
		http.Error(x.w, "the response is not cached", http.StatusGatewayTimeout)
		return
	}
	out := &relay{client: x.w, ctx: ctx, header: make(http.Header), note: cacheStatus(forward, detail)}
	out.run(x.next, x.forHandler(ctx))
}

// forHandler returns a copy of the request that the handler may change.
func (x *exchange) forHandler(ctx context.Context) *http.Request {
	x.mu.Lock()
	r := x.r.Clone(ctx)
	x.mu.Unlock()
	x.hideQuery(r)
	return r
}

// load runs the handler for this request's client.
func (x *exchange) load(ctx context.Context, _ page, l *engine.Load[*response]) (*response, error) {
	if x.opts.MaxConcurrentLoads > 0 { // nothing tells a slow response from one that never ends
		defer time.AfterFunc(x.opts.LoadTimeout, l.FreeTurn).Stop()
	}
	x.fill = &fill{x: x, load: l, patience: slowClient}
	return x.fill.run(ctx, x.w, x.forHandler(ctx))
}
