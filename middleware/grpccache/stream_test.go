package grpccache_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/lamina/lamina/middleware/grpccache"
)

func startStream(t *testing.T, m grpccache.Method, handler func(outStream, int) error, outer ...grpc.ServerOption) *instance {
	return start(t, setup{kind: streamServer, method: m, service: &service{stream: handler}, outer: outer})
}

// open starts a stream, and returns once its first message has come.
func (in *instance) open(ctx context.Context, t *testing.T) pb.TestService_StreamingOutputCallClient {
	stream, err := in.client.StreamingOutputCall(ctx, &pb.StreamingOutputCallRequest{})
	if err == nil {
		_, err = stream.Recv()
	}
	if err != nil {
		t.Error(err)
	}
	return stream
}

func TestStreamIsSentAsItIsProduced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		received := make(chan struct{})
		x := startStream(t, public, func(s outStream, _ int) error {
			must(t, s.SetHeader(metadata.Pairs("h", "stream")))
			must(t, grpc.SetHeader(s.Context(), metadata.Pairs("h", "context")))
			must(t, s.SendHeader(metadata.Pairs("h", "sent")))
			msg := &pb.StreamingOutputCallResponse{Payload: &pb.Payload{Body: []byte("a")}}
			must(t, s.Send(msg))
			<-received
			if s.SetHeader(metadata.Pairs("h", "late")) == nil {
				t.Error("a header was accepted after a message")
			}
			s.SetTrailer(metadata.Pairs("t", "1"))
			msg.Payload.Body[0] = 'b'
			return s.Send(msg)
		})
		x.open(t.Context(), t)
		close(received)
		synctest.Wait()
		r := x.call(t.Context()).want(t, "ab", "hit")
		wantValues(t, r.header, "h", "stream", "context", "sent")
		wantValues(t, r.trailer, "t", "1")
	})
}

func TestStreamWithNoMessagesIsCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := startStream(t, public, func(outStream, int) error { return nil })
		x.call(t.Context()).want(t, "", "miss")
		x.call(t.Context()).want(t, "", "hit")
	})
}

func TestStreamThatFailsHalfwayIsNeitherStoredNorMended(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := public
		m.StaleIfError = time.Hour
		x := startStream(t, m, func(s outStream, run int) error {
			if must(t, send(s, "a")); run == 2 {
				return status.Error(codes.Unavailable, "broken")
			}
			return send(s, "b")
		})
		x.call(t.Context()).want(t, "ab", "miss")
		time.Sleep(m.TTL)
		if r := x.call(t.Context()); r.body != "a" || status.Code(r.err) != codes.Unavailable {
			t.Errorf("got %q, %v; want the first message and the error", r.body, r.err)
		}
		x.call(t.Context()).want(t, "ab", "miss")
	})
}

func TestStreamCutShortIsNotStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := startStream(t, public, func(s outStream, run int) error {
			if must(t, send(s, "a")); run == 1 {
				<-s.Context().Done()
				return nil
			}
			return send(s, "b")
		})
		ctx, cancel := context.WithCancel(t.Context())
		x.open(ctx, t)
		cancel()
		synctest.Wait()
		x.call(t.Context()).want(t, "ab", "miss")
	})
}

// A hookedStream lets an outer interceptor act on each message.
type hookedStream struct {
	grpc.ServerStream
	hook func(grpc.ServerStream, *pb.StreamingOutputCallResponse) error
}

func (s hookedStream) SendMsg(m any) error {
	if err := s.hook(s.ServerStream, m.(*pb.StreamingOutputCallResponse)); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(m)
}

func onSend(hook func(grpc.ServerStream, *pb.StreamingOutputCallResponse) error) grpc.ServerOption {
	return grpc.ChainStreamInterceptor(func(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
		return next(srv, hookedStream{ss, hook})
	})
}

func TestStreamWhoseSendFailedIsNotStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := startStream(t, public, func(s outStream, _ int) error {
			if send(s, "a") != nil {
				return nil
			}
			return send(s, "b")
		}, onSend(func(ss grpc.ServerStream, _ *pb.StreamingOutputCallResponse) error {
			if metadata.ValueFromIncomingContext(ss.Context(), "refuse") != nil {
				return errors.New("refused")
			}
			return nil
		}))
		x.call(t.Context(), "refuse", "1").want(t, "", "miss")
		x.call(t.Context()).want(t, "ab", "miss")
	})
}

func TestOuterStreamInterceptorIsNotRecorded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := startStream(t, public, nil, onSend(func(ss grpc.ServerStream, m *pb.StreamingOutputCallResponse) error {
			name := metadata.ValueFromIncomingContext(ss.Context(), "name")[0]
			m.Payload.Body = append(m.Payload.Body, name...)
			return ss.SetHeader(metadata.Pairs("name", name))
		}))
		x.call(t.Context(), "name", "a").want(t, "1a", "miss")
		for _, name := range []string{"b", "c"} {
			wantValues(t, x.call(t.Context(), "name", name).want(t, "1"+name, "hit").header, "name", name)
		}
	})
}

