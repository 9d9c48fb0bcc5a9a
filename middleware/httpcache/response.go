package httpcache

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/lamina/lamina/codec"
)

// stored is a response as the backend has it. Changing it changes the shape in every key.
type stored struct {
	Status   int
	Header   []field // sorted by name
	Body     []byte
	MadeETag string   // for a 200 whose handler gave none
	Selector selector // of the request's headers that its Vary names
	Reuse    reuse
}

type field struct {
	Name   string
	Values []string
}

// reuse says who may have a response, and when.
type reuse struct {
	Born            int64 // when its age was 0, in Unix nanoseconds
	Audience        audience
	Revalidate      bool // a client's max-stale or stale-if-error does not apply
	WhileRevalidate time.Duration
	IfError         time.Duration
}

// A response is a stored one, with all that a hit needs worked out. Only superseded and senders change.
type response struct {
	stored

	superseded atomic.Bool // the origin now answers with something that cannot be stored
	senders    int         // requests that hold its body, if that counts against the budget, whose mutex guards this

	open        bool // it is declared to be the same whoever asks
	keysHeaders bool // it is only for requests with the headers in keyed, and no others that could matter
	keyed       []keyedHeader

	vary        []string
	coding      string // its Content-Encoding, in lower case
	mediaType   string // its Content-Type, without parameters
	length      string // its Content-Length; "" if its status has none
	sniffedType string // the Content-Type that net/http would give it, if it has none
	values      int    // how many its header has
}

// newResponse makes a response of a header, which it takes over, and a body.
func (s *store) newResponse(status int, h http.Header, body []byte) *response {
	for name := range members(h["Connection"]) {
		h.Del(name)
	}
	res := &response{stored: stored{Status: status, Body: body}}
	for _, name := range slices.Sorted(maps.Keys(h)) {
		if !slices.Contains(unstoredFields, name) {
			res.Header = append(res.Header, field{name, h[name]})
		}
	}
	if status == http.StatusOK && h.Get("Etag") == "" {
		res.MadeETag = madeETagPrefix + digest(body) + `"`
	}
	res.prepare(s)
	return res
}

const madeETagPrefix = `"lamina-`

// unstoredFields belong to one connection or one client (RFC 9111, section 3.1), or are worked out for each hit.
var unstoredFields = []string{
	"Age", "Authentication-Info", "Connection", "Content-Length", "Keep-Alive", "Proxy-Authenticate",
	"Proxy-Authentication-Info", "Proxy-Authorization", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
}

func (res *response) prepare(s *store) {
	h := res.header()
	st := s.statementOf(h, time.Now())
	res.open = s.isOpen(&st)
	res.keysHeaders = !st.forCaches() || s.isPrivateCache()
	res.coding = strings.ToLower(strings.Join(h["Content-Encoding"], ","))
	res.vary = varyNames(h)
	if res.Status != http.StatusNoContent {
		res.length = strconv.Itoa(len(res.Body))
	}
	if _, typed := h["Content-Type"]; !typed && res.coding == "" && len(res.Body) > 0 {
		res.sniffedType = http.DetectContentType(res.Body)
	}
	res.mediaType = mediaTypeOf(cmp.Or(res.sniffedType, h.Get("Content-Type")))
	for _, f := range res.Header {
		res.values += len(f.Values)
	}
}

func mediaTypeOf(contentType string) string {
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// header returns the stored fields in a new map. The values are shared.
func (res *response) header() http.Header {
	h := make(http.Header, len(res.Header))
	for _, f := range res.Header {
		h[f.Name] = slices.Clip(f.Values)
	}
	return h
}

// validatedBy reports whether a 304 is about res (RFC 9111, section 4.3.4). Entity tags are compared
// weakly, because a server that compresses may weaken the tag only where there is a body. A 304 with
// no validator can only answer the one that was sent.
func (res *response) validatedBy(notModified http.Header) bool {
	h := res.header()
	if tag := notModified.Get("Etag"); tag != "" {
		return strings.TrimPrefix(tag, "W/") == strings.TrimPrefix(h.Get("Etag"), "W/")
	}
	now := time.Now()
	sent, isSent := httpDate(notModified["Last-Modified"], now)
	held, isHeld := httpDate(h["Last-Modified"], now)
	return h.Get("Etag") != "" || !isSent || !isHeld || sent.Equal(held)
}

// updatedBy returns the stored header with the fields of a 304 (RFC 9111, section 3.2), less those
// that describe the bytes of the stored body. Frameworks put their default Content-Type on a 304.
func (res *response) updatedBy(notModified http.Header) http.Header {
	h := res.header()
	delete(h, "Date")
	for name, values := range notModified {
		switch name {
		case "Content-Length", "Content-Encoding", "Content-Range", "Content-Type", "Etag":
		case "Vary": // a wrapper that compresses may add its name only where there is a body
			for member := range members(values) {
				if !slices.Contains(res.vary, http.CanonicalHeaderKey(member)) {
					h.Add(name, member)
				}
			}
		default:
			h[name] = values
		}
	}
	return h
}

func (res *response) age() time.Duration {
	return max(time.Duration(time.Now().UnixNano()-res.Reuse.Born), 0)
}

// A coder is the engine's Coder of responses.
type coder struct {
	*store
	plan *codec.Plan[stored]
}

func (c coder) AppendUpTo(dst []byte, res *response, _ int) ([]byte, error) {
	return c.plan.Append(dst, res.withKeyed(res.keyed))
}

func (c coder) Decode(data []byte) (*response, error) {
	s, err := c.plan.Decode(data)
	if err != nil {
		return nil, err
	}
	res := new(response)
	res.stored, res.keyed = s.cutKeyed()
	res.prepare(c.store)
	return res, nil
}

func (c coder) Copy(res *response) *response { return res }

func (c coder) Size(res *response) int {
	size := int(unsafe.Sizeof(*res)) + c.plan.Size(res.stored) + len(res.length)
	for _, name := range res.vary {
		size += int(unsafe.Sizeof(name)) + len(name)
	}
	for _, h := range res.keyed {
		size += int(unsafe.Sizeof(h)) + len(h.name)
	}
	return size
}

func (c coder) Shape() string { return c.plan.Shape() + " " + c.trust() }

func (c coder) Fields() []string { return append(slices.Clip(c.plan.Fields()), c.trust()) }

// trust is part of the shape. So taking Public away, or a header off UnkeyedHeaders, retires what was
// stored under it, and a Transport and a Middleware of one name share nothing.
func (c coder) trust() string {
	text := "PublicOrIdentity "
	if c.outbound {
		text = "TransportWithIdentity "
	}
	text += strconv.FormatBool(c.trusted)
	if unkeyed := c.unkeyed.String(); unkeyed != "" {
		text += " UnkeyedHeaders " + unkeyed
	}
	return text
}
