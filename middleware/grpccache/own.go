package grpccache

import (
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
)

// A client's miss and a server's refresh can outlive the call that started them. The caller may
// then change its message and its metadata, and a framework such as fiber reuses the bytes behind
// its strings. So such a load works on the copies that this file makes, which share no memory with
// the originals.

// copyMessage is proto.Clone, except that the bytes of strings are copied too.
func copyMessage(msg proto.Message) (proto.Message, error) {
	wire, err := marshal.Marshal(msg)
	if err != nil {
		return nil, err
	}
	own := msg.ProtoReflect().New().Interface()
	return own, unmarshal.Unmarshal(wire, own)
}

func copyMetadata(md metadata.MD) metadata.MD {
	own := make(metadata.MD, len(md))
	for key, values := range md {
		copies := make([]string, len(values))
		for i, value := range values {
			copies[i] = strings.Clone(value)
		}
		own[strings.Clone(key)] = copies
	}
	return own
}

// copySendOptions returns the options that shape a call, without those that write to the caller's variables.
func copySendOptions(opts []grpc.CallOption) (own []grpc.CallOption) {
	for _, opt := range opts {
		switch o := opt.(type) {
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption:
		case grpc.AuthorityOverrideCallOption:
			own = append(own, grpc.CallAuthority(strings.Clone(o.Authority)))
		default:
			own = append(own, opt)
		}
	}
	return own
}
