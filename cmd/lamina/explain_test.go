package main_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
	"github.com/lamina/lamina/internal/envelope"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/keyspace"
)

type explanation struct {
	Status      string
	Reasons     []string
	TTL         int64  `json:"ttl_ms"`
	CurrentKey  string `json:"current_key"`
	Generations []struct{ Key, State string }
	Value       json.RawMessage
}

func (t tool) explains(key, status string, reasons ...string) explanation {
	t.Helper()
	e := toolJSON[explanation](t, "explain", key)
	if e.Status != status || e.Value != nil {
		t.Errorf("%s is %s (%q) with the value %s; want %s and none", key, e.Status, e.Reasons, e.Value, status)
	}
	t.has(strings.Join(e.Reasons, "\n"), reasons...)
	return e
}

func (t tool) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func explainSaysWhyAnEntryIsInvalid(lamina tool, nodes []*testserver.RedisServer) {
	c, ctx := lamina.service("shop"), lamina.tenant("a b")
	products := defineRevisions(lamina, c, cache.Spec[int, int64]{Name: "product", Scope: dimList{tenantDim}})
	pages := mustDefine(lamina, c, cache.Spec[string, int64]{
		Name: "page", Version: 2, TTL: time.Hour, Scope: dimList{tenantDim}, Vary: dimList{localeDim},
		Load: func(ctx context.Context, _ string) (int64, error) {
			cache.Tag(ctx, "sale")
			return products.Get(ctx, 915)
		},
	})
	const id = "/home\x1b[2J\u009b\xff"
	key := storedKey(ctx, lamina, pages, id)
	if e := lamina.explains(key, "valid"); e.TTL <= 0 || e.TTL > 3_601_000 {
		lamina.Errorf("the TTL is %d ms", e.TTL)
	}
	lamina.has(lamina.ok("explain", ` "`+key+"\"\r\n"), "status valid", "entity page", "version 2", `scope tenant="a b"`,
		`id "/home\x1b[2J\u009b\xff"`, "vary locale=en", "fresh until", "shop:gen:all unchanged", "shop:gen:tag:sale unchanged",
		"shop:gen:scope:tenant=a%20b unchanged", "shop:gen:record:product:tenant=a%20b:915 unchanged")

	lamina.must(products.Invalidate(ctx, 915))
	lamina.explains(key, "invalidated", "shop:gen:record:product:tenant=a%20b:915 is missing")
	products.get(ctx, 915)
	lamina.explains(key, "invalidated", "shop:gen:record:product:tenant=a%20b:915 has changed")

	storedKey(ctx, lamina, pages, id)
	lamina.must(pages.Invalidate(ctx, id))
	lamina.explains(key, "invalidated", "shop:gen:record:page:")

	storedKey(ctx, lamina, pages, id)
	lamina.must(c.InvalidateTags(ctx, "sale"))
	lamina.explains(key, "invalidated", "shop:gen:tag:sale is missing")

	storedKey(ctx, lamina, pages, id)
	lamina.must(pages.InvalidateAll(ctx))
	lamina.explains(key, "invalidated", "shop:gen:entity:page is missing")
	current := storedKey(ctx, lamina, pages, id)
	if e := lamina.explains(key, "invalidated", "one of them was replaced"); e.CurrentKey != current {
		lamina.Errorf("the current key is %s, not %s", current, e.CurrentKey)
	}

	lamina.explains(current, "valid")
	onOwner(lamina, nodes, "APPEND", current, "x")
	lamina.explains(current, "damaged", "checksum")
	onOwner(lamina, nodes, "DEL", current)
	lamina.explains(current, "absent")
	onOwner(lamina, nodes, "LPUSH", current, "x")
	lamina.explains(current, "damaged", "another Redis type")
}

