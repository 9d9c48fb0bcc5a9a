package pgxwatch_test

import (
	"context"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lamina/lamina/sqlwatch"
	"github.com/lamina/lamina/sqlwatch/pgxwatch"
)

// The service's own, which the example takes as given.
var (
	ctx    context.Context
	w      *sqlwatch.Watcher
	config *pgxpool.Config
)

func ExampleTrack() {
	pgxwatch.Track(w, config)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
}
