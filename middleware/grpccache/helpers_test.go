package grpccache_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/test/bufconn"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/grpccache"
)

const (
	emptyCall  = pb.TestService_EmptyCall_FullMethodName
	unaryCall  = pb.TestService_UnaryCall_FullMethodName
	streamCall = pb.TestService_StreamingOutputCall_FullMethodName
)

var (
	tenant = keyspace.NewDimension("tenant", nil)
	locale = keyspace.NewDimension("locale", &keyspace.DimensionOptions{Default: "en"})
	user   = keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true, Secret: true})

	public = grpccache.Method{TTL: time.Minute, Public: true}
)

type (
	dims      = []*keyspace.Dimension
	methods   = map[string]grpccache.Method
	outStream = pb.TestService_StreamingOutputCallServer
)

// optionsFor caches the three methods alike, and binds each dimension to the metadata of its name.
func optionsFor(m grpccache.Method) grpccache.Options {
	opts := grpccache.Options{Methods: methods{emptyCall: m, unaryCall: m, streamCall: m}}
	for _, d := range (dims{tenant, locale, user}) {
		opts.Bind = append(opts.Bind, grpccache.BindIncoming(d, d.Name()), grpccache.BindOutgoing(d, d.Name()))
	}
	return opts
}

// A service answers with the number of its run, after its hooks.
type service struct {
	pb.UnimplementedTestServiceServer
	runs   atomic.Int32
	before func(ctx context.Context, run int) error
	stream func(s outStream, run int) error // in place of the one message
}

func (s *service) run(ctx context.Context) (run int, err error) {
	if run = int(s.runs.Add(1)); s.before != nil {
		err = s.before(ctx, run)
	}
	return run, err
}

func (s *service) EmptyCall(ctx context.Context, _ *pb.Empty) (*pb.Empty, error) {
	_, err := s.run(ctx)
	return &pb.Empty{}, err
}

func (s *service) UnaryCall(ctx context.Context, _ *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	run, err := s.run(ctx)
	return &pb.SimpleResponse{Username: strconv.Itoa(run)}, err
}

func (s *service) StreamingOutputCall(_ *pb.StreamingOutputCallRequest, out outStream) error {
	run, err := s.run(out.Context())
	switch {
	case err != nil:
		return err
	case s.stream != nil:
		return s.stream(out, run)
	}
	return send(out, strconv.Itoa(run))
}

func (s *service) wantRuns(t *testing.T, want int) {
	t.Helper()
	if got := int(s.runs.Load()); got != want {
		t.Errorf("the handler ran %d times, want %d", got, want)
	}
}

func send(s outStream, text string) error {
	return s.Send(&pb.StreamingOutputCallResponse{Payload: &pb.Payload{Body: []byte(text)}})
}

// A kind is one of the three interceptors.
type kind string

const (
	unaryServer  kind = "unary server"
	streamServer kind = "stream server"
	unaryClient  kind = "unary client"
)

func (k kind) method() string {
	if k == streamServer {
		return streamCall
	}
	return unaryCall
}

// A setup describes an instance. Only kind is required.
type setup struct {
	kind    kind
	service pb.TestServiceServer
	method  grpccache.Method
	store   *memory.Store
	config  cache.Config
	outer   []grpc.ServerOption // before the cache's
	inner   []grpc.ServerOption // after them
	target  string
	tcp     bool // for a test outside a synctest bubble
}

// An instance is a cache, a server and a connection to it.
type instance struct {
	*grpccache.Interceptors
	kind   kind
	cache  *cache.Cache
	client pb.TestServiceClient
}

func start(t testing.TB, s setup) *instance {
	t.Helper()
	if s.store != nil {
		s.config.Backend = s.store.Open()
	}
	if s.method.TTL == 0 {
		s.method = public
	}
	in := &instance{kind: s.kind, cache: cachetest.New(t, s.config)}
	var err error
	if in.Interceptors, err = grpccache.New(in.cache, optionsFor(s.method)); err != nil {
		t.Fatal(err)
	}
	var dial []grpc.DialOption
	if s.kind == unaryClient {
		dial = append(dial, grpc.WithChainUnaryInterceptor(in.UnaryClient()))
	} else {
		s.outer = append(s.outer, grpc.ChainUnaryInterceptor(in.UnaryServer()), grpc.ChainStreamInterceptor(in.StreamServer()))
		s.outer = append(s.outer, s.inner...)
	}
	in.client = connect(t, s, dial...)
	return in
}

func connect(t testing.TB, s setup, dial ...grpc.DialOption) pb.TestServiceClient {
	t.Helper()
	var listener net.Listener
	var dialer func(context.Context) (net.Conn, error)
	if s.tcp {
		var err error
		if listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
			t.Fatal(err)
		}
		dialer = func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
		}
	} else {
		pipe := bufconn.Listen(1 << 16)
		listener, dialer = pipe, pipe.DialContext
	}
	server := grpc.NewServer(append(s.outer, grpc.WaitForHandlers(true))...)
	if s.service != nil {
		pb.RegisterTestServiceServer(server, s.service)
	}
	go func() { _ = server.Serve(listener) }() // it ends with Stop
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///server"+s.target, append(dial, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return dialer(ctx) }))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return pb.NewTestServiceClient(conn)
}

// A result is what a caller saw.
type result struct {
	body, status    string
	header, trailer metadata.MD
	err             error
}

// call makes the instance's kind of call, with the given metadata.
func (in *instance) call(ctx context.Context, pairs ...string) (r result) {
	ctx = metadata.AppendToOutgoingContext(ctx, pairs...)
	opts := []grpc.CallOption{grpc.Header(&r.header), grpc.Trailer(&r.trailer)}
	if in.kind == streamServer {
		var stream pb.TestService_StreamingOutputCallClient
		for stream, r.err = in.client.StreamingOutputCall(ctx, &pb.StreamingOutputCallRequest{}, opts...); r.err == nil; {
			var msg *pb.StreamingOutputCallResponse
			msg, r.err = stream.Recv()
			r.body += string(msg.GetPayload().GetBody())
		}
		if errors.Is(r.err, io.EOF) {
			r.err = nil
		}
	} else {
		var resp *pb.SimpleResponse
		resp, r.err = in.client.UnaryCall(ctx, &pb.SimpleRequest{}, opts...)
		r.body = resp.GetUsername()
	}
	key := grpccache.StatusKey
	if in.kind == unaryClient {
		key = grpccache.ClientStatusKey
	}
	r.status = strings.Join(r.trailer[key], ",")
	return r
}

// begin makes a call in the background.
func (in *instance) begin(ctx context.Context, pairs ...string) <-chan result {
	done := make(chan result, 1)
	go func() { done <- in.call(ctx, pairs...) }()
	return done
}

func (r result) want(t *testing.T, body, status string) result {
	t.Helper()
	if r.err != nil || r.body != body || r.status != status {
		t.Errorf("got %q, %s, error %v; want %q, %s", r.body, r.status, r.err, body, status)
	}
	return r
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
