package sqlwatch

import (
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// In the outbox, a value is the bytes of the database's text for it, in lower-case hex, or "null".
const (
	nullValue      = "null"
	valueSeparator = ","
	maxValueBytes  = 256 // longer values that start alike share a tag
)

// A kind is a family of column types whose equal values have equal text.
type kind uint8

const (
	kindText kind = iota + 1
	kindInteger
	kindBool
	kindUUID
	kindBytea
	kindSQLiteInteger // also stands for booleans, as 0 and 1
	kindSQLiteBlob
)

var kindWants = map[kind]string{
	kindText: "a string", kindInteger: "an integer", kindBool: "a bool", kindUUID: "a UUID", kindBytea: "bytes",
	kindSQLiteInteger: "an integer or a bool", kindSQLiteBlob: "bytes",
}

// encode writes a Go value as a trigger writes the value that equals it. Errors leave the value out,
// since it may be personal.
func (k kind) encode(value any) (string, error) {
	plain, err := plainValue(value)
	if err != nil {
		return "", fmt.Errorf("it takes %s, and this %T cannot be converted", kindWants[k], value)
	}
	if plain == nil {
		return nullValue, nil
	}
	text, ok := k.text(plain)
	if !ok {
		return "", fmt.Errorf("it takes %s, which this %T is not", kindWants[k], value)
	}
	return hex.EncodeToString([]byte(text[:min(len(text), maxValueBytes)])), nil
}

// plainValue converts value as database/sql does, and a byte array to a slice.
func plainValue(value any) (driver.Value, error) {
	if _, ok := value.(driver.Valuer); !ok {
		v := reflect.Indirect(reflect.ValueOf(value))
		if v.Kind() == reflect.Array && v.Type().Elem() == reflect.TypeFor[byte]() {
			bytes := make([]byte, v.Len())
			reflect.Copy(reflect.ValueOf(bytes), v)
			return bytes, nil
		}
	}
	plain, err := driver.DefaultParameterConverter.ConvertValue(value)
	if bytes, ok := plain.([]byte); ok && bytes == nil {
		return nil, err
	}
	return plain, err
}

// text returns the database's text for value, if a column of this kind can hold it.
func (k kind) text(value driver.Value) (_ string, ok bool) {
	switch v := value.(type) {
	case string:
		return k.parse(v)
	case int64:
		return strconv.FormatInt(v, 10), k == kindInteger || k == kindSQLiteInteger
	case bool:
		switch {
		case k == kindBool:
			return strconv.FormatBool(v)[:1], true
		case v:
			return "1", k == kindSQLiteInteger
		}
		return "0", k == kindSQLiteInteger
	case []byte:
		switch k {
		case kindBytea:
			return `\x` + hex.EncodeToString(v), true
		case kindUUID:
			if len(v) != 16 {
				return "", false
			}
			return fmt.Sprintf("%x-%x-%x-%x-%x", v[:4], v[4:6], v[6:8], v[8:10], v[10:]), true
		}
		return string(v), k == kindSQLiteBlob
	}
	return "", false
}

var boolWords = map[string]bool{
	"t": true, "true": true, "y": true, "yes": true, "on": true, "1": true,
	"f": false, "false": false, "n": false, "no": false, "off": false, "0": false,
}

// parse is text for a string, which may spell a value in several ways.
func (k kind) parse(s string) (_ string, ok bool) {
	trimmed := strings.TrimSpace(s)
	switch k {
	case kindText:
		return s, true
	case kindUUID:
		if bytes, err := hex.DecodeString(strings.ReplaceAll(strings.Trim(trimmed, "{}"), "-", "")); err == nil {
			return k.text(bytes)
		}
	case kindInteger, kindSQLiteInteger:
		if n, err := strconv.ParseInt(trimmed, 10, 64); err == nil {
			return k.text(n)
		}
	}
	if b, ok := boolWords[strings.ToLower(trimmed)]; ok {
		return k.text(b)
	}
	return "", false
}
