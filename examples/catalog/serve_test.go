package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/lamina/lamina/examples/catalog/catalogpb"
	"github.com/lamina/lamina/middleware/grpccache"
)

// start serves until the test ends, and returns the one address that opts asks for.
func start(t *testing.T, opts options) (addr string) {
	printed, out := io.Pipe()
	done := make(chan error)
	go func() {
		err := run(t.Context(), opts, out)
		out.Close()
		done <- err
	}()
	t.Cleanup(func() { must(t, <-done) })
	var protocol string
	_, err := fmt.Fscanf(printed, "%s on %s\n", &protocol, &addr)
	must(t, err)
	return addr
}

func TestHTTP(t *testing.T) {
	base := "http://" + start(t, options{httpAddr: "127.0.0.1:0"})
	for _, step := range []struct {
		method, path, language string
		code                   int
		cacheStatus, body      string
	}{
		{"GET", "/tenants/42/categories/kitchen", "", 200, "fwd=", `"Kettle","cents":2900`},
		{"GET", "/tenants/42/categories/kitchen", "", 200, "hit", `"Kettle","cents":2900`},
		{"GET", "/tenants/42/categories/kitchen", "de-AT", 200, "fwd=", "Wasserkocher"},
		{"PUT", "/tenants/42/products/915/price?cents=2500", "", 200, "", `"cents":2500`},
		{"GET", "/tenants/42/categories/kitchen", "", 200, "fwd=", `"Kettle","cents":2500`},
		{"GET", "/tenants/7/products/915", "", 200, "fwd=", "Lamp"},
		{"GET", "/tenants/7/products/916", "", 404, "", ""},
		{"GET", "/tenants/7/products/lamp", "", 404, "", ""},
		{"GET", "/tenants/7/categories/kitchen", "", 404, "", ""},
		{"PUT", "/tenants/7/products/916/price?cents=1", "", 404, "", ""},
		{"PUT", "/tenants/7/products/915/price?cents=9.99", "", 400, "", "whole number"},
		{"GET", "/metrics", "", 200, "", `="pages"`},
	} {
		req, err := http.NewRequestWithContext(t.Context(), step.method, base+step.path, nil)
		must(t, err)
		req.Header.Set("Accept-Language", step.language)
		resp, err := http.DefaultClient.Do(req)
		must(t, err)
		body, err := io.ReadAll(resp.Body)
		must(t, errors.Join(err, resp.Body.Close()))
		cacheStatus := resp.Header.Get("Cache-Status")
		if resp.StatusCode != step.code || !strings.Contains(cacheStatus, step.cacheStatus) || !strings.Contains(string(body), step.body) {
			t.Errorf("%+v: got %d, %q, %s", step, resp.StatusCode, cacheStatus, body)
		}
	}
}

func TestGRPC(t *testing.T) {
	conn, err := grpc.NewClient(start(t, options{grpcAddr: "127.0.0.1:0"}), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	client := catalogpb.NewCatalogClient(conn)
	ctx := metadata.AppendToOutgoingContext(t.Context(), "x-tenant", "42")

	// want checks the kettle, by itself and as the first of its category.
	want := func(ctx context.Context, want string) {
		t.Helper()
		check := func(p *catalogpb.Product, trailer metadata.MD) {
			t.Helper()
			if got := fmt.Sprintf("%s %d %s", p.GetName(), p.GetCents(), trailer[grpccache.StatusKey]); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
		var trailer metadata.MD
		product, err := client.GetProduct(ctx, &catalogpb.GetProductRequest{Id: kettle}, grpc.Trailer(&trailer))
		must(t, err)
		check(product, trailer)

		stream, err := client.ListProducts(ctx, &catalogpb.ListProductsRequest{Category: "kitchen"})
		must(t, err)
		first, err := stream.Recv()
		for err == nil {
			_, err = stream.Recv()
		}
		check(first, stream.Trailer())
	}
	want(ctx, "Kettle 2900 [miss]")
	want(ctx, "Kettle 2900 [hit]")
	want(metadata.AppendToOutgoingContext(ctx, "x-locale", "de"), "Wasserkocher 2900 [miss]")
	_, err = client.SetPrice(ctx, &catalogpb.SetPriceRequest{Id: kettle, Cents: 2500})
	must(t, err)
	want(ctx, "Kettle 2500 [miss]")

	if _, err := client.GetProduct(ctx, &catalogpb.GetProductRequest{Id: 1}); status.Code(err) != codes.NotFound {
		t.Errorf("an unknown product gave %v", err)
	}
	if _, err := client.GetProduct(t.Context(), &catalogpb.GetProductRequest{Id: kettle}); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a call without a tenant gave %v", err)
	}
}
