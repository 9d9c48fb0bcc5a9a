package handle_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"go/build"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/sqlcache"
	"github.com/lamina/lamina/sqlwatch"
	"github.com/lamina/lamina/statuspage"
)

// A cachedDB is a handle of package sqlcache.
type cachedDB struct {
	*sql.DB
	in   *instance
	name string
}

func (in *instance) cached(opts sqlcache.Options) cachedDB {
	opts.Name = cmp.Or(opts.Name, "sql")
	db := must(sqlcache.Open(in.cache, in.watcher, opts))
	in.t.Cleanup(func() { db.Close() })
	return cachedDB{db, in, opts.Name}
}

func (db cachedDB) stats() cache.EntityStats { return db.in.cache.Stats().Entities[db.name] }

// hits returns how many of the queries of f the cache answered.
func (db cachedDB) hits(f func()) int {
	before := db.stats().Reads
	f()
	after := db.stats().Reads
	return int(after.L1 + after.L2 - before.L1 - before.L2)
}

// wantTwice runs a query twice, and checks whether the second was a hit.
func (db cachedDB) wantTwice(hit bool, want, query string, args ...any) {
	t := db.in.t
	t.Helper()
	read := func() {
		t.Helper()
		if got, err := text(t.Context(), db, query, args...); err != nil || want != "" && got != want {
			t.Fatalf("%s: got %q, %v; want %q", query, got, err, want)
		}
	}
	read()
	if got := db.hits(read) == 1; got != hit {
		t.Errorf("%s: hit is %v\n%s", query, got, db.in.log)
	}
}

func (in *instance) statusPage() string {
	w := httptest.NewRecorder()
	must(statuspage.New(in.cache, statuspage.Options{})).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	return w.Body.String()
}

func TestAHitCannotBeToldFromTheDatabasesAnswer(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		cached := []string{"plain types", "a pointer", "a valuer", "a slice", "an array", "options"}
		// From Go 1.27, pgx scans arrays and JSON by itself, so results that have them are left to it.
		if s.driver != "pgx" || !slices.Contains(build.Default.ReleaseTags, "go1.27") {
			cached = append(cached, "types", "no rows", "prepared")
		}
		a, b := s.withKinds().start(), s.start()
		s.awaitEmptyOutbox()
		check(a.watcher.Sync(t.Context())) // so neither has a row of Start's in hand
		check(b.watcher.Sync(t.Context()))
		first, second := a.cached(sqlcache.Options{}), b.cached(sqlcache.Options{})
		second.wantTwice(true, "Ada", nameOf, 1)
		_, _ = text(t.Context(), first, nameOf) // a call that lacks its argument says nothing of the next
		first.wantTwice(true, "Ada", nameOf, int16(1))
		for name, script := range s.scripts() {
			want := script(t.Context(), s.outside)
			hits := 0
			for _, db := range []cachedDB{first, first, second} { // a fill, and a hit in each tier
				hits += db.hits(func() { wantEqual(t, name, script(t.Context(), db.DB), want) })
			}
			if slices.Contains(cached, name) {
				wantEqual(t, "hits of "+name, hits, 2)
			} else if strings.Contains(want, "rror") && !strings.HasSuffix(want, "<nil>") {
				wantEqual(t, "hits of "+name, hits, 0)
			}
		}
	})
}

func TestCachedResultsShowTheHandlesOwnWrites(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		if s.isPostgres() {
			must(s.outside.Exec(renaming))
		}
		db := s.start().cached(sqlcache.Options{})
		for way, write := range waysToWrite(s, db.DB) {
			for i := range 2 {
				name := fmt.Sprint(way, i)
				write(name)
				db.wantTwice(true, name, nameOf, 1)
			}
		}
		db.in.change(`UPDATE users SET name = 'Eve' WHERE id = 1`)
		db.wantTwice(true, "Eve", nameOf, 1)
	})
}

func TestArgumentsThatDifferHaveTheirOwnResults(t *testing.T) {
	s := newSite(t, "sqlite")
	db := s.start().cached(sqlcache.Options{})
	at := time.Unix(1e9, 0).UTC()
	for _, args := range [][]any{
		{1, 2}, {"1", 2}, {1.0, 2}, {[]byte("1"), 2}, {nil, 2}, {"", 2}, {"a", "bc"}, {"ab", "c"}, {true, 2}, {false, 2},
		{at, 2}, {at.In(time.FixedZone("", 3600)), 2}, {at.Add(1), 2}, {sql.NullString{}, 3}, {new("x"), 2}, {new("y"), 2},
	} {
		const query = `SELECT quote(?) || quote(?)`
		db.wantTwice(true, must(text(t.Context(), s.outside, query, args...)), query, args...)
	}
}

