package cache_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/codec"
)

// A loader turns its source's "no such row" into ErrNotFound, which NotFoundTTL caches.
func Example_notFound() {
	c, _, _ := exampleShop()
	defer c.Close()
	queryName := func(_ context.Context, id int) (string, error) {
		fmt.Println("query", id)
		return "", sql.ErrNoRows
	}

	brands, err := cache.Define(c, cache.Spec[int, string]{
		Name:        "brand",
		TTL:         time.Hour,
		NotFoundTTL: time.Minute,
		Load: func(ctx context.Context, id int) (string, error) {
			name, err := queryName(ctx, id)
			if errors.Is(err, sql.ErrNoRows) {
				return "", cache.ErrNotFound
			}
			return name, err
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	for range 2 {
		_, err := brands.Get(context.Background(), 7)
		fmt.Println(errors.Is(err, cache.ErrNotFound))
	}
	// Output:
	// query 7
	// true
	// true
}

// An expired value stands in for a load that fails. An invalidated one does not.
func Example_staleIfError() {
	c, _, _ := exampleShop()
	defer c.Close()
	ctx := context.Background()

	var failure error
	rates, err := cache.Define(c, cache.Spec[string, float64]{
		Name:         "rate",
		TTL:          10 * time.Millisecond,
		StaleIfError: time.Hour,
		Load: func(context.Context, string) (float64, error) {
			if failure != nil {
				return 0, failure
			}
			return 1.08, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println(rates.Get(ctx, "EUR"))
	failure = errors.New("the bank is down")
	time.Sleep(20 * time.Millisecond)
	fmt.Println(rates.Get(ctx, "EUR"))
	fmt.Println(rates.Invalidate(ctx, "EUR"))
	fmt.Println(rates.Get(ctx, "EUR"))
	// Output:
	// 1.08 <nil>
	// 1.08 <nil>
	// <nil>
	// 0 the bank is down
}

// A field that is left out is zero for every caller, the one that loaded it too.
func Example_codec() {
	c, _, _ := exampleShop()
	defer c.Close()
	type User struct {
		Name         string
		PasswordHash string `json:"-"`
	}
	loadUser := func(context.Context, int) (User, error) { return User{"admin", "hash"}, nil }

	users, err := cache.Define(c, cache.Spec[int, User]{
		Name:  "user",
		TTL:   time.Hour,
		Codec: codec.Msgpack{JSONIgnored: codec.Omit},
		Load:  loadUser,
	})
	if err != nil {
		log.Fatal(err)
	}

	user, err := users.Get(context.Background(), 1)
	fmt.Printf("%+v %v\n", user, err)
	// Output: {Name:admin PasswordHash:} <nil>
}

func ExampleEntity_Set() {
	c, _, _ := exampleShop()
	defer c.Close()
	ctx := context.Background()

	// Set stores only on an entity that has no loader.
	scores, err := cache.Define(c, cache.Spec[string, int]{Name: "score", TTL: time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(scores.Set(ctx, "home", 2))
	fmt.Println(scores.Peek(ctx, "home"))
	// Output:
	// <nil>
	// 2 true <nil>
}
