package statuspage_test

import (
	"fmt"
	"html"
	"strings"
	"testing"
	"time"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/internal/instance"
	"github.com/lamina/lamina/internal/metrics"
	"github.com/lamina/lamina/internal/rowtag"
	"github.com/lamina/lamina/statuspage"
)

func siteWith(t *testing.T, statements ...metrics.Statement) *site {
	s := newSite(t, cache.Config{}, statuspage.Options{})
	instance.Of(s.Cache).Metrics.AddStatements(func() []metrics.Statement { return statements })
	return s
}

func TestStatementsShowNoLiteral(t *testing.T) {
	for sql, want := range map[string]string{
		"SELECT a1,\n\t\"b 2\" FROM t WHERE a = $1 AND b = ?2":   `SELECT a1, "b 2" FROM t WHERE a = $1 AND b = ?2`,
		`SELECT 'it''s', 4111111111111111, .5e3, 0xAB, x'AB'`:    `SELECT ?, ?, ?, ?, x?`,
		`SELECT 'ends\', 'secret', E'a\'secret', date'secret'`:   `SELECT ?, ?, ?, date?`,
		`SELECT $$secret$$, $a$ $$ secret $a$, a$b`:              `SELECT ?, ?, a$b`,
		"-- name: GetUser :one\nSELECT 1 -- it's secret\nFROM t": "/* GetUser */ SELECT ? FROM t",
		`SELECT /* a /* secret */ secret */ a /*user='secret'*/`: `SELECT a`,
		"SELECT `it's`, 'secret'":                                "SELECT `it's`, ?",
		`SELECT 'secret`:                                         `SELECT ?`,
		`SELECT $x$secret`:                                       `SELECT ?`,
		"SELECT \u202e":                                          `"SELECT \u202e"`,
	} {
		siteWith(t, metrics.Statement{SQL: sql}).report().want("statements.first.sql", want)
	}
	long := siteWith(t, metrics.Statement{SQL: "SELECT " + strings.Repeat("a, ", 1<<20)})
	if text := long.report().at("statements.first.sql").root.(string); len(text) > 2100 {
		t.Errorf("%d bytes of a long statement are shown", len(text))
	}
}

func TestStatementsAreRankedAndExplained(t *testing.T) {
	var all []metrics.Statement
	for i := range 100 {
		s := metrics.Statement{SQL: fmt.Sprintf("SELECT * FROM t%d", i), Entity: "sql", Part: new(metrics.Part)}
		s.Reads = []metrics.TableRead{{Table: "orders", Key: []string{"owner_id"}, Columns: []string{"total"}}, {Table: "<rates>"}}
		s.Part.Reads[metrics.Local].Add(100)
		all = append(all, s)
	}
	all[70].Part.Reads[metrics.Bypassed].Add(900)
	all[70].Skipped = "its fills cost more than its hits save"
	all[80] = metrics.Statement{SQL: "SELECT * FROM audit", Refusal: "the table audit is not watched", Remedy: "watch it"}
	s := siteWith(t, append(all, metrics.Statement{SQL: all[3].SQL})...)

	s.report().want("statements.first.sql", "SELECT * FROM t70")
	s.report().want("statements_known", 100)
	wantText(t, s.html(), "does not pay", "Its fills cost more", "The table audit is not watched.", "Watch it.", "5 of 100")
	page := s.html("view", "statements")
	wantText(t, page, "FROM t99", "<b>orders</b>", "by owner_id", "total", "&lt;rates&gt;", "any row")
}

func TestTheColumnThatChangesIsNamed(t *testing.T) {
	for table, columns := range map[string]string{"users": "last_seen", "Users": "seen, at"} {
		s := siteWith(t)
		tag := rowtag.Rows("users", "id", "31")
		e := define(s, tagged(func(int) string { return tag }))
		registry := instance.Of(s.Cache).Metrics
		registry.Wrote(metrics.Update{Table: "users", Columns: []string{"email"}})
		for range 20 {
			read(t.Context(), t, e, 1, 1)
			registry.Wrote(metrics.Update{Table: table, Columns: strings.Split(columns, ", ")})
			registry.Wrote(metrics.Update{Table: "orders", Columns: []string{"total"}})
			noErr(t, s.InvalidateTags(t.Context(), tag))
		}
		first, _, _ := strings.Cut(columns, ",")
		wantText(t, html.UnescapeString(s.html()), "users, by id, which this instance mostly updates in "+columns+".", `"users.`+first+`"`)

		registry.AddStatements(func() []metrics.Statement {
			return []metrics.Statement{{Reads: []metrics.TableRead{{Table: "users", Columns: []string{first}}}}}
		})
		wantNoText(t, s.html(), "Options.Busy")
	}
}

func TestAnUpdateOfAWholeRowNamesNoColumn(t *testing.T) {
	s := siteWith(t)
	tag := rowtag.Rows("users", "id", "31")
	e := define(s, tagged(func(int) string { return tag }))
	for range 20 {
		read(t.Context(), t, e, 1, 1)
		instance.Of(s.Cache).Metrics.Wrote(metrics.Update{Table: "users", Columns: strings.Fields("name email city zip phone")})
		noErr(t, s.InvalidateTags(t.Context(), tag))
	}
	page := s.html()
	wantText(t, page, "mostly sets 5 columns at once.")
	wantNoText(t, page, "email")
}

func TestAStatementThatDoesNotPayIsInTheBannerWhileItMisses(t *testing.T) {
	inBubble(t, statuspage.Options{}, func(t *testing.T, s *site) {
		read(t.Context(), t, define(s, spec{Name: "sql"}), 1, 100)
		part := new(metrics.Part)
		part.Bypassed(5, metrics.Note{Reason: metrics.Invalidation, Saw: "test:gen:all"})
		part.Bypassed(195, metrics.Note{Reason: metrics.DoesNotPay})
		instance.Of(s.Cache).Metrics.AddStatements(func() []metrics.Statement {
			return []metrics.Statement{{SQL: "SELECT 's3cr3t'", Entity: "sql", Part: part}}
		})
		s.report().want("problems.HardlyHits.statement", "SELECT ?")
		page := s.html()
		wantText(t, page, "A statement of sql misses on 100%", "hits fair", "went around the cache", "was invalidated by")
		wantNoText(t, page, "s3cr3t")
		elapse(3 * time.Minute)
		wantText(t, s.html(), "Nothing needs attention")
	})
}
