package main

import (
	"context"
	"fmt"
	"net/http"

	"github.com/lamina/lamina/cache"
)

// adminHandler serves the admin address. running ends when the proxy starts to shut down.
func adminHandler(running context.Context, c *cache.Cache, service string) http.Handler {
	mux := http.NewServeMux()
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
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		writeMetrics(w, service, c.Stats())
	})
	return mux
}
