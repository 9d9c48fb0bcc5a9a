package plan

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch/internal/catalog"
)

// A fixture is a server with testdata/schema.sql, and a catalog that watches it.
type fixture struct {
	server   *testserver.PostgresServer
	conn     *countingConn
	catalog  *catalog.Catalog
	analyzer *Analyzer
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{server: testserver.Postgres(t, "autovacuum=off"), catalog: watchedCatalog()}
	f.conn = connect(t, f.server.URL())
	schema, err := os.ReadFile("testdata/schema.sql")
	if err != nil {
		t.Fatal(err)
	}
	f.conn.must(t, string(schema))
	f.analyzer = NewPostgres(func() *catalog.Catalog { return f.catalog })
	return f
}

func watchedCatalog() *catalog.Catalog {
	const integer, text = catalog.Integer, catalog.Text
	type keys = map[string]catalog.Kind
	c := &catalog.Catalog{Version: 1, Tag: "schema", Tables: make(map[catalog.Name]*catalog.Table)}
	for _, t := range []*catalog.Table{
		{Label: "users", Busy: []string{"last_seen"}, Keys: keys{
			"id": integer, "name": text, "token": catalog.UUID, "secret": catalog.Bytea, "code": text, "admin": catalog.Bool,
		}},
		{Label: "icons", Keys: keys{"id": integer}},
		{Label: "projects", Owner: "user_id", Keys: keys{"id": integer, "user_id": integer, "icon_id": integer}},
		{Label: "issues", Owner: "user_id", SameOwner: []string{"issues_project_id_fkey"}, Keys: keys{
			"id": integer, "user_id": integer, "project_id": integer, "copied_from": integer, "parent_id": integer, "state": text,
		}},
		{Label: "labels", Keys: keys{"issue_id": integer, "name": text}},
		{Label: "events", Keys: keys{"id": integer, "issue_id": integer}},
		{Label: "notes", Keys: keys{"id": integer, "user_id": integer}},
		{Label: "aliases"},
	} {
		c.Tables[catalog.Name{Schema: "public", Table: t.Label}] = t
	}
	return c
}

func (f *fixture) session() Session { return Session{Conn: f.conn} }

func (f *fixture) analyze(t *testing.T, text string) *Analysis {
	t.Helper()
	a, err := f.analyzer.Analyze(t.Context(), f.session(), text, nil)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return a
}

// tags returns the tags for a description such as "users.id=1 icons projects-inserts".
func (f *fixture) tags(t *testing.T, description string) []string {
	t.Helper()
	tags := []string{"schema"}
	for item := range strings.FieldsSeq(description) {
		name, key, byKey := strings.Cut(item, ".")
		name, noInserts := strings.CutSuffix(name, "-inserts")
		table := f.catalog.Tables[catalog.Name{Schema: "public", Table: name}]
		tags = append(tags, table.Tag())
		column, values, _ := strings.Cut(key, "=")
		switch {
		case noInserts:
			tags = append(tags, table.UpdateOrDelete())
		case !byKey:
			tags = append(tags, table.AnyChange())
		}
		for text := range strings.FieldsFuncSeq(values, func(r rune) bool { return r == ',' }) {
			var value any = text
			if text == "NULL" {
				value = nil
			}
			tag, err := table.Key(column, value)
			if err != nil {
				t.Fatal(err)
			}
			tags = append(tags, tag)
		}
	}
	return sortedSet(tags)
}

func captureAll(t *testing.T, a *Analysis, s Session, args ...any) (tags []string) {
	t.Helper()
	err := a.Capture(t.Context(), s, args, func(more []string) []uint64 {
		tags = slices.Concat(tags, more)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return sortedSet(tags)
}

// A countingConn is a Conn that counts its round trips.
type countingConn struct {
	*pgx.Conn
	trips int
}

func connect(t *testing.T, url string) *countingConn {
	conn, err := pgx.Connect(t.Context(), url+"&default_query_exec_mode=describe_exec")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return &countingConn{Conn: conn}
}

func (c *countingConn) must(t *testing.T, sql string) {
	t.Helper()
	if err := c.Exec(t.Context(), sql); err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
}

func (c *countingConn) one(t *testing.T, sql string) string {
	t.Helper()
	rows, err := c.Query(t.Context(), sql)
	if err != nil {
		t.Fatalf("%s: %v", sql, err)
	}
	return fmt.Sprint(rows)
}

func (c *countingConn) Exec(ctx context.Context, sql string) error {
	c.trips++
	_, err := c.Conn.Exec(ctx, sql)
	return err
}

func (c *countingConn) Query(ctx context.Context, sql string, args ...any) (result [][]string, err error) {
	c.trips++
	rows, err := c.Conn.Query(ctx, sql, append([]any{pgx.QueryResultFormats{pgx.TextFormatCode}}, args...)...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (texts []string, err error) {
		for _, value := range row.RawValues() {
			texts = append(texts, string(value))
		}
		return texts, nil
	})
}
