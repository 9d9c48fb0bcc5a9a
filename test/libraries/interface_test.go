package libraries_test

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
)

// A grid is the range of the values that anything draws. A narrow one makes values that are nearly alike.
type grid struct {
	numbers *rapid.Generator[int64]
	texts   *rapid.Generator[string]
	length  int
}

var (
	wide   = grid{rapid.Int64(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }), 4}
	narrow = grid{rapid.Int64Range(0, 1), rapid.SampledFrom([]string{"", "a", "int", "\xa1a"}), 2}
)

var scalarTypes = []reflect.Type{
	reflect.TypeFor[bool](), reflect.TypeFor[string](), reflect.TypeFor[json.Number](), reflect.TypeFor[time.Time](),
	reflect.TypeFor[int](), reflect.TypeFor[int8](), reflect.TypeFor[int16](), reflect.TypeFor[int32](), reflect.TypeFor[int64](),
	reflect.TypeFor[uint](), reflect.TypeFor[uint8](), reflect.TypeFor[uint16](), reflect.TypeFor[uint32](), reflect.TypeFor[uint64](),
	reflect.TypeFor[float32](), reflect.TypeFor[float64](),
}

// heldType draws a type for an interface to hold: one of base, inside up to two slices, maps and pointers.
func heldType(t *rapid.T, base []reflect.Type) reflect.Type {
	typ := rapid.SampledFrom(base).Draw(t, "base")
	if rapid.Bool().Draw(t, "nested") {
		typ = reflect.TypeFor[any]()
	}
	for i := 0; i < 2 && (typ.Kind() == reflect.Interface || rapid.Bool().Draw(t, "wrapped")); i++ {
		typ = rapid.SampledFrom([]reflect.Type{
			reflect.SliceOf(typ), reflect.MapOf(reflect.TypeFor[string](), typ), reflect.PointerTo(typ),
		}).Draw(t, "type")
	}
	return typ
}

// fill gives v a random value, with interfaces up to depth inside one another.
func (g grid) fill(t *rapid.T, v reflect.Value, base []reflect.Type, depth int) {
	part := func(typ reflect.Type, depth int) reflect.Value {
		p := reflect.New(typ).Elem()
		g.fill(t, p, base, depth)
		return p
	}
	n := g.numbers.Draw(t, "number")
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(0, n).UTC()))
	case kind == reflect.Bool:
		v.SetBool(n%2 == 0)
	case v.CanInt():
		v.SetInt(n)
	case v.CanUint():
		v.SetUint(uint64(n))
	case v.CanFloat():
		v.SetFloat(float64(n) / 3)
	case kind == reflect.String:
		v.SetString(g.texts.Draw(t, "text"))
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			g.fill(t, field, base, depth)
		}
	case depth == 0 || rapid.IntRange(0, 5).Draw(t, "present") == 0:
	case kind == reflect.Interface:
		v.Set(part(heldType(t, base), depth-1))
	case kind == reflect.Pointer:
		v.Set(part(v.Type().Elem(), depth).Addr())
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
		for range rapid.IntRange(0, g.length).Draw(t, "length") {
			v.Set(reflect.Append(v, part(v.Type().Elem(), depth)))
		}
	default:
		v.Set(reflect.MakeMap(v.Type()))
		for range rapid.IntRange(0, g.length).Draw(t, "length") {
			v.SetMapIndex(part(v.Type().Key(), depth), part(v.Type().Elem(), depth))
		}
	}
}

func anything[V any](t *rapid.T, g grid, base []reflect.Type) (v V) {
	g.fill(t, reflect.ValueOf(&v).Elem(), base, 4)
	return v
}

func TestEveryValueWithInterfacesComesBack(t *testing.T) {
	type pair struct {
		Key   string
		Value any
	}
	type document struct {
		Body  any
		Attrs map[string]any
		Pairs []pair
	}
	p := plan[document](t, codec.Msgpack{Types: &codec.Types{"pair": pair{}}})
	base := append([]reflect.Type{reflect.TypeFor[pair]()}, scalarTypes...)
	rapid.Check(t, func(t *rapid.T) {
		want := anything[document](t, wide, base)
		data, err := p.Append(nil, want)
		if err != nil {
			t.Fatal(err)
		}
		got, err := p.Decode(data)
		clear(data)
		if err != nil || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(p.Copy(got), want) {
			t.Fatalf("got %#v, %v", got, err)
		}
		if path, differ := p.Diff(got, p.Copy(got)); differ {
			t.Fatalf("a copy differs at %s", path)
		}
	})
}

type filter struct {
	Names  []string
	Min    *float64
	Ranges map[int8][]bool
	Inner  struct{ A, B string }
	Extra  any
}

// A query's value is its filter, so different filters have different queries.
func TestEveryQueryGivesItsFilterBack(t *testing.T) {
	p := plan[filter](t, nil)
	rapid.Check(t, func(t *rapid.T) {
		want := anything[filter](t, wide, scalarTypes)
		q := cache.QueryOf(want)
		if got := q.Value(); !reflect.DeepEqual(got, want) || cache.QueryOf(p.Copy(want)) != q {
			t.Fatalf("got %#v", got)
		}
	})
}

func TestQueriesShareAKeyOnlyIfTheirFiltersAreEqual(t *testing.T) {
	p, byKey, repeats := plan[filter](t, nil), map[string]filter{}, 0
	var previous filter
	rapid.Check(t, func(rt *rapid.T) {
		// Change one field at a time, so that many filters are nearly alike and some are equal.
		drawn := reflect.ValueOf(anything[filter](rt, narrow, scalarTypes))
		for i := range drawn.NumField() {
			for _, f := range []filter{{}, previous} {
				reflect.ValueOf(&f).Elem().Field(i).Set(drawn.Field(i))
				key := keyOf(t, cache.QueryOf(f))
				if other, seen := byKey[key]; seen && !reflect.DeepEqual(f, other) {
					rt.Fatalf("%#v and %#v share a key", f, other)
				} else if seen {
					repeats++
				}
				equal := reflect.DeepEqual(f, previous)
				if _, differ := p.Diff(f, previous); equal != (key == keyOf(t, cache.QueryOf(previous))) || equal == differ {
					rt.Fatalf("%#v and %#v: their keys or Diff disagree with DeepEqual", f, previous)
				}
				byKey[key] = f
			}
		}
		previous = drawn.Interface().(filter)
	})
	if len(byKey) < 500 || repeats < 500 {
		t.Errorf("only %d keys and %d repeats were tried", len(byKey), repeats)
	}
}
