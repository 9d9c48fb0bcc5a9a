// Package result records a query's rows, and plays them back as the driver gave them.
//
// A [Result] is a stored format. It has the number of columns, each column's description, and then the rows'
// values, one after another. A number is a varint, and a text is its length and its bytes. A value is a byte
// that gives its type, and then what that type needs.
package result

import (
	"database/sql/driver"
	"encoding/binary"
	"errors"
	"io"
	"slices"
)

// A Result is all the rows of one query.
type Result string

// Shape changes whenever the format does.
const Shape = "sql-rows-1"

// Why a result could not be recorded to its end.
var (
	ErrTooLarge    = errors.New("the result is over the size limit")
	ErrUnknownType = errors.New("the driver gives a type that cannot be stored")
)

var errDamaged = errors.New("the stored rows are damaged")

// Record reads rows to their end, and closes them. If that fails, or would take over limit bytes, err says
// why, and rest gives all that the caller would have had from rows: it has taken them over. drains says that
// closing rows early would read the others, and so report an error among them.
func Record(rows driver.Rows, limit int, drains bool) (_ Result, rest driver.Rows, err error) {
	columns := describe(rows)
	data := binary.AppendVarint(make([]byte, 0, 512), int64(len(columns)))
	for _, c := range columns {
		if !c.canBeStored(rows) {
			return "", rows, ErrUnknownType
		}
		data = c.appendTo(data)
	}
	if len(columns) == 0 {
		return "", rows, ErrUnknownType // the format cannot count rows that have no values
	}
	row := make([]driver.Value, len(columns))
	for {
		if err := rows.Next(row); err != nil {
			if errors.Is(err, io.EOF) {
				err = rows.Close()
			} else {
				_ = rows.Close() // err is the cause
			}
			if err != nil {
				return "", &continued{Rows: Result(data).Rows(), err: err, drains: drains}, err
			}
			return Result(data), nil, nil
		}
		longer, err := appendRow(data, row, limit)
		if err != nil {
			return "", &continued{Rows: Result(data).Rows(), next: row, live: rows}, err
		}
		data = longer
	}
}

// Parse checks bytes that came from the backend.
func Parse(data []byte) (Result, error) {
	r := Result(data)
	if _, ok := r.split(); !ok {
		return "", errDamaged
	}
	return r, nil
}

// split returns the bytes of each row.
func (r Result) split() (rows []string, ok bool) {
	played := r.Rows()
	in := &played.in
	for in.rest != "" && !in.failed {
		start := in.rest
		for range played.columns {
			in.skipValue()
		}
		rows = append(rows, start[:len(start)-len(in.rest)])
	}
	return rows, !in.failed
}

// SameRows reports whether two results have the same rows, in any order. Without ORDER BY, a database may
// change the order at any time.
func SameRows(a, b Result) bool {
	aRows, _ := a.split()
	bRows, _ := b.split()
	slices.Sort(aRows)
	slices.Sort(bRows)
	return slices.Equal(aRows, bRows)
}
