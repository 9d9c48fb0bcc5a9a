package main

import (
	"context"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/lamina/lamina/middleware/callcache"
)

// cached returns a server's interceptor that keeps the replies of one unary procedure in table. Only
// the message is stored: headers and trailers reach the caller whose call ran.
func cached[Reply any, P interface {
	*Reply
	proto.Message
}](procedure string, table *callcache.Table) connect.UnaryInterceptorFunc {
	return func(next connect.UnaryFunc) connect.UnaryFunc {
		return func(ctx context.Context, req connect.AnyRequest) (connect.AnyResponse, error) {
			msg, ok := req.Any().(proto.Message)
			if !ok || req.Spec().IsClient || req.Spec().Procedure != procedure {
				return next(ctx, req)
			}
			request, err := proto.MarshalOptions{Deterministic: true}.Marshal(msg)
			if err != nil {
				return nil, err
			}

			var own connect.AnyResponse // set if the handler runs for this call
			wire, err := table.DoWithHeader(ctx, request, req.Header(), func(ctx context.Context) ([]byte, error) {
				res, err := next(ctx, req)
				if err != nil {
					return nil, err
				}
				own = res
				return proto.Marshal(res.Any().(proto.Message))
			})
			if err != nil || own != nil {
				return own, err
			}
			reply := new(Reply)
			return connect.NewResponse(reply), proto.Unmarshal(wire, P(reply))
		}
	}
}
