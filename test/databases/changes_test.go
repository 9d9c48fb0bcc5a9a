package databases

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/httpcache"
	"github.com/lamina/lamina/sqlwatch"
)

const (
	userQuery    = "SELECT name FROM users WHERE id = $1"
	emailQuery   = "SELECT id FROM users WHERE email = $1"
	membersQuery = "SELECT id FROM users WHERE team = $1 ORDER BY id"
	countQuery   = "SELECT count(*) FROM users"
)

// A directory is a service with a record, a second key, a list, a count and a page.
type directory struct {
	*instance
	user, email, members, count *view
	page                        http.Handler
}

func newDirectory(in *instance) *directory {
	s := &directory{
		instance: in,
		user:     in.view("user", userQuery, in.Rows("users", "id")),
		email:    in.view("email", emailQuery, in.Rows("users", "email")),
		members:  in.view("members", membersQuery, in.Rows("users", "team")),
		count:    in.view("count", countQuery, in.Rows("users")),
	}
	pages, err := httpcache.New(in.cache, httpcache.Options{Name: "pages", TTL: time.Hour, Public: true})
	must(in.t, err)
	s.page = pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ids, _ := s.members.Get(r.Context(), "1")
		var names []string
		for id := range strings.FieldsSeq(ids) {
			name, _ := s.user.Get(r.Context(), id)
			names = append(names, name)
		}
		fmt.Fprint(w, strings.Join(names, " "))
	}))
	in.start()
	return s
}

// compare reads everything through the cache, and returns the first difference from the database.
func (s *directory) compare(d *database) error {
	var differences []string
	differ := func(what, got, want string) {
		if got != want {
			differences = append(differences, fmt.Sprintf("%s is %q, want %q", what, got, want))
		}
	}
	for _, id := range []string{"1", "2", "3", "4", "5"} {
		differ("user "+id, s.user.get(id), d.text(userQuery, id))
		differ("email "+id, s.email.get("u"+id), d.text(emailQuery, "u"+id))
		differ("team "+id, s.members.get(id), d.text(membersQuery, id))
	}
	differ("the count", s.count.get(""), d.text(countQuery))
	page := httptest.NewRecorder()
	s.page.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	differ("the page", page.Body.String(), d.text("SELECT name FROM users WHERE team = 1 ORDER BY id"))
	if differences != nil {
		return fmt.Errorf("%s", differences[0])
	}
	return nil
}

