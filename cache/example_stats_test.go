package cache_test

import (
	"context"
	"fmt"
	"log"
)

func ExampleCache_Stats() {
	c, products, _ := exampleShop()
	defer c.Close()

	for range 3 {
		if _, err := products.Get(context.Background(), 1); err != nil {
			log.Fatal(err)
		}
	}
	stats := c.Stats().Entities["product"]
	fmt.Println("loaded:", stats.Reads.Loaded, "from the process:", stats.Reads.L1, "absent:", stats.Misses.Absent)
	// Output:
	// load [1]
	// loaded: 1 from the process: 2 absent: 1
}
