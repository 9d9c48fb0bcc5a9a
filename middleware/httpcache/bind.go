package httpcache

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/text/language"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/keyspace"
)

// BindHeader returns middleware that sets d from a request header, and names that in the response's Vary.
//
// Like every binder it goes outside [Middleware.Handler], and leaves the context as it is for a
// request without the value. The client chooses the value, so it never replaces one that code has set
// for a dimension with no default, such as a tenant that authentication has verified. And an identity
// that a binder sets is only a claim: without Public, requests share a response only if their cookies
// and credentials are equal too.
func BindHeader(d *keyspace.Dimension, name string) func(http.Handler) http.Handler {
	name = http.CanonicalHeaderKey(strings.TrimSpace(name))
	if name == "Host" {
		return bind(d, "", func(r *http.Request) string { return r.Host })
	}
	return bind(d, name, func(r *http.Request) string { return r.Header.Get(name) })
}

// BindCookie returns middleware that sets d from a cookie, and names Cookie in the response's Vary.
// The request still has cookies, so [Options.TTL] needs Public or an Identity dimension.
func BindCookie(d *keyspace.Dimension, name string) func(http.Handler) http.Handler {
	return bind(d, "Cookie", func(r *http.Request) string {
		cookie, err := r.Cookie(name)
		if err != nil {
			return ""
		}
		return cookie.Value
	})
}

// BindQuery returns middleware that sets d from the first value of a query parameter.
func BindQuery(d *keyspace.Dimension, name string) func(http.Handler) http.Handler {
	return bind(d, "", func(r *http.Request) string { return r.URL.Query().Get(name) })
}

// BindPathValue returns middleware that sets d from a wildcard of the route, as
// [http.Request.PathValue] gives it. It goes inside the router.
func BindPathValue(d *keyspace.Dimension, name string) func(http.Handler) http.Handler {
	return bind(d, "", func(r *http.Request) string { return r.PathValue(name) })
}

// maxAcceptLanguage is how many bytes of Accept-Language are read.
const maxAcceptLanguage = 1024

// BindLanguage returns middleware that sets d to the supported language that best matches
// Accept-Language, in the form of [language.Tag.String], and names that header in the response's
// Vary. A request that matches none gets the first.
func BindLanguage(d *keyspace.Dimension, supported ...language.Tag) func(http.Handler) http.Handler {
	matcher := language.NewMatcher(slices.Clone(supported))
	values := make([]string, max(len(supported), 1))
	for i, tag := range supported {
		values[i] = tag.String()
	}
	return bind(d, "Accept-Language", func(r *http.Request) string {
		accept := strings.Join(r.Header["Accept-Language"], ",")
		accept = accept[:min(len(accept), maxAcceptLanguage)]
		wanted, _, err := language.ParseAcceptLanguage(accept)
		if err != nil { // one malformed member does not spoil the others
			valid := slices.DeleteFunc(strings.Split(accept, ","), func(member string) bool {
				_, _, err := language.ParseAcceptLanguage(member)
				return err != nil
			})
			wanted, _, _ = language.ParseAcceptLanguage(strings.Join(valid, ","))
		}
		if _, i, confidence := matcher.Match(wanted...); confidence != language.No {
			return values[i]
		}
		return values[0]
	})
}

// isBound reports whether a binder has put a header in the key. It has not if the key lacks its
// dimension, or if code has given that its value.
func (q *lookup) isBound(header string) bool {
	return !q.outbound && slices.ContainsFunc(q.dimensions, func(d *ambient.Dimension) bool {
		return q.caller.state.BoundFrom(d) == header
	})
}

// identityIsClaimed reports whether the key has no identity, or any that the client chose. One that code has set
// beside it may be as wide as a role.
func (q *lookup) identityIsClaimed() bool {
	return !ambient.HasIdentity(q.dimensions) || slices.ContainsFunc(q.dimensions, func(d *ambient.Dimension) bool {
		return d.Identity && q.caller.state.BoundFrom(d) != ""
	})
}

// bind returns middleware that sets d to what value gives, and adds vary, if any, to the response's Vary.
func bind(d *keyspace.Dimension, vary string, value func(*http.Request) string) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if h := w.Header(); vary != "" && !slices.Contains(h["Vary"], vary) {
				appendField(h, "Vary", vary)
			}
			if text := value(r); text != "" {
				r = r.WithContext(ambient.Bind(r.Context(), ambient.Unwrap(d), text, cmp.Or(vary, "the URL")))
			}
			next.ServeHTTP(w, r)
		})
	}
}
