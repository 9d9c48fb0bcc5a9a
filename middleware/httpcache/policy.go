package httpcache

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

const (
	// keepToValidate is how long an expired response with a validator is kept, for the handler to answer 304.
	keepToValidate = time.Hour
	// maxHeaderBytes limits the names and values of a stored response's header.
	maxHeaderBytes = 64 << 10
	// heuristicShare divides the time since Last-Modified (RFC 9111, section 4.2.2).
	heuristicShare = 10
)

// A head is the start of a handler's response, and what is known of how it came.
type head struct {
	status          int
	header          http.Header // with canonical names
	asked, answered time.Time
	ttl             time.Duration // from cache.SetTTL; 0 if it was not called
	part            bool          // it is a 206 that may be stored for requests with the same Range
}

// A decision says how a response may be reused.
type decision struct {
	refusal string // why it may not be stored, as a token for Cache-Status; "" if it may

	saw string // the name of what in the request is the cause of the refusal, if anything is

	unkeyed string // a header of the request that could matter, and will not make a variant

	reuse
	unshared     []string      // fields that are for this response's own client
	fresh, spare time.Duration // from now
}

// A statement is what a response's own header says to this cache.
type statement struct {
	directives            // those that govern
	general    directives // those of Cache-Control
	unshared   []string   // fields that are for the response's own client
	lifetime   time.Duration
	stated     bool // it has a lifetime, even if that is 0
}

// statementOf reads the header of a response that came at the given time.
func (s *store) statementOf(h http.Header, answered time.Time) (st statement) {
	st.general = cacheControl(h)
	st.unshared = st.general.narrow(h)
	if s.isPrivateCache() {
		st.general.private = false
		st.general.proxyRevalidate = false
		st.general.sMaxAge = delta{}
	}
	var targeted bool
	st.directives, targeted = s.governing(st.general, h)
	st.lifetime, st.stated = statedLifetime(st.directives, h, targeted, answered)
	return st
}

// dateOf returns when a response was made, or else when it came.
func dateOf(h http.Header, answered time.Time) time.Time {
	if date, ok := httpDate(h["Date"], answered); ok {
		return date
	}
	return answered
}

// forCaches reports whether the header gives the response some life, and so was written with caches in mind.
func (st *statement) forCaches() bool { return st.lifetime > 0 && !st.noCache && !st.general.noStore }

// decide says whether a shared cache may store a response, for whom and for how long
// (RFC 9111, sections 3 and 4.2).
func (q *lookup) decide(h head, now time.Time) decision {
	s := q.store
	d := s.statementOf(h.header, h.answered)
	general := d.general
	lifetime := d.lifetime
	r := decision{unshared: d.unshared}

	// No option overrides a no-store. The response itself can, with a lifetime that is addressed to
	// this kind of cache (RFC 9213, section 2.2; RFC 9111, section 5.2.2.3).
	understood := d.mustUnderstand && http.StatusText(h.status) != ""
	noStore := d.noStore && !understood || general.noStore && lifetime <= 0 || d.mustUnderstand && !understood
	switch {
	case endless(h.header):
		return decision{refusal: stream}
	case d.private || general.private:
		return decision{refusal: "private"}
	case noStore:
		return decision{refusal: "no-store"}
	}
	if refusal := unstorable(h, d.unshared); refusal != "" {
		return decision{refusal: refusal}
	}

	date := dateOf(h.header, h.answered)
	r.Born = h.answered.Add(-initialAge(h, date)).UnixNano()
	ttl := s.opts.TTL
	if h.ttl > 0 {
		ttl = h.ttl
	}
	byDefault := slices.Contains(cacheableByDefault, h.status)
	modified, hasModified := httpDate(h.header["Last-Modified"], now)
	age := now.Sub(time.Unix(0, r.Born))
	switch {
	case d.stated || d.noCache && (byDefault || d.public):
		if d.noCache {
			lifetime = 0
		}
		r.fresh = lifetime - age
		if h.ttl > 0 {
			r.fresh = min(r.fresh, h.ttl)
		}
		r.Audience = s.audienceOf(&d)
	case ttl > 0 && byDefault && h.status < http.StatusInternalServerError:
		r.fresh = ttl
		r.Audience = s.audienceOf(&d)
	case s.opts.MaxHeuristicTTL > 0 && hasModified && (byDefault || d.public):
		r.fresh = min(date.Sub(modified)/heuristicShare, s.opts.MaxHeuristicTTL) - age
	default:
		return decision{refusal: noFreshness}
	}
	vary := varyNames(h.header)
	if name := q.barredBy(r.Audience, s.isOpen(&d), vary); name != "" {
		return decision{refusal: credentials, saw: name}
	}
	if !s.outbound && (s.opts.Public || d.forCaches()) {
		r.unkeyed = q.unknownHeaderBeyond(vary)
	}

	// s-maxage forbids stale responses too (section 5.2.2.10), unless a directive beside it asks for them.
	r.Revalidate = d.noCache || d.mustRevalidate || d.proxyRevalidate || d.sMaxAge.set
	switch {
	case !r.Revalidate:
		r.WhileRevalidate = d.whileRevalidate.or(s.opts.StaleWhileRevalidate)
		r.IfError = d.ifError.or(s.opts.StaleIfError)
	case !d.noCache && !d.mustRevalidate && !d.proxyRevalidate:
		r.WhileRevalidate = d.whileRevalidate.Duration
		r.IfError = d.ifError.Duration
	}
	r.spare = max(r.WhileRevalidate, r.IfError)
	if hasModified || h.header.Get("Etag") != "" {
		r.spare = max(r.spare, keepToValidate)
	}
	if h.part { // a part is never validated, nor served stale
		r.Revalidate = true
		r.WhileRevalidate = 0
		r.IfError = 0
		r.spare = 0
	}
	if r.fresh+r.spare <= 0 {
		return decision{refusal: "expired"}
	}
	return r
}

