package databases

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/pressly/goose/v3"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

// follows checks that a write succeeds, and that the instance then sees it and caches it.
func (v *view) follows(in *instance, d *database) {
	v.t.Helper()
	name := fmt.Sprint("name ", databases.Add(1))
	v.get("1")
	d.exec("UPDATE items SET name = '" + name + "' WHERE id = 1")
	in.sync()
	v.want("1", name)
	v.keep("1", name)
}

// run runs one of PostgreSQL's programs on the database, and returns its output.
func (d *database) run(program, input string, args ...string) string {
	d.t.Helper()
	cmd := exec.Command(d.server.Program(program), append(args, "--dbname", d.url)...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		d.t.Fatalf("%s: %v\n%s", program, err, &stderr)
	}
	return string(out)
}

func TestLogicalReplicationGoesOn(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t, "wal_level=logical", "wal_retrieve_retry_interval=100ms")
	d, plain, twin := newPostgres(t, server), newPostgres(t, server), newPostgres(t, server)
	subscribe := func(to *database) {
		d.asSuperuser().exec("SELECT pg_create_logical_replication_slot('" + to.name + "', 'pgoutput')")
		to.asSuperuser().exec(fmt.Sprintf("CREATE SUBSCRIPTION s CONNECTION '%s' PUBLICATION everything "+
			"WITH (create_slot = false, slot_name = %s)", server.URLFor("postgres", d.name), to.name))
	}
	d.createItems()
	d.asSuperuser().exec("CREATE PUBLICATION everything FOR ALL TABLES")
	plain.exec("CREATE TABLE items (id integer PRIMARY KEY, name text)")
	subscribe(plain)
	in := d.instance(cache.Config{}, sqlwatch.Options{Replicas: d.asReplica()})
	items := in.items()
	twin.run("psql", d.run("pg_dump", "", "--schema-only", "--no-owner", "--no-publications"), "--set", "ON_ERROR_STOP=1")
	subscribe(twin)

	replicated := func() {
		for _, to := range []*database{plain, twin} {
			const query = "SELECT name FROM items ORDER BY id"
			eventually(t, "the subscriber to follow", func() bool { return to.text(query) == d.text(query) })
		}
	}
	replicated()
	items.follows(in, d)
	replicated()
	if rows := twin.text("SELECT count(*) FROM " + outbox); rows != "0" {
		t.Errorf("the outbox of a subscriber with no watcher has %s rows", rows)
	}

	theirs := twin.plainInstance().items()
	theirs.keep("2", "two")
	d.exec("UPDATE items SET name = 'replicated'")
	theirs.await("2", "replicated")
}

// Each of these may leave the watcher unable to work. None fails a write or leaves a stale entry, and Install mends all.
func TestHousekeepingFailsNoWrite(t *testing.T) {
	t.Parallel()
	const each = "DO $$ DECLARE x text; BEGIN FOR x IN %s LOOP EXECUTE format('%s', x); END LOOP; END $$"
	const tables = "SELECT tablename FROM pg_tables WHERE tablename LIKE 'lamina%'"
	const functions = "SELECT oid::regprocedure FROM pg_proc WHERE proname LIKE 'lamina%'"
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	admin, other := d.asSuperuser(), d.newRole("other", "")
	d.SetMaxOpenConns(1) // so the trigger's plans are from before each step
	in := d.instance(cache.Config{MaxStaleness: time.Hour}, sqlwatch.Options{})
	items := in.items()
	for _, step := range []struct{ do, undo string }{
		{do: fmt.Sprintf(each, tables, "DROP TABLE %s CASCADE")},
		{do: fmt.Sprintf(each, tables, "TRUNCATE %s")},
		{do: fmt.Sprintf(each, tables, "DELETE FROM %s")},
		{do: fmt.Sprintf(each, tables, "REVOKE ALL ON %s FROM "+d.name)},
		{do: fmt.Sprintf(each, tables, "ALTER TABLE %s ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY")},
		{do: fmt.Sprintf(each, tables, "ALTER TABLE %s DISABLE ROW LEVEL SECURITY")},
		{do: fmt.Sprintf(each, functions, "DROP FUNCTION %s CASCADE")},
		{do: fmt.Sprintf(each, functions, "ALTER FUNCTION %s SECURITY INVOKER")},
		{do: "DROP TABLE lamina_app_progress, lamina_app_checks, lamina_app_relays, lamina_app_missed, lamina_app_crossed"},
		{do: "DROP INDEX lamina_app_outbox_xid_idx"},
		{do: "ALTER TABLE " + outbox + " SET LOGGED"},
		{do: "ALTER TABLE items DISABLE TRIGGER ALL", undo: "ALTER TABLE items ENABLE TRIGGER ALL"},
		{do: "VACUUM FULL items, " + outbox},
		{do: "ALTER TABLE " + outbox + " RENAME TO renamed", undo: "ALTER TABLE renamed RENAME TO " + outbox},
		{do: "ALTER TABLE " + outbox + " OWNER TO " + other, undo: "ALTER TABLE " + outbox + " OWNER TO " + d.name},
		{
			do:   fmt.Sprintf(each, functions, "ALTER FUNCTION %s OWNER TO "+other),
			undo: "GRANT INSERT ON " + outbox + " TO " + other,
		},
	} {
		t.Log(step.do)
		items.follows(in, d)
		admin.migrate(step.do)
		d.exec("UPDATE items SET name = 'meanwhile' WHERE id = 1")
		if in.Sync(t.Context()) != nil {
			in.catchUp()
		}
		items.want("1", "meanwhile")
		if step.undo != "" {
			admin.exec(step.undo)
		}
		must(t, in.Install(t.Context()))
	}
	items.follows(in, d)
	if _, err := d.Exec("DROP TABLE " + outbox); err == nil {
		t.Error("the outbox was dropped without CASCADE")
	}
}

