package httpcache

import (
	"encoding/hex"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/lamina/lamina/middleware/internal/fieldname"
)

// A handler that states no lifetime was not written with a cache in mind, and so its Vary may be short.
// Its response is only for requests that agree with its own in every header that could matter.

// maxKeyedHeaders limits the headers that make variants, in a request whose response is stored.
const maxKeyedHeaders = 64

// A keyedHeader is a digest of one header of the request that a response answered.
type keyedHeader struct {
	name string
	sum  selector
}

// keyedMark starts the stored field that holds a response's keyed headers, each as its name and its
// digest in hex. That field comes last and is named Vary, and the Selector is altered, so that a build
// which knows nothing of keyed headers takes the entry for another request's variant.
const keyedMark = ":keyed"

// withKeyed returns s as the backend has it.
func (s stored) withKeyed(keyed []keyedHeader) stored {
	if len(keyed) == 0 {
		return s
	}
	values := []string{keyedMark}
	for _, h := range keyed {
		values = append(values, h.name, hex.EncodeToString(h.sum[:]))
	}
	s.Header = append(slices.Clip(s.Header), field{"Vary", values})
	s.Selector[0] ^= 1
	return s
}

// cutKeyed undoes withKeyed.
func (s stored) cutKeyed() (_ stored, keyed []keyedHeader) {
	last := len(s.Header) - 1
	if last < 0 || s.Header[last].Name != "Vary" || firstMember(s.Header[last].Values) != keyedMark {
		return s, nil
	}
	for pair := range slices.Chunk(s.Header[last].Values[1:], 2) {
		h := keyedHeader{name: pair[0]}
		sum, _ := hex.DecodeString(pair[len(pair)-1]) // a damaged one matches no request
		copy(h.sum[:], sum)
		keyed = append(keyed, h)
	}
	s.Header = s.Header[:last]
	s.Selector[0] ^= 1
	return s, keyed
}

func (q *lookup) isKeyed(name string) bool { return q.makesVariant(name, q.kindOf(name)) }

// keyedHeaders returns the request's headers that make res a variant, by name.
func (q *lookup) keyedHeaders(res *response) (keyed []keyedHeader) {
	for _, name := range slices.Sorted(maps.Keys(q.r.Header)) {
		if q.isKeyed(name) {
			keyed = append(keyed, keyedHeader{strings.Clone(name), res.sumOf(name, q.r.Header[name])})
		}
	}
	return keyed
}

// differsIn returns the name of a header that keeps the request from res though no Vary says so, or "".
func (q *lookup) differsIn(res *response) string {
	if !res.keysHeaders {
		return ""
	}
	for _, h := range res.keyed {
		if !q.isKeyed(h.name) || res.sumOf(h.name, q.r.Header[h.name]) != h.sum {
			return h.name
		}
	}
	if q.caller.keyed == len(res.keyed) {
		return ""
	}
	for name := range q.r.Header {
		if q.isKeyed(name) && !slices.ContainsFunc(res.keyed, func(h keyedHeader) bool { return h.name == name }) {
			return name
		}
	}
	return ""
}

// unknownHeaderBeyond returns a header of the request that could matter and that neither a binder nor vary covers,
// or "".
func (q *lookup) unknownHeaderBeyond(vary []string) string {
	for _, name := range q.namesOf(nil, q.r.Header, fieldname.Unknown) {
		if !q.isBound(name) && !slices.Contains(vary, name) {
			return name
		}
	}
	return ""
}

// scatter returns a number that requests share if they would share a variant of res's page.
func (q *lookup) scatter(res *response) uint32 {
	n := q.selectorFor(res, q.r.Header).number()
	if res.keysHeaders {
		for name, lines := range q.r.Header {
			if q.isKeyed(name) {
				n += res.sumOf(name, lines).number()
			}
		}
	}
	return n
}

// sumOf returns the digest of a request's header, as a variant of res depends on it. For Accept and
// Accept-Language that is coarse, so that browsers which want the same thing share a response.
func (res *response) sumOf(name string, lines []string) selector {
	b := newScratch()
	b.add(name)
	switch {
	case slices.Contains(res.vary, name): // its Selector has the value
	case name == "Accept" && res.mediaType != "" && strings.EqualFold(firstMember(lines), res.mediaType):
		// It is the request's first choice, so the other choices do not matter.
	case name == "Accept" || name == "Accept-Language":
		b.addRanking(lines)
	default:
		for _, line := range lines {
			b.add("\n", trim(line))
		}
	}
	return b.sum()
}

// addRanking adds a list of preferences, without those weights that only repeat its order.
func (b *scratch) addRanking(lines []string) {
	last := 1.0
	for member := range members(lines) {
		choice, weight := cutWeight(member)
		switch {
		case weight == last:
			b.add("\n=")
		case 0 < weight && weight < last:
			b.add("\n>")
		default:
			b.add("\n?")
			choice = member
		}
		b.addLower(choice)
		last = weight
	}
}

// cutWeight parts a member of a list of preferences from its weight (RFC 9110, section 12.4.2).
func cutWeight(member string) (choice string, weight float64) {
	i := strings.LastIndexByte(member, ';')
	if text, ok := strings.CutPrefix(trim(member[i+1:]), "q="); ok && i >= 0 {
		if weight, err := strconv.ParseFloat(text, 64); err == nil {
			return trim(member[:i]), weight
		}
	}
	return member, 1
}
