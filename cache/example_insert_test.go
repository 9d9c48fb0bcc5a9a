package cache_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/lamina/lamina/cache"
)

// Invalidate after every insert, even without NotFoundTTL. The absence itself is not cached, but
// what was built from it is.
func ExampleEntity_Invalidate_insert() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	db := map[int]string{}
	products, err := cache.Define(c, cache.Spec[int, string]{
		Name: "product",
		TTL:  time.Hour,
		Load: func(_ context.Context, id int) (string, error) {
			if name, ok := db[id]; ok {
				return name, nil
			}
			return "", cache.ErrNotFound
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	pages, err := cache.Define(c, cache.Spec[int, string]{
		Name: "page",
		TTL:  time.Hour,
		Load: func(ctx context.Context, id int) (string, error) {
			name, err := products.Get(ctx, id)
			if errors.Is(err, cache.ErrNotFound) {
				return "no such product", nil
			}
			return name, err
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	fmt.Println(pages.Get(ctx, 7))
	db[7] = "kettle"
	fmt.Println(pages.Get(ctx, 7))
	fmt.Println(products.Invalidate(ctx, 7))
	fmt.Println(pages.Get(ctx, 7))
	// Output:
	// no such product <nil>
	// no such product <nil>
	// <nil>
	// kettle <nil>
}
