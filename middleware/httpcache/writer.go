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

// A writer is the ResponseWriter of a wrapped handler. It passes everything on as it is written,
// unless the response is held back.
type writer struct {
	client   http.ResponseWriter // nil in a refresh
	ctx      context.Context
	header   http.Header // the handler's
	direct   bool        // header is the client's own map
	onStatus func()      // if not nil, runs once the status is known and before it is sent
	run      *handlerRun // if not nil, sees the body

	note     string // the Cache-Status to send
	status   int    // 0 until the handler has chosen a final one
	held     bool   // nothing goes to the client
	failed   bool   // a write to the client failed
	returned bool   // the handler has returned
	hijacked bool

	secondStatus bool // the handler has tried to send another status after the first
}

// serve calls the handler and finishes its response. It reports whether that had trailers.
func (w *writer) serve(next http.Handler, r *http.Request) (trailers bool) {
	next.ServeHTTP(w, r)
	w.returned = true
	if w.hijacked {
		return false
	}
	if w.status == 0 {
		w.endUnwritten()
		return false
	}
	var declared []string
	for name := range members(w.header["Trailer"]) {
		declared = append(declared, http.CanonicalHeaderKey(name))
	}
	for name, values := range w.header {
		if strings.HasPrefix(name, http.TrailerPrefix) || slices.Contains(declared, name) {
			trailers = true
			if w.open() {
				w.client.Header()[name] = values
			}
		}
	}
	return trailers
}

// endUnwritten ends a response of which the handler wrote nothing. That is not an empty 200 yet: an
// outer layer may still write an error that the handler gave it, even through w.
func (w *writer) endUnwritten() {
	if w.run != nil {
		w.run.refuse("unwritten")
		w.note = w.run.sentStatus(0)
		w.run.q.table.ExplainOnce(
			"httpcache: a handler wrote nothing to the ResponseWriter that it was given, so its response is not stored",
			"unwritten")
	}
	w.onStatus = nil
	if w.client != nil && !w.direct {
		w.header = w.mergeHeader(w.header)
		w.direct = true
		w.run = nil
		appendField(w.header, "Cache-Status", w.note)
	}
}

// open reports whether what the handler writes goes to a client.
func (w *writer) open() bool { return w.client != nil && !w.held }

func (w *writer) start() {
	if w.status == 0 {
		w.WriteHeader(http.StatusOK)
	}
}

// Header implements [http.ResponseWriter].
func (w *writer) Header() http.Header { return w.header }

// WriteHeader implements [http.ResponseWriter].
func (w *writer) WriteHeader(status int) {
	switch {
	case w.status != 0 || w.hijacked:
		w.secondStatus = w.secondStatus || status != w.status && status > http.StatusOK
	case status >= 100 && status < 200 && status != http.StatusSwitchingProtocols:
		w.sendInterim(status)
	default:
		w.status = status
		if w.onStatus != nil {
			w.onStatus()
		}
		if w.open() {
			w.sendHeader(w.header)
		}
	}
}

func (w *writer) sendHeader(header http.Header) {
	if !w.direct {
		h := w.mergeHeader(header)
		appendField(h, "Cache-Status", w.note)
	}
	w.client.WriteHeader(w.status)
}

func (w *writer) mergeHeader(header http.Header) http.Header {
	h := w.client.Header()
	for name, values := range header {
		mergeField(h, name, values)
	}
	return h
}

// sendInterim sends a 1xx, and leaves the client's header as outer middleware had it.
func (w *writer) sendInterim(status int) {
	if w.client == nil {
		return
	}
	if !w.direct {
		outer := maps.Clone(w.client.Header())
		h := w.mergeHeader(w.header)
		defer func() { clear(h); maps.Copy(h, outer) }()
	}
	defer w.run.stopBlocking(w.run.startBlocking())
	w.client.WriteHeader(status)
}

// Write implements [http.ResponseWriter].
func (w *writer) Write(p []byte) (int, error) {
	if w.hijacked {
		return 0, http.ErrHijacked
	}
	w.start()
	if w.run != nil {
		w.run.copyBody(p)
	}
	if w.client == nil && w.run.state == refused {
		return 0, errUnwanted
	}
	if !w.open() {
		return len(p), nil
	}
	defer w.run.stopBlocking(w.run.startBlocking())
	n, err := w.client.Write(p)
	w.failed = w.failed || err != nil && !errors.Is(err, http.ErrBodyNotAllowed)
	return n, err
}

// FlushError is the Flush of [http.ResponseController].
func (w *writer) FlushError() error {
	w.start()
	if !w.open() {
		return nil
	}
	defer w.run.stopBlocking(w.run.startBlocking())
	err := http.NewResponseController(w.client).Flush()
	// A client may leave once it has read all that Content-Length announced.
	if err != nil && !errors.Is(err, http.ErrNotSupported) && (w.run == nil || !w.run.whole) {
		w.failed = true
	}
	return err
}

// Flush implements [http.Flusher].
func (w *writer) Flush() { _ = w.FlushError() }

// Hijack implements [http.Hijacker].
func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if !w.open() {
		return nil, nil, http.ErrNotSupported
	}
	conn, rw, err := http.NewResponseController(w.client).Hijack()
	w.hijacked = err == nil
	if w.hijacked && w.run != nil {
		w.run.refuse(stream)
	}
	return conn, rw, err
}

// CloseNotify implements the deprecated [http.CloseNotifier], which gin's streams assume.
func (w *writer) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.ctx, func() { closed <- true })
	return closed
}

// Unwrap gives [http.ResponseController] the client's deadlines.
func (w *writer) Unwrap() http.ResponseWriter { return w.client }
