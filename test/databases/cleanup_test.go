package databases

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/sqlwatch"
)

const deletionNoticed = "something else has deleted rows of the outbox"

// The job shares the write's transaction, so no relay can have been quicker.
func TestACleanUpOfTheOutboxLosesNoChange(t *testing.T) {
	const (
		write  = "the write"
		other  = "UPDATE items SET name = name || '.' WHERE id = 2"
		remove = "DELETE FROM " + outbox
		oldest = remove + " WHERE column_names LIKE '%''1''%' OR column_names LIKE '%''31''%'"
	)
	jobs := map[sqlwatch.Dialect][][]string{
		sqlwatch.Postgres: {
			{write, remove},
			{write, other, oldest},
			{write, remove, remove},
			{write, "SET LOCAL session_replication_role = replica", remove},
			{write, "TRUNCATE " + outbox},
			{write, "ALTER TABLE " + outbox + " DISABLE TRIGGER ALL", remove, "DO $$ BEGIN EXECUTE (SELECT " +
				"'ALTER TABLE " + outbox + " ENABLE ALWAYS TRIGGER ' || tgname FROM pg_trigger " +
				"WHERE tgrelid = '" + outbox + "'::regclass); END $$"},
		},
		sqlwatch.SQLite: {
			{write, remove},
			{write, other, oldest},
			{other, write, other, oldest},
			{write, remove, "DELETE FROM sqlite_sequence", strings.Repeat(other+";", 100)},
			{"DELETE FROM sqlite_sequence", write, strings.Repeat(other+";", 200)},
		},
	}
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		fleet := [2]*instance{}
		var views [2]*view
		for i := range fleet {
			fleet[i] = d.instance(cache.Config{MaxStaleness: time.Hour}, sqlwatch.Options{})
			views[i] = fleet[i].items()
		}
		cleaner := d
		if d.dialect == sqlwatch.Postgres {
			cleaner = d.asSuperuser()
		}
		for i, job := range jobs[d.dialect] {
			views[0].follows(fleet[0], d)
			fleet[1].sync()
			d.awaitEmptyOutbox()
			for _, items := range views {
				items.keep("1", d.text("SELECT name FROM items WHERE id = 1"))
			}
			if i == 0 && strings.Contains(fleet[0].log.String()+fleet[1].log.String(), deletionNoticed) {
				t.Error("a relay was taken for a clean-up job")
			}

			name := fmt.Sprint("job ", i)
			script := strings.Replace(strings.Join(job, ";"), write, "UPDATE items SET name = '"+name+"' WHERE id = 1", 1)
			cleaner.migrate("BEGIN;" + script + ";COMMIT")
			for n, in := range fleet {
				in.sync()
				views[n].want("1", name)
			}
		}
		if !strings.Contains(fleet[0].log.String()+fleet[1].log.String(), deletionNoticed) {
			t.Error("no watcher logged the deletion")
		}
	})
}

func TestAJobThatDeletesUntilNothingIsLeftEnds(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.plainInstance()
	in.Rows("items", "id")
	must(t, in.Install(t.Context()))
	d.exec("UPDATE items SET name = 'new'")
	job := d.newRole("job", "LOGIN")
	d.exec("GRANT SELECT, DELETE ON " + outbox + " TO " + job)
	for _, want := range []string{"2", "0"} {
		got := d.as(job).text("WITH gone AS (DELETE FROM " + outbox + " RETURNING 1) SELECT count(*) FROM gone")
		if got != want {
			t.Errorf("the job deleted %s rows, want %s", got, want)
		}
	}
	if left := d.text("SELECT table_name || column_names FROM " + outbox); left != "items(deleted)" {
		t.Errorf("the outbox has %q, want one row for the table", left)
	}

	d.exec("ALTER TABLE " + outbox + " DISABLE TRIGGER USER")
	wantError(t, in.Start(t.Context()), outbox, "Install")
	in.start()
	d.awaitEmptyOutbox()
}

