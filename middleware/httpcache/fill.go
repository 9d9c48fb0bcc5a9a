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
	"github.com/lamina/lamina/internal/engine"
)

// slowClient is how long in all a handler may be blocked on its client before a waiter takes over,
// and it gives up its turn under MaxConcurrentLoads.
const slowClient = 500 * time.Millisecond

var (
	errIncomplete  = errors.New("httpcache: the response may be incomplete")
	errServerError = errors.New("httpcache: the handler answered with a server error")
)

// A fill is one run of the handler as a load: it keeps a copy of what may be stored, and frees the
// waiters as soon as it knows that they cannot have it.
type fill struct {
	x    *exchange
	load *engine.Load[*response]
	out  *relay

	hangUp context.CancelFunc // of a refresh, whose handler has no reader once it is refused

	forward  string    // why the handler runs, for Cache-Status
	previous *response // the entry whose validators went with the request
	head     head
	state    fillState
	body     []byte
	length   int64 // the declared Content-Length, or -1
	whole    bool  // that many bytes were written while the client was still there
	renewed  *response

	patience time.Duration // what is left of slowClient
	timer    *time.Timer   // yields when that runs out
}

type fillState uint8

const (
	copying    fillState = iota // the client gets the response, and the cache a copy
	refused                     // the client alone gets it
	validated                   // it is a 304 for previous, and held back
	standingIn                  // it is a server error, held back in case an old entry can be served
)

// run calls the handler. client is nil for a refresh.
func (f *fill) run(ctx context.Context, client http.ResponseWriter, r *http.Request) (*response, error) {
	f.head = head{asked: time.Now(), standing: f.x.standing}
	f.offerValidators(r)
	f.out = &relay{client: client, ctx: ctx, header: make(http.Header), fill: f, decide: f.decide}
	defer func() {
		if !f.out.returned { // it panicked
			f.giveUp()
		}
	}()
	if trailers := f.out.run(f.x.next, r); trailers {
		f.refuse("trailers")
	}

	switch {
	case f.state == standingIn, f.state == refused && f.head.status >= http.StatusInternalServerError:
		return nil, errServerError
	case f.state == refused:
		return new(response), nil
	case f.state == copying && !f.complete(ctx):
		f.giveUp()
		return nil, errIncomplete
	}

	// Again, because time has passed and the handler may have called cache.SetTTL.
	ruling := f.rule()
	if ruling.refusal != "" {
		f.load.DoNotStore(engine.NoStore)
	}
	f.load.SetLife(ruling.fresh, ruling.spare)
	h := f.head.header
	for _, line := range h["Surrogate-Key"] {
		cache.Tag(ctx, strings.Fields(line)...)
	}
	if len(h["Date"]) == 0 { // RFC 9110, section 6.6.1
		h.Set("Date", f.head.answered.UTC().Format(http.TimeFormat))
	}
	res := newResponse(f.head.status, h, f.body)
	if res.Reuse = ruling.reuse; ruling.refusal != "" {
		res.Reuse.Born = time.Now().UnixNano()
	}
	f.x.mu.Lock()
	res.Selector = res.selectorFor(f.x.r.Header)
	f.x.mu.Unlock()
	if f.state == validated {
		f.renewed = res
	}
	return res, nil
}

// offerValidators makes r conditional on the expired entry, in place of the client's own
// conditions, if this request may have that entry (RFC 9111, section 4.3.1).
func (f *fill) offerValidators(r *http.Request) {
	x := f.x
	f.forward = x.missReason()
	previous, ok := f.load.Previous()
	if !ok {
		return
	}
	x.mu.Lock()
	selected := previous.selects(x.r.Header)
	x.mu.Unlock()
	switch {
	case !selected:
		f.forward = "vary-miss"
		return
	case x.standing > previous.Reuse.Audience:
		return
	case x.asks.noCache || x.asks.maxAge.set || x.asks.minFresh.set:
		f.forward = "request"
	default:
		f.forward = "stale"
	}
	h := previous.header()
	if previous.Status != http.StatusOK || h.Get("Etag")+h.Get("Last-Modified") == "" {
		return
	}
	f.previous = previous
	for condition, validator := range map[string]string{"If-None-Match": "Etag", "If-Modified-Since": "Last-Modified"} {
		if delete(r.Header, condition); h.Get(validator) != "" {
			r.Header.Set(condition, h.Get(validator))
		}
	}
}

