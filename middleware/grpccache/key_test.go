package grpccache

import (
	"context"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
)

const (
	shopGet   = "/shop.Shop/Get"
	shopProto = `name: "shop.proto" package: "shop" syntax: "proto3"
		service { name: "Shop" method { name: "Get" input_type: ".shop.Request" output_type: ".shop.Reply" } }
		enum_type { name: "Kind" value { name: "PLAIN" number: 0 } }
		message_type { name: "Reply" field { name: "item" number: 1 type_name: ".shop.Item" } }
		message_type { name: "Item"
			field { name: "cents" number: 1 type: TYPE_INT32 }
			field { name: "kind" number: 2 type_name: ".shop.Kind" }
			field { name: "parent" number: 3 type_name: ".shop.Item" } }
		message_type { name: "Part"
			# part
			field { name: "name" number: 2 type: TYPE_STRING }
			field { name: "trace_id" number: 3 type: TYPE_STRING } }
		message_type { name: "Request"
			# request
			field { name: "id" number: 2 type: TYPE_INT32 }
			field { name: "part" number: 3 type_name: ".shop.Part" }
			field { name: "parts" number: 4 label: LABEL_REPEATED type_name: ".shop.Part" }
			field { name: "request_id" number: 5 type: TYPE_STRING }
			field { name: "labels" number: 6 label: LABEL_REPEATED type_name: ".shop.Request.LabelsEntry" }
			nested_type { name: "LabelsEntry" options { map_entry: true }
				field { name: "key" number: 1 type: TYPE_STRING } field { name: "value" number: 2 type: TYPE_STRING } } }`
)

// A build is a server made from one revision of shop.proto.
type build struct {
	*Interceptors
	*method
	cache *cache.Cache
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newBuild edits shopProto with pairs of old and new text.
func newBuild(t *testing.T, store *memory.Store, m Method, edits ...string) build {
	t.Helper()
	file := new(descriptorpb.FileDescriptorProto)
	check(t, prototext.Unmarshal([]byte(strings.NewReplacer(edits...).Replace(shopProto)), file))
	files, err := protodesc.NewFiles(&descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{file}})
	check(t, err)
	defer func(global *protoregistry.Files) { protoregistry.GlobalFiles = global }(protoregistry.GlobalFiles)
	protoregistry.GlobalFiles = files // one process plays several builds

	m.TTL, m.Public = time.Hour, true
	c := cachetest.New(t, cache.Config{Backend: store.Open()})
	i, err := New(c, Options{Methods: map[string]Method{shopGet: m}})
	check(t, err)
	return build{i, i.methods[shopGet], c}
}

func (b build) parse(t *testing.T, text string) proto.Message {
	t.Helper()
	req := b.in.New().Interface()
	check(t, prototext.Unmarshal([]byte(text), req))
	return req
}

// receive returns req as this build would decode it.
func (b build) receive(t *testing.T, req proto.Message) proto.Message {
	t.Helper()
	wire, err := proto.Marshal(req)
	check(t, err)
	own := b.in.New().Interface()
	check(t, proto.Unmarshal(wire, own))
	return own
}

func (b build) want(t *testing.T, req proto.Message, want string) {
	t.Helper()
	got, own := "hit", b.receive(t, req)
	_, err := b.UnaryServer()(t.Context(), own, &grpc.UnaryServerInfo{FullMethod: shopGet}, func(_ context.Context, seen any) (any, error) {
		if got = "miss"; !proto.Equal(seen.(proto.Message), b.receive(t, req)) {
			t.Errorf("the handler got {%v}, want {%v}", seen, req)
		}
		return b.out.New().Interface(), nil
	})
	if got != want || err != nil {
		t.Errorf("{%v}: %s, %v; want a %s", req, got, err, want)
	}
}

func TestChangedProtoGetsNewKeys(t *testing.T) {
	store := memory.NewStore()
	first := newBuild(t, store, Method{})
	req := first.parse(t, "id: 1")
	first.want(t, req, "miss")
	newBuild(t, store, Method{}, "shop.proto", "moved.proto").want(t, req, "hit")
	for _, edit := range [][]string{
		{`"cents"`, `"euros"`},
		{`"cents" number: 1`, `"cents" number: 9`},
		{"1 type: TYPE_INT32", "1 type: TYPE_SINT32"},
		{`"parent"`, `"parent" label: LABEL_REPEATED`},
		{"number: 0 }", `number: 0 } value { name: "FANCY" number: 1 }`},
		{"# part", `field { name: "new" number: 1 type: TYPE_BOOL }`},
	} {
		newBuild(t, store, Method{}, edit...).want(t, req, "miss")
	}
	for _, m := range []Method{{Version: 1}, {IgnoreFields: []string{"part"}}, {OmitMetadata: []string{"a"}}} {
		newBuild(t, store, m).want(t, req, "miss")
	}
}

