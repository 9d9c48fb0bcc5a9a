package keyspace_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/lamina/lamina/keyspace"
)

func refusal[K comparable](s keyspace.Schema) error {
	_, err := keyspace.NewBuilder[K](s)
	return err
}

func TestNewBuilderNamesWhatItRefuses(t *testing.T) {
	with := func(change func(*keyspace.Schema)) error {
		s := schema(nil, nil)
		change(&s)
		return refusal[int](s)
	}
	var many []*keyspace.Dimension
	for i := range 17 {
		many = append(many, keyspace.NewDimension("d"+strconv.Itoa(i), nil))
	}
	anybody := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true, Default: "guest"})
	for want, err := range map[string]error{
		"field Service is empty":          with(func(s *keyspace.Schema) { s.Service = "" }),
		`field Service "a:b"`:             with(func(s *keyspace.Schema) { s.Service = "a:b" }),
		"field Entity is 65 bytes":        with(func(s *keyspace.Schema) { s.Entity = strings.Repeat("e", 65) }),
		`field Entity "gen" is reserved`:  with(func(s *keyspace.Schema) { s.Entity = "gen" }),
		"field Version is -1":             with(func(s *keyspace.Schema) { s.Version = -1 }),
		"field Vary: a dimension is nil":  refusal[int](schema(nil, dims(nil))),
		`name "a b"`:                      refusal[int](schema(dims(keyspace.NewDimension("a b", nil)), nil)),
		`"tenant" is listed twice`:        refusal[int](schema(dims(tenant), dims(tenant))),
		`Scope: dimension "locale" has a`: refusal[int](schema(dims(locale), nil)),
		`Vary: dimension "user" has a`:    refusal[int](schema(nil, dims(anybody))),
		"hold 17 dimensions":              refusal[int](schema(nil, many)),
		"id has type float64":             refusal[float64](schema(nil, nil)),
		"id has type *int":                refusal[*int](schema(nil, nil)),
		"id.In.V has type fmt.Stringer":   refusal[struct{ In struct{ V fmt.Stringer } }](schema(nil, nil)),
		"id[0] has type float64":          refusal[[2]float64](schema(nil, nil)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestShapeCoversTheKey(t *testing.T) {
	ctx := tenant.With(t.Context(), "42")
	other := schema(nil, nil)
	other.Shape = "another"
	seen := make(map[string]bool)
	for _, key := range []string{
		build(ctx, t, schema(nil, nil), 1),
		build(ctx, t, other, 1),
		build(ctx, t, schema(nil, nil), "1"),
		build(ctx, t, schema(nil, nil), struct{ A, B int }{}),
		build(ctx, t, schema(nil, nil), struct{ B, A int }{}),
		build(ctx, t, schema(dims(tenant), nil), 1),
		build(ctx, t, schema(nil, dims(tenant)), 1),
		build(ctx, t, schema(nil, dims(locale)), 1),
	} {
		parsed, err := keyspace.Parse(key)
		if err != nil || seen[parsed.Shape] {
			t.Errorf("%s: its shape is not its own (%v)", key, err)
		}
		seen[parsed.Shape] = true
	}
}

type broken struct{ panics bool }

func (b broken) MarshalText() ([]byte, error) {
	if b.panics {
		panic("no text")
	}
	return nil, errors.New("no text")
}

func TestAppendLeavesTheBufferOnAnError(t *testing.T) {
	b, err := keyspace.NewBuilder[broken](schema(dims(tenant), nil))
	if err != nil {
		t.Fatal(err)
	}
	ctx := tenant.With(t.Context(), "42")
	for _, c := range []struct {
		ctx        context.Context
		generation string
		id         broken
		want       string
	}{
		{t.Context(), "1", broken{}, `missing dimension "tenant"`},
		{ctx, "A:", broken{}, "lower-case letters and digits"},
		{ctx, "1", broken{}, "id: no text"},
		{ctx, "1", broken{panics: true}, "panicked: no text"},
	} {
		got, err := b.Append(c.ctx, []byte("GET "), c.generation, c.id)
		if string(got) != "GET " || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %q, %v; want the buffer and an error with %q", got, err, c.want)
		}
	}
}

func TestAppendDoesNotAllocate(t *testing.T) {
	type id struct {
		N    int
		Text string
		Raw  [16]byte
	}
	b, err := keyspace.NewBuilder[id](schema(dims(tenant), dims(locale, token)))
	if err != nil {
		t.Fatal(err)
	}
	ctx := token.With(locale.With(tenant.With(t.Context(), "42"), "de"), "hunter2")
	buf := make([]byte, 0, 512)
	if n := testing.AllocsPerRun(100, func() { _, err = b.Append(ctx, buf, "1", id{N: 915, Text: "a b"}) }); n != 0 || err != nil {
		t.Errorf("%v allocations (%v), want none", n, err)
	}
}