// migrate runs a statement that locks several of the watcher's tables, again if it deadlocks with a poll.
func (d *database) migrate(statement string) {
	d.t.Helper()
	eventually(d.t, statement, func() bool {
		_, err := d.Exec(statement)
		if err != nil && !strings.Contains(err.Error(), "deadlock") {
			d.t.Fatalf("%s: %v", statement, err)
		}
		return err == nil
	})
}

func TestAWriteThatCouldNotBeReportedIsNoticedAfterwards(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	d.exec("CREATE SCHEMA watcher")
	in := d.instance(cache.Config{}, sqlwatch.Options{Schema: "watcher"})
	items := in.items()
	for _, around := range [][2]string{
		{"REVOKE INSERT ON watcher." + outbox + " FROM " + d.name, "GRANT INSERT ON watcher." + outbox + " TO " + d.name},
		{"REVOKE USAGE ON SCHEMA watcher FROM " + d.name, "GRANT USAGE ON SCHEMA watcher TO " + d.name},
		{"ALTER SCHEMA watcher RENAME TO away", "ALTER SCHEMA away RENAME TO watcher"},
	} {
		items.follows(in, d)
		must(t, d.begin(around[0], "UPDATE items SET name = 'unreported'", around[1]).Commit())
		in.sync()
		items.want("1", "unreported")
	}
}

func TestSQLiteRemakesADroppedOutbox(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	d.createItems()
	in := d.plainInstance()
	items := in.items()
	for _, cleanUp := range []string{"DROP TABLE ", "DELETE FROM "} {
		must(t, d.begin(cleanUp+outbox, cleanUp+"lamina_app_state", cleanUp+"lamina_app_checks").Commit())
		eventually(t, "the outbox", func() bool { return strings.Contains(d.ours(), outbox) })
		items.follows(in, d)
	}
}

func TestNothingIsGrantedByDefault(t *testing.T) {
	t.Parallel()
	for _, takeOver := range []bool{false, true} {
		d := newPostgres(t, sharedPostgres(t))
		anon := d.newRole("anon", "")
		d.exec("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO "+anon, "ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO "+anon)
		if takeOver {
			d.installRelease()
		} else {
			d.exec("CREATE TABLE issues (id integer)")
		}
		in := d.plainInstance()
		in.Rows("issues", "id")
		in.start()
		open := d.text(`SELECT relname FROM pg_class WHERE relname LIKE 'lamina%' AND relkind = 'r'
				AND has_table_privilege($1, oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE')
			UNION SELECT proname FROM pg_proc WHERE proname LIKE 'lamina%' AND has_function_privilege($1, oid, 'EXECUTE')`, anon)
		if open != "" {
			t.Errorf("the anonymous role may use %s", open)
		}
		d.asSuperuser().exec("SET ROLE " + anon + "; INSERT INTO issues VALUES (1)")
	}
}

// longestStall is how long a statement may wait for a lock while writers queue behind it. It has half a second for a
// busy server. Waiting for an autovacuum, or for each partition in turn, takes longer even so.
const longestStall = 1500 * time.Millisecond

// stalling finds such a statement. It goes by the server's clock, and so leaves out any pause of the test's process.
const stalling = `SELECT query FROM pg_stat_activity
	WHERE datname = current_database() AND wait_event = 'relation' AND query !~ '^INSERT|IN SHARE UPDATE EXCLUSIVE'
	AND statement_timestamp() - query_start > $1 * interval '1 ms'`

