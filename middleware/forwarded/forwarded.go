// Package forwarded is not for users: it reads what load balancers say of a request, for the HTTP middleware
// and the proxy.
// It is part of lamina's inside, and may change in any release.
//
// It cannot know who sent a header.
package forwarded

import (
	"cmp"
	"net/http"
	"strings"
)

// First returns the first member of a list header, which the balancer nearest to the client wrote, or "".
func First(h http.Header, name string) string {
	for member := range strings.SplitSeq(strings.Join(h[name], ","), ",") {
		if member := strings.TrimSpace(member); member != "" {
			return member
		}
	}
	return ""
}

// Host returns the host that the client asked for, or "".
func Host(h http.Header) string { return cmp.Or(First(h, "X-Forwarded-Host"), Parameter(h, "host")) }

// Parameter returns a value from the first element of Forwarded (RFC 7239), or "". want is in lower case.
func Parameter(h http.Header, want string) string {
	for pair := range strings.SplitSeq(First(h, "Forwarded"), ";") {
		if name, value := cut(pair); name == want {
			return strings.Trim(value, `"`)
		}
	}
	return ""
}

// AppendWithoutAddresses appends a line of Forwarded without the values of for and by, which differ from client
// to client, or nothing if it holds nothing else. A value that could hide another parameter from a careless parser
// stays. Keys hold the result, so it is part of the stored format.
func AppendWithoutAddresses(dst []byte, line string) []byte {
	start := len(dst)
	hasMore := false
	for {
		end := strings.IndexAny(line, ",;")
		if end < 0 {
			end = len(line)
		}
		name, value := cut(line[:end])
		plain := strings.Count(value, `"`)%2 == 0 && !strings.ContainsAny(value, `=\`)
		if plain && (name == "for" || name == "by") {
			dst = append(dst, name...)
		} else {
			dst = append(dst, line[:end]...)
			hasMore = true
		}
		if end == len(line) {
			break
		}
		dst = append(dst, line[end])
		line = line[end+1:]
	}
	if !hasMore {
		return dst[:start]
	}
	return dst
}

func cut(pair string) (name, value string) {
	name, value, _ = strings.Cut(strings.Trim(pair, " \t"), "=")
	return strings.ToLower(name), value
}
