package httpcache

import (
	"bytes"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// cacheStatus returns the Cache-Status of a request that went to the handler (RFC 9211).
func cacheStatus(forward, detail string) string {
	if detail != "" {
		detail = "; detail=" + detail
	}
	return "lamina; fwd=" + forward + detail
}

// hitStatus returns the Cache-Status of a response from a tier. A stale one has a negative ttl.
func hitStatus(ttl time.Duration) string {
	if ttl < 0 {
		ttl -= time.Second - 1
	}
	return string(strconv.AppendInt(append(make([]byte, 0, 40), "lamina; hit; ttl="...), int64(ttl/time.Second), 10))
}

func appendField(h http.Header, name string, values ...string) {
	h[name] = append(slices.Clip(h[name]), values...)
}

// mergeField puts a field of the handler's beside what outer middleware has set.
// It adds to the lists that several layers write, and replaces any other field.
func mergeField(h http.Header, name string, values []string) {
	switch name {
	case "Vary", "Set-Cookie", "Link", "Server-Timing", "Via", "Cache-Status", "Trailer", "Content-Security-Policy":
		if len(h[name]) > 0 {
			appendField(h, name, values...)
			return
		}
	}
	h[name] = values
}

// send answers r from res. It adds no ETag or Content-Type to the response of a Transport's upstream.
func (s *store) send(w http.ResponseWriter, r *http.Request, res *response, status string) {
	h := w.Header()
	// A wrapper that has announced an encoding will change the bytes, and so their length and ranges.
	recoded := len(h["Content-Encoding"]) > 0

	// Every value is copied, into one allocation, because outer middleware may edit them in place.
	values := make([]string, 0, res.values+5)
	own := func(v ...string) []string {
		values = append(values, v...)
		return values[len(values)-len(v) : len(values) : len(values)]
	}
	for _, f := range res.Header {
		mergeField(h, f.Name, own(f.Values...))
	}
	mergeField(h, "Cache-Status", own(status))
	h["Age"] = own(strconv.FormatInt(int64(min(res.age()/time.Second, maxSeconds)), 10))
	if res.MadeETag != "" && !s.outbound && len(h["Etag"]) == 0 {
		h["Etag"] = own(res.MadeETag)
	}
	if res.sniffedType != "" && !s.outbound && len(h["Content-Type"]) == 0 {
		h["Content-Type"] = own(res.sniffedType)
	}

	if res.Status == http.StatusOK {
		if conditions := conditionsOf(r, !recoded); conditions != nil {
			if _, typed := h["Content-Type"]; !typed {
				h["Content-Type"] = nil // or ServeContent would guess one
			}
			modified, _ := httpDate(h["Last-Modified"], time.Now())
			http.ServeContent(w, &http.Request{Method: r.Method, Header: conditions}, "", modified, bytes.NewReader(res.Body))
			return
		}
	}
	body, length := res.Body, res.length
	if piece, contentRange, ok := res.piece(r.Header); ok {
		body = piece
		length = strconv.Itoa(len(piece))
		h["Content-Range"] = own(contentRange)
	}
	if length != "" && !recoded {
		h["Content-Length"] = own(length)
	}
	w.WriteHeader(res.Status)
	if r.Method != http.MethodHead && len(body) > 0 {
		_, _ = w.Write(body) // nothing more can be said to a client that has left
	}
}

// sendNotCached answers a request with only-if-cached (RFC 9111, section 5.2.1.7).
func sendNotCached(w http.ResponseWriter) {
	w.Header().Add("Cache-Status", "lamina; detail=only-if-cached")
	http.Error(w, "the response is not cached", http.StatusGatewayTimeout)
}

// conditionsOf returns the conditions and the range of r in the form that [http.ServeContent]
// reads, or nil if it has none.
func conditionsOf(r *http.Request, ranges bool) (conditions http.Header) {
	set := func(name, value string) {
		if conditions == nil {
			conditions = make(http.Header)
		}
		conditions[name] = []string{value}
	}
	for _, name := range [...]string{"If-None-Match", "If-Modified-Since", "If-Match"} {
		if lines := r.Header[name]; len(lines) > 0 {
			set(name, strings.Join(lines, ", "))
		}
	}
	// Range is for GET only, and one in another unit is ignored (RFC 9110, section 14.2).
	if lines := r.Header["Range"]; len(lines) == 1 && ranges && r.Method == http.MethodGet {
		if spec := strings.ToLower(lines[0]); strings.HasPrefix(spec, "bytes=") {
			set("Range", spec)
			set("If-Range", r.Header.Get("If-Range"))
		}
	}
	return conditions
}
