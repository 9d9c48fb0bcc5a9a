package dialect

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// A Prefix starts the names of one watcher's objects in the database. They are a stored format, and need no quotes.
type Prefix string

const (
	maxPlainName = 40 // PostgreSQL cuts an identifier at 63 bytes
	digestLen    = 12
)

// OwnTables matches the names of any watcher's own tables.
var OwnTables = regexp.MustCompile(`^lamina_[a-z0-9_]+_(outbox|progress|checks|relays|missed|crossed|state|mark)$`)

var notPlain = regexp.MustCompile(`[^a-z0-9_]`)

// PrefixFor returns the prefix of the watchers with that Name.
func PrefixFor(name string) Prefix {
	plain := notPlain.ReplaceAllString(strings.ToLower(name), "_")
	if plain != name || len(plain) > maxPlainName {
		suffix := "_" + Digest(name)[:8]
		plain = plain[:min(len(plain), maxPlainName-len(suffix))] + suffix
	}
	return Prefix("lamina_" + plain + "_")
}

// Trigger names the trigger that the given words identify.
func (p Prefix) Trigger(words ...string) string { return string(p) + Digest(words...) }

// TriggerPattern is a regular expression for the watcher's triggers, whichever build made them.
func (p Prefix) TriggerPattern() string { return "^" + string(p) + "[0-9a-f]{12}$" }

// Digest returns 12 hex digits that stand for the words.
func Digest(words ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(words, "\x00")))
	return hex.EncodeToString(sum[:digestLen/2])
}

// A TableName is a table's name as a watcher was given it. Schema may be empty.
type TableName struct{ Schema, Table string }

var tableSyntax = regexp.MustCompile(`^(?:("(?:[^"]|"")+"|[^."][^.]*)\.)?("(?:[^"]|"")+"|[^."][^.]*)$`)

// ParseTable reads table or schema.table.
func ParseTable(text string) (TableName, error) {
	match := tableSyntax.FindStringSubmatch(text)
	if match == nil || strings.ContainsRune(text, 0) {
		return TableName{}, errors.New(
			"a table is named as table or schema.table, with double quotes around a name that holds a dot")
	}
	return TableName{unquote(match[1]), unquote(match[2])}, nil
}

func unquote(name string) string {
	if strings.HasPrefix(name, `"`) {
		return strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
	}
	return name
}

// Label returns the name as the outbox and the tags have it.
func (t TableName) Label() string {
	if t.Schema == "" {
		return t.Table
	}
	return t.Schema + "." + t.Table
}

// Quoted returns the name as SQL has it.
func (t TableName) Quoted() string {
	if t.Schema == "" {
		return sqltext.QuoteName(t.Table)
	}
	return sqltext.QuoteName(t.Schema) + "." + sqltext.QuoteName(t.Table)
}

// QuoteText quotes a string as standard SQL does.
func QuoteText(text string) string { return `'` + strings.ReplaceAll(text, `'`, `''`) + `'` }
