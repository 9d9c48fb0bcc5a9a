// Package rowtag names the tags that stand for a database's rows, for package sqlwatch and the tool.
//
// The names are a protocol between releases, and never change:
//
//	sql/<table>                       every entry that reads the table
//	sql/<table>/<columns>/<digest>    the entries that read the rows with certain values
//	sql//<digest>                     the entries that were loaded from one database, in one state
//
// Two sets of rows that get one name are only invalidated together, which is safe. So names are cut
// to fit a key's part, where a longer tag would be replaced by a digest that tells an operator nothing.
package rowtag

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"unicode/utf8"

	"github.com/lamina/lamina/internal/seal"
	"github.com/lamina/lamina/keyspace/grammar"
)

// The parts of a row's tag.
const (
	ColumnSeparator = "+"
	ValueSeparator  = ","
	Null            = "null"
	MaxValueBytes   = 256 // longer values that start alike share a tag
)

const (
	prefix    = "sql/"
	cutMark   = ".."
	digestLen = 12
	namesRoom = grammar.MaxPart - len(prefix) - len("//") - digestLen
)

// Table names the tag of all that reads a table.
func Table(table string) string { return prefix + fit(table, grammar.MaxPart-len(prefix)) }

// AnyChange names the tag that every change to a table invalidates.
func AnyChange(table string) string { return Rows(table, "", "") }

// UpdateOrDelete names the tag that every change to a table invalidates, except an insert.
func UpdateOrDelete(table string) string { return Rows(table, "", "old") }

// Database names the tag of all that was loaded from a database while it was in the given state.
func Database(state string) string { return prefix + "/" + plainDigest(state) }

// Unwatched is a database tag that no watcher follows, so a result that has it is never served from the cache.
var Unwatched = Database("unwatched")

// Value spells the database's text for a value that is not NULL.
func Value(text string) string {
	return hex.EncodeToString([]byte(text[:min(len(text), MaxValueBytes)]))
}

// Rows names the tag of a table's rows that have certain values, for a cache without Encryption.IDKey.
func Rows(table, columns, values string) string { return Namer{}.Rows(table, columns, values) }

// A Namer names the tags of rows.
type Namer struct {
	Digester *seal.Digester // if it is set, nobody without its key can check a guess at the values
}

// Rows names the tag of a table's rows that have certain values. Columns and values are joined by their separators.
func (n Namer) Rows(table, columns, values string) string {
	text := table + "\x00" + columns + "\x00" + values
	table = fit(table, max(namesRoom/2, namesRoom-escapedLen(columns)))
	columns = fit(columns, namesRoom-escapedLen(table))
	if n.Digester != nil && columns != "" {
		return prefix + table + "/" + columns + "/" + string(n.Digester.Append(nil, "row tag", []byte(text))[:digestLen])
	}
	return prefix + table + "/" + columns + "/" + plainDigest(text)
}

func plainDigest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:digestLen/2])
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
