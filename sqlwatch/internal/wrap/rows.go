package wrap

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"reflect"

	"github.com/lamina/lamina/sqlwatch/internal/track"
)

// rows end their statement when they are closed, since only then has it committed.
type rows struct {
	driver.Rows
	ctx       context.Context
	conn      *Conn // nil once they are closed
	statement track.Statement

	some  bool // there was a row
	empty bool // the statement returns rows, and had none
	err   error
}

func (r *rows) Next(dest []driver.Value) error {
	return r.advance(func() error { return r.Rows.Next(dest) })
}

// advance moves on by next, whose first call may be what begins the statement.
func (r *rows) advance(next func() error) error {
	err := next()
	if !r.some && r.conn != nil && r.conn.mend(r.ctx, err) {
		err = next()
	}
	switch {
	case err == nil:
		r.some = true
	case errors.Is(err, io.EOF):
		r.empty = !r.some && len(r.Columns()) > 0
	default:
		r.err = err
	}
	return err
}

func (r *rows) Close() error {
	err := r.Rows.Close()
	changed := int64(track.Uncounted)
	if r.empty {
		changed = 0
	}
	if r.conn != nil {
		r.conn.session.After(r.ctx, &r.statement, changed, cmp.Or(r.err, err))
		r.conn = nil
	}
	return err
}

func (r *rows) HasNextResultSet() bool {
	sets, ok := r.Rows.(driver.RowsNextResultSet)
	return ok && sets.HasNextResultSet()
}

func (r *rows) NextResultSet() error {
	if sets, ok := r.Rows.(driver.RowsNextResultSet); ok {
		return sets.NextResultSet()
	}
	return io.EOF
}

func (r *rows) ColumnTypeScanType(i int) reflect.Type {
	if typed, ok := r.Rows.(driver.RowsColumnTypeScanType); ok {
		return typed.ColumnTypeScanType(i)
	}
	return reflect.TypeFor[any]()
}

func (r *rows) ColumnTypeDatabaseTypeName(i int) string {
	if typed, ok := r.Rows.(driver.RowsColumnTypeDatabaseTypeName); ok {
		return typed.ColumnTypeDatabaseTypeName(i)
	}
	return ""
}

func (r *rows) ColumnTypeLength(i int) (length int64, ok bool) {
	if typed, ok := r.Rows.(driver.RowsColumnTypeLength); ok {
		return typed.ColumnTypeLength(i)
	}
	return 0, false
}

func (r *rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	if typed, ok := r.Rows.(driver.RowsColumnTypeNullable); ok {
		return typed.ColumnTypeNullable(i)
	}
	return false, false
}

func (r *rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	if typed, ok := r.Rows.(driver.RowsColumnTypePrecisionScale); ok {
		return typed.ColumnTypePrecisionScale(i)
	}
	return 0, 0, false
}
