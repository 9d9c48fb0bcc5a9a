package databases

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

// gauges returns the feed's metrics, by name.
func gauges(t *testing.T, reader metric.Reader) map[string]float64 {
	var collected metricdata.ResourceMetrics
	must(t, reader.Collect(t.Context(), &collected))
	values := make(map[string]float64)
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			name, ours := strings.CutPrefix(m.Name, "lamina.feed.")
			if !ours {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Gauge[float64]:
				values[name] = data.DataPoints[0].Value
			case metricdata.Gauge[int64]:
				values[name] = float64(data.DataPoints[0].Value)
			case metricdata.Sum[int64]:
				values[name] = float64(data.DataPoints[0].Value)
			}
		}
	}
	return values
}

// A delete that is only queued dies with its process, so its row must stay.
func TestRowsOutliveABackendOutageAndTheirRelay(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		server := testserver.Redis(t)
		link, metrics := testserver.Link(t, server.Addr()), metric.NewManualReader()
		cutOff := d.instance(cache.Config{
			Backend: openRedis(t, link.URL()), BackendTimeout: 500 * time.Millisecond, MaxStaleness: time.Hour,
			MeterProvider: metric.NewMeterProvider(metric.WithReader(metrics)),
		}, sqlwatch.Options{})
		local := cutOff.items()
		other := d.instance(cache.Config{Backend: openRedis(t, server.URL()), MaxStaleness: time.Hour}, sqlwatch.Options{})
		remote := other.items()
		cutOff.awaitSync()
		d.awaitEmptyOutbox()
		must(t, other.Close())
		remote.keep("1", "one")
		local.keep("1", "one")

		link.Silence()
		d.exec("UPDATE items SET name = 'new' WHERE id = 1")
		if err := cutOff.Sync(t.Context()); !errors.Is(err, cache.ErrQueued) {
			t.Errorf("Sync gave %v, want ErrQueued", err)
		}
		local.want("1", "new")
		local.keep("2", "two")
		d.exec("UPDATE items SET name = 'newer' WHERE id = 2")
		local.await("2", "newer")
		eventually(t, "the figures to show the outage", func() bool {
			stats, m := cutOff.Stats(), gauges(t, metrics)
			return stats.Backlog == 2 && stats.Lag > time.Second && stats.Err != nil && m["backlog"] == 2 && m["lag"] > 1 && m["failing"] == 1
		})
		must(t, cutOff.Close())
		cutOff.cache.Close()
		if m := gauges(t, metrics); len(m) > 0 {
			t.Errorf("a closed watcher reports %v", m)
		}

		next := d.instance(cache.Config{Backend: openRedis(t, server.URL())}, sqlwatch.Options{})
		next.items().want("1", "new")
		remote.await("1", "new")
		if stats := next.Stats(); stats.Relayed < 2 || stats.Err != nil {
			t.Errorf("got %+v, want two rows relayed", stats)
		}
		d.awaitEmptyOutbox()
	})
}

func TestStartsWhileTheBackendIsDown(t *testing.T) {
	t.Parallel()
	d, server := newSQLite(t), testserver.Redis(t)
	d.createItems()
	server.Stop()
	in := d.instance(cache.Config{Backend: openRedis(t, server.URL()), BackendTimeout: time.Second}, sqlwatch.Options{})
	items := in.items()
	items.want("1", "one")
	d.exec("UPDATE items SET name = 'new'")
	server.Start()
	d.awaitEmptyOutbox()
	items.await("1", "new")
}

// Another instance has relayed the change and removed its row, but the push is held back.
func TestSyncWaitsForAnotherRelaysPush(t *testing.T) {
	t.Parallel()
	d, server := newSQLite(t), testserver.Redis(t)
	d.createItems()
	link := testserver.Link(t, server.Addr())
	reader := d.instance(cache.Config{Backend: openRedis(t, link.URL()), MaxStaleness: time.Hour}, sqlwatch.Options{})
	items := reader.items()
	d.awaitEmptyOutbox()
	items.keep("1", "one")

	link.Hold()
	d.writeForAnotherRelay("UPDATE items SET name = 'new' WHERE id = 1")
	server.Do("DEL", "app:gen:tag:"+reader.Rows("items", "id").Tags(1)[1])
	items.want("1", "one")
	defer time.AfterFunc(300*time.Millisecond, link.Release).Stop()
	reader.sync()
	items.want("1", "new")
}

// The others still reach the backend, and one of them has removed a write's row before this instance catches up.
func TestACutOffInstanceSeesWritesThatOthersHaveRelayed(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		link := testserver.Link(t, testserver.Redis(t).Addr())
		config := cache.Config{Backend: openRedis(t, link.URL()), BackendTimeout: 300 * time.Millisecond, MaxStaleness: time.Hour}
		in := d.instance(config, sqlwatch.Options{})
		items := in.items()
		d.awaitEmptyOutbox()
		link.Silence()
		eventually(t, "the outage", func() bool { return in.cache.Stats().BreakerOpen })
		in.catchUp()
		eventually(t, "an entry to outlast a catch-up", func() bool {
			items.keep("1", "one")
			in.catchUp()
			return items.hit("1")
		})

		d.writeForAnotherRelay("UPDATE items SET name = 'new' WHERE id = 1")
		in.catchUp()
		items.want("1", "new")
	})
}

