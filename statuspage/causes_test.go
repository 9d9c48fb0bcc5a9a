package statuspage_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/statuspage"
)

type (
	spec   = cache.Spec[int, string]
	entity = *cache.Entity[int, string]
)

func tagged(tag func(id int) string) spec {
	return spec{Tags: func(_ context.Context, id int) []string { return []string{tag(id)} }}
}

func failingWith(err error) spec {
	return spec{Load: func(context.Context, int) (string, error) { return "", err }}
}

func reading(child entity) spec { return spec{Load: child.Get} }

type privateKey struct{}

// Each case reads ids 0 to 4 twenty times, and does something between the rounds.
func TestTheCommonestCauseIsFound(t *testing.T) {
	region := keyspace.NewDimension("region", nil)
	ids := []int{0, 1, 2, 3, 4}
	var child entity
	withChild := func(c spec) func(*site) spec {
		return func(s *site) spec {
			c.Name = "child"
			child = define(s, c)
			return reading(child)
		}
	}
	plain := func(c spec) func(*site) spec { return func(*site) spec { return c } }
	byOwner := func(int) string { return rowtag.Rows("orders", "owner_id", "31") }
	for name, tc := range map[string]struct {
		spec          func(*site) spec
		between       func(context.Context, *site, entity) error
		ctx           func(ctx context.Context, round int) context.Context
		stride        int // of the ids, from round to round
		cause, detail string
		remedy        string
	}{
		"never repeated": {spec: plain(spec{}), stride: 5, cause: "new_key", remedy: "StoreOnSecondUse"},
		"expired": {spec: plain(spec{TTL: time.Second}), cause: "ttl_ended", remedy: "Lengthen the TTL to a minute",
			between: func(context.Context, *site, entity) error { elapse(2 * time.Second); return nil }},
		"long expired": {spec: plain(spec{TTL: time.Second}), cause: "ttl_ended", // and so have its generations
			between: func(context.Context, *site, entity) error { elapse(time.Minute); return nil }},
		"its record": {spec: plain(spec{}), cause: "invalidation", detail: "its own record",
			between: func(ctx context.Context, _ *site, e entity) error { return e.Invalidate(ctx, ids...) }},
		"its entity": {spec: plain(spec{}), cause: "invalidation", detail: "all of item at once",
			between: func(ctx context.Context, _ *site, e entity) error { return e.InvalidateAll(ctx) }},
		"a scope": {spec: plain(spec{Scope: dims(tenant)}), cause: "invalidation", detail: "a whole scope of tenant",
			ctx:     func(ctx context.Context, _ int) context.Context { return tenant.With(ctx, "42") },
			between: func(ctx context.Context, s *site, _ entity) error { return s.InvalidateScope(ctx, tenant, "42") }},
		"tags": {spec: plain(tagged(func(id int) string { return fmt.Sprint("shelf:", id) })),
			cause: "invalidation", detail: "the tag shelf:*", remedy: "finer tag",
			between: func(ctx context.Context, s *site, _ entity) error {
				return s.InvalidateTags(ctx, "shelf:0", "shelf:1", "shelf:2", "shelf:3", "shelf:4")
			}},
		"rows": {spec: plain(tagged(byOwner)), cause: "invalidation", remedy: "sqlwatch.Options.Busy",
			detail:  "a change to rows of orders, by owner_id",
			between: func(ctx context.Context, s *site, _ entity) error { return s.InvalidateTags(ctx, byOwner(0)) }},
		"a table": {spec: plain(tagged(func(int) string { return rowtag.AnyChange("orders") })),
			cause: "invalidation", detail: "a change to any row of orders", remedy: "sqlwatch.Options.Owner",
			between: func(ctx context.Context, s *site, _ entity) error {
				return s.InvalidateTags(ctx, rowtag.AnyChange("orders"))
			}},
		"a child's record": {spec: withChild(spec{}), cause: "invalidation", detail: "a record of child that its loader read",
			between: func(ctx context.Context, _ *site, _ entity) error { return child.Invalidate(ctx, ids...) }},
		"split": {spec: plain(spec{Vary: dims(region)}), cause: "split", detail: "region", remedy: "Normalize",
			ctx: func(ctx context.Context, round int) context.Context { return region.With(ctx, fmt.Sprint(round)) }},
		"a guard": {cause: "caller_context", detail: "privateKey", remedy: "UnkeyedContextValues",
			spec: plain(spec{Load: func(ctx context.Context, _ int) (string, error) { return fmt.Sprint(ctx.Value(privateKey{})), nil }}),
			ctx: func(ctx context.Context, _ int) context.Context {
				return context.WithValue(ctx, privateKey{}, "s3cr3t")
			}},
		"failing":   {spec: plain(failingWith(errors.New("s3cr3t"))), cause: "load_failed", remedy: "StaleIfError"},
		"not found": {spec: plain(failingWith(cache.ErrNotFound)), cause: "not_found", remedy: "NotFoundTTL"},
		"bypassed": {spec: plain(spec{}), cause: "bypass",
			ctx: func(ctx context.Context, _ int) context.Context { return cache.Bypass(ctx) }},
		"off": {spec: plain(spec{}), cause: "mode_off",
			between: func(_ context.Context, s *site, _ entity) error { return s.SetMode("item", cache.ModeOff) }},
		"a child is off": {spec: withChild(spec{}), cause: "reads_not_on", detail: "child",
			between: func(_ context.Context, s *site, _ entity) error { return s.SetMode("child", cache.ModeOff) }},
		"a child is not stored": {cause: "reads_uncached", detail: "child",
			spec: withChild(spec{Load: func(ctx context.Context, _ int) (string, error) { cache.SetTTL(ctx, 0); return "", nil }})},
	} {
		for _, kind := range []string{"embedded", "with a backend"} {
			t.Run(name+", "+kind, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newSite(t, cache.Config{}, statuspage.Options{})
					if kind == "embedded" {
						s = siteOf(t, embedded(t, cache.Config{}), statuspage.Options{})
					}
					e := define(s, tc.spec(s))
					for round := range 20 {
						ctx := t.Context()
						if tc.ctx != nil {
							ctx = tc.ctx(ctx, round)
						}
						for _, id := range ids {
							_, _ = e.Get(ctx, id+round*tc.stride)
						}
						if tc.between != nil {
							noErr(t, tc.between(ctx, s, e))
						}
						synctest.Wait()
					}
					top := s.report().at("entities.item.causes.first")
					top.want("name", tc.cause)
					top.wantBetween("share", 0.9, 1)
					if tc.cause == "ttl_ended" {
						wantNoText(t, fmt.Sprint(s.report().at("entities.item.misses").root), "invalidated")
					}
					if tc.cause == "new_key" {
						s.report().want("problems.first.name", "HardlyHits")
					}
					for _, page := range []string{s.html(), s.html("view", "entity", "entity", "item")} {
						wantText(t, page, tc.detail, tc.remedy)
						wantNoText(t, page, "s3cr3t")
					}
				})
			})
		}
	}
}

