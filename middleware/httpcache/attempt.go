package httpcache

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/metrics"
)

var (
	errIncomplete  = errors.New("httpcache: the response may be incomplete")
	errServerError = errors.New("httpcache: the handler or the upstream failed")
)

// An attempt is one request that a load sends to the origin, which is a handler or an upstream, and
// what the cache makes of the answer. Its steps are offerValidators, receive, renew or admit, and result.
type attempt struct {
	q    *lookup
	load *load

	forward  string    // why the origin is asked, for Cache-Status
	previous *response // the entry whose validators went with the request
	added    string    // the name of what a Transport's next transport has put in the request, if anything
	own      *response // the result, with the fields that are for this request's client alone
	head     head
	length   int64 // the declared Content-Length, or -1
	body     buffer
}

func (q *lookup) newAttempt(l *load) attempt {
	a := attempt{q: q, load: l, forward: q.missReason(), head: head{asked: time.Now()}, body: buffer{budget: &q.inFlight}}
	q.reportSplit()
	q.noteSplit(l)
	previous, ok := l.Previous()
	switch {
	case l.Bypassed(), l.Shadowed():
		a.forward = "bypass"
	case !ok:
	case !q.selects(previous):
		a.forward = "vary-miss"
	case !q.allowed(previous):
	case q.requested.noCache || q.requested.maxAge.set || q.requested.minFresh.set:
		a.forward = "request"
	default:
		a.forward = "stale"
	}
	return a
}

// offerValidators makes a request conditional on the expired entry, in place of the client's own
// conditions, if the client may have that entry (RFC 9111, section 4.3.1).
func (a *attempt) offerValidators(request http.Header) {
	previous, ok := a.load.Previous()
	if !ok || previous.Status != http.StatusOK || !a.q.mayHave(previous) {
		return
	}
	h := previous.header()
	if h.Get("Etag")+h.Get("Last-Modified") == "" {
		return
	}
	a.previous = previous
	for condition, validator := range map[string]string{"If-None-Match": "Etag", "If-Modified-Since": "Last-Modified"} {
		if deleteFields(request, condition); h.Get(validator) != "" {
			request.Set(condition, h.Get(validator))
		}
	}
}

// deleteFields deletes fields by their canonical names, however h spells them.
func deleteFields(h http.Header, names ...string) {
	maps.DeleteFunc(h, func(name string, _ []string) bool { return slices.Contains(names, http.CanonicalHeaderKey(name)) })
}

// canonicalHeader returns a copy of h with canonical names.
func canonicalHeader(h http.Header) http.Header {
	canonical := make(http.Header, len(h))
	for _, name := range slices.Sorted(maps.Keys(h)) {
		appendField(canonical, http.CanonicalHeaderKey(name), h[name]...)
	}
	return canonical
}

// receive notes the start of the origin's answer.
func (a *attempt) receive(status int, h http.Header) {
	a.head.status, a.head.answered, a.head.header, a.length = status, time.Now(), canonicalHeader(h), -1
	if n, err := strconv.ParseInt(a.head.header.Get("Content-Length"), 10, 64); err == nil && status != http.StatusNoContent {
		a.length = n
	}
}

// answersValidators reports whether the answer is a 304 to the validators that were offered.
func (a *attempt) answersValidators() bool {
	return a.previous != nil && a.head.status == http.StatusNotModified
}

// renew makes the expired entry the answer, with the fields of the 304. If the 304 is about another
// response it reports false, and the origin must be asked again.
func (a *attempt) renew(ctx context.Context) bool {
	if !a.previous.validatedBy(a.head.header) {
		return false
	}
	a.load.Reuse()
	a.head.status, a.head.header, a.body.bytes = a.previous.Status, a.previous.updatedBy(a.head.header), a.previous.Body
	a.tag(ctx)
	return true
}

// isServerError reports whether an expired response may stand in for the status (RFC 5861, section 4).
func isServerError(status int) bool {
	return status == http.StatusInternalServerError || status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
}

func (a *attempt) decide(h head) decision {
	if a.added != "" {
		return decision{refusal: innerTransport, saw: a.added}
	}
	h.ttl, _ = a.load.TTL()
	d := a.q.decide(h, time.Now())
	if d.unkeyed != "" {
		a.load.Unkeyed("the header " + shorten(d.unkeyed))
	}
	return d
}

