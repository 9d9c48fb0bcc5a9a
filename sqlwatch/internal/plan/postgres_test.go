package plan

import (
	"slices"
	"strings"
	"testing"
)

func TestPostgres(t *testing.T) {
	f := newFixture(t)
	for name, test := range map[string]func(*testing.T, *fixture){
		"Keys": testKeys, "Joins": testJoins, "Refusals": testRefusals, "Columns": testColumns, "Effects": testEffects,
		"Arguments": testArguments, "JoinValues": testJoinValues, "TagsComeBeforeValues": testTagsComeBeforeValues,
		"Transaction": testTransaction, "RowSecurity": testRowSecurity, "Memory": testMemory, "Pooler": testPooler,
		"RunsNothing": testRunsNothing, "Times": testTimes, "Answers": testAnswers,
	} {
		t.Run(name, func(t *testing.T) { test(t, f) })
	}
}

// expectReads checks statements, each of which is followed by its analysis.
func expectReads(t *testing.T, f *fixture, pairs ...string) {
	t.Helper()
	for pair := range slices.Chunk(pairs, 2) {
		if got := f.analyze(t, pair[0]).String(); got != pair[1] {
			t.Errorf("%s\n got: %s\nwant: %s", pair[0], got, pair[1])
		}
	}
}

func testKeys(t *testing.T, f *fixture) {
	expectReads(t, f,
		`SELECT 1`, "no table",
		`/* a; b */ SELECT name FROM users WHERE $1 = id; -- c`, "users by id",
		`SELECT 1 FROM users WHERE name = lower($1)`, "users by name",
		`SELECT 1 FROM users WHERE code IN ($1, $2)`, "users by code",
		`SELECT 1 FROM users WHERE id = $1 OR name = $2`, "users by id or name",
		`SELECT 1 FROM issues WHERE state = $1 AND user_id = $2 AND project_id = $3`, "issues by project_id",
		`SELECT 1 FROM issues WHERE (user_id, id) IN (($1, $2), ($3, $4))`, "issues by id",
		`SELECT 1 FROM issues WHERE parent_id IS NULL AND user_id = $1`, "issues by user_id",
		`SELECT * FROM open_issues WHERE user_id = $1`, "issues by user_id",
		`SELECT * FROM issues_of($1)`, "issues by project_id",
		`SELECT * FROM events WHERE id = $1`, "events by id",
		`SELECT * FROM events_a WHERE issue_id = $1`, "events by issue_id",
		`WITH mine AS MATERIALIZED (SELECT * FROM issues WHERE user_id = $1) SELECT * FROM mine`, "issues by user_id",
		`SELECT 1 FROM issues WHERE id = $1 UNION SELECT 1 FROM icons WHERE id = $1`, "icons by id, issues by id",

		// None of these is an equality on the values that tags are made of.
		`SELECT 1 FROM users WHERE id = $1 OR price = $2`, "users",
		`SELECT 1 FROM users WHERE id <> $1`, "users",
		`SELECT 1 FROM users WHERE id = ALL ($1)`, "users",
		`SELECT 1 FROM users WHERE NOT id = ANY ($1)`, "users",
		`SELECT 1 FROM users WHERE id IS NOT DISTINCT FROM $1`, "users",
		`SELECT 1 FROM users WHERE $1::int IS NULL OR id = $1`, "users",
		`SELECT 1 FROM users WHERE id = 1.0`, "users",
		`SELECT 1 FROM users WHERE email = $1`, "users",
		`SELECT 1 FROM users WHERE name::citext = $1`, "users",
		`SELECT 1 FROM users WHERE name::varchar(2) = $1`, "users",
		`SELECT 1 FROM users WHERE code = $1::char(5)`, "users",
		`SELECT 1 FROM users WHERE lower(name) = $1`, "users",
		`SELECT 1 FROM users WHERE name = $1 COLLATE nocase`, "users",
		`SELECT 1 FROM loose_users WHERE name = $1`, "users",
		`SELECT 1 FROM users u JOIN aliases a ON a.name = u.name WHERE a.name = $1`, "aliases, users",
		`SELECT 1 FROM users JOIN unnest($1::aliases[]) a USING (name) WHERE a.name = $2`, "users",
		`SELECT 1 FROM issues WHERE id = votes`, "issues",
		`SELECT 1 FROM issues WHERE id = (random() * 9)::int`, "issues",
		`SELECT 1 FROM issues WHERE id = extract(day FROM now())::int`, "issues",
		`SELECT 1 FROM issues i (votes, a, b, c, d, e, id) WHERE id = $1`, "issues",
		`SELECT * FROM (SELECT * FROM issues ORDER BY votes LIMIT 3) top WHERE id = $1`, "issues",
		`SELECT 1 FROM icons WHERE url = $1 AND url > (SELECT 'a') AND id = (SELECT 5)`, "icons",
	)
}