func embedded(t *testing.T, cfg cache.Config) *cache.Cache {
	cfg.Service = "test"
	c, err := cache.New(cfg)
	noErr(t, err)
	t.Cleanup(func() { noErr(t, c.Close()) })
	return c
}

func TestEvictionIsToldFromNewKeys(t *testing.T) {
	s := siteOf(t, embedded(t, cache.Config{LocalBytes: 1 << 20}), statuspage.Options{})
	e := define(s, spec{Load: func(context.Context, int) (string, error) { return strings.Repeat("x", 20_000), nil }})
	for i := range 2000 {
		read(t.Context(), t, e, i%400, 1)
	}
	s.report().want("entities.item.causes.first.name", "evicted")
	s.report().wantBetween("entities.item.causes.new_key.count", 400, 480)
	s.report().want("problems.first.name", "EntriesEvicted")
	wantText(t, s.html(), "Raise LocalBytes")
}

func TestAnotherInstancesEntryIsBlamedOnItsTag(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.NewStore()
		a := newSite(t, cache.Config{Backend: store.Open()}, statuspage.Options{})
		b := newSite(t, cache.Config{Backend: store.Open()}, statuspage.Options{})
		sale := tagged(func(int) string { return "sale" })
		read(t.Context(), t, define(a, sale), 1, 1)
		noErr(t, a.InvalidateTags(t.Context(), "sale"))
		read(t.Context(), t, define(b, sale), 1, 1)
		b.report().want("entities.item.causes.invalidation.details.first.saw", "the tag sale")
	})
}

func TestATagMadeFromASecretIsNotBlamedByName(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		secret := tagged(func(int) string { return "token-secret" })
		secret.Name, secret.Scope = "session", dims(token)
		session := define(s, secret)
		parent := define(s, spec{Load: func(ctx context.Context, id int) (string, error) {
			return session.Get(token.With(ctx, "secret"), id)
		}})
		for range 3 {
			read(t.Context(), t, parent, 1, 1)
			noErr(t, s.InvalidateTags(t.Context(), "token-secret"))
		}
		for _, name := range []string{"item", "session"} {
			s.report().want("entities."+name+".causes.invalidation.details.first.saw", "a tag (not shown)")
		}
	})
}

func TestTheWorstEntityComesFirst(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		for i := range 15 {
			e := define(s, spec{Name: fmt.Sprintf("e%02d", i)})
			for round := range 20 {
				if i == 11 {
					read(t.Context(), t, e, round, 1)
				} else if i != 3 || round == 0 { // one miss says little
					read(t.Context(), t, e, 0, 1)
				}
			}
		}
		s.report().want("entities.first.name", "e11")
		if _, table, _ := strings.Cut(s.html(), `id="entity-`); !strings.HasPrefix(table, "e11") {
			t.Errorf("the table starts with %.3s", table)
		}
	})
}

