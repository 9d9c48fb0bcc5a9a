package httpcache

import (
	"context"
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
// request without the value. The client chooses the value: give d an Allowed list, and set an
// Identity dimension from what authentication has verified.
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

// A binding records in a context that a binder has made text of a header, for a dimension.
type binding struct {
	header    string
	dimension *ambient.Dimension
	text      string
	outer     *binding
}

type bindingKey struct{}

// boundHeaders are the headers that binders have put in a key.
type boundHeaders struct {
	last  *binding
	inKey uint64 // a bit for each binding, from the last
}

// boundIn returns the headers that are in the key under ctx. A binder's is not if the key lacks its
// dimension, or if code has given that another value.
func (s *store) boundIn(ctx context.Context) (bound boundHeaders) {
	if s.outbound || len(s.dimensions) == 0 {
		return bound
	}
	bound.last, _ = ctx.Value(bindingKey{}).(*binding)
	for b, bit := bound.last, uint64(1); b != nil; b, bit = b.outer, bit<<1 {
		if d := b.dimension; slices.Contains(s.dimensions, d) && ambient.From(ctx).Lookup(ctx, d) == d.Settle(b.text) {
			bound.inKey |= bit
		}
	}
	return bound
}

func (h boundHeaders) has(name string) bool {
	for b, bits := h.last, h.inKey; bits != 0; b, bits = b.outer, bits>>1 {
		if bits&1 != 0 && b.header == name {
			return true
		}
	}
	return false
}

// bind returns middleware that sets d to what value gives, and adds vary, if any, to the response's Vary.
func bind(d *keyspace.Dimension, vary string, value func(*http.Request) string) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if h := w.Header(); vary != "" && !slices.Contains(h["Vary"], vary) {
				appendField(h, "Vary", vary)
			}
			if text := value(r); text != "" {
				ctx := d.With(r.Context(), text)
				if vary != "" {
					outer, _ := ctx.Value(bindingKey{}).(*binding)
					ctx = context.WithValue(ctx, bindingKey{}, &binding{vary, ambient.Unwrap(d), text, outer})
				}
				r = r.WithContext(ctx)
			}
			next.ServeHTTP(w, r)
		})
	}
}