// admit gets ready to copy the body, or returns why the answer cannot be stored.
func (a *attempt) admit(ctx context.Context) (refusal string) {
	if a.load.Bypassed() {
		return "context"
	}
	switch d := a.decide(a.head); {
	case d.saw != "":
		why := reasonFor(d.refusal)
		a.load.Refuse(why, shorten(d.saw), why.About().Remedy)
		return d.refusal
	case d.refusal != "":
		a.note(d.refusal)
		return d.refusal
	case !a.load.Storable():
		return detailOf(a.load.NotStored())
	case a.length > int64(a.q.opts.MaxResponseBytes):
		return tooLarge
	case !a.body.grow(int(a.length)):
		return overBudget
	}
	a.tag(ctx)
	return ""
}

// keep adds a piece to the copy of the body, or returns why it cannot.
func (a *attempt) keep(p []byte) (refusal string) {
	size, limit := len(a.body.bytes)+len(p), a.q.opts.MaxResponseBytes
	if size > limit {
		return tooLarge
	}
	if room := cap(a.body.bytes); size > room && !a.body.grow(min(max(size, 2*room), limit)) {
		return overBudget
	}
	a.body.bytes = append(a.body.bytes, p...)
	return ""
}

// tag gives the load the tags in Surrogate-Key. Spaces separate them, but people write commas and
// quotes too, so a word counts both whole and split at those.
func (a *attempt) tag(ctx context.Context) {
	for _, line := range a.head.header["Surrogate-Key"] {
		for word := range strings.FieldsSeq(line) {
			cache.Tag(ctx, word)
			if strings.ContainsAny(word, `,;"`) {
				cache.Tag(ctx, strings.FieldsFunc(word, func(c rune) bool { return strings.ContainsRune(`,;"`, c) })...)
			}
		}
	}
}

// doNotStore keeps the answer to its own client, and frees the requests that wait for it.
func (a *attempt) doNotStore(refusal string) {
	a.note(refusal)
	a.load.DoNotStore(reasonFor(refusal))
}

func reasonFor(refusal string) metrics.Reason {
	switch refusal {
	case tooLarge:
		return metrics.TooLarge
	case overBudget:
		return metrics.OverBudget
	case credentials:
		return metrics.Credentials
	case innerTransport:
		return metrics.InnerTransport
	}
	return metrics.NoStore
}

// result returns the complete answer as the load's value.
func (a *attempt) result() *response {
	// Again, because time has passed and a handler may have called cache.SetTTL.
	d := a.decide(a.head)
	if d.refusal != "" {
		a.doNotStore(d.refusal)
		d.Born = time.Now().UnixNano()
	}
	a.load.SetLife(d.fresh, d.spare)
	h := a.head.header
	if len(h["Date"]) == 0 { // RFC 9110, section 6.6.1
		h.Set("Date", a.head.answered.UTC().Format(http.TimeFormat))
	}
	if a.head.part {
		appendField(h, "Vary", partVary)
	}
	a.own = a.q.newResponse(a.head.status, h, a.body.bytes)
	a.own.Reuse = d.reuse
	a.own.Selector = a.own.selectorFor(a.q.r.Header)
	if a.own.keysHeaders {
		a.own.keyed = a.q.keyedHeaders(a.own)
	}
	return a.q.without(a.own, d.unshared)
}

// status returns the Cache-Status of an answer that was held back, and has given way to a stored response.
func (a *attempt) status(originStatus int, detail string) string {
	status := cacheStatus(a.forward, "")
	if originStatus != 0 {
		status += "; fwd-status=" + strconv.Itoa(originStatus)
	}
	if detail != "" {
		status += "; detail=" + detail
	}
	return status
}

// sentStatus returns the Cache-Status of an answer that goes to the client. detail says why it is not stored.
func (a *attempt) sentStatus(detail string) string {
	if a.load.Shadowed() {
		detail = "shadow"
	}
	if name := a.q.search.splitBy; name != "" {
		return cacheStatus(a.forward, detail) + "; key=" + strconv.QuoteToASCII(shorten(name))
	}
	return cacheStatus(a.forward, detail)
}

// shorten cuts a name that a client has chosen to a length that suits a log.
func shorten(name string) string { return name[:min(len(name), 64)] }

// detailOf returns the engine's reason for not storing a result as a detail of Cache-Status.
func detailOf(cause metrics.Reason) string {
	if cause == metrics.NoStore {
		return "handler"
	}
	return strings.ReplaceAll(cause.String(), "_", "-")
}
