package proxy

import (
	"cmp"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/lamina/lamina/cmd/lamina/internal/usage"
	"github.com/lamina/lamina/middleware/forwarded"
)

// trustedProxies are the load balancers whose forwarding headers are believed.
type trustedProxies []netip.Prefix

func parseTrustedProxies(items []string) (trusted trustedProxies, err error) {
	for _, text := range strings.Fields(strings.Join(items, " ")) {
		prefix, err := netip.ParsePrefix(text)
		if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
			prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		}
		if err != nil {
			return nil, usage.Errorf("--trusted-proxy %q is not an IP address or a range, such as 10.0.0.0/8", text)
		}
		trusted = append(trusted, prefix)
	}
	return trusted, nil
}

func (t trustedProxies) contains(peer netip.Addr) bool {
	return slices.ContainsFunc(t, func(p netip.Prefix) bool { return p.Contains(peer) })
}

// The forwarding headers that the proxy itself sets.
const (
	forwardedFor   = "X-Forwarded-For"
	forwardedHost  = "X-Forwarded-Host"
	forwardedProto = "X-Forwarded-Proto"
)

var (
	// forwardingNames are the headers that only a trusted peer may send.
	forwardingNames = []string{"Forwarded", forwardedFor, forwardedHost, forwardedProto}

	// ownNames are those that the proxy adds behind the cache, unless a trusted peer has set them.
	ownNames = []string{forwardedHost, forwardedProto}
)

// mayForward reports whether a peer that is not trusted may send the upstream a header. With no list
// of trusted proxies, a balancer in front may still be the sender, so only the headers that
// the proxy sets itself are removed.
func (t trustedProxies) mayForward(name string) bool {
	name = http.CanonicalHeaderKey(strings.ReplaceAll(name, "_", "-")) // WSGI and Rack read _ as -
	if slices.Contains(forwardingNames, name) {
		return false
	}
	return len(t) == 0 || name != "X-Real-Ip" && !strings.HasPrefix(name, "X-Forwarded-")
}

// asForwarded gives the cache a request with the headers that the upstream will get. Were they
// changed behind the cache, a response that varies by one would be stored under the wrong value.
//
// It leaves out an X-Forwarded-Host or -Proto that only repeats the request's own host or scheme. The
// key holds those already, so the headers are added behind the cache.
func (t trustedProxies) asForwarded(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := r.Header // nothing outside reads it again, so it needs no copy
		for name := range strings.SplitSeq(strings.Join(r.Header["Connection"], ","), ",") {
			name = http.CanonicalHeaderKey(strings.TrimSpace(name))
			if name != "Upgrade" && name != "Te" {
				delete(h, name)
			}
		}
		address, _ := netip.ParseAddrPort(r.RemoteAddr) // a TCP listener's always parses
		peer := address.Addr().Unmap().WithZone("")
		if !t.contains(peer) {
			for name := range h {
				if !t.mayForward(name) {
					delete(h, name)
				}
			}
		}
		h[forwardedFor] = []string{strings.Join(append(h[forwardedFor], peer.String()), ", ")}
		for _, name := range ownNames {
			if len(h[name]) == 1 && h[name][0] == ownForwarding(r, name) {
				delete(h, name)
			}
		}
		next.ServeHTTP(w, r)
	})
}

// ownForwarding returns what the proxy says in one of ownNames, of a request for which no trusted proxy has set
// that. It follows Forwarded (RFC 7239), which only a trusted one can have sent.
func ownForwarding(r *http.Request, name string) string {
	switch {
	case name == forwardedHost:
		return cmp.Or(forwarded.Parameter(r.Header, "host"), r.Host)
	case r.TLS != nil:
		return cmp.Or(forwarded.Parameter(r.Header, "proto"), "https")
	}
	return cmp.Or(forwarded.Parameter(r.Header, "proto"), "http")
}

// setForwarding gives the upstream's request the forwarding headers of in, which asForwarded has made.
func setForwarding(out http.Header, in *http.Request) {
	for _, name := range forwardingNames {
		if values := in.Header[name]; len(values) > 0 {
			out[name] = values
		}
	}
	for _, name := range ownNames {
		if len(out[name]) == 0 {
			out[name] = []string{ownForwarding(in, name)}
		}
	}
}
