package interceptors

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/middleware/grpccache"
)

// A gateway answers after some work of its own.
type gateway struct {
	pb.UnimplementedTestServiceServer
	work func(context.Context) error
}

func (g gateway) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	return &pb.SimpleResponse{}, g.work(ctx)
}

func (g gateway) StreamingOutputCall(_ *pb.StreamingOutputCallRequest, s pb.TestService_StreamingOutputCallServer) error {
	return g.work(s.Context())
}

// A traced caller asks a traced gateway, which asks a traced source. Each place for the cache spares the source.
func TestTracedCallsStayCached(t *testing.T) {
	traces := sdktrace.NewTracerProvider()
	traced := []otelgrpc.Option{
		otelgrpc.WithTracerProvider(traces),
		otelgrpc.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))),
		otelgrpc.WithPropagators(propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})),
	}
	for _, place := range []string{"unary server", "stream server", "client", "loader", "server, loader and client"} {
		t.Run(place, func(t *testing.T) {
			var log strings.Builder
			c := cachetest.New(t, cache.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
			m := grpccache.Method{TTL: time.Hour, Public: true}
			cached, err := grpccache.New(c, grpccache.Options{Methods: map[string]grpccache.Method{
				pb.TestService_EmptyCall_FullMethodName:           m,
				pb.TestService_UnaryCall_FullMethodName:           m,
				pb.TestService_StreamingOutputCall_FullMethodName: m,
			}})
			if err != nil {
				t.Fatal(err)
			}
			var asked atomic.Int32
			count := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				asked.Add(1)
				return next(ctx, req)
			}
			tracedServer := grpc.StatsHandler(otelgrpc.NewServerHandler(traced...))
			tracedClient := []grpc.DialOption{grpc.WithStatsHandler(otelgrpc.NewClientHandler(traced...))}
			toSource := tracedClient
			if strings.Contains(place, "client") {
				toSource = append(toSource[:1:1], grpc.WithChainUnaryInterceptor(cached.UnaryClient()))
			}
			source := pb.NewTestServiceClient(connect(t, []grpc.ServerOption{tracedServer, grpc.UnaryInterceptor(count)}, toSource))
			load := func(ctx context.Context, _ int) (bool, error) {
				ctx, span := traces.Tracer("gateway").Start(ctx, "work")
				defer span.End()
				_, err := source.EmptyCall(ctx, &pb.Empty{})
				return true, err
			}
			read := load
			if strings.Contains(place, "loader") {
				flags, err := cache.Define(c, cache.Spec[int, bool]{Name: "flag", TTL: time.Hour, Load: load})
				if err != nil {
					t.Fatal(err)
				}
				read = flags.Get
			}
			serverOpts := []grpc.ServerOption{tracedServer}
			if strings.Contains(place, "server") {
				serverOpts = append(serverOpts, grpc.ChainUnaryInterceptor(cached.UnaryServer()), grpc.ChainStreamInterceptor(cached.StreamServer()))
			}
			work := func(ctx context.Context) error { _, err := read(ctx, 1); return err }
			client := pb.NewTestServiceClient(connectTo(t, gateway{work: work}, serverOpts, tracedClient))

			for range 3 {
				if place == "stream server" {
					err = drain(client.StreamingOutputCall(t.Context(), &pb.StreamingOutputCallRequest{}))
				} else {
					_, err = client.UnaryCall(t.Context(), &pb.SimpleRequest{})
				}
				if err != nil {
					t.Fatal(err)
				}
			}
			if asked.Load() != 1 || hits(c) != 2 || log.Len() > 0 {
				t.Errorf("the source was asked %d times, with %d hits; want 1 and 2. The log:\n%s", asked.Load(), hits(c), &log)
			}
		})
	}
}

func drain(stream pb.TestService_StreamingOutputCallClient, err error) error {
	for err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
