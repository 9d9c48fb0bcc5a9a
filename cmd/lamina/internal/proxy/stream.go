package proxy

import (
	"cmp"
	"io"
	"net/http"
	"sync"
	"time"
)

// streaming lets a request's body and its response flow at the same time, and ends a request whose
// client makes no progress for stallLimit in either. A stallLimit of 0 is no limit. A stream may last
// for ever, and be idle at the upstream's end.
func streaming(stallLimit time.Duration, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out := &download{ResponseWriter: w, conn: connOf(r)}
		out.deadlines = deadlines{*http.NewResponseController(w), stallLimit}
		if r.ContentLength != 0 {
			// Otherwise an HTTP/1.1 server closes the body at the response's first bytes, and the
			// connection to an upstream that is still reading it fails. HTTP/2 needs nothing.
			_ = out.control.EnableFullDuplex()
			body := &upload{ReadCloser: r.Body, deadlines: out.deadlines}
			defer body.stop()
			r = r.WithContext(r.Context())
			r.Body = body
			if r.ProtoMajor == 1 {
				out.upload = body
			}
		}
		defer out.limitWrite() // for what the server sends after the handler
		next.ServeHTTP(out, r)
	})
}

// deadlines limit each read and write of one request. They are lifted in between, because under HTTP/2
// they would end an idle stream. Their errors are dropped: the read or write reports a dead connection.
type deadlines struct {
	control http.ResponseController
	limit   time.Duration
}

func (d deadlines) next() time.Time {
	if d.limit == 0 {
		return time.Time{}
	}
	return time.Now().Add(d.limit)
}

func (d deadlines) limitRead()  { _ = d.control.SetReadDeadline(d.next()) }
func (d deadlines) liftRead()   { _ = d.control.SetReadDeadline(time.Time{}) }
func (d deadlines) limitWrite() { _ = d.control.SetWriteDeadline(d.next()) }
func (d deadlines) liftWrite()  { _ = d.control.SetWriteDeadline(time.Time{}) }

// A download is a response on its way to the client.
type download struct {
	http.ResponseWriter
	deadlines
	conn   *clientConn // nil under HTTP/2
	upload *upload     // the request's body, if it shares an HTTP/1.1 connection with later requests
}

func (w *download) WriteHeader(status int) {
	if status < http.StatusOK { // the server sends it at once
		w.limitWrite()
		defer w.liftWrite()
	} else if w.upload != nil && !w.upload.complete() {
		w.Header().Set("Connection", "close") // what is left of the body must not be taken for a request
	}
	w.ResponseWriter.WriteHeader(status)
}

// Write gives each piece its own deadline, so that a slow client can take a large cached body.
func (w *download) Write(p []byte) (written int, err error) {
	const piece = 64 << 10
	defer w.liftWrite()
	for written < len(p) && err == nil {
		w.limitWrite()
		var n int
		n, err = w.writePiece(p[written:min(written+piece, len(p))])
		written += n
	}
	return written, err
}

// writePiece sends p in one system call, with what the server holds, unless the server has room for it.
func (w *download) writePiece(p []byte) (int, error) {
	if w.conn == nil {
		return w.ResponseWriter.Write(p)
	}
	w.conn.gather()
	n, err := w.ResponseWriter.Write(p)
	if err == nil && w.conn.written() {
		err = w.control.Flush()
	}
	return n, cmp.Or(w.conn.send(), err)
}

func (w *download) FlushError() error {
	w.limitWrite()
	defer w.liftWrite()
	return w.control.Flush()
}

func (w *download) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// An upload is a request's body. The transport reads it on a goroutine of its own, which may outlast
// the handler if the upstream answers early.
type upload struct {
	io.ReadCloser
	deadlines
	reading sync.WaitGroup

	mu  sync.Mutex // guards err, and orders the changes of the read deadline
	err error      // why there is nothing more to read; io.EOF once the body is complete
}

func (u *upload) Read(p []byte) (int, error) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err != nil {
		return 0, u.err
	}
	u.limitRead()
	u.reading.Add(1)
	defer u.reading.Done()
	u.mu.Unlock()
	n, err := u.ReadCloser.Read(p)
	u.mu.Lock()
	if u.err == nil {
		u.err = err
		if err == nil || err == io.EOF { //nolint:errorlint // a Reader returns it bare
			u.liftRead()
		}
	}
	return n, err
}

func (u *upload) complete() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.err == io.EOF //nolint:errorlint // a Reader returns it bare
}

// stop ends the reading, before the handler returns.
func (u *upload) stop() {
	u.mu.Lock()
	unfinished := u.err == nil
	if unfinished {
		u.err = http.ErrBodyReadAfterClose
		_ = u.control.SetReadDeadline(time.Now()) // interrupts a Read
	}
	u.mu.Unlock()
	u.reading.Wait()
	if unfinished {
		u.limitRead() // the server reads some of what is left
	}
}
