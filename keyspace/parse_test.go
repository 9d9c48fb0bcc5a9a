package keyspace_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
)

// awkward returns text made of pieces that mean something in a key. It draws from few of them, so
// that texts which would collide under a careless encoder come up often.
func awkward(r *rand.Rand, least int) string {
	pieces := []string{"a", ":", "=", ",", "%", "%3A", "#", "##", ":g1:", ":b=", "{", "}", "*", " ", "\n", "\xff", strings.Repeat("x", 31)}
	var text string
	for range least + r.IntN(3) {
		text += pieces[r.IntN(len(pieces))]
	}
	return text
}

func TestKeysAreInjectiveAndParseBack(t *testing.T) {
	type id struct{ A, B string }
	type input struct {
		id     id
		values [6]string
	}
	var all []*keyspace.Dimension
	for i, name := range []string{"s", "t", "a", "b", "c", "d"} {
		all = append(all, keyspace.NewDimension(name, &keyspace.DimensionOptions{Secret: i == 3}))
	}
	builder, err := keyspace.NewBuilder[id](schema(all[:2], all[2:]))
	if err != nil {
		t.Fatal(err)
	}
	r := rand.New(rand.NewPCG(1, 2))
	seen := make(map[string]input)
	var in input
	var tails, digests int
	for round := range 20_000 {
		// Most inputs differ from the last in two neighbouring parts only.
		parts := []*string{&in.values[0], &in.values[1], &in.id.A, &in.id.B, &in.values[2], &in.values[3], &in.values[4], &in.values[5]}
		if at := r.IntN(len(parts) - 1); round%50 != 0 {
			parts = parts[at : at+2]
		}
		for _, part := range parts {
			if *part = awkward(r, 1); part == &in.id.A || part == &in.id.B {
				*part = awkward(r, 0)
			}
		}
		ctx := t.Context()
		for i, d := range all {
			ctx = d.With(ctx, in.values[i])
		}
		built, err := builder.Append(ctx, nil, "7", in.id)
		key := string(built)
		if other, ok := seen[key]; err != nil || ok && other != in {
			t.Fatalf("%q and %q give %s (%v)", in, other, key, err)
		}
		seen[key] = in
		if len(key) > 250 || strings.ContainsAny(key, "{}*?[]\\ \n") || !utf8.ValidString(key) {
			t.Fatalf("%q is too long or holds a raw special byte", key)
		}

		got, err := keyspace.Parse(key)
		if err != nil || got.Kind != keyspace.KindEntry || got.Service != "catalog" || got.Entity != "product" || got.Version != 1 {
			t.Fatalf("Parse(%s) = %+v, %v", key, got, err)
		}
		want := func(name, text string, secret bool) keyspace.Part {
			if escaped := string(grammar.AppendEscaped(nil, text)); secret || len(escaped) > 64 {
				digests++
				return keyspace.Part{Name: name, Value: digest(escaped), Digested: true}
			}
			return keyspace.Part{Name: name, Value: text}
		}
		var wantParts []keyspace.Part
		for i, d := range all {
			if i == 2 {
				joined := string(grammar.AppendEscaped(append(grammar.AppendEscaped(nil, in.id.A), ','), in.id.B))
				if len(joined) > 64 {
					wantParts = append(wantParts, keyspace.Part{Value: digest(joined), Digested: true})
				} else {
					wantParts = append(wantParts, keyspace.Part{Value: in.id.A}, keyspace.Part{Value: in.id.B})
				}
			}
			wantParts = append(wantParts, want(d.Name(), in.values[i], i == 3))
		}
		gotParts := append(append(got.Scope, got.ID...), got.Vary...)
		if got.Tail != "" {
			tails++
			wantParts = wantParts[:min(len(gotParts), len(wantParts)-1)]
		}
		if fmt.Sprint(gotParts) != fmt.Sprint(wantParts) {
			t.Fatalf("Parse(%s)\n got %+v\nwant %+v", key, gotParts, wantParts)
		}
	}
	if tails == 0 || digests == 0 {
		t.Errorf("the inputs gave %d overlong keys and %d digests; both must occur", tails, digests)
	}
}

var foreignKeys = []string{
	"", "session:42", "catalog", "catalog:gen", "catalog:gen:all:x", "catalog:gen:nothing", "catalog:gen:scope:tenant",
	"catalog:gen:scope:a=1:b=2", "catalog:gen:tag:", "catalog:gen:record:product", "catalog:lease:", "cat alog:gen:all",
	"catalog:product:1-ab:g1:1", "catalog:product:v01-ab:g1:1", "catalog:product:v1:g1:1", "catalog:product:v1-AB:g1:1",
	"catalog:product:v1-ab:1:1", "catalog:product:v1-ab:g1", "catalog:product:v1-ab:g1:1:2", "catalog:product:v1-ab:g1:a b",
	"catalog:product:v1-ab:g1:%61", "catalog:product:v1-ab:g1:%3a", "catalog:product:v1-ab:g1:%", "catalog:product:v1-ab:g1:#12",
	"catalog:product:v1-ab:g1:1:b=1:a=1", "catalog:product:v1-ab:g1:1:a=", "catalog:product:v1-ab:g1:1:##",
	"catalog:gen:tag:" + strings.Repeat("x", 65), strings.Repeat("a:", 200),
}

func TestParseRefusesForeignKeys(t *testing.T) {
	for _, key := range foreignKeys {
		if got, err := keyspace.Parse(key); err == nil || !strings.Contains(err.Error(), "not a lamina key") {
			t.Errorf("Parse(%q) = %+v, %v", key, got, err)
		}
	}
}

// format is the inverse of Parse, for entry and record keys.
func format(k keyspace.Key) string {
	part := func(p keyspace.Part) string {
		if p.Digested {
			return "#" + p.Value
		}
		return string(grammar.AppendEscaped(nil, p.Value))
	}
	segments := []string{k.Service, k.Entity, "v" + strconv.Itoa(k.Version) + "-" + k.Shape}
	if k.Kind == keyspace.KindRecordGeneration {
		segments = []string{k.Service, string(k.Kind), k.Entity}
	}
	for _, p := range k.Scope {
		segments = append(segments, p.Name+"="+part(p))
	}
	if k.Generation != "" {
		segments = append(segments, "g"+k.Generation)
	}
	if k.ID != nil {
		var fields []string
		for _, p := range k.ID {
			fields = append(fields, part(p))
		}
		segments = append(segments, strings.Join(fields, ","))
	}
	for _, p := range k.Vary {
		segments = append(segments, p.Name+"="+part(p))
	}
	if k.Tail != "" {
		segments = append(segments, "##"+k.Tail)
	}
	return strings.Join(segments, ":")
}

// FuzzParse checks that Parse never panics, and accepts only one spelling of each key.
func FuzzParse(f *testing.F) {
	for _, key := range foreignKeys {
		f.Add(key)
	}
	f.Add("catalog:product:v1-9f3a2c1d:tenant=42:g1x9k3f0a:a%2Cb,c:locale=de:##" + digest(""))
	f.Add("catalog:gen:record:product:tenant=#" + digest("") + ":915")
	f.Fuzz(func(t *testing.T, key string) {
		k, err := keyspace.Parse(key)
		if err == nil && (k.Kind == keyspace.KindEntry || k.Kind == keyspace.KindRecordGeneration) && format(k) != key {
			t.Errorf("%q parses as %q", key, format(k))
		}
	})
}
