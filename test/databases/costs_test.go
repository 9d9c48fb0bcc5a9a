package databases

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

func TestAChangeIsOneRowHoweverManyKeys(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE t (a integer, b text, c integer, extra json)", `INSERT INTO t VALUES (1, 'b', 3, '{}')`)
		for _, key := range []string{"a", "b", "c"} {
			in := d.plainInstance()
			in.Rows("t", key)
			must(t, in.Install(t.Context()))
		}
		for statement, want := range map[string]string{
			"UPDATE t SET a = a + 1":       "1",
			"UPDATE t SET extra = '[]'":    "1",
			"UPDATE t SET a = a, b = b":    "0",
			"UPDATE t SET extra = (extra)": "0",
		} {
			d.emptyOutbox()
			d.exec(statement)
			if got := d.text("SELECT count(*) FROM " + outbox); got != want {
				t.Errorf("%s made %s outbox rows, want %s", statement, got, want)
			}
		}
	})
}

func TestBusyColumnsMakeNoRow(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE t (id integer PRIMARY KEY, seen integer)", "INSERT INTO t VALUES (1, 0)")
		in := d.instance(cache.Config{}, sqlwatch.Options{Busy: []string{" t.seen\n"}})
		in.Watch("t")
		must(t, in.Install(t.Context()))
		for _, step := range [][2]string{
			{"UPDATE t SET seen = 1", "0"},
			{"UPDATE t SET seen = 2, id = 2", "1"},
			{"ALTER TABLE t ADD note text; UPDATE t SET seen = 3, note = 'new'", "2"},
		} {
			if d.exec(step[0]); d.text("SELECT count(*) FROM "+outbox) != step[1] {
				t.Errorf("after %s, the outbox does not have %s rows", step[0], step[1])
			}
		}
	})
}

// writeRows changes the items from first to last, each in a transaction of its own.
func (d *database) writeRows(first, last int) {
	d.exec(fmt.Sprintf("DO $$ BEGIN FOR i IN %d..%d LOOP INSERT INTO items VALUES (i, 'bulk'); COMMIT; END LOOP; END $$", first, last))
}

func TestSyncDropsOnlyWhatChangedWhileRowsWait(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	must(t, func() error { first := d.plainInstance(); first.items(); d.awaitEmptyOutbox(); return first.Close() }())
	fleet := [2]*instance{}
	for i := range fleet {
		fleet[i] = d.instance(cache.Config{ReplicaLag: time.Hour}, sqlwatch.Options{})
	}
	items := fleet[0].items()
	fleet[1].items()
	items.keep("2", "two")
	for i := range 3 {
		d.writeRows(100+2000*i, 2099+2000*i)
		fleet[0].catchUp()
	}
	eventually(t, "all to be noted", func() bool {
		return d.text("SELECT max(relayed_below) > (SELECT max(xid) FROM "+outbox+") FROM lamina_app_progress") == "true"
	})
	before := fleet[1].Stats().Relayed
	go fleet[1].Sync(t.Context()) //nolint:errcheck // it waits for ReplicaLag until the test ends
	eventually(t, "Sync to relay them again", func() bool { return fleet[1].Stats().Relayed >= before+6000 })
	fleet[0].catchUp()
	if !items.hit("2") {
		t.Error("a row that did not change was dropped")
	}
}

func TestCrashedInstancesLoseTheirTurnsSoon(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.plainInstance()
	in.Rows("items", "id")
	must(t, in.Install(t.Context()))
	d.exec("INSERT INTO lamina_app_relays SELECT i, now() + interval '5 s' FROM generate_series(1, 120) AS i")
	in.items()
	const own = "SELECT expires < clock_timestamp() + interval '8 s' FROM lamina_app_relays WHERE length(id) > 3"
	for _, change := range []string{"", "UPDATE lamina_app_relays SET expires = now() WHERE length(id) > 3"} {
		d.exec(change)
		eventually(t, "a lease", func() bool { return d.text(own+" AND expires > now()") != "" })
		if d.text(own) != "true" {
			t.Error("the lease grows with the number of instances that have crashed")
		}
	}
}

func TestAnOutageLeavesUnchangedEntriesAlone(t *testing.T) {
	t.Parallel()
	d, server := newPostgres(t, sharedPostgres(t)), testserver.Redis(t)
	d.createItems()
	in := d.instance(cache.Config{Backend: openRedis(t, server.URL()), BackendTimeout: time.Second, MaxStaleness: time.Hour}, sqlwatch.Options{})
	items := in.items()
	d.awaitEmptyOutbox() // a late note of Start's rows would look like another relay's
	server.Stop()
	eventually(t, "the outage to be noticed", func() bool { items.get("1"); return in.cache.Stats().BreakerOpen })
	write := func(i int, after func()) (loads int64) {
		before := items.loads.Load()
		d.exec(fmt.Sprintf("UPDATE items SET name = '%d' WHERE id = 1", i))
		after()
		items.get("2")
		return items.loads.Load() - before
	}

	var loads int64
	for i := range 10 {
		loads += write(i, func() {
			if err := in.Sync(t.Context()); !errors.Is(err, cache.ErrQueued) {
				t.Errorf("Sync gave %v", err)
			}
		})
		items.want("1", fmt.Sprint(i))
	}
	if loads > 1 {
		t.Errorf("ten calls of Sync made an unchanged entry load %d times", loads)
	}

	awaitRead := func() {
		rows, _ := strconv.ParseInt(d.text("SELECT count(*) FROM "+outbox), 10, 64)
		eventually(t, "a poll", func() bool { return in.Stats().Backlog >= rows })
	}
	d.writeRows(100, 5099)
	for first := 5100; in.cache.Stats().QueueLength < 4990; first += 10 { // fill the queue, whatever the polls have folded
		d.writeRows(first*100, first*100+min(4989-in.cache.Stats().QueueLength, 900))
		awaitRead()
	}
	d.writeRows(10, 30)
	awaitRead()
	items.get("2")
	loads = 0
	for i := range 10 {
		loads += write(100+i, awaitRead)
	}
	if loads > 1 {
		t.Errorf("ten polls made an unchanged entry load %d times", loads)
	}
	in.catchUp()
	items.want("1", "109")
}

