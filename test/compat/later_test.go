package compat

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/internal/testserver"
)

const laterRelease = "ef88627"

func TestBesideTheLaterRelease(t *testing.T) {
	t.Parallel()
	program := buildRelease(t, laterRelease, "additions_test.go", "guarded_test.go", "later_peer_test.go")
	release := func(t *testing.T, p laterPeer) instance {
		return startProgram(t, program, "TestLaterPeer", string(must(json.Marshal(p))))
	}
	thisBuild := func(t *testing.T, p laterPeer) instance { return p.start(t, nil) }

	for _, encrypted := range []bool{false, true} {
		for name, builds := range map[string][2]func(*testing.T, laterPeer) instance{
			"the release stores": {release, thisBuild},
			"this build stores":  {thisBuild, release},
		} {
			t.Run(fmt.Sprint(name, ", encrypted=", encrypted), func(t *testing.T) {
				p := laterPeer{site: site{Redis: testserver.Redis(t).URL()}, Encrypted: encrypted}
				kinds := slices.AppendSeq(slices.Collect(maps.Keys(invalidations)), maps.Keys(addedInvalidations))
				slices.Sort(kinds)
				share(t, builds[0](t, p), func() instance { return builds[1](t, p) }, kinds)
			})
		}
	}
	t.Run("the release serves no entry whose guard it cannot read", func(t *testing.T) {
		p := laterPeer{site: site{Redis: testserver.Redis(t).URL()}, Guarded: true}
		stored := thisBuild(t, p)(readEverything)
		wantRead(t, thisBuild(t, p), stored, true)
		wantRead(t, release(t, p), stored, false)
	})

	for _, driver := range []string{"pgx", "sqlite"} {
		for _, keyed := range []bool{false, true} {
			t.Run(fmt.Sprint(driver, ", keyed=", keyed), func(t *testing.T) {
				t.Parallel()
				d := newDeploy(t, driver, keyed)
				d.run(func() instance { return release(t, d.peer) })
			})
		}
	}
}

// A deploy replaces the release by this build, on one Redis and one database.
type deploy struct {
	t    *testing.T
	peer laterPeer
	db   *sql.DB
	log  testserver.Log // this build's
}

func newDeploy(t *testing.T, driver string, keyed bool) *deploy {
	at := site{Redis: testserver.Redis(t).URL(), Driver: driver, Keyed: keyed}
	if driver == "pgx" {
		at.Database = testserver.Postgres(t).URL()
	} else {
		at.Database = "file:" + filepath.Join(t.TempDir(), "db") +
			"?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)&_txlock=immediate"
	}
	d := &deploy{t: t, peer: laterPeer{site: at}, db: must(sql.Open(driver, at.Database))}
	t.Cleanup(func() { _ = d.db.Close() })
	must(d.db.Exec("CREATE TABLE items (id integer PRIMARY KEY, n integer)"))
	for id := range itemCount {
		must(d.db.Exec("INSERT INTO items VALUES ($1, 0)", id))
	}
	return d
}

func started(in instance) instance {
	in("Install")
	in("Start")
	return in
}

