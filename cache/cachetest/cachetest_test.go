package cachetest_test

import (
	"context"
	"math"
	"math/big"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/types/known/structpb"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/codec"
)

func TestNewUnderSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		loads, store := 0, memory.NewStore()
		spec := cache.Spec[int, int]{Name: "n", TTL: time.Hour, Load: func(context.Context, int) (int, error) {
			loads++
			return loads, nil
		}}
		x := define(t, cachetest.New(t, cache.Config{Backend: store.Open()}), spec)
		y := define(t, cachetest.New(t, cache.Config{Backend: store.Open()}), spec)
		want := func(e *cache.Entity[int, int], want int) {
			t.Helper()
			if got, err := e.Get(t.Context(), 1); got != want || err != nil {
				t.Fatalf("Get = %d, %v; want %d", got, err, want)
			}
		}
		want(x, 1)
		time.Sleep(59 * time.Minute)
		want(y, 1)
		time.Sleep(2 * time.Minute)
		want(y, 2)
		if err := x.Invalidate(t.Context(), 1); err != nil {
			t.Fatal(err)
		}
		want(y, 3)
		want(define(t, cachetest.New(t, cache.Config{}), spec), 4) // a store of its own
	})
}

// A span's marshaler forgets its end.
type span struct{ start, end byte }

func (s span) MarshalBinary() ([]byte, error)  { return []byte{s.start}, nil }
func (s *span) UnmarshalBinary(b []byte) error { s.start = b[0]; return nil }

func TestRoundTripAcceptsEqualValues(t *testing.T) {
	type sample struct {
		Now     time.Time
		Zoned   *time.Time
		NaN     float64
		Zero    *big.Int
		Addr    netip.Addr
		Spans   map[string][]span
		Message *structpb.Value
	}
	zoned, five := time.Date(2026, 1, 1, 0, 30, 0, 0, time.FixedZone("", 3600)), big.NewInt(5)
	if err := cachetest.RoundTrip(nil, sample{
		time.Now(), &zoned, math.NaN(), five.Sub(five, five), netip.MustParseAddr("192.0.2.1"),
		map[string][]span{"a": {{start: 1}}, "b": {}, "c": nil}, structpb.NewStringValue("x"),
	}); err != nil {
		t.Error(err)
	}
}

func TestRoundTripNamesTheLoss(t *testing.T) {
	type nested struct{ Spans map[string][]*span }
	type tagged struct {
		Token string `json:"-"`
	}
	wantIn(t, cachetest.RoundTrip(nil, nested{map[string][]*span{"a": {nil, {start: 1, end: 2}}}}), `field Spans["a"][1].end was 2, and came back as 0`)
	wantIn(t, cachetest.RoundTrip(codec.JSON{}, tagged{"t"}), `field Token was "t", and came back as ""`)
	wantIn(t, cachetest.RoundTrip(codec.Raw{}, []byte(nil)), "the value was nil, and came back as []")
	wantIn(t, cachetest.RoundTrip(codec.JSON{}, math.Inf(1)), "float64 does not survive", "Inf")
	wantIn(t, cachetest.RoundTrip(nil, struct{ cents int }{1}), "cents", "unexported")
}

func TestRoundTripOfInterfacesAndLocations(t *testing.T) {
	type sample struct {
		Attrs map[string]any
		Zone  *time.Location
	}
	if err := cachetest.RoundTrip(nil, sample{map[string]any{"n": int8(1), "at": time.Now()}, time.FixedZone("CET", 3600)}); err != nil {
		t.Error(err)
	}
	wantIn(t, cachetest.RoundTrip(nil, sample{Attrs: map[string]any{"month": time.May}}), "field Attrs", "time.Month", "not listed")
}
