package httpcache

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/middleware/internal/fieldkey"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// An identity does not stand for the request's credentials. One that a binder set is only the client's claim, which
// the handler may check against them. And one user's tokens may grant different things, which the handler may read
// unseen. So they go in the key, unless the middleware is Public.

func (s *store) keysCredentials() bool { return s.trusted && !s.opts.Public && !s.outbound }

// credentialsSpelling returns a keyed digest of the request's credentials, or "" if the key needs none.
// A secret in the query is in the spelling already. It is part of the stored format.
func (q *lookup) credentialsSpelling() string {
	if q.caller.credential == "" || !q.keysCredentials() {
		return ""
	}
	b := newScratch()
	b.add("+")
	for _, name := range q.namesOf(make([]string, 0, 8), q.r.Header, fieldname.Credential) {
		b.bytes = fieldkey.AppendCredential(b.bytes, name, q.r.Header[name])
	}
	if q.r.TLS != nil && len(q.r.TLS.PeerCertificates) > 0 {
		b.add("\n")
		b.bytes = append(b.bytes, q.r.TLS.PeerCertificates[0].Raw...)
	}
	if len(b.bytes) == 1 {
		b.free()
		return ""
	}
	b.bytes = q.secrets.Append(b.bytes[:1], b.bytes[1:])
	return b.text()
}

// noteCredentials comes before a load. It points out credentials that keep apart the requests of one identity.
func (q *lookup) noteCredentials(l *load) {
	const remedy = "If the handler takes nothing from cookies or credentials, set Public, which keeps the Identity " +
		"in the key. Or list those that do not matter in IgnoreCookies or UnkeyedHeaders."
	switch {
	case q.caller.credential == "" || !q.keysCredentials():
	case q.identityIsClaimed():
		q.noteClaim()
	case q.churn.note(q.pageAndDimensions(), maphash.String(churnSeed, q.spelling)):
		const saw = "many different cookies or credentials for one page and Identity"
		l.Note(metrics.Note{Reason: metrics.Split, Saw: saw, Remedy: remedy})
		q.table.Warn(saw, remedy)
	}
}

func (q *lookup) noteClaim() {
	for _, name := range q.namesOf(nil, q.r.Header, fieldname.Credential) {
		if !q.isBound(name) || name == "Cookie" && len(q.r.Cookies()) > 1 {
			q.table.Warn("the header "+shorten(name)+" beside an identity that a binder has set",
				"set the identity in code, after authentication; or list cookies that do not matter in IgnoreCookies")
		}
	}
}

// pageAndDimensions returns a hash of the request's key, less its spelling.
func (q *lookup) pageAndDimensions() uint64 {
	hash := maphash.Comparable(churnSeed, q.id)
	for _, d := range q.dimensions {
		hash = 31*hash + q.caller.state.Lookup(q.r.Context(), d).Hash
	}
	return hash
}

// A page has churn if it is loaded under so many spellings within so long. No user has that many devices.
const (
	churnSpellings = 8
	churnWindow    = time.Minute
)

var churnSeed = maphash.MakeSeed()

// churn remembers the spellings under which some pages were loaded lately. Pages replace each other.
type churn struct {
	mu    sync.Mutex
	pages [128]churningPage
}

type churningPage struct {
	hash      uint64
	since     time.Time
	spellings []uint64
}

// note counts a load, and reports whether its page has churn.
func (c *churn) note(page, spelling uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &c.pages[page%uint64(len(c.pages))]
	if p.hash != page || time.Since(p.since) > churnWindow {
		*p = churningPage{hash: page, since: time.Now(), spellings: p.spellings[:0]}
	}
	if len(p.spellings) < churnSpellings && !slices.Contains(p.spellings, spelling) {
		p.spellings = append(p.spellings, spelling)
	}
	return len(p.spellings) == churnSpellings
}
