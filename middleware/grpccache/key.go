package grpccache

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/lamina/lamina/internal/ambient"
	"github.com/lamina/lamina/keyspace"
)

// Every method varies by these, so that invalidating a record covers all their values.
var (
	requestDimension = ambient.AsOwn(keyspace.NewDimension("grpc.request", nil), 1)
	targetDimension  = ambient.AsOwn(keyspace.NewDimension("grpc.target", nil), 2)
)

const (
	ownDimensions = 2
	serverTarget  = "server" // a client's target has a scheme, so it cannot be this
	maxSumDepth   = 32       // below it, fieldSum takes a message as plain bytes
	bufferBytes   = 4096
)

// Required fields are the transport's to check.
var (
	marshal   = proto.MarshalOptions{Deterministic: true, AllowPartial: true}
	unmarshal = proto.UnmarshalOptions{AllowPartial: true}
)

// buffers have room to encode most requests.
var buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// A record is what an invalidation names. Builds with different descriptors encode one request
// differently, since unknown fields go last and zeros may be dropped, but agree on its record.
// Requests that share a record only share their invalidations.
type record [8]byte

// A key identifies a request.
type key struct {
	record record
	digest [16]byte // of its deterministic encoding
}

// keyOf returns the key of req. Its errors quote nothing from the request.
func (m *method) keyOf(req any) (key, error) {
	msg, err := messageOf(req, m.in)
	if err != nil {
		return key{}, fmt.Errorf("the request %w", err)
	}
	if len(m.ignored) > 0 || m.holdsAny {
		msg = proto.Clone(msg)
	}
	for _, path := range m.ignored {
		path.clear(msg.ProtoReflect())
	}
	if m.holdsAny {
		repack(msg.ProtoReflect(), 0)
	}
	buffer := buffers.Get().(*[bufferBytes]byte)
	defer buffers.Put(buffer)
	wire, err := marshal.MarshalAppend(buffer[:0], msg)
	if err != nil {
		return key{}, fmt.Errorf("the request cannot be encoded: %w", err)
	}
	var sum [8]byte
	binary.BigEndian.PutUint64(sum[:], fieldSum(wire, 0))
	loose, exact := sha256.Sum256(sum[:]), sha256.Sum256(wire) // xxhash alone could give a short secret away
	return key{record(loose[:]), [16]byte(exact[:])}, nil
}

// messageOf returns v as a message of the wanted type, generated or dynamic.
func messageOf(v any, want protoreflect.MessageType) (proto.Message, error) {
	msg, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("is a %T, not a protobuf message", v)
	}
	if got, want := msg.ProtoReflect().Descriptor().FullName(), want.Descriptor().FullName(); got != want {
		return nil, fmt.Errorf("is a %s, not a %s", got, want)
	}
	return msg, nil
}

// fieldSum hashes wire with no descriptor, whatever the order of its fields, and leaving out those
// that are zero or empty. Bytes that parse as a message are taken for one.
// Generation keys depend on it, so it never changes.
func fieldSum(wire []byte, depth int) (sum uint64) {
	if depth > maxSumDepth {
		return xxhash.Sum64(wire)
	}
	for rest := wire; len(rest) > 0; {
		number, kind, tagLen := protowire.ConsumeTag(rest)
		if tagLen < 0 {
			return xxhash.Sum64(wire)
		}
		rest = rest[tagLen:]
		value, n := valueSum(number, kind, rest, depth)
		if n < 0 {
			return xxhash.Sum64(wire)
		}
		rest = rest[n:]
		if value != 0 {
			var field [16]byte
			binary.BigEndian.PutUint64(field[:], uint64(number))
			binary.BigEndian.PutUint64(field[8:], value)
			sum += xxhash.Sum64(field[:])
		}
	}
	return sum
}

// valueSum hashes the value at the start of wire, and returns its length, or a negative one if there is none.
func valueSum(number protowire.Number, kind protowire.Type, wire []byte, depth int) (sum uint64, n int) {
	var inner []byte
	switch kind {
	case protowire.VarintType:
		return protowire.ConsumeVarint(wire)
	case protowire.Fixed64Type:
		return protowire.ConsumeFixed64(wire)
	case protowire.Fixed32Type:
		v, n := protowire.ConsumeFixed32(wire)
		return uint64(v), n
	case protowire.BytesType:
		inner, n = protowire.ConsumeBytes(wire)
	case protowire.StartGroupType:
		inner, n = protowire.ConsumeGroup(number, wire)
	default:
		return 0, -1
	}
	return fieldSum(inner, depth+1), n
}

// A fieldPath leads through messages, single or repeated, to a field.
type fieldPath []protoreflect.FieldDescriptor

// parsePath reads dotted names, as in the .proto or in JSON.
func parsePath(desc protoreflect.MessageDescriptor, text string) (path fieldPath, err error) {
	for name := range strings.SplitSeq(strings.TrimSpace(text), ".") {
		if desc == nil || desc.IsMapEntry() {
			return nil, fmt.Errorf("%q: %s is not a message, so it can only be left out whole",
				text, path[len(path)-1].FullName())
		}
		field := desc.Fields().ByName(protoreflect.Name(name))
		if field == nil {
			field = desc.Fields().ByJSONName(name)
		}
		if field == nil {
			return nil, fmt.Errorf("%q: %s has no field %q", text, desc.FullName(), name)
		}
		path = append(path, field)
		desc = field.Message()
	}
	return path, nil
}

func (p fieldPath) String() string {
	names := make([]string, len(p))
	for i, field := range p {
		names[i] = string(field.Name())
	}
	return strings.Join(names, ".")
}

func (p fieldPath) clear(msg protoreflect.Message) {
	// A dynamic message may have descriptors of its own, and accepts no others.
	switch field := msg.Descriptor().Fields().ByNumber(p[0].Number()); {
	case field == nil || !msg.Has(field):
	case len(p) == 1:
		msg.Clear(field)
	case field.IsList():
		for i, list := 0, msg.Get(field).List(); i < list.Len(); i++ {
			p[1:].clear(list.Get(i).Message())
		}
	default:
		p[1:].clear(msg.Mutable(field).Message())
	}
}
