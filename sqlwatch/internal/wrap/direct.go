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
	named, err := d.convert(args)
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
		if err := rows.Next(values); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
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

// convert does to arguments what database/sql does.
func (d Direct) convert(args []any) ([]driver.NamedValue, error) {
	converted := make([]driver.NamedValue, len(args))
	for i, value := range args {
		arg := &converted[i]
		*arg = driver.NamedValue{Ordinal: i + 1, Value: value}
		if named, ok := value.(sql.NamedArg); ok {
			arg.Name = named.Name
			arg.Value = named.Value
		}
		err := driver.ErrSkip
		if checker, ok := d.Conn.(driver.NamedValueChecker); ok {
			err = checker.CheckNamedValue(arg)
		}
		if errors.Is(err, driver.ErrSkip) {
			arg.Value, err = driver.DefaultParameterConverter.ConvertValue(arg.Value)
		}
		if err != nil {
			return nil, err
		}
	}
	return converted, nil
}
