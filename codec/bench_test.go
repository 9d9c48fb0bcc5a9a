package codec_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

type product struct {
	ID          int64
	SKU         string
	Name        string
	Description string
	Cents       int64
	Currency    string
	Stock       int
	Active      bool
	Tags        []string
	Updated     time.Time
}

var sampleProduct = product{
	ID: 915, SKU: "KB-915-DE", Name: "Mechanical keyboard, tenkeyless",
	Description: "Hot-swappable switches, an aluminium case, a detachable braided cable and double-shot keycaps in the German layout, with spares.",
	Cents:       12900, Currency: "EUR", Stock: 412, Active: true,
	Tags:    []string{"keyboards", "mechanical", "office", "summer-sale"},
	Updated: time.Date(2025, 3, 1, 12, 0, 0, 5000, time.UTC),
}

// BenchmarkProduct runs a plan beside vmihailenco/msgpack, which also writes arrays and reuses its coders.
func BenchmarkProduct(b *testing.B) {
	p := plan[product](b, nil)
	data, err := p.Append(nil, sampleProduct)
	if err != nil {
		b.Fatal(err)
	}
	var (
		v      product
		buf    []byte
		out    bytes.Buffer
		in     bytes.Reader
		enc    = msgpack.NewEncoder(&out)
		dec    = msgpack.NewDecoder(&in)
		decode = func() error { in.Reset(data); v = product{}; return dec.Decode(&v) }
	)
	enc.UseArrayEncodedStructs(true)
	enc.UseCompactInts(true)
	for _, c := range []struct {
		name string
		run  func() error
	}{
		{"Append/plan", func() (err error) { buf, err = p.Append(buf[:0], sampleProduct); return err }},
		{"Append/vmihailenco", func() error { out.Reset(); return enc.Encode(&sampleProduct) }},
		{"Decode/plan", func() (err error) { v, err = p.Decode(data); return err }},
		{"Decode/vmihailenco", decode},
		{"Copy/plan", func() error { v = p.Copy(sampleProduct); return nil }},
		{"Copy/vmihailenco", decode}, // a cache of bytes isolates its callers by decoding for each
		{"Size/plan", func() error { p.Size(sampleProduct); return nil }},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := c.run(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkDocument does the same for a JSON column in a map[string]any.
func BenchmarkDocument(b *testing.B) {
	v := map[string]any{
		"color": "black", "layout": "de", "weight": 0.9, "wireless": false, "keys": 88.0,
		"size": map[string]any{"w": 36.0, "d": 14.0}, "switches": []any{"red", "brown"},
	}
	p, data := plan[map[string]any](b, nil), encode(b, nil, v)
	theirs, err := msgpack.Marshal(v)
	if err != nil {
		b.Fatal(err)
	}
	for name, run := range map[string]func() error{
		"Append/plan":        func() error { _, err := p.Append(make([]byte, 0, 256), v); return err },
		"Append/vmihailenco": func() error { _, err := msgpack.Marshal(v); return err },
		"Decode/plan":        func() error { _, err := p.Decode(data); return err },
		"Decode/vmihailenco": func() error { return msgpack.Unmarshal(theirs, new(map[string]any)) },
		"Copy/plan":          func() error { p.Copy(v); return nil },
		"Size/plan":          func() error { p.Size(v); return nil },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := run(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
