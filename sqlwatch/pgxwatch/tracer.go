package pgxwatch

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/lamina/lamina/sqlwatch/internal/track"
)

const connectionKey = "lamina"

// A connection is what the tracer keeps of one. pgx runs one call at a time on it.
type connection struct {
	session  *track.Session    // nil until AfterConnect has returned
	prepared map[string]string // the statements that have names, which pgx takes in place of their text
	ownQuery bool              // the call is lamina's

	running   []track.Statement // of the call under way, that have yet to end
	committed bool              // one that has ended may have committed a change
	refused   int               // calls that began during that one, which pgx fails
}

func connectionOf(conn *pgx.Conn) *connection {
	c, _ := conn.PgConn().CustomData()[connectionKey].(*connection)
	return c
}

// followed returns nil if the connection's present call is not the service's.
func followed(conn *pgx.Conn) *connection {
	if c := connectionOf(conn); c != nil && c.session != nil && !c.ownQuery {
		return c
	}
	return nil
}

// start is called before the statements of one call are sent.
func (c *connection) start(ctx context.Context, conn *pgx.Conn, queries ...*pgx.QueuedQuery) {
	if c == nil {
		return
	}
	if conn.PgConn().IsBusy() {
		c.refused++
		return
	}
	c.committed = c.session.InTransaction(conn.PgConn().TxStatus() != 'I')
	c.running = nil
	for _, q := range queries {
		text, named := c.prepared[q.SQL]
		if !named {
			text = q.SQL
		}
		st, _ := c.session.Before(ctx, text, q.Arguments) // if ctx has ended, pgx fails the call
		c.running = append(c.running, st)
	}
	if len(queries) > 1 && slices.ContainsFunc(c.running, func(st track.Statement) bool { return !st.IsRead() }) {
		c.session.InMixedBatch(&c.running[0])
	}
}

// ended is called with the result of the call's next statement.
func (c *connection) ended(tag pgconn.CommandTag, err error) {
	if c == nil || c.refused > 0 || len(c.running) == 0 {
		return
	}
	c.committed = c.session.Note(&c.running[0], tag.RowsAffected(), err) || c.committed
	c.running = c.running[1:]
}

// finish is called when the call has ended.
func (c *connection) finish(ctx context.Context, conn *pgx.Conn) {
	if c == nil {
		return
	}
	if c.refused > 0 {
		c.refused--
		return
	}
	for len(c.running) > 0 {
		c.ended(pgconn.CommandTag{}, track.ErrNoAnswer)
	}
	if c.session.InTransaction(conn.PgConn().TxStatus() != 'I') || c.committed {
		c.committed = false
		c.session.CatchUp(ctx)
	}
}

type tracer struct{}

func (*tracer) TraceQueryStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	followed(conn).start(ctx, conn, &pgx.QueuedQuery{SQL: data.SQL, Arguments: data.Args})
	return ctx
}

func (*tracer) TraceQueryEnd(ctx context.Context, conn *pgx.Conn, data pgx.TraceQueryEndData) {
	c := followed(conn)
	c.ended(data.CommandTag, data.Err)
	c.finish(ctx, conn)
}

func (*tracer) TraceBatchStart(ctx context.Context, conn *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	followed(conn).start(ctx, conn, data.Batch.QueuedQueries...)
	return ctx
}

func (*tracer) TraceBatchQuery(_ context.Context, conn *pgx.Conn, data pgx.TraceBatchQueryData) {
	followed(conn).ended(data.CommandTag, data.Err)
}

func (*tracer) TraceBatchEnd(ctx context.Context, conn *pgx.Conn, _ pgx.TraceBatchEndData) {
	followed(conn).finish(ctx, conn)
}

func (*tracer) TraceCopyFromStart(
	ctx context.Context, conn *pgx.Conn, data pgx.TraceCopyFromStartData,
) context.Context {
	followed(conn).start(ctx, conn, &pgx.QueuedQuery{SQL: "COPY " + data.TableName.Sanitize() + " FROM STDIN"})
	return ctx
}

func (t *tracer) TraceCopyFromEnd(ctx context.Context, conn *pgx.Conn, data pgx.TraceCopyFromEndData) {
	t.TraceQueryEnd(ctx, conn, pgx.TraceQueryEndData(data))
}

func (*tracer) TracePrepareStart(ctx context.Context, conn *pgx.Conn, data pgx.TracePrepareStartData) context.Context {
	if c := connectionOf(conn); c != nil && data.Name != "" && data.Name != data.SQL && !isCacheName(data.Name) {
		c.prepared[data.Name] = data.SQL
	}
	return ctx
}

func (*tracer) TracePrepareEnd(context.Context, *pgx.Conn, pgx.TracePrepareEndData) {}

// isCacheName reports whether pgx's statement cache made up the name, so that the service never uses it.
func isCacheName(name string) bool { return strings.HasPrefix(name, "stmtcache_") }
