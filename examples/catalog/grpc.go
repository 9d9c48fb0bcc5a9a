package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/examples/catalog/catalogpb"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/grpccache"
)

// newGRPCServer returns the gRPC front. Its replies go with the products that they showed.
func newGRPCServer(c *Catalog) (*grpc.Server, error) {
	read := grpccache.Method{
		Version:     1,
		TTL:         10 * time.Minute,
		Scope:       []*keyspace.Dimension{tenant},
		Vary:        []*keyspace.Dimension{locale},
		Public:      true,
		AllowBypass: true,
	}
	cached, err := grpccache.New(c.cache, grpccache.Options{
		Methods: map[string]grpccache.Method{
			catalogpb.Catalog_GetProduct_FullMethodName:   read,
			catalogpb.Catalog_ListProducts_FullMethodName: read,
		},
		Bind: []grpccache.Binding{
			grpccache.BindIncoming(tenant, "x-tenant"),
			grpccache.BindIncoming(locale, "x-locale"),
		},
	})
	if err != nil {
		return nil, err
	}
	// Interceptors that authenticate and authorize go before these: a hit skips what comes after.
	server := grpc.NewServer(
		grpc.ChainUnaryInterceptor(cached.UnaryServer()),
		grpc.ChainStreamInterceptor(cached.StreamServer()),
	)
	catalogpb.RegisterCatalogServer(server, grpcFront{catalog: c})
	reflection.Register(server)
	return server, nil
}

type grpcFront struct {
	catalogpb.UnimplementedCatalogServer
	catalog *Catalog
}

func (f grpcFront) GetProduct(ctx context.Context, req *catalogpb.GetProductRequest) (*catalogpb.Product, error) {
	product, err := f.catalog.Products.Get(ctx, req.GetId())
	if err != nil {
		return nil, toStatus(ctx, err)
	}
	return toProto(product), nil
}

func (f grpcFront) ListProducts(req *catalogpb.ListProductsRequest, stream grpc.ServerStreamingServer[catalogpb.Product]) error {
	category, err := f.catalog.Categories.Get(stream.Context(), req.GetCategory())
	if err != nil {
		return toStatus(stream.Context(), err)
	}
	for _, product := range category.Products {
		if err := stream.Send(toProto(product)); err != nil {
			return err
		}
	}
	return nil
}

func (f grpcFront) SetPrice(ctx context.Context, req *catalogpb.SetPriceRequest) (*catalogpb.SetPriceResponse, error) {
	if err := f.catalog.SetPrice(ctx, req.GetId(), req.GetCents()); err != nil {
		return nil, toStatus(ctx, err)
	}
	return &catalogpb.SetPriceResponse{}, nil
}

func toProto(p Product) *catalogpb.Product {
	return &catalogpb.Product{Id: p.ID, Name: p.Name, Cents: p.Cents}
}

func toStatus(ctx context.Context, err error) error {
	switch {
	case errors.Is(err, cache.ErrNotFound):
		return status.Error(codes.NotFound, "not in this tenant's catalogue")
	case errors.Is(err, keyspace.ErrMissingDimension):
		return status.Error(codes.InvalidArgument, "name one tenant in the metadata x-tenant")
	case errors.Is(err, errBadPrice):
		return status.Error(codes.InvalidArgument, err.Error())
	case ctx.Err() != nil:
		return status.FromContextError(ctx.Err()).Err()
	default:
		slog.ErrorContext(ctx, "a call failed", "error", err)
		return status.Error(codes.Internal, "internal error")
	}
}
