package payload

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/lamina/lamina/cmd/lamina/internal/display"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/codec/dump"
	"github.com/lamina/lamina/internal/envelope"
)

func sample(t testing.TB) []byte {
	data, err := codec.Msgpack{}.Marshal(&struct {
		Nil     *int
		Bool    bool
		Min     int64
		Max     uint64
		Floats  []float32
		Bytes   []byte
		Empty   string
		Strings map[string]string
		Numbers map[int]bool
		Zoned   time.Time
	}{
		nil, true, math.MinInt64, math.MaxUint64, []float32{0.1, float32(math.NaN())}, []byte{0xff}, "",
		map[string]string{"\xff": "<a>"}, map[int]bool{1: false}, time.Unix(0, 5).In(time.FixedZone("X", 60)),
	})
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestDecode(t *testing.T) {
	for _, test := range []struct {
		codec      envelope.Codec
		data, want string
	}{
		{envelope.Msgpack, string(sample(t)), `[null,true,-9223372036854775808,18446744073709551615,[0.1,"NaN"],{"hex":"ff"},"",` +
			`{"\"\\xff\"":"<a>"},[1,false],["1970-01-01T00:00:00.000000005Z",60,"X",""]]`},
		{envelope.Protobuf, "\x08\x96\x01\x12\x02\x08\x01\x12\x02hi\x1d\x01\x00\x00\x00", `[{"1":150},{"2":[{"1":1}]},{"2":"hi"},{"3":1}]`},
		{envelope.Msgpack, "\x81\xa1a\x92\xa7[]int32\x91\x01", `{"a":["[]int32",[1]]}`},
		{envelope.Protobuf, "", `[]`},
		{envelope.Protobuf, "\x00", `null`},
		{envelope.Other, "text", `"text"`},
	} {
		if got, err := Decode(test.codec, []byte(test.data)); string(got) != test.want || err != nil {
			t.Errorf("got %s, %v; want %s", got, err, test.want)
		}
	}
}

// printable checks that what Decode makes of data can go into a report, and returns its error.
func printable(t *testing.T, codec envelope.Codec, data []byte) error {
	t.Helper()
	value, decodeErr := Decode(codec, data)
	if err := display.JSON(io.Discard, []json.RawMessage{value}); err != nil {
		t.Fatalf("codec %d made bad JSON of %.100x: %v", codec, data, err)
	}
	return decodeErr
}

func TestDecodeBelievesNoHeader(t *testing.T) {
	for _, code := range []byte{0xc6, 0xc9, 0xdb, 0xdd, 0xdf} {
		if printable(t, envelope.Msgpack, []byte{code, 0xff, 0xff, 0xff, 0xff, 0xff}) == nil {
			t.Errorf("a header %#x of 4 GiB was accepted", code)
		}
	}
	nest := func(open, middle, end string, n int) []byte {
		return bytes.Join([][]byte{bytes.Repeat([]byte(open), n), []byte(middle), bytes.Repeat([]byte(end), n)}, nil)
	}
	if err := printable(t, envelope.Msgpack, nest("\x91", "\xc0", "", dump.MaxDepth)); err != nil {
		t.Error(err)
	}
	if printable(t, envelope.Msgpack, nest("\x91", "\xc0", "", 2*dump.MaxDepth)) == nil || printable(t, envelope.JSON, nest("[", "", "]", 10_000)) == nil {
		t.Error("nesting past the limit was accepted")
	}
}

func TestDecodeTakesDamagedBytes(t *testing.T) {
	random, whole := rand.New(rand.NewPCG(1, 2)), sample(t)
	for i := range whole {
		if printable(t, envelope.Msgpack, whole[:i]) == nil {
			t.Errorf("the first %d bytes were accepted", i)
		}
	}
	for range 1000 {
		data := bytes.Clone(whole)
		for range 1 + random.IntN(4) {
			data[random.IntN(len(data))] = byte(random.Uint32())
		}
		for codec := range envelope.Raw + 1 {
			_ = printable(t, codec, data)
			_ = printable(t, codec, data[random.IntN(len(data)):])
		}
	}
}
