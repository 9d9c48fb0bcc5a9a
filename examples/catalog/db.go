package main

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"net/url"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
)

//go:embed schema.sql
var sampleData string

// A database is SQLite or PostgreSQL. The catalogue's SQL suits both.
type database struct {
	*sql.DB
	dialect sqlwatch.Dialect
}

// openSQLite opens a file, and adds the sample data that it lacks.
func openSQLite(ctx context.Context, path string) (database, error) {
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(path)+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate")
	if err != nil {
		return database{}, err
	}
	if _, err := db.ExecContext(ctx, sampleData); err != nil {
		return database{}, errors.Join(fmt.Errorf("database %q: %w", path, err), db.Close())
	}
	return database{db, sqlwatch.SQLite}, nil
}

// openPostgres keeps the sample data in a schema of its own, away from the database's other tables.
func openPostgres(ctx context.Context, url, schema string) (database, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return database{}, errors.New("DATABASE_URL is not like postgres://user:password@host:5432/database")
	}
	config.RuntimeParams["search_path"] = schema
	db := stdlib.OpenDB(*config)
	// The lock lets several instances start at once.
	if _, err := db.ExecContext(ctx, "SELECT pg_advisory_xact_lock(915); CREATE SCHEMA IF NOT EXISTS "+schema+";"+sampleData); err != nil {
		return database{}, errors.Join(fmt.Errorf("check DATABASE_URL, or unset it: %w", err), db.Close())
	}
	return database{db, sqlwatch.Postgres}, nil
}

// A querier is a database or a transaction.
type querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

type txKey struct{}

// conn returns the transaction that ctx belongs to, or else the database.
func (c *Catalog) conn(ctx context.Context) querier {
	if tx, ok := ctx.Value(txKey{}).(*sql.Tx); ok {
		return tx
	}
	return c.db
}

// InTx runs f in a transaction. Its reads skip the cache, since they may see rows that are then rolled back.
func (c *Catalog) InTx(ctx context.Context, f func(context.Context) error) error {
	tx, err := c.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := f(cache.Bypass(context.WithValue(ctx, txKey{}, tx))); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	if err := tx.Commit(); err != nil {
		return err
	}
	return c.showWrites(ctx)
}

// showWrites lets the caller read what it has committed. Without it, that would take some tens of milliseconds.
func (c *Catalog) showWrites(ctx context.Context) error {
	if ctx.Value(txKey{}) != nil {
		return nil // nothing is committed yet
	}
	if err := c.watcher.Sync(ctx); !errors.Is(err, cache.ErrQueued) {
		return err
	}
	return nil // Redis is down: this instance sees the write now, and the others when it is back
}
