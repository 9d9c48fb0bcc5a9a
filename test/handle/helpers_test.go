package handle_test

import (
	"context"
	"database/sql"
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
	_ "github.com/lib/pq"
	_ "github.com/mattn/go-sqlite3"
	_ "modernc.org/sqlite"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

const patience = time.Minute

// The tests share one PostgreSQL server, and each has a database in it.
var (
	program   testserver.Program
	postgres  *testserver.PostgresServer
	startOnce sync.Mutex
	databases atomic.Int64
)

func TestMain(m *testing.M) {
	code := m.Run()
	program.Close()
	os.Exit(code)
}

// lasting lets a server outlive the test that starts it.
type lasting struct{ testing.TB }

func (lasting) Cleanup(f func()) { program.Cleanup(f) }

func sharedPostgres(t testing.TB) *testserver.PostgresServer {
	startOnce.Lock()
	defer startOnce.Unlock()
	if postgres == nil {
		postgres = testserver.Postgres(lasting{t})
	}
	return postgres
}

const schema = `
	CREATE TABLE users (id bigint PRIMARY KEY, name text NOT NULL, email text UNIQUE, seen bigint NOT NULL DEFAULT 0);
	CREATE TABLE notes (id bigint PRIMARY KEY, user_id bigint NOT NULL REFERENCES users, title text NOT NULL);
	INSERT INTO users (id, name) VALUES (1, 'Ada'), (2, 'Bo');
	INSERT INTO notes VALUES (10, 1, 'first'), (20, 2, 'second')`

const nameOf = `SELECT name FROM users WHERE id = $1`

// A site is one database, and the backend of its instances.
type site struct {
	t                      testing.TB
	driver, name, location string
	outside                *sql.DB // no watcher knows of it
	store                  *memory.Store
}

func newSite(t testing.TB, driver string, more ...string) *site {
	s := &site{t: t, driver: driver, store: memory.NewStore()}
	switch driver {
	case "sqlite":
		s.location = filepath.Join(t.TempDir(), "db") + "?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)"
	case "sqlite3":
		s.location = filepath.Join(t.TempDir(), "db") + "?_busy_timeout=60000&_journal_mode=WAL"
	default:
		s.name = fmt.Sprint("site", databases.Add(1))
		admin := must(sql.Open("pgx", sharedPostgres(t).URL()))
		defer admin.Close()
		must(admin.Exec("CREATE DATABASE " + s.name))
		s.location = sharedPostgres(t).URLFor("postgres", s.name)
	}
	s.outside = must(sql.Open(driver, s.location))
	t.Cleanup(func() { s.outside.Close() })
	if err := s.outside.Ping(); err != nil && strings.Contains(err.Error(), "cgo") {
		t.Skip("mattn's driver needs cgo")
	}
	for _, statements := range append([]string{schema}, more...) {
		must(s.outside.Exec(statements))
	}
	return s
}

func (s *site) isPostgres() bool { return s.name != "" }

func (s *site) awaitEmptyOutbox() {
	s.t.Helper()
	eventually(s.t, "an empty outbox", func() bool {
		return must(text(s.t.Context(), s.outside, `SELECT count(*) FROM lamina_notes_outbox`)) == "0"
	})
}

func onEachDriver(t *testing.T, test func(*testing.T, *site)) {
	onDrivers(t, test, "pgx", "postgres", "sqlite", "sqlite3")
}

func onDrivers(t *testing.T, test func(*testing.T, *site), drivers ...string) {
	for _, driver := range drivers {
		t.Run(driver, func(t *testing.T) { test(t, newSite(t, driver)) })
	}
}

// An instance is one process of the service.
type instance struct {
	*site
	cache   *cache.Cache
	watcher *sqlwatch.Watcher
	db      *sql.DB
	log     *testserver.Log
	defined int
}

// A setup is what an instance is made from.
type setup struct {
	cache.Config
	sqlwatch.Options
}

// open makes an instance whose watcher has not started.
func (s *site) open(tweaks ...func(*setup)) *instance {
	in := &instance{site: s, log: new(testserver.Log)}
	how := setup{Config: cache.Config{
		Service: "notes", Backend: s.store.Open(), BackendTimeout: patience, MaxStaleness: patience,
		Logger: slog.New(slog.NewTextHandler(in.log, nil)),
	}}
	for _, tweak := range tweaks {
		tweak(&how)
	}
	in.cache = must(cache.New(how.Config))
	s.t.Cleanup(func() { in.cache.Close() })
	in.watcher = must(sqlwatch.Open(in.cache, s.driver, s.location, how.Options))
	s.t.Cleanup(func() { in.watcher.Close() })
	in.db = in.watcher.DB()
	return in
}

func (s *site) start(tweaks ...func(*setup)) *instance {
	in := s.open(tweaks...)
	in.watcher.WatchAll()
	check(in.watcher.Install(s.t.Context()))
	check(in.watcher.Start(s.t.Context()))
	return in
}

// change writes as another program would, and waits until the instance has heard.
func (in *instance) change(statement string) {
	must(in.outside.Exec(statement))
	check(in.watcher.Sync(in.t.Context()))
}

// A probe is a cached entry.
type probe struct {
	*instance
	entity *cache.Entity[int, string]
	loads  atomic.Int64
}

func (in *instance) probe(load func(context.Context) (string, error)) *probe {
	p := &probe{instance: in}
	in.defined++
	p.entity = must(cache.Define(in.cache, cache.Spec[int, string]{
		Name: fmt.Sprint("probe", in.defined), TTL: time.Hour,
		Load: func(ctx context.Context, _ int) (string, error) {
			p.loads.Add(1)
			return load(ctx)
		},
	}))
	return p
}

// query returns an entry that holds the one value of a query.
func (in *instance) query(query string, args ...any) *probe {
	return in.probe(func(ctx context.Context) (string, error) { return text(ctx, in.db, query, args...) })
}

type querier interface {
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

func text(ctx context.Context, q querier, query string, args ...any) (value string, err error) {
	err = q.QueryRowContext(ctx, query, args...).Scan(&value)
	return value, err
}

// want reads the entry, and reports whether that ran its loader.
func (p *probe) want(value string) (loaded bool) {
	p.t.Helper()
	before := p.loads.Load()
	if got, err := p.entity.Get(p.t.Context(), 1); got != value || err != nil {
		p.t.Fatalf("got %q, %v; want %q\n%s", got, err, value, p.log)
	}
	return p.loads.Load() > before
}

func (p *probe) wantHit(value string) {
	p.t.Helper()
	if p.want(value) {
		p.t.Fatalf("%q was loaded; want a hit\n%s", value, p.log)
	}
}

func (p *probe) wantStored(value string) {
	p.t.Helper()
	p.want(value)
	p.wantHit(value)
}

func (p *probe) wantNotStored(value, reason string) {
	p.t.Helper()
	p.want(value)
	if !p.want(value) {
		p.t.Fatalf("%q was stored", value)
	}
	if !strings.Contains(p.log.String(), reason) {
		p.t.Fatalf("the log does not say %q:\n%s", reason, p.log)
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func wantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func wantMention(t testing.TB, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v; want an error that says %q", err, words)
	}
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}
