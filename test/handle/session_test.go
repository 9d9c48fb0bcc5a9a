package handle_test

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/lamina/lamina/backend/memory"
	"github.com/lamina/lamina/internal/testserver"
)

func TestAConnectionThatSomeoneElseHasChangedStoresNothing(t *testing.T) {
	const shadow = `CREATE TEMP TABLE users AS SELECT 1 AS id, 'Other' AS name`
	onEachDriver(t, func(t *testing.T, s *site) {
		changes := [][2]string{{shadow, `DROP TABLE temp.users`}}
		if s.isPostgres() {
			must(s.outside.Exec(`CREATE SCHEMA other; CREATE TABLE other.users AS SELECT 1 AS id, 'Other' AS name;
				CREATE FUNCTION move_on() RETURNS void LANGUAGE plpgsql AS 'BEGIN SET search_path = other; END'`))
			changes = [][2]string{
				{shadow, `DISCARD TEMP`},
				{`SET search_path = other`, `RESET search_path`},
				{`SET SCHEMA 'other'`, `SET search_path TO DEFAULT`},
				{`SELECT set_config('search_path', 'other', false)`, `RESET ALL`},
				{`SELECT move_on()`, `RESET ALL`},
				{`SELECT 1; SET search_path = other`, `RESET ALL`},
			}
		}
		in := s.start()
		in.db.SetMaxOpenConns(1)
		p := in.query(nameOf, 1)
		for _, change := range changes {
			p.wantStored("Ada")
			must(in.db.Exec(change[0]))
			check(p.entity.Invalidate(t.Context(), 1))
			p.wantNotStored("Other", "session state that the load did not set")
			must(in.db.Exec(change[1]))
		}
		if s.isPostgres() {
			must(in.db.Exec(`SET statement_timeout = '1min'`)) // which changes no result
		}
		p.wantStored("Ada")
	})
}

func TestRowSecurityIsCachedOnlyUnderTheLoadsOwnSettings(t *testing.T) {
	s := newSite(t, "pgx", `
		CREATE ROLE reader; GRANT SELECT ON notes TO reader; ALTER TABLE notes ENABLE ROW LEVEL SECURITY;
		CREATE POLICY own ON notes USING (user_id = current_setting('app.reader')::bigint)`)
	defer func() { _, _ = s.outside.Exec(`DROP OWNED BY reader; DROP ROLE reader`) }()
	in := s.start()
	in.db.SetMaxOpenConns(1)
	const titles = `SELECT string_agg(title, ' ' ORDER BY id) FROM notes`
	after := func(statements ...string) *probe {
		return in.probe(func(ctx context.Context) (string, error) { return inTx(ctx, in.db, nil, statements, titles) })
	}
	all := in.query(titles)
	all.wantStored("first second")
	first := after(`SET LOCAL ROLE reader`, `SET LOCAL app.reader = 1`)
	second := after(`SELECT set_config('role', 'reader', true), set_config('app.reader', '2', true)`)
	first.wantStored("first")
	second.wantStored("second")
	must(in.db.Exec(`UPDATE notes SET user_id = 2`))
	second.wantStored("first second")

	must(in.db.Exec(`SET app.reader = 2`))
	after(`SET LOCAL ROLE reader`).wantNotStored("first second", "did not set: app.reader")
	after(`SET LOCAL ROLE reader`, `SAVEPOINT a`, `SET LOCAL app.reader = 1`, `ROLLBACK TO a`).
		wantNotStored("first second", "did not set")

	// What one load leaves on its connection is not the next one's.
	in.probe(func(ctx context.Context) (string, error) {
		must(in.db.ExecContext(ctx, `SET app.reader = 1`))
		return text(ctx, in.db, `SELECT current_setting('app.reader')`)
	}).wantStored("1")
	in.query(`SELECT current_setting('app.reader')`).wantNotStored("1", "did not set")
}

// track returns a handle of the instance's watcher that leads to a URL.
func (in *instance) track(url string, opts ...stdlib.OptionOpenDB) *sql.DB {
	db := sql.OpenDB(in.watcher.Track(stdlib.GetConnector(*must(pgx.ParseConfig(url)), opts...)))
	in.t.Cleanup(func() { db.Close() })
	return db
}

func (in *instance) nameFrom(db *sql.DB) *probe {
	return in.probe(func(ctx context.Context) (string, error) { return text(ctx, db, nameOf, 1) })
}

func TestWhatIsSetOnConnectingIsTheBaseline(t *testing.T) {
	s := newSite(t, "pgx", `CREATE SCHEMA other; CREATE TABLE other.users AS SELECT 1 AS id, 'Other' AS name`)
	in := s.open()
	in.watcher.Watch("users", "other.users")
	check(in.watcher.Install(t.Context()))
	check(in.watcher.Start(t.Context()))
	other := in.nameFrom(in.track(s.location, stdlib.OptionAfterConnect(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `SET search_path = other`)
		return err
	})))
	in.nameFrom(in.db).wantStored("Ada")
	other.wantStored("Other")
	in.change(`UPDATE other.users SET name = 'Another'`)
	other.want("Another")

	// What a hook sets for each caller is not.
	type pathKey struct{}
	hooked := in.track(s.location, stdlib.OptionResetSession(func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, fmt.Sprint(`SET search_path = `, ctx.Value(pathKey{})))
		return err
	}))
	check(hooked.Ping())
	in.probe(func(ctx context.Context) (string, error) {
		return text(context.WithValue(ctx, pathKey{}, "other"), hooked, nameOf, 1)
	}).wantNotStored("Another", "did not set: search_path")

	in.nameFrom(in.track(newSite(t, "pgx").location)).wantNotStored("Ada", "another database")
}

