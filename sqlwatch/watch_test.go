package sqlwatch

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch/internal/catalog"
)

// These tests are of the catalog, which only the analysis of queries sees.

const tenantSchema = `
CREATE TABLE users (id bigint PRIMARY KEY, email text UNIQUE, last_seen timestamptz, visits int, score numeric UNIQUE);
CREATE INDEX ON users (visits);
CREATE TABLE projects (id int PRIMARY KEY, tenant int, name text, state text, UNIQUE (name, state));
CREATE TABLE issues (id int PRIMARY KEY, tenant int, project int REFERENCES projects, a text, b text,
  later int REFERENCES projects DEFERRABLE);
CREATE INDEX ON issues (a, b);
CREATE TABLE events (id int, tenant int, issue int REFERENCES issues) PARTITION BY LIST (id);
CREATE TABLE other_events PARTITION OF events DEFAULT;
CREATE VIEW names AS SELECT name FROM projects;
INSERT INTO users VALUES (1, 'a', now(), 0);
INSERT INTO projects VALUES (1, 1), (2, 2);
INSERT INTO issues VALUES (1, 1, 1);`

// A site is a database and the backend of its watchers.
type site struct {
	t     *testing.T
	db    *sql.DB
	store *memory.Store
	lag   time.Duration
}

func (s site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s site) exec(statement string) {
	s.t.Helper()
	_, err := s.db.Exec(statement)
	s.must(err)
}

// A build is one instance of a service that watches every table.
type build struct {
	site
	*Watcher
	entries *cache.Entity[string, int]
	beside  *Watcher // another that runs, if any
}

func (s site) declare(opts Options) build {
	c := cachetest.New(s.t, cache.Config{
		Backend: s.store.Open(), MaxStaleness: time.Hour, ReplicaLag: s.lag, Logger: slog.New(slog.DiscardHandler),
	})
	opts.Dialect = Postgres
	w, err := New(c, s.db, opts)
	s.must(err)
	s.t.Cleanup(func() { w.Close() })
	w.WatchAll()
	entries, err := cache.Define(c, cache.Spec[string, int]{Name: "entry", TTL: time.Hour})
	s.must(err)
	return build{site: s, Watcher: w, entries: entries}
}

func (s site) start(opts Options) build {
	s.t.Helper()
	b := s.declare(opts)
	s.must(b.Install(s.t.Context()))
	s.must(b.Start(s.t.Context()))
	return b
}

func (b build) table(name string) *catalog.Table {
	return b.catalog().Tables[catalog.Name{Schema: "public", Table: name}]
}

// wantDropped caches an entry of the table for each of some tags, and checks which of them a statement drops.
func (b build) wantDropped(statement, table, want string) {
	b.t.Helper()
	loaded := func(name string, t *catalog.Table) (loaded bool) {
		tag := map[string]string{"any": t.AnyChange(), "old": t.UpdateOrDelete()}[name]
		if tag == "" {
			var err error
			tag, err = t.Key("id", name)
			b.must(err)
		}
		_, err := b.entries.GetOrLoad(b.t.Context(), table+name, func(ctx context.Context) (int, error) {
			cache.Tag(ctx, b.catalog().Tag, t.Tag(), tag)
			loaded = true
			return 1, nil
		})
		b.must(err)
		return loaded
	}
	names := []string{"1", "2", "any", "old"}
	for _, w := range []*Watcher{b.beside, b.Watcher, b.beside, b.Watcher} {
		if w == nil {
			continue
		}
		b.must(w.Sync(b.t.Context()))
		for w.Stats().Backlog > 0 { // or the next Sync would relay it again
			time.Sleep(time.Millisecond)
		}
	}
	t := b.table(table)
	for _, name := range names {
		loaded(name, t)
	}
	b.exec(statement)
	b.relay.AfterCommit(b.t.Context(), true)
	if got := strings.Join(slices.DeleteFunc(names, func(n string) bool { return !loaded(n, t) }), " "); got != want {
		b.t.Errorf("%s dropped %q, want %q", statement, got, want)
	}
}

func TestWatching(t *testing.T) {
	server := testserver.Postgres(t)
	var sites atomic.Int64
	run := func(name string, test func(*testing.T, site)) {
		t.Run(name, func(t *testing.T) {
			s := site{t: t, store: memory.NewStore()}
			for _, database := range []string{"postgres", fmt.Sprint("db", sites.Add(1))} {
				if s.db != nil {
					s.exec("CREATE DATABASE " + database)
				}
				db, err := sql.Open("pgx", server.URLFor("postgres", database))
				s.must(err)
				t.Cleanup(func() { db.Close() })
				s.db = db
			}
			s.exec(tenantSchema)
			test(t, s)
		})
	}
	run("keys", testKeys)
	run("tags", testTags)
	run("definitions", testDefinitions)
	run("definitions on a replica", testLateDefinitions)
	run("busy", testBusy)
	run("owner", testOwner)
	run("mistakes", testMistakes)
}

