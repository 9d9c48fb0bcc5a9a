package grpccache

import (
	"slices"
	"testing"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
)

// packedMap returns a Struct whose map entries are on the wire in the given order.
func packedMap(t *testing.T, keys ...string) *anypb.Any {
	packed := &anypb.Any{TypeUrl: "type.googleapis.com/google.protobuf.Struct"}
	for _, key := range keys {
		entry, err := proto.Marshal(&structpb.Struct{Fields: map[string]*structpb.Value{key: structpb.NewStringValue(key)}})
		check(t, err)
		packed.Value = append(packed.Value, entry...)
	}
	return packed
}

func TestPackedMapsGiveOneKey(t *testing.T) {
	in := new(spb.Status).ProtoReflect()
	m := &method{in: in.Type(), holdsAny: mayHoldAny(in.Descriptor(), make(map[protoreflect.FullName]bool))}
	for _, depth := range []int{0, 1, 40} {
		keyOf := func(packed *anypb.Any) key {
			req := &spb.Status{Details: []*anypb.Any{packed}}
			for range depth {
				outer, err := anypb.New(req)
				check(t, err)
				req = &spb.Status{Details: []*anypb.Any{outer}}
			}
			sent := slices.Clone(req.Details[0].Value)
			k, err := m.keyOf(req)
			if check(t, err); !slices.Equal(sent, req.Details[0].Value) {
				t.Error("the caller's request was changed")
			}
			return k
		}
		first := keyOf(packedMap(t, "a", "b", "c"))
		if first != keyOf(packedMap(t, "c", "a", "b")) {
			t.Errorf("at depth %d, equal requests have different keys", depth)
		}
		if first == keyOf(packedMap(t, "a", "b")) {
			t.Errorf("at depth %d, different requests have one key", depth)
		}
		for _, url := range []string{"", "x/unknown.Type", "x/google.protobuf.Struct"} { // none can be decoded
			if keyOf(&anypb.Any{TypeUrl: url, Value: []byte{0xff}}) == keyOf(&anypb.Any{TypeUrl: url, Value: []byte{0xfe}}) {
				t.Errorf("at depth %d, different bytes under %q have one key", depth, url)
			}
		}
	}
}
