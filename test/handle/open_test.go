package handle_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/testserver"
	"github.com/lamina/lamina/sqlwatch"
)

// A program with a pool of one makes its settings once, and database/sql never closes that connection by itself.
func TestASessionOutlastsAQuietHour(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		set, show := `PRAGMA foreign_keys = ON`, `PRAGMA foreign_keys`
		if s.isPostgres() {
			set, show = `SET application_name = '1'`, `SHOW application_name`
		}
		synctest.Test(t, func(t *testing.T) {
			c := must(cache.New(cache.Config{Service: "notes"}))
			defer c.Close()
			w := must(sqlwatch.Open(c, s.driver, s.location, sqlwatch.Options{}))
			defer w.Close()
			w.DB().SetMaxOpenConns(1)
			must(w.DB().Exec(set))
			time.Sleep(time.Hour)
			wantEqual(t, show, must(text(t.Context(), w.DB(), show)), "1")
		})
	})
}

func TestAMalformedURLShowsNoPassword(t *testing.T) {
	c := must(cache.New(cache.Config{Service: "notes"}))
	defer c.Close()
	addr := testserver.FreeAddr(t)
	for _, driver := range []string{"pgx", "postgres"} {
		for _, url := range []string{"postgres://app:hunter2%zz@" + addr, "postgresql://app:hunter2@" + addr + "x"} {
			w, err := sqlwatch.Open(c, driver, url, sqlwatch.Options{})
			if err == nil {
				w.WatchAll()
				err = w.Install(t.Context())
				check(w.Close())
			}
			if err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("%s, with %s: %v", driver, url, err)
			}
		}
	}
}
