// Package pgxwatch puts a native pgx pool under a watcher, as [sqlwatch.Watcher.DB] is.
//
// A cached loader, HTTP handler or gRPC method that queries the pool depends on the rows that it could have read,
// and a write returns once the cache has it. That covers batches, transactions and CopyFrom, but not
// what is sent through a connection's PgConn.
//
// stdlib.OpenDBFromPool makes a *sql.DB of such a pool. It is tracked too, and its connections are pgx's own.
package pgxwatch

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/multitracer"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/lamina/lamina/sqlwatch"
	"github.com/lamina/lamina/sqlwatch/internal/track"
)

// Track changes config so that the pool that is made from it is tracked. The pool must lead to the watcher's
// database, or to a standby of it.
//
// Call it after setting the config's Tracer and AfterConnect, which it keeps. A pool is not tracked if either is
// replaced later.
func Track(w *sqlwatch.Watcher, config *pgxpool.Config) {
	track.Of(w).Use()
	t := new(tracer)
	if theirs := config.ConnConfig.Tracer; theirs != nil {
		config.ConnConfig.Tracer = multitracer.New(theirs, t)
	} else {
		config.ConnConfig.Tracer = t
	}
	afterConnect := config.AfterConnect
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		c := &connection{prepared: make(map[string]string)}
		conn.PgConn().CustomData()[connectionKey] = c
		if afterConnect != nil {
			if err := afterConnect(ctx, conn); err != nil {
				return err
			}
		}
		c.session = track.Of(w).NewSession(ctx, direct{conn, c})
		return nil
	}
}

// direct runs lamina's own statements on a connection. Those without arguments stay out of its statement cache.
type direct struct {
	conn  *pgx.Conn
	state *connection
}

func (d direct) Exec(ctx context.Context, statements string) error {
	return d.conn.PgConn().Exec(ctx, statements).Close()
}

func (d direct) Query(ctx context.Context, query string, args ...any) ([][]string, error) {
	d.state.ownQuery = true
	defer func() { d.state.ownQuery = false }()
	options := []any{pgx.QueryResultFormats{pgx.TextFormatCode}}
	if len(args) == 0 {
		options = append(options, pgx.QueryExecModeExec)
	}
	rows, _ := d.conn.Query(ctx, query, append(options, args...)...) // the rows hold the error too
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (texts []string, _ error) {
		for _, value := range row.RawValues() {
			texts = append(texts, string(value))
		}
		return texts, nil
	})
}
