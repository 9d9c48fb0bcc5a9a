package databases

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

// A standby is a streaming replica of a test's database.
type standby struct {
	*database
	admin *database
}

func (d *database) standby(settings ...string) standby {
	server := d.server.Replica(d.t, settings...)
	s := standby{d.at(server.URLFor(d.name, d.name)), d.at(server.URL())}
	s.server = server
	return s
}

// asReplica returns the database as a list of its own replicas.
func (d *database) asReplica() []*sql.DB { return []*sql.DB{d.at(d.url).DB} }

func (s standby) pause() {
	s.admin.exec("SELECT pg_wal_replay_pause()")
	eventually(s.t, "the replica to pause", func() bool { return s.admin.text("SELECT pg_get_wal_replay_pause_state()") == "paused" })
}

func (s standby) resume() { s.admin.exec("SELECT pg_wal_replay_resume()") }

// behind returns the standby as it is seen through a link, which can take it out of reach.
func (s standby) behind(link *testserver.Relay) *sql.DB {
	return s.at(strings.Replace(s.url, s.server.Addr(), link.Addr(), 1)).DB
}

// relayed waits until the watcher has delivered the write once.
func (in *instance) relayed(d *database, write string) {
	before := in.Stats().Relayed
	d.exec(write)
	eventually(in.t, "the write to be relayed", func() bool { return in.Stats().Relayed > before })
}

// wantSyncToWait checks that Sync times out, and says what it was waiting for.
func (in *instance) wantSyncToWait(awaited string) {
	in.t.Helper()
	ctx, cancel := context.WithTimeout(in.t.Context(), 500*time.Millisecond)
	defer cancel()
	if err := in.Sync(ctx); !errors.Is(err, context.DeadlineExceeded) {
		in.t.Errorf("Sync gave %v while the replica was behind", err)
	}
	timeout := 50 * time.Millisecond // it grows, since on a loaded machine Sync may time out before that wait
	eventually(in.t, "Sync to name "+awaited, func() bool {
		timeout *= 2
		ctx, cancel := context.WithTimeout(in.t.Context(), min(timeout, 2*time.Second))
		defer cancel()
		err := in.Sync(ctx)
		return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), awaited)
	})
}

func cached(v *view, id string) bool {
	_, found, _ := v.Peek(v.t.Context(), id)
	return found
}

