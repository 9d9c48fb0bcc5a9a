package databases

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/httpcache"
	"github.com/lamina/lamina/sqlwatch"
)

// brief is a MaxStaleness that a test can wait for.
const brief = 400 * time.Millisecond

// wantLoads checks that each read of an entry goes to the database, and finds what is there.
func (v *view) wantLoads(id, want string) {
	v.t.Helper()
	for range 3 {
		if v.hit(id) {
			v.t.Errorf("%s %s was served from the cache", v.name, id)
		}
	}
	v.want(id, want)
}

// page returns a function that gets a cached page, which shows item 1 and has no tags of its own.
func (in *instance) page(items *view) func() string {
	pages, err := httpcache.New(in.cache, httpcache.Options{Name: "pages", TTL: time.Hour, Public: true})
	must(in.t, err)
	handler := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name, _ := items.Get(r.Context(), "1")
		fmt.Fprint(w, name)
	}))
	return func() string {
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
		return response.Body.String()
	}
}

func TestAClosedWatcherFailsClosed(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		in := d.instance(cache.Config{MaxStaleness: brief}, sqlwatch.Options{})
		items, read := in.items(), in.tagged()
		page := in.page(items)
		items.keep("1", "one")
		page()
		must(t, in.Close())
		d.exec("UPDATE items SET name = 'new'")
		time.Sleep(brief)
		items.wantLoads("1", "new")
		if got := page(); got != "new" {
			t.Errorf("the page is %q", got)
		}
		eventually(t, "a hit of what depends on no row", func() bool { loaded, _ := read([]string{"sale"}); return !loaded })
	})
}

func TestAWatcherThatCannotReadFailsClosed(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.instance(cache.Config{MaxStaleness: brief}, sqlwatch.Options{})
	rows, broken := in.Rows("items", "id"), false
	lenient, err := cache.Define(in.cache, cache.Spec[string, string]{
		Name: "lenient", TTL: time.Hour, StaleIfError: time.Hour,
		Tags: func(_ context.Context, id string) []string { return rows.Tags(id) },
		Load: func(ctx context.Context, id string) (string, error) {
			if broken {
				return "", errors.New("the database is down")
			}
			return queryText(ctx, in.db, "SELECT name FROM items WHERE id = $1", id)
		},
	})
	must(t, err)
	items := in.items()
	items.keep("1", "one")
	items.keep("2", "two")
	_, err = lenient.Get(t.Context(), "1")
	must(t, err)

	lock := d.begin("LOCK lamina_app_progress")
	d.exec("UPDATE items SET name = 'new' WHERE id = 1")
	time.Sleep(brief)
	items.wantLoads("1", "new")
	broken = true
	if name, err := lenient.Get(t.Context(), "1"); name != "one" || err != nil {
		t.Errorf("StaleIfError gave %q, %v", name, err)
	}
	must(t, lock.Rollback())
	items.keep("1", "new")
}

func TestAFailedCatchUpFailsClosedAtOnce(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	in := d.instance(cache.Config{MaxStaleness: time.Hour}, sqlwatch.Options{})
	items := in.items()
	for i := range 20 {
		items.get("1")
		d.exec(fmt.Sprintf("UPDATE items SET name = '%d' WHERE id = 1", i))
		in.catchUp()
		items.want("1", fmt.Sprint(i))
	}
	items.keep("2", "two")
	lock := d.begin("LOCK lamina_app_progress")
	d.exec("UPDATE items SET name = 'new' WHERE id = 1")
	in.catchUp()
	items.wantLoads("1", "new")
	must(t, lock.Rollback())
	items.keep("1", "new")
}

func TestWatchersThatShareANameButNoBackend(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		for _, separate := range []func() cache.Config{
			func() cache.Config { return cache.Config{Backend: memory.NewStore().Open()} },
			func() cache.Config { return cache.Config{Backend: noBackend} },
			func() cache.Config { return cache.Config{Encryption: keyed(byte(databases.Add(1)))} },
		} {
			fleet := []*instance{d.instance(separate(), sqlwatch.Options{}), d.instance(separate(), sqlwatch.Options{})}
			views := []*view{fleet[0].items(), fleet[1].items()}
			for i := range 10 {
				views[0].get("1")
				views[1].get("1")
				d.exec(fmt.Sprintf("UPDATE items SET name = '%d'", i))
				_ = fleet[i%2].Sync(t.Context()) // it takes the change from the other
				views[i%2].want("1", fmt.Sprint(i))
				views[1-i%2].await("1", fmt.Sprint(i))
			}
			eventually(t, "Sync and Stats to name the remedy", func() bool {
				return strings.Contains(fmt.Sprint(fleet[0].Sync(t.Context())), "its own Options.Name") &&
					strings.Contains(fmt.Sprint(fleet[0].Stats().Err), "no backend")
			})
			must(t, fleet[1].Close())
			if separate().Backend == noBackend {
				eventually(t, "the problem to end", func() bool { return fleet[0].Stats().Err == nil })
				views[0].keep("1", "9")
			}
			must(t, fleet[0].Close())
		}
	})
}

