package httpcache

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/lamina/lamina/middleware/forwarded"
	"github.com/lamina/lamina/middleware/internal/fieldkey"
)

// maxURLBytes limits a cached URL's host, path and query together.
const maxURLBytes = 16 << 10

// A page is the id of a record: the URL that a client asked for, in the form that a purge names.
// Its fields' names and order are part of the stored format.
type page struct{ Scheme, Host, Path, Query string }

// locate returns the page of r. If the handler could tell r from the plain way to ask for that page
// (by the host's case, an unusual escape, an absolute or rewritten URL, a forwarding header), it also
// returns a spelling, which makes a variant: no entry is shared, and one purge covers them all.
func (s *store) locate(r *http.Request, c *caller) (p page, spelling string) {
	asked := requested(r)
	p = s.pageOf("http", r.Host, asked, c.secretInURL)
	if r.TLS != nil {
		p.Scheme = "https"
	}
	u := r.URL
	if r.Host != p.Host || u.Scheme != "" || u.Host != "" || u.Opaque != "" || u.Path != p.Path ||
		u.RawPath != "" || asked.RawPath != "" || u.ForceQuery || u.Path != asked.Path || u.RawQuery != asked.RawQuery {
		seen := *u
		seen.RawQuery = s.filterQuery(u.RawQuery)
		spelling = fmt.Sprintf("%q%q%q%q", r.Host, asked.RawPath, u.RawPath, seen.String())
	}
	if c.forwarded {
		spelling += s.forwardedSpelling(r.Header)
	}
	if c.secretInURL { // a forwarding header may repeat it
		query := s.filterQuery(asked.RawQuery)
		var credentials fieldkey.Credentials
		credentials.AddQuery(query)
		credentials.AddQuery(s.filterQuery(u.RawQuery))
		spelling = s.digestSpelling(fmt.Appendf(nil, "%q%q", query, spelling), credentials)
	}
	return p, spelling
}

// digestSpelling returns the spelling of a text that holds the credentials. It is part of the stored format.
func (s *store) digestSpelling(text []byte, credentials fieldkey.Credentials) string {
	if credentials.NeedKey(s.secrets) {
		return "-" + string(s.secrets.Append(nil, text))
	}
	return "-" + digest(text)
}

// requestedQuery returns the query as the client sent it.
func requestedQuery(r *http.Request) string {
	_, query, _ := strings.Cut(r.RequestURI, "?")
	return query
}

// requested returns the URL as the client sent it, before the likes of [http.StripPrefix].
func requested(r *http.Request) *url.URL {
	target, query, _ := strings.Cut(r.RequestURI, "?")
	if target == r.URL.Path && query == r.URL.RawQuery && !strings.Contains(target, "%") {
		return r.URL
	}
	u, err := url.ParseRequestURI(r.RequestURI)
	if err != nil { // the request did not come from a server
		return r.URL
	}
	return u
}

// pageOf returns the page of a URL. A credential in the query is no part of it, as one in a header is not.
func (s *store) pageOf(scheme, host string, u *url.URL, dropSecrets bool) page {
	query := s.filterQuery(u.RawQuery)
	if dropSecrets {
		query = strings.Join(slices.DeleteFunc(strings.Split(query, "&"), isSecret), "&")
	}
	return page{scheme, canonicalHost(host), cmp.Or(u.Path, "/"), query}
}

// appendPurged adds what a purge of u drops: its page as it is spelled, and its normal page, which the
// entries of other spellings depend on. It takes both schemes, because behind a load balancer that ends
// TLS the scheme that users know is not the one in the key.
func (s *store) appendPurged(pages []page, host string, u *url.URL) []page {
	dropSecrets := !s.outbound || s.hasGuessableSecret(u)
	for _, scheme := range []string{"http", "https"} {
		spelled := s.pageOf(scheme, host, u, dropSecrets)
		forms := []page{spelled, spelled.normal()}
		if s.outbound {
			forms = []page{spelled.outboundID()}
		}
		for _, p := range forms {
			if !slices.Contains(pages, p) {
				pages = append(pages, p)
			}
		}
	}
	return pages
}

