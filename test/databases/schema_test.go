package databases

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
)

// ours lists the database's objects that a watcher made.
func (d *database) ours() string {
	if d.dialect == sqlwatch.SQLite {
		return d.text("SELECT name FROM sqlite_master WHERE name LIKE 'lamina%' ORDER BY 1")
	}
	return d.text("SELECT * FROM (SELECT relname FROM pg_class UNION SELECT proname FROM pg_proc UNION SELECT tgname FROM pg_trigger) AS o " +
		"WHERE relname LIKE 'lamina%' ORDER BY 1")
}

func TestInstallFromManyInstancesAndRemove(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		var fleet []*instance
		var installing sync.WaitGroup
		for i := range 4 {
			in := d.plainInstance()
			in.Rows("items", []string{"id", "name"}[i%2])
			fleet = append(fleet, in)
			wantError(t, in.Start(t.Context()), outbox, "Install", "Schema")
		}
		for _, in := range fleet {
			installing.Go(func() {
				if err := in.Install(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		installing.Wait()
		for _, in := range fleet {
			must(t, errors.Join(in.Start(t.Context()), in.Close()))
		}

		installed := d.ours()
		script, err := fleet[0].Schema()
		must(t, err)
		if d.exec(script); d.ours() != installed {
			t.Errorf("the schema, run again, made %s of %s", d.ours(), installed)
		}

		// Another Name keeps its objects, though they start alike.
		other := d.instance(cache.Config{}, sqlwatch.Options{Name: "app_2"})
		items := other.items()
		must(t, fleet[0].Uninstall(t.Context()))
		items.keep("1", "one")
		d.exec("UPDATE items SET name = 'new'")
		items.await("1", "new")
		must(t, other.Close())
		script, err = other.UninstallSQL()
		must(t, err)
		if d.exec(script, script, "DELETE FROM items"); d.ours() != "" {
			t.Errorf("these are left: %s", d.ours())
		}
	})
}

func TestAnyBuildRelaysAnyRow(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		store := memory.NewStore()
		older := d.instance(cache.Config{Backend: store.Open(), MaxStaleness: time.Hour}, sqlwatch.Options{})
		items := older.items()
		newer := d.instance(cache.Config{Backend: store.Open()}, sqlwatch.Options{})
		newer.Rows("items", "name")
		newer.start()
		older.sync()
		d.awaitEmptyOutbox()
		must(t, older.Close())
		items.keep("1", "one")
		d.exec("UPDATE items SET name = 'new' WHERE id = 1")
		items.await("1", "new")
	})
}

func TestEachNameGetsEveryChange(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		eu := d.instance(cache.Config{}, sqlwatch.Options{Name: "eu"})
		us := d.instance(cache.Config{Backend: memory.NewStore().Open()}, sqlwatch.Options{Name: "EU"})
		regions := []*view{eu.items(), us.items()}
		for _, items := range regions {
			items.keep("1", "one")
		}
		d.exec("UPDATE items SET name = 'new' WHERE id = 1")
		for _, items := range regions {
			items.await("1", "new")
		}
	})
}

func TestInstallGivesWayToWriters(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.plainInstance()
	in.Rows("items", "id")
	long := d.begin("UPDATE items SET name = 'slow' WHERE id = 1")
	installed := make(chan error, 1)
	go func() { installed <- in.Install(t.Context()) }()
	eventually(t, "Install to wait", func() bool {
		return d.text("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'items'::regclass") != "0"
	})
	d.exec("UPDATE items SET name = 'quick' WHERE id = 2")
	must(t, long.Commit())
	must(t, <-installed)

	// With nothing to do it takes no lock, and neither does Start.
	defer d.begin("LOCK items").Rollback() //nolint:errcheck // it only frees the lock
	in.start()
}

func TestMissingTriggerIsNoticed(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		in := d.plainInstance()
		items := in.items()
		items.keep("1", "one")
		if d.dialect == sqlwatch.Postgres {
			d.exec("ALTER TABLE items DISABLE TRIGGER USER")
		} else {
			d.exec("DROP TRIGGER " + d.text("SELECT name FROM sqlite_master WHERE sql LIKE '%AFTER UPDATE%'"))
		}
		for _, name := range []string{"first", "second"} {
			d.exec("UPDATE items SET name = '" + name + "'")
			items.await("1", name)
		}
		d.exec("UPDATE items SET name = 'third'")
		in.sync()
		items.want("1", "third")
		in.awaitLog("Install")
		wantError(t, in.Stats().Err, `Rows("items", "id")`, "Install")

		next := d.plainInstance()
		next.Rows("items", "id")
		wantError(t, next.Start(t.Context()), `Rows("items", "id")`, "trigger", "Install")
		must(t, next.Install(t.Context()))
		in.sync()
		must(t, in.Stats().Err)
		items.keep("1", "third")
		if in.sync(); !items.hit("1") {
			t.Error("the table is still dropped, though its trigger is back")
		}
	})
}