func testKeys(t *testing.T, s site) {
	s.start(Options{Name: "another"})
	b := s.start(Options{Owner: "tenant", Busy: []string{"users.visits"}})
	describe := func() string {
		var tables []string
		for name, table := range b.catalog().Tables {
			tables = append(tables, fmt.Sprint(name.Table, slices.Sorted(maps.Keys(table.Keys)), table.Owner))
		}
		slices.Sort(tables)
		return strings.Join(tables, " ")
	}
	want := "events[issue tenant]tenant issues[a id later project tenant]tenant projects[id name state tenant]tenant users[email id]"
	if got := describe(); got != want {
		t.Errorf("got %s, want %s", got, want)
	}

	s.exec("CREATE TABLE years (id int PRIMARY KEY)")
	s.must(b.Start(t.Context()))
	if got := describe(); got != want {
		t.Errorf("before Install: got %s, want %s", got, want)
	}
	script, err := b.Schema()
	s.must(err)
	s.exec(script)
	s.must(b.Sync(t.Context()))
	if got := describe(); got != want+" years[id]" {
		t.Errorf("after Schema: got %s", got)
	}
}

func testTags(_ *testing.T, s site) {
	b := s.start(Options{})
	b.wantDropped("INSERT INTO users (id) VALUES (2)", "users", "2 any")
	b.wantDropped("UPDATE users SET visits = 1 WHERE id = 1", "users", "1 any old")
	b.wantDropped("UPDATE users SET visits = visits", "users", "")
	b.wantDropped("DELETE FROM users WHERE id = 2", "users", "2 any old")
	b.wantDropped("UPDATE projects SET name = 'x'", "users", "")
	b.wantDropped("TRUNCATE users", "users", "1 2 any old")
}

func testDefinitions(t *testing.T, s site) {
	b := s.start(Options{})
	for _, statement := range []string{
		"CREATE OR REPLACE VIEW names AS SELECT state AS name FROM projects",
		"ALTER VIEW names SET (security_invoker = true)",
		"CREATE FUNCTION f() RETURNS int IMMUTABLE RETURN 1",
		"CREATE OR REPLACE FUNCTION f() RETURNS int IMMUTABLE RETURN 2",
		"ALTER TABLE issues DROP CONSTRAINT issues_project_fkey",
		"ALTER TABLE issues RENAME b TO c",
		"ALTER TABLE projects ENABLE ROW LEVEL SECURITY",
		"CREATE POLICY p ON projects USING (true)",
	} {
		version := b.catalog().Version
		b.wantDropped(statement, "users", "1 2 any old")
		if b.catalog().Version == version {
			t.Errorf("%s left the version", statement)
		}
	}
	for _, statement := range []string{
		"CREATE TEMP TABLE scratch (id int PRIMARY KEY); CREATE TEMP VIEW v AS TABLE scratch",
		"CREATE TABLE unrelated (id int PRIMARY KEY)",
		"CREATE INDEX ON issues (c)",
		"VACUUM ANALYZE",
	} {
		b.wantDropped(statement, "users", "")
	}

	if b.catalog().Diverts {
		t.Error("the watcher's own triggers count as diverting writes")
	}
	s.exec("CREATE RULE r AS ON DELETE TO names DO INSTEAD DELETE FROM users")
	s.must(b.Sync(t.Context()))
	if !b.catalog().Diverts {
		t.Error("a rule does not count as diverting writes")
	}
}

// A replica may go on for a while with the old view, and what was planned there must not last.
func testLateDefinitions(t *testing.T, s site) {
	s.lag = 500 * time.Millisecond
	b := s.start(Options{})
	version := b.catalog().Version
	dropped := b.core.Metrics.Meter.Invalidations[metrics.TargetTag].Load()
	began := time.Now()
	s.exec("CREATE OR REPLACE VIEW names AS SELECT state AS name FROM projects")
	s.must(b.Sync(t.Context()))
	if time.Since(began) < s.lag || b.catalog().Version < version+2 ||
		b.core.Metrics.Meter.Invalidations[metrics.TargetTag].Load() < dropped+2 { // the old tag, and then the new
		t.Error("the analyses and results were not dropped again after ReplicaLag")
	}
}

