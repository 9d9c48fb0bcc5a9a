package sqlcache

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"time"

	"github.com/lamina/lamina/internal/engine"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/middleware/sqlcache/internal/result"
)

type request = engine.Request[id, result.Result]

// A read is one query.
type read struct {
	conn *conn
	stmt *stmt // nil unless it was prepared
	text string
	args []driver.NamedValue

	statement *statement // nil if it is not cached
	baseline  string     // of the connections that its id is for
}

// Why a read goes to the database, though its statement may be cached.
var (
	alteredConnection = metrics.Note{
		Reason: metrics.UnsafeStatement, Saw: "a connection that was put back with a changed setting or an open transaction",
		Remedy: "Make settings on connecting, or with SET LOCAL in a transaction.",
	}
	unknownArgument = metrics.Note{
		Reason: metrics.UnsafeStatement, Saw: "an argument of a type that cannot be part of a key",
		Remedy: "Pass a plain value, or a driver.Valuer.",
	}
)

// answer tells a read from top to bottom.
func (r *read) answer(ctx context.Context) (driver.Rows, error) {
	h := r.conn.h
	if r.conn.loan != nil { // it is in a transaction, or its caller keeps a connection for some reason
		return r.send(ctx)
	}
	started, err := r.conn.watcherHasStarted(ctx)
	if err != nil {
		return nil, err
	}
	if started {
		r.statement = h.statements.find(r.text)
	}
	switch {
	case r.statement == nil:
		return r.send(ctx)
	case h.table.Mode() == instance.ModeOff:
		return r.bypass(ctx, metrics.Note{Reason: metrics.ModeOff})
	case r.statement.refused():
		return r.bypass(ctx, metrics.Note{Reason: metrics.UnsafeStatement})
	}
	unaltered, err := r.findBaseline(ctx)
	if err != nil {
		return nil, err
	}
	if !unaltered {
		return r.bypass(ctx, alteredConnection)
	}
	id, ok := idOf(r.statement, r.baseline, r.args)
	if !ok {
		return r.bypass(ctx, unknownArgument)
	}

	load := instance.RunningLoad(ctx)
	if load == nil {
		h.table.Core.NoteStrayRead()
	}
	ctx = load.Enter(ctx)
	var f *fill
	found, err := h.table.Serve(ctx, id, nil, func() (request, bool) {
		allowed, seen := h.statements.allow(r.statement, id)
		if !allowed {
			return request{}, false
		}
		f = &fill{read: *r, seen: seen, start: time.Now()}
		req := request{Inline: true, Load: f.load}
		if h.table.Verifies() {
			req.Verify = r.verifier()
		}
		return req, true
	})
	switch {
	case f != nil:
		return f.end(ctx, found, err)
	case found.Outcome == engine.Missed:
		return r.bypass(ctx, metrics.Note{Reason: metrics.DoesNotPay})
	}
	r.statement.part.Read(metrics.Local)
	r.statement.budget.Hit(0)
	return found.Value.Rows(), nil
}

// findBaseline reports whether the connection that the query would get is as it was opened. If not, the conn keeps it.
func (r *read) findBaseline(ctx context.Context) (unaltered bool, err error) {
	pool := &r.conn.h.pool
	if known := pool.baseline.Load(); known != nil && !pool.anyAltered.Load() {
		r.baseline = *known
		return true, nil
	}
	if err := r.conn.borrow(ctx); err != nil {
		return false, err
	}
	r.baseline, unaltered = r.conn.loan.Baseline(ctx)
	if unaltered {
		r.conn.giveBack() // whoever this read comes to wait for may need it
	}
	return unaltered, nil
}

// bypass is send for a statement that has figures.
func (r *read) bypass(ctx context.Context, why metrics.Note) (driver.Rows, error) {
	r.conn.h.table.CountBypassed(1, why)
	r.statement.part.Bypassed(1, why)
	return r.send(ctx)
}

// send leaves the query to the database.
func (r *read) send(ctx context.Context) (driver.Rows, error) {
	return onLoan(ctx, r.conn, func(l *loan) (driver.Rows, error) {
		args, err := l.Convert(r.args)
		if err != nil {
			return nil, err
		}
		if r.statement != nil {
			r.statement.reconsider(ctx, l, args)
		}
		if prepared, ok := r.conn.prepared[r.stmt].(driver.StmtQueryContext); ok {
			return prepared.QueryContext(ctx, args)
		}
		return l.QueryContext(ctx, r.text, args)
	})
}

