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

// A fetch is one call to the upstream as a load. It is to a Transport what a fill is to a Middleware.
type fetch struct {
	attempt
	res *http.Response // the upstream's, with all of its body still to be read
	err error          // the next transport's

	refusal string // why it is not stored
	renewed bool   // a 304 has made the expired entry the answer

	wantsWhole bool // it answers the caller's own condition, and the load goes on to ask for the whole page
}

// load asks the upstream for this call's caller.
func (c *call) load(ctx context.Context, _ page, l *load) (*response, error) {
	c.loaded = true
	own, res, err := c.fetch(l, c.forUpstream(ctx))
	if c.own = own; !own.wantsWhole {
		return res, err
	}
	f, res, err := c.fetchUnseen(ctx, l)
	if err != nil || f.refusal != "" {
		c.unfillable.add(c.id)
		l.PassThrough()
		return new(response), nil
	}
	return res, nil
}

// refresh asks the upstream for nobody but the cache.
func (c *call) refresh(ctx context.Context, _ page, l *load) (*response, error) {
	f, res, err := c.fetchUnseen(ctx, l)
	if err == nil && !l.Storable() {
		f.stopServingStale()
	}
	return res, err
}

// fetchUnseen asks for the whole page, with no caller to read the answer.
func (c *call) fetchUnseen(ctx context.Context, l *load) (*fetch, *response, error) {
	r := c.forUpstream(ctx)
	deleteFields(r.Header, clientConditions...)
	f, res, err := c.fetch(l, r)
	f.discard()
	f.body.free()
	if f.wantsWhole { // it is partial, though nothing asked for that
		err = errIncomplete
	}
	return f, res, err
}

// fetch sends r with the expired entry's validators, and again without if their 304 is about another response.
func (c *call) fetch(l *load, r *http.Request) (*fetch, *response, error) {
	ctx, conditional := r.Context(), r.Clone(r.Context())
	f := &fetch{attempt: c.newAttempt(l)}
	f.offerValidators(conditional.Header)
	if f.send(c.next, conditional); f.answersValidators() {
		if f.discard(); f.renew(ctx) {
			f.renewed = true
			return f, f.result(), nil
		}
		f = &fetch{attempt: c.newAttempt(l)}
		f.send(c.next, r)
	}
	res, err := f.finish(ctx)
	return f, res, err
}

func (f *fetch) send(next http.RoundTripper, r *http.Request) {
	if f.res, f.err = next.RoundTrip(r); f.err != nil {
		return
	}
	if f.res.Body == nil { // http.Client puts up with that
		f.res.Body = http.NoBody
	}
	f.receive(f.res.StatusCode, f.res.Header)
	f.added = f.q.addedBelow(f.res.Request)
}

// discard closes a response that nobody will read.
func (f *fetch) discard() {
	if f.err == nil {
		_ = f.res.Body.Close() // it has nothing to add
	}
}

// finish returns the load's result, which is an empty response if the answer is not to be stored.
func (f *fetch) finish(ctx context.Context) (*response, error) {
	failed := isServerError(f.head.status) || f.head.status == http.StatusTooManyRequests
	if f.err != nil || failed && (f.load.HasStandIn() || f.load.Background()) {
		return nil, errServerError
	}
	if f.wantsWhole = f.worthAskingForWhole(); f.wantsWhole {
		f.refusal = badStatus
		return new(response), nil
	}
	if f.refusal = f.admit(ctx); f.refusal == "" {
		var err error
		if f.refusal, err = f.readBody(); err != nil {
			return nil, errIncomplete
		}
	}
	switch f.refusal {
	case "":
		return f.result(), nil
	case noFreshness, badStatus: // it says nothing about how long what is built from it may be kept
		f.load.PassThrough()
	default:
		f.doNotStore(f.refusal)
	}
	return new(response), nil
}

// readBody copies the body, or as much as comes before a refusal or an error. Either way it leaves
// f.res with a body that gives the caller all that the upstream's would have.
func (f *fetch) readBody() (refusal string, err error) {
	body := f.res.Body
	var overdue <-chan time.Time
	if f.res.ContentLength < 0 {
		overdue = time.After(maxUnsizedBody)
	}
	pause := time.NewTimer(maxBodyPause)
	defer pause.Stop()
	for scratch := make([]byte, 32<<10); ; pause.Reset(maxBodyPause) {
		read := startRead(body, scratch)
		select {
		case <-read.done:
			if err = read.err; err == io.EOF { //nolint:errorlint // a wrapped EOF is a connection that ended early
				err = nil
			}
			if err == nil {
				refusal = f.keep(read.data)
			}
		case <-pause.C:
			refusal = stream
		case <-overdue:
			refusal = stream
		}
		if refusal != "" || err != nil {
			f.res.Body = joinedBody{io.MultiReader(bytes.NewReader(f.body.bytes), read, body), body}
			return refusal, err
		}
		if read.err != nil {
			break
		}
	}
	_ = body.Close() // it has been read to its end
	f.res.Body = io.NopCloser(bytes.NewReader(f.body.bytes))
	if len(f.res.Trailer) > 0 {
		return "trailers", nil
	}
	return "", nil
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

func startRead(body io.Reader, scratch []byte) *pendingRead {
	p := &pendingRead{done: make(chan struct{})}
	go func() {
		defer close(p.done)
		n, err := body.Read(scratch)
		p.data, p.err = scratch[:n], err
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
