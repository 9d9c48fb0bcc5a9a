// Connect shows how to write a caching middleware with package callcache: interceptor.go is one for
// Connect. The program serves a procedure through it, and calls that a few times.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/callcache"
)

const describeProcedure = "/shop.v1.Shop/Describe"

// The request and the reply are both one string, so the example needs no generated code.
type text = wrapperspb.StringValue

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		return err
	}
	defer c.Close()
	var database sync.Map
	database.Store("915", "Kettle")
	products, err := cache.Define(c, cache.Spec[string, string]{
		Name: "product", TTL: time.Hour,
		Load: func(_ context.Context, id string) (string, error) {
			if name, ok := database.Load(id); ok {
				return name.(string), nil
			}
			return "", cache.ErrNotFound
		},
	})
	if err != nil {
		return err
	}
	describe := func(ctx context.Context, req *connect.Request[text]) (*connect.Response[text], error) {
		fmt.Println("the handler runs")
		name, err := products.Get(ctx, req.Msg.GetValue()) // the reply now depends on the product
		if errors.Is(err, cache.ErrNotFound) {
			return nil, connect.NewError(connect.CodeNotFound, errors.New("no such product"))
		}
		return connect.NewResponse(wrapperspb.String(name)), err
	}

	replies, err := callcache.New(c, callcache.Options{
		Name: "describe", TTL: time.Minute, Public: true,
		UnkeyedHeaders: []string{"Content-*", "Connect-*", "X-Grpc-Web"}, // the protocol's own
	})
	if err != nil {
		return err
	}
	handler := connect.NewUnaryHandler(describeProcedure, describe, connect.WithInterceptors(cached[text](describeProcedure, replies)))

	server := httptest.NewServer(handler)
	defer server.Close()
	call := func(id string, protocol connect.ClientOption) {
		client := connect.NewClient[text, text](http.DefaultClient, server.URL+describeProcedure, protocol)
		if res, err := client.CallUnary(ctx, connect.NewRequest(wrapperspb.String(id))); err != nil {
			fmt.Println(err)
		} else {
			fmt.Println(res.Msg.GetValue())
		}
	}
	call("915", connect.WithProtoJSON())
	call("915", connect.WithGRPCWeb())
	database.Store("915", "Steel kettle")
	if err := products.Invalidate(ctx, "915"); err != nil {
		return err
	}
	call("915", connect.WithProtoJSON())
	call("916", connect.WithProtoJSON())
	return nil
}
