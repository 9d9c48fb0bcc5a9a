package sqlwatch_test

import (
	"database/sql"
	"database/sql/driver"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
)

var (
	url       string
	connector driver.Connector
	t         *testing.T
)

func ExampleOpen() {
	w, err := sqlwatch.Open(c, "pgx", url, sqlwatch.Options{})
	check(err)
	defer w.Close()
	db = w.DB() // for all the service's queries, loadUser's too

	w.WatchAll()
	check(w.Install(ctx)) // or give w.Schema() to a migration tool
	check(w.Start(ctx))

	users, err := cache.Define(c, cache.Spec[int64, User]{Name: "user", TTL: 24 * time.Hour, Load: loadUser})
	check(err)
	_, err = users.Get(ctx, 7)
	check(err)
}

func ExampleWatcher_Track() {
	db := sql.OpenDB(w.Track(connector))
	defer db.Close()
}

func ExampleWatcher_Explain() {
	found, err := w.Explain(ctx, `SELECT name FROM users WHERE id = $1`)
	if err != nil || found.String() != "users by id" {
		t.Errorf("it depends on %v (%v)", found, err)
	}
}