func testJoins(t *testing.T, f *fixture) {
	const issue = ` FROM issues i JOIN projects p ON p.id = i.project_id `
	expectReads(t, f,
		`SELECT 1`+issue+`WHERE i.user_id = $1`, "issues by user_id, projects by user_id (owner)",
		`SELECT 1`+issue+`WHERE p.user_id = $1`, "issues by user_id (owner), projects by user_id",
		`SELECT 1`+issue+`WHERE i.id = $1`, "issues by id, projects by id (join)",
		`SELECT 1`+issue+`WHERE p.id = ANY ($1)`, "issues by project_id, projects by id",
		`SELECT 1`+issue+`WHERE i.votes > 1`, "issues, projects (foreign key)",
		`SELECT c.url`+issue+`LEFT JOIN icons c ON c.id = p.icon_id JOIN users u ON u.id = i.user_id WHERE i.user_id = $1`,
		"icons by id (join), issues by user_id, projects by user_id (owner), users by id",
		`SELECT 1 FROM issues i JOIN projects p ON p.id = i.copied_from WHERE i.user_id = $1`,
		"issues by user_id, projects by id (join)",
		`SELECT 1 FROM issues i JOIN events e ON e.issue_id = i.id WHERE i.user_id = $1`,
		"events by issue_id (join), issues by user_id",
		`SELECT 1 FROM issues i JOIN events e ON e.issue_id = i.id WHERE e.id = $1`, "events by id, issues by id (join)",
		`SELECT 1 FROM projects p WHERE user_id = $1 AND NOT EXISTS (SELECT FROM issues WHERE project_id = p.id)`,
		"issues by user_id (owner), projects by user_id",
		`SELECT (SELECT count(*) FROM labels WHERE issue_id = i.id) FROM issues i WHERE project_id = $1`,
		"issues by project_id, labels by issue_id (join)",
		`SELECT l.* FROM issues i, LATERAL (SELECT * FROM labels WHERE issue_id = i.id LIMIT 1) l WHERE project_id = $1`,
		"issues by project_id, labels by issue_id (join)",
		`SELECT 1 FROM issues WHERE user_id = (SELECT id FROM users WHERE name = $1)`,
		"issues by user_id (join), users by name",
		`SELECT 1 FROM events WHERE issue_id = (SELECT parent_id FROM issues WHERE id = $1)`,
		"events by issue_id (join), issues by id",
		`SELECT n FROM projects p LEFT JOIN (SELECT project_id, count(*) n FROM issues GROUP BY 1) c ON project_id = p.id
			WHERE p.user_id = $1`, "issues by user_id (owner), projects by user_id",

		// A join is taken where it is finer than the owner.
		`SELECT 1`+issue+`WHERE i.user_id = $1 AND p.icon_id = $2`, "issues by project_id (join), projects by icon_id",
		`SELECT 1`+issue+`WHERE i.user_id = $1 AND i.id = $2`, "issues by id, projects by user_id (owner)",

		// The plan has no condition for the join to p, since both sides are fixed to $2.
		`SELECT 1`+issue+`JOIN users u ON u.id = i.user_id WHERE p.user_id = $1 AND p.id = $2`,
		"issues by project_id, projects by id, users by id (owner)",
		`SELECT title FROM issues i JOIN users u ON u.id = i.user_id LEFT JOIN projects p ON p.id = $2 AND p.user_id = $1
			WHERE i.project_id = $2`, "issues by project_id, projects by id, users by id (join)",

		// Rows that match nothing still affect these results.
		`SELECT title FROM issues i LEFT JOIN projects p ON p.id = i.project_id AND p.user_id = $1`,
		"issues, projects by user_id",
		`SELECT 1 FROM issues i FULL JOIN (SELECT * FROM projects WHERE user_id = $1) p ON p.id = i.project_id`,
		"issues, projects by user_id",
		`SELECT 1 FROM issues i WHERE NOT EXISTS (SELECT FROM projects WHERE id = i.project_id AND user_id = $1)`,
		"issues, projects by user_id",
		`SELECT 1 FROM (SELECT * FROM issues ORDER BY votes LIMIT 3) i JOIN projects p ON p.id = project_id
			WHERE p.user_id = $1`, "issues, projects by user_id",
		`SELECT n FROM (SELECT project_id, rank() OVER (ORDER BY votes) n FROM issues) i JOIN projects p ON p.id = project_id
			WHERE p.user_id = $1`, "issues, projects by user_id",
		`SELECT 1 FROM (SELECT project_id FROM issues WHERE id = $1 UNION ALL SELECT id FROM icons) i
			JOIN projects p ON p.id = project_id`, "icons, issues by id, projects",
	)
	ring := f.analyze(t, `SELECT 1 FROM issues a JOIN issues b ON b.id = a.parent_id AND a.id = b.parent_id`)
	if got := ring.String(); got != "issues, issues (foreign key)" {
		t.Errorf("two rows that refer to each other: %s", got)
	}
}

