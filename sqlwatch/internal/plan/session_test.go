package plan

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
)

const sessionState = `SELECT current_setting('enable_indexscan'), current_setting('jit'),
	current_setting('transaction_read_only'), (SELECT count(*) FROM pg_prepared_statements)`

func testTransaction(t *testing.T, f *fixture) {
	before := f.conn.one(t, sessionState)
	f.conn.must(t, `BEGIN; SET LOCAL ROLE member`)
	defer f.conn.must(t, `ROLLBACK`)
	s := Session{Conn: f.conn, InTx: true, Key: "transaction"}
	for text, refused := range map[string]bool{
		`SELECT nothing FROM icons`:         true,  // PREPARE fails
		`SELECT 1 / 0 FROM icons`:           true,  // EXPLAIN fails
		`SELECT 1 FROM icons WHERE id = $1`: false, // the argument does
	} {
		a, err := f.analyzer.Analyze(t.Context(), s, text, nil)
		if err != nil || (a.Refusal != "") != refused {
			t.Fatalf("%s: %v, %v", text, a, err)
		}
		if !refused {
			captureAll(t, a, s, "one")
		}
	}
	if after := f.conn.one(t, sessionState); after != before || f.conn.one(t, `SELECT current_user`) != "[[member]]" {
		t.Errorf("the session was %s, and is %s", before, after)
	}
}

func testRowSecurity(t *testing.T, f *fixture) {
	const text = `SELECT * FROM notes`
	if a := f.analyze(t, text); a.String() != "notes" || len(a.Settings) > 0 {
		t.Errorf("as the table's owner: %s, with settings %q", a, a.Settings)
	}
	member := Session{Conn: connect(t, f.server.URL()+"&role=member&app.user=4"), Key: "member"}
	a, err := f.analyzer.Analyze(t.Context(), member, text, nil)
	if err != nil || !slices.Equal(a.Settings, []string{"app.user"}) {
		t.Fatalf("as a member: %+v, %v", a, err)
	}
	if got, want := captureAll(t, a, member), f.tags(t, "notes.user_id=4"); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	// The view shows notes that a query for the join's values would not.
	a, err = f.analyzer.Analyze(t.Context(), member,
		`SELECT 1 FROM all_notes n JOIN issues i ON i.id = issue_id WHERE n.id = $1`, nil)
	if err != nil || a.String() != "issues, notes by id" {
		t.Errorf("through a view: %v, %v", a, err)
	}
}

// A pausingConn holds up its caller after each answer, as a busy machine may.
type pausingConn struct{ Conn }

func (c pausingConn) Query(ctx context.Context, sql string, args ...any) ([][]string, error) {
	defer time.Sleep(50 * time.Millisecond)
	return c.Conn.Query(ctx, sql, args...)
}

func testMemory(t *testing.T, f *fixture) {
	const text = `SELECT * FROM changing WHERE id = $1`
	f.conn.must(t, `CREATE VIEW changing AS SELECT id FROM icons`)
	first := f.analyze(t, text)
	f.conn.must(t, `CREATE OR REPLACE VIEW changing AS SELECT id FROM projects`)
	f.conn.trips = 0
	if f.analyze(t, text) != first || f.conn.trips > 0 || f.analyzer.Known(Session{Key: "another role"}, text) != nil {
		t.Error("an analysis should be remembered, and only for its kind of session")
	}

	conn := connect(t, f.server.URL())
	conn.must(t, `BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_sleep(0.01)`)
	old := Session{Conn: pausingConn{conn}, InTx: true}
	changed := *f.catalog
	changed.Version++
	f.catalog = &changed
	if _, err := f.analyzer.Analyze(t.Context(), old, text, nil); err != nil || f.analyzer.Known(Session{}, text) != nil {
		t.Errorf("an analysis from a snapshot older than the schema was remembered, or failed: %v", err)
	}
	if got := f.analyze(t, text).String(); got != "projects by id" {
		t.Errorf("after the view changed: %s", got)
	}

	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := f.analyzer.Analyze(ended, Session{Conn: connect(t, f.server.URL())}, `SELECT 77`, nil)
	if !errors.Is(err, context.Canceled) || f.analyzer.Known(Session{}, `SELECT 77`) != nil {
		t.Errorf("a cancelled analysis gave %v, or was remembered", err)
	}
}

func testPooler(t *testing.T, f *fixture) {
	conn := connect(t, f.server.PgBouncer(t, "postgres", "postgres"))
	before := conn.one(t, sessionState)
	for i := range 4 {
		a, err := f.analyzer.Analyze(t.Context(), Session{Conn: conn, Key: fmt.Sprint("pooled", i)}, issueIcons, nil)
		if err != nil || a.String() != "icons by id (join), issues by id, projects by id (join)" {
			t.Fatalf("%v, %v", a, err)
		}
		if after := conn.one(t, sessionState); after != before {
			t.Errorf("the server's session was %s, and is %s", before, after)
		}
	}
}

func testRunsNothing(t *testing.T, f *fixture) {
	for _, text := range []string{
		`SELECT nextval('counter')`,
		`SELECT 1; SELECT nextval('counter')`,
		"SELECT E'a'\n'\\''; SELECT nextval('counter') --'",
		`SELECT $a$'$a$; SELECT nextval('counter') --'`,
		`SELECT 1 /* /* */ ' */; SELECT nextval('counter') --'`,
	} {
		f.analyze(t, text)
	}
	lax := Session{Conn: connect(t, f.server.URL()+"&standard_conforming_strings=off")}
	a, err := f.analyzer.Analyze(t.Context(), lax, `SELECT '\''; SELECT nextval($$counter$$) --'`, nil)
	if err != nil || !strings.Contains(a.Refusal, "standard_conforming_strings") {
		t.Errorf("%v, %v", a, err)
	}
	if f.conn.one(t, `SELECT is_called FROM counter`) != "[[f]]" {
		t.Error("an analysis ran a statement")
	}
}

func TestMemoryIsBounded(t *testing.T) {
	c := watchedCatalog()
	a := NewPostgres(func() *catalog.Catalog { return c })
	analyze := func(text string) {
		if _, err := a.Analyze(t.Context(), Session{}, text, nil); err != nil {
			t.Fatal(err)
		}
	}
	for i := range maxAnalyses + 1 {
		analyze(fmt.Sprint("SHOW a", i))
		analyze("SHOW often")
	}
	if len(a.known) != maxAnalyses || a.Known(Session{}, "SHOW a0") != nil || a.Known(Session{}, "SHOW often") == nil {
		t.Errorf("%d analyses are remembered, or not the latest", len(a.known))
	}
	for i := range 20 {
		analyze(fmt.Sprint("SHOW ", i, strings.Repeat(" ", maxStatementBytes-10)))
	}
	if len(a.known) > maxRememberedText/(maxStatementBytes-10) {
		t.Errorf("%d long statements are remembered", len(a.known))
	}
}
