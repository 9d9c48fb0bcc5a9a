package grpccache_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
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

// echoClient returns a function that calls target through i, and is answered with no server by
// the target and the metadata "lang".
func echoClient(t *testing.T, i *grpccache.Interceptors) func(ctx context.Context, target string) string {
	echo := func(ctx context.Context, _ string, _, resp any, cc *grpc.ClientConn, _ grpc.UnaryInvoker, _ ...grpc.CallOption) error {
		resp.(*pb.SimpleResponse).Username = cc.Target() + strings.Join(metadata.ValueFromOutgoingContext(ctx, "lang"), "")
		return nil
	}
	return func(ctx context.Context, target string) string {
		conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithChainUnaryInterceptor(i.UnaryClient(), echo))
		must(t, err)
		defer conn.Close()
		resp, err := pb.NewTestServiceClient(conn).UnaryCall(ctx, &pb.SimpleRequest{})
		must(t, err)
		return resp.Username
	}
}

// ClientConn.CanonicalTarget is the same for each pair.
func TestWholeTargetIsInTheKey(t *testing.T) {
	c := cachetest.New(t, cache.Config{})
	m := public
	m.IgnoreCredentials = true // each call has a new connection, with an interceptor after the cache's
	i, err := grpccache.New(c, optionsFor(m))
	must(t, err)
	call, targets := echoClient(t, i), []string{
		"passthrough:///shop?zone=a", "passthrough:///shop?zone=b",
		"passthrough://a:secret@registry/shop", "passthrough://b:secret@registry/shop",
		"passthrough:shop/socket", "passthrough:///shop/socket",
	}
	for _, target := range slices.Concat(targets, targets) {
		if got := call(t.Context(), target); got != target {
			t.Errorf("%s got the reply of %s", target, got)
		}
	}
	if hits := (&instance{cache: c}).stats().Reads.L1; hits != uint64(len(targets)) {
		t.Errorf("%d hits, want %d", hits, len(targets))
	}
}

func TestMetadataOutsideAllowedDoesNotFillTheDefault(t *testing.T) {
	lang := keyspace.NewDimension("lang", &keyspace.DimensionOptions{Default: "en", Allowed: []string{"en", "de"}})
	m := public
	m.Vary = dims{lang}
	m.IgnoreCredentials = true // so that the connections share entries
	i, err := grpccache.New(cachetest.New(t, cache.Config{}), grpccache.Options{
		Methods: methods{unaryCall: m}, Bind: []grpccache.Binding{grpccache.BindOutgoing(lang, "lang")},
	})
	must(t, err)
	const target = "passthrough:///shop"
	for _, value := range []string{"fr", "en", "it", "fr"} {
		if got := echoClient(t, i)(metadata.AppendToOutgoingContext(t.Context(), "lang", value), target); got != target+value {
			t.Errorf("%s got %q", value, got)
		}
	}
}

func TestBoundMetadataIsGuardedInALoad(t *testing.T) {
	for _, c := range []struct {
		name   string
		vary   dims
		enter  func(context.Context) context.Context
		second string // what another user reads
		loads  int
	}{
		{"undeclared", nil, func(ctx context.Context) context.Context { return ctx }, "2", 3},
		{"declared", dims{user}, func(ctx context.Context) context.Context { return ctx }, "2", 2},
		{"set by the loader", nil, func(ctx context.Context) context.Context {
			return metadata.NewOutgoingContext(user.With(ctx, "robot"), metadata.Pairs("user", "robot"))
		}, "1", 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			config := cache.Config{UnkeyedContextValues: []string{"google.golang.org/grpc/metadata.mdOutgoingKey"}}
			x := start(t, setup{kind: unaryClient, service: new(service), config: config, method: grpccache.Method{TTL: time.Hour, Vary: dims{user}}})
			loads := 0
			pages, err := cache.Define(x.cache, cache.Spec[int, string]{Name: "page", TTL: time.Hour, Vary: c.vary, Load: func(ctx context.Context, _ int) (string, error) {
				loads++
				r := x.call(c.enter(ctx))
				return r.body, r.err
			}})
			must(t, err)
			for i, want := range []string{"1", c.second, c.second} {
				name := strconv.Itoa(min(i, 1))
				if got, err := pages.Get(metadata.AppendToOutgoingContext(user.With(t.Context(), name), "user", name), 1); got != want || err != nil {
					t.Errorf("%s: user %s read %q, %v; want %q", c.name, name, got, err, want)
				}
			}
			if loads != c.loads {
				t.Errorf("%s: %d loads, want %d", c.name, loads, c.loads)
			}
		})
	}
}

func TestClosingAConnectionFailsNoCallOnAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, resume := stalled(succeed)
		defer resume()
		x := start(t, setup{kind: unaryClient, service: s})
		var closing *grpc.ClientConn
		note := func(ctx context.Context, name string, req, resp any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
			closing = cc
			return next(ctx, name, req, resp, cc, opts...)
		}
		y := &instance{kind: unaryClient, client: connect(t, setup{service: s}, grpc.WithChainUnaryInterceptor(note, x.UnaryClient()))}
		leader := y.begin(t.Context())
		synctest.Wait()
		waiter := x.begin(t.Context())
		synctest.Wait()
		must(t, closing.Close())
		wantCode(t, <-leader, codes.Canceled)
		(<-waiter).want(t, "2", "miss")
	})
}

// In-process channels call an interceptor so.
func TestCallWithoutAConnectionBypasses(t *testing.T) {
	i, err := grpccache.New(cachetest.New(t, cache.Config{}), optionsFor(public))
	must(t, err)
	var trailer metadata.MD
	must(t, i.UnaryClient()(t.Context(), unaryCall, &pb.SimpleRequest{}, &pb.SimpleResponse{}, nil,
		func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return nil }, grpc.Trailer(&trailer)))
	wantValues(t, trailer, grpccache.ClientStatusKey, "bypass")
}
