package handle_test

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/middleware/httpcache"
	"github.com/lamina/lamina/sqlwatch"
)

const rename = `UPDATE users SET name = $1 WHERE id = 1`

// waysToWrite returns functions that each give user 1 a name.
func waysToWrite(s *site, db *sql.DB) map[string]func(name string) {
	ctx := s.t.Context()
	onConn := func(before, after string) func(string) {
		return func(name string) {
			conn := must(db.Conn(ctx))
			defer conn.Close()
			must(conn.ExecContext(ctx, before))
			must(conn.ExecContext(ctx, rename, name))
			must(conn.ExecContext(ctx, after))
		}
	}
	ways := map[string]func(string){
		"Exec":      func(name string) { must(db.Exec(rename, name)) },
		"RETURNING": func(name string) { must(text(ctx, db, rename+" RETURNING id", name)) },
		"BEGIN":     onConn("BEGIN", "END"),
		"COMMIT in a string": func(name string) {
			conn := must(db.Conn(ctx))
			defer conn.Close()
			must(conn.ExecContext(ctx, "BEGIN"))
			must(conn.ExecContext(ctx, "SELECT 1; COMMIT; SELECT 2"))
			must(conn.ExecContext(ctx, rename, name))
		},
		"two at once": func(name string) { must(db.Exec(`SELECT 1; UPDATE users SET name = '` + name + `' WHERE id = 1`)) },
		"Query": func(name string) {
			rows := must(db.Query(rename, name))
			rows.Next()
			check(rows.Err())
		},
		"prepared": func(name string) {
			prepared := must(db.Prepare(rename))
			defer prepared.Close()
			must(prepared.Exec(name))
		},
		"Commit": func(name string) {
			tx := must(db.Begin())
			must(tx.Exec(rename, name))
			check(tx.Commit())
		},
	}
	if !s.isPostgres() {
		ways["after SQLite has rolled back"] = func(name string) {
			conn := must(db.Conn(ctx))
			defer conn.Close()
			must(conn.ExecContext(ctx, "BEGIN IMMEDIATE"))
			_, err := conn.ExecContext(ctx, `INSERT OR ROLLBACK INTO users (id, name) VALUES (1, 'Twin')`)
			wantMention(s.t, err, "UNIQUE")
			must(conn.ExecContext(ctx, rename, name))
		}
		ways["RELEASE"] = onConn("SAVEPOINT a", "RELEASE a")
		return ways
	}
	ways["a function"] = func(name string) { must(text(ctx, db, `SELECT rename($1)`, name)) }
	ways["WITH"] = func(name string) { must(text(ctx, db, `WITH u AS (`+rename+` RETURNING id) SELECT id FROM u`, name)) }
	ways["a view's function"] = func(name string) {
		must(s.outside.Exec(`UPDATE wanted SET name = $1`, name))
		must(text(ctx, db, `SELECT done FROM outer_renamer`))
	}
	ways["a function written as a column"] = func(name string) {
		must(text(ctx, db, `SELECT ($1::text).rename`, name))
	}
	ways["no row counted"] = func(name string) { must(db.Exec(`INSERT INTO renames VALUES ($1)`, name)) }
	if s.driver == "pgx" {
		ways["Raw"] = func(name string) {
			conn := must(db.Conn(ctx))
			defer conn.Close()
			check(sqlwatch.Raw(ctx, conn, func(driverConn any) error {
				_, err := driverConn.(*stdlib.Conn).Conn().Exec(ctx, rename, name)
				return err
			}))
		}
	} else {
		ways["COPY"] = func(name string) {
			tx := must(db.Begin())
			copying := must(tx.Prepare(`COPY renames (name) FROM STDIN`))
			must(copying.Exec(name))
			check(copying.Close())
			check(tx.Commit())
		}
	}
	return ways
}

// renaming lets a function, a view of it, and an insert that counts no row, rename user 1.
const renaming = `
	CREATE FUNCTION rename(text) RETURNS int LANGUAGE plpgsql AS
		'BEGIN UPDATE users SET name = $1 WHERE id = 1; RETURN 1; END';
	CREATE FUNCTION divert() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM rename(NEW.name); RETURN NULL; END';
	CREATE TABLE renames (name text);
	CREATE TABLE wanted AS SELECT '' AS name;
	CREATE VIEW renamer AS SELECT rename(name) AS done FROM wanted;
	CREATE VIEW outer_renamer AS SELECT done FROM renamer;
	CREATE TRIGGER divert BEFORE INSERT ON renames FOR EACH ROW EXECUTE FUNCTION divert()`

func TestAWriteReturnsOnceTheCacheHasIt(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		if s.isPostgres() {
			must(s.outside.Exec(renaming))
		}
		in := s.start()
		p := in.query(nameOf, 1)
		p.wantStored("Ada")
		for way, write := range waysToWrite(s, in.db) {
			for i := range 3 { // the watcher's own poll may come in time, but not each time
				name := fmt.Sprint(way, i)
				write(name)
				p.want(name)
			}
		}
	})
}

