package sqlcache_test

import (
	"context"
	"log"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/sqlcache"
	"github.com/lamina/lamina/sqlwatch"
)

// The service's own, which the example takes as given.
var (
	ctx context.Context
	c   *cache.Cache
	url string
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	w, err := sqlwatch.Open(c, "pgx", url, sqlwatch.Options{})
	check(err)
	defer w.Close()
	db, err := sqlcache.Open(c, w, sqlcache.Options{}) // in place of sql.Open
	check(err)
	defer db.Close()

	w.WatchAll() // after the service's migrations
	check(w.Install(ctx))
	check(w.Start(ctx))
}
