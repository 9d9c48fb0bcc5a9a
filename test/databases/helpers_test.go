package databases

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/lamina/lamina/backend"
	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	inside "github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

// patience bounds every wait. It is long because a loaded machine must not fail a test.
const patience = 60 * time.Second

const outbox = "lamina_app_outbox"

func TestMain(m *testing.M) {
	if spec := os.Getenv(childEnv); spec != "" {
		runChild(spec)
	}
	status := m.Run()
	shared.program.Close()
	os.Exit(status)
}

// shared is the PostgreSQL server of the tests that do not stop theirs. Each has a database of its own.
var shared struct {
	program testserver.Program
	mu      sync.Mutex
	server  *testserver.PostgresServer
}

// outliving lets a test start a server that lasts until the last test has ended.
type outliving struct{ testing.TB }

func (outliving) Cleanup(f func()) { shared.program.Cleanup(f) }

func sharedPostgres(t testing.TB) *testserver.PostgresServer {
	shared.mu.Lock()
	defer shared.mu.Unlock()
	if shared.server == nil {
		shared.server = testserver.Postgres(outliving{t})
	}
	return shared.server
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got the error %v; want one with %q", err, word)
		}
	}
}

// eventually polls until ok. A relay offers no event for what it has done.
func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for start := time.Now(); !ok(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > patience {
			t.Fatalf("waited %v for %s", patience, what)
		}
	}
}

// A database is one test's database, with connections that no watcher uses.
type database struct {
	*sql.DB
	t       testing.TB
	dialect sqlwatch.Dialect
	driver  string
	url     string

	server *testserver.PostgresServer
	name   string // of the database, and of the role that owns it

	store *memory.Store // the backend of the instances that are given none
}

var databases atomic.Int64

// newPostgres makes a database, whose owner has no other privilege.
func newPostgres(t testing.TB, server *testserver.PostgresServer) *database {
	name := fmt.Sprint("db", databases.Add(1))
	d := &database{t: t, dialect: sqlwatch.Postgres, driver: "pgx", url: server.URLFor(name, name), server: server, name: name}
	d.store = memory.NewStore()
	admin := d.at(server.URL())
	admin.exec("CREATE ROLE "+name+" LOGIN", "CREATE DATABASE "+name+" OWNER "+name)
	must(t, admin.Close())
	return d.at(d.url)
}

func newSQLite(t testing.TB) *database {
	d := &database{t: t, dialect: sqlwatch.SQLite, driver: "sqlite", store: memory.NewStore()}
	return d.at("file:" + filepath.Join(t.TempDir(), "test.db") +
		"?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)&_pragma=foreign_keys(ON)&_txlock=immediate")
}

// eachDialect runs a test on PostgreSQL and on SQLite.
func eachDialect(t *testing.T, test func(*testing.T, *database)) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) { t.Parallel(); test(t, newPostgres(t, sharedPostgres(t))) })
	t.Run("sqlite", func(t *testing.T) { t.Parallel(); test(t, newSQLite(t)) })
}

// at returns the database as it is seen through new connections to url.
func (d *database) at(url string) *database {
	other := *d
	var err error
	other.url = url
	other.DB, err = sql.Open(d.driver, url)
	must(d.t, err)
	d.t.Cleanup(func() { other.Close() })
	return &other
}

func (d *database) asSuperuser() *database { return d.at(d.server.URLFor("postgres", d.name)) }

// newRole makes a role that no other test has, and returns its name.
func (d *database) newRole(suffix, attributes string) string {
	role := d.name + "_" + suffix
	d.asSuperuser().exec("CREATE ROLE " + role + " " + attributes)
	return role
}

func (d *database) as(role string) *database { return d.at(d.server.URLFor(role, d.name)) }

func (d *database) exec(statements ...string) {
	d.t.Helper()
	for _, statement := range statements {
		if _, err := d.Exec(statement); err != nil {
			d.t.Fatalf("%s: %v", statement, err)
		}
	}
}

// begin runs statements in a transaction, and leaves it open.
func (d *database) begin(statements ...string) *sql.Tx {
	d.t.Helper()
	tx, err := d.BeginTx(d.t.Context(), nil)
	must(d.t, err)
	for _, statement := range statements {
		_, err := tx.Exec(statement)
		must(d.t, err)
	}
	return tx
}

// text returns a query's one column, with a space between rows.
func (d *database) text(query string, args ...any) string {
	d.t.Helper()
	text, err := queryText(d.t.Context(), d.DB, query, args...)
	if !errors.Is(err, cache.ErrNotFound) {
		must(d.t, err)
	}
	return text
}

// emptyOutbox is for a test that counts the rows of a write, while no watcher runs.
func (d *database) emptyOutbox() {
	d.t.Helper()
	d.exec(map[sqlwatch.Dialect]string{sqlwatch.Postgres: "TRUNCATE ", sqlwatch.SQLite: "DELETE FROM "}[d.dialect] + outbox)
}

func (d *database) awaitEmptyOutbox() {
	d.t.Helper()
	eventually(d.t, "the outbox to be empty", func() bool { return d.text("SELECT count(*) FROM "+outbox) == "0" })
}

func queryText(ctx context.Context, db *sql.DB, query string, args ...any) (string, error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return "", err
	}
	defer rows.Close()
	var texts []string
	for rows.Next() {
		var text string
		if err := rows.Scan(&text); err != nil {
			return "", err
		}
		texts = append(texts, text)
	}
	if rows.Err() == nil && texts == nil {
		return "", cache.ErrNotFound
	}
	return strings.Join(texts, " "), rows.Err()
}

