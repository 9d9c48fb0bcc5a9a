package sqlwatch

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"
)

// sqlite relays outside transactions: a driver may be set to take the write lock for each one.
// A poll is a read inside the process, so relays need not take turns.
type sqlite struct {
	db    *sql.DB
	names names
}

func (q *sqlite) name() string { return "SQLite" }

const sqliteBusyPause = 5 * time.Millisecond

// sqliteBusy goes by SQLite's own message, since each driver has its own type of error.
func sqliteBusy(err error) bool { return strings.Contains(err.Error(), "is locked") }

func (q *sqlite) do(ctx context.Context, f func(session) error) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return f(session{ctx: ctx, conn: patientDB{q.db}, rewrite: func(query string) string { return strings.ReplaceAll(query, "$", "?") }})
}

// A patientDB waits for SQLite's lock even if its connections have no busy timeout.
type patientDB struct{ db *sql.DB }

func (p patientDB) ExecContext(ctx context.Context, query string, args ...any) (result sql.Result, err error) {
	err = whileBusy(ctx, sqliteBusyPause, sqliteBusy, func() error {
		result, err = p.db.ExecContext(ctx, query, args...)
		return err
	})
	return result, err
}

func (p patientDB) QueryContext(ctx context.Context, query string, args ...any) (rows *sql.Rows, err error) {
	err = whileBusy(ctx, sqliteBusyPause, sqliteBusy, func() error {
		rows, err = p.db.QueryContext(ctx, query, args...)
		return err
	})
	return rows, err
}

func (q *sqlite) migrate(ctx context.Context, statements []string) error {
	return whileBusy(ctx, sqliteBusyPause, sqliteBusy, func() error {
		tx, err := q.db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		for _, statement := range statements {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				_ = tx.Rollback() // err is the cause
				return err
			}
		}
		return tx.Commit()
	})
}

func (q *sqlite) head(s session, _ string) (head, error) {
	h := head{fleet: 1}
	err := s.scan("SELECT epoch, sent_below, 1 + coalesce((SELECT seq FROM sqlite_sequence WHERE name = $1), 0) FROM "+q.names.state,
		[]any{q.names.outbox}, &h.now.epoch, &h.sent.below, &h.now.below)
	if err == nil && h.now.epoch == "" {
		err = errors.New(q.names.state + " is empty: " + advice)
	}
	h.sent.epoch = h.now.epoch
	return h, err
}

func (q *sqlite) within(sp span) (string, []any) {
	return "xid >= $1 AND xid < $2", []any{sp.from.below, sp.to.below}
}

func (q *sqlite) age(expression string) string { return "(julianday() - " + expression + ") * 86400" }

func (q *sqlite) lockState() string { return "true" }

func (q *sqlite) join(context.Context, string, time.Duration) error { return nil }

func (q *sqlite) leave(context.Context, string) error { return nil }
