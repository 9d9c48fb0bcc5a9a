package result

import (
	"database/sql"
	"database/sql/driver"
	"encoding/binary"
	"reflect"
	"regexp"
	"time"
)

// A column is all that a driver can say of one.
type column struct {
	name, databaseType       string
	scanType                 reflect.Type
	length, precision, scale int64
	flags                    int64
}

// The flags of a column.
const (
	hasLength = 1 << iota
	hasPrecision
	knowsNullable
	isNullable
)

// scanTypes holds the types that drivers give for ScanType, by name.
var scanTypes = func() map[string]reflect.Type {
	types := map[string]reflect.Type{"": nil}
	for _, sample := range []any{
		new(any), new(*any), new(bool), new(string), new([]byte), new(time.Time), new(float32), new(float64),
		new(int), new(int8), new(int16), new(int32), new(int64), new(uint8), new(uint16), new(uint32), new(uint64),
		new(sql.RawBytes), new(sql.NullBool), new(sql.NullString), new(sql.NullTime), new(sql.NullFloat64),
		new(sql.NullInt16), new(sql.NullInt32), new(sql.NullInt64),
	} {
		t := reflect.TypeOf(sample).Elem()
		types[nameOf(t)] = t
	}
	return types
}()

func nameOf(t reflect.Type) string {
	if t == nil {
		return ""
	}
	return t.String()
}

func describe(rows driver.Rows) []column {
	names := rows.Columns()
	columns := make([]column, len(names))
	for i, name := range names {
		c := &columns[i]
		c.name = name
		c.scanType = reflect.TypeFor[any]()
		if typed, ok := rows.(driver.RowsColumnTypeScanType); ok {
			c.scanType = typed.ColumnTypeScanType(i)
		}
		if typed, ok := rows.(driver.RowsColumnTypeDatabaseTypeName); ok {
			c.databaseType = typed.ColumnTypeDatabaseTypeName(i)
		}
		if typed, ok := rows.(driver.RowsColumnTypeLength); ok {
			c.length, ok = typed.ColumnTypeLength(i)
			c.flag(hasLength, ok)
		}
		if typed, ok := rows.(driver.RowsColumnTypePrecisionScale); ok {
			c.precision, c.scale, ok = typed.ColumnTypePrecisionScale(i)
			c.flag(hasPrecision, ok)
		}
		if typed, ok := rows.(driver.RowsColumnTypeNullable); ok {
			nullable, known := typed.ColumnTypeNullable(i)
			c.flag(isNullable, nullable)
			c.flag(knowsNullable, known)
		}
	}
	return columns
}

// structured matches the types that pgx, from Go 1.27, can scan straight into a slice, a struct or a map.
var structured = regexp.MustCompile(`^_|RANGE$|^(JSONB?|XML|RECORD|INET|CIDR|HSTORE)$`)

// canBeStored reports whether a caller can do with the column's stored values all that it could with the driver's.
func (c *column) canBeStored(rows driver.Rows) bool {
	_, known := scanTypes[nameOf(c.scanType)]
	_, scansItself := rows.(interface{ NextRow() error })
	return known && (!scansItself || !structured.MatchString(c.databaseType))
}

func (c *column) flag(flag int64, set bool) {
	if set {
		c.flags |= flag
	}
}

func (c *column) appendTo(data []byte) []byte {
	for _, text := range [...]string{c.name, c.databaseType, nameOf(c.scanType)} {
		data = appendText(data, text)
	}
	for _, n := range [...]int64{c.length, c.precision, c.scale, c.flags} {
		data = binary.AppendVarint(data, n)
	}
	return data
}

func (in *reader) column() column {
	return column{
		name: in.text(), databaseType: in.text(), scanType: scanTypes[in.text()],
		length: in.number(), precision: in.number(), scale: in.number(), flags: in.number(),
	}
}
