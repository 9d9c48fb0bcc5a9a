package cache_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/lamina/lamina/cache"
)

// In shadow mode every answer comes from the source, and the counts show what the cache would have done.
func ExampleCache_SetMode() {
	c, products, _ := exampleShop()
	defer c.Close()
	ctx := context.Background()

	if err := c.SetMode("product", cache.ModeShadow); err != nil {
		log.Fatal(err)
	}
	fmt.Println(products.Get(ctx, 1))
	fmt.Println(products.Get(ctx, 1))
	stats := c.Stats().Entities["product"]
	fmt.Println("would hit:", stats.Reads.L1+stats.Reads.L2, "would be wrong:", stats.Verified.Different)

	if err := c.SetMode("product", cache.ModeOn); err != nil {
		log.Fatal(err)
	}
	fmt.Println(products.Get(ctx, 1))
	// Output:
	// load [1]
	// kettle <nil>
	// load [1]
	// kettle <nil>
	// would hit: 1 would be wrong: 0
	// kettle <nil>
}

// A mode can come from a flag, a configuration file or the environment.
func ExampleMode_UnmarshalText() {
	c, _, _ := exampleShop()
	defer c.Close()
	setting := "shadow"

	var mode cache.Mode
	if err := mode.UnmarshalText([]byte(setting)); err != nil {
		log.Fatal(err)
	}
	if err := c.SetMode("", mode); err != nil {
		log.Fatal(err)
	}
	fmt.Println(c.Stats().Entities["product"].Mode)
	// Output: shadow
}

// Verification finds a write that nothing invalidated, names the field, and mends the cache.
func Example_verification() {
	type Product struct{ Cents int }
	db := map[int]Product{915: {Cents: 2900}}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key != "entity" && a.Key != "field" {
			return slog.Attr{}
		}
		return a
	}}))
	c, err := cache.New(cache.Config{Service: "shop", Logger: logger, Verify: 1}) // in production, try 0.001
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	products, err := cache.Define(c, cache.Spec[int, Product]{
		Name: "product",
		TTL:  time.Hour,
		Load: func(_ context.Context, id int) (Product, error) { return db[id], nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()

	fmt.Println(products.Get(ctx, 915))
	db[915] = Product{Cents: 2500} // and Invalidate is forgotten
	fmt.Println(products.Get(ctx, 915))
	for c.Stats().Entities["product"].Verified.Different == 0 {
		time.Sleep(100 * time.Millisecond)
	}
	fmt.Println(products.Get(ctx, 915))
	// Output:
	// {2900} <nil>
	// {2900} <nil>
	// entity=product field=Cents
	// {2500} <nil>
}

// Equal leaves out of verification a field that changes by itself.
func ExampleSpec_equal() {
	type Article struct {
		Text  string
		Views int
	}
	c, _, _ := exampleShop()
	defer c.Close()
	views := 0
	loadArticle := func(context.Context, int) (Article, error) {
		views++
		return Article{"Descaling a kettle", views}, nil
	}

	articles, err := cache.Define(c, cache.Spec[int, Article]{
		Name:  "article",
		TTL:   time.Minute,
		Load:  loadArticle,
		Equal: func(cached, loaded Article) bool { return cached.Text == loaded.Text }, // Views may lag
	})
	if err != nil {
		log.Fatal(err)
	}

	if err := c.SetMode("article", cache.ModeShadow); err != nil {
		log.Fatal(err)
	}
	fmt.Println(articles.Get(context.Background(), 1))
	fmt.Println(articles.Get(context.Background(), 1))
	fmt.Printf("%+v\n", c.Stats().Entities["article"].Verified)
	// Output:
	// {Descaling a kettle 1} <nil>
	// {Descaling a kettle 2} <nil>
	// {Same:1 Different:0 Skipped:0}
}

func ExampleEntity_GetWithInfo() {
	c, products, _ := exampleShop()
	defer c.Close()
	ctx := context.Background()

	for range 2 {
		name, info, err := products.GetWithInfo(ctx, 1)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(name, info.Source, info.Age < time.Hour)
	}
	// Output:
	// load [1]
	// kettle loaded true
	// kettle l1 true
}