func TestTwoWatchersOfOneCacheNeedTwoNames(t *testing.T) {
	t.Parallel()
	first, second := newSQLite(t), newSQLite(t)
	first.createItems()
	second.createItems()
	in := first.plainInstance()
	items := in.items()
	for _, name := range []string{"", "second"} {
		w, err := sqlwatch.New(in.cache, second.DB, sqlwatch.Options{Dialect: sqlwatch.SQLite, Name: name})
		must(t, err)
		w.Rows("items", "id")
		must(t, w.Install(t.Context()))
		if err := w.Start(t.Context()); name == "" {
			wantError(t, err, `"app"`, "Options.Name")
		} else {
			must(t, err)
		}
		must(t, w.Close())
	}
	items.keep("1", "one")
}

func TestRowSecurityOnTheOutboxIsAnError(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, sharedPostgres(t))
	d.createItems()
	owner := d.plainInstance()
	owner.Rows("items", "id")
	must(t, owner.Install(t.Context()))
	role := d.newRole("watcher", "LOGIN")
	d.exec("GRANT SELECT ON items TO " + role)
	in := d.as(role).instance(cache.Config{MaxStaleness: time.Hour}, sqlwatch.Options{})
	items := in.view("item", "SELECT name FROM items WHERE id = $1", in.Rows("items", "id"))
	_, grant, _ := strings.Cut(fmt.Sprint(in.Start(t.Context())), "; run ")
	d.exec(grant)
	in.start()
	items.keep("1", "one")

	d.exec("ALTER TABLE "+outbox+" ENABLE ROW LEVEL SECURITY", "UPDATE items SET name = 'new'")
	in.catchUp()
	items.wantLoads("1", "new")
	err := in.Sync(t.Context())
	wantError(t, err, "row security")
	_, remedy, _ := strings.Cut(fmt.Sprint(err), "; run ")
	d.exec(remedy)
	in.sync()
	items.keep("1", "new")
}

// goesBack caches a value, has restore discard it, and checks the instance that ran all the while and a new one.
func (d *database) goesBack(save, restore func()) {
	d.createItems()
	in := d.plainInstance()
	items := in.items()
	in.sync()
	d.awaitEmptyOutbox()
	save()
	eventually(d.t, "a write", func() bool { _, err := d.Exec("UPDATE items SET name = 'discarded'"); return err == nil })
	in.awaitSync()
	in.db.SetMaxIdleConns(0)
	items.keep("1", "discarded")
	page := in.page(items)
	page()
	d.awaitEmptyOutbox()
	restore()

	next := d.plainInstance()
	if got := next.page(next.items())(); got != "one" {
		d.t.Errorf("a new instance's page is %q", got)
	}
	in.awaitSync()
	items.want("1", "one")
	if got := page(); got != "one" {
		d.t.Errorf("the page is %q", got)
	}
}

func (in *instance) awaitSync() {
	in.t.Helper()
	eventually(in.t, "Sync to succeed", func() bool { return in.Sync(in.t.Context()) == nil })
}

func TestADatabaseGoesBackInTime(t *testing.T) {
	t.Parallel()
	t.Run("cold backup", func(t *testing.T) {
		t.Parallel()
		d := newPostgres(t, testserver.Postgres(t))
		d.SetMaxIdleConns(0)
		var restore func()
		d.goesBack(func() { restore = d.server.ColdBackup() }, func() { restore() })
	})
	t.Run("template", func(t *testing.T) {
		t.Parallel()
		d := newPostgres(t, sharedPostgres(t))
		d.SetMaxIdleConns(0)
		admin := d.at(d.server.URL())
		d.goesBack(func() {
			admin.exec("ALTER DATABASE " + d.name + " ALLOW_CONNECTIONS false")
			// A session that is starting has locked the database before pg_stat_activity lists it.
			eventually(t, "the sessions to have started", func() bool {
				return admin.text("SELECT pid FROM pg_locks JOIN pg_database ON objid = pg_database.oid "+
					"WHERE classid = 'pg_database'::regclass AND datname = $1", d.name) == ""
			})
			admin.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '"+d.name+"'",
				"CREATE DATABASE "+d.name+"_copy OWNER "+d.name+" TEMPLATE "+d.name,
				"ALTER DATABASE "+d.name+" ALLOW_CONNECTIONS true")
		}, func() {
			admin.exec("ALTER DATABASE "+d.name+" ALLOW_CONNECTIONS false",
				"DROP DATABASE "+d.name+" (FORCE)", "ALTER DATABASE "+d.name+"_copy RENAME TO "+d.name)
		})
	})
	t.Run("file", func(t *testing.T) {
		t.Parallel()
		file := filepath.Join(t.TempDir(), "test.db")
		d := newSQLite(t).at("file:" + file + "?_pragma=busy_timeout(60000)&_pragma=synchronous(OFF)")
		d.SetMaxIdleConns(0)
		d.goesBack(func() {
			defer d.begin("DELETE FROM items WHERE false").Rollback() //nolint:errcheck // it only keeps writers out
			must(t, exec.Command("cp", file, file+".copy").Run())
		}, func() { must(t, os.Rename(file+".copy", file)) })
	})
}

