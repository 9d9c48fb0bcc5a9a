package handle_test

import (
	"testing"
	"time"

	"github.com/lamina/lamina/middleware/sqlcache"
)

// The instance's only query goes straight to the database, so no read of the cache wakes its watcher.
func TestARefusalDoesNotOutlastASleepingWatcher(t *testing.T) {
	const labelOf = `SELECT name FROM labels WHERE id = 1`
	s := newSite(t, "pgx")
	in := s.start(func(how *setup) { how.MaxStaleness = 500 * time.Millisecond })
	db := in.cached(sqlcache.Options{})
	relays := func() string { return must(text(t.Context(), s.outside, `SELECT count(*) FROM lamina_notes_relays`)) }
	must(s.outside.Exec(`CREATE TABLE labels (id bigint PRIMARY KEY, name text); INSERT INTO labels VALUES (1, 'new')`))
	eventually(t, "the watcher to take turns", func() bool { return in.watcher.Sync(t.Context()) == nil && relays() == "1" })
	db.wantTwice(false, "new", labelOf)
	eventually(t, "the watcher to sleep", func() bool { return relays() == "0" })

	other := s.open()
	other.watcher.WatchAll()
	check(other.watcher.Install(t.Context()))
	read := func() { wantEqual(t, "the label", must(text(t.Context(), db, labelOf)), "new") }
	eventually(t, "a hit", func() bool { return db.hits(read) == 1 })
}
