package grpccache_test

import (
	"context"
	"testing"

	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/middleware/grpccache"
)

// A readyService returns a message that it has made beforehand.
type readyService struct {
	pb.UnimplementedTestServiceServer
	trailer metadata.MD
}

var (
	readyHeader = metadata.Pairs("x-revision", "7")
	readyReply  = &pb.SimpleResponse{Username: "someone", Hostname: "host", Payload: &pb.Payload{Body: make([]byte, 1024)}}
	hitRequest  = &pb.SimpleRequest{ResponseSize: 1024, FillUsername: true}
)

func (s readyService) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	if err := grpc.SetHeader(ctx, readyHeader); err != nil {
		return nil, err
	}
	return readyReply, grpc.SetTrailer(ctx, s.trailer)
}

func benchInterceptors(b *testing.B) *grpccache.Interceptors {
	m := public
	m.Scope = dims{tenant}
	i, err := grpccache.New(cachetest.New(b, cache.Config{}), grpccache.Options{
		Methods: methods{unaryCall: m}, Bind: []grpccache.Binding{grpccache.BindIncoming(tenant, "tenant")},
	})
	must(b, err)
	return i
}

// BenchmarkServerHit compares hits with a bare handler that sends the same, over loopback.
func BenchmarkServerHit(b *testing.B) {
	for _, s := range []struct {
		name string
		setup
	}{
		{"bare", setup{service: readyService{trailer: metadata.Pairs(grpccache.StatusKey, "hit")}}},
		{"hit", setup{service: readyService{}, outer: []grpc.ServerOption{grpc.ChainUnaryInterceptor(benchInterceptors(b).UnaryServer())}}},
	} {
		b.Run(s.name, func(b *testing.B) {
			s.tcp = true
			client, ctx := connect(b, s.setup), metadata.AppendToOutgoingContext(b.Context(), "tenant", "42")
			b.ReportAllocs()
			b.SetParallelism(8)
			b.ResetTimer()
			b.RunParallel(func(p *testing.PB) {
				for p.Next() {
					if _, err := client.UnaryCall(ctx, hitRequest); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
}

// BenchmarkInterceptorHit is a hit with no transport.
func BenchmarkInterceptorHit(b *testing.B) {
	intercept, info := benchInterceptors(b).UnaryServer(), &grpc.UnaryServerInfo{FullMethod: unaryCall}
	ctx := metadata.NewIncomingContext(b.Context(), metadata.Pairs("tenant", "42"))
	ctx = grpc.NewContextWithServerTransportStream(ctx, nullTransport{})
	handler := func(ctx context.Context, _ any) (any, error) { return readyService{}.UnaryCall(ctx, nil) }
	b.ReportAllocs()
	for b.Loop() {
		if _, err := intercept(ctx, hitRequest, info, handler); err != nil {
			b.Fatal(err)
		}
	}
}

type nullTransport struct{ grpc.ServerTransportStream }

func (nullTransport) SetHeader(metadata.MD) error  { return nil }
func (nullTransport) SetTrailer(metadata.MD) error { return nil }
