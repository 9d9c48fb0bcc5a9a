// Package envelope defines the bytes of a stored entry and of a generation.
// docs/internals/formats.md describes them. They are pinned by golden tests.
package envelope

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"unsafe"

	"github.com/klauspost/compress/s2"
)

// Limits.
const (
	MaxPayload      = 64 << 20 // bytes, before compression
	MaxDependencies = 4096     // builds of format 1 read 1,024 at most, and take an entry with more for a miss

	compressFrom = 1024
	maxMillis    = 1 << 48
)

const format = 1

// StoredBySet is the name of the one premise of an entry that Entity.Set stored.
const StoredBySet = "Set"

// Flags describe an entry.
type Flags uint8

// The flags. The top three bits of their byte hold the Codec.
const (
	NotFound    Flags = 1 << iota // the record does not exist; there is no payload
	AlwaysCheck                   // every read must check the generations with the backend
	TagsOnly                      // there is no result, only tags for the next load to capture
	compressed
	hasPremises // builds of formats 1 and 2 take an entry with this flag for a miss

	codecShift = 5
)

// A Codec tells a tool how to print the payload. Readers go by the key's shape instead.
type Codec uint8

// The codecs.
const (
	Other Codec = iota
	Msgpack
	JSON
	Protobuf
	Raw
)

// CodecNamed returns the Codec for a codec's name.
func CodecNamed(name string) Codec {
	return map[string]Codec{"msgpack": Msgpack, "json": JSON, "protobuf": Protobuf, "raw": Raw}[name]
}

// A Dependency is a generation that an entry rests on, besides its record's and the wide ones.
type Dependency struct {
	Name  string // the generation's key, less "<service>:gen:"
	Value uint64
}

// A Premise says what an entry's readers must have in their context.
type Premise struct {
	Name   string   // of the context key: up to 238 bytes, of which the first is no digestMark
	Digest [16]byte // of the value; zero if they must have none
}

// digestMark starts a stored premise in which a digest comes before the name.
const digestMark = '='

// HasValue reports whether readers must have a value, and not lack one.
func (p Premise) HasValue() bool { return p.Digest != [16]byte{} }

func (p Premise) text() string {
	if !p.HasValue() {
		return p.Name
	}
	return string(digestMark) + string(p.Digest[:]) + p.Name
}

func premiseOf(text []byte) (p Premise) {
	if len(text) > len(p.Digest) && text[0] == digestMark {
		text = text[1+copy(p.Digest[:], text[1:]):]
	}
	p.Name = string(text)
	return p
}

// An Envelope is a stored entry. Its times are Unix milliseconds.
type Envelope struct {
	Flags        Flags
	Codec        Codec
	Written      int64
	Fresh        int64 // when it expires; before Written if it was built from an expired entry
	Keep         int64 // when it is of no more use, even as a stale value
	Record       uint64
	Dependencies []Dependency
	Premises     []Premise // 255 at most
	Payload      []byte
	Expanded     *Buffer // set by Decode, if it holds Payload
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum covers the key too, so that an entry copied under another name is not ours.
func checksum(key string, body []byte) uint32 {
	sum := crc32.Checksum(unsafe.Slice(unsafe.StringData(key), len(key)), castagnoli)
	return crc32.Update(sum, castagnoli, body)
}

// Encode returns the bytes to store under key. It compresses a large payload if that saves an eighth.
func (e *Envelope) Encode(key string) []byte {
	flags, payload := e.Flags, e.Payload
	if len(payload) >= compressFrom {
		packed := NewBuffer()
		defer packed.Free()
		packed.Bytes = s2.EncodeSnappy(packed.Bytes, payload)
		if len(packed.Bytes) <= len(payload)-len(payload)/8 {
			flags, payload = flags|compressed, packed.Bytes
		}
	}
	if len(e.Premises) > 0 {
		flags |= hasPremises
	}
	b := make([]byte, 0, 40+48*len(e.Dependencies)+len(payload))
	b = append(b, format, byte(flags)|byte(e.Codec)<<codecShift)
	b = binary.AppendVarint(b, e.Written)
	b = binary.AppendVarint(b, e.Fresh-e.Written)
	b = binary.AppendVarint(b, e.Keep-e.Fresh)
	b = binary.BigEndian.AppendUint64(b, e.Record)
	b = binary.AppendVarint(b, int64(len(e.Dependencies)))
	for _, d := range e.Dependencies {
		b = append(append(b, byte(len(d.Name))), d.Name...)
		b = binary.BigEndian.AppendUint64(b, d.Value)
	}
	if len(e.Premises) > 0 {
		b = append(b, byte(len(e.Premises)))
	}
	for _, p := range e.Premises {
		text := p.text()
		b = append(append(b, byte(len(text))), text...)
	}
	b = append(b, payload...)
	return binary.BigEndian.AppendUint32(b, checksum(key, b))
}

var errMalformed = errors.New("the envelope is malformed")

// Decode reads what was stored under key. It verifies the checksum before anything else is
// read, and refuses a payload that would expand beyond maxPayload. Payload may point into data.
func Decode(key string, data []byte, maxPayload int) (Envelope, error) {
	if len(data) < 6 || data[0] != format {
		return Envelope{}, errors.New("the value is not an envelope of a known format")
	}
	body := data[:len(data)-4]
	if checksum(key, body) != binary.BigEndian.Uint32(data[len(body):]) {
		return Envelope{}, errors.New("the envelope's checksum does not match")
	}
	flags := Flags(body[1]) & (1<<codecShift - 1)
	e := Envelope{Flags: flags &^ (compressed | hasPremises), Codec: Codec(body[1] >> codecShift)}
	r := reader{rest: body[2:]}
	e.Written = r.number()
	e.Fresh = e.Written + r.number()
	e.Keep = e.Fresh + r.number()
	e.Record = binary.BigEndian.Uint64(r.take(8))
	n := r.number()
	if n < 0 || n > MaxDependencies {
		return Envelope{}, errMalformed
	}
	for ; n > 0 && !r.short; n-- {
		name := string(r.take(int(r.take(1)[0])))
		e.Dependencies = append(e.Dependencies, Dependency{name, binary.BigEndian.Uint64(r.take(8))})
	}
	if flags&hasPremises != 0 {
		for range r.take(1)[0] {
			e.Premises = append(e.Premises, premiseOf(r.take(int(r.take(1)[0]))))
		}
	}
	if r.short {
		return Envelope{}, errMalformed
	}
	e.Payload = r.rest
	if flags&compressed == 0 {
		return e, nil
	}
	size, err := s2.DecodedLen(e.Payload)
	if err == nil && size > maxPayload {
		return Envelope{}, fmt.Errorf("the payload expands to %d bytes; the limit is %d", size, maxPayload)
	}
	e.Expanded = NewBuffer()
	e.Expanded.Bytes, err = s2.Decode(e.Expanded.Bytes, e.Payload)
	e.Payload = e.Expanded.Bytes
	if err != nil {
		return Envelope{}, fmt.Errorf("the payload does not decompress: %w", err)
	}
	return e, nil
}

// A reader yields zeros once it has run short.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) take(n int) []byte {
	if len(r.rest) < n {
		r.short = true
		return make([]byte, n)
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) number() int64 {
	v, n := binary.Varint(r.rest)
	if n <= 0 || v > maxMillis || v < -maxMillis {
		r.short = true
		return 0
	}
	r.rest = r.rest[n:]
	return v
}
