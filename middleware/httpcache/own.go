package httpcache

import (
	"net/http"
	"slices"
	"strings"
)

// copyRequest returns a copy of a GET or HEAD for a refresh, which may outlive it. Unlike
// [http.Request.Clone] it copies the bytes of strings, which a server such as fasthttp reuses.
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