func TestStreamOverTheLimitFreesItsWaitersAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := public
		m.MaxResponseBytes = 1000
		text, grow, began := strings.Repeat("x", 600), make(chan struct{}), time.Now()
		x := startStream(t, m, func(s outStream, run int) error {
			must(t, send(s, text))
			<-grow
			if must(t, send(s, text)); run == 1 {
				<-s.Context().Done()
			}
			return nil
		})
		_, waiter := leaderAndWaiter(t.Context(), t, x)
		close(grow)
		synctest.Wait() // or the test could end before the leader's second message is sent
		(<-waiter).want(t, text+text, "miss")
		x.call(t.Context()).want(t, text+text, "miss")
		if waited := time.Since(began); waited != 0 {
			t.Errorf("waited %v", waited)
		}
	})
}

func TestEndlessStreamHoldsNobodyUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		x := startStream(t, public, func(s outStream, _ int) error {
			must(t, send(s, "a"))
			<-s.Context().Done()
			return nil
		})
		x.open(t.Context(), t)
		began, opened := time.Now(), make(chan struct{})
		for range 20 {
			go func() { x.open(t.Context(), t); opened <- struct{}{} }()
		}
		for range 20 {
			<-opened
		}
		if waited := time.Since(began); waited > time.Second {
			t.Errorf("the callers waited %v, want a second at most", waited)
		}
		for range 100 {
			time.Sleep(300 * time.Millisecond)
			began = time.Now()
			if x.open(t.Context(), t); time.Since(began) != 0 {
				t.Fatalf("a later caller waited %v", time.Since(began))
			}
		}
	})
}

func TestEndlessStreamGivesUpItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := public
		m.Vary, m.MaxConcurrentLoads = dims{locale}, 1
		x := startStream(t, m, func(s outStream, run int) error {
			if must(t, send(s, "a")); run == 1 {
				<-s.Context().Done()
			}
			return nil
		})
		x.open(t.Context(), t)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		x.call(ctx, "locale", "de").want(t, "a", "miss")
	})
}

func TestSlowStreamIsStoredWithinItsTTL(t *testing.T) {
	for took, want := range map[time.Duration]string{public.TTL - time.Second: "hit", public.TTL + time.Second: "miss"} {
		synctest.Test(t, func(t *testing.T) {
			x := startStream(t, public, func(s outStream, _ int) error {
				defer time.Sleep(took)
				return send(s, "a")
			})
			x.call(t.Context()).want(t, "a", "miss")
			x.call(t.Context()).want(t, "a", want)
		})
	}
}

// A handler gets rid of a caller that does not read by sending on another goroutine, and returning.
func TestHandlerReturnsDuringABlockedSend(t *testing.T) {
	blocked, unblock := make(chan struct{}), make(chan struct{})
	defer close(unblock)
	x := startStream(t, public, func(s outStream, run int) error {
		if run > 1 {
			return send(s, "b")
		}
		go func() { _ = send(s, "a") }() // it fails, as the call has ended
		<-blocked
		s.SetTrailer(metadata.Pairs("why", "slow"))
		return nil
	}, onSend(func(_ grpc.ServerStream, m *pb.StreamingOutputCallResponse) error {
		if string(m.Payload.Body) == "a" {
			close(blocked)
			<-unblock
			return errors.New("the call has ended")
		}
		return nil
	}))
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	wantValues(t, x.call(ctx).want(t, "", "miss").trailer, "why", "slow")
	x.call(ctx).want(t, "b", "miss")
}

func TestStreamHeaderIsNotHeldForAStandIn(t *testing.T) {
	for _, sendHeader := range []func(outStream, metadata.MD) error{
		outStream.SendHeader,
		func(s outStream, md metadata.MD) error { return grpc.SendHeader(s.Context(), md) },
	} {
		synctest.Test(t, func(t *testing.T) {
			m := public
			m.StaleIfError = time.Hour
			x := startStream(t, m, func(s outStream, run int) error {
				if must(t, sendHeader(s, metadata.Pairs("h", "sent"))); run > 1 {
					<-s.Context().Done()
				}
				return nil
			})
			x.call(t.Context()).want(t, "", "miss")
			time.Sleep(m.TTL)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			stream, err := x.client.StreamingOutputCall(ctx, &pb.StreamingOutputCallRequest{})
			must(t, err)
			header, err := stream.Header()
			must(t, err)
			wantValues(t, header, "h", "sent")
		})
	}
}
