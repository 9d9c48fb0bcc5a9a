package databases

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

// installRelease runs build ef88627's Schema for Rows("issues", "org_id", "title") and Rows("issues").
func (d *database) installRelease() {
	d.exec("CREATE TABLE issues (id integer PRIMARY KEY, org_id bigint, title text)")
	file := map[sqlwatch.Dialect]string{sqlwatch.Postgres: "postgres-1.sql", sqlwatch.SQLite: "sqlite-1.sql"}[d.dialect]
	stored, err := os.ReadFile("testdata/" + file)
	must(d.t, err)
	d.exec(strings.ReplaceAll(string(stored), "\n", "\r\n"))
}

// Databases keep what they made, so every later build must relay these rows as the same tags.
// If this test fails, fix the code.
func TestStoredFormat(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		const writes = "INSERT INTO issues VALUES (1, 42, 'é'); UPDATE issues SET title = NULL"
		const rows = "SELECT DISTINCT table_name || '|' || column_names || '|' || coalesce(row_values, '-') FROM " + outbox
		d.installRelease()
		d.exec(writes)
		first := "issues|org_id+title|3432,c3a9 issues|org_id+title|3432,null issues||"
		if got := d.text(rows + " ORDER BY 1"); got != first {
			t.Errorf("the outbox has %s, want %s", got, first)
		}

		in := d.plainInstance()
		byTitle, all := in.Rows("issues", "org_id", "title"), in.Rows("issues")
		script, err := in.Schema()
		must(t, err)
		d.exec("DELETE FROM issues", strings.ReplaceAll(script, "\n", "\r\n"))
		d.emptyOutbox()
		d.exec(writes)
		second := map[sqlwatch.Dialect]string{
			sqlwatch.Postgres: `issues|INSERT	[["org_id", "title"]]	NULL,NULL,'42','é',|- ` +
				`issues|UPDATE	[["org_id", "title"]]	'42','é','42',NULL,|-`,
			sqlwatch.SQLite: `issues|UPDATE	[["org_id","title"]]	X'3432',X'C3A9',X'3432',NULL,|- ` +
				`issues|UPDATE	[["org_id","title"]]	X'3432',X'C3A9',|-`,
		}[d.dialect]
		if got := d.text(rows + " ORDER BY 1"); got != second {
			t.Errorf("the outbox has %s, want %s", got, second)
		}

		must(t, in.Start(t.Context()))
		got := strings.Join(append(byTitle.Tags(42, "é")[:2], all.Tags()[:2]...), " ")
		if want := "sql/issues sql/issues/org_id+title/22914307f860 sql/issues sql/issues//8ee3bd865f57"; got != want {
			t.Errorf("the tags are %s, want %s", got, want)
		}

		read := in.tagged()
		for _, row := range strings.Split(strings.ReplaceAll(first+" "+second, " issues|", "\nissues|"), "\n") {
			fields := strings.Split(row, "|")
			tags := byTitle.Tags(42, nil)
			if fields[1] == "" {
				tags = all.Tags()
			} else if strings.Contains(strings.ToLower(row), "c3a9") || strings.Contains(row, "é") {
				tags = byTitle.Tags(42, "é")
			}
			d.awaitEmptyOutbox()
			for _, tags := range [][]string{tags, byTitle.Tags(7, "other")} {
				eventually(t, "a hit", func() bool { loaded, _ := read(tags); return !loaded })
			}
			_, err := d.Exec("INSERT INTO "+outbox+" (table_name, column_names, row_values) VALUES ($1, $2, nullif($3, '-'))",
				fields[0], fields[1], fields[2])
			must(t, err)
			in.sync()
			dropped, _ := read(tags)
			other, _ := read(byTitle.Tags(7, "other"))
			if !dropped || other {
				t.Errorf("%s dropped its entry: %v; and another: %v", row, dropped, other)
			}
		}
	})
}

var writeSchema = flag.Bool("write-schema", false, "write the fixtures of TestStoredSchema, which must not exist")

// The fixtures are what Schema gave when triggers first had the comment "lamina 2". They never change: a database
// that has them is watched with no further Install, and other builds can read what a watcher keeps in it.
func TestStoredSchema(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE items (id integer PRIMARY KEY, org integer, name text, seen integer)",
			"CREATE TABLE parts (id integer PRIMARY KEY, org integer, item integer REFERENCES items)")
		redis := testserver.Redis(t)
		redis.Do("SET", "app:lease:backend0", "IDENTITY")
		in := d.instance(cache.Config{Backend: openRedis(t, redis.URL())},
			sqlwatch.Options{Owner: "org", Busy: []string{"items.seen"}})
		in.WatchAll()
		want := map[sqlwatch.Dialect]struct{ file, rows, backendQuery string }{
			sqlwatch.Postgres: {
				"postgres-2.sql",
				`items|INSERT	[["id"], ["org"]]	NULL,NULL,'1','7', ` +
					`parts|INSERT	[["id"], ["item"], ["org"]]	NULL,NULL,NULL,'2','1','7', ` +
					`parts|DELETE	[["id"], ["item"], ["org"]]	'2','1','7',NULL,NULL,NULL,`,
				"SELECT backend FROM lamina_app_progress ORDER BY n DESC LIMIT 1",
			},
			sqlwatch.SQLite: {
				"sqlite-2.sql",
				"items|UPDATE\t[]\t parts|UPDATE\t[]\t parts|DELETE\t[]\t",
				"SELECT substr(epoch, 24) FROM lamina_app_state WHERE epoch GLOB '0*+[1-9] *'",
			},
		}[d.dialect]
		path := filepath.Join("testdata", want.file)
		if *writeSchema {
			script, err := in.Schema()
			must(t, err)
			file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
			must(t, err)
			_, err = file.WriteString(script)
			must(t, errors.Join(err, file.Close()))
		}
		stored, err := os.ReadFile(path)
		must(t, err)
		d.exec(string(stored), "INSERT INTO items VALUES (1, 7, 'one', 0)", "UPDATE items SET seen = 1",
			"INSERT INTO parts VALUES (2, 7, 1)", "DELETE FROM parts")
		if got := d.text("SELECT table_name || '|' || column_names FROM " + outbox + " ORDER BY xid"); got != want.rows {
			t.Errorf("the outbox has %q, want %q", got, want.rows)
		}

		in.Watch("items", "parts") // Start fails if they lack their triggers
		must(t, in.Start(t.Context()))
		d.awaitEmptyOutbox()
		if got, want := d.text(want.backendQuery), "e1e73ca1f7e8"; got != want {
			t.Errorf("the epoch's backend is %q, want %q", got, want)
		}
	})
}
