package proxy

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lamina/lamina/middleware/forwarded"
)

// A rewriter turns the upstream's own address, in the header of one response, into the proxy's.
// Bodies are left as they are.
type rewriter struct {
	upstream     *url.URL
	base         string  // the upstream's escaped path, with no final slash
	public       url.URL // the scheme and host that the client asked for
	preserveHost bool
}

// newRewriter reads the public address from the forwarding headers of the upstream's request.
func newRewriter(upstream *url.URL, preserveHost bool, sent http.Header) *rewriter {
	public := url.URL{Scheme: "http", Host: forwarded.Host(sent)}
	if strings.EqualFold(forwarded.First(sent, forwardedProto), "https") {
		public.Scheme = "https"
	}
	port, err := strconv.ParseUint(forwarded.First(sent, "X-Forwarded-Port"), 10, 16)
	if err == nil && public.Port() == "" && port != 80 && port != 443 {
		public.Host += fmt.Sprint(":", port)
	}
	return &rewriter{upstream, strings.TrimSuffix(upstream.EscapedPath(), "/"), public, preserveHost}
}

var (
	linkTarget    = regexp.MustCompile(`((?:^|,)\s*<)([^>]*)`)
	refreshTarget = regexp.MustCompile(`(?i)(^[\d.\s]*[;,]\s*(?:url\s*=\s*)?['"]?)([^'"]*)`)
	// urlParts splits a reference into its scheme and authority, its path, and the rest (RFC 3986, appendix B).
	urlParts = regexp.MustCompile(`^((?:[^:/?#]+:)?//[^/?#]*)?([^?#]*)(.*)$`)
)

// addressFields are the fields that may hold the upstream's address.
var addressFields = []string{"Location", "Content-Location", "Set-Cookie", "Link", "Refresh"}

func hasAddresses(h http.Header) bool {
	return slices.ContainsFunc(addressFields, func(name string) bool { return len(h[name]) > 0 })
}

func (rw *rewriter) rewrite(h http.Header) {
	for _, name := range addressFields {
		for i, value := range h[name] {
			h[name][i] = rw.field(name, value)
		}
	}
}

func (rw *rewriter) field(name, value string) string {
	switch name {
	case "Set-Cookie":
		return rw.cookie(value)
	case "Link":
		return rw.within(linkTarget, value)
	case "Refresh":
		return rw.within(refreshTarget, value)
	}
	return rw.url(value)
}

// within rewrites the references in value that the second group of pattern matches.
func (rw *rewriter) within(pattern *regexp.Regexp, value string) string {
	return pattern.ReplaceAllStringFunc(value, func(match string) string {
		parts := pattern.FindStringSubmatch(match)
		return parts[1] + rw.url(parts[2])
	})
}

// url returns a reference as the client must follow it. One that leads elsewhere, or outside the
// upstream's base path, stays as it is.
func (rw *rewriter) url(ref string) string {
	parts := urlParts.FindStringSubmatch(ref)
	if parts == nil {
		return ref
	}
	origin, rest := parts[1], parts[3]
	path, inside := rw.path(parts[2])
	if !inside || origin == "" && path == parts[2] {
		return ref
	}
	if origin == "" && !strings.HasPrefix(path, "//") { // which would name a host
		return path + rest
	}
	public := rw.public
	if origin != "" {
		u, err := url.Parse(origin)
		switch {
		case err != nil || public.Host == "" || u.Scheme != "" && u.Scheme != "http" && u.Scheme != "https":
			return ref
		case strings.EqualFold(u.Host, public.Host): // built from Host or X-Forwarded-Host
			return origin + path + rest
		case !rw.isUpstream(u):
			return ref
		case u.Scheme == "https" && rw.upstream.Scheme == "http": // it sends the client to TLS
			public.Scheme = "https"
		}
	}
	return public.String() + path + rest
}

// path takes the upstream's base path off the front of path, and reports whether it was there.
func (rw *rewriter) path(path string) (_ string, inside bool) {
	rest, ok := strings.CutPrefix(path, rw.base)
	switch {
	case !ok || rest != "" && rest[0] != '/':
		return path, false
	case rw.base == "":
		return path, true
	}
	return cmp.Or(rest, "/"), true
}

// isUpstream reports whether u has the upstream's host and port. A server that is given the client's
// Host may put its own port after that.
func (rw *rewriter) isUpstream(u *url.URL) bool {
	defaults := map[string]string{"http": "80", "https": "443"}
	port := cmp.Or(u.Port(), defaults[cmp.Or(u.Scheme, rw.upstream.Scheme)])
	samePort := u.Port() == rw.upstream.Port() || port == cmp.Or(rw.upstream.Port(), defaults[rw.upstream.Scheme])
	return samePort && (sameHost(u.Hostname(), rw.upstream.Hostname()) ||
		rw.preserveHost && sameHost(u.Hostname(), rw.public.Hostname()))
}

// sameHost takes all the names of this machine's loopback interface for one.
func sameHost(a, b string) bool {
	local := func(host string) bool {
		addr, err := netip.ParseAddr(host)
		return err == nil && (addr.IsLoopback() || addr.IsUnspecified()) || strings.EqualFold(host, "localhost")
	}
	return strings.EqualFold(a, b) || local(a) && local(b)
}

// cookie drops a Domain that names the upstream, for which a browser would refuse the cookie, and
// takes the upstream's base path off its Path.
func (rw *rewriter) cookie(line string) string {
	attributes := strings.Split(line, ";")
	kept := attributes[:1]
	for _, attribute := range attributes[1:] {
		name, value, _ := strings.Cut(attribute, "=")
		value = strings.TrimSpace(value)
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "domain":
			domain := strings.ToLower(strings.TrimPrefix(value, "."))
			coversPublic := strings.HasSuffix("."+strings.ToLower(rw.public.Hostname()), "."+domain)
			if sameHost(domain, rw.upstream.Hostname()) && !coversPublic {
				continue
			}
		case "path":
			if path, _ := rw.path(value); path != value {
				attribute = name + "=" + path
			}
		}
		kept = append(kept, attribute)
	}
	return strings.Join(kept, ";")
}
