package wrap

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync/atomic"
	"time"

	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/sqlwatch/internal/track"
)

// A Conn is a driver's connection, and its session.
type Conn struct {
	inner   driver.Conn
	session *track.Session
	remedy  Remedy
	closed  atomic.Bool
}

// mend reports whether it has removed the cause of err, so that the statement can be tried again.
func (c *Conn) mend(ctx context.Context, err error) bool {
	if err == nil || c.remedy == nil {
		return false
	}
	statement := c.remedy(err)
	return statement != "" && Direct{c.inner}.Exec(ctx, statement) == nil
}

// ExecContext implements driver.ExecerContext.
func (c *Conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	execer, ok := c.inner.(driver.ExecerContext)
	if !ok {
		return nil, driver.ErrSkip
	}
	return c.exec(ctx, query, args, func() (driver.Result, error) { return execer.ExecContext(ctx, query, args) })
}

// QueryContext implements driver.QueryerContext.
func (c *Conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	queryer, ok := c.inner.(driver.QueryerContext)
	if !ok {
		return nil, driver.ErrSkip
	}
	return c.query(ctx, query, args, func() (driver.Rows, error) { return queryer.QueryContext(ctx, query, args) })
}

func (c *Conn) exec(
	ctx context.Context, query string, args []driver.NamedValue, run func() (driver.Result, error),
) (driver.Result, error) {
	st, err := c.session.Before(ctx, query, valuesOf(args))
	if err != nil {
		return nil, err
	}
	result, err := run()
	if c.mend(ctx, err) && !st.Several { // of several statements, the first may have run
		result, err = run()
	}
	changed := int64(track.Uncounted)
	if err == nil && result != nil {
		if n, err := result.RowsAffected(); err == nil {
			changed = n
		}
	}
	c.session.After(ctx, &st, changed, err)
	return result, err
}

func (c *Conn) query(
	ctx context.Context, query string, args []driver.NamedValue, run func() (driver.Rows, error),
) (driver.Rows, error) {
	st, err := c.session.Before(ctx, query, valuesOf(args))
	if err != nil {
		return nil, err
	}
	inner, err := run()
	if c.mend(ctx, err) && !st.Several {
		inner, err = run()
	}
	if err != nil || !c.session.NeedsAfter(&st) {
		c.session.After(ctx, &st, track.Uncounted, err)
		return inner, err
	}
	return withScanner(&rows{Rows: inner, ctx: ctx, conn: c, statement: st}), nil
}

func valuesOf(args []driver.NamedValue) []any {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg.Value
		if arg.Name != "" {
			values[i] = sql.Named(arg.Name, arg.Value)
		}
	}
	return values
}

// CheckNamedValue implements driver.NamedValueChecker.
func (c *Conn) CheckNamedValue(arg *driver.NamedValue) error {
	if checker, ok := c.inner.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(arg)
	}
	return driver.ErrSkip
}

// Prepare implements driver.Conn.
func (c *Conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

// PrepareContext implements driver.ConnPrepareContext.
func (c *Conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	inner, err := prepare(ctx, c.inner, query)
	if c.mend(ctx, err) {
		inner, err = prepare(ctx, c.inner, query)
	}
	if err != nil {
		c.session.PrepareFailed()
		return nil, err
	}
	return &stmt{Stmt: inner, conn: c, query: query}, nil
}

func prepare(ctx context.Context, conn driver.Conn, query string) (driver.Stmt, error) {
	if preparer, ok := conn.(driver.ConnPrepareContext); ok {
		return preparer.PrepareContext(ctx, query)
	}
	return conn.Prepare(query)
}

// Begin implements driver.Conn.
func (c *Conn) Begin() (driver.Tx, error) { return c.BeginTx(context.Background(), driver.TxOptions{}) }

// BeginTx implements driver.ConnBeginTx.
func (c *Conn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	beginner, ok := c.inner.(driver.ConnBeginTx)
	if !ok {
		return nil, errors.New("sqlwatch: the driver's connections have no method BeginTx")
	}
	defer c.session.LeaveGate()
	if err := c.session.BeforeBegin(ctx); err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	inner, err := beginner.BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	switch sql.IsolationLevel(opts.Isolation) {
	case sql.LevelDefault:
		c.session.Began(ctx, track.DefaultIsolation)
	case sql.LevelReadCommitted, sql.LevelReadUncommitted:
		c.session.Began(ctx, track.ReadCommitted)
	default:
		c.session.Began(ctx, track.Snapshot)
	}
	return &tx{inner, ctx, c.session}, nil
}

type tx struct {
	inner   driver.Tx
	ctx     context.Context
	session *track.Session
}

func (t *tx) Commit() error {
	err := t.inner.Commit()
	t.session.Ended(t.ctx, true, err)
	return err
}

func (t *tx) Rollback() error {
	err := t.inner.Rollback()
	t.session.Ended(t.ctx, false, err)
	return err
}

// Ping implements driver.Pinger.
func (c *Conn) Ping(ctx context.Context) error {
	if pinger, ok := c.inner.(driver.Pinger); ok {
		return pinger.Ping(ctx)
	}
	return nil
}

// ResetSession implements driver.SessionResetter. A hook of the service's may run within it, unseen. One that
// looks into the context may well be setting the connection up for its caller.
func (c *Conn) ResetSession(ctx context.Context) error {
	resetter, ok := c.inner.(driver.SessionResetter)
	if !ok {
		return nil
	}
	watched := &watchedContext{Context: ctx}
	err := resetter.ResetSession(watched)
	if watched.read.Load() {
		c.session.Unsettle()
	}
	return err
}

// A watchedContext notes whether a value has been looked for in it.
type watchedContext struct {
	context.Context
	read atomic.Bool
}

func (c *watchedContext) Value(key any) any {
	if _, ofPackageContext := key.(*int); !ofPackageContext {
		c.read.Store(true)
	}
	return c.Context.Value(key)
}

// Close implements driver.Conn.
func (c *Conn) Close() error {
	c.closed.Store(true)
	defer c.session.Closed()
	return c.inner.Close()
}

// WithDriverConn calls f with the driver's own connection, and then takes it to have done anything.
func (c *Conn) WithDriverConn(ctx context.Context, f func(driverConn any) error) error {
	defer c.session.Unseen(ctx)
	return f(c.inner)
}

// The methods below are for package sqlcache, which names them in an interface of its own.

// Closed reports whether the connection has been closed. Any goroutine may call it.
func (c *Conn) Closed() bool { return c.closed.Load() }

// Baseline is [track.Session.Baseline].
func (c *Conn) Baseline(ctx context.Context) (digest string, ok bool) { return c.session.Baseline(ctx) }

// Spent is [track.Session.Spent].
func (c *Conn) Spent() time.Duration { return c.session.Spent() }

// Drains is [track.Session.Drains].
func (c *Conn) Drains() bool { return c.session.Drains() }

// Judge is [track.Session.Judge].
func (c *Conn) Judge(ctx context.Context, query string, args []driver.NamedValue) (metrics.Statement, bool, error) {
	return c.session.Judge(ctx, query, valuesOf(args))
}