func TestReplicas(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, testserver.Postgres(t, "autovacuum=off"))
	d.createItems()
	replica, store := d.standby(), memory.NewStore()
	start := func(t *testing.T, replicas ...*sql.DB) (*instance, *view) {
		own := *d
		own.t = t
		in := own.instance(cache.Config{Backend: store.Open()}, sqlwatch.Options{Replicas: replicas})
		items := in.items()
		d.exec("UPDATE items SET name = CASE id WHEN 1 THEN 'one' ELSE 'two' END")
		in.sync()
		d.awaitEmptyOutbox()
		in.sync()
		items.keep("2", "two")
		return in, items
	}
	const write = "UPDATE items SET name = 'new' WHERE id = 1"

	t.Run("late", func(t *testing.T) {
		in, items := start(t, replica.DB)
		replica.pause()
		in.relayed(d, write)
		in.wantSyncToWait("Replicas[0]")
		items.keep("1", "one")
		replica.resume()
		if items.await("1", "new"); !items.hit("2") {
			t.Error("another row was dropped")
		}
	})

	t.Run("late, and the relay stops", func(t *testing.T) {
		in, items := start(t, replica.DB)
		replica.pause()
		in.relayed(d, write)
		items.keep("1", "one")
		must(t, in.Close())
		replica.resume()
		next := d.instance(cache.Config{Backend: store.Open()}, sqlwatch.Options{Replicas: []*sql.DB{replica.DB}})
		next.items().want("1", "new")
		must(t, next.Close())
	})

	t.Run("out of reach, and back while behind", func(t *testing.T) {
		link := testserver.Link(t, replica.server.Addr())
		in, items := start(t, replica.behind(link))
		replica.pause()
		link.Silence()
		d.exec(write)
		in.sync()
		d.awaitEmptyOutbox()
		wantError(t, in.Stats().Err, "Replicas[0]")

		link.Heal()
		eventually(t, "a load from the replica", func() bool { _, err := items.Get(t.Context(), "1"); return err == nil })
		items.keep("1", "one")
		replica.resume()
		items.await("1", "new")
		eventually(t, "the error to clear", func() bool { return in.Stats().Err == nil })
	})

	t.Run("another is down for good", func(t *testing.T) {
		gone := d.at(strings.Replace(d.url, d.server.Addr(), testserver.FreeAddr(t), 1))
		in, items := start(t, replica.DB, gone.DB)
		replica.pause()
		in.relayed(d, write)
		items.keep("1", "one")
		replica.resume()
		in.sync()
		if items.want("1", "new"); !items.hit("2") {
			t.Error("another row was dropped")
		}
	})

	t.Run("restarted", func(t *testing.T) {
		_, items := start(t, replica.DB)
		eventually(t, "the replica's start to be noted", func() bool { return d.text("SELECT id FROM lamina_app_checks WHERE id LIKE 'replica 0%'") != "" })
		replica.server.Crash()
		replica.server.Start()
		eventually(t, "the table to be dropped", func() bool { _, cached, _ := items.Peek(t.Context(), "2"); return !cached })
	})

	t.Run("recovered from a crashed backend", func(t *testing.T) {
		in, items := start(t, replica.DB)
		const started = "SELECT pg_postmaster_start_time()::text"
		before := replica.admin.text(started)
		session, err := replica.admin.Conn(t.Context())
		must(t, err)
		defer session.Close()
		var pid int
		must(t, session.QueryRowContext(t.Context(), "SELECT pg_backend_pid()").Scan(&pid))
		process, err := os.FindProcess(pid)
		must(t, err)
		must(t, process.Kill())
		eventually(t, "the crash to end the other sessions", func() bool { return replica.Ping() != nil || !cached(items, "2") })
		eventually(t, "the replica to be back", func() bool {
			after, err := queryText(t.Context(), replica.admin.DB, started)
			return err == nil && after == before && replica.Ping() == nil
		})
		// Sync passes over a replica that the watcher has found down, until its next probe.
		eventually(t, "the watcher to take it for up", func() bool { return in.Stats().Err == nil })
		in.sync()
		if cached(items, "2") {
			t.Error("an entry outlived the replica's recovery")
		}
	})

	t.Run("inserts leave nothing to clean up", func(t *testing.T) {
		in, _ := start(t, replica.DB)
		const position = "SELECT pg_current_wal_insert_lsn()::text"
		admin := d.asSuperuser()
		admin.exec("CREATE EXTENSION pg_walinspect")
		from := d.text(position)
		for i := range 20 {
			d.exec(fmt.Sprintf("INSERT INTO items VALUES (%d, 'inserted')", 100+i))
			in.catchUp()
		}
		in.sync()
		// Only the clean-up of rows that were updated or deleted conflicts with a standby's queries.
		if records := admin.text("SELECT record_type FROM pg_get_wal_records_info($1::text::pg_lsn, $2::text::pg_lsn) "+
			"WHERE record_type ~ 'UPDATE|DELETE' GROUP BY 1", from, d.text("SELECT pg_current_wal_flush_lsn()::text")); records != "" {
			t.Errorf("inserts alone wrote %s to the log", records)
		}
		d.exec("DELETE FROM items WHERE id >= 100")
	})

	t.Run("not listed", func(t *testing.T) {
		for _, listed := range [][]*sql.DB{nil, {replica.DB}} {
			in, _ := start(t, listed...)
			if advised := strings.Contains(in.log.String(), "set Options.Replicas"); advised != (listed == nil) {
				t.Errorf("with %d replicas listed, the log is %q", len(listed), in.log)
			}
			must(t, in.Close())
		}
	})

	t.Run("connected to another database", func(t *testing.T) {
		// A new pool: on a connection that the crashes above have ended, the replica would pass for down.
		other := replica.at(replica.server.URLFor("postgres", "postgres"))
		in := d.instance(cache.Config{}, sqlwatch.Options{Replicas: []*sql.DB{other.DB}})
		in.Rows("items", "id")
		wantError(t, in.Start(t.Context()), "Replicas[0]", `"postgres"`, d.name)
	})

	t.Run("given as the primary", func(t *testing.T) {
		wantError(t, replica.plainInstance().Start(t.Context()), "read replica", "Options.Replicas")
	})
}

func TestAReplicaThatStaysBehindDoesNotFillTheOutbox(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, testserver.Postgres(t))
	d.createItems()
	replica := d.standby()
	in := d.instance(cache.Config{}, sqlwatch.Options{Replicas: []*sql.DB{replica.DB}})
	items := in.items()
	in.sync()
	replica.pause()
	lock := d.begin("LOCK TABLE lamina_app_missed IN SHARE MODE") // so that the replica is checked before what it missed is noted
	d.exec("UPDATE items SET name = 'new' WHERE id = 1")
	eventually(t, "the replica to be given up on", func() bool { return in.Stats().Err != nil })
	for range 2 { // the second check shows that the first has ended
		d.exec("DELETE FROM lamina_app_checks WHERE id LIKE 'replica 0%'")
		eventually(t, "the replica to be checked", func() bool { return d.text("SELECT id FROM lamina_app_checks WHERE id LIKE 'replica 0%'") != "" })
	}
	must(t, lock.Rollback())
	d.awaitEmptyOutbox()
	wantError(t, in.Stats().Err, "Replicas[0]", "behind")
	in.wantSyncToWait("Replicas[0]")
	items.keep("1", "one")
	replica.resume()
	in.sync()
	items.want("1", "new")
}

