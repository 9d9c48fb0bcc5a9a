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
	b := newScratch()
	for _, name := range s.namesOf(make([]string, 0, 16), h, fieldname.Forwarding) {
		for _, line := range h[name] {
			value := make([]byte, 0, 256)
			if name == "Forwarded" {
				value = forwarded.AppendWithoutAddresses(value, line)
				if len(value) == 0 {
					continue
				}
			} else {
				value = append(value, line...)
			}
			b.add(" ", name, "=")
			b.bytes = append(append(strconv.AppendInt(b.bytes, int64(len(value)), 10), ':'), value...)
		}
	}
	return b.text()
}

// forwardedPrefix returns what a request says was taken off the front of its path. It may be forged, as the
// host may, so both only ever widen a purge.
func forwardedPrefix(h http.Header) string {
	return strings.TrimSuffix(forwarded.First(h, "X-Forwarded-Prefix"), "/")
}
