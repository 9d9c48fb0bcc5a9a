package httpcache

import "github.com/lamina/lamina/middleware/internal/fieldname"

// An identity that a binder took from the request is only the client's claim, and the handler may check it against
// the request's credentials. So it does not stand for those, as one that code has set does, and they go in the key.

// onlyClaimsIdentity reports whether the request would share a response by an identity that its client chose.
func (q *lookup) onlyClaimsIdentity() bool {
	return q.trusted && !q.opts.Public && q.identityIsClaimed()
}

// credentialsSpelling returns a digest of the credentials of a request that only claims an identity, or else "".
// The digest is keyed, since a reader of the backend could otherwise test guesses at a password.
// A secret in the query is in the spelling already. It is part of the stored format.
func (q *lookup) credentialsSpelling() string {
	if q.caller.credential == "" || !q.onlyClaimsIdentity() {
		return ""
	}
	b := newScratch()
	b.add("+")
	for _, name := range q.namesOf(make([]string, 0, 8), q.r.Header, fieldname.Credential) {
		for _, line := range q.r.Header[name] {
			b.add(name, ":", line, "\n")
		}
	}
	if q.r.TLS != nil && len(q.r.TLS.PeerCertificates) > 0 {
		b.add("\n")
		b.bytes = append(b.bytes, q.r.TLS.PeerCertificates[0].Raw...)
	}
	b.bytes = q.secrets.Append(b.bytes[:1], b.bytes[1:])
	return b.text()
}

// noteClaim logs, once, a credential that may keep apart the requests of one claimed identity.
func (q *lookup) noteClaim() {
	if q.caller.credential == "" || !q.onlyClaimsIdentity() {
		return
	}
	for _, name := range q.namesOf(nil, q.r.Header, fieldname.Credential) {
		if !q.isBound(name) || name == "Cookie" && len(q.r.Cookies()) > 1 {
			q.table.Warn("the header "+shorten(name)+" beside an identity that a binder has set",
				"set the identity in code, after authentication; or list cookies that do not matter in IgnoreCookies")
		}
	}
}
