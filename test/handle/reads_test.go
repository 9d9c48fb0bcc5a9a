package handle_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/middleware/callcache"
	"github.com/lamina/lamina/middleware/grpccache"
	"github.com/lamina/lamina/middleware/httpcache"
	"github.com/lamina/lamina/sqlwatch"
)

func TestAResultDependsOnWhatItsLoaderQueried(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		in := s.start()
		prepared := must(in.db.Prepare(nameOf))
		defer prepared.Close()
		ways := []func(context.Context) (string, error){
			func(ctx context.Context) (string, error) { return text(ctx, in.db, nameOf, 1) },
			func(ctx context.Context) (name string, err error) {
				return name, prepared.QueryRowContext(ctx, 1).Scan(&name)
			},
			func(ctx context.Context) (string, error) {
				return text(ctx, in.db, "-- name: GetName :one\n"+nameOf+"\n", 1)
			},
			func(ctx context.Context) (string, error) {
				return text(ctx, in.db, `SELECT u.name FROM notes n JOIN users u ON u.id = n.user_id WHERE n.id = $1`, 10)
			},
			func(context.Context) (string, error) { return text(context.Background(), in.db, nameOf, 1) },
			func(context.Context) (name string, err error) {
				var group errgroup.Group
				group.Go(func() error { return in.db.QueryRow(nameOf, 1).Scan(&name) })
				err = group.Wait()
				return name, err
			},
			func(ctx context.Context) (string, error) { return inTx(ctx, in.db, nil, nil, nameOf, 1) },
			func(ctx context.Context) (string, error) {
				return inTx(ctx, in.db, &sql.TxOptions{Isolation: sql.LevelSerializable}, nil, nameOf, 1)
			},
		}
		if s.driver == "pgx" {
			ways = append(ways, func(ctx context.Context) (string, error) {
				const query = `SELECT name FROM users WHERE name <> @other AND id = @id`
				return text(ctx, in.db, query, pgx.QueryExecModeExec, pgx.NamedArgs{"id": 1, "other": "2"})
			})
		} else if !s.isPostgres() {
			ways = append(ways, func(ctx context.Context) (string, error) {
				return text(ctx, in.db, `SELECT name FROM users WHERE id = :id`, sql.Named("id", 1))
			})
		}
		var probes []*probe
		for _, way := range ways {
			probes = append(probes, in.probe(way))
			probes[len(probes)-1].wantStored("Ada")
		}
		if s.isPostgres() {
			in.change(`UPDATE users SET name = 'Bob' WHERE id = 2`)
			for _, p := range probes {
				p.wantHit("Ada")
			}
		}
		in.change(`UPDATE users SET name = 'Eve' WHERE id = 1`)
		for _, p := range probes {
			p.wantStored("Eve")
		}
	})
}

// inTx runs some statements, and then a query, in a transaction.
func inTx(ctx context.Context, db *sql.DB, opts *sql.TxOptions, first []string, query string, args ...any) (string, error) {
	tx := must(db.BeginTx(ctx, opts))
	defer func() { _ = tx.Rollback() }()
	for _, statement := range first {
		must(tx.ExecContext(ctx, statement))
	}
	return text(ctx, tx, query, args...)
}

func TestHandlersDependOnTheirQueries(t *testing.T) {
	in, runs := newSite(t, "pgx").start(), 0
	read := func(ctx context.Context) string {
		runs++
		return must(text(ctx, in.db, nameOf, 1))
	}
	pages := must(httpcache.New(in.cache, httpcache.Options{Name: "pages", TTL: time.Hour, Public: true}))
	page := pages.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		io.WriteString(w, read(context.Background()))
	}))
	calls := must(callcache.New(in.cache, callcache.Options{Name: "calls", TTL: time.Hour, Public: true}))
	health := serveHealth(t, in.cache, func(ctx context.Context) int { return len(read(ctx)) })

	readAll := func() string {
		w := httptest.NewRecorder()
		page.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		reply := must(calls.Do(t.Context(), nil, func(ctx context.Context) ([]byte, error) { return []byte(read(ctx)), nil }))
		status := must(health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})).GetStatus()
		return fmt.Sprintf("%s %s %d, %d runs", w.Body, reply, status, runs)
	}
	wantEqual(t, "at first", readAll(), "Ada Ada 3, 3 runs")
	in.change(`UPDATE users SET name = 'Bob' WHERE id = 2`)
	wantEqual(t, "after another row's change", readAll(), "Ada Ada 3, 3 runs")
	in.change(`UPDATE users SET name = 'Al' WHERE id = 1`)
	wantEqual(t, "after its own", readAll(), "Al Al 2, 6 runs")
}

type healthServer struct {
	grpc_health_v1.UnimplementedHealthServer
	status func(context.Context) int
}

func (h healthServer) Check(ctx context.Context, _ *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	return &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_ServingStatus(h.status(ctx))}, nil
}

