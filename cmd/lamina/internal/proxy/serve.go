package proxy

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cmd/lamina/internal/idkey"
	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/middleware/httpcache"
)

// The proxy's server has no limit on a whole request or response, which would cut streams short.
const (
	headerTimeout = 10 * time.Second
	idleTimeout   = 2 * time.Minute
)

// gcPercent is half of Go's default. The heap is mostly bodies, which the collector need not scan.
const gcPercent = 50

// leastHeap is how large the collector takes the heap to be at least. With little stored it would
// otherwise run after every few hundred requests. The bytes are never touched, and so are not resident.
const leastHeap = 32 << 20

// run serves until ctx ends.
func (s *settings) run(ctx context.Context, log *slog.Logger) (err error) {
	if min(s.redisTimeout, s.upstreamTimeout, s.clientTimeout, s.shutdownTimeout) < 0 {
		return usage.Errorf("--redis-timeout, --upstream-timeout, --client-timeout and --shutdown-timeout " +
			"may not be negative")
	}
	target, err := parseUpstream(s.upstream)
	if err != nil {
		return err
	}
	trusted, err := parseTrustedProxies(s.trustedProxies)
	if err != nil {
		return err
	}
	tlsConfig, err := s.tlsConfig(log)
	if err != nil {
		return err
	}
	if !s.namedService {
		d, err := s.upstreamDimension(target)
		if err != nil {
			return err
		}
		s.options.Vary = append(s.options.Vary, d)
		if s.redis != "" {
			log.Info("responses are kept for this upstream alone; to share them among replicas, give each the same --service")
		}
	}
	if os.Getenv("GOGC") == "" {
		defer debug.SetGCPercent(debug.SetGCPercent(gcPercent))
		defer runtime.KeepAlive(make([]byte, leastHeap))
	}
	s.options.MaxBytesInFlight = int64(s.inFlightMiB) << 20
	admin, err := s.newAdmin()
	if err != nil {
		return err
	}
	c, err := s.openCache(log, admin.meters)
	if err != nil {
		return usage.Wrap(err)
	}
	defer func() { err = errors.Join(err, c.Close()) }()
	pages, err := httpcache.New(c, s.options)
	if err != nil {
		return usage.Wrap(err)
	}
	if err := c.SetMode("", s.mode); err != nil {
		return err
	}
	upstream, transport := s.reverseProxy(target, log)
	defer transport.CloseIdleConnections()
	newServer := func(h http.Handler) *http.Server {
		return &http.Server{
			Handler: h, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, ErrorLog: upstream.ErrorLog,
		}
	}

	stopped := make(chan error, 2)
	if admin.metrics != nil {
		handler, err := admin.handler(ctx, c)
		if err != nil {
			return err
		}
		server := newServer(handler)
		defer server.Close() // last, so that it reports the shutdown
		url, err := startServer(server, "--admin", s.admin, stopped)
		if err != nil {
			return err
		}
		log.Info("admin", "url", url)
	}
	server := newServer(streaming(s.clientTimeout, trusted.asForwarded(pages.Handler(forwardTo(target, upstream)))))
	server.TLSConfig = tlsConfig
	server.ConnContext = withConn
	url, err := startServer(server, "--listen", s.listen, stopped)
	if err != nil {
		return err
	}
	log.Info("listening", "url", url, "upstream", target.String())
	select {
	case err := <-stopped:
		return errors.Join(err, server.Close())
	case <-ctx.Done():
	}

	log.Info("shutting down")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.shutdownTimeout)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		log.Warn("closing the connections that outlasted --shutdown-timeout")
		return server.Close()
	}
	return nil
}

// startServer serves on the address that a flag gave, and returns its URL. stopped gets the server's end.
func startServer(server *http.Server, flag, address string, stopped chan<- error) (url string, err error) {
	tcp, err := net.Listen("tcp", strings.TrimSpace(address))
	if err != nil {
		return "", fmt.Errorf("%s takes a free address, such as 127.0.0.1:8080: %w", flag, err)
	}
	listener := clientListener{tcp.(*net.TCPListener)}
	if server.TLSConfig != nil {
		go func() { stopped <- server.ServeTLS(listener, "", "") }()
		return "https://" + listener.Addr().String(), nil
	}
	go func() { stopped <- server.Serve(listener) }()
	return "http://" + listener.Addr().String(), nil
}

func (s *settings) openCache(log *slog.Logger, meters metric.MeterProvider) (*cache.Cache, error) {
	cfg := cache.Config{
		Service: strings.TrimSpace(s.service), LocalBytes: int64(s.localMiB) << 20,
		BackendTimeout: s.redisTimeout, Logger: log, MeterProvider: meters,
	}
	url := strings.TrimSpace(s.redis)
	if url == "" {
		return cache.New(cfg)
	}
	if text := strings.TrimSpace(os.Getenv(idkey.Variable)); text != "" {
		key, err := idkey.Parse(idkey.Variable, text)
		if err != nil {
			return nil, usage.Wrap(err)
		}
		cfg.Encryption = &cache.Encryption{IDKey: key}
	}
	store, err := redis.Open(url, nil)
	if err != nil {
		return nil, err
	}
	cfg.Backend = store
	c, err := cache.New(cfg)
	if err != nil {
		return nil, errors.Join(err, store.Close())
	}
	return c, nil
}
