package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	proxyDialTimeout = 10 * time.Second
	proxyIdleConns   = 256
	// proxyFlushInterval is how long a piece of a body of known length may wait in a buffer. Others do not wait.
	proxyFlushInterval = 50 * time.Millisecond
)

// parseUpstream never quotes its argument, which may hold a password.
func parseUpstream(text string) (*url.URL, error) {
	if text = strings.TrimSpace(text); text == "" {
		return nil, usagef("--upstream is required: the URL of the server to cache, such as http://localhost:3000")
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, usagef("--upstream is not an http or https URL, such as http://localhost:3000")
	case u.User != nil || u.RawQuery != "":
		return nil, usagef("--upstream may hold no user, password or query; clients send their own")
	}
	return u, nil
}

// forwardTo passes on the requests that stay under the upstream's path.
func forwardTo(target *url.URL, upstream http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Trim(target.Path, "/") != "" && slices.Contains(strings.Split(r.URL.Path, "/"), "..") {
			http.Error(w, "the path holds a .. segment", http.StatusBadRequest)
			return
		}
		upstream.ServeHTTP(noSniffing{w}, r)
	})
}

// noSniffing keeps net/http from guessing a Content-Type that the upstream did not send.
type noSniffing struct{ http.ResponseWriter }

func (w noSniffing) WriteHeader(status int) {
	if h := w.Header(); len(h["Content-Type"]) == 0 && status >= http.StatusOK && status != http.StatusNotModified {
		h["Content-Type"] = nil
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w noSniffing) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (s *proxySettings) reverseProxy(target *url.URL, log *slog.Logger) (*httputil.ReverseProxy, *http.Transport) {
	transport := &http.Transport{
		DialContext:           (&net.Dialer{Timeout: proxyDialTimeout}).DialContext,
		TLSHandshakeTimeout:   proxyDialTimeout,
		ResponseHeaderTimeout: s.upstreamTimeout,
		ExpectContinueTimeout: time.Second,
		IdleConnTimeout:       proxyIdleTimeout,
		MaxIdleConnsPerHost:   proxyIdleConns,
		ForceAttemptHTTP2:     true,
		DisableCompression:    true, // the encoding is between the client and the upstream
	}
	return &httputil.ReverseProxy{
		Transport:     transport,
		FlushInterval: proxyFlushInterval,
		ErrorLog:      slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			if r.SetURL(target); s.preserveHost {
				r.Out.Host = r.In.Host
			}
			setForwarding(r.Out.Header, r.In)
			r.Out.Header.Add("Via", strings.TrimPrefix(r.In.Proto, "HTTP/")+" lamina")
		},
		ModifyResponse: func(res *http.Response) error {
			newRewriter(target, s.preserveHost, res.Request.Header).rewrite(res.Header)
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				log.Warn("the upstream failed", "method", r.Method, "path", r.URL.Path, "error", err)
			}
			status := http.StatusBadGateway
			if errors.Is(err, context.DeadlineExceeded) {
				status = http.StatusGatewayTimeout
			}
			http.Error(w, http.StatusText(status), status)
		},
	}, transport
}
