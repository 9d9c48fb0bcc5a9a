package statuspage

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
)

// This file reads SQL only in order to show it. No result depends on it.

// maxShownSQL is how much of a statement is shown.
const maxShownSQL = 2000

// sqlToken matches what withoutLiterals must not look inside, or the start of it. A quote that is never
// closed runs to the end.
var sqlToken = regexp.MustCompile(`(?s)^(?:` +
	`(?P<text>[eE]'(?:[^'\\]|\\.|'')*'?|'(?:[^']|'')*'?|\.?[0-9][\w.]*)|` +
	`(?P<dollar>\$(?:[\pL_][\pL\pN_]*)?\$)|` +
	`(?P<space>\s+|--[^\n]*)|(?P<comment>/\*)|` +
	`"[^"]*"|[$?:@][0-9]+|[\pL_][\pL\pN_$]*|.)`)

// sqlcName is the comment in which sqlc names a query.
var sqlcName = regexp.MustCompile(`^\s*-- name: (\w+)`)

// withoutLiterals returns a statement on one line, with "?" for each string and number, and with no comment. Those
// may hold what an argument would.
func withoutLiterals(sql string) string {
	var b strings.Builder
	if name := sqlcName.FindStringSubmatch(sql); name != nil {
		b.WriteString("/* " + name[1] + " */ ")
	}
	for sql != "" && b.Len() <= maxShownSQL {
		m := sqlToken.FindStringSubmatch(sql)
		token, text, dollar, space, comment := m[0], m[1], m[2], m[3], m[4]
		sql = sql[len(token):]
		switch {
		case text != "":
			token = "?"
		case dollar != "":
			_, sql, _ = strings.Cut(sql, dollar)
			token = "?"
		case comment != "" || space != "":
			if comment != "" {
				sql = afterComment(sql)
			}
			token = " "
			if strings.HasSuffix(b.String(), " ") {
				token = ""
			}
		}
		b.WriteString(token)
	}
	return inspect.Shorten(strings.TrimSpace(b.String()), maxShownSQL)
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

var (
	update     = regexp.MustCompile(`(?i)\b(?:UPDATE|INSERT INTO)(?: ONLY)? (?:[^ .(]+\.)?"?([^ ."(]+).*? SET (.*)`)
	brackets   = regexp.MustCompile(`\([^()]*\)`)
	clauseEnd  = regexp.MustCompile(`(?i) (?:WHERE|FROM|RETURNING)\b`)
	assignment = regexp.MustCompile(`(?:^|,) ?"?([^ ,"=]+)"? ?=`)
)

// busyColumns returns for each table the columns that the commonest of its updates among writes sets.
func busyColumns(writes []string) map[string][]string {
	counts := make(map[string]int)
	for _, sql := range writes {
		counts[sql]++
	}
	busy := make(map[string][]string)
	for _, sql := range slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(counts[b]-counts[a], strings.Compare(a, b))
	}) {
		m := update.FindStringSubmatch(withoutLiterals(sql))
		if m == nil || busy[strings.ToLower(m[1])] != nil {
			continue
		}
		table, assignments := strings.ToLower(m[1]), m[2]
		for brackets.MatchString(assignments) {
			assignments = brackets.ReplaceAllString(assignments, "")
		}
		for _, column := range assignment.FindAllStringSubmatch(clauseEnd.Split(assignments, 2)[0], -1) {
			busy[table] = append(busy[table], column[1])
		}
	}
	return busy
}

// updatesOf returns each table's commonest update among writes, and whether a known statement reads what it sets.
func updatesOf(writes []string, known []metrics.Statement) map[string]inspect.Update {
	updates := make(map[string]inspect.Update)
	for table, columns := range busyColumns(writes) {
		updates[table] = inspect.Update{Columns: columns}
	}
	for _, statement := range known {
		for _, read := range statement.Reads {
			table := inspect.UpdateKey(read.Table)
			u := updates[table]
			if slices.ContainsFunc(u.Columns, func(column string) bool { return slices.Contains(read.Columns, column) }) {
				updates[table] = inspect.Update{Columns: u.Columns, Read: true}
			}
		}
	}
	return updates
}
