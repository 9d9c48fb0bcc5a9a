package proxy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/internal/testserver"
)

// A runningProxy is the proxy command, run in the test's process.
type runningProxy struct {
	t           *testing.T
	url         string
	adminURL    string
	upstreamURL string
	interrupt   func()
	wait        func() error

	listening    chan string
	shuttingDown chan struct{}
}

var listeningAt = regexp.MustCompile(`msg=(listening|admin) url=(\S+)`)

// Write takes the proxy's log.
func (p *runningProxy) Write(line []byte) (int, error) {
	if m := listeningAt.FindSubmatch(line); m != nil && string(m[1]) == "admin" {
		p.adminURL = string(m[2])
	} else if m != nil {
		p.listening <- string(m[2])
	} else if strings.Contains(string(line), "shutting down") {
		close(p.shuttingDown)
	}
	return len(line), nil
}

func startProxy(t *testing.T, upstream http.HandlerFunc, args ...string) *runningProxy {
	t.Helper()
	origin := httptest.NewServer(upstream)
	t.Cleanup(origin.Close)
	ctx, interrupt := context.WithCancel(t.Context())
	p := &runningProxy{t: t, upstreamURL: origin.URL, interrupt: interrupt, listening: make(chan string, 1), shuttingDown: make(chan struct{})}
	cmd := Command()
	cmd.SetErr(p)
	cmd.SetArgs(append([]string{
		"--listen=127.0.0.1:0", "--redis=", "--redis-timeout=1m", "--upstream", " " + strings.ToUpper(origin.URL) + "\n",
	}, args...))
	ended := make(chan error, 1)
	go func() { ended <- cmd.ExecuteContext(ctx) }()
	select {
	case p.url = <-p.listening:
	case err := <-ended:
		t.Fatal(err)
	}
	p.wait = sync.OnceValue(func() error { return <-ended })
	t.Cleanup(func() {
		if err := p.wait(); err != nil {
			t.Error(err)
		}
	})
	return p
}

// expect sends a request with the header names and values, and checks its status and body.
func (p *runningProxy) expect(want, method, path string, header ...string) {
	p.t.Helper()
	req, err := http.NewRequest(method, p.url+path, nil)
	if err != nil {
		p.t.Error(err)
		return
	}
	req.Host = "shop.test"
	for i := 0; i < len(header); i += 2 {
		req.Header.Add(header[i], header[i+1])
	}
	res, err := http.DefaultClient.Do(req)
	if err != nil {
		p.t.Error(err)
		return
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if got := fmt.Sprint(res.StatusCode, " ", strings.TrimSpace(string(body))); err != nil || got != want {
		p.t.Errorf("%s %s: got %q, %v; want %q", method, path, got, err, want)
	}
}

func TestProxyCachesAndPurges(t *testing.T) {
	var runs atomic.Int32
	server := testserver.Redis(t)
	p := startProxy(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=3600")
		fmt.Fprint(w, runs.Add(1), " ", r.Host, r.RequestURI)
	}, "--redis", server.URL(), "--preserve-host", "--drop-query=utm_*")
	p.expect("200 1 shop.test/?a=1;b", "GET", "/?a=1;b&utm_source=x")
	p.expect("200 1 shop.test/?a=1;b", "GET", "/?a=1;b")
	p.expect("200 2 shop.test/?a=1;b", "GET", "/?a=1;b", "X-Api-Key", "secret")
	p.expect("200 3 shop.test/?a=1;b", "POST", "/?a=1;b")
	p.expect("200 4 shop.test/?a=1;b", "GET", "/?a=1;b")
}

func TestProxyWaitsForADistantRedisIfToldTo(t *testing.T) {
	server := testserver.Redis(t)
	link := testserver.Link(t, server.Addr())
	link.Delay(60 * time.Millisecond) // connecting alone outlasts the default
	p := startProxy(t, numbered("Cache-Control", "max-age=600"), "--redis", link.URL(), "--redis-timeout=1m")
	p.expect("200 1", "GET", "/")
	p.interrupt()
	if err := p.wait(); err != nil {
		t.Fatal(err)
	}
	if keys := server.Do("KEYS", "proxy:proxy:*").Strings(); len(keys) != 1 {
		t.Errorf("the entries are %q", keys)
	}
}

func TestProxyKeysByWhatTheUpstreamSaw(t *testing.T) {
	p := startProxy(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Cache-Control", "max-age=3600")
		w.Header().Set("Vary", "Service")
		fmt.Fprintf(w, "%q %s", r.Header.Get("Service"), r.Header.Get("X-Forwarded-Host"))
	})
	p.expect(`200 "" shop.test`, "GET", "/", "Service", "a", "Connection", "service, x-forwarded-host", "X-Forwarded-Host", "other.test")
	p.expect(`200 "a" shop.test`, "GET", "/", "Service", "a")
}

