// Package fieldname judges a request's headers, metadata and query parameters by their names alone.
// A cache cannot see which of them a handler reads, so the name is all that it has to go by.
//
// Letter case does not matter, and an underscore counts as a hyphen, as it does to CGI, WSGI and Rack
// servers. Nothing here allocates for a name of up to 64 bytes.
package fieldname

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A Kind says what a header means for sharing a response.
type Kind uint8

// The kinds.
const (
	Unknown     Kind = iota // a response may depend on it
	Harmless                // it is about the connection, the client's software or tracing
	Credential              // it is named like something that says who asks
	Negotiation             // Accept or Accept-Language
	Forwarding              // a load balancer's account of the URL that its client asked for
)

// room is the size of the buffers that names are folded in.
const room = 64

// fold appends name in lower case, with hyphens for underscores.
func fold(dst []byte, name string) []byte {
	for _, c := range []byte(name) {
		switch {
		case 'A' <= c && c <= 'Z':
			c += 'a' - 'A'
		case c == '_':
			c = '-'
		}
		dst = append(dst, c)
	}
	return dst
}

// Classify returns the kind of an HTTP header or a key of gRPC metadata.
func Classify(name string) Kind {
	folded := fold(make([]byte, 0, room), name)
	if kind, ok := known[string(folded)]; ok {
		return kind
	}
	if hasPrefix(folded, harmlessPrefixes) {
		return Harmless
	}
	for rest := folded; len(rest) > 0; {
		var word []byte
		word, rest, _ = bytes.Cut(rest, []byte("-"))
		if isOneOf(word, credentialWords) || hasSuffix(word, secretEndings) {
			return Credential
		}
	}
	return Unknown
}

// IsSecretParameter reports whether a query parameter is named like a credential. It is narrower than
// Classify: in a URL, "user" or "key" names what is asked for, and "page_token" where to go on.
func IsSecretParameter(name string) bool {
	isSeparator := func(c byte) bool { return c == '-' || c == '.' || c == '[' || c == ']' } // as in auth[token]
	folded := slices.DeleteFunc(fold(make([]byte, 0, room), name), isSeparator)
	return isOneOf(folded, secretParameters) ||
		hasSuffix(folded, secretEndings) && !hasSuffix(folded, cursorEndings)
}

// IsPassword reports whether a header, a cookie or a parameter is named like a secret that a person chooses.
func IsPassword(name string) bool {
	folded := fold(make([]byte, 0, room), name)
	return bytes.Contains(folded, []byte("pass")) || bytes.Contains(folded, []byte("pwd"))
}

func isOneOf(name []byte, names []string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return string(name) == other })
}

func hasPrefix(name []byte, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(p string) bool { return len(name) >= len(p) && string(name[:len(p)]) == p })
}

func hasSuffix(name []byte, suffixes []string) bool {
	return slices.ContainsFunc(suffixes, func(s string) bool {
		return len(name) >= len(s) && string(name[len(name)-len(s):]) == s
	})
}

// A List holds names that a user has given. The zero value is empty.
type List struct{ names, prefixes []string }

// NewList reads names as people type them. One that ends in * is a prefix.
func NewList(patterns []string) (List, error) {
	var l List
	for i, pattern := range patterns {
		name, isPrefix := strings.CutSuffix(strings.TrimSpace(pattern), "*")
		if !httpguts.ValidHeaderFieldName(name) || strings.Contains(name, "*") {
			// It is not quoted, since it may be a whole line with a secret in it.
			return List{}, fmt.Errorf(`item %d is not a header name, or a prefix and a final *, as in "X-Trace-*"`, i)
		}
		if isPrefix {
			l.prefixes = append(l.prefixes, string(fold(nil, name)))
		} else {
			l.names = append(l.names, string(fold(nil, name)))
		}
	}
	return l, nil
}

// Has reports whether the list covers name.
func (l *List) Has(name string) bool {
	if len(l.names)+len(l.prefixes) == 0 {
		return false
	}
	folded := fold(make([]byte, 0, room), name)
	return isOneOf(folded, l.names) || hasPrefix(folded, l.prefixes)
}

// HasExactly reports whether the list holds name itself. Only that should excuse a credential.
func (l *List) HasExactly(name string) bool {
	return isOneOf(fold(make([]byte, 0, room), name), l.names)
}

// String returns the same text for all lists that differ only in order and spelling.
func (l *List) String() string {
	all := slices.Clone(l.names)
	for _, prefix := range l.prefixes {
		all = append(all, prefix+"*")
	}
	slices.Sort(all)
	return strings.Join(slices.Compact(all), ",")
}
