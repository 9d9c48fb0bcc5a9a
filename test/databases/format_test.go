package databases

import (
	"os"
	"strings"
	"testing"

	"github.com/lamina/lamina/sqlwatch"
)

// The files in testdata are the first release's Schema for Rows("issues", "org_id", "title") and Rows("issues").
// Databases keep what they made, so every later build must accept it and relay its rows as the same tags.
// If this test fails, fix the code.
func TestStoredFormat(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		file := map[sqlwatch.Dialect]string{sqlwatch.Postgres: "testdata/postgres-1.sql", sqlwatch.SQLite: "testdata/sqlite-1.sql"}[d.dialect]
		d.exec("CREATE TABLE issues (id integer PRIMARY KEY, org_id bigint, title text)")
		in := d.plainInstance()
		byTitle, all := in.Rows("issues", "org_id", "title"), in.Rows("issues")
		stored, err := os.ReadFile(file)
		must(t, err)
		script, err := in.Schema()
		must(t, err)
		if strings.Join(strings.Fields(script), " ") != strings.Join(strings.Fields(string(stored)), " ") {
			t.Errorf("Schema differs from %s:\n%s", file, script)
		}

		d.exec(strings.ReplaceAll(string(stored), "\n", "\r\n"), "INSERT INTO issues VALUES (1, 42, 'é')", "UPDATE issues SET title = NULL")
		got := d.text("SELECT DISTINCT table_name || '|' || column_names || '|' || row_values FROM " + outbox + " ORDER BY 1")
		if want := "issues|org_id+title|3432,c3a9 issues|org_id+title|3432,null issues||"; got != want {
			t.Errorf("the outbox has %s, want %s", got, want)
		}

		must(t, in.Start(t.Context()))
		got = strings.Join(append(byTitle.Tags(42, "é"), all.Tags()...), " ")
		if want := "sql/issues sql/issues/org_id+title/22914307f860 sql/issues sql/issues//8ee3bd865f57"; got != want {
			t.Errorf("the tags are %s, want %s", got, want)
		}
	})
}
