package grpccache_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/grpccache"
)

func TestTargetsHaveTheirOwnEntriesAndOneInvalidation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, store := new(service), memory.NewStore()
		all := []*instance{
			start(t, setup{kind: unaryClient, service: s, store: store, target: "1"}),
			start(t, setup{kind: unaryClient, service: s, store: store, target: "2"}),
			start(t, setup{kind: unaryServer, service: s, store: store}),
		}
		for _, bodies := range []string{"123", "456"} {
			for i, x := range all {
				x.call(t.Context()).want(t, bodies[i:i+1], "miss")
				x.call(t.Context()).want(t, bodies[i:i+1], "hit")
			}
			must(t, all[0].Invalidate(t.Context(), unaryCall, &pb.SimpleRequest{}))
		}
	})
}

func TestClientAndServerOnOneCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := setup{kind: unaryServer, service: new(service)}
		x := start(t, s)
		s.outer = []grpc.ServerOption{grpc.ChainUnaryInterceptor(x.UnaryServer())}
		x.kind, x.client = unaryClient, connect(t, s, grpc.WithChainUnaryInterceptor(x.UnaryClient()))
		wantValues(t, x.call(t.Context()).want(t, "1", "miss").trailer, grpccache.StatusKey, "miss")
		wantValues(t, x.call(t.Context()).want(t, "1", "hit").trailer, grpccache.StatusKey)
	})
}

func TestClientCallOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := start(t, setup{kind: unaryClient, service: new(service)})
		for _, miss := range []bool{true, false, false} {
			var from peer.Peer
			finished := 0
			resp, err := x.client.UnaryCall(t.Context(), &pb.SimpleRequest{}, grpc.Peer(&from), grpc.OnFinish(func(error) { finished++ }))
			if err != nil || resp.Username != "1" || finished != 1 || (from.Addr != nil) != miss {
				t.Fatalf("miss %v: got %v, %v, from %v, with %d calls of OnFinish", miss, resp, err, from.Addr, finished)
			}
			resp.Username = "changed"
		}
		if _, err := x.client.UnaryCall(t.Context(), &pb.SimpleRequest{}, grpc.MaxCallRecvMsgSize(1)); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("a hit over the caller's limit gave %v", err)
		}
		if resp, err := x.client.UnaryCall(t.Context(), &pb.SimpleRequest{}, grpc.CallAuthority("other")); resp.GetUsername() == "1" {
			t.Errorf("another authority got the cached reply, and %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		wantCode(t, x.call(ctx), codes.Canceled)
	})
}

func TestClientLoadTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := public
		m.LoadTimeout = time.Second
		x := start(t, setup{kind: unaryClient, method: m, service: &service{before: func(ctx context.Context, _ int) error {
			<-ctx.Done()
			return ctx.Err()
		}}})
		wantCode(t, x.call(t.Context()), codes.DeadlineExceeded)
	})
}

func TestLoaderInheritsFromAClientCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := start(t, setup{kind: unaryClient, service: new(service)})
		loads := 0
		pages, err := cache.Define(x.cache, cache.Spec[int, string]{Name: "page", TTL: time.Hour, Load: func(ctx context.Context, _ int) (string, error) {
			loads++
			r := x.call(ctx)
			return r.body, r.err
		}})
		must(t, err)
		for i, want := range []string{"1", "2"} {
			for range 2 {
				if got, err := pages.Get(t.Context(), 1); got != want || err != nil || loads != i+1 {
					t.Errorf("got %q, %v after %d loads; want %q after %d", got, err, loads, want, i+1)
				}
			}
			must(t, x.Invalidate(t.Context(), unaryCall, &pb.SimpleRequest{}))
		}
		x.call(cache.Bypass(t.Context())).want(t, "3", "bypass")
	})
}
