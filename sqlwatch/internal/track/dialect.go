package track

import (
	"context"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/plan"
	"github.com/lamina/lamina/sqlwatch/internal/postgres"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// A Dialect is what following a connection needs to know of its database.
type Dialect struct {
	// settings gives a name and a value for all that a connection can change, and that can change a result.
	settings string
	// server gives rows of that form named databaseRow and standbyRow.
	server string
	// words says how its text is split.
	words sqltext.Dialect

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

// Postgres is the dialect of PostgreSQL. A setting with a dot in its name is an extension's.
var Postgres = &Dialect{
	words:         sqltext.Postgres,
	newAnalyzer:   plan.NewPostgres,
	inTransaction: postgresInTransaction,
	settings: `
SELECT pg_catalog.lower(name), setting FROM pg_catalog.pg_settings
WHERE pg_catalog.lower(name) IN ('` + strings.Join(resultSettings, "', '") + `')
   OR name LIKE '%.%' AND source IN ('session', 'client', 'user', 'database', 'database user')
UNION ALL SELECT 'role', current_user::text
UNION ALL SELECT 'session_authorization', session_user::text
UNION ALL SELECT 'temporary tables', (pg_catalog.pg_my_temp_schema() <> 0 AND EXISTS (
  SELECT FROM pg_catalog.pg_class WHERE relnamespace = pg_catalog.pg_my_temp_schema()))::text`,
	server: `
SELECT '` + databaseRow + `', (` + postgres.DatabaseQuery + `)
UNION ALL SELECT '` + standbyRow + `', (` + postgres.ServerQuery + `) WHERE pg_catalog.pg_is_in_recovery()`,
}

// SQLite is the dialect of SQLite.
var SQLite = &Dialect{
	settings: `
SELECT 'temporary tables', CAST(count(*) AS TEXT) FROM temp.sqlite_master
UNION ALL SELECT 'database ' || name, ':' || file FROM pragma_database_list WHERE name NOT IN ('main', 'temp')
UNION ALL SELECT 'case_sensitive_like', CAST('a' LIKE 'A' AS TEXT)
UNION ALL SELECT 'read_uncommitted', CAST(read_uncommitted AS TEXT) FROM pragma_read_uncommitted`,
	server:        `SELECT '` + databaseRow + `', file FROM pragma_database_list WHERE name = 'main'`,
	words:         sqltext.SQLite,
	newAnalyzer:   plan.NewSQLite,
	inTransaction: sqliteInTransaction,
}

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