// noteAsRelayed returns the statement by which a relay would note the writes of the transaction that runs it.
func (d *database) noteAsRelayed() string {
	if d.dialect == sqlwatch.SQLite {
		return "UPDATE lamina_app_state SET sent_below = (SELECT max(xid) + 1 FROM " + outbox + ")"
	}
	return "INSERT INTO lamina_app_progress SELECT n + 1000, epoch, earlier, backend, system, file, started, " +
		"pg_current_xact_id()::text::bigint + 1 FROM lamina_app_progress ORDER BY n DESC LIMIT 1"
}

// writeForAnotherRelay leaves the database as if a relay had finished with the write at once.
func (d *database) writeForAnotherRelay(write string) {
	statements := []string{write, d.noteAsRelayed()}
	if d.dialect == sqlwatch.Postgres {
		statements = append(statements, "SET LOCAL lamina.relay = 'on'")
	}
	must(d.t, d.begin(append(statements, "DELETE FROM "+outbox)...).Commit())
}

// writeForADeadRelay leaves things as if a relay had noted the write as sent and died, and the backend had lost the delete.
func (d *database) writeForADeadRelay(write string) {
	must(d.t, d.begin(write, d.noteAsRelayed()).Commit())
}

// The relay is gone when Redis fails over, so only the outbox still knows of the change.
func TestAChangeOutlivesItsRelayAndABackendFailover(t *testing.T) {
	t.Parallel()
	d, primary := newPostgres(t, sharedPostgres(t)), testserver.Redis(t)
	d.createItems()
	replica := testserver.ReplicaOf(t, primary.Addr())
	first := d.instance(cache.Config{Backend: openRedis(t, primary.URL())}, sqlwatch.Options{})
	items := first.items()
	d.awaitEmptyOutbox()
	items.keep("1", "one")
	replica.CatchUp(primary)

	replica.FallBehind()
	d.exec("UPDATE items SET name = 'new' WHERE id = 1")
	first.sync()
	items.want("1", "new")
	must(t, first.Close())
	if left := d.text("SELECT count(*) FROM " + outbox); left != "1" {
		t.Errorf("the outbox has %s rows, want the one whose delete Redis's replica lacks", left)
	}
	primary.Stop()
	replica.Do("REPLICAOF", "NO", "ONE")

	d.instance(cache.Config{Backend: openRedis(t, replica.URL())}, sqlwatch.Options{}).items().want("1", "new")
	d.awaitEmptyOutbox()
}

func TestRowsOfADeadRelayAreAdopted(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		in := d.plainInstance()
		items := in.items()
		for _, finish := range []func(id, want string){items.await, func(id, want string) { in.sync(); items.want(id, want) }} {
			d.awaitEmptyOutbox()
			old := d.text("SELECT name FROM items WHERE id = 1")
			items.keep("1", old)
			d.writeForADeadRelay("UPDATE items SET name = name || '!' WHERE id = 1")
			finish("1", old+"!")
		}
	})
}

func TestALongBacklogIsFolded(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	store := memory.NewStore()
	before := d.instance(cache.Config{Backend: store.Open(), MaxStaleness: time.Hour}, sqlwatch.Options{})
	items := before.items()
	must(t, before.Close())
	items.keep("1", "one")
	items.keep("2", "two")
	for range 3 {
		d.exec("INSERT INTO " + outbox + " (table_name, column_names, row_values) SELECT 'busy', 'id', i FROM generate_series(1, 70000) AS i")
	}
	d.exec("UPDATE items SET name = 'new' WHERE id = 1")

	after := d.instance(cache.Config{Backend: store.Open()}, sqlwatch.Options{})
	after.items()
	after.sync()
	if items.want("1", "new"); !items.hit("2") {
		t.Error("one table's backlog dropped another table")
	}
	if stats, sent := after.Stats(), after.cache.Stats().Invalidations; stats.Relayed < 210_001 || sent > 10 {
		t.Errorf("%d rows were relayed as %d tags", stats.Relayed, sent)
	}
	d.awaitEmptyOutbox()
}

func TestDatabaseRestarts(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, testserver.Postgres(t))
	d.createItems()
	in := d.plainInstance()
	items := in.items()
	d.awaitEmptyOutbox()
	items.keep("2", "two")

	d.server.Shutdown()
	if err := in.Sync(t.Context()); err == nil || errors.Is(err, cache.ErrQueued) {
		t.Errorf("Sync without a database gave %v", err)
	}
	eventually(t, "the lag to grow", func() bool { stats := in.Stats(); return stats.Err != nil && stats.Lag > 300*time.Millisecond })
	d.server.Start()
	in.sync()
	eventually(t, "the pool to recover", func() bool { return in.db.Ping() == nil })
	items.keep("1", "one")
	d.at(d.url).exec("UPDATE items SET name = 'new' WHERE id = 1")
	if items.await("1", "new"); !items.hit("2") {
		t.Error("a clean restart dropped the table")
	}
	eventually(t, "the error to clear", func() bool { return in.Stats().Err == nil })
}

