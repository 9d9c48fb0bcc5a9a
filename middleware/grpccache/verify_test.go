package grpccache_test

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/grpccache"
)

func inEachKind(t *testing.T, test func(t *testing.T, k kind)) {
	for _, k := range []kind{unaryServer, streamServer, unaryClient} {
		t.Run(string(k), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, k) }) })
	}
}

// wantVerified waits for the checks that are under way.
func (in *instance) wantVerified(t *testing.T, want cache.Verified) {
	t.Helper()
	time.Sleep(10 * time.Second)
	synctest.Wait()
	if got := in.cache.Stats().Entities[strings.ReplaceAll(in.kind.method()[1:], "/", ".")].Verified; got != want {
		t.Errorf("verification found %+v, want %+v", got, want)
	}
}

func verifying(log *bytes.Buffer) cache.Config {
	return cache.Config{Verify: 1, UnkeyedContextValues: incomingMetadata, Logger: slog.New(slog.NewTextHandler(log, nil))}
}

func TestVerificationNamesAndMendsADifference(t *testing.T) {
	inEachKind(t, func(t *testing.T, k kind) {
		var log bytes.Buffer
		in := start(t, setup{kind: k, service: new(service), config: verifying(&log)})
		in.call(t.Context()).want(t, "1", "miss")
		in.call(t.Context()).want(t, "1", "hit")
		in.wantVerified(t, cache.Verified{Different: 1})
		field := "field=username\n"
		if k == streamServer {
			field = "field=[0].payload.body\n"
		}
		if !strings.Contains(log.String(), field) {
			t.Errorf("the log lacks %q: %s", field, &log)
		}
		in.call(t.Context()).want(t, "3", "miss")
	})
}

func TestVerificationOfStatuses(t *testing.T) {
	for name, tc := range map[string]struct {
		was, is codes.Code
		want    cache.Verified
	}{
		"still absent": {codes.NotFound, codes.NotFound, cache.Verified{Same: 1}},
		"created":      {codes.NotFound, codes.OK, cache.Verified{Different: 1}},
		"deleted":      {codes.OK, codes.NotFound, cache.Verified{Different: 1}},
		"failing":      {codes.OK, codes.Unavailable, cache.Verified{Skipped: 1}},
		"refused":      {codes.OK, codes.PermissionDenied, cache.Verified{Skipped: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			inEachKind(t, func(t *testing.T, k kind) {
				m := public
				m.NotFoundTTL = time.Minute
				s := &service{before: func(_ context.Context, run int) error {
					return status.Errorf([]codes.Code{tc.was, tc.is}[run-1], "run %d", run)
				}}
				in := start(t, setup{kind: k, service: s, method: m, config: verifying(new(bytes.Buffer))})
				in.call(t.Context())
				in.call(t.Context())
				in.wantVerified(t, tc.want)
			})
		})
	}
}

// An echoService answers with its request's text and a metadata value, and dates its header.
type echoService struct {
	pb.UnimplementedTestServiceServer
}

func (echoService) UnaryCall(ctx context.Context, req *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	time.Sleep(time.Second) // a hit's caller has gone by now
	text := req.GetResponseStatus().GetMessage() + strings.Join(metadata.ValueFromIncomingContext(ctx, "token"), "")
	return &pb.SimpleResponse{Username: text}, grpc.SetHeader(ctx, metadata.Pairs("x-time", time.Now().String()))
}

func TestVerificationOwnsItsRequestAndIgnoresMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		in := start(t, setup{kind: unaryServer, config: verifying(new(bytes.Buffer))})
		handler := func(ctx context.Context, req any) (any, error) {
			return echoService{}.UnaryCall(ctx, req.(*pb.SimpleRequest))
		}
		for range 2 {
			text, reuseText := reusable("kettle")
			token, reuseToken := reusable("secret")
			ctx, cancel := context.WithCancel(metadata.NewIncomingContext(t.Context(), metadata.Pairs("token", token)))
			_, err := in.UnaryServer()(ctx, asking(text), &grpc.UnaryServerInfo{FullMethod: unaryCall}, handler)
			must(t, err)
			cancel()
			reuseText()
			reuseToken()
		}
		in.wantVerified(t, cache.Verified{Same: 1})
	})
}

func TestNoVerify(t *testing.T) {
	inEachKind(t, func(t *testing.T, k kind) {
		s, m := new(service), grpccache.Method{TTL: time.Minute, Public: true, NoVerify: true}
		in := start(t, setup{kind: k, service: s, method: m, config: verifying(new(bytes.Buffer))})
		in.call(t.Context())
		in.call(t.Context()).want(t, "1", "hit")
		in.wantVerified(t, cache.Verified{})
		s.wantRuns(t, 1)
	})
}

func TestModes(t *testing.T) {
	inEachKind(t, func(t *testing.T, k kind) {
		in := start(t, setup{kind: k, service: new(service)})
		must(t, in.cache.SetMode(k.method(), cache.ModeShadow))
		in.call(t.Context()).want(t, "1", "miss")
		must(t, in.cache.SetMode(k.method(), cache.ModeOff))
		in.call(t.Context()).want(t, "2", "bypass")
		must(t, in.cache.SetMode(k.method(), cache.ModeOn))
		in.call(t.Context()).want(t, "1", "hit")
		must(t, in.cache.SetMode(k.method(), cache.ModeShadow))
		in.call(t.Context()).want(t, "3", "miss")
		in.wantVerified(t, cache.Verified{Different: 1})
	})
}
