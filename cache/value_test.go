package cache_test

import (
	"context"
	"encoding/json"
	"net/netip"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
)

// inEveryTier gives check the value of a miss, a local hit, a backend hit and the hit after that.
func inEveryTier[V any](t *testing.T, c codec.Codec, loaded V, check func(V)) {
	t.Helper()
	f, loads := onRedis(t), 0
	spec := cache.Spec[int, V]{Codec: c, Load: func(context.Context, int) (V, error) { loads++; return loaded, nil }}
	x, y := defineOn(f.node(), spec), defineOn(f.node(), spec)
	for _, e := range []*cache.Entity[int, V]{x, x, y, y} {
		v, err := e.Get(t.Context(), 1)
		noErr(t, err)
		check(v)
	}
	wantEqual(t, "loads", loads, 1)
}

func TestP8SameValueInEveryTier(t *testing.T) {
	type visit struct {
		At    time.Time
		From  netip.Addr `json:",omitempty" msgpack:",omitempty"`
		Token string     `json:"-" msgpack:"-"`
	}
	loaded := visit{time.Date(2026, 1, 1, 0, 30, 0, 0, time.FixedZone("", 3600)), netip.MustParseAddr("192.0.2.1"), "secret"}
	for _, c := range []codec.Codec{codec.Msgpack{}, codec.JSON{}} {
		inEveryTier(t, c, loaded, func(v visit) {
			wantEqual(t, "time", v.At.Format("15:04 -07:00"), "00:30 +01:00")
			wantEqual(t, "address", v.From, loaded.From)
			wantEqual(t, "the field left out", v.Token, "")
		})
	}
}

func TestP8TypesInsideAnyAreKeptOrRefused(t *testing.T) {
	if err := defineError[int, map[string]any]((&fleet{t: t}).node()); err != nil {
		wantMention(t, err, "interface")
		return
	}
	inEveryTier(t, nil, map[string]any{"n": 100}, func(v map[string]any) { wantEqual(t, "value", v, map[string]any{"n": 100}) })
}

func TestP8EmptyIsNotAbsent(t *testing.T) {
	inEveryTier(t, codec.Raw{}, "", func(v string) { wantEqual(t, "value", v, "") })
	inEveryTier(t, codec.Protobuf{}, new(emptypb.Empty), func(v *emptypb.Empty) { wantEqual(t, "nil", v == nil, false) })
	inEveryTier(t, nil, (*int)(nil), func(v *int) { wantEqual(t, "value", v, nil) })
}

type document struct {
	Raw    *json.RawMessage
	Counts map[string][]int
}

func newDocument() document {
	raw := json.RawMessage(`"abc"`)
	return document{&raw, map[string][]int{"a": {1}}}
}

func (d document) scribble() { (*d.Raw)[1], d.Counts["a"][0], d.Counts["b"] = 'X', 9, nil }

func TestP8NoCallerChangesAnothersValue(t *testing.T) {
	check := func(d document) { wantEqual(t, "value", d, newDocument()); d.scribble() }
	inEveryTier(t, nil, newDocument(), check)

	ctx, load, kept := t.Context(), newGate(t), newDocument()
	e := defineOn(onRedis(t).node(), cache.Spec[int, document]{
		Load:     func(ctx context.Context, _ int) (document, error) { load.pass(ctx); return kept, nil },
		Validate: func(d document) error { d.scribble(); return nil },
	})
	first := goGet(ctx, t, e, 1)
	load.await()
	second := goJoin(ctx, t, e, 1)
	load.open()
	for _, read := range []*future[document]{first, second} {
		d, err := read.wait()
		noErr(t, err)
		check(d)
	}
	seed(ctx, t, e, 2, kept)
	setOnly := defineOn((&fleet{t: t}).node(), cache.Spec[int, document]{})
	noErr(t, setOnly.Set(ctx, 1, kept))
	kept.scribble()
	for range 2 {
		many, err := e.GetMany(ctx, []int{1, 2})
		noErr(t, err)
		check(many[1])
		check(many[2])
		peeked, _, err := e.Peek(ctx, 1)
		noErr(t, err)
		check(peeked)
		set, err := setOnly.Get(ctx, 1)
		noErr(t, err)
		check(set)
	}
}

func TestP4ShapeCodecAndVersionKeepTheirOwnEntries(t *testing.T) {
	type cents struct{ Cents int }
	type euros struct{ Euros int }
	type renamedType struct{ Cents int }
	f, ctx := onRedis(t), t.Context()
	noErr(t, defineOn(f.node(), cache.Spec[int, cents]{}).Set(ctx, 1, cents{100}))
	wantCached(ctx, t, defineOn(f.node(), cache.Spec[int, euros]{}), 1, false)
	wantCached(ctx, t, defineOn(f.node(), cache.Spec[int, cents]{Codec: codec.JSON{}}), 1, false)
	wantCached(ctx, t, defineOn(f.node(), cache.Spec[int, cents]{Version: 1}), 1, false)
	wantCached(ctx, t, defineOn(f.node(), cache.Spec[string, cents]{}), "1", false)
	wantCached(ctx, t, defineOn(f.node(func(c *cache.Config) { c.Service = "other" }), cache.Spec[int, cents]{}), 1, false)
	wantGet(ctx, t, defineOn(f.node(), cache.Spec[int, renamedType]{}), 1, renamedType{100})
}

