package cache_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

// A worker invalidates what a server has cached. They share a Service and a store.
func ExampleInvalidate() {
	store := memory.NewStore() // stands for Redis
	tenant := keyspace.NewDimension("tenant", nil)
	ctx := tenant.With(context.Background(), "42")

	server, err := cache.New(cache.Config{Service: "shop", Backend: store.Open()})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	name := "kettle" // stands for the database
	products, err := cache.Define(server, cache.Spec[int, string]{
		Name:  "product",
		TTL:   time.Hour,
		Scope: []*keyspace.Dimension{tenant},
		Load:  func(context.Context, int) (string, error) { return name, nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(products.Get(ctx, 915))

	worker, err := cache.New(cache.Config{Service: "shop", Backend: store.Open()})
	if err != nil {
		log.Fatal(err)
	}
	defer worker.Close()
	name = "steel kettle"
	err = cache.Invalidate(ctx, worker, "product", []*keyspace.Dimension{tenant}, 915)
	if errors.Is(err, cache.ErrQueued) {
		err = worker.Drain(ctx) // the queue would die with the process; give ctx a deadline
	}
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(products.Get(ctx, 915))
	// Output:
	// kettle <nil>
	// steel kettle <nil>
}

// While the backend is down, reads work and invalidations are queued.
func Example_outage() {
	down := memory.NewStore().Open()
	down.Close() // every call now fails
	c, err := cache.New(cache.Config{Service: "shop", Backend: down, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}
	name := "kettle" // stands for the database
	products, err := cache.Define(c, cache.Spec[int, string]{
		Name: "product",
		TTL:  time.Hour,
		Load: func(context.Context, int) (string, error) { return name, nil },
	})
	if err != nil {
		log.Fatal(err)
	}
	rename := func(ctx context.Context, id int, to string) error {
		name = to
		if err := products.Invalidate(ctx, id); err != nil && !errors.Is(err, cache.ErrQueued) {
			return err
		}
		return nil
	}

	ctx := context.Background()
	fmt.Println("healthy:", c.Health(ctx) == nil)
	fmt.Println(products.Get(ctx, 1))
	fmt.Println(rename(ctx, 1, "steel kettle"))
	fmt.Println(products.Get(ctx, 1))
	fmt.Println("lost at Close:", errors.Is(c.Close(), cache.ErrQueued))
	// Output:
	// healthy: false
	// kettle <nil>
	// <nil>
	// steel kettle <nil>
	// lost at Close: true
}
