package httpcache

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/middleware/internal/fieldkey"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// The cache cannot see which headers a handler reads. So a header that is named like a credential
// counts as one, and this file says who may then share a response. Any other header that is not known
// to be harmless makes a variant, unless the response states its own lifetime: see keyed.go.

// A caller is what a request shows of who asks.
type caller struct {
	credential  string // the name of one of its cookies' or credentials' headers, or the like; "" if it has none
	notHeader   bool   // it has a credential that is no header, which no Vary can name
	secretInURL bool
	keyed       int  // how many of its headers may make a variant
	forwarded   bool // it has a forwarding header

	state *ambient.State // of its context, which says what binders have set
}

// The names of the credentials that are not headers.
const (
	clientCertificate = "a client certificate"
	secretParameter   = "a secret in the query"
)

// readCaller sets q.caller. It allocates nothing.
func (q *lookup) readCaller() {
	s := q.store
	r := q.r
	c := &q.caller
	c.state = ambient.From(r.Context())
	for name, lines := range r.Header {
		switch kind := s.kindOf(name); {
		case len(lines) == 0:
		case kind == fieldname.Credential:
			if c.credential == "" || name < c.credential { // so that the log always names the same one
				c.credential = name
			}
		case kind == fieldname.Forwarding:
			c.forwarded = true
		case q.makesVariant(name, kind):
			c.keyed++
		}
	}
	asked := requestedQuery(r)
	c.secretInURL = s.hasSecret(asked) || r.URL.RawQuery != asked && s.hasSecret(r.URL.RawQuery)
	switch {
	case r.TLS != nil && len(r.TLS.PeerCertificates) > 0:
		c.credential = clientCertificate
		c.notHeader = true
	case c.secretInURL:
		c.credential = secretParameter
		c.notHeader = true
	}
}

// kindOf returns the kind of a request header, as the options amend it.
func (s *store) kindOf(name string) fieldname.Kind {
	switch kind := fieldname.Classify(name); {
	case s.credentials.Has(name):
		return fieldname.Credential
	case kind == fieldname.Forwarding:
		return kind
	case kind == fieldname.Credential && !s.unkeyed.HasExactly(name), !s.unkeyed.Has(name):
		return kind
	}
	return fieldname.Harmless
}

// namesOf appends the names of h's headers of one kind, in order.
func (s *store) namesOf(names []string, h http.Header, kind fieldname.Kind) []string {
	for name, lines := range h {
		if len(lines) > 0 && s.kindOf(name) == kind {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// makesVariant reports whether a header of the request makes a variant of a response that states no lifetime.
func (q *lookup) makesVariant(name string, kind fieldname.Kind) bool {
	// An Identity vouches for no header: one user or token may serve many tenants.
	if kind != fieldname.Negotiation && (kind != fieldname.Unknown || q.opts.Public) {
		return false
	}
	lines := q.r.Header[name]
	if len(lines) != 1 {
		return len(lines) > 0
	}
	return (name != "Accept" || lines[0] != "*/*") && !q.isBound(name)
}

// hasSecret reports whether the part of a query that the handler sees has a parameter named like a credential.
func (s *store) hasSecret(query string) bool {
	for query != "" {
		var pair string
		pair, query, _ = strings.Cut(query, "&")
		if isSecret(pair) && s.keeps(pair) {
			return true
		}
	}
	return false
}

// isSecret reports whether a pair of a query holds a credential. Some servers split at semicolons too.
func isSecret(pair string) bool {
	for pair != "" {
		var part string
		part, pair, _ = strings.Cut(pair, ";")
		if fieldname.IsSecretParameter(parameterName(part)) {
			return true
		}
	}
	return false
}

func parameterName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return fieldkey.Unescape(name)
}

// An audience says which requests may share a response: it is not stored from, served to or shared
// with any other. Unless the response is open, its Vary must also name all their cookies and
// credentials. The values are part of the stored format.
type audience uint8

const (
	anonymous         audience = iota // those with no cookies or credentials
	withCredentials                   // and those with any but Authorization
	withAuthorization                 // and those with that too (RFC 9111, section 3.5)
)

// audienceOf returns who may have a response. If it states no lifetime, even a validator is no proof:
// the handler may give every user the same Last-Modified.
func (s *store) audienceOf(st *statement) audience {
	switch {
	case s.isOpen(st), st.forCaches() && st.mustRevalidate:
		return withAuthorization
	case st.forCaches():
		return withCredentials
	}
	return anonymous
}

// isOpen reports whether a response is declared to be the same whoever asks. max-age and
// must-revalidate do not say that, since people write them with one user's browser in mind.
func (s *store) isOpen(st *statement) bool {
	return s.trusted || st.forCaches() && (st.public || st.sMaxAge.set)
}

// barredFrom returns the name of a credential that keeps the request from res, or "".
func (q *lookup) barredFrom(res *response) string {
	return q.barredBy(res.Reuse.Audience, res.open, res.vary)
}

func (q *lookup) barredBy(to audience, open bool, vary []string) string {
	switch {
	case q.caller.credential == "" || open && to != anonymous:
		return ""
	case to == anonymous || q.caller.notHeader || len(vary) == 0:
		return q.caller.credential
	}
	for _, name := range q.namesOf(make([]string, 0, 8), q.r.Header, fieldname.Credential) {
		if !slices.Contains(vary, name) || name == "Authorization" && to != withAuthorization {
			return name
		}
	}
	return ""
}

// addedBelow returns the name of something that the next transport has put in a call, and that the key
// therefore lacks, or "". sent is the call as it left.
func (q *lookup) addedBelow(sent *http.Request) string {
	for sent != nil && sent.Response != nil { // the next transport has followed a redirect
		sent = sent.Response.Request
	}
	if sent == nil || sent.URL == nil || q.trusted {
		return ""
	}
	// Under the same Host header, another URL.Host is only another address of the site.
	if cmp.Or(sent.Host, sent.URL.Host) != cmp.Or(q.r.Host, q.r.URL.Host) {
		return "the host"
	}
	if sent.URL.User != nil || sent.URL.Path != q.r.URL.Path || !q.sameQuery(sent.URL.RawQuery, q.r.URL.RawQuery) {
		return "a part of the URL"
	}
	for name, lines := range sent.Header {
		if q.kindOf(name) != fieldname.Harmless && !slices.Equal(lines, q.r.Header.Values(name)) {
			return name
		}
	}
	return ""
}

// sameQuery reports whether two queries have the same parameters, of those that the key holds.
func (s *store) sameQuery(a, b string) bool {
	return a == b || normalQuery(s.filterQuery(a)) == normalQuery(s.filterQuery(b))
}