func TestMissingOutboxIsNoticed(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		in := d.plainInstance()
		items := in.items()
		items.keep("1", "one")
		must(t, d.plainInstance().Uninstall(t.Context()))
		d.exec("UPDATE items SET name = 'unwatched'")
		items.await("1", "unwatched")
		eventually(t, "advice", func() bool { return strings.Contains(fmt.Sprint(in.Stats().Err), "Install") })
		in.awaitLog("Install")

		must(t, in.Install(t.Context()))
		d.exec("UPDATE items SET name = 'watched'")
		in.sync()
		items.want("1", "watched")
	})
}

func TestChangesThatFireNoTrigger(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.exec("CREATE TABLE items (id integer, name text) PARTITION BY LIST (id)",
		"CREATE TABLE first PARTITION OF items FOR VALUES IN (1)", "INSERT INTO items VALUES (1, 'one')",
		"CREATE TABLE spare (id integer, name text)", "INSERT INTO spare VALUES (1, 'spare')")
	in := d.plainInstance()
	items := in.items()
	trigger := d.text("SELECT tgname FROM pg_trigger WHERE tgrelid = 'first'::regclass")
	last := "one"
	for i, step := range []struct{ statement, want string }{
		{"ALTER TABLE items DETACH PARTITION first", ""},
		{"ALTER TABLE items ATTACH PARTITION spare FOR VALUES IN (1)", "spare"},
		{"ALTER TABLE items ALTER name TYPE text USING upper(name)", "SPARE"},
		{"ALTER TABLE spare DISABLE TRIGGER USER; UPDATE items SET name = 'unseen'; ALTER TABLE spare ENABLE ALWAYS TRIGGER " + trigger, "unseen"},
		{"TRUNCATE spare", ""},
		{"INSERT INTO spare VALUES (1, 'aimed at a later partition')", "aimed at a later partition"},
		{"DROP TABLE spare", ""},
	} {
		in.sync()
		items.keep("1", last)
		if d.exec(step.statement); i == 0 {
			items.await("1", step.want)
		}
		in.sync()
		items.want("1", step.want)
		must(t, in.Stats().Err)
		last = step.want
	}
}

func TestMigrationsNeverFailAWrite(t *testing.T) {
	t.Parallel()
	for name, migration := range map[string]string{
		"rename": "ALTER TABLE items RENAME id TO key",
		"drop":   "ALTER TABLE items DROP id",
		"widen":  "ALTER TABLE items ALTER id TYPE bigint",
		"retype": "ALTER TABLE items ALTER id TYPE numeric(4, 1)",
		"move":   "CREATE SCHEMA old; ALTER TABLE items SET SCHEMA old; CREATE VIEW items AS SELECT * FROM old.items",
	} {
		t.Run(name, func(t *testing.T) {
			d := newPostgres(t, sharedPostgres(t))
			d.SetMaxOpenConns(1) // so the trigger's plans are from before the migration
			d.createItems()
			in := d.plainInstance()
			names := in.view("name", "SELECT max(name) FROM items WHERE $1 <> ''", in.Rows("items", "id"))
			in.start()
			d.exec("UPDATE items SET name = 'before'", migration)
			in.sync()
			names.want("1", "before")
			if cached := names.hit("1"); cached != (name == "widen") {
				t.Errorf("the entry is cached: %v", cached)
			}
			d.exec("UPDATE items SET name = 'after'")
			in.sync()
			names.want("1", "after")
		})
	}
}

func TestValuesAreSpelledForAColumnsNewType(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.plainInstance()
	items := in.view("item", "SELECT name FROM items WHERE id::text = $1", in.Rows("items", "id"))
	in.start()
	d.exec("ALTER TABLE items ALTER id TYPE text")
	in.sync()
	items.keep("007", "")
	d.at(d.url).exec("INSERT INTO items VALUES ('007', 'text')")
	in.sync()
	items.want("007", "text")
}

