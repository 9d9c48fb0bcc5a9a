package cache_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lamina/lamina/cache"
)

// Every page of a category's listing has the category's tag, so one call drops them all.
func ExampleSpec_tags() {
	c, _, _ := exampleShop()
	defer c.Close()
	ctx := context.Background()

	type Listing struct {
		Category string
		Page     int
	}
	listings, err := cache.Define(c, cache.Spec[Listing, string]{
		Name: "listing",
		TTL:  time.Hour,
		Tags: func(_ context.Context, id Listing) []string { return []string{"category/" + id.Category} },
		Load: func(_ context.Context, id Listing) (string, error) {
			fmt.Println("load", id)
			return "…", nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	read := func() {
		for _, id := range []Listing{{"kitchen", 1}, {"kitchen", 2}, {"garden", 1}} {
			if _, err := listings.Get(ctx, id); err != nil {
				log.Fatal(err)
			}
		}
	}

	read()
	fmt.Println(c.InvalidateTags(ctx, "category/kitchen"))
	read()
	// Output:
	// load {kitchen 1}
	// load {kitchen 2}
	// load {garden 1}
	// <nil>
	// load {kitchen 1}
	// load {kitchen 2}
}
