// Package rowtag names the tags that stand for a database's rows, for package sqlwatch and the tool.
//
// The names are a protocol between releases, and never change:
//
//	sql/<table>                       every entry that reads the table
//	sql/<table>/<columns>/<digest>    the entries that read the rows with certain values
//
// Two sets of rows that get one name are only invalidated together, which is safe. So names are cut
// to fit a key's part, where a longer tag would be replaced by a digest that tells an operator nothing.
package rowtag

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode/utf8"

	"github.com/lamina/lamina/keyspace/grammar"
)

// ColumnSeparator joins the names of columns.
const ColumnSeparator = "+"

const (
	prefix    = "sql/"
	cutMark   = ".."
	digestLen = 12
	namesRoom = grammar.MaxPart - len(prefix) - len("//") - digestLen
)

// Table names the tag of all that reads a table.
func Table(table string) string { return prefix + fit(table, grammar.MaxPart-len(prefix)) }

// Rows names the tag of a table's rows that have certain values. Its arguments are the fields of an outbox row.
func Rows(table, columns, values string) string {
	sum := sha256.Sum256([]byte(table + "\x00" + columns + "\x00" + values))
	table = fit(table, max(namesRoom/2, namesRoom-escapedLen(columns)))
	columns = fit(columns, namesRoom-escapedLen(table))
	return prefix + table + "/" + columns + "/" + hex.EncodeToString(sum[:digestLen/2])
}

// fit cuts name to room bytes, once escaped.
func fit(name string, room int) string {
	name = strings.ReplaceAll(name, "/", "_")
	if escapedLen(name) <= room {
		return name
	}
	for escapedLen(name) > room-len(cutMark) {
		_, last := utf8.DecodeLastRuneInString(name)
		name = name[:len(name)-last]
	}
	return name + cutMark
}

func escapedLen(text string) int {
	var buf [2 * grammar.MaxPart]byte
	return len(grammar.AppendEscaped(buf[:0], text))
}

// A Name is what a tag says of its rows. A table or column that was cut ends in "..".
type Name struct {
	Table   string
	Columns []string // none if any row of the table counts
	Digest  string   // of the values; empty in the tag of a table
}

// Parse reads a tag that Table or Rows made.
func Parse(tag string) (_ Name, ok bool) {
	rest, ok := strings.CutPrefix(tag, prefix)
	parts := strings.Split(rest, "/")
	switch {
	case !ok || parts[0] == "":
		return Name{}, false
	case len(parts) == 1:
		return Name{Table: parts[0]}, true
	case len(parts) != 3 || len(parts[2]) != digestLen || strings.Trim(parts[2], "0123456789abcdef") != "":
		return Name{}, false
	case parts[1] == "":
		return Name{Table: parts[0], Digest: parts[2]}, true
	}
	return Name{Table: parts[0], Columns: strings.Split(parts[1], ColumnSeparator), Digest: parts[2]}, true
}
