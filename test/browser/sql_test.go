package browser

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	_ "modernc.org/sqlite"

	"github.com/lamina/lamina/middleware/sqlcache"
	"github.com/lamina/lamina/sqlwatch"
)

func TestStatementsAreExplainedWithoutTheirArguments(t *testing.T) {
	s, ctx := openTab(t).openSite(t, ""), t.Context()
	file := filepath.Join(t.TempDir(), "shop.db") + "?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)"
	w, err := sqlwatch.Open(s.cache, "sqlite", file, sqlwatch.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, w.Close()) })
	_, err = w.DB().Exec(`CREATE TABLE users (id INTEGER PRIMARY KEY, email TEXT, visits INT);
		INSERT INTO users VALUES (1, 'a', 0); CREATE TABLE plans (name TEXT); CREATE TABLE audit (what TEXT)`)
	must(t, err)
	w.Watch("users", "plans")
	must(t, w.Install(ctx))
	must(t, w.Start(ctx))
	db, err := sqlcache.Open(s.cache, w, sqlcache.Options{Name: "sql", TTL: time.Hour})
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })

	for range 20 {
		for _, query := range []string{
			"SELECT count(*) FROM users WHERE email <> ?", "SELECT count(*) FROM audit WHERE what = ?",
			"SELECT count(*) FROM plans WHERE name IN (?, 's3cr3t')",
		} {
			must(t, db.QueryRowContext(ctx, query, "s3cr3t").Scan(new(int)))
		}
		_, err := db.ExecContext(ctx, "UPDATE users SET visits = visits + 1")
		must(t, err)
	}

	s.do(chromedp.Navigate(s.url))
	s.follow(click(`nav a[href="?view=statements"]`))
	for table, words := range map[string]string{
		"users": "which this instance mostly updates in visits", "audit": "not cached", "plans": "plans any row",
	} {
		s.await(fmt.Sprintf(`[...document.querySelectorAll("#statements tr")]
			.find((row) => row.innerText.includes("FROM %s"))?.innerText.includes(%q)`, table, words))
	}
	s.checkLooks("statements")
	for _, view := range []string{"", "?view=statements", "?view=entity&entity=sql", "?view=statements&format=json"} {
		s.do(chromedp.Navigate(s.url + view))
		if strings.Contains(evaluate[string](s.tab, "document.documentElement.outerHTML"), "s3cr3t") {
			t.Errorf("the view %q shows an argument", view)
		}
	}
}