// installBesideWriters installs the trigger of items, while a writer repeats each of the statements.
func (d *database) installBesideWriters(statements ...string) {
	ctx, cancel := context.WithTimeout(d.t.Context(), patience)
	var running, begun sync.WaitGroup
	defer running.Wait()
	defer cancel()

	for _, statement := range statements {
		writer := d.at(d.url)
		begun.Add(1)
		wrote := sync.OnceFunc(begun.Done)
		running.Go(func() {
			defer wrote()
			for ; ctx.Err() == nil; wrote() {
				if _, err := writer.Exec(statement); err != nil {
					d.t.Errorf("%s: %v", statement, err)
				}
			}
		})
	}
	begun.Wait()
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			query, err := queryText(d.t.Context(), d.DB, stalling, longestStall.Milliseconds())
			if !errors.Is(err, cache.ErrNotFound) {
				d.t.Errorf("writers queued for over %v behind %q, %v", longestStall, query, err)
				return
			}
		}
	})

	in := d.plainInstance()
	in.Rows("items", "id")
	must(d.t, in.Install(ctx))
}

func TestInstallBesideAnAutovacuum(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, testserver.Postgres(t, "autovacuum_naptime=1", "deadlock_timeout=2s"))
	d.exec("CREATE TABLE items (id integer, name text) WITH (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1)",
		"INSERT INTO items SELECT i, 'name' FROM generate_series(1, 100000) AS i", "SELECT pg_stat_force_next_flush()")
	eventually(t, "an autovacuum", func() bool {
		return d.text("SELECT pid FROM pg_locks WHERE relation = 'items'::regclass AND mode = 'ShareUpdateExclusiveLock'") != ""
	})
	d.installBesideWriters("INSERT INTO items SELECT 0, pg_sleep(0.02)")
}

func TestInstallOnBusyPartitions(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.exec("CREATE TABLE items (id integer, name text) PARTITION BY LIST (id)")
	var writes []string
	for i := range 12 {
		d.exec(fmt.Sprintf("CREATE TABLE part%[1]d PARTITION OF items FOR VALUES IN (%[1]d)", i))
		writes = append(writes, fmt.Sprintf("INSERT INTO part%[1]d SELECT %[1]d, pg_sleep(0.25 + random() / 10)", i))
	}
	d.installBesideWriters(writes...)
}

func TestRequestsMaySetTheSearchPath(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	d.exec("CREATE SCHEMA tenant", "CREATE TABLE tenant.items (id integer)")
	for _, beforeStart := range []bool{false, true} {
		in := d.plainInstance()
		in.db.SetMaxOpenConns(1)
		items := in.view("item", "SELECT name FROM public.items WHERE id = $1", in.Rows("items", "id"))
		if !beforeStart {
			in.start()
		}
		_, err := in.db.Exec("SET search_path = tenant")
		must(t, err)
		in.start()
		items.follows(in, d)
		must(t, in.Stats().Err)
	}
}

func TestOptionsSchema(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.instance(cache.Config{}, sqlwatch.Options{Schema: `My "own"`})
	in.Rows("items", "id")
	const create = `CREATE SCHEMA "My ""own"""`
	wantError(t, in.Install(t.Context()), create)
	wantError(t, in.Start(t.Context()), create)
	d.asSuperuser().exec(create)
	wantError(t, in.Start(t.Context()), `GRANT USAGE ON SCHEMA "My ""own""" TO `+d.name)
	wantError(t, in.Install(t.Context()), `ON SCHEMA "My ""own"""`)
	d.asSuperuser().exec(`GRANT ALL ON SCHEMA "My ""own""" TO ` + d.name)
	in.items().follows(in, d)
	if left := d.text("SELECT relname FROM pg_class WHERE relname LIKE 'lamina%' AND relnamespace = 'public'::regnamespace"); left != "" {
		t.Errorf("the public schema has %s", left)
	}
	must(t, in.Close())
	must(t, in.Uninstall(t.Context()))
	if d.ours() != "" {
		t.Errorf("these are left: %s", d.ours())
	}
}

