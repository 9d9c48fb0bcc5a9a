package codec_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
)

// allocated returns the bytes that f allocates.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func stopsEarly[V any](t *testing.T, c codec.Codec, v V) {
	t.Helper()
	p := plan[V](t, c)
	var err error
	bytes := allocated(func() { _, err = p.AppendUpTo(nil, v, 1<<10) })
	if !errors.Is(err, codec.ErrTooLarge) || bytes > 256<<10 {
		t.Errorf("%T under %T: allocated %d bytes, with error %v", v, c, bytes, err)
	}
}

func TestEncodingStopsAtTheLimit(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	many := slices.Repeat([]string{"0123456789"}, 1<<17)
	byName := map[string]string{}
	for i := range 1 << 16 {
		byName[strconv.Itoa(i)] = "0123456789"
	}
	for _, c := range []codec.Codec{nil, codec.JSON{}, gobCodec{}} {
		stopsEarly(t, c, long)
		stopsEarly(t, c, many)
		stopsEarly(t, c, byName)
		stopsEarly(t, c, []byte(long))
		stopsEarly(t, c, make([]float64, 1<<19))
		stopsEarly(t, c, struct{ Body string }{long})
		stopsEarly(t, c, map[string]any{"body": long})
		stopsEarly(t, c, map[string]any{long: 1.0})
	}
	stopsEarly(t, codec.Raw{}, long)
	stopsEarly(t, codec.Raw{}, []byte(long))
	stopsEarly(t, codec.Protobuf{}, wrapperspb.String(long))
	stopsEarly(t, nil, []*wrapperspb.StringValue{wrapperspb.String(long)})
}

func TestLimitIsExact(t *testing.T) {
	v := []string{"a", "bc"}
	for _, c := range []codec.Codec{nil, codec.JSON{}, gobCodec{}} {
		size, p := len(encode(t, c, v)), plan[[]string](t, c)
		if _, err := p.AppendUpTo([]byte("head"), v, size); err != nil {
			t.Errorf("%T at its size: %v", c, err)
		}
		if _, err := p.AppendUpTo(nil, v, size-1); !errors.Is(err, codec.ErrTooLarge) {
			t.Errorf("%T with a byte less: %v", c, err)
		}
	}
}

func TestHugeValueAndQueryCostNoHugeBuffer(t *testing.T) {
	huge := slices.Repeat([]string{strings.Repeat("x", 1000)}, 200_000)
	c, err := cache.New(cache.Config{Service: "test"})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	lines, err := cache.Define(c, cache.Spec[cache.Query[[]string], []string]{
		Name: "lines", TTL: time.Hour,
		Load: func(context.Context, cache.Query[[]string]) ([]string, error) { return huge, nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	const most = 100 << 20 // append makes about five times the limit of 8 MiB, most of it garbage at once
	var got []string
	bytes := allocated(func() { got, err = lines.Get(t.Context(), cache.QueryOf([]string{})) })
	if err != nil || len(got) != len(huge) || bytes > most {
		t.Errorf("the value: %d lines in %d bytes, with error %v", len(got), bytes, err)
	}
	bytes = allocated(func() { _, err = lines.Get(t.Context(), cache.QueryOf(huge)) })
	if mentions(t, err, "too large"); bytes > most {
		t.Errorf("the query took %d bytes", bytes)
	}
}
