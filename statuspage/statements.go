package statuspage

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/lamina/lamina/internal/inspect"
	"github.com/lamina/lamina/internal/metrics"
)

// A statement is the report of one SQL statement. Its counts are since it was first seen.
type statement struct {
	SQL     string              `json:"sql"` // with "?" for each literal
	Entity  string              `json:"entity,omitempty"`
	Tables  []metrics.TableRead `json:"tables"`
	Refusal string              `json:"not_cached,omitempty"`
	Remedy  string              `json:"remedy,omitempty"`
	Skipped string              `json:"does_not_pay,omitempty"`
	figures
}

// statements reports those of an entity, or with "" all, the worst first.
func (m *monitor) statements(only string) []statement {
	all := []statement{}
	for _, s := range m.metrics.Statements() {
		if only != "" && s.Entity != only {
			continue
		}
		var n metrics.Counts
		if s.Part != nil {
			n = s.Part.Counts()
		}
		all = append(all, statement{
			SQL: withoutLiterals(s.SQL), Entity: s.Entity, Tables: s.Reads, Refusal: sentence(s.Refusal),
			Remedy: sentence(s.Remedy), Skipped: sentence(s.Skipped), figures: figuresOf(s.Entity, &n, s.Part),
		})
	}
	slices.SortFunc(all, func(a, b statement) int {
		return cmp.Or(cmp.Compare(b.rank(), a.rank()), strings.Compare(a.SQL, b.SQL))
	})
	return all
}

// rank is a statement's badness. One that only loaders run has no figures, and is bad if it keeps them from being stored.
func (s statement) rank() float64 {
	if s.Reads == 0 && s.Refusal != "" {
		return 0.7
	}
	return s.badness()
}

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
	return inspect.Readable(inspect.Shorten(strings.TrimSpace(b.String()), maxShownSQL))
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
