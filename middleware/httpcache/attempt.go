package httpcache

import (
	"cmp"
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

// An attempt is one request that a load sends to the origin, and what the cache makes of the answer.
// Its steps are offerValidators, receive, keep and result.
type attempt struct {
	q       *lookup
	load    *load
	purpose purpose
	cancel  context.CancelFunc // if not nil, stops the origin once its answer is refused

	forward  string    // why the origin is asked, for Cache-Status
	previous *response // the entry whose validators went with the request
	added    string    // the name of what a Transport's next transport has put in the request, if anything
	head     head
	length   int64 // the declared Content-Length, or -1
	body     buffer

	state   attemptState
	refusal string    // why it is refused
	full    *response // the result, with the fields that are for this request's client alone

	// wantsWhole says that the answer was to the client's own condition or range, and that the load
	// goes on to ask for the whole page.
	wantsWhole bool
}

type attemptState uint8

// The states.
const (
	copying    attemptState = iota // the client gets the answer, and the cache a copy
	refused                        // the client alone gets it
	validated                      // it is a 304 for the expired entry
	mismatched                     // it is a 304 for some other response
	failed                         // it is an error, for which an old entry may stand in
)

// holdsBack reports whether the answer is kept from the client, since another may take its place.
func (s attemptState) holdsBack() bool { return s == validated || s == mismatched || s == failed }

func (q *lookup) newAttempt(l *load, why purpose) *attempt {
	a := &attempt{q: q, load: l, purpose: why, forward: q.missReason()}
	a.head.asked = time.Now()
	a.body.budget = &q.inFlight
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
		deleteFields(request, condition)
		if h.Get(validator) != "" {
			request.Set(condition, h.Get(validator))
		}
	}
}

// deleteFields deletes fields by their canonical names, however h spells them.
func deleteFields(h http.Header, names ...string) {
	maps.DeleteFunc(h, func(name string, _ []string) bool { return slices.Contains(names, http.CanonicalHeaderKey(name)) })
}

// canonicalHeader returns h, or a copy with canonical names.
func canonicalHeader(h http.Header) http.Header {
	if isCanonical(h) {
		return h
	}
	canonical := make(http.Header, len(h))
	for _, name := range slices.Sorted(maps.Keys(h)) {
		appendField(canonical, http.CanonicalHeaderKey(name), h[name]...)
	}
	return canonical
}

func isCanonical(h http.Header) bool {
	for name := range h {
		if name != http.CanonicalHeaderKey(name) {
			return false
		}
	}
	return true
}

// receive judges the start of the origin's answer.
func (a *attempt) receive(ctx context.Context, status int, h http.Header) {
	a.head.status = status
	a.head.answered = time.Now()
	a.head.header = canonicalHeader(h)
	defer func() {
		if a.state != refused { // the origin may go on to change h, whose strings may be parts of the request's
			a.head.header = copyValues(a.head.header)
		}
	}()
	a.length = -1
	n, err := strconv.ParseInt(a.head.header.Get("Content-Length"), 10, 64)
	if err == nil && status != http.StatusNoContent {
		a.length = n
	}
	switch {
	case a.previous != nil && status == http.StatusNotModified:
		a.renew(ctx)
		return
	case a.q.isFailure(status) && (a.load.HasStandIn() || a.purpose != forClient):
		a.state = failed
		return
	case a.purpose == forClient:
		a.head.part = isPart(a.q.r, a.head, a.length)
		a.wantsWhole = a.worthAskingForWhole()
	}
	if refusal := a.admit(ctx); refusal != "" {
		a.refuse(refusal)
	}
}

// renew makes the expired entry the answer, with the fields of the 304, unless that is about another response.
func (a *attempt) renew(ctx context.Context) {
	if !a.previous.validatedBy(a.head.header) {
		a.state = mismatched
		return
	}
	a.state = validated
	a.load.Reuse()
	a.head.status = a.previous.Status
	a.head.header = a.previous.updatedBy(a.head.header)
	a.body.bytes = a.previous.Body
	a.tag(ctx)
}

