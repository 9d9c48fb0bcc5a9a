package cache_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
)

var oldKey, newKey, idKey = bytes.Repeat([]byte{1}, 32), bytes.Repeat([]byte{2}, 32), bytes.Repeat([]byte{3}, 32)

func encrypting(keys ...[]byte) func(*cache.Config) {
	return func(c *cache.Config) { c.Encryption = &cache.Encryption{Keys: keys, IDKey: idKey} }
}

func TestEncryptedEntryIsReadOnlyWithItsKey(t *testing.T) {
	plain := func(*cache.Config) {}
	for name, c := range map[string]struct {
		writer, reader func(*cache.Config)
		hit            bool
	}{
		"the same key":             {encrypting(oldKey), encrypting(oldKey), true},
		"a key being brought in":   {encrypting(newKey, oldKey), encrypting(oldKey, newKey), true},
		"a key being retired":      {encrypting(oldKey), encrypting(newKey, oldKey), true},
		"an unknown key":           {encrypting(oldKey), encrypting(newKey), false},
		"a plain entry":            {plain, encrypting(oldKey), false},
		"a reader that has no key": {encrypting(oldKey), plain, false},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				ctx, db := t.Context(), new(origin)
				writer, reader := defineOn(f.node(c.writer), revSpec{Load: db.load}), defineOn(f.node(c.reader), revSpec{Load: db.load})
				wantGet(ctx, t, writer, 1, 0)
				wantCached(ctx, t, reader, 1, c.hit)
				wantGet(ctx, t, reader, 1, 0)
				wantCached(ctx, t, defineOn(f.node(c.reader), revSpec{}), 1, true)

				// Whatever their keys, they invalidate each other.
				db.set(1, 1)
				noErr(t, reader.Invalidate(ctx, 1))
				elapse(time.Millisecond)
				wantGet(ctx, t, writer, 1, 1)
			})
		})
	}
}

func TestChangedOrMovedEncryptedEntryIsAMiss(t *testing.T) {
	f, db, ctx := onRedis(t), new(origin), t.Context()
	spec := revSpec{Load: db.load}
	db.set(2, 2)
	wantMany(ctx, t, defineOn(f.node(encrypting(oldKey)), spec), []int{1, 2}, 2)
	key := f.keys("shop:item:*:1")[0]
	good := f.redis.Do("GET", key).Text
	flipped := good[:50] + string([]byte{good[50] ^ 1}) + good[51:]
	for _, bad := range []string{f.redis.Do("GET", f.keys("shop:item:*:2")[0]).Text, flipped, good[:len(good)-1], good[:1], good + "x"} {
		f.redis.Do("SET", key, bad)
		n := f.node(encrypting(oldKey))
		wantGet(ctx, t, defineOn(n, spec), 1, 0)
		wantEqual(t, "loads", n.stats("item").Loads, 1)
		wantCached(ctx, t, defineOn(f.node(encrypting(oldKey)), spec), 1, true)
	}
}

func TestHiddenIDsAreInvalidatedByAWorker(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, loads := t.Context(), 0
		spec := cache.Spec[string, int]{HideIDs: true, Load: func(context.Context, string) (int, error) { loads++; return loads, nil }}
		n := f.node(encrypting(oldKey))
		e := defineOn(n, spec)
		wantGet(ctx, t, e, "a@example.com", 1)
		wantGet(ctx, t, e, "b@example.com", 2)
		wantGet(ctx, t, defineOn(f.node(encrypting(newKey, oldKey)), spec), "a@example.com", 1)

		worker := f.node(encrypting())
		noErr(t, cache.InvalidateHidden(ctx, worker.Cache, "item", nil, "a@example.com"))
		elapse(time.Millisecond)
		wantGet(ctx, t, e, "a@example.com", 3)
		wantGet(ctx, t, e, "b@example.com", 2)

		// Where the entity is defined, a call that would name no record is not silent.
		if err := cache.Invalidate(ctx, n.Cache, "item", nil, "a@example.com"); err == nil {
			wantGet(ctx, t, e, "a@example.com", 4)
		}
		wantMention(t, cache.InvalidateHidden(ctx, f.node().Cache, "item", nil, "a@example.com"), "IDKey")
		spec.Name, spec.TTL = "item", time.Hour
		_, err := cache.Define(f.node().Cache, spec)
		wantMention(t, err, "IDKey")
	})
}

func TestBadEncryptionKeysAreRefusedAndNoKeyIsPrinted(t *testing.T) {
	text := []byte(strings.Repeat("sesame", 8))
	for words, e := range map[string]cache.Encryption{
		"neither":            {},
		"0 keys":             {Keys: [][]byte{}},
		"key 2 has 48 bytes": {Keys: [][]byte{oldKey, text}},
		"key 1 has 0 bytes":  {Keys: [][]byte{nil}, IDKey: idKey},
		"IDKey":              {IDKey: text},
	} {
		cfg := cache.Config{Service: "shop", Encryption: &e}
		_, err := cache.New(cfg)
		wantMention(t, err, words)

		var printed strings.Builder
		fmt.Fprintf(&printed, "%v %+v %#v %+v", err, cfg, e, e)
		slog.New(slog.NewJSONHandler(&printed, nil)).Info("", "config", cfg, "encryption", e)
		for _, key := range []string{"sesame", "115 101", "0x73", "c2VzYW1l"} {
			if strings.Contains(printed.String(), key) {
				t.Errorf("a key was printed: %s", &printed)
			}
		}
	}
}
