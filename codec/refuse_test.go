package codec_test

import (
	"encoding/json"
	"math"
	"math/big"
	"runtime"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/lamina/lamina/codec"
)

func refuses[V any](t *testing.T, c codec.Codec, words ...string) {
	t.Helper()
	_, err := codec.For[V](c)
	mentions(t, err, words...)
}

func TestLossyTypesAreRefused(t *testing.T) {
	type money struct{ cents int }
	_ = money{}.cents
	for _, c := range []codec.Codec{nil, codec.JSON{}, gobCodec{}} {
		refuses[struct{ Lines []struct{ Price *money } }](t, c, "field Lines[].Price.cents is unexported", "export it", "codec_test.money")
		refuses[map[any]int](t, c, "keys", "interface")
		refuses[struct{ Err error }](t, c, "field Err is an interface", `:"-"`)
		refuses[struct{ C chan int }](t, c, "field C is a chan")
		refuses[func()](t, c, "the value is a func")
		refuses[map[*int]int](t, c, "keys")
		refuses[struct{ M structpb.Struct }](t, c, "field M", "*structpb.Struct")
		refuses[struct{ W writeOnly }](t, c, "field W")
	}
	refuses[struct {
		Hash string `json:"-"`
	}](t, nil, "field Hash", `msgpack:"-"`, `msgpack:"Hash"`, "JSONIgnored")
	refuses[map[struct {
		A int `msgpack:"-"`
	}]int](t, nil, "left out")
	type ownKey [1]*map[ownKey]int
	refuses[ownKey](t, nil, "keys")
	refuses[shown](t, nil, "field count", "CacheShape")
	refuses[struct {
		time.Time
		money
	}](t, nil, "money.cents", "embedded Time")
	refuses[int](t, codec.Msgpack{JSONIgnored: 9}, "JSONIgnored")
	refuses[int](t, (*codec.Msgpack)(nil), "nil")
	refuses[int](t, codec.Raw{}, "byte slice")
	refuses[product](t, codec.Protobuf{}, "generated message")
	refuses[proto.Message](t, codec.Protobuf{}, "generated message")
	refuses[*dynamicpb.Message](t, codec.Protobuf{}, "generated message")
}

func TestWhatJSONWouldLoseIsRefused(t *testing.T) {
	type base struct{ Name string }
	type Base struct{ Name string }
	type Self struct{ *Self }
	type stamp time.Time
	c := codec.JSON{}
	type dated struct {
		time.Time
		Name string
	}
	refuses[dated](t, c, "field Time is embedded")
	refuses[dated](t, gobCodec{}, "field Time is embedded")
	refuses[struct {
		Base
		Name string
	}](t, c, "field Name", "Base.Name")
	refuses[struct{ *base }](t, c, "field base is unexported")
	refuses[Self](t, c, "second time")
	refuses[stamp](t, c, "unexported")
	refuses[map[string]struct{ N big.Int }](t, c, "big.Int", "pointers")
	refuses[map[Base]int](t, c, "keys")
	refuses[map[password]int](t, c, "keys")
	refuses[complex128](t, c, "complex")
	refuses[*structpb.Struct](t, c, "codec.Protobuf")

	rejects(t, c, struct{ A struct{ B []string } }{struct{ B []string }{[]string{"\xff"}}}, "field A.B", "UTF-8")
	rejects(t, c, map[string]int{"\xff": 1}, "UTF-8")
	rejects(t, c, math.NaN(), "NaN")
	rejects(t, c, new([]int(nil)), "pointer to nil")
	rejects(t, c, time.Unix(0, 0).In(time.FixedZone("", 61)), "offset")
	rejects(t, c, json.RawMessage("{"), "JSON")
}

func rejects[V any](t *testing.T, c codec.Codec, v V, words ...string) {
	t.Helper()
	dst, err := plan[V](t, c).Append([]byte("head"), v)
	mentions(t, err, words...)
	if string(dst) != "head" || err != nil && len(err.Error()) > 500 {
		t.Errorf("dst is %.20q after %v", dst, err)
	}
}

