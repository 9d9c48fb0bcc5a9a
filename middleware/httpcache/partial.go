package httpcache

import (
	"fmt"
	"hash/maphash"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lamina/lamina/internal/metrics"
)

// A request with a condition or a range goes to the origin as it is, because the origin can answer it
// cheaply. A partial answer (a 304, 206, 412 or 416) says nothing against the page, so the load goes on
// to ask for the whole page, for the cache and for the requests that wait. If the page is too large
// for that, a 206 is stored as a part: a variant for the requests whose range it holds.

// worthAskingForWhole reports whether the answer is partial, and the whole page could be stored as far as it tells.
func (a *attempt) worthAskingForWhole() bool {
	q := a.q
	whole := a.head
	switch whole.status {
	case http.StatusNotModified, http.StatusPartialContent, http.StatusPreconditionFailed,
		http.StatusRequestedRangeNotSatisfiable:
	default:
		return false
	}
	span, _ := parseContentRange(whole.header.Get("Content-Range"))
	if conditionsOf(q.r, true) == nil || span.total > int64(q.opts.MaxResponseBytes) || a.load.Shadowed() ||
		!a.load.Storable() || a.load.NotStored() == metrics.NotAdmitted ||
		q.unfillable.Marked(q.id.hash(), q.table.Core.Mirror.Now()) {
		return false
	}
	whole.status = http.StatusOK
	whole.part = false
	refusal := a.decide(whole).refusal
	// Only a 206 is sure to have all the fields that give the page a lifetime.
	return refusal == "" ||
		refusal == noFreshness && a.head.status != http.StatusPartialContent && (q.caller.credential == "" || q.trusted)
}

// For so long after a page's whole response could not be stored, it is not asked for again.
const (
	unfillableFor   = time.Minute
	unfillablePages = 4096
)

var pageSeed = maphash.MakeSeed()

func (p page) hash() uint64 { return maphash.Comparable(pageSeed, p) }

// partVary is added to the Vary of a stored part.
const partVary = "Range, If-Range"

// asksForPart reports whether r is a GET with a range, and no condition that a part could not answer.
func asksForPart(r *http.Request) bool {
	return r.Method == http.MethodGet && len(r.Header["Range"]) == 1 && conditionsOf(r, false) == nil
}

// isPart reports whether an answer to r is one range of a page of known size. Its body may stop short
// of the range (RFC 9111, section 3.3): a part holds only the bytes that came.
func isPart(r *http.Request, h head, length int64) bool {
	if h.status != http.StatusPartialContent {
		return false
	}
	span, ok := parseContentRange(h.header.Get("Content-Range"))
	return asksForPart(r) && ok && length <= span.last-span.first+1
}

// A byteRange is the bytes first to last of a body of total bytes.
type byteRange struct{ first, last, total int64 }

const contentRangeFormat = "bytes %d-%d/%d"

func (b byteRange) String() string { return fmt.Sprintf(contentRangeFormat, b.first, b.last, b.total) }

func parseContentRange(text string) (b byteRange, ok bool) {
	if _, err := fmt.Sscanf(text, contentRangeFormat, &b.first, &b.last, &b.total); err != nil {
		return byteRange{}, false
	}
	return b, b.String() == text && 0 <= b.first && b.first <= b.last && b.last < b.total
}

// parseRange reads a Range of one range, for a body of total bytes (RFC 9110, section 14.1.2).
func parseRange(text string, total int64) (b byteRange, ok bool) {
	spec, isBytes := strings.CutPrefix(strings.ToLower(text), "bytes=")
	from, to, isRange := strings.Cut(spec, "-")
	first, firstErr := strconv.ParseUint(from, 10, 63)
	last, lastErr := strconv.ParseUint(to, 10, 63)
	b = byteRange{int64(first), min(int64(last), total-1), total}
	switch {
	case from == "" && lastErr == nil:
		b.first, b.last = max(total-int64(last), 0), total-1
	case firstErr == nil && to == "":
		b.last = total - 1
	case firstErr != nil || lastErr != nil:
		return b, false
	}
	return b, isBytes && isRange && b.first <= b.last
}

// piece returns the bytes that a request's range names, and their Content-Range, if res is a part that
// holds them all. A part that varies by more than partVary is only for the very range that it answered.
func (res *response) piece(request http.Header) (body []byte, contentRange string, ok bool) {
	if res.Status != http.StatusPartialContent || !slices.Equal(res.vary, []string{"If-Range", "Range"}) {
		return nil, "", false
	}
	h := res.header()
	condition := request.Get("If-Range")
	if condition != "" && (condition != h.Get("Etag") || strings.HasPrefix(condition, "W/")) {
		return nil, "", false
	}
	held, _ := parseContentRange(h.Get("Content-Range"))
	wanted, ok := parseRange(request.Get("Range"), held.total)
	if !ok || wanted.first < held.first || wanted.last > held.last || wanted.last-held.first >= int64(len(res.Body)) {
		return nil, "", false
	}
	return res.Body[wanted.first-held.first : wanted.last-held.first+1], wanted.String(), true
}
