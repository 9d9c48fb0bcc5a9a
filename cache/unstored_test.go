package cache_test

import (
	"context"
	"errors"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
)

type redactedText struct{ text string }

func (redactedText) MarshalText() ([]byte, error) { return []byte("[redacted]"), nil }
func (r *redactedText) UnmarshalText(text []byte) error {
	r.text = string(text)
	return nil
}

// unreadableText cannot read what it writes, and quotes that in its error.
type unreadableText struct{ text string }

func (u unreadableText) MarshalText() ([]byte, error) { return []byte(u.text), nil }
func (*unreadableText) UnmarshalText(text []byte) error {
	return errors.New("cannot read " + string(text))
}

// An awkward value can be stored only while its fields are zero.
type awkward struct {
	Parent     *awkward
	Attrs      map[string]any
	Key        redactedText
	Pattern    *regexp.Regexp
	Unreadable unreadableText
}

// forEachAwkward runs test with each way to spoil a value, and the counts that one such load adds.
func forEachAwkward(t *testing.T, test func(t *testing.T, field string, spoiled func() *awkward, once cache.NotStored)) {
	unencodable, changed := cache.NotStored{Unencodable: 1}, cache.NotStored{ChangedByCodec: 1}
	for field, c := range map[string]struct {
		spoil func(*awkward)
		once  cache.NotStored
	}{
		"Parent":     {func(v *awkward) { v.Parent = v }, unencodable},
		"Attrs":      {func(v *awkward) { v.Attrs = map[string]any{"sesame": time.May} }, unencodable},
		"Unreadable": {func(v *awkward) { v.Unreadable.text = "sesame" }, unencodable},
		"Key":        {func(v *awkward) { v.Key.text = "sesame" }, changed},
		"Pattern":    {func(v *awkward) { v.Pattern = regexp.MustCompilePOSIX("sesame") }, changed},
	} {
		t.Run(field, func(t *testing.T) {
			test(t, field, func() *awkward { v := new(awkward); c.spoil(v); return v }, c.once)
		})
	}
}

func TestAwkwardValueGoesToItsCallerUnstored(t *testing.T) {
	forEachAwkward(t, func(t *testing.T, field string, spoiled func() *awkward, once cache.NotStored) {
		inBubble(t, func(t *testing.T, f *fleet) {
			ctx, n, loaded := t.Context(), f.node(), spoiled()
			spec := cache.Spec[int, *awkward]{Load: func(_ context.Context, id int) (*awkward, error) {
				if id == 0 {
					return new(awkward), nil
				}
				return loaded, nil
			}}
			e := defineOn(n, spec)
			wantOwn := func(ctx context.Context) {
				t.Helper()
				if got, err := e.Get(ctx, 1); got != loaded || err != nil {
					t.Errorf("got %p, %v; want the loader's value", got, err)
				}
			}
			wantOwn(ctx)
			wantEqual(t, "not stored", n.stats("item").NotStored, once)
			wantOwn(ctx)
			wantOwn(cache.Bypass(ctx))
			deferred, commit := n.Defer(ctx)
			noErr(t, e.Invalidate(deferred, 1))
			wantOwn(deferred)
			noErr(t, commit())

			many, err := e.GetMany(ctx, []int{0, 1})
			if err != nil || many[0] == nil || many[1] != loaded {
				t.Errorf("GetMany gave %v, %v", many, err)
			}
			other := defineOn(f.node(), spec)
			wantCached(ctx, t, other, 0, true)
			wantCached(ctx, t, other, 1, false)
			wantCached(ctx, t, e, 1, false)

			logs := n.logs.String()
			if strings.Count(logs, "field="+field) != 1 || strings.Contains(logs, "sesame") {
				t.Errorf("want one line with the field and no value, got:\n%s", logs)
			}
		})
	})
}

// Such a value cannot be copied, so callers that miss together must not be given one and the same.
func TestAwkwardValueIsNotShared(t *testing.T) {
	forEachAwkward(t, func(t *testing.T, _ string, spoiled func() *awkward, _ cache.NotStored) {
		ctx, load := t.Context(), newGate(t)
		var started atomic.Bool
		e := defineOn((&fleet{t: t}).node(), cache.Spec[int, *awkward]{Load: func(ctx context.Context, _ int) (*awkward, error) {
			if !started.Swap(true) {
				load.pass(ctx)
			}
			return spoiled(), nil
		}})
		first := goGet(ctx, t, e, 1)
		load.await()
		second := goJoin(ctx, t, e, 1)
		load.open()
		a, errA := first.wait()
		b, errB := second.wait()
		if errA != nil || errB != nil || a == nil || b == nil || a == b {
			t.Errorf("got %p, %v and %p, %v", a, errA, b, errB)
		}
	})
}

func TestSettingAnAwkwardValueLeavesNoEntry(t *testing.T) {
	forEachAwkward(t, func(t *testing.T, _ string, spoiled func() *awkward, once cache.NotStored) {
		ctx, e := t.Context(), defineOn((&fleet{t: t}).node(), cache.Spec[int, *awkward]{})
		noErr(t, e.Set(ctx, 1, new(awkward)))
		if err := e.Set(ctx, 1, spoiled()); (err != nil) != (once.Unencodable > 0) {
			t.Errorf("Set gave %v", err)
		}
		wantCached(ctx, t, e, 1, false)
	})
}

func TestParentOfAnAwkwardValueIsNeverStale(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fleet) {
		ctx, n, text := t.Context(), f.node(), "a"
		child := defineOn(n, cache.Spec[int, redactedText]{Name: "child", Load: func(context.Context, int) (redactedText, error) {
			return redactedText{text}, nil
		}})
		parent := defineOn(n, cache.Spec[int, string]{Load: func(ctx context.Context, id int) (string, error) {
			v, err := child.Get(ctx, id)
			return v.text, err
		}})
		wantGet(ctx, t, parent, 1, "a")
		text = "b"
		noErr(t, child.Invalidate(ctx, 1))
		wantGet(ctx, t, parent, 1, "b")
	})
}
