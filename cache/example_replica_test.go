package cache_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lamina/lamina/cache"
)

// A read just after a write may load the old row from a replica. The repeated invalidation drops that row.
func ExampleConfig_replicaLag() {
	c, err := cache.New(cache.Config{Service: "shop", ReplicaLag: time.Second})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	replica := "kettle" // stands for a read replica
	products, err := cache.Define(c, cache.Spec[int, string]{
		Name: "product", TTL: time.Hour,
		Load: func(context.Context, int) (string, error) { return replica, nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()

	// The product has been renamed on the primary.
	if err := products.Invalidate(ctx, 915); err != nil {
		log.Fatal(err)
	}
	fmt.Println(products.Get(ctx, 915))
	replica = "steel kettle" // the replica catches up

	if err := c.Drain(ctx); err != nil { // waits for the repeat, which a service need not do
		log.Fatal(err)
	}
	fmt.Println(products.Get(ctx, 915))
	// Output:
	// kettle <nil>
	// steel kettle <nil>
}
