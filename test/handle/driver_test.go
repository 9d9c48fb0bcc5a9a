package handle_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/lib/pq"
)

// transcript describes all that a caller can learn from a query.
func transcript(rows *sql.Rows, err error) string {
	if err != nil {
		return describeError(err)
	}
	defer rows.Close()
	var b strings.Builder
	for more := true; more; more = rows.NextResultSet() {
		types, _ := rows.ColumnTypes()
		for _, c := range types {
			fmt.Fprintln(&b, c.Name(), c.DatabaseTypeName(), c.ScanType(),
				fmt.Sprint(c.Length()), fmt.Sprint(c.Nullable()), fmt.Sprint(c.DecimalSize()))
		}
		for rows.Next() {
			values := make([]any, len(types))
			for i := range values {
				values[i] = &values[i]
			}
			check(rows.Scan(values...))
			for _, value := range values {
				fmt.Fprintf(&b, "%T %#[1]v; ", value)
			}
			b.WriteString("\n")
		}
	}
	return b.String() + describeError(rows.Err())
}

func describeError(err error) string { return fmt.Sprintf("%T %[1]v", err) }

func outcome(result sql.Result, err error) string {
	if err != nil {
		return describeError(err)
	}
	n, nErr := result.RowsAffected()
	_, idErr := result.LastInsertId()
	return fmt.Sprint(n, nErr, idErr)
}

// withKinds adds a table with a column of each common type.
func (s *site) withKinds() *site {
	statements := `
		CREATE TABLE kinds (id integer PRIMARY KEY, t text, v varchar(9), b blob, f real, n numeric(6,2), ok boolean, at datetime);
		INSERT INTO kinds VALUES (1, 'é', '', x'00ff', 1.5, 12.5, true, '2020-02-29 12:00:00.123+02:00'),
			(2, NULL, NULL, x'', NULL, 'text', false, '2020-02-29 12:00:00'), (3, '', 'v', NULL, -0.0, NULL, NULL, NULL)`
	if s.isPostgres() {
		statements = `
		CREATE TABLE kinds (id int2 PRIMARY KEY, t text, v varchar(9), b bytea, f real, n numeric(6,2), ok boolean,
			at timestamptz, local timestamp, day date, clock timetz, j jsonb, u uuid, list int[], span interval);
		INSERT INTO kinds VALUES (1, 'é', '', '\x00ff', 1.1, 12.5, true, '2020-07-29 12:00:00.123+02', '1900-01-01', '2020-02-29',
			'12:00+05:30', '{"a": [1]}', gen_random_uuid(), '{1,NULL}', '1 day');
		INSERT INTO kinds (id, b, f, at, ok) VALUES (2, '', 'NaN', 'infinity', false), (3, NULL, NULL, NULL, NULL)`
		must(s.outside.Exec(`ALTER DATABASE ` + s.name + ` SET timezone = 'Europe/Berlin'`))
		s.outside.SetMaxIdleConns(0) // so that it gets that zone too
		s.outside.SetMaxIdleConns(2)
	}
	must(s.outside.Exec(statements))
	return s
}

