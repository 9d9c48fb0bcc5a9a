package httpcache

import (
	"bufio"
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
)

var errUnwanted = errors.New("httpcache: the response of a refresh cannot be stored, so nobody reads it")

// A relay is the ResponseWriter of a wrapped handler. It passes everything on as it is written,
// unless the response is held back.
type relay struct {
	client   http.ResponseWriter // nil in a refresh
	ctx      context.Context
	header   http.Header // the handler's
	direct   bool        // header is the client's own map
	onStatus func()      // if not nil, runs once the status is known and before it is sent
	fill     *fill       // if not nil, sees the body

	note     string // the Cache-Status to send
	status   int    // 0 until the handler has chosen a final one
	held     bool   // nothing goes to the client
	failed   bool   // a write to the client failed
	returned bool   // the handler has returned
	hijacked bool

	secondStatus bool // the handler has tried to send another status after the first
}

// run calls the handler and finishes its response. It reports whether that had trailers.
func (o *relay) run(next http.Handler, r *http.Request) (trailers bool) {
	next.ServeHTTP(o, r)
	o.returned = true
	if o.hijacked {
		return false
	}
	if o.status == 0 {
		o.endUnwritten()
		return false
	}
	var declared []string
	for name := range members(o.header["Trailer"]) {
		declared = append(declared, http.CanonicalHeaderKey(name))
	}
	for name, values := range o.header {
		if strings.HasPrefix(name, http.TrailerPrefix) || slices.Contains(declared, name) {
			if trailers = true; o.open() {
				o.client.Header()[name] = values
			}
		}
	}
	return trailers
}

// endUnwritten ends a response of which the handler wrote nothing. That is not an empty 200 yet: an
// outer layer may still write an error that the handler gave it, even through o.
func (o *relay) endUnwritten() {
	if o.fill != nil {
		o.fill.refuse("unwritten")
		o.fill.q.table.ExplainOnce("httpcache: a handler wrote nothing to the ResponseWriter that the middleware gave it, so its response is not stored", "unwritten")
	}
	o.onStatus = nil
	if o.client != nil && !o.direct {
		o.header, o.direct, o.fill = o.mergeHeader(o.header), true, nil
		appendField(o.header, "Cache-Status", o.note)
	}
}

// open reports whether what the handler writes goes to a client.
func (o *relay) open() bool { return o.client != nil && !o.held }

func (o *relay) start() {
	if o.status == 0 {
		o.WriteHeader(http.StatusOK)
	}
}

// Header implements [http.ResponseWriter].
func (o *relay) Header() http.Header { return o.header }

// WriteHeader implements [http.ResponseWriter].
func (o *relay) WriteHeader(status int) {
	switch {
	case o.status != 0 || o.hijacked:
		o.secondStatus = o.secondStatus || status != o.status && status > http.StatusOK
	case status >= 100 && status < 200 && status != http.StatusSwitchingProtocols:
		o.sendInterim(status)
	default:
		if o.status = status; o.onStatus != nil {
			o.onStatus()
		}
		if o.open() {
			o.sendHeader(o.header)
		}
	}
}

func (o *relay) sendHeader(header http.Header) {
	if !o.direct {
		h := o.mergeHeader(header)
		appendField(h, "Cache-Status", o.note)
	}
	o.client.WriteHeader(o.status)
}

func (o *relay) mergeHeader(header http.Header) http.Header {
	h := o.client.Header()
	for name, values := range header {
		mergeField(h, name, values)
	}
	return h
}

// sendInterim sends a 1xx, and leaves the client's header as outer middleware had it.
func (o *relay) sendInterim(status int) {
	if o.client == nil {
		return
	}
	if !o.direct {
		outer := maps.Clone(o.client.Header())
		h := o.mergeHeader(o.header)
		defer func() { clear(h); maps.Copy(h, outer) }()
	}
	defer o.fill.timeBlocking()()
	o.client.WriteHeader(status)
}

// Write implements [http.ResponseWriter].
func (o *relay) Write(p []byte) (int, error) {
	if o.hijacked {
		return 0, http.ErrHijacked
	}
	if o.start(); o.fill != nil {
		o.fill.copyBody(p)
	}
	if o.client == nil && o.fill.state == refused {
		return 0, errUnwanted
	}
	if !o.open() {
		return len(p), nil
	}
	defer o.fill.timeBlocking()()
	n, err := o.client.Write(p)
	o.failed = o.failed || err != nil && !errors.Is(err, http.ErrBodyNotAllowed)
	return n, err
}

// FlushError is the Flush of [http.ResponseController].
func (o *relay) FlushError() error {
	if o.start(); !o.open() {
		return nil
	}
	defer o.fill.timeBlocking()()
	err := http.NewResponseController(o.client).Flush()
	// A client may leave once it has read all that Content-Length announced.
	if err != nil && !errors.Is(err, http.ErrNotSupported) && (o.fill == nil || !o.fill.whole) {
		o.failed = true
	}
	return err
}

// Flush implements [http.Flusher].
func (o *relay) Flush() { _ = o.FlushError() }

// Hijack implements [http.Hijacker].
func (o *relay) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if !o.open() {
		return nil, nil, http.ErrNotSupported
	}
	conn, rw, err := http.NewResponseController(o.client).Hijack()
	if o.hijacked = err == nil; o.hijacked && o.fill != nil {
		o.fill.refuse(stream)
	}
	return conn, rw, err
}

// CloseNotify implements the deprecated [http.CloseNotifier], which gin's streams assume.
func (o *relay) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(o.ctx, func() { closed <- true })
	return closed
}

// Unwrap gives [http.ResponseController] the client's deadlines.
func (o *relay) Unwrap() http.ResponseWriter { return o.client }
