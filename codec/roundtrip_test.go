package codec_test

import (
	"database/sql"
	"encoding/json"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/lamina/lamina/codec"
)

func TestNilAndEmptyStayApart(t *testing.T) {
	for _, c := range []codec.Codec{nil, codec.JSON{}} {
		keeps(t, c, []int(nil), []int{}, []int{0})
		keeps(t, c, []byte(nil), []byte{}, []byte{0})
		keeps(t, c, map[string]string(nil), map[string]string{}, map[string]string{"": ""})
		keeps(t, c, map[int][]string(nil), map[int][]string{}, map[int][]string{1: nil, 2: {}})
		keeps(t, c, nil, new(0))
		keeps(t, c, []struct{}{{}, {}})
	}
	keeps(t, nil, nil, new((*int)(nil)), new(new(0)))
	keeps(t, nil, nil, new([]int(nil)), new([]int{}))
	keeps(t, nil, nil, new(big.Int))
}

func TestLengthsAndNumbersAtEachWidth(t *testing.T) {
	for _, n := range []int{0, 15, 16, 31, 32, 255, 256, 65535, 65536} {
		keeps(t, nil, strings.Repeat("a", n), strings.Repeat("\xff", n))
		keeps(t, nil, make([]byte, n))
		keeps(t, nil, make([]int16, n))
		m := map[int]bool{}
		for i := range n {
			m[i] = true
		}
		keeps(t, nil, m)
	}
	for shift := range 64 {
		keeps(t, nil, int64(1)<<shift, int64(1)<<shift-1, int64(-1)<<shift, int64(-1)<<shift-1)
		keeps(t, nil, uint64(1)<<shift, uint64(math.MaxUint64)>>shift)
	}
	keeps[int8](t, nil, math.MinInt8, math.MaxInt8)
	keeps(t, nil, complex(1, -2))
	keeps(t, nil, complex64(complex(1, -2)))
	for _, bits := range []uint32{0x7fc00001, 0xff800000, 0x80000000} {
		if got := math.Float32bits(served(t, nil, math.Float32frombits(bits))); got != bits {
			t.Errorf("float %x came back as %x", bits, got)
		}
	}
}

func TestOnlyUTF8IsWrittenAsStr(t *testing.T) {
	for n := 1; n < 50; n++ {
		for at := range n {
			for _, odd := range []string{"\x80", "é"} {
				s := strings.Repeat("a", at) + odd + strings.Repeat("a", n-at-1)
				if bin := encode(t, nil, s)[0] == 0xc4; bin == utf8.ValidString(s) {
					t.Fatalf("%q: written as bin is %v", s, bin)
				}
			}
		}
	}
}

func TestOrdinaryTypes(t *testing.T) {
	type record struct {
		Wait    time.Duration
		ID      guid
		Note    sql.NullString
		Seen    sql.NullTime
		Count   sql.Null[int32]
		Addr    netip.Addr `msgpack:",omitempty"`
		Zoned   netip.AddrPort
		Big     *big.Int
		Raw     *json.RawMessage
		Hidden  hidden
		Money   currency
		ByAddr  map[netip.Addr]guid
		Squares [2][2]string
	}
	full := record{
		time.Minute, guid{1}, sql.NullString{String: "<a>", Valid: true},
		sql.NullTime{Time: time.Unix(5, 6).UTC(), Valid: true}, sql.Null[int32]{V: -4, Valid: true},
		netip.MustParseAddr("192.0.2.1"), netip.MustParseAddrPort("[fe80::1%eth0]:80"), new(big.Int).Lsh(big.NewInt(-3), 200),
		new(json.RawMessage(`{"a":"<"}`)), hidden{[]int{1}}, euro,
		map[netip.Addr]guid{netip.IPv6Loopback(): {3}}, [2][2]string{{"a"}, {"", "d"}},
	}
	keeps(t, nil, record{}, full)
	keeps(t, codec.JSON{}, full)
	if got := served(t, nil, full); got.Addr != full.Addr || got.Zoned != full.Zoned || got.Money != euro {
		t.Errorf("values that compare with == no longer do: %v", got)
	}
	keeps(t, nil, net.IP{192, 0, 2, 1}, net.IPv4(192, 0, 2, 1))
	keeps(t, nil, &url.URL{Scheme: "https", Host: "example.com", User: url.User("u"), Path: "/a b"})
	keeps(t, nil, big.NewRat(2, 3))
	keeps(t, nil, json.RawMessage(nil), json.RawMessage(" [1, 2] "))
	keeps(t, nil, password("sesame"))
	keeps(t, nil, blob{[]byte("kept")})
	keeps(t, nil, streamed{[]string{"a"}})
	keeps(t, nil, ring{&ring{}})
	keeps(t, nil, map[struct{ A, B string }][1]int{{"a:b", "c"}: {1}, {"a", "b:c"}: {2}})
	keeps(t, nil, tree{"a", &tree{Name: "b"}, []tree{{}}, map[string]*tree{"nil": nil, "c": {}}})
	keeps(t, gobCodec{}, sampleProduct)
	keeps(t, codec.Raw{}, "", "\xff")
	keeps(t, codec.Raw{}, json.RawMessage{}, json.RawMessage("{"))
}

