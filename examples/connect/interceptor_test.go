package main

import (
	"context"
	"errors"
	"net/http/httptest"
	"testing"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/middleware/callcache"
)

func TestHandlerThatAuthenticatesAnswersNoStranger(t *testing.T) {
	replies, err := callcache.New(cachetest.New(t, cache.Config{}), callcache.Options{Name: "me", TTL: time.Hour, Public: true})
	if err != nil {
		t.Fatal(err)
	}
	runs := 0
	whoAmI := func(_ context.Context, req *connect.Request[text]) (*connect.Response[text], error) {
		runs++
		if token := req.Header().Get("Authorization"); token != "" {
			return connect.NewResponse(wrapperspb.String(token)), nil
		}
		return nil, connect.NewError(connect.CodeUnauthenticated, errors.New("sign in"))
	}
	interceptor := connect.WithInterceptors(cached[text](describeProcedure, replies))
	server := httptest.NewServer(connect.NewUnaryHandler(describeProcedure, whoAmI, interceptor))
	client := connect.NewClient[text, text](server.Client(), server.URL+describeProcedure)
	for _, token := range []string{"ann", "bob", "ann", ""} {
		req := connect.NewRequest(new(text))
		req.Header().Set("Authorization", token)
		if res, err := client.CallUnary(t.Context(), req); (err != nil) != (token == "") || err == nil && res.Msg.GetValue() != token {
			t.Errorf("%q got %v, %v", token, res, err)
		}
	}
	server.Close()
	if runs != 3 {
		t.Errorf("the handler ran %d times, want 3", runs)
	}
}
