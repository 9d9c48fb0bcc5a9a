package cache_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

// shopKey is the context key under which a service keeps its caller's shop.
type shopKey struct{}

func shopOf(ctx context.Context) (string, bool) {
	shop, ok := ctx.Value(shopKey{}).(string)
	return shop, ok
}

// A loader that reads its caller's shop is not cached, until the shop is a dimension of its key.
func Example_callersContext() {
	c, err := cache.New(cache.Config{Service: "shop", Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	loadBanner := func(ctx context.Context, _ int) (string, error) {
		name, _ := shopOf(ctx)
		return "Welcome to " + name, nil
	}
	show := func(spec cache.Spec[int, string]) {
		banners, err := cache.Define(c, spec)
		if err != nil {
			log.Fatal(err)
		}
		for _, name := range []string{"acme", "globex", "acme"} {
			banner, info, err := banners.GetWithInfo(context.WithValue(context.Background(), shopKey{}, name), 1)
			fmt.Println(spec.Name, banner, info.Source, err)
		}
	}

	show(cache.Spec[int, string]{Name: "before", TTL: time.Hour, Load: loadBanner})

	shop := keyspace.NewDimension("shop", &keyspace.DimensionOptions{From: shopOf})
	show(cache.Spec[int, string]{Name: "after", TTL: time.Hour, Load: loadBanner, Scope: []*keyspace.Dimension{shop}})
	// Output:
	// before Welcome to acme loaded <nil>
	// before Welcome to globex loaded <nil>
	// before Welcome to acme loaded <nil>
	// after Welcome to acme loaded <nil>
	// after Welcome to globex loaded <nil>
	// after Welcome to acme l1 <nil>
}

// A context value that does not affect results is listed under the name that the log prints.
func ExampleConfig_unkeyedContextValues() {
	c, err := cache.New(cache.Config{
		Service:              "shop",
		UnkeyedContextValues: []string{"github.com/lamina/lamina/cache_test.shopKey"},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	rates, err := cache.Define(c, cache.Spec[string, float64]{
		Name: "exchange-rate",
		TTL:  time.Hour,
		Load: func(ctx context.Context, currency string) (float64, error) {
			shop, _ := shopOf(ctx)
			fmt.Println("load", currency, "on behalf of", shop)
			return 1.25, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	for _, shop := range []string{"acme", "globex"} {
		fmt.Println(rates.Get(context.WithValue(context.Background(), shopKey{}, shop), "GBP"))
	}
	// Output:
	// load GBP on behalf of acme
	// 1.25 <nil>
	// 1.25 <nil>
}

// With AlwaysCheck, a permission that one instance revokes is gone on the others as soon as the call returns.
func ExampleSpec_alwaysCheck() {
	ctx, store := context.Background(), memory.NewStore()
	admins := map[string]bool{"ada": true} // stands for the database
	start := func() (*cache.Cache, *cache.Entity[string, bool]) {
		c, err := cache.New(cache.Config{Service: "shop", Backend: store.Open()})
		if err != nil {
			log.Fatal(err)
		}
		isAdmin, err := cache.Define(c, cache.Spec[string, bool]{
			Name:        "is-admin",
			TTL:         time.Hour,
			AlwaysCheck: true,
			Load:        func(_ context.Context, user string) (bool, error) { return admins[user], nil },
		})
		if err != nil {
			log.Fatal(err)
		}
		return c, isAdmin
	}
	first, here := start()
	defer first.Close()
	second, there := start()
	defer second.Close()

	fmt.Println(there.Get(ctx, "ada"))
	fmt.Println(there.Get(ctx, "ada"))
	fmt.Println("hits that asked the backend first:", second.Stats().Entities["is-admin"].Rechecks)

	delete(admins, "ada")
	fmt.Println(here.Invalidate(ctx, "ada"))
	fmt.Println(there.Get(ctx, "ada"))
	// Output:
	// true <nil>
	// true <nil>
	// hits that asked the backend first: 1
	// <nil>
	// false <nil>
}
