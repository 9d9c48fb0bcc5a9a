package libraries_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/keyspace"
)

func TestAKeyedTenantDoesNotExcuseTheRestOfThePrincipal(t *testing.T) {
	type principalKey struct{}
	type principal struct{ user, tenant string }
	tenant := keyspace.NewDimension("tenant", &keyspace.DimensionOptions{From: func(ctx context.Context) (string, bool) {
		p, ok := ctx.Value(principalKey{}).(*principal)
		if !ok {
			return "", false
		}
		return p.tenant, true
	}})
	c := cachetest.New(t, cache.Config{Logger: slog.New(slog.DiscardHandler)})
	loads := map[string]int{}
	define := func(name string, load func(context.Context, int) (string, error)) *cache.Entity[int, string] {
		e, err := cache.Define(c, cache.Spec[int, string]{
			Name: name, TTL: time.Hour, Scope: []*keyspace.Dimension{tenant},
			Load: func(ctx context.Context, id int) (string, error) {
				loads[name]++
				return load(ctx, id)
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		return e
	}
	own := define("own", func(ctx context.Context, _ int) (string, error) {
		return ctx.Value(principalKey{}).(*principal).user, nil
	})
	shared := define("shared", func(ctx context.Context, _ int) (string, error) {
		name, _ := tenant.Value(ctx)
		return name, nil
	})
	page := define("page", shared.Get)

	for _, user := range []string{"ann", "bob"} {
		ctx := context.WithValue(t.Context(), principalKey{}, &principal{user, "acme"})
		for e, want := range map[*cache.Entity[int, string]]string{own: user, shared: "acme", page: "acme"} {
			if got, err := e.Get(ctx, 1); got != want || err != nil {
				t.Errorf("%s got %q, %v; want %q", user, got, err, want)
			}
		}
	}
	if loads["shared"] != 1 || loads["page"] != 1 {
		t.Errorf("the loads were %v; want one of what reads only the tenant", loads)
	}
}
