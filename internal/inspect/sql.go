package inspect

import (
	"regexp"
	"strings"
)

// This file reads SQL only in order to show it. No result depends on it.

// maxShownSQL is how much of a statement is shown.
const maxShownSQL = 2000

// sqlToken matches what WithoutLiterals must not look inside, or the start of it. A quote that is never
// closed runs to the end.
var sqlToken = regexp.MustCompile(`(?s)^(?:` +
	`(?P<text>[eE]'(?:[^'\\]|\\.|'')*'?|'(?:[^']|'')*'?|\.?[0-9][\w.]*)|` +
	`(?P<dollar>\$(?:[\pL_][\pL\pN_]*)?\$)|` +
	`(?P<space>\s+|--[^\n]*)|(?P<comment>/\*)|` +
	"`[^`]*`|" + `"[^"]*"|[$?:@][0-9]+|[\pL_][\pL\pN_$]*|.)`)

// sqlcName is the comment in which sqlc names a query.
var sqlcName = regexp.MustCompile(`^\s*-- name: (\w+)`)

// WithoutLiterals returns a statement on one line, with "?" for each string and number, and with no comment. Those
// may hold what an argument would.
func WithoutLiterals(sql string) string {
	var b strings.Builder
	if name := sqlcName.FindStringSubmatch(sql); name != nil {
		b.WriteString("/* " + name[1] + " */ ")
	}
	for sql != "" && b.Len() <= maxShownSQL {
		m := sqlToken.FindStringSubmatch(sql)
		is := func(kind string) bool { return m[sqlToken.SubexpIndex(kind)] != "" }
		token := m[0]
		sql = sql[len(token):]
		switch {
		case is("text"):
			token = "?"
		case is("dollar"):
			_, sql, _ = strings.Cut(sql, token)
			token = "?"
		case is("comment"):
			sql = afterComment(sql)
			token = " "
		case is("space"):
			token = " "
		}
		if token != " " || !strings.HasSuffix(b.String(), " ") {
			b.WriteString(token)
		}
	}
	return Shorten(strings.TrimSpace(b.String()), maxShownSQL)
}

// afterComment returns what follows the end of a comment that has begun. PostgreSQL's comments nest.
func afterComment(sql string) string {
	for depth := 1; depth > 0 && sql != ""; {
		switch {
		case strings.HasPrefix(sql, "/*"):
			depth++
			sql = sql[2:]
		case strings.HasPrefix(sql, "*/"):
			depth--
			sql = sql[2:]
		default:
			sql = sql[1:]
		}
	}
	return sql
}