func testEveryKindOfChange(t *testing.T, d *database, bulk int) {
	d.exec("CREATE TABLE teams (id integer PRIMARY KEY)",
		"CREATE TABLE users (id integer PRIMARY KEY, email text UNIQUE, team integer REFERENCES teams ON DELETE CASCADE, name text)",
		"INSERT INTO teams VALUES (1), (2), (3), (9), (10)",
		"INSERT INTO users VALUES (1, 'u1', 1, 'a'), (2, 'u2', 2, 'b'), (9, 'u9', 9, 'bystander')")
	url := testserver.Redis(t).URL()
	var fleet [2]*directory
	for i := range fleet {
		fleet[i] = newDirectory(d.instance(cache.Config{Backend: openRedis(t, url)}, sqlwatch.Options{}))
	}
	settle := func() {
		d.awaitEmptyOutbox()
		for _, s := range fleet {
			s.sync() // a relay that read a row before it was removed has now sent it
		}
		for _, s := range fleet {
			must(t, s.compare(d))
			s.user.keep("9", d.text(userQuery, 9))
			s.members.keep("9", d.text(membersQuery, 9))
		}
	}
	run := func(statements ...string) func() { return func() { d.exec(statements...) } }

	for i, change := range []struct {
		name  string
		only  sqlwatch.Dialect
		whole bool // it drops the other rows' entries too
		do    func()
	}{
		{name: "insert", do: run("INSERT INTO users VALUES (3, 'u3', 1, 'c')")},
		{name: "update", do: run("UPDATE users SET name = 'A' WHERE id = 1")},
		{name: "move", do: run("UPDATE users SET team = 1, email = 'u5' WHERE id = 2")},
		{name: "new id", do: run("UPDATE users SET id = 4 WHERE id = 2")},
		{name: "delete", do: run("DELETE FROM users WHERE id = 3")},
		{name: "upsert", do: run("INSERT INTO users VALUES (4, 'u4', 3, 'd'), (2, 'u2', 1, 'e') " +
			"ON CONFLICT (id) DO UPDATE SET email = excluded.email, team = excluded.team, name = excluded.name")},
		{name: "cascade", do: run("DELETE FROM teams WHERE id = 3")},
		{name: "copy", only: sqlwatch.Postgres, do: func() { copyFrom(t, d, "COPY users FROM STDIN", "3\tu3\t1\tf\n5\tu5\t2\tg\n") }},
		{name: "merge", only: sqlwatch.Postgres, do: run("MERGE INTO users USING (VALUES (3)) AS v (id) ON users.id = v.id WHEN MATCHED THEN DELETE")},
		{name: "savepoint", do: func() {
			must(t, d.begin("SAVEPOINT s", "UPDATE users SET name = 'h' WHERE id = 1", "ROLLBACK TO s", "UPDATE users SET name = 'i' WHERE id = 1").Commit())
		}},
		{name: "replace by id", only: sqlwatch.SQLite, do: run("REPLACE INTO users VALUES (2, 'u3', 2, 'j')")},
		{name: "replace by email", only: sqlwatch.SQLite, do: run("INSERT OR REPLACE INTO users VALUES (5, 'u3', 1, 'k')")},
		{name: "update or replace", only: sqlwatch.SQLite, do: run("UPDATE OR REPLACE users SET email = 'u3' WHERE id = 1")},
		{name: "bulk insert", whole: true, do: run(fmt.Sprintf(
			"WITH RECURSIVE n (i) AS (VALUES (100) UNION ALL SELECT i + 1 FROM n WHERE i < %d) INSERT INTO users SELECT i, NULL, 10, 'x' FROM n", 100+bulk))},
		{name: "bulk update", whole: true, do: run("UPDATE users SET name = name || '!'")},
		{name: "truncate", only: sqlwatch.Postgres, whole: true, do: run("TRUNCATE users")},
		{name: "delete all", only: sqlwatch.SQLite, whole: true, do: run("DELETE FROM users")},
	} {
		if change.only != 0 && change.only != d.dialect {
			continue
		}
		settle()
		change.do()
		for _, s := range fleet {
			if i%2 == 0 {
				s.sync()
			} else {
				eventually(t, change.name+" to be relayed without Sync", func() bool { return s.compare(d) == nil })
			}
			if err := s.compare(d); err != nil {
				t.Errorf("after %s: %v", change.name, err)
			}
			if !change.whole && (!s.user.hit("9") || !s.members.hit("9")) {
				t.Errorf("%s dropped another row's entries", change.name)
			}
		}
	}

	settle()
	must(t, d.begin("INSERT INTO users VALUES (1, 'u1', 1, 'never')").Rollback())
	for _, s := range fleet {
		if s.sync(); !s.user.hit("1") || !s.count.hit("") {
			t.Error("a rollback dropped an entry")
		}
	}
}

func TestEveryKindOfChange(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		bulk := 100_000
		if d.dialect == sqlwatch.SQLite {
			bulk = 2_000 // enough to fold; the driver is slow under the race detector
		}
		testEveryKindOfChange(t, d, bulk)
	})
}

func TestThroughPgBouncer(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	testEveryKindOfChange(t, d.at(d.server.PgBouncer(t, d.name, d.name)+"&default_query_exec_mode=exec"), 1_000)
}

func copyFrom(t *testing.T, d *database, statement, data string) {
	conn, err := d.Conn(t.Context())
	must(t, err)
	defer conn.Close()
	must(t, conn.Raw(func(driverConn any) error {
		_, err := driverConn.(*stdlib.Conn).Conn().PgConn().CopyFrom(t.Context(), strings.NewReader(data), statement)
		return err
	}))
}

func TestTransactionsCommitOutOfOrder(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.plainInstance()
	items := in.items()
	for round, finish := range []func(id, want string){items.await, func(id, want string) { in.sync(); items.want(id, want) }} {
		name := fmt.Sprint("round ", round)
		older := d.begin("UPDATE items SET name = '" + name + "' WHERE id = 1")
		d.exec("UPDATE items SET name = '" + name + "' WHERE id = 2")
		finish("2", name)
		d.awaitEmptyOutbox()
		items.keep("1", d.text("SELECT name FROM items WHERE id = 1"))
		must(t, older.Commit())
		finish("1", name)
	}
}

