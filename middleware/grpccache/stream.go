package grpccache

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lamina/lamina/internal/metrics"
)

var (
	errOtherCodec = errors.New("the stream's content type is not protobuf")
	errTwoWay     = errors.New("the method is served as a stream in both directions, as by grpc.UnknownServiceHandler")
)

// StreamServer returns the interceptor for a server's streams. Put it last in grpc.ChainStreamInterceptor.
//
// A miss is sent as it is produced. It is stored if it ends well, within MaxResponseBytes, and
// before its TTL has passed.
func (i *Interceptors) StreamServer() grpc.StreamServerInterceptor {
	return func(srv any, ss grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
		m := i.methods[info.FullMethod]
		if m == nil || !m.streams {
			return handler(srv, &passedStream{ss, i.incoming})
		}
		c := &streamCall{serverCall: serverCall{method: m, out: streamSink{ss}}, srv: srv, ss: ss, handler: handler}
		// In these cases only the handler knows what to decode its request into.
		switch {
		case info.IsClientStream:
			c.skip(ss.Context(), errTwoWay)
		case !carriesProtobuf(ss.Context()):
			c.skip(ss.Context(), errOtherCodec)
		default:
			return c.serve(i.incoming)
		}
		return handler(srv, &passedStream{ss, i.incoming})
	}
}

func carriesProtobuf(ctx context.Context) bool {
	for _, contentType := range incoming(ctx, "content-type") {
		if _, subtype, ok := strings.Cut(contentType, "+"); ok && !strings.EqualFold(subtype, "proto") {
			return false
		}
	}
	return true
}

// A streamCall is one server stream.
type streamCall struct {
	serverCall
	srv     any
	ss      grpc.ServerStream // nil in a background refresh
	handler grpc.StreamHandler
	req     proto.Message
}

func (c *streamCall) serve(bind bindings) error {
	c.req = c.in.New().Interface()
	if err := c.ss.RecvMsg(c.req); err != nil {
		return err
	}
	// Only now, since an outer interceptor may add to the context once it has seen the request.
	ctx, err := bind.apply(c.ss.Context(), incoming)
	if err != nil {
		return c.bypass(ctx, err)
	}
	k, err := c.keyOf(c.req)
	if err != nil {
		return c.bypass(ctx, err)
	}
	r, status, err := c.read(ctx, k, func() (*serverCall, request) {
		req := request{Load: c.load}
		if own := c.backgroundRequest(c.req); own != nil {
			req.Refresh = (&streamCall{serverCall: serverCall{method: c.method}, srv: c.srv, handler: c.handler, req: own}).load
		}
		return &c.serverCall, req
	})
	switch {
	case err != nil:
		return c.bypass(ctx, err)
	case r == nil:
		return c.err
	}
	c.replayMetadata(ctx, r, status)
	for _, wire := range r.messages {
		msg, err := c.decode(wire)
		if err == nil {
			err = c.ss.SendMsg(msg)
		}
		if err != nil {
			return err
		}
	}
	return r.err
}

func (c *streamCall) bypass(ctx context.Context, cause error) error {
	c.skip(ctx, cause)
	return c.handler(c.srv, &receivedStream{boundStream{c.ss, ctx}, c.req})
}

func (c *streamCall) load(ctx context.Context, _ record, l *load) (*reply, error) {
	c.recorder, ctx = newRecorder(ctx, c.method, c.out, l.HasStandIn())
	s := &recordedStream{receivedStream: receivedStream{boundStream{c.ss, ctx}, c.req}, call: c, load: l}
	// By then its first messages are too old to serve as fresh.
	endless := time.AfterFunc(c.opts.TTL, func() { l.DoNotStore(metrics.NoStore) })
	defer endless.Stop()
	// Just before the engine would hand the waiters on to another stream, which would not end either.
	slow := time.AfterFunc(c.opts.LoadTimeout-c.opts.LoadTimeout/100, func() { l.StopWaiters(); l.FreeTurn() })
	defer slow.Stop()
	c.err = c.handler(c.srv, s)
	if err := ended(ctx); err != nil {
		return nil, err // the handler may have given up halfway, and said nothing
	}
	r := c.recorder.result()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unsent.Load() > 0 {
		l.DoNotStore(metrics.NoStore) // the handler gave up on a message, and so on the rest
	}
	r.messages = s.messages
	r.err = c.err
	s.dropped = true
	return c.conclude(l, r)
}

// A passedStream is one that goes around the cache. It binds anew each time, since an outer interceptor
// may add to the context with each message.
type passedStream struct {
	grpc.ServerStream
	bind bindings
}

func (s *passedStream) Context() context.Context {
	ctx, _ := s.bind.apply(s.ServerStream.Context(), incoming) // the error is only about keys
	return ctx
}

// A boundStream is a stream with another context.
type boundStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *boundStream) Context() context.Context { return s.ctx }

// A receivedStream gives the handler the request that the interceptor has read.
type receivedStream struct {
	boundStream
	req proto.Message // nil once given
}

func (s *receivedStream) RecvMsg(v any) error {
	if s.req == nil {
		return io.EOF
	}
	msg, ok := v.(proto.Message)
	if !ok {
		return status.Errorf(codes.Internal,
			"grpccache: the handler wants its request as a %T, which is not a protobuf message", v)
	}
	wire, err := marshal.Marshal(s.req)
	s.req = nil
	if err != nil {
		return err
	}
	return unmarshal.Unmarshal(wire, msg)
}

// A recordedStream keeps what a handler sends, for as long as it may be stored.
type recordedStream struct {
	receivedStream
	call *streamCall
	load *load

	mu       sync.Mutex
	messages [][]byte
	size     int
	dropped  bool         // it keeps no more
	unsent   atomic.Int32 // messages that are on their way, or failed
}

func (s *recordedStream) SetHeader(md metadata.MD) error  { return s.call.recorder.SetHeader(md) }
func (s *recordedStream) SetTrailer(md metadata.MD)       { _ = s.call.recorder.SetTrailer(md) }
func (s *recordedStream) SendHeader(md metadata.MD) error { return s.call.recorder.SendHeader(md) }

func (s *recordedStream) SendMsg(v any) error {
	s.unsent.Add(1)
	s.keep(v) // first, since an outer interceptor may change it for this caller
	if s.ServerStream == nil {
		if !s.load.Storable() {
			return status.Error(codes.Canceled, "grpccache: the refresh has nobody to send to, and cannot be stored")
		}
		if err := ended(s.ctx); err != nil {
			return err
		}
	}
	err := s.call.recorder.send(func() error { return s.ServerStream.SendMsg(v) })
	if err == nil {
		s.unsent.Add(-1)
	} else if ended(s.ctx) == nil {
		s.load.DoNotStore(metrics.NoStore) // the handler may stop here, and return nil
	}
	return err
}

func (s *recordedStream) keep(v any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dropped {
		return
	}
	wire, err := s.call.encode(v)
	s.size += messageOverhead + len(wire)
	switch {
	case err != nil || !s.load.Storable():
		s.load.DoNotStore(metrics.NoStore) // frees the waiters
	case s.size > s.call.opts.MaxResponseBytes:
		s.load.DoNotStore(metrics.TooLarge)
	default:
		s.messages = append(s.messages, wire)
		return
	}
	s.messages = nil
	s.dropped = true
}

// A streamSink is a stream as a sink.
type streamSink struct{ grpc.ServerStream }

func (s streamSink) SetTrailer(md metadata.MD) error {
	s.ServerStream.SetTrailer(md)
	return nil
}