func TestWhatIsNotSafeGoesToTheDatabase(t *testing.T) {
	in := newSite(t, "pgx", `CREATE SEQUENCE numbers`).start()
	db, ctx := in.cached(sqlcache.Options{}), t.Context()
	for _, query := range []string{
		`SELECT name FROM users WHERE id = 1 FOR UPDATE`, `SELECT now()`, `SELECT current_date`, `SELECT 'now'::timestamp`,
		`SELECT random()`, `SELECT nextval('numbers')`, `SELECT current_user`, `SELECT current_setting('work_mem')`,
		`SELECT pg_try_advisory_xact_lock(1)`, `SELECT pg_backend_pid()`, `SELECT count(*) FROM pg_stat_activity`,
	} {
		db.wantTwice(false, "", query)
	}
	db.wantTwice(false, "", `SELECT $1::text::timestamptz`, "now")
	db.wantTwice(true, "", `SELECT $1::text::timestamptz`, "2020-02-29")
	if page := in.statusPage(); !strings.Contains(page, "reads the clock") {
		t.Error("the status page does not give the reason")
	}

	db.wantTwice(true, "Ada", nameOf, 1)
	wantEqual(t, "hits", db.hits(func() {
		must(text(cache.Bypass(ctx), db, nameOf, 1))
		wantEqual(t, "in a transaction", must(inTx(ctx, db.DB, nil, []string{`UPDATE users SET name = 'Eve'`}, nameOf, 1)), "Eve")
		check(in.cache.SetMode("sql", cache.ModeOff))
		must(text(ctx, db, nameOf, 1))
		check(in.cache.SetMode("sql", cache.ModeShadow))
	}), 0)
	loads := db.stats().Loads
	must(text(ctx, db, nameOf, 1))
	wantEqual(t, "loads in shadow mode", db.stats().Loads, loads+1)
}

func TestAPoolOfOneKeepsItsSessionState(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		db := s.start().cached(sqlcache.Options{})
		db.SetMaxOpenConns(1)
		for _, statements := range [][]string{
			{"BEGIN", `UPDATE users SET name = 'Other'`, "ROLLBACK"},
			{"BEGIN; SELECT 1", `UPDATE users SET name = 'Other'`, "ROLLBACK"},
			{"SELECT 1", `CREATE TEMP TABLE users AS SELECT 1 AS id, 'Other' AS name`, "DROP TABLE users"},
		} {
			if s.driver == "pgx" && strings.HasPrefix(statements[0], "BEGIN") {
				continue // pgx drops a connection that is put back in a transaction
			}
			db.wantTwice(true, "Ada", nameOf, 1)
			must(db.Exec(statements[0]))
			must(db.Exec(statements[1]))
			db.wantTwice(false, "Other", nameOf, 1)
			must(db.Exec(statements[2]))
		}
		db.wantTwice(true, "Ada", nameOf, 1)
	})
}

func TestResultsAreKeptApartByTheSettingsThatChangeThem(t *testing.T) {
	s := newSite(t, "pgx")
	const query = `SELECT to_char(to_timestamp(id - 1), 'HH24') FROM users WHERE id = $1`
	for zone, want := range map[string]string{"UTC": "00", "Asia/Tokyo": "09"} {
		in := s.start()
		in.cached(sqlcache.Options{DB: in.track(s.location + "&timezone=" + zone)}).wantTwice(true, want, query, 1)
	}
}

