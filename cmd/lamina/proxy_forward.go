package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"
)

const (
	proxyDialTimeout = 10 * time.Second
	proxyIdleConns   = 256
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

var forwardedHeaders = []string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

// asForwarded gives the cache a request with the headers that the upstream will get. Were they
// changed behind the cache, a response that varies by one would be stored under the wrong value.
func asForwarded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out := r.Clone(r.Context())
		out.Trailer = r.Trailer // the server fills this map in at the end of the body
		for name := range strings.SplitSeq(strings.Join(r.Header["Connection"], ","), ",") {
			if name = http.CanonicalHeaderKey(strings.TrimSpace(name)); name != "Upgrade" && name != "Te" {
				delete(out.Header, name)
			}
		}
		for _, name := range forwardedHeaders {
			delete(out.Header, name)
		}
		delete(out.Header, "Forwarded")
		(&httputil.ProxyRequest{In: r, Out: out}).SetXForwarded()
		next.ServeHTTP(w, out)
	})
}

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
		Transport: transport,
		ErrorLog:  slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.RawQuery = r.In.URL.RawQuery
			if r.SetURL(target); s.preserveHost {
				r.Out.Host = r.In.Host
			}
			for _, name := range forwardedHeaders {
				r.Out.Header[name] = r.In.Header[name]
			}
			r.Out.Header.Add("Via", strings.TrimPrefix(r.In.Proto, "HTTP/")+" lamina")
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

// limitStalls ends a request whose client makes no progress for so long, in sending its body or in
// taking the response. A stream may last for ever, and be idle at the upstream's end.
func limitStalls(limit time.Duration, next http.Handler) http.Handler {
	if limit == 0 {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		out := stallWriter{w, http.NewResponseController(w), limit}
		if r.ContentLength != 0 {
			_ = out.control.SetReadDeadline(time.Now().Add(limit)) // the server reads what the handler leaves
			r = r.WithContext(r.Context())
			r.Body = &stallReader{ReadCloser: r.Body, control: out.control, limit: limit}
		}
		defer out.extend() // for what the server sends after the handler
		next.ServeHTTP(out, r)
	})
}

// The errors of setting a deadline are dropped: the read or write that follows reports a dead connection.

type stallWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	limit   time.Duration
}

func (w stallWriter) extend() { _ = w.control.SetWriteDeadline(time.Now().Add(w.limit)) }

func (w stallWriter) WriteHeader(status int) {
	w.extend()
	w.ResponseWriter.WriteHeader(status)
}

// Write gives each piece its own deadline, so that a slow client can take a large cached body.
func (w stallWriter) Write(p []byte) (written int, err error) {
	const piece = 64 << 10
	for written < len(p) && err == nil {
		w.extend()
		var n int
		n, err = w.ResponseWriter.Write(p[written:min(written+piece, len(p))])
		written += n
	}
	return written, err
}

func (w stallWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

type stallReader struct {
	io.ReadCloser
	control *http.ResponseController
	limit   time.Duration
	ended   bool
}

// Read leaves no deadline after the body's end, where it would cancel the request.
func (r *stallReader) Read(p []byte) (int, error) {
	if !r.ended {
		_ = r.control.SetReadDeadline(time.Now().Add(r.limit))
	}
	n, err := r.ReadCloser.Read(p)
	if !r.ended && errors.Is(err, io.EOF) {
		_ = r.control.SetReadDeadline(time.Time{})
	}
	r.ended = r.ended || err != nil
	return n, err
}
