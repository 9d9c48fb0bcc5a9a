package grammar_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/seal"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
)

func encoder[K comparable](t *testing.T) *grammar.IDEncoder[K] {
	t.Helper()
	e, err := grammar.NewIDEncoder[K]()
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestHiddenIDs(t *testing.T) {
	d, err := seal.NewDigester(bytes.Repeat([]byte{1}, seal.KeySize))
	if err != nil {
		t.Fatal(err)
	}
	plain := encoder[string](t)
	hidden := plain.Hidden(d, "user")
	const prefix = "shop:gen:record:user:"
	key, err := hidden.Append(append(make([]byte, 0, 200), prefix...), "a@example.com")
	if want := prefix + "#c48473dac35ceae7eced9da8cb8c65ad"; err != nil || string(key) != want {
		t.Errorf("got %s, %v; other releases write %s", key, err, want)
	}
	if parsed, err := keyspace.Parse(string(key)); err != nil || !parsed.ID[0].Digested {
		t.Errorf("Parse gave %+v, %v", parsed, err)
	}
	if key, _ = hidden.Append(key[:0], strings.Repeat("sesame", 20)); bytes.Contains(key[:cap(key)], []byte("sesame")) {
		t.Errorf("the buffer still holds the id: %q", key[:cap(key)])
	}
	if key, _ = plain.Append(nil, "a"); string(key) != "a" || hidden.Shape() == plain.Shape() {
		t.Error("Hidden changed the encoder that it was made from, or kept its shape")
	}
}

func TestNormalizeSkipsAQueryThatFailed(t *testing.T) {
	type id struct {
		Org    int
		Filter cache.Query[any]
	}
	normalize := encoder[id](t).GuardNormalize(func(id) id { return id{} })
	if failed := (id{1, cache.QueryOf[any](t)}); normalize(failed) != failed || normalize(id{1, cache.QueryOf[any](1)}) != (id{}) {
		t.Error("only the id whose query has no encoding may be left alone")
	}
}
