package callcache_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/callcache"
)

// A reply is cached until a record that its handler read is invalidated.
func Example() {
	c, err := cache.New(cache.Config{Service: "shop"})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	database := map[string]string{"915": "kettle"}
	products, err := cache.Define(c, cache.Spec[string, string]{
		Name: "product", TTL: time.Hour,
		Load: func(_ context.Context, id string) (string, error) { return database[id], nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	replies, err := callcache.New(c, callcache.Options{Name: "describe", TTL: time.Minute, Public: true})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	describe := func(request []byte) {
		reply, err := replies.Do(ctx, request, func(ctx context.Context) ([]byte, error) {
			fmt.Println("the handler runs")
			name, err := products.Get(ctx, string(request)) // the reply now depends on this product
			return []byte("a " + name), err
		})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s\n", reply)
	}

	describe([]byte("915"))
	describe([]byte("915"))
	database["915"] = "steel kettle"
	if err := products.Invalidate(ctx, "915"); err != nil {
		log.Fatal(err)
	}
	describe([]byte("915"))
	// Output:
	// the handler runs
	// a kettle
	// a kettle
	// the handler runs
	// a steel kettle
}