func TestATransactionReportsEachValueOnce(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.exec("CREATE TABLE events (kind integer)")
	in := d.plainInstance()
	in.Rows("events", "kind")
	must(t, in.Install(t.Context()))
	for statement, want := range map[string]string{
		"INSERT INTO events SELECT i % 3 FROM generate_series(1, 5000) AS i": "3 of 3",
		"INSERT INTO events SELECT generate_series(1, 500)":                  "500 of 500",
		"INSERT INTO events SELECT generate_series(1, 5000)":                 "500 of 501",
	} {
		d.emptyOutbox()
		d.exec(statement)
		if got := d.text("SELECT count(nullif(column_names, '')) || ' of ' || count(*) FROM " + outbox); got != want {
			t.Errorf("%s: %s outbox rows have values, want %s", statement, got, want)
		}
	}
}

func TestReplaceOnEveryKindOfUniqueKey(t *testing.T) {
	t.Parallel()
	for name, schema := range map[string]string{
		"collation":     "CREATE TABLE t (list INT, code TEXT); CREATE UNIQUE INDEX u ON t (code COLLATE NOCASE)",
		"partial":       "CREATE TABLE t (list INT, code TEXT COLLATE NOCASE); CREATE UNIQUE INDEX u ON t (code) where (list > 0) -- live",
		"expression":    "CREATE TABLE t (list INT, code TEXT); CREATE UNIQUE INDEX u ON t (lower(code))",
		"without rowid": "CREATE TABLE t (list INT, code TEXT COLLATE NOCASE PRIMARY KEY) WITHOUT ROWID",
	} {
		t.Run(name, func(t *testing.T) {
			d := newSQLite(t)
			d.exec(schema, "INSERT INTO t VALUES (1, 'a')")
			in := d.plainInstance()
			list := in.view("list", "SELECT code FROM t WHERE list = $1", in.Rows("t", "list"))
			in.start()
			list.keep("1", "a")
			d.exec("REPLACE INTO t VALUES (2, 'A')")
			in.sync()
			list.want("1", "")
		})
	}
}

func TestSyncUnderDefer(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	d.createItems()
	in := d.plainInstance()
	items := in.items()
	items.keep("1", "one")
	d.exec("UPDATE items SET name = 'new'")
	neverCommitted, _ := in.cache.Defer(context.Background())
	must(t, in.Sync(neverCommitted))
	items.want("1", "new")
}

// Such a statement keeps its rows, those of the outbox too, but does not advance sqlite_sequence.
func TestASQLiteStatementThatFailsHalfway(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	d.createItems()
	d.exec("CREATE TRIGGER no_blank BEFORE INSERT ON items WHEN NEW.name = '' BEGIN SELECT RAISE(FAIL, 'blank'); END")
	in := d.instance(cache.Config{MaxStaleness: time.Hour}, sqlwatch.Options{})
	items := in.items()
	for i, statement := range []string{
		"INSERT OR FAIL INTO items VALUES (%[1]d, 'kept'), (%[1]d, 'again')",
		"INSERT INTO items VALUES (%d, 'kept'), (0, '')",
		"DELETE FROM sqlite_sequence; INSERT INTO items VALUES (%d, 'kept'), (0, '')",
	} {
		d.awaitEmptyOutbox()
		id := fmt.Sprint(10 + i)
		items.keep(id, "")
		if _, err := d.Exec(fmt.Sprintf(statement, 10+i)); err == nil {
			t.Fatalf("%s did not fail", statement)
		}
		in.sync()
		items.want(id, "kept")
		items.keep("1", d.text("SELECT name FROM items WHERE id = 1"))
		d.awaitEmptyOutbox()
		d.exec("UPDATE items SET name = '" + id + "' WHERE id = 1")
		in.catchUp()
		items.want("1", id)
	}
	if strings.Contains(in.log.String(), deletionNoticed) {
		t.Error("the watcher saw a deletion")
	}
}
