package plan

import (
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
)

// A level is an integer that pgx sends as its name.
type level int

func (level) String() string { return "high" }

type userID int32

type captureCase struct {
	text  string
	args  []any
	tags  string
	trips int
}

func expectTags(t *testing.T, f *fixture, cases []captureCase) {
	t.Helper()
	for _, c := range cases {
		a := f.analyze(t, c.text)
		f.conn.trips = 0
		got := captureAll(t, a, f.session(), c.args...)
		if want := f.tags(t, c.tags); !slices.Equal(got, want) || f.conn.trips != c.trips {
			t.Errorf("%s with %.40v\n got: %v in %d trips\nwant: %v in %d", c.text, c.args, got, f.conn.trips, want, c.trips)
		}
	}
}

func testArguments(t *testing.T, f *fixture) {
	const (
		where = `SELECT 1 FROM users WHERE `
		token = "0a0b0c0d-0000-0000-0000-000000000000"
	)
	five := userID(5)
	expectTags(t, f, []captureCase{
		{where + `id = $1`, []any{&five}, "users.id=5", 0},
		{where + `id = $1`, []any{" +05"}, "users.id=5", 0},
		{where + `id = $1`, []any{pgtype.Int8{Int64: 5, Valid: true}}, "users.id=5", 0},
		{where + `id = $1`, []any{sql.NullInt64{}}, "users.id=", 0},
		{where + `id = $1`, []any{5.0}, "users.id=5", 1},
		{where + `id = $1`, []any{"five"}, "users", 1},
		{where + `id = $1`, nil, "users", 0},
		{where + `id IN (-1, 2, 5000000000, $1)`, []any{3}, "users.id=-1,2,3,5000000000", 0},
		{where + `id = ANY ($1)`, []any{[]*userID{&five, nil}}, "users.id=5", 0},
		{where + `id = ANY ($1)`, []any{"{1,NULL,02}"}, "users.id=1,2", 0},
		{where + `id = ANY ($1)`, []any{"[3:4]={1, 2}"}, "users.id=1,2", 1},
		{where + `id = ANY ($1)`, []any{[][]int{{1}, {2}}}, "users.id=1,2", 1},
		{where + `id = ANY ($1)`, []any{make([]int, maxValues+1)}, "users", 0},
		{where + `id = $2 + twice($1)`, []any{1, 3}, "users.id=5", 1},
		{where + `id = $1::numeric::int`, []any{"4.6"}, "users.id=5", 1},
		{where + `name = $1`, []any{level(3)}, "users.name=high", 1},
		{where + `name = $1::varchar(2)`, []any{"ann"}, "users.name=an", 1},
		{where + `name = lower($1)`, []any{"Ann"}, "users.name=ann", 0},
		{where + `name = lower($1)`, []any{"ÅNN"}, "users.name=Ånn", 1}, // the server's locale is C
		{where + `name = upper($1)`, []any{"Ann"}, "users.name=ANN", 1},
		{where + `name IN ('a"b', 'c\''', 'null')`, nil, `users.name=a"b,c\',null`, 0},
		{where + `code IN ($1, $2)`, []any{"a", "b"}, "users.code=a,b", 0},
		{where + `token = $1`, []any{strings.ToUpper(token)}, "users.token=" + token, 0},
		{where + `token = $1`, []any{[16]byte{10, 11, 12, 13}}, "users.token=" + token, 0},
		{where + `secret = $1`, []any{[]byte{1, 255}}, `users.secret=\x01ff`, 0},
		{where + `secret = sha224($1)`, []any{[]byte{}},
			`users.secret=\xd14a028c2a3a2bc9476102bb288234c415a2b01f828ea62ac5b3e42f`, 1},
		{where + `admin = $1`, []any{true}, "users.admin=t", 0},
		{`SELECT 1 FROM issues WHERE state = $1`, []any{"open"}, "issues.state=open", 0},
		{`SELECT 1 FROM issues WHERE parent_id = $1 OR parent_id IS NULL`, []any{1}, "issues.parent_id=1,NULL", 0},
	})
}

