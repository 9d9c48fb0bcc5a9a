package wrap

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
)

// Direct runs lamina's own statements on a driver's connection, unseen by its session.
type Direct struct{ Conn driver.Conn }

var errOldDriver = errors.New("the driver's connections lack ExecContext or QueryContext")

// Exec runs statements that take no arguments.
func (d Direct) Exec(ctx context.Context, statements string) error {
	execer, ok := d.Conn.(driver.ExecerContext)
	if !ok {
		return errOldDriver
	}
	_, err := execer.ExecContext(ctx, statements, nil)
	return err
}

// Query returns a query's rows as text, with "" for NULL.
func (d Direct) Query(ctx context.Context, query string, args ...any) (all [][]string, err error) {
	queryer, ok := d.Conn.(driver.QueryerContext)
	if !ok {
		return nil, errOldDriver
	}
	named, err := convert(d.Conn, namedValues(args))
	if err != nil {
		return nil, err
	}
	rows, err := queryer.QueryContext(ctx, query, named)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()
	values := make([]driver.Value, len(rows.Columns()))
	for {
		err := rows.Next(values)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			return nil, err
		}
		row := make([]string, len(values))
		for i, value := range values {
			row[i] = textOf(value)
		}
		all = append(all, row)
	}
}

func textOf(value driver.Value) string {
	switch v := value.(type) {
	case nil:
		return ""
	case []byte:
		return string(v)
	}
	return fmt.Sprint(value)
}

// namedValues is the reverse of valuesOf, but for the ordinals.
func namedValues(args []any) []driver.NamedValue {
	values := make([]driver.NamedValue, len(args))
	for i, value := range args {
		values[i].Value = value
		if named, ok := value.(sql.NamedArg); ok {
			values[i] = driver.NamedValue{Name: named.Name, Value: named.Value}
		}
	}
	return values
}