func TestTruncatingAPartitionReturnsOnceTheCacheHasIt(t *testing.T) {
	in := newSite(t, "pgx", `CREATE TABLE events (id bigint) PARTITION BY RANGE (id);
		CREATE TABLE other_events PARTITION OF events DEFAULT`).start()
	p := in.query(`SELECT count(*) FROM events`)
	for range 3 {
		in.change(`INSERT INTO events VALUES (1)`)
		p.wantStored("1")
		must(in.db.Exec(`TRUNCATE other_events`))
		p.want("0")
	}
}

func (s *site) onRedis(server *testserver.RedisServer) func(*setup) {
	return func(s *setup) { s.Backend = must(redis.Open(server.URL(), nil)) }
}

func TestAWriteSucceedsWhileTheBackendIsDown(t *testing.T) {
	s, server := newSite(t, "pgx"), testserver.Redis(t)
	in := s.start(s.onRedis(server), func(s *setup) { s.BackendTimeout = 0 })
	p := in.query(nameOf, 1)
	p.want("Ada")
	server.Stop()
	for _, name := range []string{"Eve", "Zoe"} {
		must(in.db.Exec(rename, name))
		p.want(name)
	}
}

// An editor is an instance whose handler finds a cached record, patches one field, and saves all of it.
func editor(in *instance) http.Handler {
	type record struct{ Name, Email string }
	users := must(cache.Define(in.cache, cache.Spec[int, record]{
		Name: "user", TTL: time.Hour,
		Load: func(ctx context.Context, id int) (r record, err error) {
			err = in.db.QueryRowContext(ctx, `SELECT name, coalesce(email, '') FROM users WHERE id = $1`, id).Scan(&r.Name, &r.Email)
			return r, err
		},
	}))
	pages := must(httpcache.New(in.cache, httpcache.Options{Name: "pages", TTL: time.Hour, Public: true}))
	return pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user := must(users.Get(r.Context(), 1))
		if r.Method == http.MethodPatch {
			user.Name, user.Email = cmp.Or(r.FormValue("name"), user.Name), cmp.Or(r.FormValue("email"), user.Email)
			must(in.db.ExecContext(r.Context(), `UPDATE users SET name = $1, email = $2 WHERE id = 1`, user.Name, user.Email))
		}
		io.WriteString(w, user.Name+" "+user.Email)
	}))
}

func TestAnUnsafeRequestEndsOnceTheCacheHasItsWritesByAnyHandle(t *testing.T) {
	in := newSite(t, "pgx").start()
	p := in.query(nameOf, 1)
	pages := must(httpcache.New(in.cache, httpcache.Options{Name: "pages", TTL: time.Hour, Public: true}))
	edit := pages.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		p.want("before" + r.URL.Path)
		must(in.outside.Exec(rename, "after"+r.URL.Path))
	}))
	for _, path := range []string{"/a", "/b", "/c"} {
		must(in.outside.Exec(rename, "before"+path))
		edit.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, nil))
		p.want("after" + path)
	}
}

func TestEditsOnAlternatingInstancesLoseNoUpdate(t *testing.T) {
	s, server := newSite(t, "pgx"), testserver.Redis(t)
	editors := []http.Handler{editor(s.start(s.onRedis(server))), editor(s.start(s.onRedis(server)))}
	send := func(to int, method, target string) {
		editors[to%2].ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, target, strings.NewReader("")))
	}
	for i := range 1000 {
		send(i+1, http.MethodGet, "/") // so that the second editor has the old record
		send(i, http.MethodPatch, fmt.Sprint("/?name=n", i))
		send(i+1, http.MethodPatch, fmt.Sprint("/?email=e", i))
		got := must(text(t.Context(), s.outside, `SELECT name || ' ' || email FROM users WHERE id = 1`))
		if want := fmt.Sprintf("n%d e%d", i, i); got != want {
			t.Fatalf("the row is %q; want %q", got, want)
		}
	}
}

// A backend that starts from a snapshot has old generations of tags, and the cache then drops only the service's.
func TestAJoinsValuesAreForgottenWithEveryEntry(t *testing.T) {
	server, s := testserver.Redis(t), newSite(t, "pgx")
	in := s.start(s.onRedis(server))
	p := in.query(`SELECT u.name FROM notes n JOIN users u ON u.id = n.user_id WHERE n.id = $1`, 10)
	check(in.watcher.Sync(t.Context()))
	p.wantStored("Ada")
	snapshot := make(map[string]string)
	for _, key := range server.Do("KEYS", "*:gen:tag:*").Strings() {
		snapshot[key] = server.Do("GET", key).Text
	}
	in.change(`UPDATE notes SET user_id = 2 WHERE id = 10`)
	for key, generation := range snapshot {
		server.Do("SET", key, generation, "EX", "86400")
	}
	check(in.cache.InvalidateAll(t.Context()))
	check(in.watcher.Sync(t.Context()))
	p.wantStored("Bo")
	in.change(`UPDATE users SET name = 'Cy' WHERE id = 2`)
	p.want("Cy")
}
