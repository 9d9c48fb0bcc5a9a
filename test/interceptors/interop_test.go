// Package interceptors runs grpc-go's interoperability cases, and traced calls, through the interceptors.
package interceptors

import (
	"context"
	"net"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/grpccache"
)

// The server echoes this metadata, so its replies vary by it.
var (
	initial  = keyspace.NewDimension("x-grpc-test-echo-initial", &keyspace.DimensionOptions{Default: "none"})
	trailing = keyspace.NewDimension("x-grpc-test-echo-trailing-bin", &keyspace.DimensionOptions{Default: "none"})
)

func newInterceptors(t *testing.T) (*cache.Cache, *grpccache.Interceptors) {
	m := grpccache.Method{TTL: time.Hour, Public: true, Vary: []*keyspace.Dimension{initial, trailing}}
	opts := grpccache.Options{Methods: map[string]grpccache.Method{
		pb.TestService_EmptyCall_FullMethodName:                  m,
		pb.TestService_UnaryCall_FullMethodName:                  m,
		pb.TestService_StreamingOutputCall_FullMethodName:        m,
		pb.TestService_UnimplementedCall_FullMethodName:          m,
		pb.UnimplementedService_UnimplementedCall_FullMethodName: m,
	}}
	for _, d := range m.Vary {
		opts.Bind = append(opts.Bind, grpccache.BindIncoming(d, d.Name()), grpccache.BindOutgoing(d, d.Name()))
	}
	c := cachetest.New(t, cache.Config{UnkeyedContextValues: []string{"google.golang.org/grpc/metadata.mdIncomingKey"}})
	i, err := grpccache.New(c, opts)
	if err != nil {
		t.Fatal(err)
	}
	return c, i
}

func connect(t *testing.T, serverOpts []grpc.ServerOption, dialOpts []grpc.DialOption) *grpc.ClientConn {
	return connectTo(t, interop.NewTestServer(), serverOpts, dialOpts)
}

func connectTo(t *testing.T, service pb.TestServiceServer, serverOpts []grpc.ServerOption, dialOpts []grpc.DialOption) *grpc.ClientConn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(append(serverOpts, grpc.WaitForHandlers(true))...)
	pb.RegisterTestServiceServer(server, service)
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), append(dialOpts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

// runCases runs the cases that need neither credentials nor a load balancer. One that fails ends the process.
func runCases(ctx context.Context, conn *grpc.ClientConn) {
	client := pb.NewTestServiceClient(conn)
	interop.DoEmptyUnaryCall(ctx, client)
	interop.DoLargeUnaryCall(ctx, client)
	interop.DoClientStreaming(ctx, client)
	interop.DoServerStreaming(ctx, client)
	interop.DoPingPong(ctx, client)
	interop.DoEmptyStream(ctx, client)
	interop.DoTimeoutOnSleepingServer(ctx, client)
	interop.DoCancelAfterBegin(ctx, client)
	interop.DoCancelAfterFirstResponse(ctx, client)
	interop.DoCustomMetadata(ctx, client)
	interop.DoStatusCodeAndMessage(ctx, client)
	interop.DoSpecialStatusMessage(ctx, client)
	interop.DoUnimplementedService(ctx, pb.NewUnimplementedServiceClient(conn))
	interop.DoUnimplementedMethod(ctx, conn)
}

func TestInterop(t *testing.T) {
	for _, c := range []struct {
		name                   string
		server, client         bool
		serverHits, clientHits uint64 // of empty_unary, large_unary, custom_metadata and server_streaming
	}{{"server", true, false, 4, 0}, {"client", false, true, 0, 3}, {"both", true, true, 1, 3}} {
		t.Run(c.name, func(t *testing.T) {
			serverCache, onServer := newInterceptors(t)
			clientCache, onClient := newInterceptors(t)
			var serverOpts []grpc.ServerOption
			var dialOpts []grpc.DialOption
			if c.server {
				serverOpts = append(serverOpts, grpc.ChainUnaryInterceptor(onServer.UnaryServer()), grpc.ChainStreamInterceptor(onServer.StreamServer()))
			}
			if c.client {
				dialOpts = append(dialOpts, grpc.WithChainUnaryInterceptor(onClient.UnaryClient()))
			}
			conn := connect(t, serverOpts, dialOpts)
			runCases(t.Context(), conn)
			runCases(t.Context(), conn)
			if server, client := hits(serverCache), hits(clientCache); server != c.serverHits || client != c.clientHits {
				t.Errorf("%d hits on the server and %d on the client, want %d and %d", server, client, c.serverHits, c.clientHits)
			}
		})
	}
}

func hits(c *cache.Cache) (n uint64) {
	for _, e := range c.Stats().Entities {
		n += e.Reads.L1 + e.Reads.L2
	}
	return n
}
