package dialect

import (
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/rowtag"
)

// CaughtUp is the Change of a row that drops a table because a replica has caught up. The table has not changed
// again, so that row waits for no replica.
const CaughtUp = "(replica)"

// A Row is one of the outbox. docs/internals/formats.md describes it.
type Row struct {
	Table   string
	Change  string  // column_names
	Values  *string // row_values, which only the triggers of build ef88627 set
	Relayed bool    // NoteRelayed has covered it
}

// A Key is some columns of a row and their values, each joined as package rowtag takes them.
type Key struct{ Columns, Values string }

// A Decoder reads the changes of rows. The zero value is ready.
type Decoder struct {
	headers map[string][][]string
}

// Decode returns the keys that a changed row had before and after, and whether it was only inserted.
// If ok is false, any row of the table may have changed.
func (d *Decoder) Decode(row Row) (keys []Key, inserted, ok bool) {
	if row.Values != nil {
		return []Key{{row.Change, *row.Values}}, false, true
	}
	operation, rest, _ := strings.Cut(row.Change, "\t")
	header, rest, _ := strings.Cut(rest, "\t")
	columns := d.header(header)
	values, ok := parseValues(rest)
	if !ok || columns == nil {
		return nil, false, false
	}
	for len(values) > 0 && len(columns) > 0 {
		for _, names := range columns {
			if len(values) < len(names) {
				return nil, false, false
			}
			keys = append(keys, Key{
				Columns: strings.Join(names, rowtag.ColumnSeparator),
				Values:  strings.Join(values[:len(names)], rowtag.ValueSeparator),
			})
			values = values[len(names):]
		}
	}
	switch {
	case len(keys) < len(columns):
	case operation == "INSERT":
		return keys[len(keys)-len(columns):], true, true
	case operation == "DELETE":
		return keys[:len(columns)], false, true
	case operation == "UPDATE":
		return keys, false, true
	}
	return nil, false, false
}

// header returns the columns of each key, or nil if text does not list any.
func (d *Decoder) header(text string) [][]string {
	columns, known := d.headers[text]
	if known {
		return columns
	}
	err := json.Unmarshal([]byte(text), &columns)
	if err != nil || slices.ContainsFunc(columns, func(names []string) bool { return len(names) == 0 }) {
		columns = nil
	}
	if d.headers == nil {
		d.headers = make(map[string][][]string)
	}
	d.headers[text] = columns
	return columns
}

// parseValues reads SQL literals, each followed by a comma, and spells them as tags do.
func parseValues(text string) (values []string, ok bool) {
	for text != "" {
		if rest, isNull := strings.CutPrefix(text, "NULL,"); isNull {
			values = append(values, rowtag.Null)
			text = rest
			continue
		}
		value, rest, ok := cutLiteral(text)
		if !ok {
			return nil, false
		}
		values = append(values, rowtag.Value(value))
		text = rest
	}
	return values, true
}

// cutLiteral reads 'text', E'text' with doubled backslashes, or X'hex', and then a comma.
func cutLiteral(text string) (value, rest string, ok bool) {
	form, body, _ := strings.Cut(text, "'")
	end := 0
	for {
		quote := strings.IndexByte(body[end:], '\'')
		if quote < 0 {
			return "", "", false
		}
		end += quote
		if !strings.HasPrefix(body[end:], "''") {
			break
		}
		end += 2
	}
	value = strings.ReplaceAll(body[:end], "''", "'")
	rest, ok = strings.CutPrefix(body[end:], "',")
	switch form {
	case "":
		return value, rest, ok
	case "E":
		return strings.ReplaceAll(value, `\\`, `\`), rest, ok
	case "X":
		bytes, err := hex.DecodeString(value)
		return string(bytes), rest, ok && err == nil
	}
	return "", "", false
}
