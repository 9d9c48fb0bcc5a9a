package cache_test

import (
	"context"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
)

// A compiled value stands for a template or a policy: no codec could store it.
type compiled struct{ revision func() int }

func compiling(load func(context.Context, int) (int, error)) cache.Spec[int, *compiled] {
	return cache.Spec[int, *compiled]{Name: "compiled", LocalOnly: true, Load: func(ctx context.Context, id int) (*compiled, error) {
		rev, err := load(ctx, id)
		return &compiled{func() int { return rev }}, err
	}}
}

func wantCompiled(t *testing.T, e *cache.Entity[int, *compiled], want int) *compiled {
	t.Helper()
	v, err := e.Get(t.Context(), 1)
	noErr(t, err)
	wantEqual(t, "revision", v.revision(), want)
	return v
}

func TestLocalOnlyIsSharedAndNeverSent(t *testing.T) {
	f, db := onRedis(t), new(origin)
	x, y := defineOn(f.node(), compiling(db.load)), defineOn(f.node(), compiling(db.load))
	if first := wantCompiled(t, x, 0); wantCompiled(t, x, 0) != first || wantCompiled(t, y, 0) == first {
		t.Error("each instance must share one value of its own")
	}
	db.wantLoads(t, 2)

	mine := &compiled{func() int { return 7 }}
	x = defineOn(f.node(), cache.Spec[int, *compiled]{Name: "compiled", LocalOnly: true})
	noErr(t, x.Set(t.Context(), 1, mine))
	if wantCompiled(t, x, 7) != mine {
		t.Error("Set stored a copy")
	}
	wantEqual(t, "entries in Redis", len(f.keys("shop:compiled:*")), 0)
}

func TestLocalOnlyIsInvalidatedAcrossTheFleet(t *testing.T) {
	type service struct {
		*node
		source, page *revEntity
		compiled     *cache.Entity[int, *compiled]
	}
	for name, invalidate := range map[string]func(context.Context, service) error{
		"record":       func(ctx context.Context, s service) error { return s.compiled.Invalidate(ctx, 1) },
		"entity":       func(ctx context.Context, s service) error { return s.compiled.InvalidateAll(ctx) },
		"what it read": func(ctx context.Context, s service) error { return s.source.Invalidate(ctx, 1) },
		"its tag":      func(ctx context.Context, s service) error { return s.InvalidateTags(ctx, "theme") },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				ctx, db := t.Context(), new(origin)
				start := func() (s service) {
					s.node = f.node()
					s.source = defineOn(s.node, revSpec{Name: "source", Load: func(context.Context, int) (int, error) { return 0, nil }})
					s.compiled = defineOn(s.node, compiling(func(ctx context.Context, id int) (int, error) {
						through(s.source)(ctx, id) //nolint:errcheck // it never fails
						return db.tagged("theme")(ctx, id)
					}))
					s.page = defineOn(s.node, revSpec{Name: "page", Load: func(ctx context.Context, id int) (int, error) {
						v, err := s.compiled.Get(ctx, id)
						return v.revision(), err
					}})
					return s
				}
				x, y := start(), start()
				wantGet(ctx, t, x.page, 1, 0)
				wantCompiled(t, x.compiled, 0)
				wantCached(ctx, t, y.page, 1, true)
				db.wantLoads(t, 1)

				db.set(1, 1)
				noErr(t, invalidate(ctx, y))
				elapse(time.Millisecond)
				wantCached(ctx, t, y.page, 1, false)
				wantCompiled(t, x.compiled, 1)
				wantGet(ctx, t, x.page, 1, 1)
			})
		})
	}
}

func TestLocalOnlyCountsAgainstLocalBytes(t *testing.T) {
	n, spec := (&fleet{t: t}).node(), compiling(new(origin).load)
	spec.Size = func(*compiled) int { return 1 << 20 }
	e := defineOn(n, spec)
	wantCompiled(t, e, 0)
	wantBetween(t, "bytes with one value", n.Stats().LocalBytes, 1<<20, 1<<20+4096)
	for id := range 40 {
		_, err := e.Get(t.Context(), id)
		noErr(t, err)
	}
	wantBetween(t, "bytes with 40 values", n.Stats().LocalBytes, 1<<20, 8<<20)
}

func TestLocalOnlyRefusesOptionsThatContradictIt(t *testing.T) {
	n := (&fleet{t: t}).node()
	_, err := cache.Define(n.Cache, revSpec{Name: "a", TTL: time.Hour, LocalOnly: true, Codec: codec.JSON{}})
	wantMention(t, err, "field Codec")
	_, err = cache.Define(n.Cache, revSpec{Name: "a", TTL: time.Hour, Size: func(int) int { return 1 }})
	wantMention(t, err, "field Size")
}