// withStatistics returns a database on a server of its own, and a function that sums a column of pg_stat_statements.
func withStatistics(t *testing.T) (d *database, sum func(expression, condition string) float64) {
	d = newPostgres(t, testserver.Postgres(t, "shared_preload_libraries=pg_stat_statements", "autovacuum=off"))
	admin := d.asSuperuser()
	admin.exec("CREATE EXTENSION pg_stat_statements")
	return d, func(expression, condition string) (total float64) {
		must(t, admin.QueryRow("SELECT coalesce(sum("+expression+"), 0)::float8 FROM pg_stat_statements "+
			"WHERE userid = '"+d.name+"'::regrole AND "+condition).Scan(&total))
		return total
	}
}

func TestPollsStayCheapBehindAnOldSnapshot(t *testing.T) {
	t.Parallel()
	d, sum := withStatistics(t)
	d.createItems()
	in := d.instance(cache.Config{MaxStaleness: time.Hour}, sqlwatch.Options{})
	items := in.items()
	perPoll := func() float64 {
		const polls, buffers = "query LIKE '%WITH TIES%'", "shared_blks_hit + shared_blks_read"
		items.follows(in, d)
		d.awaitEmptyOutbox()
		calls, blocks := sum("calls", polls), sum(buffers, polls)
		for range 20 {
			in.catchUp()
		}
		return (sum(buffers, polls) - blocks) / (sum("calls", polls) - calls)
	}
	before := perPoll()
	defer d.begin("SELECT pg_current_xact_id()").Rollback() //nolint:errcheck // it only ends the snapshot

	// A new connection keeps the plan that it makes now, when the outbox is small enough to be read whole.
	d.writeRows(100, 1599)
	in.db.SetMaxIdleConns(0)
	in.db.SetMaxOpenConns(1)
	in.db.SetMaxIdleConns(1)
	perPoll()

	d.writeRows(1600, 5099)
	// These are the dead rows that twenty minutes of batches leave.
	d.exec(`WITH last AS (SELECT * FROM lamina_app_progress ORDER BY n DESC LIMIT 1)
		INSERT INTO lamina_app_progress SELECT n - i - 1000, epoch, earlier, backend, system, file, started
		FROM last, generate_series(1, 30000) AS i`, "DELETE FROM lamina_app_progress WHERE n < 0")
	if after := perPoll(); after > 2*before+5 {
		t.Errorf("a poll read %.0f buffers, and now reads %.0f", before, after)
	}
}

func TestAnUnusedWatcherStopsPolling(t *testing.T) {
	t.Parallel()
	d, sum := withStatistics(t)
	d.createItems()
	in := d.instance(cache.Config{MaxStaleness: 2 * time.Second}, sqlwatch.Options{})
	items := in.items()
	items.keep("1", "one")
	items.keep("2", "two")
	eventually(t, "the polling to stop", func() bool {
		before := sum("calls", "true")
		time.Sleep(brief)
		return sum("calls", "true") == before && d.text("SELECT count(*) FROM lamina_app_relays") == "0" && in.Stats().Err == nil
	})
	d.exec("UPDATE items SET name = 'new' WHERE id = 1")
	if !items.hit("2") {
		t.Error("the first read did not wait for the watcher")
	}
	items.want("1", "new")
	d.exec("UPDATE items SET name = 'newer' WHERE id = 1")
	items.await("1", "newer")
}

// One relay has locked a row, and waits for the next. Another must not begin at that one.
func TestRelaysRemoveOneAtATime(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	fleet := []*instance{d.plainInstance(), d.plainInstance()}
	for _, in := range fleet {
		in.items()
	}
	d.awaitEmptyOutbox()
	d.exec("CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN OLD; END'")
	d.exec("CREATE TRIGGER pause BEFORE DELETE ON " + outbox + " FOR EACH ROW EXECUTE FUNCTION pause()")
	lock := d.begin("SELECT pg_advisory_xact_lock(1)")
	d.exec("UPDATE items SET name = 'new'")
	for _, in := range fleet {
		in.sync()
	}
	const waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
	eventually(t, "both to wait", func() bool { return d.text(waiting) == "2" })
	if deleting := d.text(waiting + " AND query LIKE 'DELETE%'"); deleting != "1" {
		t.Errorf("%s relays delete at once", deleting)
	}
	must(t, lock.Rollback())
	d.awaitEmptyOutbox()
}

// One call of a function takes 100 arguments at most.
func TestATriggerReportsManyKeys(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.plainInstance()
	for i := range 60 {
		column := fmt.Sprintf("%%s %d", i)
		d.exec(fmt.Sprintf(`ALTER TABLE items ADD "%s" integer DEFAULT %d`, column, i))
		in.Rows("items", column)
	}
	items := in.items()
	items.keep("2", "two")
	items.follows(in, d)
	if !items.hit("2") {
		t.Error("another row was dropped")
	}
}
