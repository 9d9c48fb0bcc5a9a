package httpcache

import (
	"context"
	"net/http"
	"time"

	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/metrics"
)

// slowClient is how long in all a handler may be blocked on its client before a waiter takes over,
// and it gives up its turn under MaxConcurrentLoads.
const slowClient = 500 * time.Millisecond

// A fill is one run of the handler as a load: it keeps a copy of what may be stored, and frees the
// waiters as soon as it knows that they cannot have it.
type fill struct {
	attempt
	x   *exchange
	out *relay

	state fillState
	whole bool // all of its Content-Length was written while the client was still there

	// wantsWhole says that the answer was to the client's own condition or range, and that the load
	// goes on to ask for the whole page.
	wantsWhole bool
	// optional says that the load has another result in reserve, so a refusal does not end it.
	optional bool
	cancel   context.CancelFunc // stops a handler that has no client, once its response is refused

	mayBlock time.Duration // what is left of slowClient
	timer    *time.Timer   // calls releaseWaiters when that runs out
}

type fillState uint8

const (
	copying    fillState = iota // the client gets the response, and the cache a copy
	refused                     // the client alone gets it
	validated                   // it is a 304 for the expired entry, and held back
	mismatched                  // it is a 304 for some other response, and dropped
	heldError                   // it is a server error, held back in case an old entry can be served
)

// newFill prepares a run of the handler. client is nil if the response is for the cache alone.
func (x *exchange) newFill(l *load, client http.ResponseWriter) *fill {
	f := &fill{attempt: x.newAttempt(l), x: x, mayBlock: slowClient}
	f.out = &relay{client: client, header: make(http.Header), fill: f, onStatus: f.onStatus}
	return f
}

// run calls the handler, with the expired entry's validators if validate is set. It returns an empty
// response for one that is not to be stored.
func (f *fill) run(ctx context.Context, r *http.Request, validate bool) (*response, error) {
	if f.out.ctx = ctx; validate {
		f.offerValidators(r.Header)
	}
	defer func() {
		if !f.out.returned { // it panicked
			f.giveUp()
		}
	}()
	if trailers := f.out.run(f.x.handler.next, r); trailers {
		f.refuse("trailers")
	}

	switch {
	case f.state == heldError, f.state == refused && f.head.status >= http.StatusInternalServerError:
		return nil, errServerError
	case f.state == refused, f.state == mismatched:
		return new(response), nil
	case f.state == copying && !f.complete(ctx):
		f.giveUp()
		return nil, errIncomplete
	}
	return f.result(), nil
}

// onStatus runs when the handler has chosen its status, before the client sees it.
func (f *fill) onStatus() {
	out := f.out
	f.receive(out.status, out.header)
	out.note = f.sentStatus("")
	switch {
	case f.answersValidators():
		if f.state, out.held = mismatched, true; f.renew(out.ctx) {
			f.state = validated
		}
		return
	case isServerError(out.status) && (f.load.HasStandIn() || out.client == nil):
		f.state, out.held = heldError, true
		return
	case out.client != nil:
		f.head.part = isPart(f.q.r, f.head, f.length)
		if f.wantsWhole = f.worthAskingForWhole(); f.wantsWhole {
			f.optional = true
			f.x.closeAfterResponse()
		}
	}
	if refusal := f.admit(out.ctx); refusal != "" {
		f.refuse(refusal)
	} else {
		out.note = f.sentStatus(detailOf(f.load.NotStored()))
	}
}

// giveUp frees the waiters of a response that did not end well. If its client was the cause, one of
// them takes over. If the handler was, they would only fail in turn.
func (f *fill) giveUp() {
	if f.wantsWhole = false; f.out.failed || f.out.ctx.Err() != nil {
		f.load.Yield()
	} else {
		f.load.DoNotStore(metrics.NoStore)
	}
}

// refuse keeps the response to its own client.
func (f *fill) refuse(why string) {
	if why == stream {
		f.load.FreeTurn() // it may never end
	}
	if f.state != copying {
		return
	}
	if !f.optional {
		f.doNotStore(why)
	}
	f.body.free()
	f.state, f.out.note = refused, f.sentStatus(why)
	if f.cancel != nil {
		f.cancel()
	}
}

// copyBody sees each piece of the body before the client does.
func (f *fill) copyBody(p []byte) {
	switch {
	case f.state != copying && f.state != heldError || f.out.status == http.StatusNoContent:
		return
	case f.state == copying && !f.load.Storable():
		f.refuse(detailOf(f.load.NotStored()))
		return
	}
	refusal := f.keep(p)
	if refusal == "" {
		f.whole = int64(len(f.body.bytes)) == f.length && f.out.ctx.Err() == nil
		return
	}
	if f.state == heldError {
		f.sendHeld()
		f.state = copying
	}
	f.refuse(refusal)
}

// complete reports whether the body is all that the handler meant to write. One whose client has
// left may have stopped early, unless it had reached its Content-Length by then.
func (f *fill) complete(ctx context.Context) bool {
	return !f.out.failed && !f.changedItsMind() && (f.length < 0 || f.length == int64(len(f.body.bytes))) && (f.whole || ctx.Err() == nil)
}

// changedItsMind reports whether the handler began an error after it had sent its status, as when a
// template fails halfway. A router's writer may swallow the second status, but not the fields
// that [http.Error] sets.
func (f *fill) changedItsMind() bool {
	marked := func(h http.Header) bool {
		return h.Get("X-Content-Type-Options") == "nosniff" && h.Get("Content-Type") == "text/plain; charset=utf-8"
	}
	return f.out.secondStatus || marked(f.out.header) && !marked(f.head.header)
}

// timeBlocking times a call that may block on the client. Call the result when it returns.
func (f *fill) timeBlocking() (done func()) {
	if f == nil || f.mayBlock <= 0 {
		return func() {}
	}
	if f.timer == nil {
		f.timer = time.AfterFunc(f.mayBlock, f.releaseWaiters)
	} else {
		f.timer.Reset(f.mayBlock)
	}
	start := time.Now()
	return func() {
		f.timer.Stop()
		if f.mayBlock -= time.Since(start); f.mayBlock <= 0 {
			f.releaseWaiters()
		}
	}
}

// releaseWaiters stops other requests from waiting for this one's client.
func (f *fill) releaseWaiters() {
	f.load.Yield()
	f.load.FreeTurn()
}

// sendHeld sends the server error that was held back.
func (f *fill) sendHeld() {
	if f.out.held = false; f.out.client != nil {
		f.out.sendHeader(f.head.header)
		_, _ = f.out.client.Write(f.body.bytes) // nothing more can be said to a client that has left
	}
}

// answer answers the client after the load, if the handler's own response was held back.
func (f *fill) answer(result readResult, err error) {
	x := f.x
	switch {
	case f.state == validated:
		x.send(x.w, x.r, f.own, f.status(f.out.status, detailOf(result.NotStored)))
	case f.state != heldError:
	case err == nil && result.Source == engine.Stale && x.mayHave(result.Value):
		x.send(x.w, x.r, result.Value, f.status(f.out.status, "stale-if-error"))
	default:
		f.sendHeld()
	}
}
