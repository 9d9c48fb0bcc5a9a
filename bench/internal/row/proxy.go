package row

import (
	"strconv"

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
	program := build(t, "..", "./cmd/lamina")
	b, addr := startBackend(t, contender.Standalone), testserver.FreeAddr(t)
	proxy := testserver.Command(t, addr, "GOMAXPROCS=1", program, "proxy",
		"--listen", addr, "--upstream", "http://"+origin, "--redis", "redis://"+b.addr,
		"--redis-timeout", "10s") // as in the other rows, a stall must not turn a hit into a load
	return append([]*testserver.Server{proxy}, b.servers...)
}

// proxyCalls times only the proxy and its Redis. The callers and the origin are in this process.
func proxyCalls(o outcome, start proxyStarter) func(testserver.TB, Size) Runner {
	return func(t testserver.TB, size Size) Runner {
		s, body := &site{outcome: o}, page(size)
		s.servers = start(t, serve(t, s.pages(body)).Listener.Addr().String())
		callers := dial(t, s.servers[0].Addr(), proxyCallers)
		r := s.runner(t, size, proxyCallers, len(body), func(resource int64) (int, error) {
			return callers.send("GET " + pagePath + strconv.FormatInt(resource, 10))
		})
		r.OnlyServers = true
		r.Limit = max(size.Keys/2, 5*batch)
		return r
	}
}
