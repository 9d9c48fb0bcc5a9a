package grpccache

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// A reply is all that a call gave. It never changes once made: each caller decodes its own messages.
type reply struct {
	header, trailer metadata.MD
	compressor      string // if the handler chose one
	messages        [][]byte
	err             error // nil for OK

	hitTrailer metadata.MD // trailer as a server's hit sends it; set by Decode
}

// A payload is a protobuf message with these fields, all of them bytes. A metadata entry is its
// key, with a length before it, and then one value.
const (
	fieldHeader protowire.Number = iota + 1
	fieldTrailer
	fieldMessage
	fieldStatus
	fieldCompressor
)

// What a reply, a message, a map of metadata and each of its entries take in memory, beyond their bytes.
const (
	replyOverhead   = 96
	messageOverhead = 32
	mapOverhead     = 416
	entryOverhead   = 128
)

var errDamaged = errors.New("the payload is not a stored reply")

// size is the reply's heap bytes.
func (r *reply) size() int {
	size := replyOverhead
	for _, wire := range r.messages {
		size += messageOverhead + len(wire)
	}
	for _, md := range [...]metadata.MD{r.header, r.trailer} {
		for key, values := range md {
			for _, value := range values {
				size += entryOverhead + len(key) + len(value)
			}
		}
	}
	if r.err != nil {
		size += replyOverhead + proto.Size(status.Convert(r.err).Proto())
	}
	return size
}

// A coder is a method's engine.Coder.
type coder struct{ *method }

func (coder) Copy(r *reply) *reply { return r }

func (coder) Size(r *reply) int {
	return r.size() + (1+min(len(r.header), 1)+min(len(r.trailer), 1))*mapOverhead
}

func (coder) AppendUpTo(dst []byte, r *reply, _ int) ([]byte, error) {
	dst = appendMetadata(dst, fieldHeader, r.header)
	dst = appendMetadata(dst, fieldTrailer, r.trailer)
	for _, wire := range r.messages {
		dst = appendField(dst, fieldMessage, wire)
	}
	if r.err != nil {
		wire, err := marshal.Marshal(status.Convert(r.err).Proto())
		if err != nil {
			return nil, fmt.Errorf("encoding the status: %w", err)
		}
		dst = appendField(dst, fieldStatus, wire)
	}
	if r.compressor != "" {
		dst = appendField(dst, fieldCompressor, []byte(r.compressor))
	}
	return dst, nil
}

func appendField(dst []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(dst, number, protowire.BytesType), value)
}

func appendMetadata(dst []byte, number protowire.Number, md metadata.MD) []byte {
	for _, key := range slices.Sorted(maps.Keys(md)) {
		for _, value := range md[key] {
			dst = appendField(dst, number, append(protowire.AppendString(nil, key), value...))
		}
	}
	return dst
}

func (c coder) Decode(data []byte) (*reply, error) {
	r := new(reply)
	for len(data) > 0 {
		number, kind, tagLen := protowire.ConsumeTag(data)
		if tagLen < 0 || kind != protowire.BytesType {
			return nil, errDamaged
		}
		value, n := protowire.ConsumeBytes(data[tagLen:])
		if n < 0 {
			return nil, errDamaged
		}
		if err := c.decodeField(r, number, value); err != nil {
			return nil, err
		}
		data = data[tagLen+n:]
	}
	if !c.streams && r.err == nil && len(r.messages) != 1 {
		return nil, errDamaged
	}
	r.hitTrailer = withStatus(r.trailer, StatusKey, statusHit)
	return r, nil
}

func (c coder) decodeField(r *reply, number protowire.Number, value []byte) error {
	switch number {
	case fieldHeader:
		return decodeEntry(&r.header, value)
	case fieldTrailer:
		return decodeEntry(&r.trailer, value)
	case fieldMessage:
		r.messages = append(r.messages, bytes.Clone(value))
		return unmarshal.Unmarshal(value, c.out.New().Interface()) // so that no hit finds it unreadable
	case fieldStatus:
		st := new(spb.Status)
		err := unmarshal.Unmarshal(value, st)
		r.err = status.ErrorProto(st)
		return err
	case fieldCompressor:
		r.compressor = string(value)
		return nil
	default:
		return errDamaged
	}
}

func decodeEntry(md *metadata.MD, entry []byte) error {
	key, n := protowire.ConsumeString(entry)
	if n < 0 {
		return errDamaged
	}
	if *md == nil {
		*md = make(metadata.MD)
	}
	(*md)[key] = append((*md)[key], string(entry[n:]))
	return nil
}