// Steady writes keep some batch of the watcher's waiting for the replica at all times.
func TestRowsAreAdoptedBehindAReplicaThatStaysLate(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, testserver.Postgres(t))
	d.createItems()
	replica := d.standby("recovery_min_apply_delay=3s")
	in := d.instance(cache.Config{}, sqlwatch.Options{Replicas: []*sql.DB{replica.DB}})
	items := in.items()
	const other = "UPDATE items SET name = 'busy' WHERE id = 2"
	items.keep("1", "one")
	in.relayed(d, other)
	d.writeForADeadRelay("UPDATE items SET name = 'new' WHERE id = 1")
	eventually(t, "the change to be adopted", func() bool {
		d.exec(other, "SELECT pg_sleep(0.1)")
		return items.get("1") == "new"
	})
}

func TestReplicaLagIsHonouredByTheNextRelay(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		// Loaders read a copy, which the test brings up to date.
		d.createItems()
		d.exec("CREATE TABLE copy AS SELECT * FROM items")
		store := memory.NewStore()
		start := func(lag time.Duration) (*instance, *view) {
			in := d.instance(cache.Config{Backend: store.Open(), ReplicaLag: lag, MaxStaleness: time.Hour}, sqlwatch.Options{})
			items := in.view("item", "SELECT name FROM copy WHERE id = $1", in.Rows("items", "id"))
			must(t, in.Install(t.Context()))
			return in, items
		}
		reader, items := start(0)
		must(t, reader.Start(t.Context()))
		d.awaitEmptyOutbox() // or the next Start would wait for its ReplicaLag
		must(t, reader.Close())

		first, _ := start(time.Hour)
		must(t, first.Start(t.Context()))
		first.relayed(d, "UPDATE items SET name = 'new' WHERE id = 1")
		first.wantSyncToWait("ReplicaLag")
		items.keep("1", "one")
		must(t, first.Close())
		d.exec("UPDATE copy SET name = 'new' WHERE id = 1")
		items.want("1", "one")

		const lag = 300 * time.Millisecond
		second, _ := start(lag)
		began := time.Now()
		must(t, second.Start(t.Context()))
		if items.want("1", "new"); time.Since(began) < lag {
			t.Error("Start did not wait for ReplicaLag")
		}
		if sent := second.cache.Stats().Invalidations; sent < 2 {
			t.Errorf("the change was invalidated %d times, want twice", sent)
		}
		d.awaitEmptyOutbox()
	})
}

func TestDroppingWhatAReplicaMissedIsNotItselfMissed(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, testserver.Postgres(t))
	d.createItems()
	replica := d.standby()
	in := d.instance(cache.Config{}, sqlwatch.Options{Replicas: []*sql.DB{replica.DB}})
	in.items()
	in.sync()
	d.awaitEmptyOutbox()
	replica.pause()
	d.exec("INSERT INTO lamina_app_missed VALUES (-1, 'items', 1, 1)") // it shows that mark, but will show no later one
	eventually(t, "the table to be dropped", func() bool { return d.text("SELECT count(*) FROM lamina_app_missed") == "0" })
	d.awaitEmptyOutbox()
	if missed := d.text("SELECT table_name FROM lamina_app_missed"); missed != "" {
		t.Errorf("%s is to be dropped again", missed)
	}
}

func TestChangesAreRepeatedForAReplicaWhileANodeIsDown(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, testserver.Postgres(t))
	d.createItems()
	replica := d.standby()
	in := d.instance(cache.Config{Backend: withDeadNode{memory.NewStore().Open()}}, sqlwatch.Options{Replicas: []*sql.DB{replica.DB}})
	items := in.items()
	eventually(t, "the node to be down", func() bool { return in.cache.Stats().BreakerOpen })
	eventually(t, "the replica to have the table", func() bool { _, err := items.Get(t.Context(), "1"); return err == nil })
	replica.pause()
	items.keep("1", "one")
	d.exec("UPDATE items SET name = 'new' WHERE id = 1")
	eventually(t, "the first invalidation", func() bool { return !items.hit("1") })
	items.keep("1", "one")
	replica.resume()
	items.await("1", "new")
}

// withDeadNode is a backend with a second node, which holds no key and is down.
type withDeadNode struct{ backend.Pusher }

func (withDeadNode) Nodes() []string      { return []string{"live", "dead"} }
func (withDeadNode) NodeOf(string) string { return "live" }

func (b withDeadNode) Ping(ctx context.Context) error {
	return cmp.Or(b.Pusher.Ping(ctx), error(backend.NodeErrors{"dead": errors.New("connection refused")}))
}

func TestAReplicasRoleNeedsNoGrant(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.instance(cache.Config{}, sqlwatch.Options{Replicas: []*sql.DB{d.as(d.newRole("reader", "LOGIN")).DB}})
	in.Rows("items", "id")
	in.start()
	d.exec("UPDATE items SET name = 'new'")
	in.sync()
	must(t, in.Stats().Err)
}