func testRefusals(t *testing.T, f *fixture) {
	f.conn.must(t, `CREATE TEMPORARY TABLE scratch (id int)`)
	defer f.conn.must(t, `DROP TABLE scratch`)
	for text, cause := range map[string]string{
		`SELECT * FROM unwatched`:                                        "public.unwatched, which is not watched",
		`SELECT * FROM totals`:                                           "public.totals, which is not watched",
		`SELECT last_value FROM counter`:                                 "public.counter, which is not watched",
		`SELECT 1 FROM pg_class`:                                         "pg_catalog.pg_class, which is not watched",
		`SELECT * FROM scratch`:                                          "scratch, which is temporary",
		`SELECT xmin FROM icons`:                                         "system column xmin",
		`SELECT count_issues()`:                                          "count_issues()",
		`SELECT u.issue_count FROM users u`:                              "issue_count(users)",
		`SELECT id <+> 1 FROM icons`:                                     "plus_issues",
		`SELECT sum_issues(id) FROM icons`:                               "sum_issues",
		`SELECT query_to_xml($1, true, true, '')`:                        "query_to_xml",
		`SELECT nextval('counter')`:                                      "nextval",
		`SELECT current_setting($1)`:                                     "name is computed",
		`SELECT * FROM missing`:                                          "SQLSTATE 42P01",
		`SELECT 'open`:                                                   "not closed",
		`SELECT 1; SELECT 2`:                                             "several statements",
		`SHOW search_path`:                                               "not a query",
		`SELECT $99999999999999999999`:                                   "parameters",
		`SELECT 1 -- ` + strings.Repeat("x", 1<<20):                      "longer than",
		`VALUES (1), (count_issues())`:                                   "count_issues()",
		`SELECT * FROM first_icons`:                                      "count_issues()",
		`SELECT 1 FROM icons LIMIT 1 + count_issues()`:                   "count_issues()",
		`SELECT count_issues() IN (SELECT id FROM icons)`:                "count_issues()",
		`SELECT sum(id) OVER (ROWS count_issues() PRECEDING) FROM icons`: "count_issues()",
	} {
		if a := f.analyze(t, text); !strings.Contains(a.Refusal, cause) {
			t.Errorf("%.80s: %s; want a refusal with %q", text, a, cause)
		}
	}
	if a := f.analyze(t, `SELECT 1 FROM icons WHERE id = 'secret'`); a.Refusal == "" || strings.Contains(a.Refusal, "secret") {
		t.Errorf("a bad literal gave the refusal %q", a.Refusal)
	}
}

func testColumns(t *testing.T, f *fixture) {
	for _, text := range []string{
		`SELECT * FROM users`,
		`SELECT last_seen FROM users`,
		`SELECT id FROM users WHERE last_seen IS NULL`,
		`SELECT id FROM users ORDER BY last_seen LIMIT 1`,
		`SELECT max(last_seen) FROM users`,
		`SELECT count(*) FROM users GROUP BY last_seen`,
		`SELECT count(*) OVER (PARTITION BY last_seen) FROM users`,
		`SELECT to_json(u) FROM users u JOIN projects p ON p.user_id = u.id`,
		`SELECT now() UNION ALL SELECT last_seen FROM users`,
		`SELECT (SELECT last_seen FROM users WHERE id = user_id) FROM projects`,
		`SELECT id FROM users WHERE last_seen::text NOT IN (SELECT url FROM icons)`,
		`SELECT v FROM users, LATERAL (VALUES (last_seen), (NULL)) AS t (v)`,
		`SELECT i FROM users u (a, b, c, d, e, f, g, h, i)`,
	} {
		if a := f.analyze(t, text); !strings.Contains(a.Refusal, "users.last_seen") {
			t.Errorf("%s: %s; want it refused for its Busy column", text, a)
		}
	}
	for text, want := range map[string]string{
		`SELECT count(*) FROM users`:                                               "",
		`SELECT name FROM users WHERE id = $1 LIMIT $2 OFFSET 5`:                   "id name",
		`SELECT name FROM (SELECT * FROM users) u WHERE admin ORDER BY code`:       "admin code name",
		`SELECT u.name FROM users u LEFT JOIN labels l ON l.issue_id = u.id`:       "id name",
		`SELECT (SELECT count(*) FROM projects WHERE user_id = u.id) FROM users u`: "id",
		`SELECT EXISTS (SELECT * FROM users WHERE name = $1)`:                      "name",
	} {
		a := f.analyze(t, text)
		if a.Refusal != "" || strings.Join(a.Reads[len(a.Reads)-1].Columns, " ") != want {
			t.Errorf("%s: %s %#v; want the columns %q of users", text, a, a.Reads, want)
		}
	}
}

