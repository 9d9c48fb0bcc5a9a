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
)

//go:embed schema.sql
var sampleData string

// A database is SQLite or PostgreSQL. The catalogue's SQL suits both.
type database struct {
	*sql.DB // stands for another program, which knows nothing of the cache

	driver, dataSource string
}

// openSQLite opens a file, and adds the sample data that it lacks.
func openSQLite(ctx context.Context, path string) (database, error) {
	const options = "?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_txlock=immediate"
	dataSource := "file:" + url.PathEscape(path) + options
	db, err := sql.Open("sqlite", dataSource)
	if err != nil {
		return database{}, err
	}
	if _, err := db.ExecContext(ctx, sampleData); err != nil {
		return database{}, errors.Join(fmt.Errorf("database %q: %w", path, err), db.Close())
	}
	return database{db, "sqlite", dataSource}, nil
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
	setUp := "SELECT pg_advisory_xact_lock(915); CREATE SCHEMA IF NOT EXISTS " + schema + ";" + sampleData
	if _, err := db.ExecContext(ctx, setUp); err != nil {
		return database{}, errors.Join(fmt.Errorf("check DATABASE_URL, or unset it: %w", err), db.Close())
	}
	return database{db, "pgx", stdlib.RegisterConnConfig(config)}, nil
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
	return tx.Commit()
}
