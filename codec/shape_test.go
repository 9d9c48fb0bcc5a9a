package codec_test

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lamina/lamina/codec"
)

func shape[V any](t *testing.T, c codec.Codec) string {
	t.Helper()
	return plan[V](t, c).Shape()
}

type page[T any] struct{ Items []T }

type celsius float64

func (celsius) CacheShape() string { return "celsius" }

// reading states a shape of its own, over that of the type it embeds.
type reading struct{ Money }

func (reading) CacheShape() string { return "reading 2" }

func TestShapeChanges(t *testing.T) {
	type Billing struct{ City string }
	type Shipping Billing
	type one struct{ A int64 }
	type tagged struct {
		A int64 `json:"a" msgpack:"a"`
	}
	type quoted struct {
		A int64 `json:"a,string"`
	}
	type ignored struct {
		A int64 `json:"-"`
	}
	seen := map[string]int{}
	for i, s := range []string{
		shape[one](t, nil), shape[one](t, codec.JSON{}), shape[one](t, gobCodec{}), shape[*one](t, nil),
		shape[reading](t, nil), shape[struct{ Money }](t, nil), shape[struct{ *Money }](t, nil),
		shape[tagged](t, nil), shape[tagged](t, codec.JSON{}), shape[quoted](t, codec.JSON{}), shape[tagged](t, gobCodec{}),
		shape[ignored](t, codec.Msgpack{JSONIgnored: codec.Omit}),
		shape[struct{ B int64 }](t, nil), shape[struct{ A int32 }](t, nil), shape[struct{ A time.Duration }](t, nil),
		shape[struct{ A, B int64 }](t, nil), shape[struct{ B, A int64 }](t, nil), shape[struct{ one }](t, nil),
		shape[page[one]](t, nil), shape[page[tagged]](t, nil), shape[page[page[one]]](t, nil),
		shape[[2]int](t, nil), shape[[3]int](t, nil), shape[[]int](t, nil), shape[map[int]int](t, nil), shape[map[uint]int](t, nil),
		shape[string](t, nil), shape[string](t, codec.Raw{}), shape[[]byte](t, codec.Raw{}), shape[float64](t, nil), shape[celsius](t, nil),
		shape[netip.Addr](t, nil), shape[netip.Prefix](t, nil), shape[blob](t, nil), shape[guid](t, nil), shape[[16]byte](t, nil),
		shape[*timestamppb.Timestamp](t, codec.Protobuf{}), shape[*durationpb.Duration](t, codec.Protobuf{}),
		shape[struct {
			Billing
			Shipping
		}](t, nil),
		shape[struct {
			Shipping
			Billing
		}](t, nil),
	} {
		if j, ok := seen[s]; ok {
			t.Errorf("types %d and %d have one shape", j, i)
		}
		seen[s] = i
	}
}

func TestShapeSurvivesRenamedTypes(t *testing.T) {
	type text string
	type renamed struct {
		Name     text `db:"name" msgpack:",omitempty"`
		Next     *renamed
		Children []renamed
		ByName   map[text]*renamed
		Scratch  func() `msgpack:"-"`
	}
	for i, pair := range [][2]string{
		{shape[tree](t, nil), shape[renamed](t, codec.Msgpack{})},
		{shape[page[tree]](t, nil), shape[struct{ Items []renamed }](t, nil)},
		{shape[struct{ tree }](t, nil), shape[struct{ renamed }](t, nil)},
	} {
		if pair[0] != pair[1] {
			t.Errorf("pair %d has two shapes", i)
		}
	}
}

type everything struct {
	Flag   bool
	Small  int8 `msgpack:"s" json:"s,omitempty"`
	Large  uint64
	Ratio  float32
	Text   string
	Data   []byte
	Pair   [2]byte
	Wait   time.Duration
	Times  []time.Time
	Counts map[string]int
	ByID   map[int16]*string
	ID     guid
	Addr   netip.Addr
	Big    *big.Int
	Hidden hidden
	Tree   *tree
	page[celsius]
}

func sampleEverything() everything {
	at := time.Unix(1700000000, 0).UTC()
	return everything{
		true, -100, 1 << 40, 1.5, "é", []byte{1}, [2]byte{2, 3}, time.Second,
		[]time.Time{at, at.Add(1), {}, at.In(time.FixedZone("CET", 3600))},
		map[string]int{"a": -1},
		map[int16]*string{300: new("b")},
		guid{15: 1},
		netip.MustParseAddr("192.0.2.1"), big.NewInt(-5),
		hidden{[]int{1}},
		&tree{Name: "t", Children: []tree{}},
		page[celsius]{[]celsius{2}},
	}
}

