package httpcache

import (
	"context"
	"net/http"

	"github.com/lamina/lamina/internal/engine"
)

// This file tells a miss from top to bottom, for a Middleware and a Transport alike.

// An origin is what a load asks: a handler, or an upstream.
type origin interface {
	// put sends r, and reports the answer to a. It returns the load's result, which is an empty
	// response if the answer is not to be stored.
	put(a *attempt, r *http.Request) (*response, error)
}

// An outcome is what the cache has for a request. If it is empty, the origin's own answer stands.
type outcome struct {
	res     *response // to send, with status as its Cache-Status
	status  string
	refresh func() // if not nil, call it after sending

	pass      bypass // if it has a forward, the request goes to the origin, and nothing is stored
	cancelled bool   // the request ended while it waited
}

// miss finds or loads the response, after the local tier had none.
func (q *lookup) miss(req readRequest) outcome {
	req.Refresh = q.refresh
	result, err := q.read(req)
	res := result.Value
	own := q.own
	switch {
	case own != nil && own.state == validated:
		return outcome{res: own.full, status: own.heldStatus(http.StatusNotModified, detailOf(result.NotStored))}
	case own != nil && err == nil && result.Source == engine.Stale && q.mayHave(res):
		return outcome{res: res, status: own.heldStatus(own.head.status, "stale-if-error")}
	case own != nil:
		return outcome{status: own.sentStatus(result.NotStored)}
	case q.loaded:
		return outcome{pass: bypassOverBudget}
	case result.Outcome == engine.Cancelled:
		return outcome{cancelled: true}
	case err != nil || !q.mayHave(res):
		return outcome{pass: q.whyNoResponse(result, err)}
	case result.Source == engine.Joined:
		return outcome{res: res, status: cacheStatus(q.missReason(), detailOf(result.NotStored)) + "; collapsed"}
	}
	return outcome{res: res, status: hitStatus(result.TTL), refresh: result.Refresh}
}

// A purpose is what an attempt is for.
type purpose uint8

const (
	forClient  purpose = iota
	forRefresh         // nobody but the cache sees the answer
	forWhole           // nor here: the client has had a partial one
	besidePart         // as forWhole, when that was a part, which the load can store in its place
)

// clientConditions are the fields by which a client asks for less than the whole page.
var clientConditions = []string{"If-None-Match", "If-Modified-Since", "If-Match", "If-Range", "Range"}

// ask sends the request with the expired entry's validators, and again without them if their 304 is
// about another response.
func (q *lookup) ask(ctx context.Context, l *load, why purpose) (*attempt, *response, error) {
	validate := why == forClient || why == forRefresh
	for {
		a := q.newAttempt(l, why)
		r := q.forOrigin(ctx)
		if why == forClient {
			q.own = a
		} else {
			r.Body = http.NoBody
			deleteFields(r.Header, clientConditions...)
		}
		if validate {
			a.offerValidators(r.Header)
		}
		res, err := q.origin.put(a, r)
		if a.state != mismatched {
			return a, res, err
		}
		validate = false
	}
}

// forOrigin returns a copy of the request that the origin may change.
func (q *lookup) forOrigin(ctx context.Context) *http.Request {
	r := q.sent.Clone(ctx)
	q.hideQuery(r)
	if r.Header == nil {
		r.Header = make(http.Header)
	}
	return r
}

// refresh asks the origin for nobody but the cache. If the page has become private or forbidden, the
// next request must ask for itself, or the old response would be served for as long as it is allowed.
func (q *lookup) refresh(ctx context.Context, _ page, l *load) (*response, error) {
	a, res, err := q.ask(ctx, l, forRefresh)
	status := a.head.status
	answered := status != 0 && status != http.StatusTooManyRequests && status < http.StatusInternalServerError
	if previous, ok := l.Previous(); ok && answered && (a.state == refused || err == nil && !l.Storable()) {
		previous.superseded.Store(true)
	}
	return res, err
}

// loadWhole asks for the whole page, after the client has had a partial answer. part is what the load
// has so far: a stored part, or else an empty response.
func (q *lookup) loadWhole(ctx context.Context, l *load, part *response) (*response, error) {
	why := forWhole
	if part != nil && part.Status != 0 {
		why = besidePart
	}
	a, res, err := q.ask(ctx, l, why)
	if err == nil && a.state == copying {
		return res, nil
	}
	q.unfillable.Mark(q.id.hash(), q.table.Core.Mirror.Now()+unfillableFor)
	if why == besidePart {
		return part, nil
	}
	a.doNotStore(badStatus)
	return new(response), nil
}
