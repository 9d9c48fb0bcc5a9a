package proxy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/keyspace"
)

const (
	dialTimeout = 10 * time.Second
	idleConns   = 256
	// readBufferBytes lets most responses come from the upstream in one read.
	readBufferBytes = 16 << 10
	// flushInterval is how long a piece of a body of known length may wait in a buffer. Others do not wait.
	flushInterval = 50 * time.Millisecond
)

// parseUpstream never quotes its argument, which may hold a password.
func parseUpstream(text string) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return nil, usage.Errorf("--upstream is required: the URL of the server to cache, such as http://localhost:3000")
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, usage.Errorf("--upstream is not an http or https URL, such as http://localhost:3000")
	case u.User != nil || u.RawQuery != "":
		return nil, usage.Errorf("--upstream may hold no user, password or query; clients send their own")
	}
	return u, nil
}

// upstreamDimension keeps apart the responses of proxies that share a service only by default. Its one value names
// the upstream, and the flags that change who may get what it says. A purge still reaches all of them.
func (s *settings) upstreamDimension(target *url.URL) (*keyspace.Dimension, error) {
	var machine string
	// The likes of localhost and app are another server on each machine.
	if host := target.Hostname(); sameHost(host, "localhost") || !strings.ContainsAny(host, ".:") {
		var err error
		machine, err = os.Hostname()
		if err != nil {
			return nil, fmt.Errorf("give --service, since this machine has no name: %w", err)
		}
	}
	address := strings.ToLower(target.Scheme+"://"+target.Host) + strings.TrimSuffix(target.EscapedPath(), "/")
	sum := sha256.Sum256(fmt.Appendln(nil, machine, address, s.preserveHost, s.options.Public))
	return keyspace.NewDimension("upstream", &keyspace.DimensionOptions{Default: hex.EncodeToString(sum[:8])}), nil
}

// dotDot matches a path that some server would take to have a .. segment.
var dotDot = regexp.MustCompile(`[/\\]\.\.([/\\;#]|$)`)

// forwardTo passes on the requests that stay under the upstream's path.
func forwardTo(target *url.URL, upstream http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Trim(target.Path, "/") != "" && dotDot.MatchString(r.URL.Path) {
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

// keepSpelling makes out ask for the very bytes that the client sent. net/url would escape a path anew if it holds
// one character that it dislikes, and so turn a %2F in it into a slash.
func keepSpelling(out *http.Request, sent, target *url.URL) {
	out.URL.RawQuery = sent.RawQuery
	out.URL.Opaque = ""
	if sent.RawPath == "" || sent.RawPath == sent.EscapedPath() {
		return
	}
	out.URL.Opaque = strings.TrimSuffix(target.EscapedPath(), "/") + sent.RawPath
	if strings.HasPrefix(out.URL.Opaque, "//") { // net/http can send this only as part of a whole URL
		out.URL.Opaque = "//" + cmp.Or(out.Host, target.Host) + out.URL.Opaque
	}
}

func (s *settings) reverseProxy(target *url.URL, log *slog.Logger) (*httputil.ReverseProxy, *http.Transport) {
	transport := &http.Transport{
		DialContext:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSHandshakeTimeout:   dialTimeout,
		ResponseHeaderTimeout: s.upstreamTimeout,
		ExpectContinueTimeout: time.Second,
		IdleConnTimeout:       idleTimeout,
		MaxIdleConnsPerHost:   idleConns,
		ReadBufferSize:        readBufferBytes,
		ForceAttemptHTTP2:     true,
		DisableCompression:    true, // the encoding is between the client and the upstream
	}
	return &httputil.ReverseProxy{
		Transport:     transport,
		FlushInterval: flushInterval,
		BufferPool:    &buffers,
		ErrorLog:      slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			if s.preserveHost {
				r.Out.Host = r.In.Host
			}
			keepSpelling(r.Out, r.In.URL, target)
			setForwarding(r.Out.Header, r.In)
			r.Out.Header.Add("Via", strings.TrimPrefix(r.In.Proto, "HTTP/")+" lamina")
		},
		ModifyResponse: func(res *http.Response) error {
			if hasAddresses(res.Header) {
				newRewriter(target, s.preserveHost, res.Request.Header).rewrite(res.Header)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if r.Context().Err() == nil {
				log.Warn("the upstream failed", "method", r.Method, "path", r.URL.Path, "error", err)
			}
			status := http.StatusBadGateway
			if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
				status = http.StatusGatewayTimeout
			}
			http.Error(w, http.StatusText(status), status)
		},
	}, transport
}
