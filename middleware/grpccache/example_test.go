package grpccache_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/grpccache"
)

func Example() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	const check = healthpb.Health_Check_FullMethodName
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true})
	cached, err := grpccache.New(c, grpccache.Options{
		Methods: map[string]grpccache.Method{
			check: {TTL: time.Minute, Vary: []*keyspace.Dimension{user}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	authenticate := func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		return next(user.With(ctx, "user-1"), req) // after checking the caller's token
	}
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(authenticate, cached.UnaryServer()),
	)
	defer server.Stop()

	conn, err := grpc.NewClient(serve(server), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	ctx := context.Background()
	call := func() {
		var trailer metadata.MD
		resp, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
		fmt.Println(resp.GetStatus(), trailer[grpccache.StatusKey], err)
	}
	call()
	call()
	if err := cached.Invalidate(ctx, check, &healthpb.HealthCheckRequest{}); err != nil {
		log.Fatal(err)
	}
	call()
	// Output:
	// SERVING [miss] <nil>
	// SERVING [hit] <nil>
	// SERVING [miss] <nil>
}

func ExampleInterceptors_UnaryClient() {
	server := grpc.NewServer()
	defer server.Stop()
	target := serve(server)
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	region := keyspace.NewDimension("region", nil)
	cached, err := grpccache.New(c, grpccache.Options{
		Bind: []grpccache.Binding{grpccache.BindOutgoing(region, "x-region")},
		Methods: map[string]grpccache.Method{
			healthpb.Health_Check_FullMethodName: {TTL: time.Minute, Public: true, Vary: []*keyspace.Dimension{region}},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient(target,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithChainUnaryInterceptor(cached.UnaryClient()),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()

	for _, name := range []string{"eu", "eu", "us"} {
		var trailer metadata.MD
		ctx := metadata.AppendToOutgoingContext(context.Background(), "x-region", name)
		_, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{}, grpc.Trailer(&trailer))
		fmt.Println(name, trailer[grpccache.ClientStatusKey], err)
	}
	// Output:
	// eu [miss] <nil>
	// eu [hit] <nil>
	// us [miss] <nil>
}

func ExampleInterceptors_StreamServer() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	const method = testpb.TestService_StreamingOutputCall_FullMethodName
	cached, err := grpccache.New(c, grpccache.Options{
		Methods: map[string]grpccache.Method{method: {TTL: time.Minute, Public: true}},
	})
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer(grpc.ChainStreamInterceptor(cached.StreamServer()))
	defer server.Stop()
	testpb.RegisterTestServiceServer(server, pages{})

	conn, err := grpc.NewClient(serve(server), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	defer conn.Close()
	ctx := context.Background()
	call := func() {
		stream, err := testpb.NewTestServiceClient(conn).StreamingOutputCall(ctx, &testpb.StreamingOutputCallRequest{})
		if err != nil {
			log.Fatal(err)
		}
		for {
			resp, err := stream.Recv()
			if err != nil {
				fmt.Println(err, stream.Trailer()[grpccache.StatusKey])
				return
			}
			fmt.Printf("%s ", resp.GetPayload().GetBody())
		}
	}
	call()
	call()
	if err := cached.InvalidateAll(ctx, method); err != nil {
		log.Fatal(err)
	}
	call()
	// Output:
	// one two EOF [miss]
	// one two EOF [hit]
	// one two EOF [miss]
}

// pages streams two messages.
type pages struct {
	testpb.UnimplementedTestServiceServer
}

func (pages) StreamingOutputCall(_ *testpb.StreamingOutputCallRequest, stream testpb.TestService_StreamingOutputCallServer) error {
	for _, page := range []string{"one", "two"} {
		if err := stream.Send(&testpb.StreamingOutputCallResponse{Payload: &testpb.Payload{Body: []byte(page)}}); err != nil {
			return err
		}
	}
	return nil
}

// serve starts the health service on server, and returns its address.
func serve(server *grpc.Server) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	return listener.Addr().String()
}
