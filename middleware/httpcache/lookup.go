package httpcache

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"
	"time"

	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/keyspace"
)

// A lookup finds the response to one GET or HEAD, for a Middleware or a Transport. It knows what the
// request may take from the cache, and nothing of how a response is made or sent.
type lookup struct {
	*store
	r        *http.Request // as a server sees it
	sent     *http.Request // as the origin is to get it
	id       page
	spelling string // tells r from other requests for the same page

	caller    caller
	requested directives
	peek      bool // it may take a stored response, but not store one

	search search
	origin origin
	own    *attempt // the last for this request's client, if there was one
	loaded bool     // a load has run for this very request
}

var errUserInURL = errors.New("the URL holds a user; give it to Request.SetBasicAuth instead")

// begin reads the request, and returns why the cache can have no part in it, if it cannot.
func (q *lookup) begin() bypass {
	q.requested = cacheControl(q.r.Header)
	if d := &q.requested; q.opts.IgnoreClientNoCache {
		d.noCache, d.noStore, d.maxAge, d.minFresh = false, false, delta{}, delta{}
	}
	// A HEAD has no body to store, so on a miss it is passed on as it is.
	q.peek = q.r.Method == http.MethodHead || q.requested.onlyIfCached
	q.search.further = q.opts.MaxVariants - 1
	detail := q.obstacle()
	switch {
	case detail == "":
		return bypass{}
	case detail == "userinfo" && q.outbound:
		return bypass{forward: "bypass", detail: detail, cause: errUserInURL}
	}
	return bypass{forward: "bypass", detail: detail}
}

func (q *lookup) obstacle() (detail string) {
	switch r, h := q.r, q.r.Header; {
	case q.table.Mode() == instance.ModeOff:
		return "off"
	case len(h["Upgrade"]) > 0:
		return "upgrade"
	case r.ContentLength != 0:
		return "request-body" // the handler might read it, and the key does not hold it
	case r.URL.User != nil:
		return "userinfo" // the key may not hold a password
	case q.requested.noStore:
		return "no-store"
	case len(h["If-Unmodified-Since"]) > 0, len(h["If-Match"]) > 0 && !strings.HasPrefix(h["If-Match"][0], madeETagPrefix):
		return "precondition" // for the origin to evaluate (RFC 9111, section 4.3.2)
	case len(q.id.Host)+len(q.id.Path)+len(q.id.Query)+len(q.spelling) > maxURLBytes:
		return "long-url"
	case q.caller.keyed > maxKeyedHeaders:
		return "many-headers"
	}
	return ""
}

// hit returns a fresh response from the local tier and how long it stays so, or nil.
func (q *lookup) hit() (*response, time.Duration) {
	for s := q.search; ; {
		var other *response // a variant for other requests
		result, _ := q.table.Serve(q.r.Context(), q.id, func(res *response, ttl time.Duration) bool {
			if !q.selects(res) {
				other = res
				return false
			}
			return q.allowed(res) && -ttl < q.freshness(res).Grace
		}, nil, s.variant(q.spelling))
		if result.Outcome == engine.Served {
			return result.Value, result.TTL
		}
		if other == nil || s.last() {
			return nil, 0
		}
		s.advance(q, other)
	}
}

// read goes through the page's entries until it finds this request's, or has loaded it. A nil Value
// with no error is a miss that loaded nothing.
func (q *lookup) read(req readRequest) (readResult, error) {
	req.Inline, req.Terms, req.Peek = true, q.terms, q.peek
	req.Credentials, req.ClaimedIdentity = q.caller.credential != "" && !q.outbound, q.identityIsClaimed()
	req.Outbound = q.outbound
	// A hit is checked after its request has ended, and a HEAD or a range would not give the whole response.
	if !req.RefreshLater && !q.peek && len(q.r.Header["Range"]) == 0 {
		req.Verify = req.Refresh
	}
	for {
		result, err := q.table.Serve(q.r.Context(), q.id, func(*response, time.Duration) bool { return false },
			func() (readRequest, bool) { return req, true }, q.search.variant(q.spelling))
		res := result.Value
		if q.loaded || err != nil || res == nil || q.selects(res) {
			return result, err
		}
		if q.search.last() {
			return readResult{}, nil
		}
		q.search.advance(q, res)
	}
}

