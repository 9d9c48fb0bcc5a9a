package httpcache

import (
	"cmp"
	"encoding/binary"
	"iter"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/lamina/lamina/middleware/internal/fieldkey"
	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// trim cuts what HTTP counts as white space. To a handler, any other kind is part of the value.
func trim(s string) string { return strings.Trim(s, " \t") }

// members yields the trimmed members of a list field, less the empty ones.
func members(lines []string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, line := range lines {
			for member := range strings.SplitSeq(line, ",") {
				member = trim(member)
				if member != "" && !yield(member) {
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
func (s *store) selectorFor(res *response, request http.Header) selector {
	b := newScratch()
	var credentials fieldkey.Credentials
	codings := acceptedCodings(request["Accept-Encoding"])
	for _, name := range res.vary {
		lines := request[name]
		start := len(b.bytes)
		switch {
		case name == "Accept-Encoding" && res.readableWith(codings):
			b.bytes = binary.BigEndian.AppendUint16(b.bytes, codings)
		case len(lines) == 0:
		case name == "Accept-Language":
			b.add("=")
			for member := range members(lines) {
				tag, weight, weighted := strings.Cut(member, ";")
				b.addLower(trim(tag))
				if weighted {
					b.add(";")
					b.addLower(trim(weight))
				}
				b.add(",")
			}
		case isTokenList(lines): // proxies join repeated lines with or without a space (RFC 9110, section 5.3)
			for member := range members(lines) {
				b.add(", ", member)
			}
		default:
			for _, line := range lines {
				b.add(", ", trim(line))
			}
		}
		if len(lines) > 0 && s.kindOf(name) == fieldname.Credential {
			credentials.AddField(name, lines)
		}
		b.bytes = binary.BigEndian.AppendUint32(b.bytes, uint32(len(b.bytes)-start))
	}
	if credentials.NeedKey(s.secrets) {
		b.bytes = s.secrets.Append(b.bytes[:0], b.bytes)
	}
	return b.sum()
}

func isTokenList(lines []string) bool {
	for _, line := range lines {
		for member := range strings.SplitSeq(line, ",") {
			if !httpguts.ValidHeaderFieldName(trim(member)) { // a name is a token
				return false
			}
		}
	}
	return true
}

// readableWith reports whether a request that accepts the codings has asked for res's. If a handler
// encodes for one that has not, the cause is in a part of Accept-Encoding that normalizing drops.
func (res *response) readableWith(codings uint16) bool {
	i := slices.Index(commonCodings, res.coding)
	return res.coding == "" || i >= 0 && codings&(1<<i) != 0
}

// matchesVary reports whether res is the variant for a request, by its Vary.
func (s *store) matchesVary(res *response, request http.Header) bool {
	return len(res.vary) == 0 || s.selectorFor(res, request) == res.Selector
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
	splitBy string   // a header that has kept the request from an entry, though no Vary names it
	varies  []string // the Vary of the last entry that was for other requests
}

// last reports whether the current entry is the request's last choice.
func (s *search) last() bool { return s.probes == min(s.further, maxProbes) }

// advance moves on from an entry that holds another variant.
func (s *search) advance(q *lookup, other *response) {
	s.varies = other.vary
	s.splitBy = cmp.Or(q.differsIn(other), s.splitBy)
	s.probes++
	if s.probes == 1 {
		s.slot = int(q.scatter(other) >> 1)
	}
	s.slot = s.slot%s.further + 1
}

// variant returns the value of the middleware's own dimension for the current entry.
func (s *search) variant(spelling string) string {
	if spelling == "" {
		return strconv.Itoa(s.slot)
	}
	b := newScratch()
	b.add(strconv.Itoa(s.slot), spelling)
	return b.text()
}
