package libraries_test

import (
	"encoding/hex"
	"net/netip"
	"reflect"
	"slices"
	"testing"

	"github.com/google/uuid"
	"github.com/shopspring/decimal"

	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/keyspace"
)

func plan[V any](t *testing.T, c codec.Codec) *codec.Plan[V] {
	t.Helper()
	p, err := codec.For[V](c)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// served returns what a cache would serve for v. It overwrites the payload first, so aliasing shows.
func served[V any](t *testing.T, c codec.Codec, v V) V {
	t.Helper()
	p := plan[V](t, c)
	data, err := p.Append(nil, v)
	if err != nil {
		t.Fatal(err)
	}
	got, err := p.Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	clear(data)
	return p.Copy(got)
}

func keeps[V any](t *testing.T, c codec.Codec, values ...V) {
	t.Helper()
	for _, v := range values {
		if got := served(t, c, v); !reflect.DeepEqual(got, v) {
			t.Errorf("got %#v, want %#v", got, v)
		}
	}
}

func TestUUIDsAndDecimalsComeBack(t *testing.T) {
	type record struct {
		ID     uuid.UUID
		Parent uuid.NullUUID
		Price  decimal.Decimal
		ByAddr map[netip.Addr]uuid.UUID
	}
	full := record{
		uuid.UUID{1}, uuid.NullUUID{UUID: uuid.UUID{2}, Valid: true}, decimal.RequireFromString("12.95"),
		map[netip.Addr]uuid.UUID{netip.IPv6Loopback(): {3}},
	}
	keeps(t, nil, record{}, full)
	keeps(t, codec.JSON{}, full)
	keeps(t, nil, decimal.RequireFromString("1.500"))
	if err := cachetest.RoundTrip(nil, full); err != nil {
		t.Error(err)
	}
}

func TestCopiesOfADecimalShareNoDigits(t *testing.T) {
	d := served(t, nil, decimal.New(15, -1))
	coefficient := func(d decimal.Decimal) uintptr { return reflect.ValueOf(d).FieldByName("value").Pointer() }
	if coefficient(plan[decimal.Decimal](t, nil).Copy(d)) == coefficient(d) {
		t.Error("copies of a decimal share their digits")
	}
}

func copyAllocates[V any](t *testing.T, v V, want float64) {
	t.Helper()
	p := plan[V](t, nil)
	if got := testing.AllocsPerRun(100, func() { v = p.Copy(v) }); got != want {
		t.Errorf("a copy of %T makes %v allocations, want %v", v, got, want)
	}
}

func TestCopyAllocatesOnlyWhatItMust(t *testing.T) {
	copyAllocates(t, uuid.UUID{1}, 0)
	copyAllocates(t, decimal.New(15, -1), 2)
}

func keyOf[K comparable](t *testing.T, id K) string {
	t.Helper()
	b, err := keyspace.NewBuilder[K](keyspace.Schema{Service: "catalog", Entity: "product", Version: 1, Shape: "a shape"})
	if err != nil {
		t.Fatal(err)
	}
	key, err := b.Append(t.Context(), nil, "1x9k", id)
	if err != nil {
		t.Fatal(err)
	}
	return string(key)
}

// Released builds have written these keys, shapes and payloads. None may change.
func TestGoldenUUIDs(t *testing.T) {
	type region struct {
		uuid.UUID
		zone int8
	}
	id, p := uuid.MustParse("0f8fad5b-d9cb-469f-a165-70867728950e"), plan[uuid.UUID](t, nil)
	payload, err := p.Append(nil, id)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ got, want string }{
		{keyOf(t, id), "catalog:product:v1-e3gbp6sf:g1x9k:" + id.String()},
		{keyOf(t, region{id, 7}), "catalog:product:v1-a1fvf65d:g1x9k:" + id.String() + ",7"},
		{hex.EncodeToString(payload), "c4100f8fad5bd9cb469fa16570867728950e"},
	} {
		if c.got != c.want {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
	}
	if want := []string{". MarshalBinary [16]uint8"}; !slices.Equal(p.Fields(), want) {
		t.Errorf("got the fields %q, want %q", p.Fields(), want)
	}
}
