package fieldkey

import (
	"net/url"
	"strings"

	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// This file says when a digest of credentials must be keyed. A plain one lets a reader of the backend test guesses,
// but without an IDKey a keyed one is of use to its own process only. Its answers are part of the stored format.

// minTokenBytes is the length from which a credential is taken to be random.
const minTokenBytes = 20

// Credentials sums up those that go into one digest. The zero value has none.
type Credentials struct{ found, password, token bool }

// AddField adds the values of a header, or of an entry of metadata, that is a credential.
func (c *Credentials) AddField(name string, values []string) {
	for _, value := range values {
		if !strings.EqualFold(name, "Cookie") {
			c.add(name, value)
			continue
		}
		for pair := range strings.SplitSeq(value, ";") {
			name, value, _ := strings.Cut(pair, "=")
			c.add(name, value)
		}
	}
}

// AddQuery adds the parameters that are named like credentials. Some servers split at semicolons too.
func (c *Credentials) AddQuery(query string) {
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		name = Unescape(name)
		if fieldname.IsSecretParameter(name) {
			c.add(name, Unescape(value))
		}
	}
}

// AddPassword adds one that is known to be a password.
func (c *Credentials) AddPassword() { c.add("password", "") }

func (c *Credentials) add(name, value string) {
	scheme, token, hasScheme := strings.Cut(strings.TrimSpace(value), " ")
	if !hasScheme {
		token = scheme
	}
	c.found = true
	c.token = c.token || len(token) >= minTokenBytes
	c.password = c.password || fieldname.IsPassword(name) ||
		hasScheme && (strings.EqualFold(scheme, "Basic") || strings.EqualFold(scheme, "Digest"))
}

// Unescape decodes a name or a value of a query. One that is malformed stays as it is.
func Unescape(text string) string {
	if decoded, err := url.QueryUnescape(text); err == nil {
		return decoded
	}
	return text
}

// Guessable reports whether a plain digest could give them away: one is a password, or all are short.
func (c *Credentials) Guessable() bool { return c.password || c.found && !c.token }

// NeedKey reports whether their digest is to be keyed. With an IDKey that costs nothing, so it always is.
func (c *Credentials) NeedKey(s instance.Secrets) bool { return c.found && s.HasIDKey || c.Guessable() }