// The new primary lacks a commit that entries were loaded from, and gives out its transaction ids again.
func TestDatabaseFailsOverAndLosesCommits(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, testserver.Postgres(t))
	d.createItems()
	standby := d.server.Replica(t)
	both := strings.Replace(d.url, d.server.Addr(), d.server.Addr()+","+standby.Addr(), 1) + "&target_session_attrs=read-write"
	in := d.at(both).plainInstance()
	items := in.items()
	promoted := d.at(standby.URLFor("postgres", d.name))
	d.exec("CREATE TABLE installed ()")
	eventually(t, "the standby to have the triggers", func() bool { return promoted.text("SELECT to_regclass('installed') IS NOT NULL") == "true" })
	standby.Shutdown()

	for i := range 50 {
		d.exec(fmt.Sprintf("UPDATE items SET name = 'lost %d' WHERE id = 1", i))
	}
	in.sync()
	items.keep("1", "lost 49")
	d.server.Crash()
	standby.Start()
	promoted = promoted.at(promoted.url)
	promoted.exec("SELECT pg_promote()")
	eventually(t, "the lost commit to go", func() bool { name, _ := items.Get(t.Context(), "1"); return name == "one" })

	items.keep("2", "two")
	promoted.exec("UPDATE items SET name = 'new' WHERE id = 2")
	in.sync()
	items.want("2", "new")
}

// awaitFleet waits until so many relays have joined, and each has since learned of the others.
func (d *database) awaitFleet(size int) {
	const count = "SELECT count(*) FROM lamina_app_relays WHERE expires > $1::text::timestamptz"
	eventually(d.t, "all to join", func() bool { return d.text(count, "-infinity") == fmt.Sprint(size) })
	last := d.text("SELECT max(expires)::text FROM lamina_app_relays")
	eventually(d.t, "all to renew their leases", func() bool { return d.text(count, last) == fmt.Sprint(size) })
}

func TestRelaysTakeTurns(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, testserver.Postgres(t, "shared_preload_libraries=pg_stat_statements"))
	d.createItems()
	admin := d.asSuperuser()
	admin.exec("CREATE EXTENSION pg_stat_statements")
	const size = 10
	var fleet []*instance
	for range size {
		fleet = append(fleet, d.instance(cache.Config{MaxStaleness: time.Hour}, sqlwatch.Options{}))
		fleet[len(fleet)-1].items()
	}
	d.awaitFleet(size)

	// A slow machine only lowers the count.
	start := time.Now()
	admin.exec("SELECT pg_stat_statements_reset()", "SELECT pg_sleep(1)")
	var polls float64
	must(t, admin.QueryRow("SELECT coalesce(sum(calls), 0)::float8 FROM pg_stat_statements WHERE query LIKE '%WITH TIES%'").Scan(&polls))
	if most := 30*time.Since(start).Seconds() + 2*size; polls > most {
		t.Errorf("%d relays polled %v times, want at most %.0f", size, polls, most)
	}

	gaveUp := 0 // Close tries for a second
	for _, in := range fleet {
		began := time.Now()
		must(t, in.Close())
		if time.Since(began) >= time.Second {
			gaveUp++
		}
	}
	if left := strings.Fields(d.text("SELECT id FROM lamina_app_relays")); len(left) > gaveUp {
		t.Errorf("%d closed relays keep their turns", len(left))
	}
}

// Redis comes back empty, and a new instance names it before the other has reached it again.
func TestAnEmptiedBackendIsNotTakenForAnother(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		server := testserver.Redis(t)
		link := testserver.Link(t, server.Addr())
		config := cache.Config{Backend: openRedis(t, link.URL()), BackendTimeout: 500 * time.Millisecond}
		cutOff := d.instance(config, sqlwatch.Options{})
		local := cutOff.items()
		local.keep("1", "one")

		link.Silence()
		server.Do("FLUSHALL")
		restarted := d.instance(cache.Config{Backend: openRedis(t, server.URL())}, sqlwatch.Options{})
		restarted.items().follows(restarted, d)
		d.awaitEmptyOutbox()
		wantError(t, cutOff.Sync(t.Context()), "backend")
		local.want("1", d.text("SELECT name FROM items WHERE id = 1"))

		link.Heal()
		d.exec("UPDATE items SET name = 'healed' WHERE id = 1")
		cutOff.awaitSync()
		local.want("1", "healed")
		local.keep("1", "healed")
		for _, in := range []*instance{cutOff, restarted} {
			if strings.Contains(in.log.String(), "same Name") {
				t.Error("an instance blamed the other's Name")
			}
		}
	})
}
