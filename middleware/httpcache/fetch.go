package httpcache

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"time"
)

// A Transport reads a body whole before it returns, because the load must have ended before a loader
// that called it does. These limits keep that from holding up a stream that looks cacheable.
const (
	maxBodyPause   = time.Second     // between two pieces of any body
	maxUnsizedBody = 5 * time.Second // for all of a body of unknown length
)

// load asks the upstream for this call's caller.
func (c *call) load(ctx context.Context, _ page, l *load) (*response, error) {
	c.loaded = true
	a, res, err := c.ask(ctx, l, forClient)
	if a.wantsWhole {
		return c.loadWhole(ctx, l, res)
	}
	return res, err
}

// put implements origin.
func (c *call) put(a *attempt, r *http.Request) (*response, error) {
	defer a.body.free()
	res, err := c.next.RoundTrip(r)
	if a.purpose == forClient {
		c.res, c.err = res, err
	}
	if err != nil {
		return nil, errServerError
	}
	if res.Body == nil { // http.Client puts up with that
		res.Body = http.NoBody
	}
	a.added = c.addedBelow(res.Request)
	a.receive(r.Context(), res.StatusCode, res.Header)
	if a.state == copying {
		err = a.readBody(res)
	}
	if a.purpose != forClient || a.state == mismatched {
		_ = res.Body.Close() // nobody will read it
	}
	if err != nil {
		return nil, errIncomplete
	}
	return a.result()
}

// readBody copies the body, or as much as comes before a refusal or an error. Either way it leaves
// res with a body that gives the caller all that the upstream's would have.
func (a *attempt) readBody(res *http.Response) (err error) {
	body := res.Body
	refusal := ""
	var overdue <-chan time.Time
	if res.ContentLength < 0 {
		overdue = time.After(maxUnsizedBody)
	}
	pause := time.NewTimer(maxBodyPause)
	defer pause.Stop()
	piece := make([]byte, pieceSize(res.ContentLength))
	for ; ; pause.Reset(maxBodyPause) {
		read := startRead(body, piece)
		select {
		case <-read.done:
			err = read.err
			if err == io.EOF { //nolint:errorlint // a wrapped EOF is a connection that ended early
				err = nil
			}
			if err == nil {
				refusal = a.keep(read.data)
			}
		case <-pause.C:
			refusal = stream
		case <-overdue:
			refusal = stream
		}
		if refusal != "" || err != nil {
			res.Body = joinedBody{io.MultiReader(bytes.NewReader(a.body.bytes), read, body), body}
			if refusal != "" {
				a.refuse(refusal)
			}
			return err
		}
		if read.err != nil {
			break
		}
	}
	_ = body.Close() // it has been read to its end
	res.Body = io.NopCloser(bytes.NewReader(a.body.bytes))
	if len(res.Trailer) > 0 {
		a.refuse("trailers")
	}
	return nil
}

// pieceSize returns how much to read at a time of a body of the given length, which is -1 if unknown.
func pieceSize(length int64) int64 {
	const most = 32 << 10
	if length <= 0 {
		return most
	}
	return min(length, most)
}

type joinedBody struct {
	io.Reader
	io.Closer
}

// A pendingRead is one Read of a body, on a goroutine of its own so that it can be waited for with a
// limit. As a Reader it gives that Read's bytes, and then its error or io.EOF.
type pendingRead struct {
	done chan struct{}
	data []byte
	err  error
}

func startRead(body io.Reader, piece []byte) *pendingRead {
	p := &pendingRead{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		n, err := body.Read(piece)
		p.data, p.err = piece[:n], err
	}()
	return p
}

func (p *pendingRead) Read(dst []byte) (int, error) {
	<-p.done
	if len(p.data) == 0 {
		return 0, cmp.Or(p.err, io.EOF)
	}
	n := copy(dst, p.data)
	p.data = p.data[n:]
	return n, nil
}
