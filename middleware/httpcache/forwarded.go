package httpcache

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/lamina/lamina/middleware/forwarded"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// A load balancer says in forwarding headers which scheme, host, port and path its client asked for,
// and handlers build redirects and links from them. The middleware cannot know who sent them, so it
// believes none: it keeps an entry for each set of values, and a forged one reaches no other client.

// forwardedSpelling returns what the forwarding headers of a request say about its URL, or "" if nothing.
// It is part of the stored format.
func (s *store) forwardedSpelling(h http.Header) string {
	b := make([]byte, 0, 256)
	for _, name := range s.namesOf(make([]string, 0, 8), h, fieldname.Forwarding) {
		for _, line := range h[name] {
			if name == "Forwarded" {
				line = forwarded.WithoutAddresses(line)
				if line == "" {
					continue
				}
			}
			b = append(append(append(b, ' '), name...), '=')
			b = append(append(strconv.AppendInt(b, int64(len(line)), 10), ':'), line...)
		}
	}
	return string(b)
}

// forwardedPrefix returns what a request says was taken off the front of its path. It may be forged, as the
// host may, so both only ever widen a purge.
func forwardedPrefix(h http.Header) string {
	return strings.TrimSuffix(forwarded.First(h, "X-Forwarded-Prefix"), "/")
}
