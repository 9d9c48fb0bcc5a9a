package sqlwatch

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"regexp"
	"strconv"
	"strings"
)

// names are those of one watcher's objects in the database. They are a stored format, and need no quotes.
type names struct {
	prefix string

	outbox string // the changes that are not finished with
	state  string // one row: how far the outbox has been relayed
	checks string // the fingerprint of each watched table, at the last check

	// Only in PostgreSQL:
	relays string // the watchers that take turns
	mark   string // one row: a number that rises, and shows how far a replica has come
	missed string // the tables that changed while a replica was away
}

const (
	maxPlainName = 40 // PostgreSQL cuts an identifier at 63 bytes
	triggerIDLen = 12
)

var notPlain = regexp.MustCompile(`[^a-z0-9_]`)

func namesFor(name string) names {
	plain := notPlain.ReplaceAllString(strings.ToLower(name), "_")
	if plain != name || len(plain) > maxPlainName {
		suffix := "_" + digest(name)[:8]
		plain = plain[:min(len(plain), maxPlainName-len(suffix))] + suffix
	}
	p := "lamina_" + plain + "_"
	return names{
		prefix: p, outbox: p + "outbox", state: p + "state", checks: p + "checks",
		relays: p + "relays", mark: p + "mark", missed: p + "missed",
	}
}

// trigger names the trigger that the given words identify.
func (n names) trigger(words ...string) string {
	return n.prefix + digest(strings.Join(words, "\x00"))[:triggerIDLen]
}

// triggerPattern is a regular expression for the watcher's triggers, whichever build made them.
func (n names) triggerPattern() string {
	return "^" + n.prefix + "[0-9a-f]{" + strconv.Itoa(triggerIDLen) + "}$"
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// A tableName is a table's name, after that of its schema if one was given.
type tableName []string

var tableSyntax = regexp.MustCompile(`^(?:("(?:[^"]|"")+"|[^."][^.]*)\.)?("(?:[^"]|"")+"|[^."][^.]*)$`)

func parseTable(text string) (name tableName, err error) {
	match := tableSyntax.FindStringSubmatch(text)
	if match == nil || strings.ContainsRune(text, 0) {
		return nil, errors.New(`a table is named as table or schema.table, with double quotes around a name that holds a dot`)
	}
	for _, part := range match[1:] {
		if strings.HasPrefix(part, `"`) {
			part = strings.ReplaceAll(part[1:len(part)-1], `""`, `"`)
		}
		if part != "" {
			name = append(name, part)
		}
	}
	return name, nil
}

// String returns the name as the outbox and the tags have it.
func (t tableName) String() string { return strings.Join(t, ".") }

func (t tableName) quoted() string { return joinMapped(t, ".", quoteName) }

func quoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func quoteText(text string) string { return `'` + strings.ReplaceAll(text, `'`, `''`) + `'` }

func joinMapped[T any](items []T, separator string, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, separator)
}
