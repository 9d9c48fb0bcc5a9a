package sqlwatch_test

import (
	"database/sql"
	"strings"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/sqlwatch"
)

// The tests that need a database are in test/databases. These show that New and Schema need none.

func TestNewRefusesBadOptions(t *testing.T) {
	c, db := cachetest.New(t, cache.Config{Service: "shop"}), new(sql.DB)
	for want, args := range map[string]struct {
		c    *cache.Cache
		db   *sql.DB
		opts sqlwatch.Options
	}{
		"Cache is nil":      {nil, db, sqlwatch.Options{Dialect: sqlwatch.Postgres}},
		"DB is nil":         {c, nil, sqlwatch.Options{Dialect: sqlwatch.Postgres}},
		"field Dialect":     {c, db, sqlwatch.Options{}},
		"field Name":        {c, db, sqlwatch.Options{Dialect: sqlwatch.Postgres, Name: "a; b"}},
		"field Replicas[1]": {c, db, sqlwatch.Options{Dialect: sqlwatch.Postgres, Replicas: []*sql.DB{db, nil}}},
		"field Schema":      {c, db, sqlwatch.Options{Dialect: sqlwatch.SQLite, Schema: "s"}},
		"field Busy[1]":     {c, db, sqlwatch.Options{Dialect: sqlwatch.SQLite, Busy: []string{"a.b", "c"}}},
		"for PostgreSQL":    {c, db, sqlwatch.Options{Dialect: sqlwatch.SQLite, Replicas: []*sql.DB{db}}},
	} {
		if _, err := sqlwatch.New(args.c, args.db, args.opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// The names are a stored format. If this fails, fix the code.
func TestGoldenOutboxNames(t *testing.T) {
	c := cachetest.New(t, cache.Config{Service: "shop"})
	for name, want := range map[string]string{
		"":                      "lamina_shop_outbox",
		"shop_eu":               "lamina_shop_eu_outbox",
		"Shop-EU":               "lamina_shop_eu_73eef8bc_outbox",
		strings.Repeat("a", 41): "lamina_" + strings.Repeat("a", 31) + "_c0f8bd4d_outbox",
	} {
		w, err := sqlwatch.New(c, new(sql.DB), sqlwatch.Options{Dialect: sqlwatch.Postgres, Name: name})
		if err != nil {
			t.Fatal(err)
		}
		if script, err := w.Schema(); err != nil || !strings.Contains(script, "CREATE UNLOGGED TABLE "+want+" (") {
			t.Errorf("the outbox of %q is not %s: %v\n%s", name, want, err, script)
		}
	}
}