func slowly(took time.Duration) spec {
	return spec{Load: func(context.Context, int) (string, error) { time.Sleep(took); return "", nil }}
}

func TestWorthAndLoadTimes(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		e := define(s, slowly(1050*time.Millisecond))
		read(t.Context(), t, e, 1, 11)
		item := s.report().at("entities.item")
		item.wantBetween("saved_seconds", 10.49, 10.51)
		item.wantBetween("source_seconds", 1.04, 1.06)
		item.wantBetween("load_p50_seconds", 0.95, 1.15)
		item.wantBetween("load_p99_seconds", 0.95, 1.15)

		noErr(t, s.SetMode("", cache.ModeShadow))
		read(t.Context(), t, e, 1, 9)
		item = s.report().at("entities.item")
		item.wantBetween("saved_seconds", 10.49, 10.51)
		item.wantBetween("would_save_seconds", 9.44, 9.46)
		item.want("hit_ratio", 0.5)
		item.want("would_hit_ratio", 0.45)
	})
}

func TestModesAreNamedAndNotCountedAsHits(t *testing.T) {
	for mode, words := range map[cache.Mode]string{cache.ModeOff: "is off", cache.ModeShadow: "is in shadow mode"} {
		inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
			child := define(s, spec{Name: "child"})
			parent := define(s, reading(child))
			noErr(t, s.SetMode("child", mode))
			read(t.Context(), t, parent, 1, 10)
			s.report().want("total.hit_ratio", 0)
			s.report().want("entities.item.held_by", "child")
			wantText(t, s.html(), "child "+words, "item is on, but is not cached while it reads child", "held by child")
			wantNoText(t, s.html(), "Nothing needs attention")
			wantText(t, s.html("view", "explain", "entity", "item", "id", "1"), "while it reads child")

			noErr(t, s.SetMode("child", cache.ModeOn))
			wantText(t, s.html(), "Nothing needs attention")
		})
	}
}

func TestTheBannerFoldsManyEntities(t *testing.T) {
	s := newSite(t, cache.Config{}, statuspage.Options{})
	for i := range 30 {
		define(s, spec{Name: fmt.Sprintf("e%02d", i)})
	}
	noErr(t, s.SetMode("", cache.ModeOff))
	if page := s.html(); strings.Count(page, "data-condition") != 3 || !strings.Contains(page, "Likewise 27 more: e03, e04") {
		t.Errorf("the banner of thirty entities that are off:\n%s", withoutStyle(page))
	}
}

func TestExplainSaysWhyARecordIsNotCached(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		failure := errors.New("s3cr3t")
		e := define(s, spec{Load: func(context.Context, int) (string, error) { return "", failure }})
		_, _ = e.Get(t.Context(), 1)
		s.explain("item", "id", "1").want("last_load.name", "load_failed")
		s.explain("item", "id", "2").want("usually.name", "load_failed")
		wantText(t, s.html(), "1 of the last 1 loads of item failed")

		failure = nil
		read(t.Context(), t, e, 1, 1)
		wantNoText(t, s.explain("item", "id", "1").text, "last_load")
		noErr(t, s.SetMode("item", cache.ModeOff))
		s.json(http.MethodGet, "view", "explain", "entity", "item", "id", "1").want("explain.mode", "off")
		wantText(t, s.html("view", "explain", "entity", "item", "id", "3"), "The mode of item is off")
	})
}

func TestALocalHitAllocatesNothingWithThePageMounted(t *testing.T) {
	c := cachetest.New(t, cache.Config{})
	e := define(siteOf(t, c, statuspage.Options{}), spec{})
	read(t.Context(), t, e, 1, 100_000) // until the share of sampled reads has settled
	if allocs := testing.AllocsPerRun(10_000, func() { _, _ = e.Get(t.Context(), 1) }); allocs != 0 {
		t.Errorf("a hit makes %v allocations", allocs)
	}
}

func BenchmarkLocalHit(b *testing.B) {
	for _, mounted := range []bool{false, true} {
		b.Run(fmt.Sprint("page=", mounted), func(b *testing.B) {
			c := cachetest.New(b, cache.Config{})
			e, err := cache.Define(c, spec{Name: "item", TTL: time.Hour, Load: slowly(0).Load})
			if err == nil && mounted {
				_, err = statuspage.New(c, statuspage.Options{})
			}
			if err != nil {
				b.Fatal(err)
			}
			b.ReportAllocs()
			for i, ctx := 0, b.Context(); b.Loop(); i++ {
				_, _ = e.Get(ctx, i%1000)
			}
		})
	}
}
