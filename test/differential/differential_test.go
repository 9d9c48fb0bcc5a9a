package differential

import (
	"database/sql"
	"flag"
	"fmt"
	"path/filepath"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"
	_ "github.com/mattn/go-sqlite3"
	_ "modernc.org/sqlite"

	"github.com/lamina/lamina/internal/testserver"
)

var (
	firstSeed  = flag.Uint64("seed", 1, "the seed of the first schema; each next one has the next")
	minReads   = flag.Int("reads", 0, "go on to more schemas until this many reads have been checked")
	onlyShapes = flag.String("shapes", "", "use only the shapes whose text holds this, each several times")
	writes     = flag.Int("writes", 24, "the number of writes to each schema")
)

// explore runs at least two worlds, which take turns with the drivers.
func explore(t *testing.T, open func(t *testing.T, seed uint64) (driver, source string)) (sum tally) {
	for seed := *firstSeed; seed < *firstSeed+2 || sum.reads < *minReads; seed++ {
		passed := t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			driver, source := open(t, seed)
			newWorld(t, seed, driver, source).run(*writes, &sum)
		})
		if !passed {
			t.FailNow()
		}
	}
	t.Logf("%d reads; hits: %d%% through sqlcache, %d%% in loaders, and %d%% there of the table just written",
		sum.reads, 100*sum.handleHits/sum.direct, 100*sum.hits/sum.direct, 100*sum.nearHit/sum.near)
	expectShare(t, "reads through sqlcache", sum.handleHits, sum.direct, 40)
	return sum
}

func expectShare(t *testing.T, what string, hits, reads, percent int) {
	if 100*hits < percent*reads {
		t.Errorf("%d of %d %s were hits, which is under %d%%", hits, reads, what, percent)
	}
}

func TestPostgres(t *testing.T) {
	server := testserver.Postgres(t, "autovacuum=off", "jit=off", "max_parallel_workers_per_gather=0")
	admin, err := sql.Open("pgx", server.URL())
	must(t, err)
	defer admin.Close()
	exec := func(t *testing.T, statement string) {
		_, err := admin.Exec(statement)
		must(t, err)
	}
	exec(t, "CREATE ROLE member")
	sum := explore(t, func(t *testing.T, seed uint64) (driver, source string) {
		name := fmt.Sprint("world", seed)
		exec(t, "CREATE DATABASE "+name)
		t.Cleanup(func() { exec(t, "DROP DATABASE "+name+" (FORCE)") })
		return []string{"postgres", "pgx"}[seed%2], server.URLFor("postgres", name)
	})
	expectShare(t, "reads", sum.hits, sum.direct, 55)
	// With whole tables for dependencies, as on SQLite, hardly any of these is a hit.
	expectShare(t, "reads of the table just written", sum.nearHit, sum.near, 30)
}

func openSQLite(t *testing.T, seed uint64) (driver, source string) {
	path := "file:" + filepath.Join(t.TempDir(), "world.db")
	if seed%2 == 0 {
		return "sqlite3", path + "?_journal_mode=WAL&_busy_timeout=10000&_synchronous=OFF"
	}
	return "sqlite", path + "?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(OFF)"
}

func TestSQLite(t *testing.T) {
	sum := explore(t, openSQLite)
	expectShare(t, "reads", sum.hits, sum.direct, 45)
}