// decide runs when the handler has chosen its status, before the client sees it.
func (f *fill) decide() {
	out := f.out
	f.head.status, f.head.answered, f.head.header = out.status, time.Now(), make(http.Header, len(out.header))
	for _, name := range slices.Sorted(maps.Keys(out.header)) {
		appendField(f.head.header, http.CanonicalHeaderKey(name), out.header[name]...)
	}
	out.note = cacheStatus(f.forward, "")

	switch out.status {
	case http.StatusNotModified:
		if f.previous != nil {
			f.load.Reuse()
			f.head.status, f.head.header, f.body = f.previous.Status, f.previous.updatedBy(f.head.header), f.previous.Body
			f.state, out.held = validated, true
			return
		}
	case http.StatusInternalServerError, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		if f.load.HasStandIn() || out.client == nil { // RFC 5861, section 4
			f.state, out.held = standingIn, true
			return
		}
	}

	f.length = -1
	if n, err := strconv.ParseInt(f.head.header.Get("Content-Length"), 10, 64); err == nil && out.status != http.StatusNoContent {
		f.length = n
	}
	switch refusal := f.rule().refusal; {
	case refusal != "":
		f.refuse(refusal)
	case !f.load.Storable():
		f.refuse("handler")
	case f.length > int64(f.x.opts.MaxResponseBytes):
		f.refuse(tooLarge)
	}
}

// giveUp frees the waiters of a response that did not end well. If its client was the cause, one of
// them takes over. If the handler was, they would only fail in turn.
func (f *fill) giveUp() {
	if f.out.failed || f.out.ctx.Err() != nil {
		f.load.Yield()
	} else {
		f.load.DoNotStore(engine.NoStore)
	}
}

func (f *fill) rule() ruling {
	f.head.ttl, _ = f.load.TTL()
	return f.x.rule(f.head, time.Now())
}

// refuse keeps the response to its own client, and frees the waiters.
func (f *fill) refuse(why string) {
	if why == stream {
		f.load.FreeTurn() // it may never end
	}
	if f.state != copying {
		return
	}
	cause := engine.NoStore
	if why == tooLarge {
		cause = engine.TooLarge
	}
	f.load.DoNotStore(cause)
	f.state, f.body, f.out.note = refused, nil, cacheStatus(f.forward, why)
	if f.hangUp != nil {
		f.hangUp()
	}
}

// observe sees each piece of the body before the client does.
func (f *fill) observe(p []byte) {
	fits := len(p) <= f.x.opts.MaxResponseBytes-len(f.body)
	switch {
	case f.state == refused || f.state == validated || f.out.status == http.StatusNoContent:
	case f.state == copying && !f.load.Storable():
		f.refuse("handler")
	case fits:
		f.body = append(f.body, p...)
		f.whole = int64(len(f.body)) == f.length && f.out.ctx.Err() == nil
	case f.state == standingIn:
		f.release()
		f.state = copying
		fallthrough
	default:
		f.refuse(tooLarge)
	}
}

// complete reports whether the body is all that the handler meant to write. One whose client has
// left may have stopped early, unless it had reached its Content-Length by then.
func (f *fill) complete(ctx context.Context) bool {
	return !f.out.failed && (f.length < 0 || f.length == int64(len(f.body))) && (f.whole || ctx.Err() == nil)
}

// watch times a call that may block on the client. Call the result when it returns.
func (f *fill) watch() (done func()) {
	if f == nil || f.patience <= 0 {
		return func() {}
	}
	if f.timer == nil {
		f.timer = time.AfterFunc(f.patience, f.stepAside)
	} else {
		f.timer.Reset(f.patience)
	}
	start := time.Now()
	return func() {
		f.timer.Stop()
		if f.patience -= time.Since(start); f.patience <= 0 {
			f.stepAside()
		}
	}
}

// stepAside stops other requests from waiting for this one's client.
func (f *fill) stepAside() {
	f.load.Yield()
	f.load.FreeTurn()
}

// release sends the server error that was held back.
func (f *fill) release() {
	if f.out.held = false; f.out.client != nil {
		f.out.sendHeader(f.head.header)
		_, _ = f.out.client.Write(f.body) // nothing more can be said to a client that has left
	}
}

// conclude answers the client, if the handler's own response was held back.
func (f *fill) conclude(result engine.Result[*response], err error) {
	x := f.x
	note := cacheStatus(f.forward, "") + "; fwd-status=" + strconv.Itoa(f.out.status)
	switch {
	case f.state == validated:
		f.renewed.send(x.w, x.r, note)
	case f.state != standingIn:
	case err == nil && result.Source == engine.Stale && x.mayHave(result.Value):
		result.Value.send(x.w, x.r, note+"; detail=stale-if-error")
	default:
		f.release()
	}
}