func TestAHitNeedsNoConnection(t *testing.T) {
	s := newSite(t, "pgx")
	in, queries := s.start(), new(counter)
	config := must(pgx.ParseConfig(s.location))
	config.Tracer = queries
	real := sql.OpenDB(in.watcher.Track(stdlib.GetConnector(*config, stdlib.OptionResetSession(
		func(context.Context, *pgx.Conn) error {
			queries.Add(1) // where pgx may ping
			return nil
		}))))
	defer real.Close()
	db := in.cached(sqlcache.Options{DB: real})
	db.SetMaxOpenConns(2)
	prepared := must(db.Prepare(nameOf))
	defer prepared.Close()
	db.wantTwice(true, "Ada", nameOf, 1)

	for range 2 {
		tx := must(db.Begin())
		defer func() { _ = tx.Rollback() }()
	}
	before := queries.Load()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	wantEqual(t, "a hit", must(text(ctx, db, nameOf, 1)), "Ada")
	check(prepared.QueryRowContext(ctx, 1).Scan(new(string)))
	wantEqual(t, "uses of a connection", queries.Load(), before)

	ctx, cancel = context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	_, err := text(ctx, db, nameOf, 2)
	wantMention(t, err, "deadline exceeded") // a miss still keeps to the limit
}

func TestPoolSettingsReachTheRealConnections(t *testing.T) {
	s := newSite(t, "pgx")
	for name, c := range map[string]struct {
		set    func(*sql.DB)
		closed func(sql.DBStats) int64
	}{
		"lifetime": {
			func(db *sql.DB) { db.SetConnMaxLifetime(time.Nanosecond) },
			func(s sql.DBStats) int64 { return s.MaxLifetimeClosed },
		},
		"idle time": {
			func(db *sql.DB) { db.SetConnMaxIdleTime(time.Nanosecond) },
			func(s sql.DBStats) int64 { return s.MaxIdleTimeClosed },
		},
		"idle": {func(db *sql.DB) { db.SetMaxIdleConns(0) }, func(s sql.DBStats) int64 { return s.MaxIdleClosed }},
	} {
		in := s.start()
		db := in.cached(sqlcache.Options{})
		c.set(db.DB)
		check(db.Ping())
		eventually(t, "a connection to be closed for its "+name, func() bool { return c.closed(in.db.Stats()) > 0 })
	}

	db := s.start().cached(sqlcache.Options{})
	db.SetMaxOpenConns(1)
	tx := must(db.Begin())
	var waiter sync.WaitGroup
	waiter.Go(func() { check(db.Ping()) })
	eventually(t, "a wait", func() bool { return db.in.db.Stats().WaitCount == 1 })
	check(tx.Rollback())
	waiter.Wait()
}

func TestPoolSettingsMayChangeLater(t *testing.T) {
	in := newSite(t, "sqlite").start()
	db := in.cached(sqlcache.Options{})
	db.SetMaxOpenConns(1)
	db.SetMaxIdleConns(0)
	check(db.Ping())
	for _, limit := range []int{0, 10} {
		db.SetMaxOpenConns(limit)
		check(db.Ping())
		wantEqual(t, "the limit", in.db.Stats().MaxOpenConnections, limit)
		wantEqual(t, "idle connections", in.db.Stats().Idle, 0)
	}
}

func TestMigrationsBeforeStartAreNotCounted(t *testing.T) {
	in := newSite(t, "sqlite").open()
	db := in.cached(sqlcache.Options{})
	db.wantTwice(false, "2", `SELECT count(*) FROM notes AS migrating`)
	wantEqual(t, "reads", db.stats().Reads, cache.EntityStats{}.Reads)
	in.watcher.WatchAll()
	check(in.watcher.Install(t.Context()))
	check(in.watcher.Start(t.Context()))
	db.wantTwice(true, "Ada", nameOf, 1)
	if strings.Contains(in.statusPage(), "migrating") {
		t.Error("the status page shows a statement from before Start")
	}
}

func TestATextThatSaysNowIsNotStoredAsATime(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		must(s.outside.Exec(`UPDATE users SET name = 'now'`))
		db := s.start().cached(sqlcache.Options{})
		db.wantTwice(false, "", `SELECT date(name) FROM users WHERE id = 1`)
		db.wantTwice(true, "", `SELECT date('2020-02-29') FROM users WHERE id = 1`)
		if !s.isPostgres() {
			db.wantTwice(false, "", `SELECT strftime('%Y', name) FROM users WHERE id = 1`)
			db.wantTwice(true, "2020", `SELECT strftime('%Y', ?1, '+1 day')`, "2020-02-29")
		}
	})
}

