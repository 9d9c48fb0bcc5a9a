package grpccache_test

import (
	"context"
	"testing"
	"testing/synctest"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	protocodec "google.golang.org/grpc/encoding/proto"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/middleware/grpccache"
)

// A foreignTransport hides grpc-go's stream, as another interceptor or an in-process gateway does.
type foreignTransport struct{ grpc.ServerTransportStream }

func TestOuterUnaryInterceptorIsNotRecorded(t *testing.T) {
	for _, hide := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			outer := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				if hide {
					ctx = grpc.NewContextWithServerTransportStream(ctx, foreignTransport{grpc.ServerTransportStreamFromContext(ctx)})
				}
				name := metadata.ValueFromIncomingContext(ctx, "name")[0]
				must(t, grpc.SetHeader(ctx, metadata.Pairs("h", name)))
				resp, err := next(ctx, req)
				resp.(*pb.SimpleResponse).Username += name
				return resp, err
			}
			x := start(t, setup{
				kind: unaryServer, outer: []grpc.ServerOption{grpc.ChainUnaryInterceptor(outer)},
				service: &service{before: func(ctx context.Context, _ int) error {
					if name, _ := grpc.Method(ctx); name != unaryCall {
						t.Errorf("the handler sees the method %q", name)
					}
					return grpc.SetHeader(ctx, metadata.Pairs("h", "handler"))
				}},
			})
			wantValues(t, x.call(t.Context(), "name", "a").want(t, "1a", "miss").header, "h", "a", "handler")
			for _, name := range []string{"b", "c"} {
				wantValues(t, x.call(t.Context(), "name", name).want(t, "1"+name, "hit").header, "h", name, "handler")
			}
		})
	}
}

func TestHandlerChoosesItsCompressor(t *testing.T) {
	each(t, serverKinds, func(t *testing.T, k kind) {
		used := make(chan string, 2)
		note := func(ctx context.Context) {
			used <- grpc.ServerTransportStreamFromContext(ctx).(interface{ SendCompress() string }).SendCompress()
		}
		x := start(t, setup{
			kind:    k,
			service: &service{before: func(ctx context.Context, _ int) error { return grpc.SetSendCompressor(ctx, gzip.Name) }},
			outer: []grpc.ServerOption{
				onSend(func(ss grpc.ServerStream, _ *pb.StreamingOutputCallResponse) error { note(ss.Context()); return nil }),
				grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
					defer note(ctx)
					return next(ctx, req)
				}),
			},
		})
		for _, status := range []string{"miss", "hit"} {
			x.call(t.Context()).want(t, "1", status)
			if got := <-used; got != gzip.Name {
				t.Errorf("a %s was sent with compressor %q", status, got)
			}
		}
	})
}

func TestOtherTypesAreNotCached(t *testing.T) {
	c := cachetest.New(t, cache.Config{})
	i, err := grpccache.New(c, optionsFor(public))
	must(t, err)
	for _, call := range []struct{ req, resp any }{
		{"text", &pb.SimpleResponse{}},
		{nil, &pb.SimpleResponse{}},
		{&pb.Empty{}, &pb.SimpleResponse{}},
		{&pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Message: "\xff"}}, &pb.SimpleResponse{}},
		{&pb.SimpleRequest{}, "text"},
		{&pb.SimpleRequest{}, &pb.Empty{}},
	} {
		runs := 0
		for range 2 {
			resp, err := i.UnaryServer()(t.Context(), call.req, &grpc.UnaryServerInfo{FullMethod: unaryCall},
				func(context.Context, any) (any, error) { runs++; return call.resp, nil })
			if err != nil || resp != call.resp {
				t.Errorf("%T to %T: got %v, %v", call.req, call.resp, resp, err)
			}
		}
		if runs != 2 {
			t.Errorf("%T to %T: the handler ran %d times, want 2", call.req, call.resp, runs)
		}
	}
	if n := c.Stats().Entities["grpc.testing.TestService.UnaryCall"].Reads.Bypassed; n != 8 {
		t.Errorf("counted %d bypasses, want 8", n)
	}
}

func TestStreamInAnotherCodecBypasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		codec := encoding.GetCodecV2(protocodec.Name)
		x := start(t, setup{kind: streamServer, service: new(service), outer: []grpc.ServerOption{grpc.ForceServerCodecV2(codec)}})
		stream, err := x.client.StreamingOutputCall(t.Context(), &pb.StreamingOutputCallRequest{},
			grpc.ForceCodecV2(codec), grpc.CallContentSubtype("other"))
		for err == nil {
			_, err = stream.Recv()
		}
		wantValues(t, stream.Trailer(), grpccache.StatusKey, "bypass")
	})
}

func TestBindingsApplyToUncachedMethods(t *testing.T) {
	i, err := grpccache.New(cachetest.New(t, cache.Config{}), grpccache.Options{
		Bind: []grpccache.Binding{grpccache.BindIncoming(tenant, " X-Tenant ")},
	})
	must(t, err)
	ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("x-tenant", "42"))
	got, err := i.UnaryServer()(ctx, &pb.Empty{}, &grpc.UnaryServerInfo{FullMethod: emptyCall}, func(ctx context.Context, _ any) (any, error) {
		value, _ := tenant.Value(ctx)
		return value, nil
	})
	if got != "42" || err != nil {
		t.Errorf("the handler saw %q, %v", got, err)
	}
}

// A frame is a message that a proxy passes on undecoded.
type frame struct{ data []byte }

// A frameCodec takes frames as well as protobuf messages.
type frameCodec struct{ encoding.CodecV2 }

func (c frameCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if f, ok := v.(*frame); ok {
		f.data = data.Materialize()
		return nil
	}
	return c.CodecV2.Unmarshal(data, v)
}

func TestProxiedStreamBypasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := start(t, setup{kind: streamServer, outer: []grpc.ServerOption{
			grpc.ForceServerCodecV2(frameCodec{encoding.GetCodecV2(protocodec.Name)}),
			grpc.UnknownServiceHandler(func(_ any, ss grpc.ServerStream) error { return ss.RecvMsg(new(frame)) }),
		}})
		x.call(t.Context()).want(t, "", "bypass")
	})
}

func TestCallWithoutBoundMetadata(t *testing.T) {
	each(t, allKinds, func(t *testing.T, k kind) {
		m := public
		m.Vary = dims{locale}
		x := start(t, setup{kind: k, service: new(service), method: m, outer: []grpc.ServerOption{
			grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				return next(locale.With(ctx, "de"), req)
			}),
			grpc.ChainStreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				return next(srv, germanStream{ss})
			}),
		}})
		ctx := locale.With(t.Context(), "de")
		x.call(ctx).want(t, "1", "miss")
		same, other := "de", "en" // a handler sees the context's value
		if k == unaryClient {
			same, other = other, same // and a server does not see a client's
		}
		x.call(ctx, "locale", same).want(t, "1", "hit")
		x.call(ctx, "locale", other).want(t, "2", "miss")
	})
}

type germanStream struct{ grpc.ServerStream }

func (s germanStream) Context() context.Context { return locale.With(s.ServerStream.Context(), "de") }
