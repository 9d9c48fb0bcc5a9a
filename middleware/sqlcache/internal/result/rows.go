package result

import (
	"database/sql/driver"
	"io"
	"reflect"
)

// Rows play a Result back. They implement driver.Rows, and all that describes a column.
type Rows struct {
	columns []column
	names   []string
	in      reader
}

// Rows returns the result's rows, from the first.
func (r Result) Rows() *Rows {
	rows := &Rows{in: reader{rest: string(r)}}
	n := rows.in.number()
	if n <= 0 || n > int64(len(r)) {
		rows.in.failed = true
		return rows
	}
	rows.columns = make([]column, n)
	for i := range rows.columns {
		rows.columns[i] = rows.in.column()
	}
	return rows
}

// Columns implements driver.Rows.
func (r *Rows) Columns() []string {
	if r.names == nil {
		r.names = make([]string, len(r.columns))
		for i := range r.columns {
			r.names[i] = r.columns[i].name
		}
	}
	return r.names
}

// Next implements driver.Rows.
func (r *Rows) Next(dest []driver.Value) error {
	if r.in.rest == "" {
		return io.EOF
	}
	for i := range dest {
		dest[i] = r.in.value()
	}
	return nil
}

// Close implements driver.Rows.
func (r *Rows) Close() error { return nil }

// ColumnTypeScanType implements driver.RowsColumnTypeScanType.
func (r *Rows) ColumnTypeScanType(i int) reflect.Type { return r.columns[i].scanType }

// ColumnTypeDatabaseTypeName implements driver.RowsColumnTypeDatabaseTypeName.
func (r *Rows) ColumnTypeDatabaseTypeName(i int) string { return r.columns[i].databaseType }

// ColumnTypeLength implements driver.RowsColumnTypeLength.
func (r *Rows) ColumnTypeLength(i int) (length int64, ok bool) {
	return r.columns[i].length, r.columns[i].flags&hasLength != 0
}

// ColumnTypeNullable implements driver.RowsColumnTypeNullable.
func (r *Rows) ColumnTypeNullable(i int) (nullable, ok bool) {
	return r.columns[i].flags&isNullable != 0, r.columns[i].flags&knowsNullable != 0
}

// ColumnTypePrecisionScale implements driver.RowsColumnTypePrecisionScale.
func (r *Rows) ColumnTypePrecisionScale(i int) (precision, scale int64, ok bool) {
	c := &r.columns[i]
	return c.precision, c.scale, c.flags&hasPrecision != 0
}

// continued plays back what was recorded, and then goes on from where the recording stopped.
type continued struct {
	*Rows
	drains bool           // Close reports err too
	err    error          // that stopped it; or else:
	next   []driver.Value // the row that did, until that has been given
	live   driver.Rows
}

func (c *continued) Next(dest []driver.Value) error {
	switch {
	case c.in.rest != "":
		return c.Rows.Next(dest)
	case c.err != nil:
		return c.err
	case c.next != nil:
		copy(dest, c.next)
		c.next = nil
		return nil
	}
	return c.live.Next(dest)
}

func (c *continued) Close() error {
	switch {
	case c.live != nil:
		return c.live.Close()
	case c.drains:
		return c.err
	}
	return nil
}
