package row

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/grpccache"
	"github.com/lamina/lamina/middleware/httpcache"
)

var httpRace = Race{ID: "HTTP", Title: "HTTP hit", Entrants: []Entrant{
	{Name: "lamina", Start: httpHits(true)},
	{Name: "bare handler", Target: 0.9, Start: httpHits(false)},
}}

var grpcRace = Race{ID: "GRPC", Title: "gRPC hit", Entrants: []Entrant{
	{Name: "lamina", Start: grpcHits(true)},
	{Name: "bare handler", Target: 0.9, Start: grpcHits(false)},
}}

const (
	wireCallers = 8
	pageBytes   = 4096
	replyBytes  = 1024
)

func newCache(t testserver.TB, opts contender.Options) *cache.Cache {
	c, err := contender.NewCache(opts)
	must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// wireRunner times call. With a cache every call must be an L1 hit, and without one it must run the handler.
func wireRunner(t testserver.TB, c *cache.Cache, handled *atomic.Int64, call func() error) Runner {
	run := func(n int) error {
		return share(wireCallers, n, func(_, n int) (err error) {
			for ; n > 0 && err == nil; n-- {
				err = call()
			}
			return err
		})
	}
	served := func() (n int64) {
		if c == nil {
			return handled.Load()
		}
		for _, e := range c.Stats().Entities {
			n += int64(e.Reads.L1)
		}
		return n
	}
	must(t, call())
	must(t, run(wireCallers*warmReads))
	return Runner{Turn: func() (func(int) error, func(int)) {
		before := served()
		return run, func(n int) {
			if got := served() - before; got != int64(n) {
				t.Fatalf("%d of %d calls were served as the row says", got, n)
			}
		}
	}}
}

func httpHits(cached bool) func(testserver.TB, Size) Runner {
	return func(t testserver.TB, _ Size) Runner {
		const target = "/products?page=1"
		c, body := newCache(t, contender.Options{Addr: testserver.Redis(t).Addr()}), bytes.Repeat([]byte("x"), pageBytes)
		m, err := httpcache.New(c, httpcache.Options{Name: "pages"})
		must(t, err)
		handler := m.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/plain")
			w.Header().Set("Cache-Control", "max-age=3600")
			_, _ = w.Write(body)
		}))
		var handled atomic.Int64
		if !cached {
			var hit *httptest.ResponseRecorder
			for range 2 {
				hit = httptest.NewRecorder()
				handler.ServeHTTP(hit, httptest.NewRequest(http.MethodGet, target, nil))
			}
			c, handler = nil, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				handled.Add(1)
				maps.Copy(w.Header(), hit.Header())
				_, _ = w.Write(body)
			})
		}
		server := httptest.NewServer(handler)
		t.Cleanup(server.Close)
		server.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = wireCallers
		return wireRunner(t, c, &handled, func() error {
			res, err := server.Client().Get(server.URL + target)
			if err != nil {
				return err
			}
			defer res.Body.Close()
			n, err := io.Copy(io.Discard, res.Body)
			if err == nil && n != pageBytes {
				return fmt.Errorf("got %s with %d bytes", res.Status, n)
			}
			return err
		})
	}
}

// A readyService returns a message that it made beforehand.
type readyService struct {
	pb.UnimplementedTestServiceServer
	reply           *pb.SimpleResponse
	header, trailer metadata.MD
	handled         atomic.Int64
}

func (s *readyService) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	s.handled.Add(1)
	if err := grpc.SetHeader(ctx, s.header); err != nil {
		return nil, err
	}
	return s.reply, grpc.SetTrailer(ctx, s.trailer)
}

func grpcHits(cached bool) func(testserver.TB, Size) Runner {
	return func(t testserver.TB, _ Size) Runner {
		service := &readyService{
			reply:  &pb.SimpleResponse{Payload: &pb.Payload{Body: make([]byte, replyBytes)}},
			header: metadata.Pairs("x-revision", "7"),
		}
		var c *cache.Cache
		var options []grpc.ServerOption
		if cached {
			c = newCache(t, contender.Options{Addr: testserver.Redis(t).Addr()})
			interceptors, err := grpccache.New(c, grpccache.Options{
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

		stub, req := pb.NewTestServiceClient(conn), &pb.SimpleRequest{ResponseSize: replyBytes}
		ctx := metadata.AppendToOutgoingContext(context.Background(), "tenant", "42")
		return wireRunner(t, c, &service.handled, func() error {
			reply, err := stub.UnaryCall(ctx, req)
			if n := len(reply.GetPayload().GetBody()); err == nil && n != replyBytes {
				return fmt.Errorf("got a payload of %d bytes", n)
			}
			return err
		})
	}
}
