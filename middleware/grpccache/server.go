package grpccache

import (
	"context"
	"encoding/hex"
	"fmt"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/middleware/internal/fieldkey"
)

var incoming metadataSource = metadata.ValueFromIncomingContext

// UnaryServer returns the interceptor for a server's unary methods. Put it last in
// grpc.ChainUnaryInterceptor: replies are not stored if authentication comes after it.
func (i *Interceptors) UnaryServer() grpc.UnaryServerInterceptor {
	return func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		ctx, err := i.incoming.apply(ctx, incoming)
		m := i.methods[info.FullMethod]
		if m == nil || m.streams {
			return handler(ctx, req)
		}
		c := unaryCall{serverCall: serverCall{method: m, out: transportOf(ctx)}, req: req, handler: handler}
		if err != nil {
			return c.bypass(ctx, err)
		}
		return c.serve(ctx)
	}
}

// transportOf returns where a unary call's metadata goes. An interceptor that is called outside a
// server has no stream, and gets a recorder that nobody reads.
func transportOf(ctx context.Context) sink {
	if stream := grpc.ServerTransportStreamFromContext(ctx); stream != nil {
		return stream
	}
	return &recorder{held: true}
}

// A serverCall is what unary calls and streams have in common. gRPC refuses metadata only for a
// call that has ended or whose header an outer interceptor has sent, so such errors are dropped.
type serverCall struct {
	*method
	out sink

	recorder *recorder // not nil once the handler has run for this caller
	err      error     // the handler's
}

// read serves k from the cache. On a miss it calls miss, which returns the call that the handler is to run for,
// and its request. It returns the reply to replay and its status. It returns neither a reply nor an error when
// the handler has answered, and an error when it is yet to be run, around the cache.
func (c *serverCall) read(ctx context.Context, k key, miss func() (*serverCall, request)) (*reply, string, error) {
	if c.opts.AllowBypass && incoming.asksBypass(ctx) {
		ctx = cache.Bypass(ctx)
	}
	var own *serverCall
	res, err := c.table.Serve(ctx, k.record, nil, func() (req request, ok bool) {
		own, req = miss()
		return own.complete(ctx, req), true
	}, hex.EncodeToString(k.digest[:]), c.target(ctx))
	r := replyOf(res, err)
	switch {
	case res.Outcome == engine.Ran && (res.Source != engine.Stale || !own.recorder.holding()):
		_ = own.recorder.release()
		if res.Source == engine.Bypassed {
			c.report(statusBypass)
		} else {
			c.report(statusMiss)
		}
		return nil, "", nil
	case r != nil:
		return r, statusOf(res.Source), nil
	case res.Outcome == engine.Cancelled:
		return &reply{err: ended(ctx)}, statusMiss, nil
	}
	return nil, "", err
}

// complete adds to req what all of a server's requests have.
func (c *serverCall) complete(ctx context.Context, req request) request {
	req.Inline = true
	req.Verify = req.Refresh
	req.Credentials = true // they may be in any metadata, or in the connection
	req.ClaimedIdentity = !fieldkey.Identified(ctx, c.serverDims)
	if c.identityFromMetadata || !req.ClaimedIdentity {
		req.KeyedValue = incomingKey // see target
	}
	if !req.ClaimedIdentity {
		req.UnkeyedPart = c.credentials // one user's tokens may grant different things
	}
	if req.Refresh != nil {
		// The copy goes outside the load, so that the cache sees it being read.
		md, _ := metadata.FromIncomingContext(ctx)
		req.Context = metadata.NewIncomingContext(ctx, copyMetadata(md))
	}
	return req
}

// backgroundRequest returns a copy of req for a refresh or a verification, or nil if the method does neither.
func (m *method) backgroundRequest(req proto.Message) proto.Message {
	if m.opts.StaleWhileRevalidate > 0 || m.table.Verifies() {
		if own, err := copyMessage(req); err == nil {
			return own
		}
	}
	return nil
}

