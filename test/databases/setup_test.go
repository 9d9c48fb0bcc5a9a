package databases

import (
	"log/slog"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
)

// watcherWithoutBackend returns a watcher of the table items, which has not started.
func (d *database) watcherWithoutBackend(dialect sqlwatch.Dialect) *sqlwatch.Watcher {
	c, err := cache.New(cache.Config{Service: "app", Logger: slog.New(slog.DiscardHandler)})
	must(d.t, err)
	d.t.Cleanup(func() { c.Close() })
	w, err := sqlwatch.New(c, d.DB, sqlwatch.Options{Dialect: dialect})
	must(d.t, err)
	d.t.Cleanup(func() { w.Close() })
	w.Rows("items", "id")
	return w
}

func TestTheWrongDialectIsNamed(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		wrong, name := sqlwatch.SQLite, "Dialect SQLite"
		if d.dialect == sqlwatch.SQLite {
			wrong, name = sqlwatch.Postgres, "Dialect Postgres"
		}
		w := d.watcherWithoutBackend(wrong)
		wantError(t, w.Install(t.Context()), name)
		wantError(t, w.Start(t.Context()), name)
	})
}

func TestAKilledWatcherIsNotTakenForASecondInstance(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	w := d.watcherWithoutBackend(d.dialect)
	must(t, w.Install(t.Context()))
	d.exec("INSERT INTO lamina_app_relays VALUES ('killed', now() + interval '3 s')")
	must(t, w.Start(t.Context()))
	eventually(t, "its lease to end", func() bool {
		must(t, w.Stats().Err)
		return d.text("SELECT id FROM lamina_app_relays WHERE id = 'killed'") == ""
	})
}
