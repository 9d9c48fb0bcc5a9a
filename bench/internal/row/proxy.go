package row

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/lamina/lamina/bench/internal/contender"
	"github.com/lamina/lamina/internal/testserver"
)

var (
	proxyRace        = besideNginx("Proxy", "The proxy on one core, a hit", hit, 0.8)
	proxyPrivateRace = besideNginx("ProxyPrivate", "The proxy on one core, a private response", private, 0.4)
)

const proxyCallers = 32

// A proxyStarter starts a proxy in front of the origin's address. The proxy is the first of the servers.
type proxyStarter func(t testserver.TB, origin string) []*testserver.Server

func besideNginx(id, title string, o outcome, target float64) Race {
	nginx := func(t testserver.TB, origin string) []*testserver.Server {
		return []*testserver.Server{testserver.NginxCache(t, origin)}
	}
	return Race{ID: id, Title: title, Entrants: []Entrant{
		{Name: "lamina", Start: proxyCalls(o, startProxy)},
		{Name: "nginx", Target: target, Start: proxyCalls(o, nginx)},
	}}
}

func startProxy(t testserver.TB, origin string) []*testserver.Server {
	dir, err := os.MkdirTemp("", "lamina")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	program := filepath.Join(dir, "lamina")
	build := exec.Command("go", "build", "-o", program, "./cmd/lamina")
	build.Dir = ".."
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the proxy, from the directory above this one: %v\n%s", err, out)
	}
	b, addr := startBackend(t, contender.Standalone), testserver.FreeAddr(t)
	proxy := testserver.Command(t, addr, "GOMAXPROCS=1", program, "proxy",
		"--listen", addr, "--upstream", "http://"+origin, "--redis", "redis://"+b.addr)
	return append([]*testserver.Server{proxy}, b.servers...)
}

// proxyCalls times only the proxy and its Redis. The callers and the origin are in this process.
func proxyCalls(o outcome, start proxyStarter) func(testserver.TB, Size) Runner {
	return func(t testserver.TB, size Size) Runner {
		s, body := &site{outcome: o}, page(size)
		s.servers = start(t, serve(t, s.pages(body)).Listener.Addr().String())

		// Bare connections cost less than an http.Client, so that they can keep the proxy busy.
		idle := make(chan *bufio.ReadWriter, proxyCallers)
		for range proxyCallers {
			conn, err := net.Dial("tcp", s.servers[0].Addr())
			must(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			idle <- bufio.NewReadWriter(bufio.NewReaderSize(conn, 64<<10), bufio.NewWriter(conn))
		}
		r := s.runner(t, size, proxyCallers, func(resource int64) error {
			conn := <-idle
			defer func() { idle <- conn }()
			fmt.Fprintf(conn, "GET %s%d HTTP/1.1\r\nHost: shop.example\r\n\r\n", pagePath, resource)
			if err := conn.Flush(); err != nil {
				return err
			}
			res, err := http.ReadResponse(conn.Reader, nil)
			if err != nil {
				return err
			}
			return drain(res, len(body))
		})
		r.OnlyServers = true
		r.Limit = max(size.Keys/2, 5*batch)
		return r
	}
}