func TestSeveralResultSetsAreTheDatabases(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		db := s.start().cached(sqlcache.Options{})
		for _, query := range []string{
			`SELECT id FROM users ORDER BY 1; SELECT title, id FROM notes ORDER BY 1`,
			`SELECT 1 WHERE false; SELECT name FROM users WHERE id = 1; SELECT 1 WHERE false`,
			`SELECT 1; SELECT * FROM missing`,
			`SELECT name FROM users WHERE id = 1;`,
		} {
			want := transcript(s.outside.Query(query))
			for range 3 {
				wantEqual(t, query, transcript(db.Query(query)), want)
			}
		}
	})
}

func TestALargeResultIsStreamed(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		db := s.start().cached(sqlcache.Options{MaxResultBytes: 1000})
		const numbers = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1) SELECT i, 'row ' || i FROM n`
		want := transcript(s.outside.Query(numbers, 2000))
		wantEqual(t, "hits", db.hits(func() {
			for range 2 {
				wantEqual(t, "rows", transcript(db.Query(numbers, 2000)), want)
			}
		}), 0)
		wantEqual(t, "results that were too large", db.stats().NotStored.TooLarge, 2)

		// The first row of one that would not fit in memory comes at once.
		ctx, cancel := context.WithCancel(t.Context())
		rows := must(db.QueryContext(ctx, numbers, 2_000_000_000))
		wantEqual(t, "a first row", rows.Next(), true)
		cancel()
		rows.Close()
	})
}

func TestALoaderInheritsWhatACachedResultDependsOn(t *testing.T) {
	in := newSite(t, "pgx").start()
	db := in.cached(sqlcache.Options{})
	db.wantTwice(true, "Ada", nameOf, 1)
	probes := []*probe{
		in.nameFrom(db.DB),
		in.probe(func(context.Context) (string, error) { return text(context.Background(), db, nameOf, 1) }),
		in.probe(func(ctx context.Context) (string, error) { return text(ctx, db, nameOf+` AND now() IS NOT NULL`, 1) }),
	}
	for _, name := range []string{"Ada", "Eve"} {
		for _, p := range probes {
			p.wantStored(name)
		}
		must(db.Exec(rename, "Eve"))
	}
}

func TestAResultThatWasTooLargeLeavesNoLoaderStale(t *testing.T) {
	in := newSite(t, "sqlite").start()
	db := in.cached(sqlcache.Options{MaxResultBytes: 1000})
	p, long := in.nameFrom(db.DB), strings.Repeat("a", 2000)
	must(db.Exec(rename, long))
	for range 20 { // after which the cache no longer expects to store it
		p.want(long)
	}
	for _, name := range []string{"Eve", "Zoe", long, "Al"} {
		must(db.Exec(rename, name))
		p.want(name)
	}
}

func TestOneInstanceRunsAQueryForAll(t *testing.T) {
	s, server := newSite(t, "pgx"), testserver.Redis(t)
	dbs := []cachedDB{s.start(s.onRedis(server)).cached(sqlcache.Options{}), s.start(s.onRedis(server)).cached(sqlcache.Options{})}
	const query = `SELECT count(*) FROM users WHERE name = $1`
	for _, db := range dbs {
		db.wantTwice(true, "0", query, db.in.t.Name()+fmt.Sprintf("%p", db.DB))
	}
	blocker := must(s.outside.Begin())
	must(blocker.Exec(`LOCK users`))
	var readers sync.WaitGroup
	for i := range 8 {
		readers.Go(func() { wantEqual(t, "the count", must(text(t.Context(), dbs[i%2], query, "a secret")), "0") })
	}
	eventually(t, "the query", func() bool {
		return must(text(t.Context(), s.outside, `SELECT count(*) FROM pg_locks WHERE NOT granted`)) != "0"
	})
	check(blocker.Rollback())
	readers.Wait()
	wantEqual(t, "loads", dbs[0].stats().Loads+dbs[1].stats().Loads, 3)
	if keys := strings.Join(server.Do("KEYS", "*").Strings(), " "); strings.Contains(keys, "secret") {
		t.Errorf("an argument is in a key: %s", keys)
	}
}

func TestHitsAreVerified(t *testing.T) {
	db := newSite(t, "pgx").start(func(s *setup) { s.Verify = 1 }).cached(sqlcache.Options{})
	eventually(t, "a check", func() bool {
		must(text(t.Context(), db, nameOf, 1))
		return db.stats().Verified.Same > 0
	})
}

func TestAStatementThatDoesNotPayGoesToTheDatabase(t *testing.T) {
	in := newSite(t, "pgx").start()
	db, ctx := in.cached(sqlcache.Options{}), t.Context()
	const reads = 400
	fills := func(read func(i int)) uint64 {
		before := db.stats().Loads
		for i := range reads {
			read(i)
		}
		return db.stats().Loads - before
	}
	const count = `SELECT count(*) FROM notes WHERE id = $1`
	if n := fills(func(i int) { must(text(ctx, db, count, i)) }); n > reads*3/4 {
		t.Errorf("%d of %d reads that never repeat were stored", n, reads)
	}
	must(text(ctx, db, count, -1))
	db.wantTwice(true, "0", count, -1)

	if n := fills(func(i int) {
		must(db.Exec(rename, fmt.Sprint(i)))
		wantEqual(t, "the name", must(text(ctx, db, nameOf, 1)), fmt.Sprint(i))
	}); n > reads*3/4 {
		t.Errorf("%d of %d results that are dropped at once were stored", n, reads)
	}
	page := in.statusPage()
	for _, words := range []string{"seldom come back", "dropped before their hits", "users.name"} {
		if !strings.Contains(page, words) {
			t.Errorf("the status page does not say %q", words)
		}
	}
	if strings.Count(page, "went around the cache") < 2 {
		t.Error("the statements' rows do not count the reads that went around the cache")
	}
	eventually(t, "another try", func() bool {
		return db.hits(func() { fills(func(int) { must(text(ctx, db, nameOf, 1)) }) }) > 0
	})
}

func TestAnOutageOfTheDatabaseIsNotHeldAgainstAStatement(t *testing.T) {
	in := newSite(t, "pgx").start()
	var down atomic.Bool
	real := in.track(in.location, stdlib.OptionBeforeConnect(func(context.Context, *pgx.ConnConfig) error {
		if down.Load() {
			return errors.New("the database is down")
		}
		return nil
	}))
	real.SetMaxIdleConns(0)
	db := in.cached(sqlcache.Options{DB: real})
	db.wantTwice(true, "Ada", nameOf, 1)
	down.Store(true)
	for range 600 {
		_, err := text(t.Context(), db, nameOf, 2)
		wantMention(t, err, "is down")
	}
	down.Store(false)
	db.wantTwice(true, "Bo", nameOf, 2)
}

func TestDeadConnectionsAreReplaced(t *testing.T) {
	s := newSite(t, "postgres")
	db := s.start().cached(sqlcache.Options{})
	var held []*sql.Tx
	for range 6 {
		held = append(held, must(db.Begin()))
	}
	for _, tx := range held {
		must(tx.Exec(`SET application_name = 'doomed'`))
		check(tx.Commit())
	}
	must(s.outside.Exec(`SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'doomed'`))
	must(text(t.Context(), db, nameOf, 1))
	db.wantTwice(true, "Ada", nameOf, 1)

	// lib/pq also reports a bad connection after the statement has run, and database/sql tries three times.
	must(s.outside.Exec(`CREATE SEQUENCE runs`))
	if _, err := db.Exec(`SELECT nextval('runs'), pg_terminate_backend(pg_backend_pid()), pg_sleep(60)`); err == nil {
		t.Error("a statement that ends its connection succeeded")
	}
	wantEqual(t, "at most three runs", must(text(t.Context(), s.outside, `SELECT last_value <= 3 FROM runs`)), "true")
}

func TestSQLCacheRefusesBadOptions(t *testing.T) {
	s := newSite(t, "sqlite")
	in := s.start()
	plain := must(sqlwatch.New(in.cache, s.outside, sqlwatch.Options{Dialect: sqlwatch.SQLite}))
	_, err := sqlcache.Open(in.cache, plain, sqlcache.Options{})
	wantMention(t, err, "make it with sqlwatch.Open")
	for want, opts := range map[string]sqlcache.Options{
		"field Name": {Name: "a:b"}, "field TTL": {TTL: -1}, "field MaxResultBytes": {MaxResultBytes: -1}, "IDKey": {HideIDs: true},
	} {
		_, err := sqlcache.Open(in.cache, in.watcher, opts)
		wantMention(t, err, want)
	}
	_, err = text(t.Context(), in.cached(sqlcache.Options{DB: s.outside}), nameOf, 1)
	wantMention(t, err, "not a watcher's handle")
}
