package sqlwatch_test

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"os"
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

func Example() {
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

// In a multi-tenant database, Owner keeps one tenant's writes from dropping another's joins. Busy keeps a
// timestamp that every request updates from dropping anything.
func ExampleOptions_ownerAndBusy() {
	w, err := sqlwatch.Open(c, "pgx", url, sqlwatch.Options{Owner: "tenant_id", Busy: []string{"users.last_seen"}})
	check(err)
	defer w.Close()

	w.WatchAll()
	check(w.Install(ctx))
	check(w.Start(ctx))
}

// A migration tool can make the triggers in place of Install.
func ExampleWatcher_Schema() {
	w.WatchAll()
	schema, err := w.Schema()
	check(err)
	migration := "-- +goose Up\n-- +goose StatementBegin\n" + schema + "\n-- +goose StatementEnd\n"
	check(os.WriteFile("migrations/00042_lamina.sql", []byte(migration), 0o644))
}

func ExampleRaw() {
	conn, err := w.DB().Conn(ctx)
	check(err)
	defer conn.Close()
	check(sqlwatch.Raw(ctx, conn, func(driverConn any) error {
		fmt.Printf("%T\n", driverConn) // with pgx, *stdlib.Conn
		return nil
	}))
}
