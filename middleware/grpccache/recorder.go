package grpccache

import (
	"context"
	"errors"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A sink takes the metadata of one call on a server.
type sink interface {
	SetHeader(metadata.MD) error
	SendHeader(metadata.MD) error
	SetTrailer(metadata.MD) error
}

// A transport is grpc-go's own stream, which can tell what has been set on it.
type transport interface {
	Header() (metadata.MD, error)
	Trailer() metadata.MD
	SendCompress() string
}

var errHeaderSent = errors.New("grpccache: the header has been sent already")

// A recorder notes the metadata that a handler sets, and none that other interceptors do.
//
// grpc.SetSendCompressor works only with grpc-go's own stream in the context. So the recorder
// leaves that there when it can, and looks at what changes on it. It takes the stream's place
// when metadata must be held back, or when something else has taken it already.
type recorder struct {
	method  *method
	out     sink      // nil in a background refresh
	watched transport // nil if the recorder is in the context

	mu         sync.Mutex
	held       bool // nothing has been passed to out, so another reply can still take its place
	headerSent bool
	sending    bool  // a message is on its way, which takes as long as the caller likes
	noted      reply // the handler's metadata and compressor
	seen       reply // those of watched, when last looked at
}

// newRecorder returns a recorder, and the context for the handler.
func newRecorder(ctx context.Context, m *method, out sink, hold bool) (*recorder, context.Context) {
	r := &recorder{method: m, out: out, held: hold || out == nil}
	if t, ok := grpc.ServerTransportStreamFromContext(ctx).(transport); ok && !r.held {
		r.watched = t
		r.look()
		return r, ctx
	}
	return r, grpc.NewContextWithServerTransportStream(ctx, r)
}

// look returns what the watched stream had when last looked at, and updates seen.
func (r *recorder) look() (before reply) {
	before = r.seen
	if r.watched != nil && !r.sending {
		r.seen.header, _ = r.watched.Header() // a server's never fails
		r.seen.trailer = r.watched.Trailer()
		r.seen.compressor = r.watched.SendCompress()
	}
	return before
}

// gather notes what the handler has set on the watched stream.
func (r *recorder) gather() {
	before := r.look()
	r.noted.header = appendNew(r.noted.header, before.header, r.seen.header)
	r.noted.trailer = appendNew(r.noted.trailer, before.trailer, r.seen.trailer)
	if r.seen.compressor != before.compressor {
		r.noted.compressor = r.seen.compressor
	}
}

// appendNew adds to md the values that after has beyond before. A stream's metadata only grows.
func appendNew(md, before, after metadata.MD) metadata.MD {
	for key, values := range after {
		if added := values[min(len(before[key]), len(values)):]; len(added) > 0 {
			if md == nil {
				md = make(metadata.MD)
			}
			md[key] = slices.Concat(md[key], added)
		}
	}
	return md
}

// pass calls f, which talks to the caller, unless metadata is held. What outer interceptors set
// meanwhile is not the handler's. r.mu is held.
func (r *recorder) pass(f func() error) error {
	if r.held {
		return nil
	}
	r.gather()
	defer r.look()
	return f()
}

// Method implements grpc.ServerTransportStream.
func (r *recorder) Method() string { return r.method.name }

// SetHeader implements grpc.ServerTransportStream.
func (r *recorder) SetHeader(md metadata.MD) error { return r.header(md, false) }

// SendHeader implements grpc.ServerTransportStream. A stream's caller may be waiting for the
// header alone, so that is never held.
func (r *recorder) SendHeader(md metadata.MD) error {
	if r.method.streams {
		if err := r.release(); err != nil {
			return err
		}
	}
	return r.header(md, true)
}

func (r *recorder) header(md metadata.MD, send bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held && r.headerSent && (send || len(md) > 0) {
		return errHeaderSent
	}
	err := r.pass(func() error {
		if send {
			return r.out.SendHeader(md)
		}
		return r.out.SetHeader(md)
	})
	if err == nil {
		r.noted.header = appendNew(r.noted.header, nil, md)
		r.headerSent = r.headerSent || send
	}
	return err
}

// SetTrailer implements grpc.ServerTransportStream.
func (r *recorder) SetTrailer(md metadata.MD) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.pass(func() error { return r.out.SetTrailer(md) })
	if err == nil {
		r.noted.trailer = appendNew(r.noted.trailer, nil, md)
	}
	return err
}

// send calls f, which sends a message, after the metadata that was held. r.mu is not held
// meanwhile: a handler may send on another goroutine, and end a blocked send by returning.
func (r *recorder) send(f func() error) error {
	if err := r.release(); err != nil {
		return err
	}
	r.setSending(true)
	defer r.setSending(false)
	if r.out == nil {
		return nil
	}
	return f()
}

func (r *recorder) setSending(sending bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gather() // before a message; after one it notes nothing
	r.headerSent = true
	r.sending = sending
	r.look()
}

// release passes on the metadata that was held, and holds no more.
func (r *recorder) release() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.held || r.out == nil {
		return nil
	}
	r.held = false
	return errors.Join(r.out.SetHeader(r.noted.header.Copy()), r.out.SetTrailer(r.noted.trailer.Copy()))
}

// holding reports whether the caller has been given nothing yet.
func (r *recorder) holding() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.held
}

// result returns the handler's metadata, in a reply of its own, once the handler has returned.
func (r *recorder) result() *reply {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gather()
	r.watched = nil // gRPC is about to write to it
	return &reply{header: r.noted.header.Copy(), trailer: r.noted.trailer.Copy(), compressor: r.noted.compressor}
}
