package httpcache

import (
	"crypto/sha256"
	"encoding/binary"
	"iter"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A selector is a digest of a request's values for the headers that a response varies by.
// Being a digest, it keeps cookies and credentials out of the backend.
type selector [16]byte

// trim cuts what HTTP counts as white space. To a handler, any other kind is part of the value.
func trim(s string) string { return strings.Trim(s, " \t") }

// members yields the trimmed members of a list field, less the empty ones.
func members(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for member := range strings.SplitSeq(line, ",") {
				if member = trim(member); member != "" && !yield(member) {
					return
				}
			}
		}
	}
}

func firstMember(lines []string) string {
	for member := range members(lines) {
		return member
	}
	return ""
}

// varyNames returns the request headers that a response depends on, sorted. An encoded one depends
// on Accept-Encoding whether it says so or not.
func varyNames(h http.Header) []string {
	var names []string
	for member := range members(h["Vary"]) {
		for _, name := range strings.Fields(strings.ReplaceAll(member, ";", " ")) {
			names = append(names, http.CanonicalHeaderKey(name))
		}
	}
	if h.Get("Content-Encoding") != "" {
		names = append(names, "Accept-Encoding")
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// selectorFor normalizes the request's values only in ways that keep their meaning (RFC 9111, section 4.1).
func (res *response) selectorFor(request http.Header) selector {
	b, codings := make([]byte, 0, 256), acceptedCodings(request["Accept-Encoding"])
	for _, name := range res.vary {
		lines, start := request[name], len(b)
		switch {
		case name == "Accept-Encoding" && res.readableWith(codings):
			b = binary.BigEndian.AppendUint16(b, codings)
		case len(lines) == 0:
		case name == "Accept-Language":
			b = append(b, '=')
			for member := range members(lines) {
				b = append(appendLanguage(b, member), ',')
			}
		default:
			for _, line := range lines {
				b = append(append(b, ", "...), trim(line)...)
			}
		}
		b = binary.BigEndian.AppendUint32(b, uint32(len(b)-start))
	}
	sum := sha256.Sum256(b)
	return selector(sum[:])
}

// readableWith reports whether a request that accepts the codings has asked for res's. If a handler
// encodes for one that has not, the cause is in a part of Accept-Encoding that normalizing drops.
func (res *response) readableWith(codings uint16) bool {
	i := slices.Index(commonCodings, res.coding)
	return res.coding == "" || i >= 0 && codings&(1<<i) != 0
}

// appendLanguage appends a member of Accept-Language in lower case, with no space around its weight.
func appendLanguage(b []byte, member string) []byte {
	tag, weight, weighted := strings.Cut(member, ";")
	start := len(b)
	if b = append(b, trim(tag)...); weighted {
		b = append(append(b, ';'), trim(weight)...)
	}
	for i, c := range b[start:] {
		if 'A' <= c && c <= 'Z' { // not strings.ToLower, which turns some other letters into ASCII ones
			b[start+i] = c - 'A' + 'a'
		}
	}
	return b
}

// selects reports whether res is the variant for a request. Stored selectors hold lists as they were
// spaced, so it tries the request's lists in both usual ways.
func (res *response) selects(request http.Header) bool {
	if len(res.vary) == 0 || res.selectorFor(request) == res.Selector {
		return true
	}
	for _, comma := range [...]string{",", ", "} {
		if respaced := res.respace(request, comma); respaced != nil && res.selectorFor(respaced) == res.Selector {
			return true
		}
	}
	return false
}

// respace returns the request's values for the headers that res varies by, with comma between the
// members of each list of tokens: proxies join repeated lines either way (RFC 9110, section 5.3).
// It returns nil if there is no such list. selectorFor has normalized the two that it knows.
func (res *response) respace(request http.Header, comma string) (respaced http.Header) {
	for _, name := range res.vary {
		lines := request[name]
		if name == "Accept-Encoding" || name == "Accept-Language" || len(lines) == 0 || len(lines) == 1 && !strings.Contains(lines[0], ",") {
			continue
		}
		list := strings.Split(strings.Join(lines, ","), ",")
		for i := range list {
			list[i] = trim(list[i])
		}
		if slices.ContainsFunc(list, func(member string) bool { return !httpguts.ValidHeaderFieldName(member) }) { // a name is a token
			continue
		}
		if respaced == nil {
			respaced = maps.Clone(request)
		}
		respaced[name] = []string{strings.Join(list, comma)}
	}
	return respaced
}

var commonCodings = []string{"identity", "gzip", "deflate", "br", "zstd", "*"}

// acceptedCodings reduces Accept-Encoding to which of the common codings it accepts, and which it
// refuses. Order and weights only state a preference.
func acceptedCodings(lines []string) (set uint16) {
	for member := range members(lines) {
		coding, weight, _ := strings.Cut(strings.ToLower(member), ";")
		i := slices.Index(commonCodings, trim(coding))
		if i < 0 {
			continue
		}
		if _, q, ok := strings.Cut(weight, "="); ok && strings.Trim(q, "0. \t") == "" {
			i += len(commonCodings)
		}
		set |= 1 << i
	}
	return set
}

// maxProbes is how many of a page's further entries a request tries before it replaces the last.
const maxProbes = 4

// A search walks the entries of one page. Entry 0 holds the first variant, which tells other
// requests what the page varies by. Each of those has a run of the further entries, chosen by its
// selector, so that no number of header values makes more than MaxVariants keys.
type search struct {
	further int // how many entries follow the first
	probes  int // how many of them have been reached
	slot    int
}

// last reports whether the current entry is the request's last choice.
func (s *search) last() bool { return s.probes == min(s.further, maxProbes) }

// advance moves on from an entry that holds another variant.
func (s *search) advance(other *response, request http.Header) {
	if s.probes++; s.probes == 1 {
		sel := other.selectorFor(request)
		s.slot = int(binary.BigEndian.Uint32(sel[:]) >> 1)
	}
	s.slot = s.slot%s.further + 1
}

// variant returns the value of the middleware's own dimension for the current entry.
func (s *search) variant(spelling string) string { return strconv.Itoa(s.slot) + spelling }
