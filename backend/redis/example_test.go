package redis_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/redis/rueidis"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/redis"
)

func ExampleOpen() {
	store, err := redis.Open(os.Getenv("REDIS_URL"), nil)
	if err != nil {
		log.Fatal(err) // the URL is bad; a server that is down is no error
	}
	defer store.Close()

	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if err := store.Ping(ctx); errors.Is(err, backend.ErrAuth) {
		log.Print("check the password: ", err)
	}
}

func ExampleOpen_badURL() {
	_, err := redis.Open("redis://app:hunter2@cache.internal/products", nil)
	fmt.Println(err)
	// Output: redis: bad URL: the database must be a number from 0 up, as in redis://host:6379/2
}

func ExampleOptions() {
	store, err := redis.Open("rediss://cache.internal:6380", &redis.Options{
		Client: &rueidis.ClientOption{
			AuthCredentialsFn: func(rueidis.AuthCredentialsContext) (rueidis.AuthCredentials, error) {
				token, err := os.ReadFile("/run/secrets/redis-token")
				return rueidis.AuthCredentials{Username: "catalog", Password: string(token)}, err
			},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()
}