func testBusy(t *testing.T, s site) {
	busy := Options{Busy: []string{"users.last_seen", "public.users.visits"}}
	unaware := s.start(Options{})
	b := s.start(busy)
	b.beside = unaware.Watcher
	const visit = "UPDATE users SET last_seen = now(), visits = visits + 1"
	b.wantDropped(visit, "users", "")
	b.wantDropped(visit+", email = 'b'", "users", "1 any old")
	s.exec("ALTER TABLE users ADD note text")
	b.wantDropped(visit+", note = 'new'", "users", "1 any old")
	if silent := fmt.Sprint(b.table("users").Silent); silent != "[last_seen visits]" {
		t.Errorf("the silent columns are %s", silent)
	}

	unaware.relay.CatchUp(t.Context())
	if unaware.table("users") != nil {
		t.Error("a build that lists no Busy column relies on a trigger that has some")
	}
	s.must(unaware.Install(t.Context()))
	b.wantDropped(visit, "users", "1 any old")

	withRows := s.declare(busy)
	s.must(b.Install(t.Context()))
	withRows.Rows("users", "id")
	if withRows.Start(t.Context()) == nil {
		t.Error("Rows rely on a trigger that has Busy columns")
	}
	s.must(withRows.Install(t.Context()))
	b.wantDropped(visit, "users", "1 any old")
}

func testOwner(t *testing.T, s site) {
	b := s.start(Options{Owner: "tenant"})
	wantSame := func(when, want string) {
		t.Helper()
		if got := fmt.Sprint(b.table("issues").SameOwner, b.table("events").SameOwner); got != want {
			t.Errorf("%s: got %s, want %s", when, got, want)
		}
	}
	const both, onlyEvents = "[issues_project_fkey] [events_issue_fkey]", "[] [events_issue_fkey]"
	wantSame("after Install", both)
	s.exec(`INSERT INTO issues VALUES (2, 2, 2), (3, NULL, NULL); UPDATE issues SET a = 'a'; UPDATE projects SET name = id;
		INSERT INTO events VALUES (1, 1, 1); DELETE FROM issues WHERE id > 1; INSERT INTO projects VALUES (3, 3);
		DELETE FROM projects WHERE id = 3`)
	s.must(b.Sync(t.Context()))
	wantSame("after writes that keep to their owners", both)

	for _, step := range [][2]string{
		{"INSERT INTO issues VALUES (2, 1, 2)", "DELETE FROM issues WHERE id = 2"},
		{"INSERT INTO issues VALUES (2, NULL, 2)", "DELETE FROM issues WHERE id = 2"},
		{"UPDATE issues SET project = 2", "UPDATE issues SET project = 1"},
		{"UPDATE projects SET tenant = 9 WHERE id = 1", "UPDATE projects SET tenant = 1 WHERE id = 1"},
		{"WITH gone AS (DELETE FROM projects WHERE id = 1 RETURNING id) INSERT INTO projects SELECT id, 9 FROM gone",
			"UPDATE projects SET tenant = 1 WHERE id = 1"},
		{"INSERT INTO issues SELECT i, 1, 1 + i / 999 FROM generate_series(2, 999) AS i", "DELETE FROM issues WHERE id > 1"},
	} {
		tag := b.catalog().Tag
		s.exec(step[0])
		b.relay.CatchUp(t.Context())
		if wantSame(step[0], onlyEvents); b.catalog().Tag == tag {
			t.Errorf("%s left the results that relied on the owners", step[0])
		}
		s.must(b.Install(t.Context()))
		s.must(b.Sync(t.Context()))
		wantSame("after Install, while rows cross", onlyEvents)
		s.exec(step[1])
		s.must(b.Install(t.Context()))
		s.must(b.Sync(t.Context()))
		wantSame("after Install, when none does", both)
	}

	s.exec("ALTER TABLE events ALTER tenant TYPE int USING tenant + 1")
	s.must(b.Sync(t.Context()))
	wantSame("after a rewrite", "[issues_project_fkey] []")
	s.exec("ALTER TABLE projects RENAME TO renamed; INSERT INTO issues VALUES (2, 1, 1)")
}

func testMistakes(t *testing.T, s site) {
	for want, declare := range map[string]func() build{
		`"users.nope": column "nope" does not exist`: func() build { return s.declare(Options{Busy: []string{"users.nope"}}) },
		`"nope.id": no such table`:                   func() build { return s.declare(Options{Busy: []string{"nope.id"}}) },
		`Owner: no watched table has a column "org"`: func() build { return s.declare(Options{Owner: "org"}) },
		`Watch("nope"): table "nope" does not exist`: func() build { b := s.declare(Options{}); b.Watch("nope"); return b },
		`Watch("names"): "names", or a partition`:    func() build { b := s.declare(Options{}); b.Watch("names"); return b },
		`Watch("a.b.c"): a table is named`:           func() build { b := s.declare(Options{}); b.Watch("a.b.c"); return b },
	} {
		b := declare()
		_, errSchema := b.Schema()
		for _, err := range []error{errSchema, b.Install(t.Context()), b.Start(t.Context())} {
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v, want an error with %s", err, want)
			}
		}
	}
}