func TestLargeValues(t *testing.T) {
	f, ctx := onRedis(t), t.Context()
	limit := func(c *cache.Config) { c.MaxValueBytes = 100_000 }
	spec := cache.Spec[int, string]{Load: func(_ context.Context, size int) (string, error) { return strings.Repeat("a", size), nil }}
	xn := f.node(limit)
	x, y := defineOn(xn, spec), defineOn(f.node(limit), spec)

	wantGet(ctx, t, x, 200_000, strings.Repeat("a", 200_000))
	wantCached(ctx, t, x, 200_000, false)
	wantEqual(t, "too large", xn.stats("item").NotStored.TooLarge, 1)
	wantGet(ctx, t, x, 90_000, strings.Repeat("a", 90_000))
	wantCached(ctx, t, y, 90_000, true)
	entries := f.keys("shop:item:*")
	wantEqual(t, "entries", len(entries), 1)
	wantBetween(t, "compressed bytes", f.redis.Do("STRLEN", entries[0]).Int, 1, 9000)

	// An entry that would decompress to more than the limit is a miss.
	wantGet(ctx, t, defineOn(f.node(), spec), 300_000, strings.Repeat("a", 300_000))
	wantCached(ctx, t, y, 300_000, false)
}

func TestCyclicValueIsReturnedButNeverStored(t *testing.T) {
	type link struct{ Next *link }
	ring, ctx := new(link), t.Context()
	ring.Next = ring
	e := defineOn(onRedis(t).node(), cache.Spec[int, *link]{Load: func(context.Context, int) (*link, error) { return ring, nil }})
	got, err := e.Get(ctx, 1)
	noErr(t, err)
	wantEqual(t, "the loader's own value", got == ring, true)
	wantCached(ctx, t, e, 1, false)
	e = defineOn(onRedis(t).node(), cache.Spec[int, *link]{})
	noErr(t, e.Set(ctx, 1, new(link)))
	wantMention(t, e.Set(ctx, 1, ring), "cycl")
	wantCached(ctx, t, e, 1, false)
}

func TestP8ForeignBytesAreAMissAndGetRepaired(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	spec := revSpec{Load: db.load}
	x := defineOn(f.node(), spec)
	db.set(1, 1)
	wantMany(ctx, t, x, []int{1, 2}, 2)
	key, other := f.keys("shop:item:*:1")[0], f.keys("shop:item:*:2")[0]
	good := f.redis.Do("GET", key).Text
	damage := [][]string{
		{"SET", key, ""}, {"SET", key, "hello"}, {"SET", key, "\xdd\xff\xff\xff\xff"}, {"SET", key, good[:len(good)-1]},
		{"SET", key, good + "x"}, {"SET", key, good[:20] + string([]byte{good[20] ^ 1}) + good[21:]},
		{"SET", key, f.redis.Do("GET", other).Text}, {"RPUSH", key, "a"}, {"HSET", key, "a", "b"},
	}
	for _, command := range damage {
		t.Logf("%q", command)
		f.redis.Do("DEL", key)
		f.redis.Do(command...)
		n := f.node()
		wantGet(ctx, t, defineOn(n, spec), 1, 1)
		wantEqual(t, "misses", n.stats("item").Misses, cache.Misses{Damaged: 1})
		wantCached(ctx, t, defineOn(f.node(), spec), 1, true)
	}
}

func TestForeignGenerationsAreReplaced(t *testing.T) {
	f, ctx := onRedis(t), tenantContext(t)
	for _, name := range []string{"all", "entity:item", "scope:tenant=42", "record:item:tenant=42:1", "tag:sale", "tags"} {
		t.Run(name, func(t *testing.T) {
			key, db := "shop:gen:"+name, new(origin)
			for _, command := range [][]string{{"INCR", key}, {"SET", key, "hello"}, {"RPUSH", key, "a"}} {
				f.redis.Do("FLUSHALL")
				f.redis.Do(command...)
				wantGet(ctx, t, defineOn(f.node(), reachable(db)), 1, 0)
				wantCached(ctx, t, defineOn(f.node(), reachable(db)), 1, true)
				wantBetween(t, "TTL of the generation", f.redis.Do("TTL", key).Int, 3600, 1<<30)
			}
		})
	}
}