// end answers a read that the local tier alone could not, from what the cache has found.
func (f *fill) end(ctx context.Context, found engine.Result[result.Result], err error) (driver.Rows, error) {
	st := f.statement
	took := time.Since(f.start)
	switch {
	case f.bypassed:
	case f.shadowed:
		st.budget.Hit(0)
	case f.began && f.rows == nil: // the query failed or was not run, which says nothing of what a hit would save
	case f.began:
		st.budget.Filled(f.seen, f.inQuery, took-f.inQuery-f.inPool)
	case err == nil && found.Source == metrics.Joined:
		st.budget.Hit(0) // it waited for the same query, which the database ran once less
	case err == nil:
		st.budget.Hit(took)
	}
	switch {
	case f.rows != nil || f.err != nil:
		st.part.Read(metrics.Loaded)
		return f.rows, f.err
	case !f.began && err == nil:
		st.part.Read(found.Source)
		return found.Value.Rows(), nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case !f.began:
		f.conn.h.table.Skip(ctx, err) // the cache is closed
	}
	st.part.Read(metrics.Bypassed)
	return f.send(ctx)
}

// A fill is a read's turn to run its query for the cache.
type fill struct {
	read
	start                     time.Time
	seen                      bool // its id has been asked for before
	began, bypassed, shadowed bool
	inPool, inQuery           time.Duration

	// What the caller gets. With neither, the query has not been run.
	rows driver.Rows
	err  error
}

var errNotRun = errors.New("the query is not for the cache")

func (f *fill) load(ctx context.Context, _ id, load *engine.Load[result.Result]) (result.Result, error) {
	f.began = true
	f.bypassed = load.Bypassed()
	f.shadowed = load.Shadowed()
	load.CountIn(&f.statement.part)
	var recorded result.Result
	err := errNotRun
	if !f.bypassed {
		start := time.Now()
		recorded, err = onLoan(ctx, f.conn, func(l *loan) (result.Result, error) {
			f.inPool = time.Since(start)
			return f.record(ctx, l)
		})
	}
	switch {
	case err == nil:
		f.conn.giveBack() // before the backend is waited for
		f.rows = recorded.Rows()
		return recorded, nil
	case errors.Is(err, errNotRun):
		load.PassThrough()
		return "", nil
	case errors.Is(err, result.ErrTooLarge):
		load.DoNotStore(metrics.TooLarge)
		return "", nil
	case errors.Is(err, result.ErrUnknownType):
		load.DoNotStore(metrics.Unencodable)
		return "", nil
	case ctx.Err() == nil:
		load.DoNotStore(metrics.LoadFailed) // those who wait run the query themselves
	}
	if f.rows == nil {
		f.err = err
	}
	return "", cmp.Or(ctx.Err(), err)
}

// record runs the query, if its result may be stored. If the recording stops early, it leaves f.rows to go on.
func (f *fill) record(ctx context.Context, l *loan) (recorded result.Result, err error) {
	args, err := l.Convert(f.args)
	if err != nil {
		return "", err
	}
	if baseline, ok := l.Baseline(ctx); !ok || baseline != f.baseline || !f.statement.judge(ctx, l, args) {
		return "", errNotRun
	}
	start, spent := time.Now(), l.Spent()
	rows, err := l.QueryContext(ctx, f.text, args)
	if err == nil {
		recorded, f.rows, err = result.Record(rows, f.conn.h.maxBytes, l.Drains())
	}
	f.inQuery = time.Since(start) - (l.Spent() - spent)
	return recorded, err
}

// verifier returns a loader that can run the query after its caller has gone, or nil.
func (r *read) verifier() engine.LoadFunc[id, result.Result] {
	args, ok := frozen(r.args)
	if !ok {
		return nil
	}
	f := &fill{read: read{
		conn: &conn{h: r.conn.h}, text: r.statement.text, args: args, statement: r.statement, baseline: r.baseline,
	}}
	return func(ctx context.Context, key id, load *engine.Load[result.Result]) (result.Result, error) {
		defer f.conn.giveBack()
		recorded, err := f.load(ctx, key, load)
		if f.rows != nil {
			err = errors.Join(err, f.rows.Close())
		}
		return recorded, err
	}
}
