package envelope

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

const key = "catalog:product:v1-9f3a2c1d:g1x9k3f0a:915"

// Released builds have written these bytes. Every later one must read them.
var golden = []struct {
	env Envelope
	hex string
}{
	{Envelope{Codec: Msgpack, Written: 1_800_000_000_000, Fresh: 1_800_003_600_000, Keep: 1_800_003_600_000, Record: 1 << 61, Payload: []byte{0xa1, 'x'}},
		"012080c0e285e36880bab70300200000000000000000a178031b81bf"},
	{Envelope{Flags: NotFound | AlwaysCheck, Codec: JSON, Written: 1000, Fresh: 900, Keep: 2000, Record: 1<<61 + 1,
		Dependencies: []Dependency{{"tag:sale", 1<<61 + 2}, {"all", 1<<61 + 3}}, Payload: []byte{}},
		"0143d00fc7019811200000000000000104087461673a73616c65200000000000000203616c6c200000000000000383e3583f"},
	{Envelope{Flags: TagsOnly, Dependencies: []Dependency{{"tag:sale", 0}}, Payload: []byte{}},
		"0104000000000000000000000002087461673a73616c6500000000000000007b6c6bf3"},
	{Envelope{Codec: Raw, Record: 1 << 61, Premises: []Premise{{Name: "app.txKey"}, {Name: "Set"}}, Payload: []byte{'x'}},
		"019000000020000000000000000002096170702e74784b65790353657478e3078331"},
	{Envelope{Codec: Raw, Record: 1 << 61, Premises: []Premise{{"app.userKey", [16]byte{0: 1, 15: 0xff}}, {Name: "app.txKey"}}, Payload: []byte{'x'}},
		"0190000000200000000000000000021c3d010000000000000000000000000000ff6170702e757365724b6579096170702e74784b6579783ef4bc50"},
	{Envelope{Codec: Raw, Record: 1 << 61, Payload: bytes.Repeat([]byte("lamina "), 300)},
		"0188000000200000000000000000b410186c616d696e61201107190021073b70ba02"},
}

func TestGolden(t *testing.T) {
	for i, c := range golden {
		data, _ := hex.DecodeString(c.hex)
		got, err := Decode(key, data, MaxPayload)
		got.Expanded = nil
		if err != nil || !reflect.DeepEqual(got, c.env) {
			t.Errorf("envelope %d: got %+v, %v; want %+v", i, got, err, c.env)
		}
		// The compressor is free to improve, so only what it leaves alone is pinned both ways.
		if got := hex.EncodeToString(c.env.Encode(key)); len(c.env.Payload) < compressFrom && got != c.hex {
			t.Errorf("envelope %d: encoded as %s, want %s", i, got, c.hex)
		}
	}
}

func TestEveryDamageIsNoticed(t *testing.T) {
	data := golden[1].env.Encode(key)
	if _, err := Decode(key+"6", data, MaxPayload); err == nil {
		t.Error("an entry was accepted under another key")
	}
	for i := range data {
		if _, err := Decode(key, data[:i], MaxPayload); err == nil {
			t.Errorf("the first %d bytes were accepted", i)
		}
		for change := 1; change < 256; change++ {
			damaged := bytes.Clone(data)
			damaged[i] ^= byte(change)
			if _, err := Decode(key, damaged, MaxPayload); err == nil {
				t.Fatalf("byte %d was changed by %#x, and accepted", i, change)
			}
		}
	}
}

func TestCompression(t *testing.T) {
	noise := make([]byte, 1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	if data := (&Envelope{Payload: noise}).Encode(key); !bytes.Contains(data, noise) {
		t.Error("a payload that does not shrink was compressed")
	}
	data := (&Envelope{Payload: make([]byte, 1<<20)}).Encode(key)
	if got, err := Decode(key, data, 1<<20); len(data) > 1<<16 || err != nil || len(got.Payload) != 1<<20 {
		t.Errorf("1 MiB of zeros took %d bytes, and came back as %d (%v)", len(data), len(got.Payload), err)
	}
	if _, err := Decode(key, data, 1<<20-1); err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Errorf("got %v for a payload that expands past the limit", err)
	}
}

func TestGenerations(t *testing.T) {
	value, data := NewGeneration()
	if other, _ := NewGeneration(); ParseGeneration(data) != value || other == value {
		t.Errorf("%d was stored as %s, and followed by %d", value, data, other)
	}
	for text, want := range map[string]uint64{
		"2305843009213693952": 1 << 61, "4611686018427387904": 1 << 62, // the least, and INCR on the greatest
		"": 0, "1": 0, "2305843009213693951": 0, "9223372036854775807": 0, "+305843009213693952": 0, "230584300921369395x": 0,
	} {
		if got := ParseGeneration([]byte(text)); got != want {
			t.Errorf("ParseGeneration(%q) = %d, want %d", text, got, want)
		}
	}
}

// FuzzDecode gives each input a right checksum, or it would hardly reach the rest of the decoder.
func FuzzDecode(f *testing.F) {
	for _, c := range golden {
		data := c.env.Encode(key)
		f.Add(data[:len(data)-4])
	}
	const limit = 1 << 16
	f.Fuzz(func(t *testing.T, body []byte) {
		env, err := Decode(key, binary.BigEndian.AppendUint32(bytes.Clone(body), checksum(key, body)), limit)
		if err != nil {
			return
		}
		if len(env.Payload) > max(limit, len(body)) {
			t.Fatalf("%d bytes expanded to %d", len(body), len(env.Payload))
		}
		again, err := Decode(key, env.Encode(key), MaxPayload)
		if err != nil || !bytes.Equal(again.Payload, env.Payload) {
			t.Fatalf("the payload did not survive: %v", err)
		}
		again.Payload, again.Expanded = env.Payload, env.Expanded
		if !reflect.DeepEqual(again, env) {
			t.Fatalf("%+v came back as %+v", env, again)
		}
	})
}

func TestMarks(t *testing.T) {
	for _, mark := range []Mark{0, 1, MaxMark} {
		value, data := mark.NewGeneration()
		if ParseGeneration(data) != value || MarkOf(value) != mark || MarkOf(value+1) != mark {
			t.Errorf("%s does not hold the mark %d", data, mark)
		}
	}
	if got := MarkOf(1<<62 + 5<<48 + 77); got != 5 {
		t.Errorf("the mark is %d, want 5", got)
	}
	if got := MarkOf(1<<62 + 1<<48 + 77); got != BySet {
		t.Errorf("the mark is %d, want that of a Set", got)
	}
}