func TestEmbeddedFields(t *testing.T) {
	type base struct{ ID, Name string }
	type extra struct{ N int }
	type stamp time.Time
	type record struct {
		time.Time
		base
		*extra
		Name  string
		Stamp stamp
	}
	at := time.Unix(1e9, 0).UTC()
	keeps(t, nil, record{}, record{at, base{"id", "shadowed"}, &extra{1}, "name", stamp(at)})
}

func TestFieldsLeftOutAreZero(t *testing.T) {
	type record struct {
		Lock    *sync.Mutex `msgpack:"-"`
		private int         `msgpack:"-"`
		Secret  string      `json:"-"`
		Needed  string      `json:"-" msgpack:"Needed"`
	}
	v := record{new(sync.Mutex), 1, "sesame", "needed"}
	omit := codec.Msgpack{JSONIgnored: codec.Omit}
	if got := served(t, omit, v); got != (record{Needed: "needed"}) || strings.Contains(string(encode(t, omit, v)), "sesame") {
		t.Errorf("Omit gave %+v", got)
	}
	if got := served(t, &codec.Msgpack{JSONIgnored: codec.Keep}, v); got != (record{Secret: "sesame", Needed: "needed"}) {
		t.Errorf("Keep gave %+v", got)
	}
}

func TestTimes(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	keeps(t, nil, time.Time{}, time.Unix(0, 0).UTC(), time.Unix(1<<32, 0).UTC(), time.Unix(1<<34, 1).UTC(), time.Unix(-1, 999999999).UTC())
	for _, loc := range []*time.Location{time.UTC, time.Local, berlin, time.FixedZone("", 3600), time.FixedZone("CET", 3600), time.FixedZone("odd", -1234)} {
		for _, want := range []time.Time{time.Date(2025, 1, 1, 0, 30, 0, 7, loc), time.Date(1850, 7, 1, 0, 0, 0, 0, loc), time.Time{}.In(loc)} {
			got := served(t, nil, want)
			if got.String() != want.String() || got.Location().String() != loc.String() || got.AddDate(0, 6, 0).String() != want.AddDate(0, 6, 0).String() {
				t.Errorf("got %v in %v, want %v in %v", got, got.Location(), want, loc)
			}
		}
	}
	if now := time.Now(); served(t, nil, now) != now.Round(0) {
		t.Error("the current time changed by more than its monotonic reading")
	}
	if got := served(t, codec.JSON{}, time.Date(2025, 1, 1, 0, 30, 0, 0, berlin)).Format("15:04 -07:00"); got != "00:30 +01:00" {
		t.Errorf("JSON gave %s", got)
	}
}

func TestTimeFromAHostWithOtherZoneRules(t *testing.T) {
	for _, name := range []string{"Europe/Berlin", "Europe/Nobody", "Local", "../../../etc/x"} {
		data := append([]byte("\x94\xd6\xff\x00\x00\x00\x00\x3c\xa3ABC"), encode(t, nil, name)...)
		got, err := plan[time.Time](t, nil).Decode(data)
		if want := "1970-01-01 00:01:00 +0001 ABC"; err != nil || got.String() != want {
			t.Errorf("%s: got %v, %v; want %s", name, got, err, want)
		}
	}
}

func sampleMessage(tb testing.TB) *structpb.Struct {
	tb.Helper()
	m, err := structpb.NewStruct(map[string]any{"name": "a", "list": []any{1, true, map[string]any{"x": nil}}})
	if err != nil {
		tb.Fatal(err)
	}
	return m
}

func TestMessages(t *testing.T) {
	m := sampleMessage(t)
	m.ProtoReflect().SetUnknown([]byte{0x78, 1})
	for _, c := range []codec.Codec{nil, codec.Protobuf{}} {
		if got := served(t, c, m); !proto.Equal(got, m) {
			t.Errorf("got %v, want %v", got, m)
		}
		if served(t, c, &emptypb.Empty{}) == nil || served(t, c, (*emptypb.Empty)(nil)) != nil {
			t.Error("an empty message and a nil one were mixed up")
		}
	}
	type wrapper struct {
		*structpb.Struct
		N int
	}
	if got := served(t, nil, wrapper{m, 7}); got.N != 7 || !proto.Equal(got.Struct, m) {
		t.Errorf("got %v, %d", got.Struct, got.N)
	}
}

func TestBuiltInCodecsWorkAlone(t *testing.T) {
	for _, c := range []codec.Codec{codec.Msgpack{}, codec.JSON{}, codec.Raw{}} {
		data, err := c.Marshal(new("text"))
		got := "old"
		if err != nil || c.Unmarshal(data, &got) != nil || got != "text" {
			t.Errorf("%s: got %q, %v", c.Name(), got, err)
		}
		mentions(t, c.Unmarshal(data, got), "pointer")
	}
}
