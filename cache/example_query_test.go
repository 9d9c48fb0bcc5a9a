package cache_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lamina/lamina/cache"
)

func ExampleQuery() {
	c, err := cache.New(cache.Config{Service: "catalog"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	ctx := context.Background()

	type Filter struct {
		Brands   []string
		MaxPrice *float64
	}
	searches, err := cache.Define(c, cache.Spec[cache.Query[Filter], []int]{
		Name: "search",
		TTL:  time.Minute,
		Load: func(ctx context.Context, q cache.Query[Filter]) ([]int, error) {
			filter := q.Value()
			fmt.Println("searching", filter.Brands, "up to", *filter.MaxPrice)
			return []int{915, 916}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	for range 2 {
		ids, err := searches.Get(ctx, cache.QueryOf(Filter{Brands: []string{"acme"}, MaxPrice: new(19.5)}))
		fmt.Println(ids, err)
	}
	// Output:
	// searching [acme] up to 19.5
	// [915 916] <nil>
	// [915 916] <nil>
}