// isFailure reports whether an expired response may stand in for the status (RFC 5861, section 4).
func (s *store) isFailure(status int) bool {
	return status == http.StatusInternalServerError || s.outbound && status == http.StatusTooManyRequests ||
		status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
}

// refuse keeps the answer to its own client.
func (a *attempt) refuse(why string) {
	if why == stream {
		a.load.FreeTurn() // it may never end
	}
	if a.state != copying {
		return
	}
	a.state = refused
	a.refusal = why
	if !a.wantsWhole && a.purpose != besidePart { // the load has no other result in reserve
		a.doNotStore(why)
	}
	a.body.free()
	if a.cancel != nil {
		a.cancel()
	}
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
	d := a.decide(a.head)
	switch {
	case d.refusal != "":
		if reason := a.note(d.refusal); d.saw != "" {
			a.load.Refuse(reason, shorten(d.saw), reason.About().Remedy)
		}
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
	size := len(a.body.bytes) + len(p)
	limit := a.q.opts.MaxResponseBytes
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
			cache.Tag(ctx, strings.FieldsFunc(word, func(c rune) bool { return strings.ContainsRune(`,;"`, c) })...)
		}
	}
}

// doNotStore keeps the answer to its own client, and frees the requests that wait for it.
func (a *attempt) doNotStore(refusal string) {
	reason := a.note(refusal)
	if a.q.outbound && (refusal == noFreshness || refusal == badStatus) {
		a.load.PassThrough() // it says nothing about how long what is built from it may be kept
	} else {
		a.load.DoNotStore(reason)
	}
}

// result returns the load's result, once all of the answer has come.
func (a *attempt) result() (*response, error) {
	switch a.state {
	case failed:
		return nil, errServerError
	case refused, mismatched:
		return new(response), nil
	}
	// Again, because time has passed and a handler may have called cache.SetTTL.
	d := a.decide(a.head)
	if d.refusal != "" {
		a.doNotStore(d.refusal)
		d.Born = time.Now().UnixNano()
	}
	a.load.SetLife(d.fresh, d.spare)
	if a.head.status >= http.StatusBadRequest {
		a.load.NoteErrorStatus()
	}
	h := a.head.header
	if len(h["Date"]) == 0 { // RFC 9110, section 6.6.1
		h.Set("Date", a.head.answered.UTC().Format(http.TimeFormat))
	}
	if a.head.part {
		appendField(h, "Vary", partVary)
	}
	res := a.q.newResponse(a.head.status, h, a.body.bytes)
	res.Reuse = d.reuse
	res.Selector = a.q.selectorFor(res, a.q.r.Header)
	if res.keysHeaders {
		res.keyed = a.q.keyedHeaders(res)
	}
	a.full = res
	if len(d.unshared) > 0 {
		res = &response{stored: res.stored, keyed: res.keyed}
		res.Header = slices.DeleteFunc(slices.Clone(res.Header), func(f field) bool {
			return slices.Contains(d.unshared, f.Name)
		})
		res.prepare(a.q.store)
	}
	return res, nil
}

// heldStatus returns the Cache-Status of an answer that has given way to a stored response.
func (a *attempt) heldStatus(originStatus int, detail string) string {
	if originStatus == 0 {
		return cacheStatus(a.forward, detail)
	}
	return cacheStatus(a.forward+"; fwd-status="+strconv.Itoa(originStatus), detail)
}

// sentStatus returns the Cache-Status of an answer that goes to the client. why is the engine's reason
// not to store it, if it has one.
func (a *attempt) sentStatus(why metrics.Reason) string {
	detail := cmp.Or(a.refusal, detailOf(why))
	if a.load.Shadowed() {
		detail = "shadow"
	}
	status := cacheStatus(a.forward, detail)
	if name := a.q.search.splitBy; name != "" {
		status += "; key=" + strconv.QuoteToASCII(shorten(name))
	}
	return status
}

// detailOf returns the engine's reason for not storing a result as a detail of Cache-Status.
func detailOf(cause metrics.Reason) string {
	if cause == metrics.NoStore {
		return "handler"
	}
	return strings.ReplaceAll(cause.String(), "_", "-")
}
