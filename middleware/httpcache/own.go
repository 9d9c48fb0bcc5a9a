package httpcache

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/ambient"
)

// A refresh, and the run that follows a partial answer, run the handler after the client has had its
// response. By then a server such as fasthttp may have given the bytes behind the request's strings to
// another request, even if ServeHTTP has not returned. So those runs work on copies.

// copyDimensions returns a context with its own copies of the key's values. The engine does this for a refresh.
func (s *store) copyDimensions(ctx context.Context) context.Context {
	for _, d := range slices.Concat(s.opts.Scope, s.opts.Vary) {
		if text, ok := d.Value(ctx); ok {
			ctx = ambient.Pin(ctx, ambient.Unwrap(d), strings.Clone(text))
		}
	}
	return ctx
}

// copyRequest returns a copy of a GET or HEAD. Unlike [http.Request.Clone] it copies the bytes of strings.
func copyRequest(r *http.Request) *http.Request {
	own := r.Clone(r.Context())
	u := own.URL
	for _, text := range []*string{
		&own.Method, &own.Proto, &own.Host, &own.RemoteAddr, &own.RequestURI,
		&u.Scheme, &u.Opaque, &u.Host, &u.Path, &u.RawPath, &u.RawQuery, &u.Fragment, &u.RawFragment,
	} {
		*text = strings.Clone(*text)
	}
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

func copyValues[M ~map[string][]string](m M) M {
	if m == nil {
		return nil
	}
	own := make(M, len(m))
	for name, values := range m {
		copies := slices.Clone(values) // nil stays nil, which tells a ReverseProxy to leave a header out
		for i := range copies {
			copies[i] = strings.Clone(copies[i])
		}
		own[strings.Clone(name)] = copies
	}
	return own
}
