package grpccache_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"

	"github.com/lamina/lamina/middleware/grpccache"
)

// A lateStream authenticates once it has the request, as an interceptor must if it needs a field of that.
type lateStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *lateStream) Context() context.Context { return s.ctx }

func (s *lateStream) RecvMsg(v any) error {
	s.ctx = tenant.With(s.ctx, "verified")
	return s.ServerStream.RecvMsg(v)
}

func authenticateLate(srv any, ss grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return handler(srv, &lateStream{ss, ss.Context()})
}

func TestAStreamHasTheContextThatItsRequestBrings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := setup{
			kind:   streamServer,
			method: grpccache.Method{TTL: time.Minute, Public: true, Scope: dims{tenant}},
			outer:  []grpc.ServerOption{grpc.ChainStreamInterceptor(authenticateLate)},
			service: &service{stream: func(out outStream, _ int) error {
				name, _ := tenant.Value(out.Context())
				return send(out, name)
			}},
		}
		in := start(t, s)
		in.call(t.Context(), "tenant", "claimed").want(t, "verified", "miss")
		in.call(t.Context()).want(t, "verified", "hit")

		unlisted, err := grpccache.New(in.cache, grpccache.Options{Bind: optionsFor(public).Bind})
		must(t, err)
		s.outer = append(s.outer, grpc.ChainStreamInterceptor(unlisted.StreamServer()))
		in.client = connect(t, s)
		in.call(t.Context(), "tenant", "claimed").want(t, "verified", "")
	})
}