func TestCyclesAreErrors(t *testing.T) {
	type list []list
	type table map[string]table
	node, l, m, r := &tree{}, make(list, 1), table{}, &ring{}
	node.Next, l[0], m["m"], r.Next = node, l, m, r
	for _, c := range []codec.Codec{nil, codec.JSON{}, gobCodec{}} {
		rejects(t, c, node, "cyclic", "field Next.Next")
		rejects(t, c, l, "cyclic")
		rejects(t, c, m, "cyclic")
		rejects(t, c, r, "cyclic")
	}
	type pointer *pointer
	var p pointer
	p = &p
	rejects(t, nil, p, "cyclic")
	msg := &structpb.Struct{}
	msg.Fields = map[string]*structpb.Value{"self": structpb.NewStructValue(msg)}
	rejects(t, nil, []*structpb.Struct{msg}, "cyclic")
	rejects(t, codec.Protobuf{}, msg, "cyclic")
}

func TestEndlessSharingIsAnError(t *testing.T) {
	type fork [2]*fork
	var v *fork
	for range 60 {
		v = &fork{v, v}
	}
	rejects(t, nil, v, "nested parts")
}

func TestDepthLimitIsTheSameBothWays(t *testing.T) {
	type link struct{ Next *link }
	var chain *link
	for range 2500 {
		chain = &link{chain}
	}
	for _, c := range []codec.Codec{nil, codec.JSON{}} {
		keeps(t, c, chain)
		rejects(t, c, &link{chain}, "2500 deep")
	}
	_, err := plan[*link](t, nil).Decode([]byte(strings.Repeat("\x91", 1e6) + "\xc0"))
	mentions(t, err, "2500 deep")

	v := structpb.NewBoolValue(true)
	for range 1249 {
		v = structpb.NewStructValue(&structpb.Struct{Fields: map[string]*structpb.Value{"": v}})
	}
	if served(t, codec.Protobuf{}, v).GetStructValue() == nil {
		t.Error("a deep message came back empty")
	}
}

func fails[V any](t *testing.T, c codec.Codec, data string, words ...string) {
	t.Helper()
	p, payload := plan[V](t, c), []byte(data)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := p.Decode(payload)
	runtime.ReadMemStats(&after)
	mentions(t, err, words...)
	if used := after.TotalAlloc - before.TotalAlloc; used > uint64(1<<18+64*len(data)) {
		t.Errorf("%d bytes of data took %d to decode", len(data), used)
	}
}

func TestDamagedPayloads(t *testing.T) {
	type list []list
	const huge = "\xff\xff\xff\xff"
	fails[[]int64](t, nil, "\xdd"+huge, "ends early")
	fails[map[string]string](t, nil, "\xdf"+huge, "ends early")
	fails[string](t, nil, "\xdb"+huge, "ends early")
	fails[[]byte](t, nil, "\xc6"+huge, "ends early")
	fails[streamed](t, nil, "\xc4\x05\xdd"+huge, "ends early")
	fails[[][4096]int64](t, nil, "\xdc\x10\x00"+strings.Repeat("\x00", 4096), "ends early")
	fails[*[1 << 20]int64](t, nil, "\x90", "ends early")
	fails[list](t, nil, strings.Repeat("\xdc\xff\xff", 2000)+strings.Repeat("\xc0", 65535), "ends early")
	fails[int](t, nil, "\x01\x02", "1 bytes follow")
	fails[int](t, codec.JSON{}, "1 2", "after top-level value")
	fails[int8](t, nil, "\xcc\x80", "range")
	fails[int64](t, nil, "\xcf"+huge+huge, "range")
	fails[uint](t, nil, "\xff", "range")
	fails[[2]byte](t, nil, "\xc4\x01a", "1 bytes where 2")
	fails[struct{ N int }](t, nil, "\x91\xa1a", "field N", "an integer")
	fails[struct{ N int }](t, nil, "\x92\x01\x01", "array of 2")
	fails[map[string]int](t, nil, "\x82\xa0\x01\xa0\x02", "same key")
	fails[currency](t, nil, "\xa3USD", "unknown currency")
	fails[blob](t, nil, "\xc4\x04boom", "cannot read this")
	fails[*structpb.Struct](t, codec.Protobuf{}, "\x0a\x7f", "protobuf")
	whole := string(encode(t, nil, sampleProduct))
	for n := range len(whole) {
		fails[product](t, nil, whole[:n], "ends early")
	}
}
