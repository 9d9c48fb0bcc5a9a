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

// An admin is what the admin address serves. Its zero value, for a proxy without one, keeps no metrics.
type admin struct {
	meters       metric.MeterProvider
	metrics      http.Handler
	allowActions bool
}

func (s *settings) newAdmin() (admin, error) {
	if strings.TrimSpace(s.admin) == "" {
		return admin{}, nil
	}
	registry := prometheus.NewRegistry()
	reader, err := exporter.New(
		exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return admin{}, err
	}
	return admin{
		meters:       sdk.NewMeterProvider(sdk.WithReader(reader)),
		metrics:      promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		allowActions: s.adminActions,
	}, nil
}

// handler serves the admin address. running ends when the proxy starts to shut down.
func (a admin) handler(running context.Context, c *cache.Cache) (http.Handler, error) {
	status, err := statuspage.New(c, statuspage.Options{AllowActions: a.allowActions})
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
	mux.Handle("GET /metrics", a.metrics)
	return mux, nil
}
