package catalog

import (
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/lamina/lamina/internal/rowtag"
)

// A Kind is a family of column types whose equal values have equal text.
type Kind uint8

// The kinds.
const (
	Text Kind = iota + 1
	Integer
	Bool
	UUID
	Bytea
	SQLiteInteger // also stands for booleans, as 0 and 1
	SQLiteBlob
)

var goValues = map[Kind]string{
	Text: "a string", Integer: "an integer", Bool: "a bool", UUID: "a UUID", Bytea: "bytes",
	SQLiteInteger: "an integer or a bool", SQLiteBlob: "bytes",
}

// Encode spells a Go value as tags spell the database's value that equals it. It takes a Go type that suits the
// kind, a string that parses as it, nil for NULL, a pointer to one of those, or a [driver.Valuer].
// Errors leave the value out, since it may be personal.
func (k Kind) Encode(value any) (string, error) {
	plain, err := plainValue(value)
	if err != nil {
		return "", fmt.Errorf("it takes %s, and this %T cannot be converted", goValues[k], value)
	}
	if plain == nil {
		return rowtag.Null, nil
	}
	text, ok := k.text(plain)
	if !ok {
		return "", fmt.Errorf("it takes %s, which this %T is not", goValues[k], value)
	}
	return rowtag.Value(text), nil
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
func (k Kind) text(value driver.Value) (_ string, ok bool) {
	switch v := value.(type) {
	case string:
		return k.parse(v)
	case int64:
		return strconv.FormatInt(v, 10), k == Integer || k == SQLiteInteger
	case bool:
		switch {
		case k == Bool:
			return strconv.FormatBool(v)[:1], true
		case v:
			return "1", k == SQLiteInteger
		}
		return "0", k == SQLiteInteger
	case []byte:
		switch k {
		case Bytea:
			return `\x` + hex.EncodeToString(v), true
		case UUID:
			if len(v) != 16 {
				return "", false
			}
			return fmt.Sprintf("%x-%x-%x-%x-%x", v[:4], v[4:6], v[6:8], v[8:10], v[10:]), true
		}
		return string(v), k == SQLiteBlob
	}
	return "", false
}

var boolWords = map[string]bool{
	"t": true, "true": true, "y": true, "yes": true, "on": true, "1": true,
	"f": false, "false": false, "n": false, "no": false, "off": false, "0": false,
}

// parse is text for a string, which may spell a value in several ways.
func (k Kind) parse(s string) (_ string, ok bool) {
	trimmed := strings.TrimSpace(s)
	switch k {
	case Text:
		return s, true
	case Bytea:
		digits, isHex := strings.CutPrefix(s, `\x`)
		bytes, err := hex.DecodeString(digits)
		return `\x` + hex.EncodeToString(bytes), isHex && err == nil
	case UUID:
		if bytes, err := hex.DecodeString(strings.ReplaceAll(strings.Trim(trimmed, "{}"), "-", "")); err == nil {
			return k.text(bytes)
		}
	case Integer, SQLiteInteger:
		if n, err := strconv.ParseInt(trimmed, 10, 64); err == nil {
			return k.text(n)
		}
	}
	if b, ok := boolWords[strings.ToLower(trimmed)]; ok {
		return k.text(b)
	}
	return "", false
}