func TestTwoDatabasesShareNoEntry(t *testing.T) {
	eachDialect(t, func(t *testing.T, production *database) {
		staging := newSQLite(t)
		if production.dialect == sqlwatch.Postgres {
			staging = newPostgres(t, production.server)
		}
		staging.store = production.store
		reads := make(map[string][]func() string)
		for name, d := range map[string]*database{"production": production, "staging": staging} {
			d.createItems()
			d.exec("UPDATE items SET name = '" + name + "'")
			in := d.plainInstance()
			items := in.items()
			reads[name] = []func() string{in.page(items), func() string { return items.get("2") }}
		}
		for _, name := range []string{"production", "staging", "production", "staging"} {
			for _, read := range reads[name] {
				if got := read(); got != name {
					t.Errorf("%s served %q", name, got)
				}
			}
		}
	})
}

func TestAnEntryWithNoTagsDependsOnEveryChange(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		in := d.plainInstance()
		all := &view{t: t, name: "all"}
		var err error
		all.Entity, err = cache.Define(in.cache, cache.Spec[string, string]{
			Name: "all", TTL: time.Hour,
			Tags: func(context.Context, string) []string { return nil },
			Load: func(ctx context.Context, _ string) (string, error) {
				all.loads.Add(1)
				return queryText(ctx, in.db, "SELECT name FROM items ORDER BY id")
			},
		})
		must(t, err)
		all.wantLoads("", "one two")
		in.items()
		all.keep("", "one two")
		d.exec("DELETE FROM items WHERE id = 2")
		in.sync()
		all.keep("", "one")

		if d.dialect == sqlwatch.Postgres {
			d.exec("ALTER TABLE items DISABLE TRIGGER USER")
		} else {
			d.exec("DROP TRIGGER " + d.text("SELECT name FROM sqlite_master WHERE sql LIKE '%AFTER UPDATE%'"))
		}
		in.sync()
		all.wantLoads("", "one")
		in.start()
		all.keep("", "one")
	})
}

// The transaction outlives the crash, but its row in the outbox does not.
func TestAPreparedTransactionCommitsAfterACrash(t *testing.T) {
	t.Parallel()
	d := newPostgres(t, testserver.Postgres(t, "max_prepared_transactions=2"))
	d.SetMaxIdleConns(0)
	d.createItems()
	in := d.instance(cache.Config{MaxStaleness: time.Hour}, sqlwatch.Options{})
	in.db.SetMaxIdleConns(0)
	items := in.items()
	d.exec("BEGIN; UPDATE items SET name = 'new' WHERE id = 1; PREPARE TRANSACTION 'before'")
	d.server.Crash()
	d.server.Start()
	in.awaitSync()
	d.exec("UPDATE items SET name = 'other' WHERE id = 2", "BEGIN; INSERT INTO items VALUES (3); PREPARE TRANSACTION 'after'")
	in.sync()
	d.awaitEmptyOutbox()
	items.keep("1", "one")
	d.exec("COMMIT PREPARED 'before'")
	in.sync()
	items.keep("1", "new")

	d.exec("COMMIT PREPARED 'after'")
	if in.sync(); !items.hit("1") {
		t.Error("a transaction whose row is in the outbox dropped another row's entry")
	}
}

func TestSQLiteTextInAColumnOfNumbers(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	d.exec("CREATE TABLE flags (on_sale BOOLEAN, name TEXT)", "INSERT INTO flags VALUES ('true', 'one')")
	in := d.plainInstance()
	flags := in.view("flag", "SELECT name FROM flags WHERE on_sale = $1", in.Rows("flags", "on_sale"))
	in.start()
	flags.keep("true", "one")
	d.exec("UPDATE flags SET name = 'new'")
	in.sync()
	flags.want("true", "new")
}

func TestAnInstanceWithNoWatcherServesNoWatchedEntry(t *testing.T) {
	t.Parallel()
	d := newSQLite(t)
	d.createItems()
	d.plainInstance().items().keep("1", "one")
	c, err := cache.New(cache.Config{Service: "app", Backend: d.store.Open(), Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	defer c.Close()
	items, err := cache.Define(c, cache.Spec[string, string]{Name: "item", TTL: time.Hour, NotFoundTTL: time.Hour})
	must(t, err)
	if name, found, err := items.Peek(t.Context(), "1"); found || err != nil {
		t.Errorf("it found %q, %v", name, err)
	}
}
