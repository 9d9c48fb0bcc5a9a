// Command tutorial is the service that docs/tutorial.md builds: a directory of users, in SQLite.
package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"
	"time"

	_ "modernc.org/sqlite"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
	"github.com/lamina/lamina/statuspage"
)

const schema = `
	CREATE TABLE IF NOT EXISTS users (id INTEGER PRIMARY KEY, org TEXT, team TEXT, email TEXT, name TEXT);
	INSERT OR IGNORE INTO users VALUES (1, 'acme', 'sales', 'ada@example.com', 'Ada'), (2, 'acme', 'sales', 'bo@example.com', 'Bo')`

func main() {
	err := run(context.Background(), "users.db", func(api, status http.Handler) error {
		failed := make(chan error)
		for addr, h := range map[string]http.Handler{"localhost:8080": api, "localhost:8081": status} {
			server := &http.Server{Addr: addr, Handler: h, ReadHeaderTimeout: 10 * time.Second}
			go func() { failed <- server.ListenAndServe() }()
		}
		log.Print("try http://localhost:8080/acme/teams/sales; the status page is at http://localhost:8081")
		return <-failed
	})
	log.Fatal(err)
}

const sqliteOptions = "?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate"

// run sets the service up, and takes it down again when serve returns.
func run(ctx context.Context, file string, serve func(api, status http.Handler) error) (err error) {
	config := cache.Config{Service: "directory"}
	if url := os.Getenv("REDIS_URL"); url != "" {
		if config.Backend, err = redis.Open(url, nil); err != nil {
			return err
		}
	}
	c, err := cache.New(config)
	if err != nil {
		return err
	}
	defer c.Close()

	watcher, err := sqlwatch.Open(c, "sqlite", file+sqliteOptions, sqlwatch.Options{})
	if err != nil {
		return err
	}
	defer watcher.Close()
	db := watcher.DB()

	if _, err := db.ExecContext(ctx, schema); err != nil {
		return err
	}
	watcher.WatchAll()
	if err := watcher.Install(ctx); err != nil { // creates the triggers
		return err
	}
	if err := watcher.Start(ctx); err != nil {
		return err
	}

	d := &directory{db: db, cache: c}
	if err := errors.Join(d.defineUsers(), d.defineEmails(), d.defineTeams()); err != nil {
		return err
	}
	api, err := d.routes()
	if err != nil {
		return err
	}
	status, err := statuspage.New(c, statuspage.Options{})
	if err != nil {
		return err
	}
	return serve(api, status)
}