const issueIcons = `SELECT c.url FROM issues i JOIN projects p ON p.id = i.project_id JOIN icons c ON c.id = p.icon_id
	WHERE i.id = $1`

func testJoinValues(t *testing.T, f *fixture) {
	const labelled = `SELECT 1 FROM issues i JOIN labels ON issue_id = i.id WHERE project_id = $1 AND votes > 5`
	const copied = `SELECT 1 FROM issues i JOIN projects p ON p.id = copied_from WHERE project_id = $1`
	expectTags(t, f, []captureCase{
		{issueIcons, []any{100}, "issues.id=100 projects.id=10 icons.id=7", 2},
		{issueIcons, []any{999}, "issues.id=999 projects.id= icons.id=", 2},
		{labelled, []any{10}, "issues.project_id=10 labels.issue_id=100,101", 1},
		{labelled, []any{20}, "issues.project_id=20 labels", 1}, // it has 65 issues
		{copied, []any{20}, "issues.project_id=20 projects.id=", 1},
		{`SELECT 1 FROM issues i JOIN users u ON u.id = user_id WHERE project_id = $1`, []any{20},
			"issues.project_id=20 users-inserts", 1},
		{`SELECT 1 FROM issues i JOIN projects p ON p.id = project_id WHERE i.user_id = $1`, []any{2},
			"issues.user_id=2 projects.user_id=2", 0},
		{`SELECT 1 FROM issues i JOIN projects p ON p.id = project_id WHERE i.user_id = $1 AND icon_id = $2`, []any{2, 8},
			"issues.project_id=20 projects.icon_id=8", 1},
	})
}

// A row that changes just after a table's tags are taken must be seen by the query for its values.
func testTagsComeBeforeValues(t *testing.T, f *fixture) {
	defer f.conn.must(t, `UPDATE issues SET project_id = 10 WHERE id = 100`)
	var got []string
	err := f.analyze(t, issueIcons).Capture(t.Context(), f.session(), []any{100}, func(tags []string) []uint64 {
		f.conn.must(t, `UPDATE issues SET project_id = 20 WHERE id = 100`)
		got = append(got, tags...)
		return nil
	})
	if want := f.tags(t, "issues.id=100 projects.id=20 icons.id=8"); err != nil || !slices.Equal(sortedSet(got), want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func testAnswers(t *testing.T, f *fixture) {
	defer f.conn.must(t, `UPDATE projects SET icon_id = 7 WHERE id = 10`)
	a := f.analyze(t, issueIcons)
	changes := make(map[string]uint64)
	session := f.session()
	expect := func(tags string, trips int) {
		t.Helper()
		f.conn.trips = 0
		var got []string
		err := a.Capture(t.Context(), session, []any{100}, func(more []string) (generations []uint64) {
			got = append(got, more...)
			for _, tag := range more {
				generations = append(generations, 1+changes[tag])
			}
			return generations
		})
		if want := f.tags(t, tags); err != nil || !slices.Equal(sortedSet(got), want) || f.conn.trips != trips {
			t.Errorf("got %v, %v in %d trips; want %v in %d", got, err, f.conn.trips, want, trips)
		}
	}
	expect("issues.id=100 projects.id=10 icons.id=7", 2)
	expect("issues.id=100 projects.id=10 icons.id=7", 0)

	projects := f.catalog.Tables[catalog.Name{Schema: "public", Table: "projects"}]
	row, _ := projects.Key("id", 10)
	for _, c := range []struct {
		tag         string
		icon, trips int
	}{{row, 8, 1}, {projects.Tag(), 7, 1}, {f.catalog.Tag, 8, 2}} {
		f.conn.must(t, fmt.Sprintf(`UPDATE projects SET icon_id = %d WHERE id = 10`, c.icon))
		changes[c.tag]++
		expect(fmt.Sprint("issues.id=100 projects.id=10 icons.id=", c.icon), c.trips)
	}
	session.Standby = "lagging"
	expect("issues.id=100 projects.id=10 icons.id=8", 2)
}
