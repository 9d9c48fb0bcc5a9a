package cache_test

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
)

// askBank calls another service.
var askBank func(ctx context.Context, currency string) (float64, error)

// In a service that has a watcher's handle, list the entities whose source is not that database.
func ExampleConfig_unwatchedEntities() {
	c, err := cache.New(cache.Config{Service: "shop", UnwatchedEntities: []string{"exchange-rate"}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	w, err := sqlwatch.Open(c, "pgx", os.Getenv("DATABASE_URL"), sqlwatch.Options{})
	if err != nil {
		log.Fatal(err)
	}
	defer w.Close()

	// Unlisted, a rate would not be stored whenever w.DB() ran a query outside any load meanwhile: that might
	// be the loader's own, made by a worker. Listed, it lasts until its TTL, or until it is invalidated.
	rates, err := cache.Define(c, cache.Spec[string, float64]{Name: "exchange-rate", TTL: time.Minute, Load: askBank})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := rates.Get(context.Background(), "GBP"); err != nil {
		log.Print(err)
	}
}
