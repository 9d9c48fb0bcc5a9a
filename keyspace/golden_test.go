package keyspace_test

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/keyspace/grammar"
)

var (
	tenant = keyspace.NewDimension("tenant", nil)
	locale = keyspace.NewDimension("locale", &keyspace.DimensionOptions{Default: "en"})
	token  = keyspace.NewDimension("token", &keyspace.DimensionOptions{Secret: true, Identity: true})
)

func dims(d ...*keyspace.Dimension) []*keyspace.Dimension { return d }

func schema(scope, vary []*keyspace.Dimension) keyspace.Schema {
	return keyspace.Schema{Service: "catalog", Entity: "product", Version: 1, Shape: "a shape", Scope: scope, Vary: vary}
}

func build[K comparable](ctx context.Context, t *testing.T, s keyspace.Schema, id K) string {
	t.Helper()
	b, err := keyspace.NewBuilder[K](s)
	if err != nil {
		t.Fatal(err)
	}
	key, err := b.Append(ctx, nil, "1x9k", id)
	if err != nil {
		t.Fatal(err)
	}
	return string(key)
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:16])
}

type level int

func (level) MarshalText() ([]byte, error) { return []byte("unknown"), nil }

// A UUID has the layout and the text of a uuid.UUID, which test/libraries tries.
type UUID [16]byte

func (g UUID) MarshalText() ([]byte, error) { return []byte(g.String()), nil }

func (g UUID) String() string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", g[:4], g[4:6], g[6:8], g[8:10], g[10:])
}

// Released builds have written these keys. None may change.
func TestGoldenEntryKeys(t *testing.T) {
	ctx := token.With(locale.With(tenant.With(t.Context(), "42"), "de"), "hunter2")
	plain := schema(nil, nil)
	type pair struct{ A, B string }
	type region struct {
		UUID
		zone int8
	}
	id := UUID{0x0f, 0x8f, 0xad, 0x5b, 0xd9, 0xcb, 0x46, 0x9f, 0xa1, 0x65, 0x70, 0x86, 0x77, 0x28, 0x95, 0x0e}
	for _, c := range []struct{ got, want string }{
		{build(ctx, t, schema(dims(tenant), dims(locale)), 915), "catalog:product:v1-mfrjak2p:tenant=42:g1x9k:915:locale=de"},
		{build(ctx, t, schema(nil, dims(token, tenant, locale)), 1), "catalog:product:v1-33emhehn:g1x9k:1:locale=de:tenant=42:token=#" + digest("hunter2")},
		{build(ctx, t, plain, int8(-128)), "catalog:product:v1-chnlim88:g1x9k:-128"},
		{build(ctx, t, plain, ^uint64(0)), "catalog:product:v1-chnlim88:g1x9k:18446744073709551615"},
		{build(ctx, t, plain, level(3)), "catalog:product:v1-chnlim88:g1x9k:3"},
		{build(ctx, t, plain, true), "catalog:product:v1-admfabvl:g1x9k:true"},
		{build(ctx, t, plain, ""), "catalog:product:v1-udaemsuq:g1x9k:"},
		{build(ctx, t, plain, "a:b={c},*?[ ]%#\\\né/@+"), "catalog:product:v1-udaemsuq:g1x9k:a%3Ab%3D%7Bc%7D%2C%2A%3F%5B%20%5D%25%23%5C%0A%C3%A9/@+"},
		{build(ctx, t, plain, strings.Repeat("x", 64)), "catalog:product:v1-udaemsuq:g1x9k:" + strings.Repeat("x", 64)},
		{build(ctx, t, plain, strings.Repeat("x", 65)), "catalog:product:v1-udaemsuq:g1x9k:#" + digest(strings.Repeat("x", 65))},
		{build(ctx, t, plain, [2]byte{0xab, 1}), "catalog:product:v1-2meljja9:g1x9k:ab01"},
		{build(ctx, t, plain, id), "catalog:product:v1-e3gbp6sf:g1x9k:" + id.String()},
		{build(ctx, t, plain, netip.MustParseAddr("::1")), "catalog:product:v1-e3gbp6sf:g1x9k:%3A%3A1"},
		{build(ctx, t, plain, pair{"a,b", "c"}), "catalog:product:v1-touia63s:g1x9k:a%2Cb,c"},
		{build(ctx, t, plain, region{id, 7}), "catalog:product:v1-a1fvf65d:g1x9k:" + id.String() + ",7"},
		{build(ctx, t, plain, struct{}{}), "catalog:product:v1-q9undtvh:g1x9k:"},
	} {
		if c.got != c.want {
			t.Errorf("key\n got %s\nwant %s", c.got, c.want)
		}
	}
}

func TestGoldenOverlongKey(t *testing.T) {
	ctx, long := t.Context(), strings.Repeat("x", 64)
	var vary []*keyspace.Dimension
	for _, name := range []string{"a", "b", "c", "d"} {
		d := keyspace.NewDimension(name, nil)
		vary, ctx = append(vary, d), d.With(ctx, long)
	}
	kept := "catalog:product:v1-rmiqcqap:g1x9k:1:a=" + long + ":b=" + long + ":"
	want := kept + "##" + digest(kept+"c="+long+":d="+long)
	if got := build(ctx, t, schema(nil, vary), 1); got != want {
		t.Errorf("key\n got %s\nwant %s", got, want)
	}
}

// Generation names are how builds invalidate each other's entries.
func TestGoldenGenerationKeys(t *testing.T) {
	const s = grammar.Service("catalog")
	for _, c := range []struct {
		got, want string
		kind      keyspace.Kind
	}{
		{s.All(), "catalog:gen:all", keyspace.KindAllGeneration},
		{s.Entity("product"), "catalog:gen:entity:product", keyspace.KindEntityGeneration},
		{s.Scope("tenant", "4 2", false), "catalog:gen:scope:tenant=4%202", keyspace.KindScopeGeneration},
		{s.Scope("token", "hunter2", true), "catalog:gen:scope:token=#" + digest("hunter2"), keyspace.KindScopeGeneration},
		{s.Tag("summer:sale"), "catalog:gen:tag:summer%3Asale", keyspace.KindTagGeneration},
		{s.Tags(), "catalog:gen:tags", keyspace.KindTagsGeneration},
		{s.Lease("catalog:product", 1<<61), "catalog:lease:1nw5mi9qqxkqm", keyspace.KindLease},
	} {
		if key, err := keyspace.Parse(c.got); c.got != c.want || err != nil || key.Kind != c.kind {
			t.Errorf("got %s, of kind %q (%v); want %s, of kind %q", c.got, key.Kind, err, c.want, c.kind)
		}
	}
	if got, want := string(grammar.AppendGeneration(nil, []uint64{1 << 61, 1<<61 + 1, 1<<62 - 1})), "ik99e296klq1"; got != want {
		t.Errorf("digest of wide generations: got %s, want %s", got, want)
	}
}