func TestExplainOtherStates(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	lamina := tool{t, server.URL()}
	c, ctx := lamina.service("shop"), t.Context()
	one := func(context.Context, int) (int, error) { return 1, nil }

	brief := mustDefine(lamina, c, cache.Spec[int, int]{Name: "brief", TTL: time.Millisecond, StaleIfError: time.Hour, Load: one})
	lamina.explains(storedKey(ctx, lamina, brief, 1), "expired", "StaleIfError")

	var many dimList
	wide := ctx
	for _, name := range []string{"a", "b", "c", "d"} {
		d := keyspace.NewDimension(name, nil)
		many, wide = append(many, d), d.With(wide, strings.Repeat(name, 60))
	}
	varied := mustDefine(lamina, c, cache.Spec[int, int]{Name: "varied", TTL: time.Hour, Vary: many, Load: one})
	lamina.explains(storedKey(wide, lamina, varied, 1), "valid")
	scoped := mustDefine(lamina, c, cache.Spec[int, int]{Name: "scoped", TTL: time.Hour, Scope: many, Load: one})
	lamina.explains(storedKey(wide, lamina, scoped, 1), "unknown", "lost its id")

	earlier := server.Do("KEYS", "shop:lease:*").Strings()
	var lease string
	slow := mustDefine(lamina, c, cache.Spec[int, int]{Name: "slow", TTL: time.Hour, NotFoundTTL: time.Hour, Load: func(context.Context, int) (int, error) {
		leases, _ := server.Try("KEYS", "shop:lease:*")
		lease = strings.Join(slices.DeleteFunc(leases.Strings(), func(key string) bool { return slices.Contains(earlier, key) || strings.Contains(key, "primary") }), " ")
		_, _ = server.Try("COPY", lease, "shop:lease:copy")
		_, _ = server.Try("PERSIST", "shop:lease:copy")
		return 0, cache.ErrNotFound
	}})
	if _, err := slow.Get(ctx, 1); !errors.Is(err, cache.ErrNotFound) {
		t.Fatal(err)
	}
	lamina.explains("shop:lease:copy", "valid", "an instance is loading")
	lamina.explains(lease, "absent")
	server.Do("SET", "other:lease:primary0", "run stream", "EX", "3600")
	lamina.explains("other:lease:primary0", "valid", "whether a primary has lost writes")
	_, err := instance.Of(c).Host().BackendIdentity(ctx, "proposal")
	lamina.must(err)
	lamina.explains("shop:lease:backend0", "valid", "whether they share a backend")

	drafts := mustDefine(lamina, c, cache.Spec[int, int]{Name: "draft", TTL: time.Hour})
	lamina.must(drafts.Set(ctx, 1, 7))
	key, err := drafts.Key(ctx, 1)
	lamina.must(err)
	lamina.has(lamina.ok("explain", key), "status valid", "stored by Set")

	key, err = slow.Key(ctx, 1)
	lamina.must(err)
	lamina.has(lamina.ok("explain", "--value", key), "status valid", "the record was not found")

	lamina.explains("shop:gen:entity:slow", "valid", "every entry of the entity")
	lamina.explains("shop:gen:tag:none", "absent")
	server.Do("INCR", "shop:gen:tag:none")
	lamina.explains("shop:gen:tag:none", "damaged")
}

func explainsValue[V any](t tool, c *cache.Cache, name string, format codec.Codec, v V, want string) string {
	t.Helper()
	e := mustDefine(t, c, cache.Spec[int, V]{Name: name, TTL: time.Hour, Codec: format, Load: func(context.Context, int) (V, error) { return v, nil }})
	key := storedKey(t.Context(), t, e, 1)
	if got := toolJSON[explanation](t, "explain", key, "--value").Value; string(got) != want {
		t.Errorf("%s: got %s, want %s", name, got, want)
	}
	t.has(t.ok("explain", key, "--value"), "VALUE "+want)
	return key
}

func TestExplainDecodesValues(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	lamina := tool{t, server.URL()}
	c := lamina.service("shop")
	type item struct {
		Name  string
		Stock map[string]int
		Added time.Time
	}
	v := item{"a\x1b\u009b\u202eé", map[string]int{"x": -1}, time.Unix(1e9, 0).UTC()}
	explainsValue(lamina, c, "json", codec.JSON{}, v, `{"Name":"a\u001b\u009b\u202eé","Stock":{"x":-1},"Added":"2001-09-09T01:46:40Z"}`)
	explainsValue(lamina, c, "protobuf", codec.Protobuf{}, wrapperspb.String("hi"), `[{"1":"hi"}]`)
	explainsValue(lamina, c, "raw", codec.Raw{}, []byte{0xff, 0}, `{"hex":"ff00"}`)
	explainsValue(lamina, c, "compressed", nil, strings.Repeat("z", 5000), `"`+strings.Repeat("z", 5000)+`"`)
	key := explainsValue(lamina, c, "msgpack", nil, v, `["a\u001b\u009b\u202eé",{"x":-1},"2001-09-09T01:46:40Z"]`)

	// Five bytes that ask a msgpack decoder for 32 GiB, in a sound envelope.
	env := envelope.Envelope{Codec: envelope.Msgpack, Payload: []byte{0xdd, 0xff, 0xff, 0xff, 0xff}}
	server.Do("SET", key, string(env.Encode(key)))
	lamina.has(lamina.ok("explain", key, "--value"), "not decoded", `{"hex":"ddffffffff"}`)
}
