package main

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	_ "modernc.org/sqlite"

	"github.com/lamina/lamina/backend/redis"
	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/keyspace"
	"github.com/lamina/lamina/middleware/httpcache"
	"github.com/lamina/lamina/middleware/sqlcache"
	"github.com/lamina/lamina/sqlwatch"
	"github.com/lamina/lamina/statuspage"
)

func Example() {
	main()
	// Output:
	// load 7
	// {Ada} <nil>
	// {Ada} <nil>
	// load 7
	// {Ada} <nil>
}

func Example_postgresAndRedis() {
	ctx := context.Background()

	store, err := redis.Open(os.Getenv("REDIS_URL"), nil) // such as redis://localhost:6379
	check(err)
	c, err := cache.New(cache.Config{Service: "shop", Backend: store})
	check(err)
	defer c.Close()

	w, err := sqlwatch.Open(c, "pgx", os.Getenv("DATABASE_URL"), sqlwatch.Options{}) // in place of sql.Open
	check(err)
	defer w.Close()
	db := w.DB() // a *sql.DB: use it for all the service's queries

	w.WatchAll()          // run your migrations before this
	check(w.Install(ctx)) // adds triggers; safe at every start
	check(w.Start(ctx))

	check(db.PingContext(ctx))

	status, err := statuspage.New(c, statuspage.Options{})
	check(err)
	go func() { check(http.ListenAndServe("localhost:8081", status)) }()
}

func Example_unchangedQueries() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "quickstart")
	check(err)
	defer os.RemoveAll(dir)
	c, err := cache.New(cache.Config{Service: "shop"})
	check(err)
	defer c.Close()
	w, err := sqlwatch.Open(c, "sqlite", filepath.Join(dir, "shop.db"), sqlwatch.Options{})
	check(err)
	defer w.Close()

	db, err := sqlcache.Open(c, w, sqlcache.Options{}) // in place of w.DB()
	check(err)
	defer db.Close()

	_, err = db.Exec(`CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO users VALUES (7, 'Ada')`)
	check(err)
	w.WatchAll()
	check(w.Install(ctx))
	check(w.Start(ctx))

	show := func() {
		var name string
		check(db.QueryRow(`SELECT name FROM users WHERE id = $1`, 7).Scan(&name))
		fmt.Println(name)
	}
	show()
	_, err = db.Exec(`UPDATE users SET name = 'Bo' WHERE id = 7`)
	check(err)
	show()
	// Output:
	// Ada
	// Bo
}

// Nothing here calls Invalidate, and the second write does not even go through lamina.
func Example_watcher() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "quickstart")
	check(err)
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "shop.db") + "?_pragma=busy_timeout(5000)&_txlock=immediate"
	c, err := cache.New(cache.Config{Service: "shop"})
	check(err)
	defer c.Close()
	w, err := sqlwatch.Open(c, "sqlite", file, sqlwatch.Options{})
	check(err)
	defer w.Close()
	db := w.DB()
	_, err = db.Exec(`CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT); INSERT INTO users VALUES (7, 'Ada')`)
	check(err)
	w.WatchAll()
	check(w.Install(ctx))
	check(w.Start(ctx))

	users, err := cache.Define(c, cache.Spec[int64, User]{
		Name: "user", TTL: time.Hour,
		Load: func(ctx context.Context, id int64) (u User, err error) {
			err = db.QueryRowContext(ctx, `SELECT name FROM users WHERE id = $1`, id).Scan(&u.Name)
			return u, err
		},
	})
	check(err)
	fmt.Println(users.Get(ctx, 7))

	_, err = db.Exec(`UPDATE users SET name = 'Bo' WHERE id = 7`)
	check(err)
	fmt.Println(users.Get(ctx, 7))

	other, err := sql.Open("sqlite", file)
	check(err)
	defer other.Close()
	_, err = other.Exec(`UPDATE users SET name = 'Cy' WHERE id = 7`)
	check(err)
	check(w.Sync(ctx)) // or wait a moment
	fmt.Println(users.Get(ctx, 7))
	// Output:
	// {Ada} <nil>
	// {Bo} <nil>
	// {Cy} <nil>
}

type userKey struct{}

func currentUserID(ctx context.Context) (string, bool) {
	id, ok := ctx.Value(userKey{}).(string)
	return id, ok
}

// authenticate stands for a service's own middleware, which would check the password.
func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _, _ := r.BasicAuth()
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, id)))
	})
}

func Example_pagesPerUser() {
	c, err := cache.New(cache.Config{Service: "shop"})
	check(err)
	defer c.Close()
	mux := http.NewServeMux()
	orders := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, _ := currentUserID(r.Context())
		fmt.Println("the handler runs for", id)
		fmt.Fprint(w, "the orders of ", id)
	})

	// currentUserID is a func(context.Context) (string, bool) that reads what authenticate has verified.
	user := keyspace.NewDimension("user", &keyspace.DimensionOptions{Identity: true, From: currentUserID})
	pages, err := httpcache.New(c, httpcache.Options{Name: "pages", TTL: time.Hour, Scope: []*keyspace.Dimension{user}})
	check(err)
	mux.Handle("GET /orders", authenticate(pages.Handler(orders)))

	for _, id := range []string{"ada", "bo", "ada"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/orders", nil)
		r.SetBasicAuth(id, "")
		mux.ServeHTTP(w, r)
		fmt.Println(w.Body)
	}
	// Output:
	// the handler runs for ada
	// the orders of ada
	// the handler runs for bo
	// the orders of bo
	// the orders of ada
}
