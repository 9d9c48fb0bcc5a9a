package cache_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

// exampleShop returns a cache with no backend, and an entity over a map that stands for a database.
func exampleShop() (*cache.Cache, *cache.Entity[int, string], map[int]string) {
	db := map[int]string{1: "kettle", 2: "toaster"}
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	products, err := cache.Define(c, cache.Spec[int, string]{
		Name: "product",
		TTL:  time.Hour,
		LoadMany: func(_ context.Context, ids []int) (map[int]string, error) {
			fmt.Println("load", ids)
			return db, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	return c, products, db
}

// A page built from products goes when one of them does.
func Example_dependencies() {
	c, products, db := exampleShop()
	defer c.Close()
	ctx := context.Background()

	pages, err := cache.Define(c, cache.Spec[string, string]{
		Name: "page",
		TTL:  time.Hour,
		Load: func(ctx context.Context, title string) (string, error) {
			name, err := products.Get(ctx, 1) // the page now depends on product 1
			return title + ": " + name, err
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(pages.Get(ctx, "Kitchen"))
	db[1] = "steel kettle"
	if err := products.Invalidate(ctx, 1); err != nil {
		log.Fatal(err)
	}
	fmt.Println(pages.Get(ctx, "Kitchen"))
	// Output:
	// load [1]
	// Kitchen: kettle <nil>
	// load [1]
	// Kitchen: steel kettle <nil>
}

func ExampleCache_InvalidateScope() {
	c, _, _ := exampleShop()
	defer c.Close()

	tenant := keyspace.NewDimension("tenant", nil)
	locale := keyspace.NewDimension("locale", &keyspace.DimensionOptions{Default: "en"})
	greetings, err := cache.Define(c, cache.Spec[int, string]{
		Name:  "greeting",
		TTL:   time.Hour,
		Scope: []*keyspace.Dimension{tenant},
		Vary:  []*keyspace.Dimension{locale},
		Load: func(ctx context.Context, id int) (string, error) {
			language, _ := locale.Value(ctx)
			return "hello in " + language, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := locale.With(tenant.With(context.Background(), "42"), "de")
	fmt.Println(greetings.Get(ctx, 1))
	fmt.Println(c.InvalidateScope(ctx, tenant, "42"))
	_, cached, err := greetings.Peek(ctx, 1)
	fmt.Println(cached, err)
	// Output:
	// hello in de <nil>
	// <nil>
	// false <nil>
}

func ExampleTag() {
	c, _, _ := exampleShop()
	defer c.Close()
	ctx := context.Background()

	banners, err := cache.Define(c, cache.Spec[string, string]{
		Name: "banner",
		TTL:  time.Hour,
		Load: func(ctx context.Context, place string) (string, error) {
			cache.Tag(ctx, "summer-sale")
			cache.SetTTL(ctx, 10*time.Minute)
			return "20% off", nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(banners.Get(ctx, "home"))
	fmt.Println(c.InvalidateTags(ctx, "summer-sale"))
	_, cached, err := banners.Peek(ctx, "home")
	fmt.Println(cached, err)
	// Output:
	// 20% off <nil>
	// <nil>
	// false <nil>
}

func ExampleCache_Defer() {
	c, products, db := exampleShop()
	defer c.Close()
	commitTransaction := func() error { db[1] = "steel kettle"; return nil }

	rename := func(ctx context.Context) error {
		ctx, commit := c.Defer(ctx)
		if err := products.Invalidate(ctx, 1); err != nil { // only recorded
			return err
		}
		if err := commitTransaction(); err != nil {
			return err
		}
		if err := commit(); !errors.Is(err, cache.ErrQueued) {
			return err
		}
		return nil // queued: it holds here now, and is delivered when the backend is back
	}

	ctx := context.Background()
	fmt.Println(products.Get(ctx, 1))
	fmt.Println(rename(ctx))
	fmt.Println(products.Get(ctx, 1))
	// Output:
	// load [1]
	// kettle <nil>
	// <nil>
	// load [1]
	// steel kettle <nil>
}

func ExampleBypass() {
	c, products, db := exampleShop()
	defer c.Close()
	ctx := context.Background()

	fmt.Println(products.Get(ctx, 1))
	db[1] = "steel kettle"
	fmt.Println(products.Get(cache.Bypass(ctx), 1))
	// Output:
	// load [1]
	// kettle <nil>
	// load [1]
	// steel kettle <nil>
}

func ExampleEntity_GetMany() {
	c, products, _ := exampleShop()
	defer c.Close()
	ctx := context.Background()

	fmt.Println(products.Get(ctx, 1))
	fmt.Println(products.GetMany(ctx, []int{1, 2, 3}))
	// Output:
	// load [1]
	// kettle <nil>
	// load [2 3]
	// map[1:kettle 2:toaster] <nil>
}

func ExampleEntity_GetOrLoad() {
	c, products, db := exampleShop()
	defer c.Close()
	ctx, id := context.Background(), 2

	name, err := products.GetOrLoad(ctx, id, func(ctx context.Context) (string, error) {
		return db[id], nil
	})
	fmt.Println(name, err)
	fmt.Printf("%+v\n", c.Stats().Entities["product"].Reads)
	// Output:
	// toaster <nil>
	// {L1:0 L2:0 Loaded:1 Joined:0 Stale:0 Bypassed:0}
}

func ExampleEntity_Warm() {
	c, products, _ := exampleShop()
	defer c.Close()
	ctx := context.Background()

	report, err := products.Warm(ctx, slices.Values([]int{1, 2, 3}), &cache.WarmOptions{Concurrency: 4})
	fmt.Printf("%+v %v\n", report.WarmProgress, err)
	// Output:
	// load [1 2 3]
	// {Loaded:2 Skipped:0 NotFound:1 Failed:0} <nil>
}

// Search text seldom repeats, and its source is slow.
func ExampleSpec() {
	c, _, _ := exampleShop()
	defer c.Close()
	search := func(_ context.Context, text string) ([]int, error) {
		fmt.Println("search for", text)
		return []int{1}, nil
	}

	results, err := cache.Define(c, cache.Spec[string, []int]{
		Name:                 "search",
		TTL:                  time.Minute,
		Jitter:               0.1,
		StaleWhileRevalidate: 10 * time.Second,
		StaleIfError:         time.Hour,
		SoftTimeout:          200 * time.Millisecond,
		MaxConcurrentLoads:   32,
		StoreOnSecondUse:     true,
		Normalize:            strings.ToLower,
		Load:                 search,
	})
	if err != nil {
		log.Fatal(err)
	}

	for _, text := range []string{"Kettle", "KETTLE", "kettle"} {
		fmt.Println(results.Get(context.Background(), text))
	}
	// Output:
	// search for kettle
	// [1] <nil>
	// search for kettle
	// [1] <nil>
	// [1] <nil>
}
