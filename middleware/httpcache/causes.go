package httpcache

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/lamina/lamina/internal/metrics"
)

// This file tells the status page why a request went to the origin. It decides nothing about a request.

// refusalNotes holds what to say of the refusals that are no guard's.
var refusalNotes = map[string]metrics.Note{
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

// note says why the answer is not stored, where no guard has.
func (a *attempt) note(refusal string) {
	note := refusalNotes[refusal]
	note.Reason = reasonFor(refusal)
	switch status := a.head.status; {
	case status >= http.StatusInternalServerError:
		note = metrics.Note{Reason: metrics.LoadFailed, Saw: "the status " + strconv.Itoa(status)}
	case refusal == badStatus, refusal == noFreshness && status != http.StatusOK:
		note.Saw = "the status " + strconv.Itoa(status)
	}
	if note.Saw != "" {
		a.load.Note(note)
	}
}

// noteSplit names the headers that have kept the request from the page's other entries, if any have.
func (q *lookup) noteSplit(l *load) {
	switch s := &q.search; {
	case s.splitBy != "":
		l.Note(metrics.Note{Reason: metrics.Split, Saw: "the header " + shorten(s.splitBy),
			Remedy: "If no response depends on it, add it to UnkeyedHeaders (the proxy's --unkeyed-header)."})
	case len(s.varies) > 0:
		l.Note(metrics.Note{Reason: metrics.Split, Saw: "Vary: " + strings.Join(s.varies, ", "),
			Remedy: "Vary by less, or reduce the header to a few values before the cache."})
	}
}

// note says why a request is passed on.
func (b bypass) note() metrics.Note {
	if b.detail == credentials {
		return metrics.Note{Reason: metrics.Credentials}
	}
	return metrics.Note{Reason: metrics.PassedOn, Saw: b.detail}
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
	var b strings.Builder
	depth := 0
	for segment := range strings.SplitSeq(strings.TrimPrefix(p.Path, "/"), "/") {
		if depth == routeSegments {
			b.WriteString("/…")
			break
		}
		isVersion := len(segment) == 2 && segment[0] == 'v'
		if !isVersion && (len(segment) > maxRouteWord || strings.Trim(segment, "abcdefghijklmnopqrstuvwxyz-_.") != "") {
			segment = "*"
		}
		b.WriteString("/")
		b.WriteString(segment)
		depth++
	}
	return b.String()
}
