package httpcache

import (
	"context"
	"net/http"
	"time"

	"github.com/lamina/lamina/internal/metrics"
)

// A visit is one GET or HEAD on its way through a Middleware.
type visit struct {
	lookup
	handler *handler
	w       http.ResponseWriter

	run      *handlerRun // the last for this request's client, if there was one
	previous *response   // the expired entry that its load holds, counted against the budget
}

func (v *visit) serve() {
	v.readCaller()
	v.id, v.spelling = v.locate(v.r, &v.caller)
	v.spelling += v.credentialsSpelling()
	if why := v.begin(); why.forward != "" {
		v.pass(why)
		return
	}
	v.handler.pending.runFor(v.id)
	if res, ttl := v.hit(); res != nil {
		v.sendStored(res, hitStatus(ttl))
		return
	}
	new(*v).serveMiss() // on a copy, so that a hit's visit stays on the stack
}

func (v *visit) serveMiss() {
	v.r = copyRequest(v.r)
	if conditionsOf(v.r, true) != nil { // loadWhole may follow
		v.r = v.r.WithContext(v.copyDimensions(v.r.Context()))
	}
	v.sent = v.r
	v.origin = v
	cloneAll(&v.id.Host, &v.id.Path, &v.id.Query)
	v.noteClaim()
	defer v.freeMemory()
	later := !v.opts.BackgroundRefresh || insideReuser()
	o := v.miss(readRequest{Load: v.load, RefreshLater: later, Aliases: aliases(v.id, v.r)})
	switch {
	case o.cancelled:
		v.w.Header().Add("Cache-Status", "lamina; detail=cancelled")
		http.Error(v.w, "the request ended while it waited for the response", http.StatusServiceUnavailable)
	case o.pass.forward != "":
		v.pass(o.pass)
	case o.refresh != nil:
		// The refresh ends before the request does, so that the handler uses nothing that a router has taken back.
		v.closeAfterResponse()
		route := &rewinder{Context: v.r.Context()}
		v.r = v.r.WithContext(route)
		v.sendStored(o.res, o.status) // over the budget, this runs the handler too
		route.rewind()
		_ = http.NewResponseController(v.w).Flush() // without it, the client waits as it would for a miss
		o.refresh()
	case v.run == nil:
		v.sendStored(o.res, o.status)
	case !v.run.out.held: // the client has had the handler's own response
	case o.res != nil:
		v.send(v.w, v.r, o.res, o.status)
	default:
		v.run.sendHeld()
	}
}

// closeAfterResponse is for a request that goes on after its response: the next request on an
// HTTP/1.1 connection would have to wait for it.
func (v *visit) closeAfterResponse() {
	if v.r.ProtoMajor == 1 {
		v.w.Header().Set("Connection", "close")
	}
}

// sendStored sends a response from the cache. A slow client keeps that in memory even after the local
// tier has dropped it, so it counts against the budget.
func (v *visit) sendStored(res *response, status string) {
	if !v.inFlight.hold(res) {
		v.pass(bypassOverBudget)
		return
	}
	defer v.inFlight.release(res)
	v.send(v.w, v.r, res, status)
}

func (v *visit) freeMemory() {
	if v.own != nil {
		v.own.body.free()
	}
	if v.previous != nil {
		v.inFlight.release(v.previous)
	}
}

// pass gives the request to the handler, and stores nothing.
func (v *visit) pass(why bypass) {
	if v.requested.onlyIfCached {
		v.skip(why)
		sendNotCached(v.w)
		return
	}
	ctx := v.r.Context()
	out := &writer{client: v.w, ctx: ctx, header: make(http.Header), note: why.status()}
	if why.barredBy == "" {
		v.skip(why)
	} else {
		defer func() { v.skip(why.unlessPrivate(out.header)) }()
	}
	out.serve(v.handler.next, v.forOrigin(ctx))
}

// load runs the handler for this request's client.
func (v *visit) load(ctx context.Context, _ page, l *load) (*response, error) {
	v.loaded = true
	if previous, ok := l.Previous(); ok { // the load keeps it in memory for as long as the client takes
		if !v.inFlight.hold(previous) {
			l.DoNotStore(metrics.OverBudget)
			return new(response), nil
		}
		v.previous = previous
	}
	if v.opts.MaxConcurrentLoads > 0 { // nothing tells a slow response from one that never ends
		defer time.AfterFunc(v.table.LoadTimeout, l.FreeTurn).Stop()
	}
	a, res, err := v.ask(ctx, l, forClient)
	if !a.wantsWhole {
		return res, err
	}
	_ = v.run.out.FlushError() // without it, the client waits for the second run too
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), v.table.LoadTimeout)
	defer cancel()
	return v.loadWhole(ctx, l, res)
}