// newPrimary returns a site with a server of its own.
func newPrimary(t *testing.T) (*site, *testserver.PostgresServer) {
	primary := testserver.Postgres(t)
	s := &site{t: t, driver: "pgx", location: primary.URL(), store: memory.NewStore()}
	s.outside = must(sql.Open("pgx", primary.URL()))
	t.Cleanup(func() { s.outside.Close() })
	must(s.outside.Exec(schema))
	return s, primary
}

func TestAStandbyIsCachedOnlyIfItsLagIsCovered(t *testing.T) {
	s, primary := newPrimary(t)
	unaware := s.start()
	url := primary.Replica(t).URL()
	unaware.nameFrom(unaware.track(url)).wantNotStored("Ada", "a standby")
	check(unaware.watcher.Close())

	replica := must(sql.Open("pgx", url))
	defer replica.Close()
	listed := s.start(func(s *setup) { s.Replicas = []*sql.DB{replica} })
	p := listed.nameFrom(listed.track(url))
	eventually(t, "a hit", func() bool { return !p.want("Ada") })
	listed.change(`UPDATE users SET name = 'Eve'`)
	p.want("Eve")
	check(listed.watcher.Close())

	patient := s.start(func(s *setup) { s.ReplicaLag = 20 * time.Millisecond })
	q := patient.nameFrom(patient.track(url))
	eventually(t, "a hit", func() bool { return !q.want("Eve") })
}

// A view changes just before an instance starts, and its first query runs on a standby that has the old one.
func TestAStandbysOldViewIsNotTakenForThePresentOne(t *testing.T) {
	s, primary := newPrimary(t)
	const view = `CREATE OR REPLACE VIEW pick AS SELECT `
	must(s.outside.Exec(view + `name AS shown FROM users WHERE id = 1`))
	first := s.start()
	s.awaitEmptyOutbox()
	check(first.watcher.Close())
	url := primary.Replica(t).URL()
	replica := must(sql.Open("pgx", url))
	defer replica.Close()
	must(replica.Exec(`SELECT pg_wal_replay_pause()`))
	eventually(t, "the pause", func() bool {
		return must(text(t.Context(), replica, `SELECT pg_get_wal_replay_pause_state()`)) == "paused"
	})
	must(s.outside.Exec(view + `title AS shown FROM notes WHERE id = 10`))
	shown := func(in *instance, db *sql.DB) *probe {
		return in.probe(func(ctx context.Context) (string, error) { return text(ctx, db, `SELECT shown FROM pick`) })
	}

	patient := s.start(func(s *setup) { s.ReplicaLag = time.Hour })
	shown(patient, patient.track(url)).wantNotStored("Ada", "")
	shown(patient, patient.db).wantStored("first")
	wantEqual(t, "the view", must(patient.watcher.Explain(t.Context(), `SELECT shown FROM pick`)).String(), "notes by id")
	check(patient.watcher.Close())

	listed := s.open(func(s *setup) { s.Replicas = []*sql.DB{replica} })
	listed.watcher.WatchAll()
	started := make(chan error, 1)
	go func() { started <- listed.watcher.Start(t.Context()) }()
	p := shown(listed, listed.track(url))
	eventually(t, "the first pass", func() bool { return must(listed.watcher.Explain(t.Context(), `SELECT 1`)).Refusal == "" })
	p.wantNotStored("Ada", "")
	must(replica.Exec(`SELECT pg_wal_replay_resume()`))
	check(<-started)
	check(listed.watcher.Sync(t.Context())) // Start's own gives up on a slow machine
	p.wantStored("first")
	listed.change(`UPDATE notes SET title = 'changed'`)
	p.want("changed")
}

func TestThroughPgBouncer(t *testing.T) {
	onDrivers(t, func(t *testing.T, s *site) {
		s.location = sharedPostgres(t).PgBouncer(t, "postgres", s.name)
		s.location += map[string]string{"pgx": "&default_query_exec_mode=exec", "postgres": "&binary_parameters=yes"}[s.driver]
		in := s.start()
		p := in.query(`SELECT u.name FROM notes n JOIN users u ON u.id = n.user_id WHERE n.id = $1`, 10)
		p.wantStored("Ada")
		must(in.db.Exec(`UPDATE users SET name = $1 WHERE id = 2`, "Bob"))
		p.wantHit("Ada")
		must(in.db.Exec(`UPDATE users SET name = $1 WHERE id = 1`, "Eve"))
		p.wantStored("Eve")
	}, "pgx", "postgres")
}