// The values below are in keys and entries that other releases read. A change to a payload needs a new codec name.
func TestGolden(t *testing.T) {
	value, stamp := sampleEverything(), &timestamppb.Timestamp{Seconds: 1, Nanos: 2}
	for _, c := range []struct{ name, got, want string }{
		{"fields", strings.Join(plan[everything](t, nil).Fields(), "\n"), `. struct of 17
Flag bool
Small int8 tag "s"
Large uint64
Ratio float32
Text string
Data bytes
Pair 2 bytes
Wait duration
Times slice
Times[] time
Counts map
Counts[key] string
Counts[] int
ByID map
ByID[key] int16
ByID[] *string
ID MarshalBinary [16]uint8
Addr MarshalBinary net/netip.Addr
Big *GobEncode math/big.Int
Hidden MarshalJSON {list []int}
Tree *struct of 4
Tree.Name string
Tree.Next same as Tree
Tree.Children slice
Tree.Children[] struct of 4
Tree.Children[].Name string
Tree.Children[].Next same as Tree
Tree.Children[].Children same as Tree.Children
Tree.Children[].ByName map
Tree.Children[].ByName[key] string
Tree.Children[].ByName[] same as Tree
Tree.ByName same as Tree.Children[].ByName
(embedded) struct of 1
(embedded).Items slice
(embedded).Items[] float64 "celsius"`},
		{"msgpack shape", shape[everything](t, nil), "71da0a4bfb532830f84c9ba1ba1f99426bd46865e3de4e7fec3812b265ac433f"},
		{"JSON shape", shape[everything](t, codec.JSON{}), "db1afc3f44444fb9d9554a01726142b115309201c439ed9d9428d1fab55fb3f5"},
		{"protobuf shape", shape[*structpb.Struct](t, codec.Protobuf{}), "f9a7bd94cf281364a78979a8e3bdb4f1a65aa404b57d6a5203e07badebd8db5b"},
		{"raw shape", shape[[]byte](t, codec.Raw{}), "62ec637cc3d53251fc5153d7fa7acb8b0c311172bbfeac3f30d9497bef506588"},
		{"msgpack", hex.EncodeToString(encode(t, nil, value)), "dc0011c3d09ccf0000010000000000ca3fc00000a2c3a9c40101c4020203ce3b9aca0094d6ff6553f100d7ff000000046553f100c70cff00000000fffffff1886e090094d6ff6553f100cd0e10a3434554a081a161ff92cd012ca162c41000000000000000000000000000000001c404c000020191c4020305a35b315d94a174c090c09191cb4000000000000000"},
		{"msgpack message", hex.EncodeToString(encode(t, nil, stamp)), "c40408011002"},
		{"JSON", string(encode(t, codec.JSON{}, value)), `{"Flag":true,"s":-100,"Large":1099511627776,"Ratio":1.5,"Text":"é","Data":"AQ==","Pair":[2,3],"Wait":1000000000,"Times":["2023-11-14T22:13:20Z","2023-11-14T22:13:20.000000001Z","0001-01-01T00:00:00Z","2023-11-14T23:13:20+01:00"],"Counts":{"a":-1},"ByID":{"300":"b"},"ID":"00000000-0000-0000-0000-000000000001","Addr":"192.0.2.1","Big":-5,"Hidden":[1],"Tree":{"Name":"t","Next":null,"Children":[],"ByName":null},"Items":[2]}`},
		{"protobuf", hex.EncodeToString(encode(t, codec.Protobuf{}, stamp)), "08011002"},
		{"protobuf nil", hex.EncodeToString(encode(t, codec.Protobuf{}, (*structpb.Struct)(nil))), "00"},
		{"raw", string(encode(t, codec.Raw{}, "as it is")), "as it is"},
	} {
		if c.got != c.want {
			t.Errorf("%s:\n got %q\nwant %q", c.name, c.got, c.want)
		}
	}
	keeps(t, nil, value)
}

func TestShapeIsTheHashOfNameAndFields(t *testing.T) {
	p := plan[product](t, codec.JSON{})
	if want := fmt.Sprintf("%x", sha256.Sum256([]byte("json\n"+strings.Join(p.Fields(), "\n")+"\n"))); p.Shape() != want {
		t.Errorf("got %s, want %s", p.Shape(), want)
	}
}
