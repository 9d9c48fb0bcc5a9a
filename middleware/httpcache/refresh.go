package httpcache

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/engine"
)

// refreshPause is how long an expired response is left alone after a request has undertaken to
// refresh it, and after a refresh that did not replace it.
const refreshPause = time.Second

// A refreshState is what this instance knows of the refreshes of one stored response.
type refreshState struct {
	notBefore atomic.Pointer[time.Time] // of the next one that a request runs itself
	withdrawn atomic.Bool               // the handler now answers with something that cannot be stored
}

// claim returns a token if it is the caller's turn to refresh, and else nil.
func (s *refreshState) claim() *time.Time {
	last := s.notBefore.Load()
	if last != nil && time.Now().Before(*last) {
		return nil
	}
	if token := new(time.Now().Add(refreshPause)); s.notBefore.CompareAndSwap(last, token) {
		return token
	}
	return nil
}

// sendAndRefresh sends an expired response, and then refreshes it before the request ends, so that
// the handler never uses what the server or a router has taken back.
func (x *exchange) sendAndRefresh(ctx context.Context, id page, result engine.Result[*response]) {
	state := &result.Value.refreshes
	token := state.claim()
	if token == nil {
		x.hit(result)
		return
	}
	if x.r.ProtoMajor == 1 { // or the connection's next request would wait for the refresh
		x.w.Header().Set("Connection", "close")
	}
	x.hit(result)
	_ = http.NewResponseController(x.w).Flush() // without it, the client waits as it would for a miss
	if !state.notBefore.CompareAndSwap(token, new(time.Now().Add(x.opts.LoadTimeout))) {
		return // the client was slow, and another request has taken over
	}
	defer func() { state.notBefore.Store(new(time.Now().Add(refreshPause))) }()

	// Read may return before its load has started or ended. Filling this for good rules out the
	// first, and waits for the second.
	running := make(chan struct{}, 1)
	defer func() { running <- struct{}{} }()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), x.opts.LoadTimeout)
	defer cancel()
	_, _ = x.table.Read(ctx, id, engine.Request[page, *response]{ // a failure leaves the expired response in place
		Terms: func(*response) engine.Terms { return engine.Terms{Uncounted: true} },
		Load: func(ctx context.Context, id page, l *engine.Load[*response]) (*response, error) {
			select {
			case running <- struct{}{}:
				defer func() { <-running }()
				return x.refresh(ctx, id, l)
			default:
				return nil, errIncomplete
			}
		},
	})
}

// refresh runs the handler for nobody but the cache.
func (x *exchange) refresh(ctx context.Context, _ page, l *engine.Load[*response]) (res *response, err error) {
	defer func() {
		if p := recover(); p == http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
			err = errIncomplete
		} else if p != nil {
			panic(p)
		}
	}()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := x.forHandler(ctx)
	r.Body = http.NoBody
	for _, name := range []string{"If-None-Match", "If-Modified-Since", "If-Match", "If-Range", "Range"} {
		delete(r.Header, name)
	}
	f := &fill{x: x, load: l, hangUp: cancel}
	defer func() {
		// Nobody sees a refresh's response. If the page has become private or forbidden, the next
		// request must ask for itself, or the old one would be served for as long as it is allowed.
		status := f.head.status
		answered := status != 0 && status != http.StatusTooManyRequests && status < http.StatusInternalServerError
		if previous, ok := l.Previous(); ok && answered && (f.state == refused || res != nil && !l.Storable()) {
			previous.refreshes.withdrawn.Store(true)
		}
	}()
	return f.run(ctx, nil, r)
}
