package httpcache

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/keyspace"
)

// This file lets the status page explain and purge a response by its URL.

const (
	urlInput     = "url"
	headersInput = "headers"

	maxExplainedVariants = 128
)

func (s *store) naming() inspect.Naming[page, *response] {
	// A Transport's URLs and headers may hold an API's secrets.
	headers := inspect.Input{
		Name: headersInput, Form: "forwarding headers, one on each line",
		Optional: true, Multiline: true, Secret: s.outbound,
	}
	if s.outbound {
		headers.Form = "credentials and cookies, one header on each line"
	}
	return inspect.Naming[page, *response]{
		Inputs: []inspect.Input{{Name: urlInput, Form: "an absolute URL", Secret: s.outbound, Digested: s.outbound}, headers},
		Own:    []*keyspace.Dimension{s.variant},
		Places: s.places,
		Show:   show,
		Text:   s.text,
		Route:  s.route,
		Invalidate: func(ctx context.Context, answers inspect.Answers) error {
			u, ok := parseAbsolute(answers(urlInput))
			if !ok {
				return errNotAbsolute
			}
			return s.table.Invalidate(ctx, s.appendPurged(nil, u.Host, u)...)
		},
	}
}

// text returns a page's URL, which lacks any credential of its query. A Transport has only a digest of its own.
func (s *store) text(p page) string {
	if s.outbound {
		return ""
	}
	return (&url.URL{Scheme: p.Scheme, Host: p.Host, Path: p.Path, RawQuery: p.Query}).String()
}

var errNotAbsolute = errors.New("the url is not an absolute URL, such as https://example.com/items")

// places returns the entries that a request with the URL and the headers may have.
func (s *store) places(answers inspect.Answers) (places []inspect.Place[page], err error) {
	u, ok := parseAbsolute(answers(urlInput))
	if !ok {
		return nil, errNotAbsolute
	}
	header, err := parseHeaderLines(answers(headersInput))
	if err != nil {
		return nil, err
	}
	add := func(label string, id page, spelling string) {
		for slot := range min(s.opts.MaxVariants, maxExplainedVariants) {
			place := inspect.Place[page]{Label: label, ID: id, Own: []string{(&search{slot: slot}).variant(spelling)}}
			if slot > 0 {
				place.Label = strings.TrimPrefix(fmt.Sprintf("%s, variant %d", label, slot), ", ")
			}
			places = append(places, place)
		}
	}
	if s.outbound {
		id, spelling := s.locateOutbound(s.withoutIgnoredCookies(&http.Request{URL: u, Header: header}))
		add("", id, spelling)
		return places, nil
	}

	// The request as a server would have it from a browser.
	r := &http.Request{Host: canonicalHost(u.Host), RequestURI: u.RequestURI(), Header: header}
	r.URL, err = url.ParseRequestURI(r.RequestURI)
	if err != nil {
		return nil, errNotAbsolute
	}
	if u.Scheme == "https" {
		r.TLS = new(tls.ConnectionState)
	}
	c := &caller{forwarded: true, secretInURL: s.hasSecret(u.RawQuery)}
	id, spelling := s.locate(r, c)
	add("", id, spelling)
	absolute := r.Clone(context.Background())
	absolute.URL.Scheme = u.Scheme
	absolute.URL.Host = r.Host
	id, spelling = s.locate(absolute, c)
	add("for requests whose target is an absolute URL", id, spelling)
	if len(header) == 0 {
		header.Set("X-Forwarded-Proto", u.Scheme) // what most load balancers send
	} else if r.TLS == nil {
		return places, nil
	}
	r.TLS = nil
	id, spelling = s.locate(r, c)
	add("behind a load balancer", id, spelling)
	return places, nil
}

// parseHeaderLines reads lines such as "X-Forwarded-Port: 443". Its error quotes none of them.
func parseHeaderLines(text string) (http.Header, error) {
	header := make(http.Header)
	for i, line := range strings.Split(text, "\n") {
		name, value, ok := strings.Cut(line, ":")
		name = strings.TrimSpace(name)
		if ok && httpguts.ValidHeaderFieldName(name) {
			header.Add(name, strings.TrimSpace(value))
		} else if ok || name != "" {
			return nil, fmt.Errorf("line %d of the headers is not a name, a colon and a value", i+1)
		}
	}
	return header, nil
}

// show writes a response for a person.
func show(res *response) string {
	var b strings.Builder
	fmt.Fprintln(&b, res.Status, http.StatusText(res.Status))
	for _, f := range res.Header {
		for _, value := range f.Values {
			fmt.Fprintf(&b, "%s: %s\n", f.Name, value)
		}
	}
	if res.coding != "" || !utf8.Valid(res.Body) {
		fmt.Fprintf(&b, "\n(%d bytes that are not text)", len(res.Body))
	} else {
		fmt.Fprintf(&b, "\n%s", res.Body)
	}
	return b.String()
}
