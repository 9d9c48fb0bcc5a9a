package httpcache

import (
	"crypto/sha256"
	"encoding/hex"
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
	MadeETag string // for a 200 whose handler gave none
	Selector selector
	Reuse    reuse
}

type field struct {
	Name   string
	Values []string
}

// reuse says who may have a response, and when.
type reuse struct {
	Born            int64 // when its age was 0, in Unix nanoseconds
	Audience        credentialLevel
	Revalidate      bool // a client's max-stale or stale-if-error does not apply
	WhileRevalidate time.Duration
	IfError         time.Duration
}

// A response is a stored one, with all that a hit needs worked out. Only superseded and senders change.
type response struct {
	stored

	superseded atomic.Bool // the origin now answers with something that cannot be stored
	senders    int         // requests that hold its body, if that counts against the budget, whose mutex guards this

	vary        []string
	coding      string // its Content-Encoding, in lower case
	length      string // its Content-Length; "" if its status has none
	sniffedType string // the Content-Type that net/http would give it, if it has none
	values      int    // how many its header has
}

// newResponse makes a response of a header, which it takes over, and a body.
func newResponse(status int, h http.Header, body []byte) *response {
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
		sum := sha256.Sum256(body)
		res.MadeETag = madeETagPrefix + hex.EncodeToString(sum[:16]) + `"`
	}
	res.prepare()
	return res
}

const madeETagPrefix = `"lamina-`

// unstoredFields belong to one connection or one client (RFC 9111, section 3.1), or are worked out for each hit.
var unstoredFields = []string{
	"Age", "Authentication-Info", "Connection", "Content-Length", "Keep-Alive", "Proxy-Authenticate",
	"Proxy-Authentication-Info", "Proxy-Authorization", "Proxy-Connection", "Te", "Transfer-Encoding", "Upgrade",
}

func (res *response) prepare() {
	h := res.header()
	res.coding = strings.ToLower(strings.Join(h["Content-Encoding"], ","))
	res.vary = varyNames(h)
	if res.Status != http.StatusNoContent {
		res.length = strconv.Itoa(len(res.Body))
	}
	if _, typed := h["Content-Type"]; !typed && res.coding == "" && len(res.Body) > 0 {
		res.sniffedType = http.DetectContentType(res.Body)
	}
	for _, f := range res.Header {
		res.values += len(f.Values)
	}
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
// that describe the bytes of the stored body.
func (res *response) updatedBy(notModified http.Header) http.Header {
	h := res.header()
	delete(h, "Date")
	for name, values := range notModified {
		switch name {
		case "Content-Length", "Content-Encoding", "Content-Range", "Etag":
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
	plan *codec.Plan[stored]
	// trusted is part of the shape, so that taking Public away retires what was stored under it.
	trusted bool
	// outbound is part of it too, so that a Transport and a Middleware of one name share nothing.
	outbound bool
}

func (c coder) AppendUpTo(dst []byte, res *response, _ int) ([]byte, error) {
	return c.plan.Append(dst, res.stored)
}

func (c coder) Decode(data []byte) (*response, error) {
	s, err := c.plan.Decode(data)
	if err != nil {
		return nil, err
	}
	res := &response{stored: s}
	res.prepare()
	return res, nil
}

func (c coder) Copy(res *response) *response { return res }

func (c coder) Size(res *response) int {
	size := int(unsafe.Sizeof(*res)) + c.plan.Size(res.stored) + len(res.length)
	for _, name := range res.vary {
		size += int(unsafe.Sizeof(name)) + len(name)
	}
	return size
}

func (c coder) Shape() string { return c.plan.Shape() + " " + c.trust() }

func (c coder) Fields() []string { return append(slices.Clip(c.plan.Fields()), c.trust()) }

func (c coder) trust() string {
	if c.outbound {
		return "TransportWithIdentity " + strconv.FormatBool(c.trusted)
	}
	return "PublicOrIdentity " + strconv.FormatBool(c.trusted)
}