func TestInvalidationCrossesADeploy(t *testing.T) {
	store := memory.NewStore()
	old := newBuild(t, store, Method{})
	next := newBuild(t, store, Method{},
		"# part", `field { name: "size" number: 1 type: TYPE_INT32 }`,
		"# request", `field { name: "extra" number: 1 type_name: ".shop.Part" } oneof_decl { name: "_id" }`,
		`"id" number: 2`, `"id" number: 2 proto3_optional: true oneof_index: 0`)
	for _, text := range []string{`id: 1`, `extra { name: "a" } id: 2`, `part { size: 1 name: "b" }`, `id: 0 request_id: "c"`} {
		req := next.parse(t, text)
		for _, writer := range []build{old, next} {
			for _, want := range []string{"miss", "hit"} {
				old.want(t, req, want)
				next.want(t, req, want)
			}
			check(t, writer.Invalidate(t.Context(), shopGet, writer.receive(t, req)))
		}
	}
}

func TestWhichRequestsAreEqual(t *testing.T) {
	store := memory.NewStore()
	b := newBuild(t, store, Method{IgnoreFields: []string{"request_id", " part.traceId ", "parts.trace_id"}})
	newer := newBuild(t, store, Method{}, "# request", `field { name: "unknown" number: 1 type: TYPE_INT32 }`)
	for _, equal := range [][]string{
		{`id: 1`, `id: 1 request_id: "a"`, `id: 1 request_id: "b"`},
		{`id: 1 unknown: 1`},
		{`id: 1 unknown: 2`, `id: 1 unknown: 2 request_id: "a"`},
		{`id: 1 part {}`, `id: 1 part { trace_id: "a" }`},
		{`parts { name: "a" } parts { name: "b" }`, `parts { name: "a" trace_id: "a" } parts { name: "b" trace_id: "b" }`},
		{`parts { name: "b" } parts { name: "a" }`},
		{`labels: [{key: "a"}, {key: "b"}, {key: "c"}]`, `labels: [{key: "c"}, {key: "b"}, {key: "a"}]`, `labels: [{key: "b"}, {key: "a"}, {key: "c"}]`},
	} {
		b.want(t, newer.parse(t, equal[0]), "miss")
		for _, text := range equal {
			b.want(t, newer.parse(t, text), "hit")
		}
	}
}

func TestFieldSumTakesAnyBytes(t *testing.T) {
	deep := []byte("x")
	for range 2000 {
		deep = appendField(nil, 1, deep)
	}
	if fieldSum(deep, 0) == 0 {
		t.Error("a deep message sums to nothing")
	}
	random := rand.NewChaCha8([32]byte{})
	for i := range 400 {
		x, y := make([]byte, i%20), make([]byte, i/20)
		_, _ = random.Read(x)
		_, _ = random.Read(y)
		a, b := appendField(nil, 1, x), appendField(nil, 2, y)
		if fieldSum([]byte(string(a)+string(b)), 0) != fieldSum([]byte(string(b)+string(a)), 0) {
			t.Errorf("the order of the fields %x and %x counts", a, b)
		}
	}
}

func TestStoredFormats(t *testing.T) {
	b := newBuild(t, memory.NewStore(), Method{IgnoreFields: []string{"request_id"}, OmitMetadata: []string{"x-id"}})
	cachetest.CheckManifest(t, b.cache, "testdata/shop.manifest")
	k, err := b.keyOf(b.parse(t, `id: 915 part { name: "secret" }`))
	check(t, err)
	payload, err := coder{b.method}.AppendUpTo(nil, &reply{
		header: metadata.Pairs("b", "2", "a", "1"), trailer: metadata.Pairs("t", ""), compressor: "gzip",
		messages: [][]byte{{0x0a, 0}, {}}, err: status.Error(codes.NotFound, "no"),
	}, 0)
	check(t, err)
	for _, c := range [][2]string{
		{fmt.Sprintf("%x %x", k.record, k.digest), "9fa0fe6eb5d96c37 4caece6c022d5ba896f62f538f582563"},
		{hex.EncodeToString(payload), "0a030161310a03016232120201741a020a001a002206080512026e6f2a04677a6970"},
		{entityName("company.division.department.catalogue.v1beta1.ProductCatalogueService.GetProduct"), "atalogue.v1beta1.ProductCatalogueService.GetProduct-14abc4f5b59d"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestDecodeRefusesOtherBytes(t *testing.T) {
	c := coder{&method{out: new(pb.SimpleResponse).ProtoReflect().Type()}}
	for _, payload := range []string{"", "\x1a", "\x1a\x05", "\x18\x00", "\x1a\x01\xff", "\x1a\x00\x1a\x00", "\x1a\x00\x0a\x01\x05", "\x1a\x00\x7a\x00", "\x22\x00"} {
		if r, err := c.Decode([]byte(payload)); err == nil {
			t.Errorf("%q decodes as %v", payload, r)
		}
	}
}
