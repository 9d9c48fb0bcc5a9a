package cache_test

import (
	"context"
	"strconv"
	"strings"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/envelope"
)

func TestTheLimitOnDependenciesIsExactAndLogged(t *testing.T) {
	// Each loader gives its result n dependencies.
	for name, depend := range map[string]func(ctx context.Context, products *revEntity, n int) error{
		"records": func(ctx context.Context, products *revEntity, n int) error {
			_, err := products.GetMany(ctx, idsBelow(n-1)) // their entity is one too
			return err
		},
		"tags": func(ctx context.Context, _ *revEntity, n int) error {
			for i := range n {
				cache.Tag(ctx, strconv.Itoa(i))
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fleet) {
				define := func(n *node) *revEntity {
					products := defineOn(n, revSpec{Name: "product", LoadMany: new(origin).loadMany})
					return defineOn(n, revSpec{Name: "page", Load: func(ctx context.Context, n int) (int, error) {
						return n, depend(ctx, products, n)
					}})
				}
				const limit = envelope.MaxDependencies
				n, ctx := f.node(), t.Context()
				pages, elsewhere := define(n), define(f.node())
				wantGet(ctx, t, pages, limit, limit)
				wantCached(ctx, t, elsewhere, limit, true)
				wantEqual(t, "the log", n.logs.String(), "")

				for _, over := range []int{limit + 1, limit + 1, limit + 100} {
					wantGet(ctx, t, pages, over, over)
					wantCached(ctx, t, elsewhere, over, false)
				}
				if log := n.logs.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, "page") || !strings.Contains(log, strconv.Itoa(limit)) {
					t.Errorf("want one line that names the entity and the limit, got:\n%s", log)
				}
			})
		})
	}
}
