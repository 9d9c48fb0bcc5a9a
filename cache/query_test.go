package cache_test

import (
	"context"
	"math"
	"math/big"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

type searchFilter struct {
	Tags     []string
	MaxPrice *float64
	Attrs    map[string]any
	Since    time.Time
	cursor   int `msgpack:"-"`
}

type searchQuery = cache.Query[searchFilter]

func newSearchFilter() searchFilter {
	return searchFilter{[]string{"a", "b"}, new(9.5), map[string]any{"x": 1, "y": []any{true}, "z": nil}, time.Unix(1e9, 0).UTC(), 7}
}

func TestQueryIsAnIDInEveryTier(t *testing.T) {
	f, ctx, loads := onRedis(t), t.Context(), 0
	spec := cache.Spec[searchQuery, int]{Load: func(_ context.Context, q searchQuery) (int, error) {
		filter := q.Value()
		wantEqual(t, "the loader's filter", filter, newSearchFilter())
		filter.Tags[0] = "changed by the loader"
		loads++
		return loads, nil
	}}
	xn := f.node()
	x, y := defineOn(xn, spec), defineOn(f.node(), spec)

	mine := newSearchFilter()
	q := cache.QueryOf(mine)
	mine.Tags[0], *mine.MaxPrice, mine.Attrs["x"] = "changed by the caller", 0, 2
	wantGet(ctx, t, x, q, 1)
	wantGet(ctx, t, x, cache.QueryOf(newSearchFilter()), 1)
	wantGet(ctx, t, y, cache.QueryOf(newSearchFilter()), 1)
	wantEqual(t, "the filter", q.Value(), newSearchFilter())
	wantCached(ctx, t, x, cache.QueryOf(mine), false)

	key, err := x.Key(ctx, q)
	noErr(t, err)
	_, err = keyspace.Parse(key)
	noErr(t, err)

	noErr(t, cache.Invalidate(ctx, xn.Cache, "item", nil, q))
	wantGet(ctx, t, x, q, 2)
	wantMention(t, cache.Invalidate(ctx, xn.Cache, "item", nil, cache.QueryOf([]string{"a"})), "not written as")
	wantMention(t, cache.Invalidate(ctx, xn.Cache, "item", nil, strings.Repeat("0", 32)), "not written as")
}

func sameQuery[T any](t *testing.T, want bool, a, b T) {
	t.Helper()
	if got := cache.QueryOf(a) == cache.QueryOf(b); got != want {
		t.Errorf("the queries of %#v and %#v: == is %v", a, b, got)
	}
}

func TestEqualFiltersAreOneQuery(t *testing.T) {
	now, minusZero := time.Now(), math.Copysign(0, -1)
	_, offset := now.Zone()
	large, backwards := map[int]int{}, map[int]int{}
	for i := range 100 {
		large[i], backwards[99-i] = i, 99-i
	}
	sameQuery(t, true, large, backwards)
	sameQuery(t, true, []any{0.0, float32(0), math.NaN()}, []any{minusZero, float32(minusZero), -math.NaN()})
	sameQuery(t, true, struct{ C complex128 }{}, struct{ C complex128 }{complex(minusZero, minusZero)})
	sameQuery(t, true, now, now.Round(0).In(time.FixedZone("", offset)))
	sameQuery(t, true, now.UTC(), now.In(time.FixedZone("UTC", 0)))
	sameQuery(t, true, big.NewInt(6), new(big.Int).Mul(big.NewInt(2), big.NewInt(3)))
	wantEqual(t, "the zero query", cache.QueryOf(searchFilter{}), searchQuery{})
	wantEqual(t, "its value", searchQuery{}.Value(), searchFilter{})

	sameQuery(t, false, nil, []int{})
	sameQuery(t, false, nil, new(0))
	sameQuery[any](t, false, nil, 0)
	sameQuery[any](t, false, 1, int64(1))
	sameQuery(t, false, []string{"a", "b"}, []string{"b", "a"})
	sameQuery(t, false, []string{"a,b"}, []string{"a", "b"})
	sameQuery(t, false, now.UTC(), now.In(time.FixedZone("", 3600)))
	sameQuery(t, false, searchFilter{cursor: 1}, searchFilter{cursor: 2})
}

func keyOfID[K comparable](t *testing.T, id K) string {
	t.Helper()
	b, err := keyspace.NewBuilder[K](keyspace.Schema{Service: "s", Entity: "e"})
	noErr(t, err)
	key, err := b.Append(t.Context(), nil, "0", id)
	noErr(t, err)
	return strings.TrimPrefix(string(key), "s:e:v0-")
}

// Other releases write these keys. Each id is the SHA-256, cut to 128 bits, of the msgpack in the comment above it.
func TestGoldenQueries(t *testing.T) {
	type Paging struct{ Limit int8 }
	type paged struct {
		Paging
		Weights map[int]float32
	}
	type scoped struct {
		Org    int
		Filter cache.Query[[]string]
	}
	for want, got := range map[string]string{
		// 85 a5"Attrs" 83 a1"x" 92 a3"int" 01 a1"y" 92 a5"[]any" 91 92 a4"bool" c3 a1"z" c0 a8"MaxPrice" cb 4023000000000000
		// a5"Since" d6ff 3b9aca00 a4"Tags" 92 a1"a" a1"b" a6"cursor" 07
		"grlb4qh6:g0:86c4aaf2280f32bd86af7e868d35be92": keyOfID(t, cache.QueryOf(newSearchFilter())),
		// 82 a3"(1)" 81 a5"Limit" ff a7"Weights" 94 01 ca 00000000 02 ca 7fc00000
		"mhaitd7u:g0:25906082f560f94e305cbb84aef56b33": keyOfID(t, cache.QueryOf(paged{Paging{-1}, map[int]float32{2: float32(math.NaN()), 1: 0}})),
		// 94 d6ff 00000001 cd 0e10 a0 a0
		"pu3r9t0v:g0:ee7d81ff407cf950b00507e8c7d4f9ee": keyOfID(t, cache.QueryOf(time.Unix(1, 0).In(time.FixedZone("", 3600)))),
		// no bytes
		"jfia0edo:g0:7,e3b0c44298fc1c149afbf4c8996fb924": keyOfID(t, scoped{Org: 7}),
		// An array is written as its elements.
		"r1m20m3c:g0:1,-2,3": keyOfID(t, [3]int16{1, -2, 3}),
	} {
		if got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestQueryKeysAcrossBuilds(t *testing.T) {
	type before struct {
		Tags []string
		Page int
	}
	type renamed struct {
		Page int `json:"page"`
		Tags []string
	}
	type widened struct {
		Tags []string
		Sort *string
		Page int
	}
	key := keyOfID(t, cache.QueryOf(before{[]string{"a"}, 2}))
	wantEqual(t, "key", keyOfID(t, cache.QueryOf(renamed{2, []string{"a"}})), key)

	// A build whose filter has one more field keeps its own entries, and still invalidates the other's.
	f, ctx := onRedis(t), t.Context()
	n := f.node()
	old, next := defineOn(n, cache.Spec[cache.Query[before], int]{}), defineOn(f.node(), cache.Spec[cache.Query[widened], int]{})
	noErr(t, old.Set(ctx, cache.QueryOf(before{Page: 2}), 1))
	wantCached(ctx, t, next, cache.QueryOf(widened{Page: 2}), false)
	noErr(t, next.Invalidate(ctx, cache.QueryOf(widened{Page: 2})))
	wantCached(ctx, t, defineOn(f.node(), cache.Spec[cache.Query[before], int]{}), cache.QueryOf(before{Page: 2}), false)
}

func TestDefineRefusesWhatCannotBeAQuery(t *testing.T) {
	type bad struct {
		Less  func(a, b int) bool
		Order interface{ SQL() string }
		After *timestamppb.Timestamp
	}
	n := (&fleet{t: t}).node()
	err := defineError[struct{ Filter cache.Query[bad] }, int](n)
	for _, words := range []string{"id.Filter: cache_test.bad cannot be a query", "field Less is a func", "field Order is an interface", "field After is a protobuf"} {
		wantMention(t, err, words)
	}
	wantMention(t, defineError[struct{ Price *float64 }, int](n), "cache.Query")
}

type brokenMarshaler struct{ n *int }

func (brokenMarshaler) MarshalBinary() ([]byte, error) { panic("sesame") }
func (*brokenMarshaler) UnmarshalBinary([]byte) error  { return nil }

func TestQueryThatCannotBeEncodedFailsItsCall(t *testing.T) {
	type filter struct {
		Next    *filter
		Value   any
		Pattern *regexp.Regexp
		Weights map[float64]int
		Broken  brokenMarshaler
	}
	ring := new(filter)
	ring.Next = ring
	e := defineOn((&fleet{t: t}).node(), cache.Spec[cache.Query[filter], int]{
		Load: func(context.Context, cache.Query[filter]) (int, error) { return 1, nil },
	})
	wantGet(t.Context(), t, e, cache.Query[filter]{}, 1)
	for words, v := range map[string]filter{
		"cyclic":               *ring,
		"is a func":            {Value: struct{ Less func() }{}},
		"changes Pattern":      {Pattern: regexp.MustCompilePOSIX("a|ab")},
		"Weights: two keys":    {Weights: map[float64]int{math.NaN(): 1, -math.NaN(): 2}},
		"a marshaler panicked": {Broken: brokenMarshaler{new(1)}},
		"the limit is 8388608": {Value: make([]byte, 8<<20)},
	} {
		q := cache.QueryOf(v)
		_, err := e.Get(t.Context(), q)
		wantMention(t, err, words)
		wantMention(t, e.Invalidate(t.Context(), q), words)
		wantEqual(t, "value", q.Value(), filter{})
	}
}

func TestArrayOfIntegersIsAnID(t *testing.T) {
	f, ctx := onRedis(t), t.Context()
	spec := cache.Spec[[3]int32, int32]{Load: func(_ context.Context, tile [3]int32) (int32, error) { return tile[1], nil }}
	wantGet(ctx, t, defineOn(f.node(), spec), [3]int32{1, 23, -4}, 23)
	other := defineOn(f.node(), spec)
	wantCached(ctx, t, other, [3]int32{1, 23, -4}, true)
	wantCached(ctx, t, other, [3]int32{12, 3, -4}, false)
}

func BenchmarkQueryOf(b *testing.B) {
	filter := searchFilter{Tags: []string{"kitchen", "sale"}, MaxPrice: new(9.5), cursor: 40}
	for b.Loop() {
		cache.QueryOf(filter)
	}
}