func (d *deploy) run(startRelease func() instance) {
	startThisBuild := func() instance { return d.peer.start(d.t, slog.New(slog.NewTextHandler(&d.log, nil))) }
	old := started(startRelease())
	d.change(old)

	// Each row changes once, some before the triggers are replaced and some after.
	current := startThisBuild()
	old(readEverything)
	var writing sync.WaitGroup
	writing.Go(func() {
		for id := range itemCount - 1 {
			d.write(id)
			time.Sleep(5 * time.Millisecond)
		}
	})
	current("Install")
	writing.Wait()
	d.write(itemCount - 1)
	d.awaitFresh(old)
	d.wantOneTrigger()

	// The release's entries do not say which database they are from.
	current("Start")
	old(readEverything)
	if got := current(readEverything); len(got.Loaded) != len(got.Reads) {
		d.t.Errorf("this build loaded only %v, and served the rest from the release", got.Loaded)
	}
	d.change(old, current)

	// With one watcher closed, only the other build's invalidations can keep that instance fresh.
	current("Close")
	d.change(old, current)
	d.awaitEmptyOutbox()
	current = started(startThisBuild())
	old("Close")
	if d.peer.Keyed { // the release cannot make keyed tags, and its own watcher has to drop whole tables
		d.change(current)
	} else {
		d.change(current, old)
	}

	// An old instance restarts, and installs its triggers again. Then the last one goes.
	old = started(startRelease())
	d.change(old, current)
	old("Close")
	current("Install")
	d.change(current)
	d.wantOneTrigger()
	d.wantNoOldTrigger()

	if log := d.log.String(); strings.Contains(log, "has deleted rows") || strings.Contains(log, "same Name") {
		d.t.Errorf("this build took the release's watcher for something else:\n%s", log)
	}
}

const increment = "UPDATE items SET n = n + 1 WHERE id = $1"

func (d *deploy) write(id int) {
	if _, err := d.db.Exec(increment, id); err != nil {
		d.t.Errorf("a write failed: %v", err)
	}
}

func (d *deploy) number(query string, args ...any) (n int) {
	d.t.Helper()
	check(d.t, d.db.QueryRow(query, args...).Scan(&n))
	return n
}

func (d *deploy) await(what string, ok func() bool) {
	d.t.Helper()
	for end := time.Now().Add(time.Minute); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			d.t.Fatalf("waited a minute for %s", what)
		}
	}
}

func (d *deploy) awaitEmptyOutbox() {
	d.t.Helper()
	d.await("the outbox to be empty", func() bool { return d.number("SELECT count(*) FROM lamina_shop_outbox") == 0 })
}

// awaitFresh reads until all is as in the database. Entries last for an hour, so only an invalidation brings that about.
func (d *deploy) awaitFresh(in instance) {
	d.t.Helper()
	want := map[string]string{"total": fmt.Sprint(d.number("SELECT sum(n) FROM items"))}
	for id := range itemCount {
		want[fmt.Sprint("item", id)] = fmt.Sprint(d.number("SELECT n FROM items WHERE id = $1", id))
	}
	d.await("an instance to see every change", func() bool { return maps.Equal(in(readEverything).Reads, want) })
}

// change has the instances cache everything, and then waits for each to see a write.
func (d *deploy) change(instances ...instance) {
	d.t.Helper()
	for _, in := range instances {
		d.await("an instance to cache everything", func() bool { return len(in(readEverything).Loaded) == 0 })
	}
	d.write(1)
	for _, in := range instances {
		d.awaitFresh(in)
	}
}

// wantOneTrigger counts the outbox rows of a write, in a transaction that no relay sees.
func (d *deploy) wantOneTrigger() {
	d.t.Helper()
	tx := must(d.db.BeginTx(d.t.Context(), &sql.TxOptions{Isolation: sql.LevelSerializable}))
	var before, after int
	const count = "SELECT count(*) FROM lamina_shop_outbox"
	check(d.t, tx.QueryRow(count).Scan(&before))
	must(tx.Exec(increment, 1))
	check(d.t, tx.QueryRow(count).Scan(&after))
	check(d.t, tx.Rollback())
	if after != before+1 {
		d.t.Errorf("a write made %d outbox rows, want 1", after-before)
	}
}

func (d *deploy) wantNoOldTrigger() {
	d.t.Helper()
	query := "SELECT count(*) FROM sqlite_master WHERE type = 'trigger' AND sql NOT LIKE '%-- lamina 2%'"
	if d.peer.Driver == "pgx" {
		query = "SELECT count(*) FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid " +
			"WHERE tgrelid = 'items'::regclass AND prosrc NOT LIKE '-- lamina 2%'"
	}
	if n := d.number(query); n > 0 {
		d.t.Errorf("%d of the release's triggers outlive its last watcher", n)
	}
}
