package grpccache_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/middleware/grpccache"
)

// reusable returns a string over a buffer, as fiber does, and a function that overwrites the buffer.
func reusable(text string) (_ string, reuse func()) {
	buffer := []byte(text)
	return unsafe.String(&buffer[0], len(buffer)), func() { clear(buffer) }
}

func asking(text string) *pb.SimpleRequest {
	return &pb.SimpleRequest{ResponseStatus: &pb.EchoStatus{Message: text}}
}

func TestClientMissOwnsItsRequestAndMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i, err := grpccache.New(cachetest.New(t, cache.Config{}), optionsFor(grpccache.Method{TTL: time.Hour, Vary: dims{user}}))
		must(t, err)
		conn, err := grpc.NewClient("passthrough:///unused", grpc.WithTransportCredentials(insecure.NewCredentials()))
		must(t, err)
		defer conn.Close()
		reused := make(chan struct{})
		invoker := func(ctx context.Context, _ string, req, resp any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
			<-reused
			md, _ := metadata.FromOutgoingContext(ctx)
			resp.(*pb.SimpleResponse).Username = fmt.Sprint(req.(*pb.SimpleRequest).GetResponseStatus().GetMessage(), md["user"], md["token"])
			return nil
		}

		text, reuseText := reusable("kettle")
		token, reuseToken := reusable("secret")
		md := metadata.Pairs("user", "ann", "token", token)
		ctx, cancel := context.WithTimeout(metadata.NewOutgoingContext(t.Context(), md), time.Second)
		defer cancel()
		if i.UnaryClient()(ctx, unaryCall, asking(text), new(pb.SimpleResponse), conn, invoker) == nil {
			t.Fatal("the first caller did not leave")
		}
		reuseText()
		reuseToken()
		md.Set("user", "bob")
		close(reused)

		resp := new(pb.SimpleResponse)
		must(t, i.UnaryClient()(metadata.AppendToOutgoingContext(t.Context(), "user", "ann", "token", "secret"), unaryCall, asking("kettle"), resp, conn, invoker))
		if want := "kettle[ann] [secret]"; resp.GetUsername() != want {
			t.Errorf("got %q, want %q", resp.GetUsername(), want)
		}
	})
}

var incomingMetadata = []string{"google.golang.org/grpc/metadata.mdIncomingKey"}

func TestRefreshOwnsItsRequestAndMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := public
		m.StaleWhileRevalidate = time.Hour
		i, err := grpccache.New(cachetest.New(t, cache.Config{UnkeyedContextValues: incomingMetadata}), optionsFor(m))
		must(t, err)
		runs := 0
		call := func() string {
			text, reuseText := reusable("kettle")
			shop, reuseShop := reusable("berlin")
			defer reuseText()
			defer reuseShop()
			ctx := metadata.NewIncomingContext(t.Context(), metadata.Pairs("shop", shop))
			resp, err := i.UnaryServer()(ctx, asking(text), &grpc.UnaryServerInfo{FullMethod: unaryCall}, func(ctx context.Context, req any) (any, error) {
				time.Sleep(time.Second)
				runs++
				asked := req.(*pb.SimpleRequest).GetResponseStatus().GetMessage()
				return &pb.SimpleResponse{Username: fmt.Sprint(runs, asked, metadata.ValueFromIncomingContext(ctx, "shop"))}, nil
			})
			must(t, err)
			return resp.(*pb.SimpleResponse).GetUsername()
		}
		call()
		time.Sleep(m.TTL)
		call()
		time.Sleep(2 * time.Second)
		if got, want := call(), "2kettle[berlin]"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

// Callers arrive every 10 ms and wait for 30 ms, and the handler takes 100 ms.
func TestCallersThatKeepLeaving(t *testing.T) {
	for _, outlive := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			s := &service{before: func(ctx context.Context, _ int) error {
				select {
				case <-time.After(100 * time.Millisecond):
					return grpc.SetHeader(ctx, metadata.Pairs("late", "set"))
				case <-ctx.Done():
					return ctx.Err()
				}
			}}
			m := public
			m.OutliveCaller = outlive
			c := cachetest.New(t, cache.Config{})
			i, err := grpccache.New(c, grpccache.Options{Methods: methods{unaryCall: m}})
			must(t, err)
			x := &instance{kind: unaryServer, client: connect(t, setup{service: s, outer: []grpc.ServerOption{grpc.ChainUnaryInterceptor(i.UnaryServer())}})}
			var callers sync.WaitGroup
			for range 20 {
				callers.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
					defer cancel()
					x.call(ctx)
				})
				time.Sleep(10 * time.Millisecond)
			}
			callers.Wait()
			if runs := s.runs.Load(); outlive != (runs == 1) {
				t.Errorf("with OutliveCaller %t, the handler ran %d times", outlive, runs)
			}
			if outlive {
				wantValues(t, x.call(t.Context()).want(t, "1", "hit").header, "late", "set")
			}
		})
	}
}
