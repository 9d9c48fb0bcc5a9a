// Command tracker is the benchmark's whole application: the API of a task tracker with many tenants, on PostgreSQL.
// With -redis, its unchanged queries go through package sqlcache.
package main

import (
	"context"
	"database/sql"
	_ "embed"
	"flag"
	"log"
	"net/http"
	"strconv"
	"strings"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/sqlcache"
	"github.com/lamina/lamina/sqlwatch"
)

//go:embed schema.sql
var schema string

const connections = 8

func main() {
	listen := flag.String("listen", "", "the `address` to listen on")
	databaseURL := flag.String("database", "", "the `URL` of an empty database")
	redisURL := flag.String("redis", "", "the `URL` of Redis; without it nothing is cached")
	tenants := flag.Int("tenants", 1, "how many tenants to make")
	flag.Parse()

	db, err := sql.Open("pgx", *databaseURL)
	if err == nil {
		_, err = db.Exec(strings.ReplaceAll(schema, ":tenants", strconv.Itoa(*tenants)))
	}
	if err == nil && *redisURL != "" {
		db, err = openCached(context.Background(), *databaseURL, *redisURL)
	}
	if err != nil {
		log.Fatal(err)
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	log.Fatal(http.ListenAndServe(*listen, api(db)))
}

func openCached(ctx context.Context, databaseURL, redisURL string) (*sql.DB, error) {
	b, err := redis.Open(redisURL, nil)
	if err != nil {
		return nil, err
	}
	c, err := cache.New(cache.Config{Service: "tracker", Backend: b})
	if err != nil {
		return nil, err
	}
	w, err := sqlwatch.Open(c, "pgx", databaseURL, sqlwatch.Options{Owner: "tenant_id"})
	if err != nil {
		return nil, err
	}
	w.WatchAll()
	if err := w.Install(ctx); err != nil {
		return nil, err
	}
	if err := w.Start(ctx); err != nil {
		return nil, err
	}
	return sqlcache.Open(c, w, sqlcache.Options{})
}
