package cache_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
)

func Example() {
	type Product struct {
		Name  string
		Cents int
	}
	price := 1200 // stands for the database
	loadProduct := func(ctx context.Context, id int) (Product, error) {
		fmt.Println("load", id)
		return Product{Name: "Kettle", Cents: price}, nil
	}
	backend := memory.NewStore().Open() // or redis.Open("redis://localhost:6379", nil)

	c, err := cache.New(cache.Config{Service: "catalog", Backend: backend})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	tenant := keyspace.NewDimension("tenant", nil)
	products, err := cache.Define(c, cache.Spec[int, Product]{
		Name:  "product",
		TTL:   time.Hour,
		Scope: []*keyspace.Dimension{tenant},
		Load:  loadProduct, // func(context.Context, int) (Product, error)
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := tenant.With(context.Background(), "42")
	fmt.Println(products.Get(ctx, 915)) // from the process, else the backend, else loadProduct

	price = 990
	fmt.Println(products.Invalidate(ctx, 915)) // on every instance, with all that was built from it
	fmt.Println(products.Get(ctx, 915))
	// Output:
	// load 915
	// {Kettle 1200} <nil>
	// <nil>
	// load 915
	// {Kettle 990} <nil>
}
