package row

import (
	"context"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/grpccache"
)

var (
	grpcRace     = besideBare("GRPC", "gRPC hit", hit, 0.9, grpcCalls)
	grpcMissRace = besideBare("GRPCMiss", "gRPC miss", miss, 0, grpcCalls)
)

// A readyService returns a message that it made beforehand.
type readyService struct {
	pb.UnimplementedTestServiceServer
	site            *site
	reply           *pb.SimpleResponse
	header, trailer metadata.MD
}

func (s *readyService) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	s.site.handled.Add(1)
	if err := grpc.SetHeader(ctx, s.header); err != nil {
		return nil, err
	}
	return s.reply, grpc.SetTrailer(ctx, s.trailer)
}

func grpcCalls(t testserver.TB, size Size, s *site) Runner {
	body := []byte(contender.Text(size.bytes(1024)))
	service := &readyService{
		site:   s,
		reply:  &pb.SimpleResponse{Payload: &pb.Payload{Body: body}},
		header: metadata.Pairs("x-revision", "7"),
	}
	var options []grpc.ServerOption
	if s.cache != nil {
		interceptors, err := grpccache.New(s.cache, grpccache.Options{
			Methods: map[string]grpccache.Method{pb.TestService_UnaryCall_FullMethodName: {
				TTL: contender.TTL, Public: true, Scope: []*keyspace.Dimension{contender.Tenant},
			}},
			Bind: []grpccache.Binding{grpccache.BindIncoming(contender.Tenant, "tenant")},
		})
		must(t, err)
		options = append(options, grpc.ChainUnaryInterceptor(interceptors.UnaryServer()))
	} else {
		service.trailer = metadata.Pairs(grpccache.StatusKey, "hit")
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server := grpc.NewServer(options...)
	pb.RegisterTestServiceServer(server, service)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })

	stub := pb.NewTestServiceClient(conn)
	ctx := metadata.AppendToOutgoingContext(context.Background(), "tenant", "42")
	return s.runner(t, size, wireCallers, len(body), func(resource int64) (int, error) {
		reply, err := stub.UnaryCall(ctx, &pb.SimpleRequest{ResponseSize: int32(resource)})
		return len(reply.GetPayload().GetBody()), err
	})
}
