package httpcache

import (
	"cmp"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// maxURLBytes limits a cached URL's host, path and query together.
const maxURLBytes = 16 << 10

// A page is the id of a record: the URL that a client asked for, in the form that a purge names.
// Its fields' names and order are part of the stored format.
type page struct{ Scheme, Host, Path, Query string }

// locate returns the page of r. If the handler could tell r from the plain way to ask for that page
// (by the host's case, an unusual escape, an absolute or rewritten URL), it also returns a
// spelling, which makes a variant: no entry is shared, and one purge covers them all.
func (m *Middleware) locate(r *http.Request) (p page, spelling string) {
	asked := requested(r)
	p = m.pageOf("http", r.Host, asked)
	if r.TLS != nil {
		p.Scheme = "https"
	}
	u := r.URL
	if r.Host != p.Host || u.Scheme != "" || u.Host != "" || u.Opaque != "" || u.Path != p.Path ||
		u.RawPath != "" || asked.RawPath != "" || u.ForceQuery || u.Path != asked.Path || u.RawQuery != asked.RawQuery {
		seen := *u
		seen.RawQuery = m.filterQuery(u.RawQuery)
		spelling = fmt.Sprintf("%q%q%q%q", r.Host, asked.RawPath, u.RawPath, seen.String())
	}
	return p, spelling
}

// requested returns the URL as the client sent it, before the likes of [http.StripPrefix].
func requested(r *http.Request) *url.URL {
	path, query, _ := strings.Cut(r.RequestURI, "?")
	if path == r.URL.Path && query == r.URL.RawQuery && !strings.Contains(path, "%") {
		return r.URL
	}
	u, err := url.ParseRequestURI(r.RequestURI)
	if err != nil { // the request did not come from a server
		return r.URL
	}
	return u
}

func (m *Middleware) pageOf(scheme, host string, u *url.URL) page {
	return page{scheme, canonicalHost(host), cmp.Or(u.Path, "/"), m.filterQuery(u.RawQuery)}
}

// appendPages adds what a purge of u drops. It takes both schemes, because behind a load balancer
// that ends TLS the scheme that users know is not the one in the key.
func (m *Middleware) appendPages(pages []page, host string, u *url.URL) []page {
	if p := m.pageOf("http", host, u); !slices.Contains(pages, p) {
		return append(pages, p, m.pageOf("https", host, u))
	}
	return pages
}

func canonicalHost(host string) string {
	return strings.ToLower(strings.TrimSuffix(strings.TrimSuffix(host, ":80"), ":443"))
}

// filterQuery applies KeepQuery and DropQuery. What stays keeps its order and its bytes.
func (m *Middleware) filterQuery(query string) string {
	keep, drop := m.opts.KeepQuery, m.opts.DropQuery
	if query == "" || len(keep)+len(drop) == 0 {
		return query
	}
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		if decoded, err := url.QueryUnescape(name); err == nil {
			name = decoded
		}
		return len(keep) > 0 && !matchesAny(keep, name) || matchesAny(drop, name)
	}), "&")
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		prefix, wild := strings.CutSuffix(pattern, "*")
		return name == pattern || wild && strings.HasPrefix(name, prefix)
	})
}

// hideQuery takes out of r, which is the caller's own copy, the parameters that the key lacks.
func (m *Middleware) hideQuery(r *http.Request) {
	if query := m.filterQuery(r.URL.RawQuery); query != r.URL.RawQuery {
		r.URL.RawQuery, r.Form = query, nil
	}
	target, sent, _ := strings.Cut(r.RequestURI, "?")
	if query := m.filterQuery(sent); query != sent {
		if r.RequestURI = target; query != "" {
			r.RequestURI += "?" + query
		}
	}
}
