// Command quickstart is the README's first sample: a cache that needs no server.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lamina/lamina/cache"
)

// A User is what the samples cache.
type User struct{ Name string }

func loadUser(_ context.Context, id int64) (User, error) {
	fmt.Println("load", id)
	if id != 7 {
		return User{}, cache.ErrNotFound
	}
	return User{Name: "Ada"}, nil
}

func main() {
	ctx := context.Background()

	c, err := cache.New(cache.Config{Service: "shop"}) // one for the whole service
	check(err)
	defer c.Close()

	// loadUser is a func(context.Context, int64) (User, error). For an unknown id, it returns cache.ErrNotFound.
	users, err := cache.Define(c, cache.Spec[int64, User]{Name: "user", TTL: time.Hour, Load: loadUser})
	check(err)
	fmt.Println(users.Get(ctx, 7)) // calls loadUser
	fmt.Println(users.Get(ctx, 7)) // does not
	check(users.Invalidate(ctx, 7))

	fmt.Println(users.Get(ctx, 7))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