// An instance is one process of a service: a cache, a watcher and a pool of connections.
type instance struct {
	*sqlwatch.Watcher
	t     testing.TB
	cache *cache.Cache
	db    *sql.DB // that loaders read
	log   *testserver.Log
}

// noBackend asks for an instance whose cache has none.
var noBackend backend.Backend = new(struct{ backend.Backend })

// instance returns one that has not started. With no backend in cfg, it has the database's.
func (d *database) instance(cfg cache.Config, opts sqlwatch.Options) *instance {
	d.t.Helper()
	in := &instance{t: d.t, db: d.at(d.url).DB, log: new(testserver.Log)}
	switch cfg.Backend {
	case nil:
		cfg.Backend = d.store.Open()
	case noBackend:
		cfg.Backend = nil
	}
	if cfg.BackendTimeout == 0 {
		cfg.BackendTimeout = patience
	}
	// A pause then costs no hit, and a test that waits for a change cannot pass because the watcher has gone blind.
	if _, isTest := d.t.(*testing.T); isTest && cfg.MaxStaleness == 0 {
		cfg.MaxStaleness = 2 * patience
	}
	cfg.Service, cfg.Logger, opts.Dialect = "app", slog.New(slog.NewTextHandler(in.log, nil)), d.dialect
	var err error
	in.cache, err = cache.New(cfg)
	must(d.t, err)
	d.t.Cleanup(func() { in.cache.Close() })
	in.Watcher, err = sqlwatch.New(in.cache, in.db, opts)
	must(d.t, err)
	d.t.Cleanup(func() {
		must(d.t, in.Close())
		if d.t.Failed() {
			d.t.Log("an instance logged:\n", in.log)
		}
	})
	if len(opts.Replicas) > 0 {
		in.db = opts.Replicas[0]
	}
	return in
}

func (d *database) plainInstance() *instance { return d.instance(cache.Config{}, sqlwatch.Options{}) }

func openRedis(t testing.TB, url string) backend.Backend {
	b, err := redis.Open(url, nil)
	must(t, err)
	return b
}

func (in *instance) start() {
	in.t.Helper()
	must(in.t, in.Install(in.t.Context()))
	must(in.t, in.Start(in.t.Context()))
}

func (in *instance) sync() {
	in.t.Helper()
	ctx, cancel := context.WithTimeout(in.t.Context(), patience)
	defer cancel()
	must(in.t, in.Sync(ctx))
}

// catchUp is what follows a write through the watcher's handle, or an HTTP request that may have written.
func (in *instance) catchUp() { inside.Of(in.cache).CatchUpWatchers(in.t.Context()) }

func (in *instance) awaitLog(text string) {
	in.t.Helper()
	eventually(in.t, "the log to say "+text, func() bool { return strings.Contains(in.log.String(), text) })
}

// A view caches the result of a query, whose parameter is the id.
type view struct {
	*cache.Entity[string, string]
	t     testing.TB
	name  string
	loads atomic.Int64
}

// view defines an entity that rests on rows. If the query has no parameter, so do its tags.
func (in *instance) view(name, query string, rows *sqlwatch.Rows) *view {
	in.t.Helper()
	args := func(id string) []any {
		if strings.Contains(query, "$1") {
			return []any{id}
		}
		return nil
	}
	v := &view{t: in.t, name: name}
	var err error
	v.Entity, err = cache.Define(in.cache, cache.Spec[string, string]{
		Name: name, TTL: time.Hour, NotFoundTTL: time.Hour,
		Tags: func(_ context.Context, id string) []string { return rows.Tags(args(id)...) },
		Load: func(ctx context.Context, id string) (string, error) {
			v.loads.Add(1)
			return queryText(ctx, in.db, query, args(id)...)
		},
	})
	must(in.t, err)
	return v
}

// get returns "" for an absence.
func (v *view) get(id string) string {
	v.t.Helper()
	text, err := v.Get(v.t.Context(), id)
	if !errors.Is(err, cache.ErrNotFound) {
		must(v.t, err)
	}
	return text
}

func (v *view) want(id, want string) {
	v.t.Helper()
	if got := v.get(id); got != want {
		v.t.Errorf("%s %s is %q, want %q", v.name, id, got, want)
	}
}

func (v *view) await(id, want string) {
	v.t.Helper()
	eventually(v.t, fmt.Sprintf("%s %s to be %q", v.name, id, want), func() bool { return v.get(id) == want })
}

// hit reads an entry, and reports whether that needed no load.
func (v *view) hit(id string) bool {
	v.t.Helper()
	before := v.loads.Load()
	v.get(id)
	return v.loads.Load() == before
}

// keep reads an entry until it is cached, so that a test of its invalidation proves something.
func (v *view) keep(id, want string) {
	v.t.Helper()
	eventually(v.t, v.name+" to be cached", func() bool { return v.hit(id) })
	v.want(id, want)
}

// items is the smallest service: a table of that name, and its names by id.
func (d *database) createItems() {
	d.t.Helper()
	d.exec("CREATE TABLE items (id integer PRIMARY KEY, name text)", "INSERT INTO items VALUES (1, 'one'), (2, 'two')")
}

func (in *instance) items() *view {
	in.t.Helper()
	v := in.view("item", "SELECT name FROM items WHERE id = $1", in.Rows("items", "id"))
	in.start()
	return v
}
