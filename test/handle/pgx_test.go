package handle_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/lamina/lamina/sqlwatch/pgxwatch"
)

// A counter counts a connection's queries.
type counter struct{ atomic.Int64 }

func (c *counter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	c.Add(1)
	return ctx
}

func (*counter) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func (in *instance) pool(tracer pgx.QueryTracer) *pgxpool.Pool {
	config := must(pgxpool.ParseConfig(in.location))
	config.MaxConns = 1
	config.ConnConfig.Tracer = tracer
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		must(conn.Exec(ctx, `SET TIME ZONE 'Asia/Tokyo'`))
		_, err := conn.Prepare(ctx, "name", nameOf)
		return err
	}
	pgxwatch.Track(in.watcher, config)
	pool := must(pgxpool.NewWithConfig(in.t.Context(), config))
	in.t.Cleanup(pool.Close)
	return pool
}

func scan(row pgx.Row) (value string, err error) {
	err = row.Scan(&value)
	return value, err
}

func batchOf(statements ...string) *pgx.Batch {
	batch := new(pgx.Batch)
	for _, statement := range statements {
		batch.Queue(statement)
	}
	return batch
}

func TestANativePoolsQueriesAreDependencies(t *testing.T) {
	in, theirs := newSite(t, "pgx").start(), new(counter)
	pool := in.pool(theirs)
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	lastOf := func(ctx context.Context, first string) (string, error) {
		results := pool.SendBatch(ctx, batchOf(first, `SELECT name FROM users WHERE id = 1`))
		defer results.Close()
		must(results.Exec())
		return scan(results.QueryRow())
	}
	var probes []*probe
	for _, way := range []func(context.Context) (string, error){
		func(ctx context.Context) (string, error) { return scan(pool.QueryRow(ctx, nameOf, 1)) },
		func(context.Context) (string, error) { return scan(pool.QueryRow(context.Background(), "name", 1)) },
		func(ctx context.Context) (string, error) { return lastOf(ctx, `SELECT title FROM notes WHERE id = 10`) },
		func(ctx context.Context) (string, error) { return text(ctx, db, nameOf, 1) },
		func(ctx context.Context) (string, error) {
			return scan(pool.QueryRow(ctx, `SELECT name FROM users WHERE id = @id`, pgx.NamedArgs{"id": 1}))
		},
		func(ctx context.Context) (string, error) {
			tx := must(pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}))
			defer func() { _ = tx.Rollback(ctx) }()
			return scan(tx.QueryRow(ctx, `SELECT u.name FROM notes n JOIN users u ON u.id = n.user_id WHERE n.id = $1`, 10))
		},
	} {
		probes = append(probes, in.probe(way))
		probes[len(probes)-1].wantStored("Ada")
	}
	in.change(`UPDATE users SET name = 'Bob' WHERE id = 2`)
	for _, p := range probes {
		p.wantHit("Ada")
	}
	in.change(`UPDATE users SET name = 'Eve' WHERE id = 1`)
	for _, p := range probes {
		p.wantStored("Eve")
	}
	if theirs.Load() == 0 {
		t.Error("the service's own tracer was dropped")
	}

	in.probe(func(ctx context.Context) (string, error) { return lastOf(ctx, `SET LOCAL search_path = public`) }).
		wantNotStored("Eve", "its batch holds more than queries")

	conn := must(pool.Acquire(t.Context()))
	defer conn.Release()
	check(conn.Conn().PgConn().Exec(t.Context(), `BEGIN; UPDATE users SET name = 'Zoe'`).Close())
	in.probe(func(ctx context.Context) (string, error) { return scan(conn.QueryRow(ctx, nameOf, 1)) }).
		wantNotStored("Zoe", "did not begin")
}

func TestANativePoolsWritesReturnOnceTheCacheHasThem(t *testing.T) {
	in, ctx := newSite(t, "pgx", renaming).start(), t.Context()
	pool, p := in.pool(nil), in.query(nameOf, 1)
	p.wantStored("Ada")
	for way, write := range map[string]func(string){
		"Exec":      func(name string) { must(pool.Exec(ctx, rename, name)) },
		"RETURNING": func(name string) { must(scan(pool.QueryRow(ctx, rename+" RETURNING name", name))) },
		"a batch": func(name string) {
			batch := batchOf(`SELECT 1`)
			batch.Queue(rename, name)
			check(pool.SendBatch(ctx, batch).Close())
		},
		"CopyFrom": func(name string) {
			must(pool.CopyFrom(ctx, pgx.Identifier{"renames"}, []string{"name"}, pgx.CopyFromRows([][]any{{name}})))
		},
		"Commit": func(name string) {
			check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				return pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error {
					_, err := nested.Exec(ctx, rename, name)
					return err
				})
			}))
		},
	} {
		for i := range 3 {
			name := fmt.Sprint(way, i)
			write(name)
			p.want(name)
		}
	}
}
