package proxy

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/statuspage"
)

// meterProvider returns where the cache's metrics go, for the admin address to serve. Without one they go nowhere.
func (s *settings) meterProvider() (metric.MeterProvider, error) {
	if strings.TrimSpace(s.admin) == "" {
		return nil, nil
	}
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(
		exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	s.series = promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	return sdk.NewMeterProvider(sdk.WithReader(reader)), nil
}

// adminHandler serves the admin address. running ends when the proxy starts to shut down.
func (s *settings) adminHandler(running context.Context, c *cache.Cache) (http.Handler, error) {
	status, err := statuspage.New(c, statuspage.Options{AllowActions: s.adminActions})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("/{$}", status)
	// The proxy answers from its upstream without Redis, so an outage must not take it out of service.
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case running.Err() != nil:
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
		case c.Stats().BreakerOpen:
			fmt.Fprintln(w, "ok, but Redis is down")
		default:
			fmt.Fprintln(w, "ok")
		}
	})
	mux.Handle("GET /metrics", s.series)
	return mux, nil
}