// normal returns the one page that stands for all the ways to write p's URL: with a final dot or
// Unicode in the host, with dot segments or doubled slashes, with other escapes, or with its parameters
// in another order. It is for purges only, where taking two URLs for one is safe.
func (p page) normal() page {
	if host, err := httpguts.PunycodeHostPort(p.Host); err == nil {
		p.Host = strings.Replace(strings.TrimSuffix(host, "."), ".:", ":", 1)
	}
	if clean := path.Clean(p.Path); strings.HasSuffix(p.Path, "/") && clean != "/" {
		p.Path = clean + "/"
	} else {
		p.Path = clean
	}
	p.Query = normalQuery(p.Query)
	return p
}

func normalQuery(query string) string {
	pairs := strings.FieldsFunc(query, func(c rune) bool { return c == '&' })
	for i, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		pairs[i] = strings.TrimSuffix(reescape(name)+"="+reescape(value), "=")
	}
	slices.Sort(pairs)
	return strings.Join(pairs, "&")
}

func reescape(text string) string {
	if decoded, err := url.QueryUnescape(text); err == nil {
		text = decoded
	}
	return url.QueryEscape(text)
}

// aliases returns the other pages whose purge must drop the entries of p, when r asks for it: its
// normal page, and that of the URL which the client gave to a load balancer.
func aliases(p page, r *http.Request) (others []page) {
	public := p
	public.Host = canonicalHost(cmp.Or(forwarded.Host(r.Header), p.Host))
	public.Path = forwardedPrefix(r.Header) + p.Path
	for _, other := range slices.Compact([]page{p, public}) {
		other = other.normal()
		if other != p && !slices.Contains(others, other) {
			others = append(others, other)
		}
	}
	return others
}

func canonicalHost(host string) string {
	return strings.ToLower(strings.TrimSuffix(strings.TrimSuffix(host, ":80"), ":443"))
}

// filterQuery applies KeepQuery and DropQuery. What stays keeps its order and its bytes.
func (s *store) filterQuery(query string) string {
	if query == "" || len(s.opts.KeepQuery)+len(s.opts.DropQuery) == 0 {
		return query
	}
	pairs := slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool { return !s.keeps(pair) })
	return strings.Join(pairs, "&")
}

// keeps reports whether KeepQuery and DropQuery leave a pair of a query in it.
func (s *store) keeps(pair string) bool {
	name := parameterName(pair)
	return (len(s.opts.KeepQuery) == 0 || matchesAny(s.opts.KeepQuery, name)) && !matchesAny(s.opts.DropQuery, name)
}

// hideQuery takes out of r, which is the caller's own copy, the parameters that the key lacks.
func (s *store) hideQuery(r *http.Request) {
	if query := s.filterQuery(r.URL.RawQuery); query != r.URL.RawQuery {
		r.URL.RawQuery = query
		r.Form = nil
	}
	target, sent, _ := strings.Cut(r.RequestURI, "?")
	if query := s.filterQuery(sent); query != sent {
		r.RequestURI = target
		if query != "" {
			r.RequestURI += "?" + query
		}
	}
}

// withoutIgnoredCookies applies IgnoreCookies. It returns r itself, or a copy: what stays keeps its bytes.
func (s *store) withoutIgnoredCookies(r *http.Request) *http.Request {
	if len(s.opts.IgnoreCookies) == 0 || len(r.Header["Cookie"]) == 0 {
		return r
	}
	var lines []string
	for _, line := range r.Header["Cookie"] {
		kept := slices.DeleteFunc(strings.Split(line, ";"), func(pair string) bool {
			name, _, _ := strings.Cut(pair, "=")
			return trim(pair) == "" || matchesAny(s.opts.IgnoreCookies, trim(name))
		})
		if len(kept) > 0 {
			lines = append(lines, trim(strings.Join(kept, ";")))
		}
	}
	if slices.Equal(lines, r.Header["Cookie"]) {
		return r
	}
	r = r.WithContext(r.Context())
	r.Header = maps.Clone(r.Header)
	r.Header["Cookie"] = lines
	if lines == nil {
		delete(r.Header, "Cookie")
	}
	return r
}