func TestSQLiteColumnsCanBeDroppedAndAdded(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	d.exec("CREATE TABLE items (id integer PRIMARY KEY, name text, code text, gone integer, old_key text)",
		"CREATE UNIQUE INDEX by_code ON items (code) WHERE gone IS NULL", "INSERT INTO items (id, name) VALUES (1, 'one')")
	earlier := d.plainInstance()
	earlier.Rows("items", "old_key")
	must(t, earlier.Install(t.Context()))
	in := d.plainInstance()
	items := in.items()
	d.exec("DROP INDEX by_code", "ALTER TABLE items DROP code", "ALTER TABLE items DROP gone", "ALTER TABLE items DROP old_key")
	items.follows(in, d)

	d.exec("ALTER TABLE items ADD note text")
	notes := in.view("note", "SELECT coalesce(note, 'none') FROM items WHERE id = $1", in.Rows("items", "id"))
	in.sync()
	notes.keep("1", "none")
	d.exec("UPDATE items SET note = 'new'")
	in.sync()
	notes.want("1", "new")
}

func TestSQLiteInMemory(t *testing.T) {
	t.Parallel()
	d := newSQLite(t).at(":memory:")
	d.createItems()
	w := d.watcherWithoutBackend(sqlwatch.SQLite)
	wantError(t, w.Install(t.Context()), "in-memory", "SetMaxOpenConns(1)")
	wantError(t, w.Start(t.Context()), "in-memory")
	d.SetMaxOpenConns(1)
	must(t, w.Install(t.Context()))
	must(t, w.Start(t.Context()))
	d.exec("UPDATE items SET name = 'new'")
	d.awaitEmptyOutbox()
}

func TestMigratingWithGoose(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		in := d.plainInstance()
		items := in.view("item", "SELECT name FROM items WHERE id = $1", in.Rows("items", "id"))
		up, err := in.Schema()
		must(t, err)
		files := fstest.MapFS{
			"1_watch.sql": {Data: []byte("-- +goose Up\n-- +goose StatementBegin\n" + up + "-- +goose StatementEnd\n")},
			"2_more.sql":  {Data: []byte("-- +goose Up\nALTER TABLE items ADD note text;\n-- +goose Down\nALTER TABLE items DROP note;\n")},
		}
		dialect := map[sqlwatch.Dialect]goose.Dialect{sqlwatch.Postgres: goose.DialectPostgres, sqlwatch.SQLite: goose.DialectSQLite3}
		migrations, err := goose.NewProvider(dialect[d.dialect], d.DB, files)
		must(t, err)
		for _, step := range []func(context.Context) (*goose.MigrationResult, error){migrations.UpByOne, migrations.UpByOne, migrations.Down} {
			_, err := step(t.Context())
			must(t, err)
			must(t, in.Start(t.Context()))
			items.follows(in, d)
		}
	})
}

func TestDumpAndRestore(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.plainInstance()
	items := in.view("item", "SELECT name FROM items WHERE id = $1", in.Rows("items", "id"))
	in.start()
	dump := d.run("pg_dump", "", "--clean", "--if-exists", "--no-owner")
	items.follows(in, d)
	eventually(t, "a restore that does not deadlock with the watcher", func() bool { return d.tryRestore(dump) })
	in.awaitSync()
	items.want("1", "one")
	items.follows(in, d)

	copied := newPostgres(t, d.server)
	copied.run("psql", dump, "--set", "ON_ERROR_STOP=1")
	other := copied.plainInstance()
	items = other.view("item", "SELECT name FROM items WHERE id = $1", other.Rows("items", "id"))
	must(t, other.Start(t.Context()))
	items.follows(other, copied)
}

// tryRestore runs a dump in one transaction.
func (d *database) tryRestore(dump string) bool {
	cmd := exec.Command(d.server.Program("psql"), "--single-transaction", "--set", "ON_ERROR_STOP=1", "--file", "-", "--dbname", d.url)
	cmd.Stdin = strings.NewReader(dump)
	out, err := cmd.CombinedOutput()
	if err != nil && !bytes.Contains(out, []byte("deadlock")) {
		d.t.Fatalf("psql: %v\n%s", err, out)
	}
	return err == nil
}

func keyed(key byte) *cache.Encryption {
	return &cache.Encryption{Keys: [][]byte{bytes.Repeat([]byte{1}, 32)}, IDKey: bytes.Repeat([]byte{key}, 32)}
}

func TestRowTagsAreKeyed(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		tags := make(map[string]bool)
		for _, encryption := range []*cache.Encryption{nil, keyed(2), keyed(3)} {
			in := d.instance(cache.Config{Encryption: encryption}, sqlwatch.Options{})
			items := in.items()
			tags[in.Rows("items", "id").Tags(1)[1]] = true
			items.keep("2", "two")
			items.follows(in, d)
			if !items.hit("2") {
				t.Error("another row was dropped")
			}
			must(t, in.Close())
		}
		if len(tags) != 3 {
			t.Errorf("with no key and with two keys, one row has the tags %v", tags)
		}
	})
}
