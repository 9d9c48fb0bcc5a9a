package proxy

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/statuspage"
)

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
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		writeMetrics(w, strings.TrimSpace(s.service), c.Stats())
	})
	return mux, nil
}