func serveHealth(t *testing.T, c *cache.Cache, status func(context.Context) int) grpc_health_v1.HealthClient {
	cached := must(grpccache.New(c, grpccache.Options{Methods: map[string]grpccache.Method{
		grpc_health_v1.Health_Check_FullMethodName: {TTL: time.Hour, Public: true},
	}}))
	server, listener := grpc.NewServer(grpc.UnaryInterceptor(cached.UnaryServer())), must(net.Listen("tcp", "127.0.0.1:0"))
	grpc_health_v1.RegisterHealthServer(server, healthServer{status: status})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	conn := must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { conn.Close() })
	return grpc_health_v1.NewHealthClient(conn)
}

func TestAWriteDuringALoadSpoilsOnlyTheLoadsThatReadItsRow(t *testing.T) {
	in := newSite(t, "pgx").start()
	var meanwhile string
	p := in.probe(func(ctx context.Context) (string, error) {
		defer func() {
			if meanwhile != "" {
				in.change(meanwhile)
			}
			meanwhile = ""
		}()
		return text(ctx, in.db, nameOf, 1)
	})
	meanwhile = `UPDATE users SET name = 'Bob' WHERE id = 2`
	p.wantStored("Ada")

	check(p.entity.Invalidate(t.Context(), 1))
	meanwhile = `UPDATE users SET name = 'Eve' WHERE id = 1`
	p.want("Ada")
	p.want("Eve")
}

func TestASnapshotThatIsOlderThanItsQueryLeavesNothingStale(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		in := s.start()
		begins := [][]string{{"BEGIN"}, {"SAVEPOINT a"}}
		if s.isPostgres() {
			begins = [][]string{
				{"BEGIN ISOLATION LEVEL REPEATABLE READ"},
				{"BEGIN", "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"},
				{"SET default_transaction_isolation = 'repeatable read'", "START TRANSACTION"},
			}
		}
		for i, begin := range begins {
			before, after := must(text(t.Context(), s.outside, nameOf, 1)), fmt.Sprint("name", i)
			var p *probe
			p = in.probe(func(ctx context.Context) (string, error) {
				conn := must(in.db.Conn(ctx))
				defer conn.Close()
				for _, statement := range begin {
					must(conn.ExecContext(ctx, statement))
				}
				defer func() { _, _ = conn.ExecContext(ctx, "ROLLBACK") }()
				must(text(ctx, conn, `SELECT title FROM notes WHERE id = 10`)) // takes the snapshot
				if p.loads.Load() == 1 {
					in.change(`UPDATE users SET name = '` + after + `' WHERE id = 1`)
				}
				return text(ctx, conn, nameOf, 1)
			})
			p.want(before)
			p.wantStored(after)
		}
	})
}

func TestOpenRowsHoldASnapshotOnSQLite(t *testing.T) {
	onDrivers(t, func(t *testing.T, s *site) {
		in := s.start()
		conn := must(in.db.Conn(t.Context()))
		defer conn.Close()
		rows := must(conn.QueryContext(t.Context(), `SELECT id FROM notes`))
		rows.Next()
		in.change(`UPDATE users SET name = 'Eve' WHERE id = 1`)
		p := in.probe(func(ctx context.Context) (string, error) { return text(ctx, conn, nameOf, 1) })
		p.wantNotStored("Ada", "shares the snapshot")
		check(rows.Close())
		p.wantStored("Eve")
	}, "sqlite", "sqlite3")
}

func TestWhatWasReadInATransactionThatMayRollBackIsNotStored(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		in, ctx := s.start(), t.Context()
		const rename = `UPDATE users SET name = 'Eve' WHERE id = 1`

		tx := must(in.db.Begin())
		must(tx.Exec(rename))
		in.probe(func(ctx context.Context) (string, error) { return text(ctx, tx, nameOf, 1) }).
			wantNotStored("Eve", "a transaction that the load did not begin")
		check(tx.Rollback())

		conn := must(in.db.Conn(ctx))
		defer conn.Close()
		onConn := in.probe(func(ctx context.Context) (string, error) { return text(ctx, conn, nameOf, 1) })
		for _, statements := range [][]string{{"/* a */ begin", rename}, {"BEGIN; " + rename}} {
			for _, statement := range statements {
				must(conn.ExecContext(ctx, statement))
			}
			onConn.wantNotStored("Eve", "did not begin")
			must(conn.ExecContext(ctx, "ROLLBACK"))
		}
		onConn.wantStored("Ada")

		in.probe(func(ctx context.Context) (string, error) { return inTx(ctx, in.db, nil, []string{rename}, nameOf, 1) }).
			wantNotStored("Eve", "it may write")
	})
}

