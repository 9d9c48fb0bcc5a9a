package sqlcache

import (
	"context"
	"database/sql/driver"
	"errors"
	"log/slog"
	"time"
)

// A conn is what database/sql takes for a connection. It borrows a real one only when it has to
// reach the database, and keeps that until it is itself put back in its pool.
type conn struct {
	h        *handle
	loan     *loan // nil if it has none
	prepared map[*stmt]driver.Stmt
}

// borrow makes sure that the conn has a loan.
func (c *conn) borrow(ctx context.Context) (err error) {
	if c.loan == nil {
		c.h.settings.passOn()
		c.loan, err = c.h.pool.borrow(ctx)
	}
	return err
}

// giveBack ends the loan, if there is one.
func (c *conn) giveBack() {
	if c.loan == nil {
		return
	}
	for _, prepared := range c.prepared {
		_ = prepared.Close() // its owner can still use the statement, unprepared
	}
	clear(c.prepared)
	c.h.pool.giveBack(c.loan)
	c.loan = nil
}

// startPatience is how long a program may take over its migrations before it starts the watcher.
const startPatience = time.Minute

// watcherHasStarted tells a program's queries from its migrations, which are neither counted nor remembered.
func (c *conn) watcherHasStarted(ctx context.Context) (bool, error) {
	if c.h.started.Load() {
		return true, nil
	}
	if err := c.borrow(ctx); err != nil {
		return false, err
	}
	if c.loan.Started() {
		c.h.started.Store(true)
		c.giveBack()
		return true, nil
	}
	if time.Since(c.h.opened) > startPatience {
		c.h.table.LogOnce(slog.LevelWarn, "sqlcache: nothing is cached, since the watcher has not started",
			"remedy", "Call its Start, after WatchAll and Install.")
	}
	return false, nil
}

// onLoan runs f on a real connection. If that turns out to be dead, database/sql decides whether to try again.
func onLoan[T any](ctx context.Context, c *conn, f func(*loan) (T, error)) (result T, err error) {
	if err := c.borrow(ctx); err != nil {
		return result, err
	}
	result, err = f(c.loan)
	if errors.Is(err, driver.ErrBadConn) {
		c.loan.broken = true
		c.h.pool.suspectAll()
	}
	return result, err
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	r := read{conn: c, text: query, args: args}
	return r.answer(ctx)
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	return c.exec(ctx, nil, query, args)
}

// exec runs a statement, which is prepared if s is not nil.
func (c *conn) exec(ctx context.Context, s *stmt, query string, args []driver.NamedValue) (driver.Result, error) {
	return onLoan(ctx, c, func(l *loan) (driver.Result, error) {
		args, err := l.Convert(args)
		if err != nil {
			return nil, err
		}
		if prepared, ok := c.prepared[s].(driver.StmtExecContext); ok {
			return prepared.ExecContext(ctx, args)
		}
		return l.ExecContext(ctx, query, args)
	})
}

// CheckNamedValue leaves the arguments as they are, for the real connection to convert.
func (c *conn) CheckNamedValue(*driver.NamedValue) error { return nil }

func (c *conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

func (c *conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	return onLoan(ctx, c, func(l *loan) (driver.Tx, error) {
		inner, err := l.BeginTx(ctx, opts)
		return tx{inner, l}, err
	})
}

// A tx drops its connection if that may still be in the transaction.
type tx struct {
	driver.Tx
	loan *loan
}

func (t tx) Rollback() error {
	err := t.Tx.Rollback()
	t.loan.broken = t.loan.broken || err != nil
	return err
}

func (c *conn) Ping(ctx context.Context) error {
	_, err := onLoan(ctx, c, func(l *loan) (struct{}, error) { return struct{}{}, l.Ping(ctx) })
	return err
}

// WithDriverConn serves sqlwatch.Raw.
func (c *conn) WithDriverConn(ctx context.Context, f func(driverConn any) error) error {
	if err := c.borrow(ctx); err != nil {
		return err
	}
	return c.loan.WithDriverConn(ctx, f)
}

// IsValid is called each time that the conn is put back in its pool.
func (c *conn) IsValid() bool {
	c.giveBack()
	return true
}

// ResetSession is there so that database/sql keeps the conn after a transaction is cancelled.
func (c *conn) ResetSession(context.Context) error { return nil }

// Close is called on a conn that has a loan only if database/sql has found fault with it.
func (c *conn) Close() error {
	if c.loan != nil {
		c.loan.broken = true
	}
	c.giveBack()
	return nil
}
