package handle_test

import (
	"database/sql"
	"fmt"
	"go/version"
	"runtime"
	"testing"

	"github.com/lamina/lamina/middleware/sqlcache"
)

// From Go 1.27, pgx scans an array straight into a slice. Before that, every handle refuses to.
func TestADriverScansWhatOnlyItCan(t *testing.T) {
	in := newSite(t, "pgx").start()
	cached := must(sqlcache.Open(in.cache, in.watcher, sqlcache.Options{}))
	defer cached.Close()
	for _, query := range []string{
		`SELECT ARRAY[id, 7] FROM users WHERE id = 1`,
		`UPDATE users SET name = name || '.' WHERE id = 1 RETURNING ARRAY[id, 7]`,
	} {
		scan := func(db *sql.DB) string {
			var list []int64
			err := db.QueryRow(query).Scan(&list)
			return fmt.Sprint(list, err == nil)
		}
		want := scan(in.outside)
		if version.Compare(version.Lang(runtime.Version()), "go1.27") >= 0 && want != "[1 7] true" {
			t.Errorf("the driver's own handle gave %s", want)
		}
		for _, db := range []*sql.DB{in.db, cached, cached} {
			if got := scan(db); got != want {
				t.Errorf("%s: got %s, want %s", query, got, want)
			}
		}
	}
}
