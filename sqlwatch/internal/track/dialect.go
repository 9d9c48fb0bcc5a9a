package track

import (
	"context"
	"embed"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/dialect"
	"github.com/lamina/lamina/sqlwatch/internal/plan"
	"github.com/lamina/lamina/sqlwatch/internal/postgres"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// A Dialect is what following a connection needs to know of its database.
type Dialect struct {
	name  string          // starts the names of its statements
	words sqltext.Dialect // how its text is split

	inTransaction func(context.Context, plan.Conn) (bool, error)
	newAnalyzer   func(func() *catalog.Catalog) *plan.Analyzer
}

// isSQLite reports whether every transaction has a snapshot, and statements that overlap share one.
func (d *Dialect) isSQLite() bool { return d.words == sqltext.SQLite }

const (
	databaseRow = "(database)"
	standbyRow  = "(standby)"
)

// resultSettings are those of PostgreSQL's own settings that can change what a query means or gives.
var resultSettings = []string{
	"role", "search_path", "row_security", "default_transaction_isolation", "timezone", "timezone_abbreviations",
	"datestyle", "intervalstyle", "extra_float_digits", "bytea_output", "client_encoding", "lc_monetary",
	"lc_numeric", "lc_time", "default_text_search_config", "xmlbinary", "xmloption", "array_nulls",
	"backslash_quote", "standard_conforming_strings", "transform_null_equals", "quote_all_identifiers",
	"gin_fuzzy_search_limit",
}

//go:embed session.sql
var files embed.FS

// sqlNamed returns a statement of that file.
var sqlNamed = dialect.NewTemplates(files, dialect.QuoteText).Bind(struct {
	ResultSettings             []string
	DatabaseRow, StandbyRow    string
	DatabaseQuery, ServerQuery func() string
}{resultSettings, databaseRow, standbyRow, postgres.DatabaseQuery, postgres.ServerQuery})

// The dialects.
var (
	Postgres = &Dialect{"postgres", sqltext.Postgres, postgresInTransaction, plan.NewPostgres}
	SQLite   = &Dialect{"sqlite", sqltext.SQLite, sqliteInTransaction, plan.NewSQLite}
)

// postgresInTransaction makes a setting that lasts until the transaction's end, and looks whether it is still there.
// Unlike a query, that takes no snapshot. In a transaction that has failed, it fails too.
func postgresInTransaction(ctx context.Context, conn plan.Conn) (bool, error) {
	const setLocal = "SET LOCAL lamina.in_transaction = 'on'; SHOW lamina.in_transaction" // alone, it would log a warning
	if err := conn.Exec(ctx, setLocal); err != nil {
		return false, err
	}
	rows, err := conn.Query(ctx, "SHOW lamina.in_transaction")
	return len(rows) == 1 && rows[0][0] == "on", err
}

// sqliteInTransaction begins a transaction that takes no lock, which SQLite refuses within another.
func sqliteInTransaction(ctx context.Context, conn plan.Conn) (bool, error) {
	err := conn.Exec(ctx, "BEGIN DEFERRED; COMMIT")
	if err != nil && strings.Contains(err.Error(), "within a transaction") {
		return true, nil
	}
	return false, err
}
