package httpcache

import (
	"context"
	"net/http"
	"time"

	"github.com/lamina/lamina/internal/metrics"
)

// An exchange is one GET or HEAD on its way through a Middleware.
type exchange struct {
	lookup
	handler *handler
	w       http.ResponseWriter

	fill     *fill     // the run of the handler for this request's client, if there was one
	previous *response // the expired entry that its load holds, counted against the budget
}

func (x *exchange) serve() {
	x.readCaller()
	x.id, x.spelling = x.locate(x.r)
	if detail := x.begin(); detail != "" {
		x.pass(bypass{forward: "bypass", detail: detail})
		return
	}
	x.handler.pending.hasten(x.id)
	if res, ttl := x.hit(); res != nil {
		x.sendStored(res, hitStatus(ttl))
		return
	}

	x.r = copyRequest(x.r)
	x.id, _ = x.locate(x.r) // the first id's strings are the server's
	req := readRequest{Load: x.load, Refresh: x.refresh, RefreshLater: !x.opts.BackgroundRefresh || insideReuser(), Aliases: aliases(x.id, x.r)}
	defer x.freeMemory()
	result, err := x.read(req)
	switch res := result.Value; {
	case x.fill != nil:
		x.fill.answer(result, err)
	case x.loaded:
		x.freeMemory()
		x.pass(bypassOverBudget)
	case err != nil && x.r.Context().Err() != nil:
		x.w.Header().Add("Cache-Status", "lamina; detail=cancelled")
		http.Error(x.w, "the request ended while it waited for the response", http.StatusServiceUnavailable)
	case err != nil || !x.mayHave(res):
		x.pass(x.whyNoResponse(result, err))
	case result.Refresh != nil:
		x.sendAndRefresh(result)
	default:
		x.sendStored(res, x.servedStatus(result))
	}
}

// sendStored sends a response from the cache. A slow client keeps that in memory even after the local
// tier has dropped it, so it counts against the budget.
func (x *exchange) sendStored(res *response, status string) {
	if !x.inFlight.hold(res) {
		x.pass(bypassOverBudget)
		return
	}
	defer x.inFlight.release(res)
	x.send(x.w, x.r, res, status)
}

func (x *exchange) freeMemory() {
	if x.fill != nil {
		x.fill.body.free()
	}
	if x.previous != nil {
		x.inFlight.release(x.previous)
		x.previous = nil
	}
}

// pass gives the request to the handler, and stores nothing.
func (x *exchange) pass(why bypass) {
	ctx := x.r.Context()
	x.table.SkipFor(ctx, why.note(), why.cause)
	if x.requested.onlyIfCached {
		sendNotCached(x.w)
		return
	}
	out := &relay{client: x.w, ctx: ctx, header: make(http.Header), note: why.status()}
	out.run(x.handler.next, x.forHandler(ctx))
}

// forHandler returns a copy of the request that the handler may change.
func (x *exchange) forHandler(ctx context.Context) *http.Request {
	r := x.r.Clone(ctx)
	x.hideQuery(r)
	return r
}

// load runs the handler for this request's client.
func (x *exchange) load(ctx context.Context, _ page, l *load) (*response, error) {
	x.loaded = true
	if previous, ok := l.Previous(); ok { // the load keeps it in memory for as long as the client takes
		if !x.inFlight.hold(previous) {
			l.DoNotStore(metrics.OverBudget)
			return new(response), nil
		}
		x.previous = previous
	}
	if x.opts.MaxConcurrentLoads > 0 { // nothing tells a slow response from one that never ends
		defer time.AfterFunc(x.opts.LoadTimeout, l.FreeTurn).Stop()
	}
	if conditionsOf(x.r, true) != nil { // fillWhole may follow
		ctx = x.copyDimensions(ctx)
	}
	run := func(validate bool) (*response, error) {
		x.fill = x.newFill(l, x.w)
		return x.fill.run(ctx, x.forHandler(ctx), validate)
	}
	res, err := run(true)
	if x.fill.state == mismatched {
		res, err = run(false)
	}
	if x.fill.wantsWhole {
		return x.fillWhole(ctx, l, res)
	}
	return res, err
}
