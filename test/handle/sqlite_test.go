package handle_test

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/sqlcache"
	"github.com/lamina/lamina/sqlwatch"
)

// Without WAL, a writer that waits for one reader keeps out all others, and so the query that this reader waits for.
func TestTheWatcherFailsNoQueryInALoopOverRows(t *testing.T) {
	onDrivers(t, func(t *testing.T, s *site) {
		ctx := t.Context()
		s.location = strings.Replace(s.location, "WAL", "DELETE", 1)
		check(s.outside.Close()) // the file can then leave WAL
		in := s.start()
		inner := must(in.db.Conn(ctx))
		defer inner.Close()
		must(inner.ExecContext(ctx, `PRAGMA busy_timeout = 5000`)) // it gives up before the watcher would

		delay := must(in.db.Begin()) // the watcher does not write until this has ended
		must(in.db.Exec(`UPDATE users SET name = 'Cy' WHERE id = 1`))
		rows := must(in.db.Query(`SELECT id FROM users`))
		defer rows.Close()
		wantEqual(t, "a first row", rows.Next(), true)
		check(delay.Rollback())
		for range 20 {
			time.Sleep(5 * time.Millisecond)
			if name, err := text(ctx, inner, nameOf, 1); name != "Cy" || err != nil {
				t.Fatalf("got %q, %v", name, err)
			}
		}
		check(rows.Close())
		s.outside = in.db
		s.awaitEmptyOutbox()
	}, "sqlite", "sqlite3")
}

// Slow readers that overlap leave no gap, until a writer keeps new ones out for as long as one takes.
func TestTheWatcherOutwaitsSlowReaders(t *testing.T) {
	ctx := t.Context()
	s := newSite(t, "sqlite")
	s.location = strings.Replace(s.location, "WAL", "DELETE", 1)
	check(s.outside.Close())
	in := s.start()
	next := must(in.db.Conn(ctx))
	defer next.Close()
	must(next.ExecContext(ctx, `PRAGMA busy_timeout = 100`))

	delay := must(in.db.Begin())
	must(in.db.Exec(`UPDATE users SET name = 'Cy' WHERE id = 1`))
	rows := must(in.db.Query(`SELECT id FROM users`))
	defer rows.Close()
	wantEqual(t, "a first row", rows.Next(), true)
	check(delay.Rollback())
	eventually(t, "the next reader to be kept out", func() bool {
		_, err := text(ctx, next, nameOf, 1)
		return err != nil && strings.Contains(err.Error(), "is locked")
	})
	check(rows.Close())
	s.outside = in.db
	s.awaitEmptyOutbox()
}

// VACUUM fires no trigger, and renumbers the rows of a table that has no INTEGER PRIMARY KEY.
func TestARowidThatVacuumCanChangeIsNotStored(t *testing.T) {
	const tables = `
		CREATE TABLE drafts (body text);
		INSERT INTO drafts VALUES ('first'), ('second');
		DELETE FROM drafts WHERE body = 'first';
		CREATE VIEW numbered AS SELECT OID AS n FROM drafts;
		CREATE TABLE objects (oid text PRIMARY KEY);
		INSERT INTO objects VALUES ('1.3');
		CREATE TABLE tickets (id integer PRIMARY KEY);
		INSERT INTO tickets VALUES (7)`
	for _, driver := range []string{"sqlite", "sqlite3"} {
		in := newSite(t, driver, tables).start()
		db := in.cached(sqlcache.Options{})
		db.wantTwice(true, "7", `SELECT rowid FROM tickets`)
		db.wantTwice(true, "1.3", `SELECT oid FROM objects`)
		db.wantTwice(false, "1", `SELECT _rowid_ FROM objects`)
		db.wantTwice(false, "2", `SELECT n FROM numbered`)
		db.wantTwice(false, "2", `SELECT rowid FROM drafts`)
		must(db.Exec(`VACUUM`))
		db.wantTwice(false, "1", `SELECT rowid FROM drafts`)
	}
}

func TestExclusiveLockingIsRefused(t *testing.T) {
	c := must(cache.New(cache.Config{Service: "notes"}))
	defer c.Close()
	for _, parameter := range []string{
		"_locking_mode=EXCLUSIVE", "_locking=exclusive",
		"_pragma=locking_mode(EXCLUSIVE)", "_pragma=locking_mode%3DEXCLUSIVE",
	} {
		_, err := sqlwatch.Open(c, "sqlite", filepath.Join(t.TempDir(), "db")+"?"+parameter, sqlwatch.Options{})
		wantMention(t, err, "locking mode")
	}
	allowed := filepath.Join(t.TempDir(), "locking=exclusive") + "?_pragma=locking_mode(NORMAL)&_txlock=exclusive"
	check(must(sqlwatch.Open(c, "sqlite", allowed, sqlwatch.Options{})).Close())
}

// Connections that share a cache lock each other out of tables, and no busy timeout waits for that. A watcher's read of
// the outbox would fail a write, just as a write fails its read here.
func TestTheWatcherSharesNoCacheWithTheService(t *testing.T) {
	s := newSite(t, "sqlite3")
	s.location = "file:" + s.location + "&cache=shared"
	in := s.start()
	tx := must(in.db.Begin())
	defer tx.Rollback() //nolint:errcheck // nothing is to be kept
	must(tx.Exec(`UPDATE users SET name = 'Cy'`))
	if err := in.watcher.Sync(t.Context()); err != nil {
		t.Error(err)
	}
}