func TestAJobCannotDeleteWhatIsStillOwed(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	must(t, d.plainInstance().Install(t.Context()))
	for table, row := range map[string]string{"lamina_app_crossed": "'link'", "lamina_app_missed": "-1, 'items', 1, 1"} {
		d.exec("INSERT INTO "+table+" VALUES ("+row+")", "DELETE FROM "+table)
		if n := d.text("SELECT count(*) FROM " + table); n != "1" {
			t.Errorf("%s has %s rows, want 1", table, n)
		}
	}
	in := d.plainInstance()
	in.start()
	eventually(t, "a relay to take the crossing", func() bool { return d.text("TABLE lamina_app_crossed") == "" })
}

// The watcher has not started, so only the handle can make the outbox again.
func TestADroppedOutboxFailsNoWriteOfTheHandle(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"sqlite", "sqlite3"} {
		file := filepath.Join(t.TempDir(), "db")
		tool := (&database{t: t, driver: driver}).at(file)
		tool.exec("CREATE TABLE items (n integer)", "INSERT INTO items VALUES (0)", "CREATE TABLE other (n integer)")
		w, err := sqlwatch.Open(cachetest.New(t, cache.Config{Service: "app"}), driver, file, sqlwatch.Options{})
		must(t, err)
		defer w.Close()
		w.Watch("items")
		must(t, w.Install(t.Context()))
		d := &database{DB: w.DB(), t: t}
		d.SetMaxOpenConns(1)

		const add = "UPDATE items SET n = n + 1"
		prepared, err := d.Prepare(add)
		must(t, err)
		writes := map[string]func(){
			"Exec":        func() { d.exec(add) },
			"RETURNING":   func() { d.text(add + " RETURNING n") },
			"transaction": func() { must(t, d.begin("INSERT INTO other VALUES (1)", add).Commit()) },
			"prepared before": func() {
				_, err := prepared.Exec()
				must(t, err)
			},
			"prepared after": func() {
				statement, err := d.Prepare(add)
				must(t, err)
				_, err = statement.Exec()
				must(t, errors.Join(err, statement.Close()))
			},
		}
		for name, write := range writes {
			for _, hasRead := range []bool{false, true} { // the schema, since the drop
				tool.exec("UPDATE items SET n = 0", "DROP TABLE "+outbox)
				if hasRead {
					d.text("SELECT n FROM items")
				}
				write()
				if got := tool.text("SELECT n || ' ' || (SELECT count(*) FROM " + outbox + ") FROM items"); got != "1 1" {
					t.Errorf("%s, %s: the counts of writes and of outbox rows are %s, want 1 of each", driver, name, got)
				}
			}
		}

		tool.exec("DELETE FROM other", "DROP TABLE "+outbox)
		_, err = d.Exec("INSERT INTO other VALUES (1); " + add)
		wantError(t, err, outbox)
		if n := tool.text("SELECT count(*) FROM other"); n != "1" {
			t.Errorf("%s: the first of two statements ran %s times", driver, n)
		}
		tool.exec(add)
	}
}

func TestAWriteThatRemakesTheOutboxIsSeenAtOnce(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	d.createItems()
	c := cachetest.New(t, cache.Config{Service: "app"})
	w, err := sqlwatch.Open(c, d.driver, d.url, sqlwatch.Options{})
	must(t, err)
	defer w.Close()
	in := &instance{Watcher: w, t: t, cache: c, db: w.DB()}
	w.WatchAll()
	items := in.items()
	for i := range 5 {
		name := fmt.Sprint("name ", i)
		items.keep("1", d.text("SELECT name FROM items WHERE id = 1"))
		d.exec("DROP TABLE " + outbox)
		_, err := in.db.Exec("UPDATE items SET name = $1 WHERE id = 1", name)
		must(t, err)
		items.want("1", name)
	}
}
