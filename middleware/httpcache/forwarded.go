package httpcache

import (
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// A load balancer says in forwarding headers which scheme, host, port and path its client asked for,
// and handlers build redirects and links from them. The middleware cannot know who sent them, so it
// believes none: it keeps an entry for each set of values, and a forged one reaches no other client.

// forwardedSpelling returns what the forwarding headers of a request say about its URL, or "" if nothing.
// It is part of the stored format.
func forwardedSpelling(h http.Header) string {
	names := make([]string, 0, 8)
	for name := range h {
		if fieldname.Classify(name) == fieldname.Forwarding {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	b := make([]byte, 0, 256)
	for _, name := range names {
		for _, line := range h[name] {
			if name == "Forwarded" {
				if line = withoutAddresses(line); line == "" {
					continue
				}
			}
			b = append(append(append(b, ' '), name...), '=')
			b = append(append(strconv.AppendInt(b, int64(len(line)), 10), ':'), line...)
		}
	}
	return string(b)
}

// withoutAddresses returns a line of Forwarded (RFC 7239) without the values of for and by, which
// differ from client to client, or "" if it holds nothing else. A value that could hide another
// parameter from a careless parser stays.
func withoutAddresses(line string) string {
	elements, rest := strings.Split(line, ","), false
	for i, element := range elements {
		pairs := strings.Split(element, ";")
		for j, pair := range pairs {
			name, value, _ := strings.Cut(strings.ToLower(trim(pair)), "=")
			if quotes := strings.Count(value, `"`); (name == "for" || name == "by") && quotes%2 == 0 && !strings.ContainsAny(value, `=\`) {
				pairs[j] = name
			} else {
				rest = true
			}
		}
		elements[i] = strings.Join(pairs, ";")
	}
	if !rest {
		return ""
	}
	return strings.Join(elements, ",")
}

// forwardedHost returns the host that a request says its client asked for, or "". It may be forged,
// so it only ever widens a purge.
func forwardedHost(h http.Header) string {
	if host := firstMember(h["X-Forwarded-Host"]); host != "" {
		return host
	}
	for pair := range strings.SplitSeq(firstMember(h["Forwarded"]), ";") {
		if name, value, _ := strings.Cut(trim(pair), "="); strings.EqualFold(name, "host") {
			return strings.Trim(value, `"`)
		}
	}
	return ""
}

// forwardedPrefix returns what a request says was taken off the front of its path. It too only widens a purge.
func forwardedPrefix(h http.Header) string {
	return strings.TrimSuffix(firstMember(h["X-Forwarded-Prefix"]), "/")
}
