package httpcache

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"unique"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// This file says why a request went to the origin, in the log and on the status page. It decides nothing.

// refusalNotes holds what to say of refusals. Their Reason is NoStore, unless they have another.
var refusalNotes = map[string]metrics.Note{
	tooLarge:       {Reason: metrics.TooLarge},
	overBudget:     {Reason: metrics.OverBudget},
	credentials:    {Reason: metrics.Credentials},
	innerTransport: {Reason: metrics.InnerTransport},

	"no-store": {Saw: "Cache-Control: no-store", Remedy: "If it may be shared, send max-age in its place."},
	"private":  {Saw: "Cache-Control: private", Remedy: "If it may be shared, send public in its place."},
	"set-cookie": {Saw: "Set-Cookie",
		Remedy: `Set the cookie elsewhere, or send Cache-Control: no-cache="Set-Cookie" to store the rest.`},
	"vary":      {Saw: "Vary: *", Remedy: "Name the headers that it depends on."},
	"expired":   {Saw: "a lifetime that has already ended", Remedy: "Send a longer max-age, or a validator."},
	"trailers":  {Saw: "trailers", Remedy: "Send them as headers."},
	stream:      {Saw: "a stream", Remedy: "Route it around the cache."},
	noFreshness: {Saw: "no lifetime", Remedy: "Send max-age, or set TTL."},
}

// note says why the answer is not stored, and returns the reason to count.
func (a *attempt) note(refusal string) metrics.Reason {
	note := refusalNotes[refusal]
	reason := cmp.Or(note.Reason, metrics.NoStore)
	note.Reason = reason
	status := a.head.status
	if status >= http.StatusInternalServerError {
		note = metrics.Note{Reason: metrics.LoadFailed}
	}
	if note.Reason == metrics.LoadFailed || refusal == badStatus || refusal == noFreshness && status != http.StatusOK {
		note.Saw = "the status " + strconv.Itoa(status)
	}
	if note.Saw != "" {
		a.load.Note(note)
	}
	return reason
}

// noteSplit names the headers that have kept the request from the page's other entries, if any have.
// Those that browsers send as a matter of course are logged only once the variants replace each other.
func (q *lookup) noteSplit(l *load) {
	const remedy = "The header splits a URL's responses into variants. If none depends on it, " +
		"add it to UnkeyedHeaders (the proxy's --unkeyed-header). If they do, bind it to a dimension."
	s := &q.search
	switch {
	case s.splitBy != "":
		saw := "the header " + shorten(s.splitBy)
		l.Note(metrics.Note{Reason: metrics.Split, Saw: saw, Remedy: remedy})
		if s.last() || s.splitBy != "Origin" && q.kindOf(s.splitBy) != fieldname.Negotiation {
			q.table.Warn(saw, remedy)
		}
	case len(s.varies) > 0:
		l.Note(metrics.Note{Reason: metrics.Split, Saw: "Vary: " + strings.Join(s.varies, ", "),
			Remedy: "Vary by less, or reduce the header to a few values before the cache."})
	}
}

// shorten cuts a name that a client has chosen to a length that suits a log. The result shares no memory
// with the request.
func shorten(name string) string { return unique.Make(name[:min(len(name), 64)]).Value() }

// noteOf says why a request is passed on.
func (s *store) noteOf(b bypass) metrics.Note {
	switch {
	case b.barredBy == "":
		return metrics.Note{Reason: metrics.PassedOn, Saw: b.detail}
	case s.outbound && !s.trusted:
		return metrics.Note{Reason: metrics.CallCredentials}
	}
	return metrics.Note{Reason: metrics.Credentials}
}

const (
	routeSegments = 4
	maxRouteWord  = 20
)

// route returns the group that a page is counted in: its path, with "*" for each segment that may be an
// id or a secret. A Transport's pages are grouped by their host.
func (s *store) route(p page) string {
	if s.outbound {
		return shorten(p.Host)
	}
	segments := strings.SplitN(strings.TrimPrefix(p.Path, "/"), "/", routeSegments+1)
	for i, segment := range segments {
		isVersion := len(segment) == 2 && segment[0] == 'v'
		isWord := len(segment) <= maxRouteWord && strings.Trim(segment, "abcdefghijklmnopqrstuvwxyz-_.") == ""
		if i == routeSegments {
			segments[i] = "…"
		} else if !isVersion && !isWord {
			segments[i] = "*"
		}
	}
	return "/" + strings.Join(segments, "/")
}