// isPrivateCache reports whether the store serves one user in RFC 9111's sense: it is on the client's
// side, and its key says who asks.
func (s *store) isPrivateCache() bool { return s.outbound && s.trusted }

// governing returns the directives that apply to this cache, and whether they are CDN-Cache-Control's.
// That field is for the caches that a site's owner runs and can purge, which a Transport is not.
func (s *store) governing(general directives, h http.Header) (d directives, targeted bool) {
	if s.isPrivateCache() {
		return general, false
	}
	d, targeted = cdnCacheControl(h)
	if targeted && !s.outbound {
		return d, true
	}
	// A field that does not govern is ignored, but not so far as to store what it meant to forbid.
	meant := cacheControl(http.Header{"Cache-Control": h["Cdn-Cache-Control"]})
	general.private = general.private || meant.private
	general.noStore = general.noStore || meant.noStore
	return general, false
}

// cacheableByDefault is the list of RFC 9110, section 15.1, less 206.
var cacheableByDefault = []int{200, 203, 204, 300, 301, 308, 404, 405, 410, 414, 501}

// neverStored are the statuses that answer one request's range or conditions, and those of RFC 6585.
var neverStored = []int{101, 206, 304, 412, 416, 428, 429, 431, 511}

// endless reports whether a response is of a type that goes on until its client leaves.
func endless(h http.Header) bool {
	mediaType := mediaTypeOf(h.Get("Content-Type"))
	return mediaType == "text/event-stream" || mediaType == "multipart/x-mixed-replace"
}

// unstorable returns what keeps a response out of the cache whatever its directives say, or "".
func unstorable(h head, unshared []string) string {
	size := 0
	for name, values := range h.header {
		if name == "Trailer" || strings.HasPrefix(name, http.TrailerPrefix) {
			return "trailers"
		}
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	stores := func(name string) bool { return len(h.header[name]) > 0 && !slices.Contains(unshared, name) }
	switch {
	case stores("Set-Cookie") || stores("Set-Cookie2"):
		return "set-cookie"
	case slices.Contains(neverStored, h.status) && !h.part:
		return badStatus
	case slices.Contains(varyNames(h.header), "*"):
		return "vary"
	case size > maxHeaderBytes:
		return tooLarge
	}
	return ""
}

// The refusals that the code acts on.
const (
	tooLarge       = "too-large"
	overBudget     = "over-budget"
	noFreshness    = "no-freshness"
	badStatus      = "status"
	stream         = "stream"
	credentials    = "credentials"
	innerTransport = "inner-transport"
)

// statedLifetime is RFC 9111, section 4.2.1. A malformed Expires has passed.
func statedLifetime(d directives, h http.Header, targeted bool, now time.Time) (lifetime time.Duration, stated bool) {
	if d.sMaxAge.set || d.maxAge.set {
		return d.sMaxAge.or(d.maxAge.Duration), true
	}
	if targeted || len(h["Expires"]) == 0 {
		return 0, false
	}
	date := dateOf(h, now)
	if expires, ok := httpDate(h["Expires"], date); ok {
		lifetime = min(max(expires.Sub(date), 0), maxSeconds*time.Second)
	}
	return lifetime, true
}

// initialAge is RFC 9111, section 4.2.3. The handler's running time counts only if the response has
// an Age, and so was made earlier: otherwise a slow page would be stale before anyone could share it.
func initialAge(h head, date time.Time) time.Duration {
	age := min(max(h.answered.Sub(date).Truncate(time.Second), 0), maxSeconds*time.Second)
	if lines := h.header["Age"]; len(lines) > 0 {
		first, _, _ := strings.Cut(lines[0], ",")
		age = max(age, seconds(strings.TrimSpace(first))+h.answered.Sub(h.asked))
	}
	return age
}
