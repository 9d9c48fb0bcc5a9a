package grpccache

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/middleware/internal/fieldkey"
)

var outgoing metadataSource = metadata.ValueFromOutgoingContext

var errNoConnection = errors.New("the call has no *grpc.ClientConn, so its target is unknown")

// UnaryClient returns the interceptor for a client's unary calls. Put it last in grpc.WithChainUnaryInterceptor.
// Its keys hold the connection's target, and the call's metadata and credentials: see [Method.UnkeyedMetadata] and
// [Method.IgnoreCredentials].
//
// A miss is a load like an entity's: it runs under LoadTimeout, and goes on if its first caller
// leaves. grpc.Header, grpc.Trailer and grpc.OnFinish work on a hit too.
func (i *Interceptors) UnaryClient() grpc.UnaryClientInterceptor { return i.invoke }

func (i *Interceptors) invoke(
	ctx context.Context, name string, req, resp any,
	cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption,
) error {
	bound, err := i.outgoing.apply(ctx, outgoing)
	m := i.methods[name]
	if m == nil || m.streams {
		return invoker(bound, name, req, resp, cc, opts...)
	}
	// The metadata may be older than the load that makes this call, so binding it must not
	// pass for that load's own With.
	for _, b := range m.sent {
		b.dimension.Value(ctx)
	}
	if cc == nil {
		err = errNoConnection
	}
	c := &clientCall{method: m, cc: cc, invoker: invoker, opts: opts}
	// gRPC fails a call whose context has ended. As a bypass, it keeps a loader's fallback from being stored.
	if err != nil || outgoing.asksBypass(ctx) || ended(ctx) != nil {
		return c.bypass(bound, req, resp, err)
	}
	return c.serve(bound, req, resp)
}

// A clientCall is one unary call on a client.
type clientCall struct {
	*method
	cc      *grpc.ClientConn
	invoker grpc.UnaryInvoker
	opts    []grpc.CallOption

	identified bool // the key says who is calling

	// A load may outlive the call, so it uses nothing that the caller owns.
	req      proto.Message
	md       metadata.MD
	respType protoreflect.MessageType
	sendOpts []grpc.CallOption
	own      atomic.Pointer[receipt]
}

// A receipt is what a caller gets besides the message. Only the one whose load ran sees all of that.
type receipt struct {
	header, trailer metadata.MD
	peer            peer.Peer
}

func (c *clientCall) serve(ctx context.Context, req, resp any) error {
	k, err := c.keyOf(req)
	if err != nil {
		return c.bypass(ctx, req, resp, err)
	}
	msg, err := messageOf(resp, c.out)
	if err != nil {
		return c.bypass(ctx, req, resp, fmt.Errorf("the reply %w", err))
	}
	c.identified = fieldkey.Identified(ctx, c.clientDims)
	target, err := c.target(ctx)
	if err != nil {
		return c.bypass(ctx, req, resp, err)
	}
	var uncopied error
	res, err := c.table.Serve(ctx, k.record, nil, func() (request, bool) {
		c.req, uncopied = copyMessage(req.(proto.Message))
		md, _ := metadata.FromOutgoingContext(ctx)
		c.md = copyMetadata(md)
		c.respType = msg.ProtoReflect().Type()
		c.sendOpts = copySendOptions(c.opts)
		return request{
			Load: c.load, Refresh: c.load, Verify: c.load, ClaimedIdentity: !c.identified, Outbound: true,
		}, uncopied == nil
	}, hex.EncodeToString(k.digest[:]), target)
	r := replyOf(res, err)
	switch {
	case r != nil:
		return c.deliver(r, res.Source, msg)
	case uncopied != nil:
		return c.bypass(ctx, req, resp, fmt.Errorf("the request cannot be copied: %w", uncopied))
	case res.Outcome == engine.Skipped:
		return c.bypass(ctx, req, resp, err)
	case errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled):
		return c.finish(&receipt{}, statusMiss, status.FromContextError(err).Err())
	default:
		return c.finish(&receipt{}, statusMiss, status.Error(codes.Internal, err.Error()))
	}
}

func (c *clientCall) load(ctx context.Context, _ record, l *load) (*reply, error) {
	x := new(receipt)
	resp := c.respType.New().Interface()
	opts := append(slices.Clip(c.sendOpts), grpc.Header(&x.header), grpc.Trailer(&x.trailer), grpc.Peer(&x.peer))
	err := c.invoker(metadata.NewOutgoingContext(ctx, c.md), c.name, c.req, resp, c.cc, opts...)
	r := &reply{header: x.header, trailer: x.trailer, err: err}
	if err == nil {
		wire, err := marshal.Marshal(resp)
		if err != nil {
			return nil, fmt.Errorf("grpccache: encoding the reply: %w", err)
		}
		r.messages = [][]byte{wire}
	}
	if codeOf(err) == codes.Canceled {
		l.DoNotStore(metrics.NoStore) // this connection was closed, and a waiter may have another
	}
	c.own.Store(x)
	return c.conclude(l, r)
}

func (c *clientCall) deliver(r *reply, source engine.Source, resp proto.Message) error {
	x := c.own.Load()
	if x == nil || source != engine.Loaded && source != engine.Bypassed {
		x = &receipt{header: r.header, trailer: r.trailer}
	}
	err := r.err
	if err == nil {
		err = c.receive(r.messages[0], resp)
	}
	return c.finish(x, statusOf(source), err)
}

// receive decodes the reply, within the limit that the caller has set.
func (c *clientCall) receive(wire []byte, resp proto.Message) error {
	limit := len(wire)
	for _, opt := range c.opts {
		if o, ok := opt.(grpc.MaxRecvMsgSizeCallOption); ok {
			limit = o.MaxRecvMsgSize
		}
	}
	if len(wire) > limit {
		return status.Errorf(codes.ResourceExhausted,
			"grpccache: the reply is larger than MaxCallRecvMsgSize (%d vs. %d)", len(wire), limit)
	}
	return decodeReply(wire, resp)
}

// finish does for the caller's options what gRPC does at the end of a call, and returns err.
func (c *clientCall) finish(x *receipt, status string, err error) error {
	for _, opt := range c.opts {
		switch o := opt.(type) {
		case grpc.HeaderCallOption:
			*o.HeaderAddr = x.header.Copy()
		case grpc.TrailerCallOption:
			*o.TrailerAddr = withStatus(x.trailer, ClientStatusKey, status)
		case grpc.PeerCallOption:
			if x.peer.Addr != nil {
				*o.PeerAddr = x.peer
			}
		}
	}
	for _, opt := range c.opts {
		if o, ok := opt.(grpc.OnFinishCallOption); ok {
			o.OnFinish(err)
		}
	}
	return err
}

func (c *clientCall) bypass(ctx context.Context, req, resp any, cause error) error {
	why := metrics.Note{Reason: metrics.PassedOn}
	if errors.Is(cause, errCallCredentials) {
		why = metrics.Note{Reason: metrics.CallCredentials, Remedy: credentialsRemedy}
	}
	c.table.SkipFor(ctx, why, cause)
	err := c.invoker(ctx, c.name, req, resp, c.cc, c.opts...)
	for _, opt := range c.opts {
		if o, ok := opt.(grpc.TrailerCallOption); ok {
			*o.TrailerAddr = withStatus(*o.TrailerAddr, ClientStatusKey, statusBypass)
		}
	}
	return err
}
