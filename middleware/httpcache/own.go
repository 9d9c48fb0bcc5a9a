package httpcache

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/internal/instance"
)

// A refresh, and the run that follows a partial answer, run the handler after the client has had its
// response. By then a server such as fasthttp may have given the bytes behind the request's strings to
// another request, even if ServeHTTP has not returned. So those runs work on copies.

// copyDimensions returns a context with its own copies of the key's values. The engine does this for a refresh.
// A middleware around this one has copied those of its own key. A second copy would hide the handler's reads from it.
func (s *store) copyDimensions(ctx context.Context) context.Context {
	outer := instance.EnvOf(ctx).Running()
	for _, d := range slices.Concat(s.opts.Scope, s.opts.Vary) {
		if text, ok := d.Value(ctx); ok && !outer.KeyedBy(ambient.Unwrap(d)) {
			ctx = ambient.Pin(ctx, ambient.Unwrap(d), strings.Clone(text))
		}
	}
	return ctx
}

// copyRequest returns a copy of a GET or HEAD. Unlike [http.Request.Clone] it copies the bytes of strings.
func copyRequest(r *http.Request) *http.Request {
	own := r.WithContext(r.Context())
	own.Header, own.Form = nil, nil // so that Clone does not copy them in vain
	own = own.Clone(r.Context())
	u := own.URL
	cloneAll(&own.Method, &own.Proto, &own.Host, &own.RemoteAddr, &own.RequestURI,
		&u.Scheme, &u.Opaque, &u.Host, &u.Path, &u.RawPath, &u.RawQuery, &u.Fragment, &u.RawFragment)
	own.Header, own.Form = copyValues(r.Header), copyValues(r.Form)
	for segment := range strings.SplitSeq(r.Pattern, "/") {
		if name, ok := strings.CutPrefix(segment, "{"); ok {
			name = strings.TrimRight(name, ".}")
			if value := r.PathValue(name); value != "" {
				own.SetPathValue(name, strings.Clone(value))
			}
		}
	}
	return own
}

// cloneAll gives each text its own bytes, in one allocation.
func cloneAll(texts ...*string) {
	b := newScratch()
	for _, text := range texts {
		b.add(*text)
	}
	all := string(b.bytes)
	b.free()
	for _, text := range texts {
		*text, all = all[:len(*text)], all[len(*text):]
	}
}

func copyValues[M ~map[string][]string](m M) M {
	if m == nil {
		return nil
	}
	// The names and values go in one list, and their bytes in one string.
	texts := make([]string, 0, 2*len(m))
	b := newScratch()
	for name, values := range m {
		texts = append(append(texts, name), values...)
	}
	b.add(texts...)
	all := string(b.bytes)
	b.free()
	for i, text := range texts {
		texts[i], all = all[:len(text)], all[len(text):]
	}
	own := make(M, len(m))
	for len(texts) > 0 {
		name := texts[0]
		values := m[texts[0]]
		end := 1 + len(values)
		if values != nil { // nil stays nil, which tells a ReverseProxy to leave a header out
			values = texts[1:end:end]
		}
		own[name], texts = values, texts[end:]
	}
	return own
}
