package compat

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
)

// This file is also compiled against build ef88627, so it uses only that API.

const itemCount = 20

// A site is what the instances of a service share.
type site struct {
	Redis, Driver, Database string
	Keyed                   bool // they have an IDKey
}

// startWatching returns an instance that caches the table items, by id and as a whole. Its commands are
// readEverything, and the names of its watcher's methods.
func startWatching(t *testing.T, at site, log *slog.Logger) instance {
	config := onRedis(at.Redis)
	config.Logger = log
	if at.Keyed {
		config.Encryption = &cache.Encryption{IDKey: bytes.Repeat([]byte{2}, 32)}
	}
	s := newService(t, config)
	clear(s.reads)
	db := must(sql.Open(at.Driver, at.Database))
	dialect := map[string]sqlwatch.Dialect{"pgx": sqlwatch.Postgres, "sqlite": sqlwatch.SQLite}[at.Driver]
	w := must(sqlwatch.New(s.cache, db, sqlwatch.Options{Dialect: dialect}))
	t.Cleanup(func() { _, _ = w.Close(), db.Close() })

	define := func(name string, rows *sqlwatch.Rows, query string, args ...any) {
		tags := func(context.Context, int) []string { return rows.Tags(args...) }
		entry(s, cache.Spec[int, int]{Name: name, Tags: tags}, 1, func(ctx context.Context) (n int, err error) {
			err = db.QueryRowContext(ctx, query, args...).Scan(&n)
			return n, err
		})
	}
	define("total", w.Rows("items"), "SELECT sum(n) FROM items")
	for id := range itemCount {
		define(fmt.Sprint("item", id), w.Rows("items", "id"), "SELECT n FROM items WHERE id = $1", id)
	}

	methods := map[string]func(context.Context) error{
		"Install": w.Install, "Start": w.Start, "Sync": w.Sync,
		"Close": func(context.Context) error { return w.Close() },
	}
	return func(command string) result {
		t.Helper()
		if command == readEverything {
			return s.obey(t, command)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := methods[command](ctx); err != nil {
			t.Fatalf("%s: %v", command, err)
		}
		return result{}
	}
}

// startAdded returns an instance that also has the entries and the invalidations of additions_test.go.
func startAdded(t *testing.T, url string, encrypted bool) instance {
	s := newAddedService(t, onRedis(url), encrypted)
	return func(command string) result {
		invalidate, ok := addedInvalidations[command]
		if !ok {
			return s.obey(t, command)
		}
		if err := invalidate(s); err != nil {
			t.Fatalf("invalidating %s: %v", command, err)
		}
		return result{}
	}
}

// startGuarded returns an instance that has only the entries of guarded_test.go.
func startGuarded(t *testing.T, url string) instance {
	s := newService(t, onRedis(url))
	clear(s.reads)
	addGuarded(s)
	return func(command string) result { return s.obey(t, command) }
}

// TestLaterPeer is TestPeer for build ef88627. The variable holds a laterPeer in JSON.
func TestLaterPeer(t *testing.T) {
	var p laterPeer
	if json.Unmarshal([]byte(os.Getenv(peerVariable)), &p) != nil {
		t.Skip("TestBesideTheLaterRelease runs this in another process")
	}
	serve(t, p.start(t, slog.New(slog.DiscardHandler)))
}

// A laterPeer says which instance to start.
type laterPeer struct {
	site
	Encrypted, Guarded bool
}

func (p laterPeer) start(t *testing.T, log *slog.Logger) instance {
	switch {
	case p.Database != "":
		return startWatching(t, p.site, log)
	case p.Guarded:
		return startGuarded(t, p.Redis)
	}
	return startAdded(t, p.Redis, p.Encrypted)
}
