package frameworks_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vikstrous/dataloadgen"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
)

type getter = func(context.Context, int) (int, error)

// A gallery has ten cards, each built from the product with its id, which it reads through a dataloader.
type gallery struct {
	products, cards *cache.Entity[int, int]
	batches         atomic.Int64
}

var cardIDs = []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}

func newGallery(t *testing.T) *gallery {
	c, g := cachetest.New(t, cache.Config{}), new(gallery)
	g.products = define(t, c, cache.Spec[int, int]{Name: "product", TTL: time.Hour,
		LoadMany: func(_ context.Context, ids []int) (map[int]int, error) {
			batch, values := int(g.batches.Add(1)), map[int]int{}
			for _, id := range ids {
				values[id] = batch
			}
			return values, nil
		},
	})
	g.cards = define(t, c, cache.Spec[int, int]{Name: "card", TTL: time.Hour})
	return g
}

// render reads all the cards at once, as a GraphQL server resolves the items of a list.
func (g *gallery) render(t *testing.T, getProduct getter) []int {
	cards, errs := make([]int, len(cardIDs)), make([]error, len(cardIDs))
	var resolvers sync.WaitGroup
	for _, id := range cardIDs {
		resolvers.Go(func() {
			cards[id], errs[id] = g.cards.GetOrLoad(t.Context(), id, func(ctx context.Context) (int, error) { return getProduct(ctx, id) })
		})
	}
	resolvers.Wait()
	must(t, errors.Join(errs...))
	return cards
}

func (g *gallery) cachedCards(t *testing.T) (n int) {
	for _, id := range cardIDs {
		_, ok, err := g.cards.Peek(t.Context(), id)
		if must(t, err); ok {
			n++
		}
	}
	return n
}

func TestTheRecipeBatchesAndKeepsEachDependency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := newGallery(t), t.Context()
		getProduct := batched(ctx, g.products)
		if cards := g.render(t, getProduct); slices.Max(cards) != 1 {
			t.Fatalf("the cards show the batches %v, want one batch", cards)
		}
		for _, id := range cardIDs {
			must(t, g.products.Invalidate(ctx, id))
			if got, want := g.cachedCards(t), len(cardIDs)-1-id; got != want {
				t.Fatalf("after %d invalidations %d cards are cached, want %d", id+1, got, want)
			}
		}
		if cards := g.render(t, getProduct); slices.Min(cards) == 1 {
			t.Errorf("the cards show the batches %v: the dataloader's own cache served an old product", cards)
		}
	})
}

// A refresh may run after the request that made the dataloader has ended.
func TestTheRecipeOutlivesItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGallery(t)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if g.render(t, batched(ctx, g.products)); g.cachedCards(t) != len(cardIDs) {
			t.Errorf("%d cards are cached, want all", g.cachedCards(t))
		}
	})
}

// This is what the manual warns of.
func TestAPlainDataloaderLosesDependencies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGallery(t)
		g.render(t, dataloadgen.NewMappedLoader(g.products.GetMany).Load)
		must(t, g.products.Invalidate(t.Context(), cardIDs...))
		if got := g.cachedCards(t); got != 9 {
			t.Errorf("%d cards survived, want all but the one that started the batch", got)
		}
	})
}