func TestAnyWriterIsSeen(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.plainInstance()
	items := in.items()
	admin, role := d.asSuperuser(), d.name+"_writer"
	admin.exec("CREATE ROLE "+role+" LOGIN", "GRANT ALL ON items TO "+role, "CREATE PUBLICATION everything FOR ALL TABLES")

	items.keep("1", "one")
	writer := d.at(d.server.URLFor(role, d.name) + "&search_path=nowhere")
	writer.exec("CREATE TEMP TABLE " + outbox + " (table_name text, column_names text, row_values text); UPDATE public.items SET name = 'no rights'")
	items.await("1", "no rights")

	admin.exec("SET session_replication_role = replica; UPDATE items SET name = 'replicated'")
	items.await("1", "replicated")
	d.awaitEmptyOutbox()
}

func TestRelayIsNotSerializable(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.exec("ALTER DATABASE " + d.name + " SET default_transaction_isolation = serializable")
	d = d.at(d.url)
	d.createItems()
	in := d.plainInstance()
	in.items()
	// While this is open, the server keeps the predicate locks of the transactions that overlap it.
	open := d.begin("UPDATE items SET name = 'open' WHERE id = 1")
	in.sync()
	locked := d.text("SELECT DISTINCT relation::regclass::text FROM pg_locks WHERE mode = 'SIReadLock' " +
		"AND database = (SELECT oid FROM pg_database WHERE datname = current_database())")
	if strings.Contains(locked, "lamina") {
		t.Errorf("the relay took predicate locks on %s", locked)
	}
	must(t, open.Commit())
}

func TestCallsOutOfOrder(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		in := d.plainInstance()
		in.db.SetMaxOpenConns(1)
		wantError(t, in.Sync(t.Context()), "Start")
		in.items()
		expired, cancel := context.WithDeadline(t.Context(), time.Time{})
		defer cancel()
		if err := in.Sync(expired); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Sync past its deadline gave %v", err)
		}
		must(t, errors.Join(in.Close(), in.Close()))
		for _, err := range []error{in.Sync(t.Context()), in.Start(t.Context())} {
			if !errors.Is(err, sqlwatch.ErrClosed) {
				t.Errorf("got %v, want ErrClosed", err)
			}
		}
	})
}

func TestNoTriggerIsMadeThatCouldNotReachTheOutbox(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	app := d.name + "_app"
	d.asSuperuser().exec("CREATE ROLE "+app+" LOGIN", "GRANT CREATE ON SCHEMA public TO "+app)
	asApp := d.at(d.server.URLFor(app, d.name))
	first, owner := asApp.plainInstance(), d.plainInstance()
	first.Rows("items", "id")
	owner.Rows("items", "id")
	wantError(t, first.Install(t.Context()), "items") // it has made the outbox by then
	wantError(t, owner.Install(t.Context()), "GRANT INSERT ON "+outbox+" TO "+d.name)
	d.exec("INSERT INTO items VALUES (3, 'three')")

	asApp.exec("GRANT INSERT ON " + outbox + " TO " + d.name)
	must(t, owner.Install(t.Context()))
	if d.exec("INSERT INTO items VALUES (4, 'four')"); asApp.text("SELECT count(*) FROM "+outbox) != "1" {
		t.Error("the insert is not in the outbox")
	}
}

func TestRenamedEnumLabelIsNoticed(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.exec("CREATE TYPE state AS ENUM ('open')", "CREATE TABLE items (id integer, name state)", "INSERT INTO items VALUES (1, 'open')")
	in := d.plainInstance()
	items := in.items()
	in.sync()
	d.awaitEmptyOutbox()
	items.keep("1", "open")
	d.exec("ALTER TYPE state RENAME VALUE 'open' TO 'active'")
	in.sync()
	items.want("1", "active")
}

func TestTablesMadeAfterInstallAreLoggedTogether(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		in := d.plainInstance()
		in.WatchAll()
		in.start()
		must(t, d.begin("CREATE TABLE a (id integer)", "CREATE TABLE b (id integer)").Commit())
		in.awaitLog(`again if it ran before those" service=app watcher=app tables="[a b]"`)
		in.sync()
		if n := strings.Count(in.log.String(), "not watched"); n != 1 {
			t.Errorf("the log says so %d times", n)
		}
	})
}
