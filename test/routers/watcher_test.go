package routers

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	_ "modernc.org/sqlite"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/cache/cachetest"
	"github.com/lamina/lamina/middleware/httpcache"
	"github.com/lamina/lamina/sqlwatch"
)

// A flushedTo calls a function when the client could first see the status.
type flushedTo struct {
	*httptest.ResponseRecorder
	client func()
}

func (w flushedTo) Flush() { w.client() }

// The service writes through its own *sql.DB and never calls Sync.
func TestAWriterSeesItsWrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "shop.db")
	db := must(sql.Open("sqlite", "file:"+path+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)"))
	defer db.Close()
	must(db.Exec("CREATE TABLE counters (id INTEGER PRIMARY KEY, n INTEGER); INSERT INTO counters VALUES (1, 0)"))
	c := cachetest.New(t, cache.Config{MaxStaleness: time.Minute})
	w := must(sqlwatch.New(c, db, sqlwatch.Options{Dialect: sqlwatch.SQLite}))
	defer w.Close()
	byID := w.Rows("counters", "id")
	counters := must(cache.Define(c, cache.Spec[int, int]{
		Name: "counter", TTL: time.Hour,
		Tags: func(_ context.Context, id int) []string { return byID.Tags(id) },
		Load: func(ctx context.Context, id int) (n int, err error) {
			return n, db.QueryRowContext(ctx, "SELECT n FROM counters WHERE id = ?", id).Scan(&n)
		},
	}))
	must(0, w.Install(t.Context()))
	must(0, w.Start(t.Context()))

	r := chi.NewRouter()
	r.Use(pagesOn(c, httpcache.Options{}).Handler)
	r.Get("/", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, must(counters.Get(r.Context(), 1))) })
	r.Post("/add/{then}", func(w http.ResponseWriter, r *http.Request) {
		must(db.Exec("UPDATE counters SET n = ?", must(counters.Get(r.Context(), 1))+1))
		switch chi.URLParam(r, "then") {
		case "redirect":
			http.Redirect(w, r, "/?saved", http.StatusSeeOther)
		case "fail":
			http.Error(w, "saved, but the mail failed", http.StatusBadGateway)
			w.(http.Flusher).Flush()
		case "flush":
			w.(http.Flusher).Flush()
		}
	})
	n := 0
	for range 7 {
		for _, then := range []string{"redirect", "fail", "flush"} {
			expect(t, r, fmt.Sprint(n), "/")
			expectHit(t, get(r, "/"))
			must(db.Exec("UPDATE counters SET n = n + 10")) // by another program, just before the edit
			n += 11
			look := func() { expect(t, r, fmt.Sprint(n), "/") }
			r.ServeHTTP(flushedTo{httptest.NewRecorder(), look}, httptest.NewRequest(http.MethodPost, "/add/"+then, nil))
			look()
		}
	}
}
