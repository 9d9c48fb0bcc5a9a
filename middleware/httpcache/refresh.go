package httpcache

import (
	"context"
	"net/http"
)

// sendAndRefresh sends an expired response, and then refreshes it before the request ends, so that
// the handler never uses what the server or a router has taken back.
func (x *exchange) sendAndRefresh(result readResult) {
	x.closeAfterResponse()
	x.sendStored(result.Value, x.servedStatus(result))
	_ = http.NewResponseController(x.w).Flush() // without it, the client waits as it would for a miss
	result.Refresh()
}

// closeAfterResponse is for a request that goes on after its response: the next request on an
// HTTP/1.1 connection would have to wait for it.
func (x *exchange) closeAfterResponse() {
	if x.r.ProtoMajor == 1 {
		x.w.Header().Set("Connection", "close")
	}
}

// refresh runs the handler for nobody but the cache.
func (x *exchange) refresh(ctx context.Context, _ page, l *load) (*response, error) {
	f := x.newFill(l, nil)
	res, err := f.runUnseen(ctx, true)
	if f.state == mismatched {
		f = x.newFill(l, nil)
		res, err = f.runUnseen(ctx, false)
	}
	if f.state == refused || res != nil && !l.Storable() {
		f.stopServingStale()
	}
	return res, err
}

// stopServingStale is for a refresh whose answer cannot be stored. Nobody sees that answer. If the page
// has become private or forbidden, the next request must ask for itself, or the old response would be
// served for as long as it is allowed.
func (a *attempt) stopServingStale() {
	status := a.head.status
	answered := status != 0 && status != http.StatusTooManyRequests && status < http.StatusInternalServerError
	if previous, ok := a.load.Previous(); ok && answered {
		previous.superseded.Store(true)
	}
}

// clientConditions are the fields by which a client asks for less than the whole page.
var clientConditions = []string{"If-None-Match", "If-Modified-Since", "If-Match", "If-Range", "Range"}

// runUnseen runs the handler for the whole page, with no client.
func (f *fill) runUnseen(ctx context.Context, validate bool) (res *response, err error) {
	defer f.body.free()
	defer func() {
		if p := recover(); p == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
			err = errIncomplete
		} else if p != nil {
			panic(p)
		}
	}()
	ctx, f.cancel = context.WithCancel(ctx)
	defer f.cancel()
	r := f.x.forHandler(ctx)
	r.Body = http.NoBody
	deleteFields(r.Header, clientConditions...)
	return f.run(ctx, r, validate)
}
