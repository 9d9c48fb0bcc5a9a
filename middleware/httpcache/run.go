package httpcache

import (
	"context"
	"net/http"
	"time"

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
	f := &handlerRun{attempt: a, v: v, mayBlock: slowClient}
	f.out = writer{ctx: r.Context(), header: make(http.Header), run: f, onStatus: f.onStatus}
	if a.purpose == forClient {
		v.run, f.out.client = f, v.w
		return f.serve(r)
	}
	defer a.body.free()
	defer func() {
		if p := recover(); p == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
			err = errIncomplete
		} else if p != nil {
			panic(p)
		}
	}()
	f.out.ctx, a.cancel = context.WithCancel(r.Context())
	defer a.cancel()
	return f.serve(r.WithContext(f.out.ctx))
}

func (f *handlerRun) serve(r *http.Request) (*response, error) {
	defer func() {
		if !f.out.returned { // it panicked
			f.giveUp()
		}
	}()
	if trailers := f.out.serve(f.v.handler.next, r); trailers {
		f.refuse("trailers")
	}
	switch {
	case f.state == refused && f.head.status >= http.StatusInternalServerError:
		return nil, errServerError
	case f.state == copying && !f.complete():
		f.giveUp()
		return nil, errIncomplete
	}
	return f.result()
}

// onStatus runs when the handler has chosen its status, before the client sees it.
func (f *handlerRun) onStatus() {
	f.receive(f.out.ctx, f.out.status, f.out.header)
	f.out.held = f.state > refused
	f.out.note = f.sentStatus(f.load.NotStored())
	if f.wantsWhole {
		f.v.closeAfterResponse()
	}
}

// giveUp frees the waiters of a response that did not end well. If its client was the cause, one of
// them takes over. If the handler was, they would only fail in turn.
func (f *handlerRun) giveUp() {
	f.wantsWhole = false
	if f.out.failed || f.out.ctx.Err() != nil {
		f.load.Yield()
	} else {
		f.load.DoNotStore(metrics.NoStore)
	}
}

// copyBody sees each piece of the body before the client does.
func (f *handlerRun) copyBody(p []byte) {
	switch {
	case f.state != copying && f.state != failed || f.out.status == http.StatusNoContent:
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
	if f.state == failed {
		f.sendHeld()
		f.state = copying
	}
	f.refuse(refusal)
}

// complete reports whether the body is all that the handler meant to write. One whose client has
// left may have stopped early, unless it had reached its Content-Length by then.
func (f *handlerRun) complete() bool {
	cutShort := f.length >= 0 && f.length != int64(len(f.body.bytes))
	return !f.out.failed && !f.changedItsMind() && !cutShort && (f.whole || f.out.ctx.Err() == nil)
}

// changedItsMind reports whether the handler began an error after it had sent its status, as when a
// template fails halfway. A router's writer may swallow the second status, but not the fields
// that [http.Error] sets.
func (f *handlerRun) changedItsMind() bool {
	marked := func(h http.Header) bool {
		return h.Get("X-Content-Type-Options") == "nosniff" && h.Get("Content-Type") == "text/plain; charset=utf-8"
	}
	return f.out.secondStatus || marked(f.out.header) && !marked(f.head.header)
}

// startBlocking comes before a call that may block on the client, and stopBlocking after it with its result.
func (f *handlerRun) startBlocking() (start time.Time) {
	switch {
	case f == nil || f.mayBlock <= 0:
		return start
	case f.state == refused && !f.wantsWhole && f.q.opts.MaxConcurrentLoads == 0: // nobody waits for it any more
		return start
	case f.timer == nil:
		f.timer = time.AfterFunc(f.mayBlock, f.releaseWaiters)
	default:
		f.timer.Reset(f.mayBlock)
	}
	return time.Now()
}

func (f *handlerRun) stopBlocking(start time.Time) {
	if start.IsZero() {
		return
	}
	f.timer.Stop()
	f.mayBlock -= time.Since(start)
	if f.mayBlock <= 0 {
		f.releaseWaiters()
	}
}

// releaseWaiters stops other requests from waiting for this one's client.
func (f *handlerRun) releaseWaiters() {
	f.load.Yield()
	f.load.FreeTurn()
}

// sendHeld sends the server error that was held back.
func (f *handlerRun) sendHeld() {
	f.out.held = false
	if f.out.client != nil {
		f.out.sendHeader(f.head.header)
		_, _ = f.out.client.Write(f.body.bytes) // nothing more can be said to a client that has left
	}
}
