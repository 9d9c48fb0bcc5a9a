package handle_test

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/lamina/lamina/middleware/sqlcache"
)

// Each of these statements changes the set of tables, and the watcher must notice all of them.
func TestATableThatIsMadeAgainAfterOtherMigrationsIsNotWatched(t *testing.T) {
	in := newSite(t, "pgx").start()
	count := in.query(`SELECT count(*) FROM notes`)
	count.wantStored("2")
	must(in.db.Exec(`CREATE TABLE first (id int)`))
	must(in.db.Exec(`CREATE TABLE second (id int)`))
	must(in.db.Exec(`DROP TABLE notes`))
	must(in.db.Exec(`CREATE TABLE notes (id int)`))
	count.wantNotStored("0", "not watched")
}

// The plan of a query does not show a table that has no partition.
func TestATablesFirstPartitionIsNoticed(t *testing.T) {
	in := newSite(t, "pgx", `CREATE TABLE events (day int) PARTITION BY RANGE (day)`).start()
	count := in.query(`SELECT count(*) FROM events`)
	count.wantStored("0")
	must(in.db.Exec(`CREATE TABLE all_events PARTITION OF events DEFAULT`))
	check(in.watcher.Install(t.Context()))
	must(in.db.Exec(`INSERT INTO events VALUES (1)`))
	count.want("1")
}

func TestATableFromSelectIntoTempIsItsConnectionsAlone(t *testing.T) {
	in := newSite(t, "pgx").start()
	in.db.SetMaxOpenConns(1)
	in.query(nameOf, 2).wantStored("Bo")
	must(in.db.Exec(`SELECT id, text 'private' AS name INTO TEMP users FROM users`))
	in.query(nameOf, 1).wantNotStored("private", "temporary")
}

// afterAnalysis is a tracer that calls itself when the analysis of a statement has ended.
type afterAnalysis func()

type endsAnalysis struct{}

func (afterAnalysis) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	return context.WithValue(ctx, endsAnalysis{}, strings.Contains(data.SQL, "DEALLOCATE lamina_"))
}

func (f afterAnalysis) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryEndData) {
	if ctx.Value(endsAnalysis{}) == true {
		f()
	}
}

// A view comes to read the clock after sqlcache has found its query safe, and before that is sent.
func TestAQueryIsNotStoredByAVerdictOnAnEarlierSchema(t *testing.T) {
	in := newSite(t, "pgx", `CREATE VIEW pick AS SELECT name AS shown FROM users WHERE id = 1`).start()
	config := must(pgx.ParseConfig(in.location))
	config.Tracer = afterAnalysis(sync.OnceFunc(func() {
		in.change(`CREATE OR REPLACE VIEW pick AS SELECT clock_timestamp()::text AS shown`)
	}))
	real := sql.OpenDB(in.watcher.Track(stdlib.GetConnector(*config)))
	defer real.Close()
	db := in.cached(sqlcache.Options{DB: real})
	first := must(text(t.Context(), db, `SELECT shown FROM pick`))
	if second := must(text(t.Context(), db, `SELECT shown FROM pick`)); second == first {
		t.Errorf("both queries gave %q", first)
	}
}

// Two views swap their names, and swap them back. The load comes before the watcher has noticed the first.
func TestUndoingAMigrationBringsBackNoResultFromBetween(t *testing.T) {
	in := newSite(t, "pgx", `CREATE VIEW pick AS SELECT name AS shown FROM users WHERE id = 1;
		CREATE VIEW other AS SELECT name AS shown FROM users WHERE id = 2`).start()
	const swap = `ALTER VIEW pick RENAME TO away; ALTER VIEW other RENAME TO pick; ALTER VIEW away RENAME TO other`
	p := in.query(`SELECT shown FROM pick`)
	must(in.outside.Exec(swap))
	p.want("Bo")
	check(in.watcher.Sync(t.Context()))
	in.change(swap)
	p.want("Ada")
}