// scripts do things that must end the same on any handle of the site. They leave its rows as they were.
func (s *site) scripts() map[string]func(context.Context, *sql.DB) string {
	query := func(query string, args ...any) func(context.Context, *sql.DB) string {
		return func(ctx context.Context, db *sql.DB) string { return transcript(db.QueryContext(ctx, query, args...)) }
	}
	prepared := func(query string, args ...any) func(context.Context, *sql.DB) string {
		return func(ctx context.Context, db *sql.DB) string {
			stmt, err := db.PrepareContext(ctx, query)
			if err != nil {
				return describeError(err)
			}
			defer stmt.Close()
			return transcript(stmt.QueryContext(ctx, args...))
		}
	}
	slow := `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n`
	scripts := map[string]func(context.Context, *sql.DB) string{
		"types":             query(`SELECT * FROM kinds ORDER BY id`),
		"no rows":           query(`SELECT * FROM kinds WHERE id = $1`, 9),
		"prepared":          prepared(`SELECT * FROM kinds WHERE id = $1`, int8(1)),
		"returning":         query(`UPDATE kinds SET t = t WHERE id = 1 RETURNING *`),
		"two results":       query(`SELECT 1 AS a; SELECT 'b' AS b, 2 AS c`),
		"named":             query(`SELECT name FROM users WHERE id = @id`, sql.Named("id", 1)),
		"a pointer":         query(nameOf, new(int64(2))),
		"a valuer":          query(nameOf, sql.NullInt64{Int64: 1, Valid: true}),
		"a bad argument":    query(nameOf, struct{}{}),
		"too few":           prepared(nameOf),
		"bad syntax":        query(`SELECT FROM WHERE`),
		"bad when prepared": prepared(`SELECT absent FROM users`),
		"a late error":      query(`SELECT abs(-9223372036854775805 - id) FROM kinds ORDER BY id`),
		"an error in a row that is not read": func(ctx context.Context, db *sql.DB) string {
			first, err := text(ctx, db, `SELECT abs(-9223372036854775805 - column1) FROM (VALUES (1), (3)) AS v`)
			return first + describeError(err)
		},
		"exec": func(ctx context.Context, db *sql.DB) string {
			return outcome(db.ExecContext(ctx, `UPDATE users SET name = name`)) +
				outcome(db.ExecContext(ctx, `INSERT INTO users (id, name) VALUES (1, 'Twin')`))
		},
		"a timeout": func(ctx context.Context, db *sql.DB) string {
			ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			_, err := text(ctx, db, slow)
			return fmt.Sprint(err != nil, ctx.Err())
		},
		"cancelled": func(ctx context.Context, db *sql.DB) string {
			ctx, cancel := context.WithCancel(ctx)
			cancel()
			return transcript(db.QueryContext(ctx, nameOf, 1))
		},
		"the driver": func(_ context.Context, db *sql.DB) string { return fmt.Sprintf("%T %v", db.Driver(), db.Ping()) },
	}
	switch s.driver {
	case "pgx":
		scripts["plain types"] = query(`SELECT id, t, v, b, f, n, ok, at, local, day, clock, u, span FROM kinds ORDER BY id`)
		scripts["a slice"] = query(`SELECT name FROM users WHERE id = ANY($1) ORDER BY id`, []int64{1, 2})
		scripts["options"] = query(`SELECT name FROM users WHERE id = @id`, pgx.QueryExecModeExec, pgx.NamedArgs{"id": 2})
	case "postgres":
		scripts["an array"] = query(`SELECT name FROM users WHERE id = ANY($1) ORDER BY id`, pq.Array([]int64{1, 2}))
	}
	return scripts
}

func TestTheHandleBehavesAsTheDriversOwn(t *testing.T) {
	onEachDriver(t, func(t *testing.T, s *site) {
		in := s.withKinds().start()
		for name, script := range s.scripts() {
			want := script(t.Context(), s.outside)
			wantEqual(t, name, script(t.Context(), in.db), want)
			inLoad := in.probe(func(ctx context.Context) (string, error) { return script(ctx, in.db), nil })
			wantEqual(t, name+", in a load", must(inLoad.entity.Get(t.Context(), 1)), want)
		}
	})
}

// A plainConnector opens connections whose Commit only sends COMMIT, as older releases of the SQLite drivers do.
type plainConnector struct{ *site }

type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

type plainConn struct{ sqliteConn }

type plainTx struct {
	driver.Tx
	conn plainConn
}

func (c plainConnector) Driver() driver.Driver { return c.outside.Driver() }

func (c plainConnector) Connect(context.Context) (driver.Conn, error) {
	return plainConn{must(c.Driver().Open(c.location + "&_foreign_keys=1")).(sqliteConn)}, nil
}

func (c plainConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	tx, err := c.sqliteConn.BeginTx(ctx, opts)
	return plainTx{tx, c}, err
}

func (tx plainTx) Commit() error {
	_, err := tx.conn.ExecContext(context.Background(), "COMMIT", nil)
	return err
}

func TestWhatAFailedCommitLeavesOpenIsNotStored(t *testing.T) {
	in := newSite(t, "sqlite3", `CREATE TABLE likes (note bigint REFERENCES notes DEFERRABLE INITIALLY DEFERRED)`).start()
	db := sql.OpenDB(in.watcher.Track(plainConnector{in.site}))
	defer db.Close()
	db.SetMaxOpenConns(1)
	tx := must(db.Begin())
	must(tx.Exec(`UPDATE users SET name = 'Eve'; INSERT INTO likes VALUES (99)`))
	wantMention(t, tx.Commit(), "FOREIGN KEY")
	p := in.nameFrom(db)
	p.wantNotStored("Eve", "did not begin")
	must(db.Exec("ROLLBACK"))
	p.wantStored("Ada")
}