func TestProxyReportsAFailingUpstream(t *testing.T) {
	startProxy(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }).expect("502 Bad Gateway", "GET", "/")
	frozen := func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
	startProxy(t, frozen, "--upstream-timeout=10ms").expect("504 Gateway Timeout", "GET", "/")
}

func TestProxyFinishesRequestsAfterAnInterrupt(t *testing.T) {
	started, finish := make(chan struct{}), make(chan struct{})
	p := startProxy(t, func(w http.ResponseWriter, _ *http.Request) {
		close(started)
		<-finish
		io.WriteString(w, "done")
	})
	go func() {
		<-started
		p.interrupt()
		<-p.shuttingDown
		close(finish)
	}()
	p.expect("200 done", "GET", "/")
}

func (p *runningProxy) dial(request string) (net.Conn, *bufio.Reader, *http.Response) {
	conn, err := net.Dial("tcp", strings.TrimPrefix(p.url, "http://"))
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { _ = conn.Close() })
	io.WriteString(conn, request)
	in := bufio.NewReader(conn)
	res, err := http.ReadResponse(in, nil)
	if err != nil {
		p.t.Fatal(err)
	}
	return conn, in, res
}

func TestProxyPassesUpgrades(t *testing.T) {
	p := startProxy(t, func(w http.ResponseWriter, _ *http.Request) {
		conn, rw, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer conn.Close()
		io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		io.Copy(conn, rw)
	})
	conn, in, res := p.dial("GET / HTTP/1.1\r\nHost: shop.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")
	io.WriteString(conn, "ping\n")
	if echo, err := in.ReadString('\n'); res.StatusCode != http.StatusSwitchingProtocols || echo != "ping\n" {
		t.Errorf("got %d, then %q, %v", res.StatusCode, echo, err)
	}
}

func TestProxyDropsAStalledUpload(t *testing.T) {
	p := startProxy(t, func(_ http.ResponseWriter, r *http.Request) { io.Copy(io.Discard, r.Body) }, "--client-timeout=50ms")
	conn, err := net.Dial("tcp", strings.TrimPrefix(p.url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	io.WriteString(conn, "POST / HTTP/1.1\r\nHost: shop.test\r\nContent-Length: 100000\r\n\r\n"+strings.Repeat("x", 50000))
	if answer, _ := io.ReadAll(conn); strings.Contains(string(answer), "200 OK") {
		t.Errorf("the answer is %q", answer)
	}
}

func TestProxyRefusesBadFlags(t *testing.T) {
	upstream := "--upstream=" + testserver.FreeAddr(t)
	for want, args := range map[string][]string{
		"--upstream is required": nil,
		"not an http or https":   {"--upstream=ftp://user:hunter2@127.0.0.1"},
		"no user, password":      {"--upstream=http://user:hunter2@127.0.0.1"},
		"may not be negative":    {upstream, "--client-timeout=-1s"},
		"not an IP address":      {upstream, "--trusted-proxy=10.0.0.0/33"},
		"both --tls-cert":        {upstream, "--tls-key=key.pem"},
		"missing.pem":            {upstream, "--tls-cert=missing.pem", "--tls-key=missing.pem"},
		"TTL":                    {upstream, "--ttl=-1s"},
		"Service":                {upstream, "--service=a:b"},
		"UnkeyedHeaders":         {upstream, "--unkeyed-header=X-Id: hunter2"},
		"scheme":                 {upstream, "--redis=ftp://:hunter2@127.0.0.1"},
	} {
		cmd := Command()
		cmd.SetOut(io.Discard)
		cmd.SetErr(io.Discard)
		cmd.SetArgs(append([]string{"--listen=127.0.0.1:0", "--redis="}, args...))
		err := cmd.Execute()
		if _, misused := errors.AsType[usage.Error](err); !misused || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: the error is %v, want a usage error with %q", args, err, want)
		}
	}
}

// The server reads what is left of a body that the handler did not want.
func TestProxyDropsAStalledBodyThatNobodyReads(t *testing.T) {
	p := startProxy(t, http.NotFound, "--client-timeout=50ms")
	conn, err := net.Dial("tcp", strings.TrimPrefix(p.url, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	io.WriteString(conn, "GET / HTTP/1.1\r\nHost: shop.test\r\nCache-Control: only-if-cached\r\nContent-Length: 10\r\n\r\n")
	_ = conn.SetReadDeadline(time.Now().Add(20 * time.Second))
	if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Error("the connection is still open")
	}
}
