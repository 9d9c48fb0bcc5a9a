package sqlwatch

import (
	"context"
	"database/sql"
	"time"
)

// queryTimeout bounds one piece of the relay's work in the database.
const queryTimeout = 10 * time.Second

// A dialect is what differs between the databases.
type dialect interface {
	// name returns the name of its Dialect constant.
	name() string

	// schema returns the statements that make the watcher's tables, and the triggers of rows.
	schema(ctx context.Context, rows []*Rows) ([]string, error)
	// dropSchema returns the statements that remove all that any build's schema made.
	dropSchema(ctx context.Context) ([]string, error)
	// migrate runs such statements, all or none, while no other instance does.
	migrate(ctx context.Context, statements []string) error

	// do runs f, whose statements each see all that was committed before them.
	do(ctx context.Context, f func(session) error) error
	// installed reports whether the watcher's own tables exist.
	installed(s session) (bool, error)
	// hasReplicas reports whether another server follows this one.
	hasReplicas(s session) (bool, error)
	// inspect returns a finding for each of rows.
	inspect(s session, rows []*Rows) ([]finding, error)

	// head reads the state of the outbox, for the relay with this id.
	head(s session, relay string) (head, error)
	// within returns a condition for the outbox rows of a span, which uses parameters from $1.
	within(span) (condition string, args []any)
	// age returns an expression for the seconds since a time that is written as in the outbox.
	age(expression string) string
	// lockState returns a condition on the state row that fails, rather than waits, if another relay has locked it.
	lockState() string

	// join counts a relay among those that take turns, for the time of its lease, or until leave.
	join(ctx context.Context, relay string, lease time.Duration) error
	leave(ctx context.Context, relay string) error
}

// A finding is what the database's catalogue says of one Rows.
type finding struct {
	unfit       error  // why the table or a column cannot be watched; if it is set, the fields below are zero
	kinds       []kind // of the columns
	triggered   bool   // the triggers are in place and enabled
	fingerprint string // changes when rows may have changed without a trigger's firing
}

// A session runs statements whose parameters are $1, $2 and so on.
type session struct {
	ctx  context.Context
	conn interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
	rewrite func(query string) string // nil if the driver takes queries as they are
}

func (s session) text(query string) string {
	if s.rewrite == nil {
		return query
	}
	return s.rewrite(query)
}

func (s session) exec(query string, args ...any) error {
	_, err := s.conn.ExecContext(s.ctx, s.text(query), args...)
	return err
}

// each scans every row of a query into dest, and then calls row, if that is not nil.
func (s session) each(query string, args, dest []any, row func()) error {
	rows, err := s.conn.QueryContext(s.ctx, s.text(query), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(dest...); err != nil {
			return err
		}
		if row != nil {
			row()
		}
	}
	return rows.Err()
}

// scan reads the one row of a query, and leaves dest alone if there is none.
func (s session) scan(query string, args []any, dest ...any) error {
	return s.each(query, args, dest, nil)
}