// selects reports whether res is the variant for this request.
func (q *lookup) selects(res *response) bool {
	if q.differsIn(res) != "" {
		return false
	}
	if res.Status != http.StatusPartialContent {
		return q.matchesVary(res, q.r.Header)
	}
	_, _, holds := res.piece(q.r.Header)
	return asksForPart(q.r) && (holds || q.matchesVary(res, q.r.Header))
}

// allowed reports whether the request's credentials let it have res.
func (q *lookup) allowed(res *response) bool {
	return res.Status != 0 && q.barredFrom(res) == ""
}

// mayHave reports whether res is for this request, however old it is.
func (q *lookup) mayHave(res *response) bool { return res != nil && q.allowed(res) && q.selects(res) }

const forever = math.MaxInt64

// terms says when this request may take res, from a tier or from another request's load.
//
// It also takes two kinds that mayHave then keeps from the client. Another variant says where to
// look next. A response for a narrower audience says to go straight to the handler: a load that
// ended unshared would stop the page's other requests from waiting for each other.
func (q *lookup) terms(res *response) engine.Terms {
	switch {
	case q.selects(res):
	case q.search.last():
		return engine.Terms{Grace: -forever}
	case q.search.probes == 0:
		return engine.Terms{Grace: forever, Uncounted: true}
	default:
		return engine.Terms{Uncounted: true} // a further entry that has expired is free for this variant
	}
	if q.barredFrom(res) != "" {
		return engine.Terms{Grace: forever, Uncounted: true}
	}
	return q.freshness(res)
}

// freshness says how old res may be, by its own directives and the request's.
func (q *lookup) freshness(res *response) engine.Terms {
	requested, reuse := &q.requested, &res.Reuse
	if requested.noCache {
		return engine.Terms{Grace: -forever}
	}
	terms := engine.Terms{IfError: reuse.IfError}
	if !reuse.Revalidate {
		terms.Grace, terms.IfError = requested.maxStale.Duration, requested.ifError.or(reuse.IfError)
	}
	switch {
	case requested.maxAge.set && res.age() >= requested.maxAge.Duration:
		terms.Grace = -forever
	case requested.minFresh.set:
		terms.Grace = -requested.minFresh.Duration
	case !requested.maxAge.set && !res.superseded.Load():
		terms.WhileRevalidate = reuse.WhileRevalidate
	}
	return terms
}

func (q *lookup) missReason() string {
	if q.search.probes > 0 {
		return "vary-miss"
	}
	return "uri-miss"
}

// A bypass is why a request is passed on, with nothing stored.
type bypass struct {
	forward, detail string // for Cache-Status
	cause           error  // for the log; nil if it is nothing to mend
	barredBy        string // the name of a credential that keeps the request from the cache
}

// unlessPrivate returns b, or a bypass that is nothing to mend if the response is for one client anyway.
func (b bypass) unlessPrivate(response http.Header) bypass {
	if d := cacheControl(response); d.private || d.noStore {
		return bypass{detail: "a private response"}
	}
	return b
}

func (b bypass) status() string { return cacheStatus(b.forward, b.detail) }

// skip counts a request that is passed on.
func (q *lookup) skip(why bypass) {
	if why.barredBy != "" {
		q.table.Barred(q.noteOf(why).Reason, shorten(why.barredBy))
	}
	q.table.SkipFor(q.r.Context(), q.noteOf(why), why.cause)
}

// whyNoResponse explains a read that loaded nothing, and gave nothing that the request may have.
func (q *lookup) whyNoResponse(result readResult, err error) bypass {
	switch res := result.Value; {
	case errors.Is(err, errIncomplete), errors.Is(err, errServerError), res != nil && res.Status == 0: // another's load
		return bypass{forward: q.missReason(), detail: "retry"}
	case errors.Is(err, keyspace.ErrMissingDimension):
		err = fmt.Errorf("%w; set it before the request reaches the cache", err)
		return bypass{forward: "bypass", detail: "dimension", cause: err}
	case err != nil:
		return bypass{forward: "bypass", detail: "error", cause: err}
	case res != nil:
		return bypass{forward: "request", detail: credentials, barredBy: q.barredFrom(res)}
	case q.r.Method == http.MethodHead:
		return bypass{forward: q.missReason(), detail: "head"}
	}
	return bypass{forward: q.missReason(), detail: "range"} // only a Transport peeks for anything else
}