func testEffects(t *testing.T, f *fixture) {
	for text, want := range map[string]string{
		`SELECT concat(url, id), to_json(id), twice(id) FROM icons WHERE url <> 'known'`: "twice(integer)",
		`SELECT 1 INTO TEMP users`:                                         "refused writes session",
		`SELECT now()`:                                                     "clock",
		`SELECT CURRENT_DATE`:                                              "clock",
		`SELECT 'today'::date`:                                             "clock",
		`SELECT random()`:                                                  "volatile",
		`SELECT id FROM icons TABLESAMPLE SYSTEM (50)`:                     "volatile",
		`SELECT id FROM icons FOR NO KEY UPDATE`:                           "locks",
		`SELECT pg_advisory_lock(1)`:                                       "refused locks volatile",
		`SELECT vote()`:                                                    "refused writes vote()",
		`SELECT become('member')`:                                          "refused writes session become(text)",
		`SELECT set_config('a.b', 'c', false)`:                             "refused volatile session",
		`SELECT current_user, current_setting('App.User', true)`:           "app.user role",
		`SELECT id FROM open_issues`:                                       "open_issues",
		`WITH gone AS (DELETE FROM icons RETURNING id) SELECT * FROM gone`: "refused writes",
	} {
		a := f.analyze(t, text)
		var got []string
		for i, on := range []bool{a.Refusal != "", a.Writes, a.Locks, a.Clock, a.Volatile, a.ChangesSession} {
			if on {
				got = append(got, strings.Fields("refused writes locks clock volatile session")[i])
			}
		}
		got = append(got, a.Settings...)
		if repeatable := len(got) == 0; a.Repeatable(nil) != repeatable {
			t.Errorf("%s: Repeatable is not %t", text, repeatable)
		}
		if got := strings.Join(append(got, a.Uses...), " "); got != want {
			t.Errorf("%s: %q (%s), want %q", text, got, a, want)
		}
	}
	dated := f.analyze(t, `SELECT $1::date`)
	if dated.Repeatable([]any{"Tomorrow"}) || !dated.Repeatable([]any{"2020-01-01"}) {
		t.Error("only the argument that names the clock should keep the statement from being repeatable")
	}
}

func testTimes(t *testing.T, f *fixture) {
	for expression, fromText := range map[string]bool{
		`url::timestamptz`:                   true,
		`date(url)`:                          true,
		`url::moment`:                        true,
		`url::date[]`:                        true,
		`url::tstzrange`:                     true,
		`url::icons`:                         true,
		`lower(url)::time`:                   true,
		`coalesce(url, '')::date`:            true,
		`(url || made::date)::date`:          true,
		`(made::date || url)::date`:          true,
		`($1::text || $2::text)::date`:       true,
		`(url::json ->> 'at')::date`:         true,
		`(SELECT max(url) FROM icons)::date`: true,

		`(CASE WHEN id > 0 THEN url ELSE '' END)::date`:           true,
		`url::date NOT IN (SELECT made::date FROM icons)`:         true,
		`(SELECT max(d) FROM (VALUES (url::date), (NULL)) v (d))`: true,
		`(json_populate_record(NULL::icons, url::json)).made`:     true,

		`made::date`:                      false,
		`date(made)`:                      false,
		`made::timestamp::date`:           false,
		`(made AT TIME ZONE url)::date`:   false,
		`(made + interval '1 day')::date`: false,
		`date_trunc('week', made)::date`:  false,
		`(max(made) OVER ())::date`:       false,
		`coalesce(made, $1)::date`:        false,
		`$1::text::date`:                  false,
		`to_date(url, 'YYYY')`:            false,
		`'2020-01-01'::date`:              false,

		`(CASE WHEN id > 0 THEN made ELSE NULL END)::date`: false,
	} {
		a := f.analyze(t, `SELECT `+expression+` FROM icons`)
		if a.Refusal != "" || a.Repeatable(nil) == fromText {
			t.Errorf("%s: %s; want Repeatable to be %t", expression, a, !fromText)
		}
	}
}
