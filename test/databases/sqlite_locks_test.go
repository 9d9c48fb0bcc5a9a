package databases

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/mattn/go-sqlite3"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/sqlwatch"
)

// A program with one connection never sees SQLITE_BUSY, and a watcher must not change that.
func TestTheWatcherFailsNoSQLiteTransaction(t *testing.T) {
	t.Parallel()
	for _, open := range [][2]string{{"sqlite", ""}, {"sqlite", "?_pragma=journal_mode(WAL)"}, {"sqlite3", "?_journal_mode=WAL"}} {
		t.Run(open[0]+open[1], func(t *testing.T) {
			t.Parallel()
			w, err := sqlwatch.Open(cachetest.New(t, cache.Config{}), open[0], filepath.Join(t.TempDir(), "db")+open[1], sqlwatch.Options{})
			must(t, err)
			defer w.Close()
			d := &database{DB: w.DB(), t: t}
			d.SetMaxOpenConns(1)
			d.createItems()
			w.WatchAll()
			must(t, w.Install(t.Context()))
			must(t, w.Start(t.Context()))
			for i := range 30 {
				write := fmt.Sprintf("UPDATE items SET name = '%d'", i)
				if i%2 == 0 {
					tx := d.begin("SELECT count(*) FROM items")
					time.Sleep(10 * time.Millisecond) // the watcher has the last change to note and remove
					_, err := tx.Exec(write)
					must(t, err)
					must(t, tx.Commit())
				} else {
					d.exec("BEGIN", "SELECT count(*) FROM items")
					time.Sleep(10 * time.Millisecond)
					d.exec(write, "COMMIT")
				}
			}
			must(t, d.begin("SELECT count(*) FROM items").Rollback())
			eventually(t, "the watcher to finish", func() bool { return d.text("SELECT count(*) FROM lamina_test_outbox") == "0" })
		})
	}
}
