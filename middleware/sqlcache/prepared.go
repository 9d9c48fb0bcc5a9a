package sqlcache

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync"
)

// A stmt is a prepared statement. The database has it prepared only while its conn keeps the same loan, as in a
// transaction. After that it is sent as text, which pgx prepares by itself.
type stmt struct {
	conn   *conn
	text   string
	inputs int
}

// openStatements holds the texts that have an open stmt. database/sql prepares a statement again on each
// conn that it uses, and that must not make a hit go to the database.
type openStatements struct {
	mu     sync.Mutex
	byText map[string]openStatement
}

type openStatement struct{ inputs, stmts int }

// join counts another stmt of a text, if there is one already.
func (o *openStatements) join(text string) (inputs int, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	open, ok := o.byText[text]
	if ok {
		o.byText[text] = openStatement{open.inputs, open.stmts + 1}
	}
	return open.inputs, ok
}

func (o *openStatements) count(s *stmt, change int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	stmts := o.byText[s.text].stmts + change
	o.byText[s.text] = openStatement{s.inputs, stmts}
	if stmts == 0 {
		delete(o.byText, s.text)
	}
}

func (c *conn) Prepare(query string) (driver.Stmt, error) {
	return c.PrepareContext(context.Background(), query)
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if c.loan == nil {
		if inputs, ok := c.h.open.join(query); ok {
			return &stmt{c, query, inputs}, nil
		}
	}
	prepared, err := onLoan(ctx, c, func(l *loan) (driver.Stmt, error) { return l.PrepareContext(ctx, query) })
	if err != nil {
		return nil, err
	}
	s := &stmt{c, query, prepared.NumInput()}
	if c.prepared == nil {
		c.prepared = make(map[*stmt]driver.Stmt)
	}
	c.prepared[s] = prepared
	c.h.open.count(s, 1)
	return s, nil
}

func (s *stmt) NumInput() int { return s.inputs }

func (s *stmt) Close() error {
	s.conn.h.open.count(s, -1)
	prepared := s.conn.prepared[s]
	if prepared == nil {
		return nil
	}
	delete(s.conn.prepared, s)
	return prepared.Close()
}

func (s *stmt) ExecContext(ctx context.Context, args []driver.NamedValue) (driver.Result, error) {
	return s.conn.exec(ctx, s, s.text, args)
}

func (s *stmt) QueryContext(ctx context.Context, args []driver.NamedValue) (driver.Rows, error) {
	r := read{conn: s.conn, stmt: s, text: s.text, args: args}
	return r.answer(ctx)
}

// database/sql never calls these two, since the stmt has their successors.

func (s *stmt) Exec([]driver.Value) (driver.Result, error) { return nil, errors.ErrUnsupported }

func (s *stmt) Query([]driver.Value) (driver.Rows, error) { return nil, errors.ErrUnsupported }