func (c *serverCall) report(status string) {
	_ = c.out.SetTrailer(metadata.MD{StatusKey: {status}})
}

// skip counts a call that goes around the cache.
func (c *serverCall) skip(ctx context.Context, cause error) {
	c.table.Skip(ctx, cause)
	c.report(statusBypass)
}

// replayMetadata sets all of r but its messages.
func (c *serverCall) replayMetadata(ctx context.Context, r *reply, status string) {
	if r.compressor != "" {
		_ = grpc.SetSendCompressor(ctx, r.compressor) // this caller may not accept it
	}
	if _, own := c.out.(transport); own && status == statusHit && r.hitTrailer != nil {
		// grpc-go copies what it is given. Another interceptor's stream might change it.
		_ = c.out.SetHeader(r.header)
		_ = c.out.SetTrailer(r.hitTrailer)
		return
	}
	if len(r.header) > 0 {
		_ = c.out.SetHeader(r.header.Copy())
	}
	_ = c.out.SetTrailer(withStatus(r.trailer, StatusKey, status))
}

// decode returns a caller's own message.
func (m *method) decode(wire []byte) (proto.Message, error) {
	msg := m.out.New().Interface()
	return msg, decodeReply(wire, msg)
}

func decodeReply(wire []byte, msg proto.Message) error {
	if err := unmarshal.Unmarshal(wire, msg); err != nil {
		return status.Errorf(codes.Internal, "grpccache: decoding a stored reply: %v", err)
	}
	return nil
}

// encode returns the wire form of what a handler gave.
func (m *method) encode(v any) ([]byte, error) {
	msg, err := messageOf(v, m.out)
	if err != nil {
		return nil, fmt.Errorf("the reply %w", err)
	}
	return marshal.Marshal(msg)
}

// A unaryCall is one unary call on a server.
type unaryCall struct {
	serverCall
	req, resp any
	handler   grpc.UnaryHandler
}

func (c *unaryCall) serve(ctx context.Context) (any, error) {
	k, err := c.keyOf(c.req)
	if err != nil {
		return c.bypass(ctx, err)
	}
	var own *unaryCall
	r, status, err := c.read(ctx, k, func() (*serverCall, request) {
		own = new(*c) // a load makes the call escape to the heap, which a hit is spared
		req := request{Load: own.load}
		if copied := c.backgroundRequest(c.req.(proto.Message)); copied != nil {
			req.Refresh = (&unaryCall{serverCall: serverCall{method: c.method}, req: copied, handler: c.handler}).load
		}
		return &own.serverCall, req
	})
	switch {
	case err != nil:
		return c.bypass(ctx, err)
	case r == nil:
		return own.resp, own.err
	}
	return c.replay(ctx, r, status)
}

func (c *unaryCall) replay(ctx context.Context, r *reply, status string) (any, error) {
	c.replayMetadata(ctx, r, status)
	if r.err != nil {
		return nil, r.err
	}
	return c.decode(r.messages[0])
}

func (c *unaryCall) bypass(ctx context.Context, cause error) (any, error) {
	c.skip(ctx, cause)
	return c.handler(ctx, c.req)
}

func (c *unaryCall) load(ctx context.Context, _ record, l *load) (*reply, error) {
	if c.opts.OutliveCaller {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), c.opts.LoadTimeout)
		defer cancel()
	}
	// gRPC refuses the metadata of a call that has ended, so that of a handler which may go on is held.
	c.recorder, ctx = newRecorder(ctx, c.method, c.out, l.HasStandIn() || c.opts.OutliveCaller)
	c.resp, c.err = c.handler(ctx, c.req)
	if err := ended(ctx); err != nil {
		return nil, err // the handler may have given up halfway, and said nothing
	}
	r := c.recorder.result()
	r.err = c.err
	if r.err == nil && l.Storable() {
		wire, err := c.encode(c.resp)
		if err != nil {
			l.DoNotStore(metrics.NoStore)
			return r, nil
		}
		r.messages = [][]byte{wire}
	}
	return c.conclude(l, r)
}
