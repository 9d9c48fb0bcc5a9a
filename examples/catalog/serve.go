package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/sync/errgroup"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/statuspage"
)

const shutdownTimeout = 10 * time.Second

// serve runs one instance until ctx ends.
func serve(ctx context.Context, opts options, db database, out io.Writer) (err error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return err
	}
	backend, err := backends(opts.redisURL)()
	if err != nil {
		return err
	}
	c, err := cache.New(cache.Config{
		Service:       "catalog",
		Backend:       backend,
		Verify:        0.1, // to have something to show; 0.001 suits a busy service
		MeterProvider: metric.NewMeterProvider(metric.WithReader(exporter)),
	})
	if err != nil {
		return errors.Join(err, backend.Close())
	}
	defer func() { err = errors.Join(err, c.Close()) }()

	catalog, err := newCatalog(ctx, db, c)
	if err != nil {
		return err
	}
	defer catalog.Close()

	group, ctx := errgroup.WithContext(ctx)
	if opts.httpAddr != "" {
		metrics := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
		group.Go(func() error { return serveHTTP(ctx, opts, catalog, metrics, out) })
	}
	if opts.grpcAddr != "" {
		group.Go(func() error { return serveGRPC(ctx, opts.grpcAddr, catalog, out) })
	}
	return group.Wait()
}

func serveHTTP(ctx context.Context, opts options, catalog *Catalog, metrics http.Handler, out io.Writer) error {
	mux, err := newMux(catalog)
	if err != nil {
		return err
	}
	status, err := statuspage.New(catalog.cache, statuspage.Options{AllowActions: true})
	if err != nil {
		return err
	}
	// A real service serves these two on a port that only its operators reach.
	mux.Handle("/debug/cache", status)
	mux.Handle("GET /metrics", metrics)
	listener, err := net.Listen("tcp", opts.httpAddr)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	defer listener.Close()
	fmt.Fprintln(out, "HTTP on", listener.Addr())
	if opts.traffic {
		if err := stockShops(ctx, catalog.db); err != nil {
			return err
		}
		fmt.Fprintf(out, "The status page is at http://%s/debug/cache\n", listener.Addr())
		go sendTraffic(ctx, listener.Addr().String())
	}

	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
		defer cancel()
		return server.Shutdown(ctx)
	}
}

func serveGRPC(ctx context.Context, addr string, catalog *Catalog, out io.Writer) error {
	server, err := newGRPCServer(catalog)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return fmt.Errorf("-grpc: %w", err)
	}
	fmt.Fprintln(out, "gRPC on", listener.Addr())

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		defer time.AfterFunc(shutdownTimeout, server.Stop).Stop()
		server.GracefulStop()
		return nil
	}
}
