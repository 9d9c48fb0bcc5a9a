package httpcache

import (
	"context"
	"log/slog"
	"net/http"
	"time"

	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/metrics"
)

// slowClient is how long in all a handler may be blocked on its client before a waiter takes over,
// and it gives up its turn under MaxConcurrentLoads.
const slowClient = 500 * time.Millisecond

// A handlerRun is an attempt whose origin is a handler. It keeps a copy of what may be stored, and frees
// the waiters as soon as it knows that they cannot have it.
type handlerRun struct {
	*attempt
	v   *visit
	out writer

	whole    bool          // all of its Content-Length was written while the client was still there
	mayBlock time.Duration // what is left of slowClient
	timer    *time.Timer   // calls releaseWaiters when that runs out
}

// put implements origin.
func (v *visit) put(a *attempt, r *http.Request) (res *response, err error) {
	hr := &handlerRun{attempt: a, v: v, mayBlock: slowClient}
	hr.out = writer{ctx: r.Context(), header: make(http.Header), run: hr, onStatus: hr.onStatus}
	if a.purpose == forClient {
		v.run = hr
		hr.out.client = v.w
		return hr.serve(r)
	}
	defer a.body.free()
	defer func() {
		if p := recover(); p == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
			err = errIncomplete
		} else if p != nil {
			panic(p)
		}
	}()
	hr.out.ctx, a.cancel = context.WithCancel(r.Context())
	defer a.cancel()
	return hr.serve(r.WithContext(hr.out.ctx))
}

func (hr *handlerRun) serve(r *http.Request) (*response, error) {
	defer func() {
		if !hr.out.returned { // it panicked
			hr.giveUp()
		}
	}()
	var route *rewinder
	if conditionsOf(r, true) != nil { // only the answer to one of those leads to a second run
		route = &rewinder{Context: r.Context()}
		r = r.WithContext(route)
	}
	trailers := hr.out.serve(hr.v.handler.next, r)
	if route != nil && (hr.wantsWhole || hr.state == mismatched) {
		route.rewind()
	}
	if trailers {
		hr.refuse("trailers")
	}
	switch {
	case hr.state == refused && hr.head.status >= http.StatusInternalServerError:
		return nil, errServerError
	case hr.state == copying && !hr.complete():
		hr.giveUp()
		return nil, errIncomplete
	}
	return hr.result()
}

// onStatus runs when the handler has chosen its status, before the client sees it.
func (hr *handlerRun) onStatus() {
	hr.receive(hr.out.ctx, hr.out.status, hr.out.header)
	if hr.q.opts.Public && hr.out.status == http.StatusUnauthorized {
		hr.q.table.LogOnce(slog.LevelWarn, "cache: a handler under Public asks who is calling, but a hit skips that check",
			"remedy", "put authentication outside the middleware, or take Public away")
	}
	hr.out.held = hr.state.holdsBack()
	hr.out.note = hr.sentStatus(hr.load.NotStored())
	if hr.wantsWhole {
		hr.v.closeAfterResponse()
	}
}

// giveUp frees the waiters of a response that did not end well. If its client was the cause, one of
// them takes over. If the handler was, they would only fail in turn.
func (hr *handlerRun) giveUp() {
	hr.wantsWhole = false
	if hr.out.failed || engine.HasEnded(hr.out.ctx) {
		hr.load.Yield()
	} else {
		hr.load.DoNotStore(metrics.NoStore)
	}
}

// copyBody sees each piece of the body before the client does.
func (hr *handlerRun) copyBody(p []byte) {
	switch {
	case hr.state != copying && hr.state != failed || hr.out.status == http.StatusNoContent:
		return
	case hr.state == copying && !hr.load.Storable():
		hr.refuse(detailOf(hr.load.NotStored()))
		return
	}
	refusal := hr.keep(p)
	if refusal == "" {
		hr.whole = int64(len(hr.body.bytes)) == hr.length && !engine.HasEnded(hr.out.ctx)
		return
	}
	if hr.state == failed {
		hr.sendHeld()
		hr.state = copying
	}
	hr.refuse(refusal)
}

// complete reports whether the body is all that the handler meant to write. One whose client has
// left may have stopped early, unless it had reached its Content-Length by then.
func (hr *handlerRun) complete() bool {
	cutShort := hr.length >= 0 && hr.length != int64(len(hr.body.bytes))
	return !hr.out.failed && !hr.changedItsMind() && !cutShort && (hr.whole || !engine.HasEnded(hr.out.ctx))
}

// changedItsMind reports whether the handler began an error after it had sent its status, as when a
// template fails halfway. A router's writer may swallow the second status, but not the fields
// that [http.Error] sets.
func (hr *handlerRun) changedItsMind() bool {
	marked := func(h http.Header) bool {
		return h.Get("X-Content-Type-Options") == "nosniff" && h.Get("Content-Type") == "text/plain; charset=utf-8"
	}
	return hr.out.secondStatus || marked(hr.out.header) && !marked(hr.head.header)
}

// startBlocking comes before a call that may block on the client, and stopBlocking after it with its result.
func (hr *handlerRun) startBlocking() (start time.Time) {
	switch {
	case hr == nil || hr.mayBlock <= 0:
		return start
	case hr.state == refused && !hr.wantsWhole && hr.q.opts.MaxConcurrentLoads == 0: // nobody waits for it any more
		return start
	case hr.timer == nil:
		hr.timer = time.AfterFunc(hr.mayBlock, hr.releaseWaiters)
	default:
		hr.timer.Reset(hr.mayBlock)
	}
	return time.Now()
}

func (hr *handlerRun) stopBlocking(start time.Time) {
	if start.IsZero() {
		return
	}
	hr.timer.Stop()
	hr.mayBlock -= time.Since(start)
	if hr.mayBlock <= 0 {
		hr.releaseWaiters()
	}
}

// releaseWaiters stops other requests from waiting for this one's client.
func (hr *handlerRun) releaseWaiters() {
	hr.load.Yield()
	hr.load.FreeTurn()
}

// sendHeld sends the server error that was held back.
func (hr *handlerRun) sendHeld() {
	hr.out.held = false
	if hr.out.client != nil {
		hr.out.sendHeader(hr.head.header)
		_, _ = hr.out.client.Write(hr.body.bytes) // nothing more can be said to a client that has left
	}
}