func TestAStatementThatCannotBeAnalysedRunsAsItWould(t *testing.T) {
	in := newSite(t, "pgx",
		`CREATE SEQUENCE runs`,
		`CREATE FUNCTION hidden(bigint) RETURNS text LANGUAGE plpgsql AS
		 $$ BEGIN PERFORM nextval('runs'); RETURN (SELECT name FROM users WHERE id = $1); END $$`,
	).start()
	p := in.query(`SELECT hidden($1) WHERE $2 <> 'a literal'`, 1, "an argument")
	p.wantNotStored("Ada", "hidden")
	wantEqual(t, "runs", must(text(t.Context(), in.outside, `SELECT last_value FROM runs`)), "2")
	log := in.log.String()
	if strings.Count(log, "is not stored") != 1 || strings.Contains(log, "an argument") || strings.Contains(log, "a literal") {
		t.Errorf("want one line, without values:\n%s", log)
	}

	// The analysis of a bad statement neither changes its error, nor fails the transaction before it.
	_, want := text(t.Context(), in.outside, `SELECT absent FROM users`)
	in.probe(func(ctx context.Context) (string, error) {
		_, err := inTx(ctx, in.db, nil, nil, `SELECT absent FROM users`)
		return err.Error(), nil
	}).want(want.Error())
}

func TestATableThatIsMadeLaterSaysThatItIsUnwatched(t *testing.T) {
	onDrivers(t, func(t *testing.T, s *site) {
		in := s.start()
		must(in.db.Exec(`CREATE TABLE later (id bigint PRIMARY KEY)`))
		p := in.query(`SELECT count(*) FROM later`)
		p.wantNotStored("0", "later, which is not watched")
		check(in.watcher.Install(t.Context()))
		check(in.watcher.Sync(t.Context()))
		p.wantStored("0")
		must(in.db.Exec(`INSERT INTO later VALUES (1)`))
		p.want("1")
	}, "pgx", "sqlite")
}

func TestAViewThatIsChangedThroughTheHandleDropsItsResults(t *testing.T) {
	onDrivers(t, func(t *testing.T, s *site) {
		must(s.outside.Exec(`CREATE VIEW pick AS SELECT name AS shown FROM users WHERE id = 1`))
		in := s.start()
		p := in.query(`SELECT shown FROM pick`)
		p.wantStored("Ada")
		must(in.db.Exec(`DROP VIEW pick; CREATE VIEW pick AS SELECT title AS shown FROM notes WHERE id = 10`))
		p.wantStored("first")
		must(in.db.Exec(`UPDATE notes SET title = 'changed'`))
		p.want("changed")
	}, "pgx", "sqlite")
}

func TestNothingIsStoredBeforeStartOrForAnotherCache(t *testing.T) {
	s := newSite(t, "sqlite")
	idle := s.open()
	idle.query(nameOf, 1).wantNotStored("Ada", "the watcher has not started")

	in := s.start()
	p := idle.probe(func(ctx context.Context) (string, error) { return text(ctx, in.db, nameOf, 1) })
	p.instance = in // whose log it is
	p.wantNotStored("Ada", "another cache")
}

func TestExplainAndTheStatusPageSayWhatAStatementDependsOn(t *testing.T) {
	in := newSite(t, "pgx").start(func(s *setup) { s.Busy = []string{"users.seen"} })
	const join = `SELECT u.name FROM notes n JOIN users u ON u.id = n.user_id WHERE n.id = $1`
	for query, want := range map[string]string{
		nameOf:                       "users by id",
		join:                         "notes by id, users by id (join)",
		`SELECT count(*) FROM notes`: "notes",
		`SELECT seen FROM users`:     "not stored: it reads users.seen, which is a Busy column",
		`DELETE FROM notes`:          "not stored: it is not a query",
	} {
		wantEqual(t, query, must(in.watcher.Explain(t.Context(), query)).String(), want)
	}
	wantEqual(t, "columns", fmt.Sprint(must(in.watcher.Explain(t.Context(), nameOf)).Reads[0].Columns), "[id name]")
	in.query(`SELECT count(*) FROM notes`).want("2")

	in.query(join, 10).want("Ada")
	in.query(`SELECT seen FROM users WHERE id = 1`).want("0")
	page := in.statusPage()
	for _, words := range []string{"JOIN users u", "which is a Busy column"} {
		if !strings.Contains(page, words) {
			t.Errorf("the status page does not say %q", words)
		}
	}
}

func TestOpenRefusesWhatCannotBeWatched(t *testing.T) {
	c := newSite(t, "sqlite").open().cache
	for _, test := range []struct{ driver, location, want string }{
		{"absent", "", `unknown driver "absent"`},
		{"other", "", "set Options.Dialect"},
		{"sqlite", ":memory:", "use a file"},
		{"sqlite3", "file:a?mode=memory", "use a file"},
	} {
		_, err := sqlwatch.Open(c, test.driver, test.location, sqlwatch.Options{})
		wantMention(t, err, test.want)
	}
}

type otherDriver struct{ driver.Driver }

func init() { sql.Register("other", otherDriver{}) }
