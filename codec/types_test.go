package codec_test

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/lamina/lamina/codec"
)

func plan[V any](tb testing.TB, c codec.Codec) *codec.Plan[V] {
	tb.Helper()
	p, err := codec.For[V](c)
	if err != nil {
		tb.Fatal(err)
	}
	return p
}

func encode[V any](tb testing.TB, c codec.Codec, v V) []byte {
	tb.Helper()
	data, err := plan[V](tb, c).Append(nil, v)
	if err != nil {
		tb.Fatal(err)
	}
	return data
}

// served returns what a cache would serve for v. It overwrites the payload first, so aliasing shows.
func served[V any](tb testing.TB, c codec.Codec, v V) V {
	tb.Helper()
	p, data := plan[V](tb, c), encode(tb, c, v)
	if c == nil {
		if _, err := msgpack.NewDecoder(bytes.NewReader(data)).DecodeInterface(); err != nil {
			tb.Fatalf("a generic decoder cannot read %x: %v", data, err)
		}
	}
	got, err := p.Decode(data)
	if err != nil {
		tb.Fatal(err)
	}
	clear(data)
	return p.Copy(got)
}

func keeps[V any](tb testing.TB, c codec.Codec, values ...V) {
	tb.Helper()
	for _, v := range values {
		if got := served(tb, c, v); !reflect.DeepEqual(got, v) {
			tb.Errorf("got %#v, want %#v", got, v)
		}
	}
}

func mentions(tb testing.TB, err error, words ...string) {
	tb.Helper()
	if err == nil {
		tb.Errorf("no error, want one that mentions %q", words)
		return
	}
	for _, w := range words {
		if !strings.Contains(err.Error(), w) {
			tb.Errorf("%q does not mention %q", err, w)
		}
	}
}

type tree struct {
	Name     string
	Next     *tree
	Children []tree
	ByName   map[string]*tree
}

// blob keeps the very slices that its methods are given and asked for.
type blob struct{ data []byte }

func (b *blob) MarshalBinary() ([]byte, error) { return b.data, nil }

func (b *blob) UnmarshalBinary(data []byte) error {
	if string(data) == "boom" {
		panic("cannot read this")
	}
	b.data = data
	return nil
}

// guid has the layout and the marshalers of a uuid.UUID, which test/libraries tries.
type guid [16]byte

func (g guid) MarshalBinary() ([]byte, error)     { return g[:], nil }
func (g *guid) UnmarshalBinary(data []byte) error { copy(g[:], data); return nil }

func (g guid) MarshalText() ([]byte, error) {
	return fmt.Appendf(nil, "%x-%x-%x-%x-%x", g[:4], g[4:6], g[6:8], g[8:10], g[10:]), nil
}

func (g *guid) UnmarshalText(text []byte) error {
	data, err := hex.DecodeString(strings.ReplaceAll(string(text), "-", ""))
	copy(g[:], data)
	return err
}

// currency is compared by the identity of a pointer.
type currency struct{ code *string }

var euro = currency{new("EUR")}

func (c currency) MarshalText() ([]byte, error) { return []byte(*c.code), nil }

func (c *currency) UnmarshalText(text []byte) error {
	if string(text) != "EUR" {
		return errors.New("unknown currency")
	}
	*c = euro
	return nil
}

// password is redacted for display.
type password string

func (password) MarshalText() ([]byte, error)       { return []byte("***"), nil }
func (p *password) UnmarshalText(text []byte) error { *p = password(text); return nil }

// hidden has JSON methods only.
type hidden struct{ list []int }

func (h hidden) MarshalJSON() ([]byte, error)     { return json.Marshal(h.list) }
func (h *hidden) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &h.list) }

// shown has JSON methods that drop a field.
type shown struct {
	Name  string
	count int
}

func (s shown) MarshalJSON() ([]byte, error)     { return json.Marshal(s.Name + strconv.Itoa(s.count)) }
func (s *shown) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &s.Name) }

type writeOnly struct{ n int }

func (w writeOnly) MarshalJSON() ([]byte, error) { return json.Marshal(w.n) }

type streamed struct{ list []string }

func (s *streamed) EncodeMsgpack(e *msgpack.Encoder) error { return e.Encode(s.list) }
func (s *streamed) DecodeMsgpack(d *msgpack.Decoder) error { return d.Decode(&s.list) }

// ring hands its exported fields to an encoder, as many marshalers do.
type ring struct{ Next *ring }

type plainRing ring

func (r *ring) MarshalJSON() ([]byte, error)    { return json.Marshal((*plainRing)(r)) }
func (r *ring) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*plainRing)(r)) }
func (*ring) CacheShape() string                { return "ring 1" }
