package databases

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/lamina/lamina/cache"
	"github.com/lamina/lamina/sqlwatch"
)

// tagged reads an entry with the given tags, and reports whether that took a load.
type tagged func(tags []string) (loaded bool, err error)

func (in *instance) tagged() tagged {
	entity, err := cache.Define(in.cache, cache.Spec[string, int]{Name: "tagged", TTL: time.Hour})
	must(in.t, err)
	return func(tags []string) (loaded bool, err error) {
		_, err = entity.GetOrLoad(in.t.Context(), strings.Join(tags, " "), func(ctx context.Context) (int, error) {
			cache.Tag(ctx, tags...)
			loaded = true
			return 1, nil
		})
		return loaded, err
	}
}

type userID int32

func TestEqualValuesShareATag(t *testing.T) {
	const id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
	long := strings.Repeat("é", 5000)
	const pg, lite = sqlwatch.Postgres, sqlwatch.SQLite
	cases := []struct {
		only          sqlwatch.Dialect
		column, value string
		same, other   []any
	}{
		{0, "bigint", "-5", []any{-5, int8(-5), userID(-5), " -05 ", new(-5), sql.NullInt64{Int64: -5, Valid: true}}, []any{5, nil}},
		{0, "smallint", "'+007'", []any{uint8(7), "7"}, []any{70}},
		{0, "integer", "NULL", []any{nil, (*int)(nil), sql.NullString{}}, []any{0}},
		{0, "boolean", "true", []any{true, "TRUE", " yes", "1"}, []any{false, "f"}},
		{0, "text", "'null'", []any{"null"}, []any{nil, "NULL", "null "}},
		{0, "text", "''", []any{""}, []any{nil, " "}},
		{0, "varchar(20)", `'o''k\,<é>'`, []any{`o'k\,<é>`}, []any{"o"}},
		{0, "text", "'007'", []any{"007"}, []any{"7"}},
		{0, "text", "'x" + long + "'", []any{"x" + long}, []any{"y" + long}},
		{pg, "uuid", "'" + strings.ToUpper(id) + "'", []any{id, "{" + strings.ToUpper(id) + "}", strings.ReplaceAll(id, "-", ""),
			uuid.MustParse(id), [16]byte(uuid.MustParse(id))}, []any{uuid.Nil}},
		{pg, "bytea", `'\x00ff'`, []any{[]byte{0, 255}, [2]byte{0, 255}}, []any{[]byte{}, []byte(nil)}},
		{pg, "mood", "'sad'", []any{"sad"}, []any{"glad"}},
		{pg, "small_amount", "3", []any{3}, []any{4}},
		{lite, "blob", "x'00ff'", []any{[]byte{0, 255}}, []any{[]byte{0}}},
		{lite, "integer", "3.0", []any{3}, []any{30}},
		{lite, "text", "'a' || char(0) || 'b'", []any{"a\x00b"}, []any{"a"}},
	}
	eachDialect(t, func(t *testing.T, d *database) {
		writer := d
		if d.dialect == pg {
			d.exec("CREATE TYPE mood AS ENUM ('sad', 'glad')", "CREATE DOMAIN amount AS integer", "CREATE DOMAIN small_amount AS amount")
			writer = d.at(d.url + "&bytea_output=escape")
		}
		in := d.plainInstance()
		read, rows := in.tagged(), make([]*sqlwatch.Rows, len(cases))
		for i, c := range cases {
			if c.only == 0 || c.only == d.dialect {
				d.exec(fmt.Sprintf("CREATE TABLE t%d (org integer, v %s)", i, c.column))
				rows[i] = in.Rows(fmt.Sprint("t", i), "org", "v")
			}
		}
		in.start()
		for i, c := range cases {
			if rows[i] == nil {
				continue
			}
			tags := rows[i].Tags(1, c.same[0])
			for _, value := range c.same {
				if got := rows[i].Tags(1, value); fmt.Sprint(got) != fmt.Sprint(tags) {
					t.Errorf("%s: %#v has the tags %q, and %#v has %q", c.column, value, got, c.same[0], tags)
				}
			}
			loads := func(value any) bool {
				loaded, err := read(rows[i].Tags(1, value))
				must(t, err)
				return loaded
			}
			for _, value := range append(c.other, c.same[0]) {
				eventually(t, "a hit", func() bool { return !loads(value) })
			}
			writer.exec(fmt.Sprintf("INSERT INTO t%d VALUES (1, %s)", i, c.value))
			if in.sync(); !loads(c.same[0]) {
				t.Errorf("%s %.20s did not drop %.20v", c.column, c.value, c.same[0])
			}
			for _, value := range c.other {
				if loads(value) {
					t.Errorf("%s %.20s dropped %.20v", c.column, c.value, value)
				}
			}
		}
	})
}

// wantUncached checks that an entry with these tags is loaded for each read.
func (read tagged) wantUncached(t *testing.T, tags []string) {
	t.Helper()
	for range 3 {
		if loaded, err := read(tags); !loaded || err != nil {
			t.Errorf("an entry with the tags %q was loaded: %v, %v", tags, loaded, err)
		}
	}
}

func TestBadValuesDependOnTheWholeTable(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		cases := []struct {
			values []any
			words  []string
		}{
			{[]any{1}, []string{"is 1, and must be 2"}},
			{[]any{"secret", "a"}, []string{`column \"id\"`, "an integer", "string"}},
			{[]any{"", "a"}, []string{`column \"id\"`}},
			{[]any{1.5, "a"}, []string{`column \"id\"`, "float64"}},
			{[]any{1, 2}, []string{`column \"name\"`, "a string", "int"}},
			{[]any{1, time.Now()}, []string{`column \"name\"`, "time.Time"}},
			{[]any{[]int{1}, "a"}, []string{`column \"id\"`, "[]int"}},
		}
		in := d.plainInstance()
		read, rows := in.tagged(), make([]*sqlwatch.Rows, len(cases))
		for i := range cases {
			d.exec(fmt.Sprintf("CREATE TABLE t%d (id integer, name text)", i))
			rows[i] = in.Rows(fmt.Sprint("t", i), "id", "name")
		}
		in.start()
		for i, c := range cases {
			before := len(in.log.String())
			tags := rows[i].Tags(c.values...)
			wantError(t, errors.New(in.log.String()[before:]), append(c.words, fmt.Sprintf(`Rows(\"t%d\"`, i))...)
			eventually(t, "a hit", func() bool { loaded, _ := read(tags); return !loaded })
			d.exec(fmt.Sprintf("INSERT INTO t%d VALUES (7, 'other')", i))
			in.sync()
			if loaded, err := read(tags); !loaded || err != nil {
				t.Errorf("after an insert, the entry of %v was loaded: %v, %v", c.values, loaded, err)
			}
		}
		if strings.Contains(in.log.String(), "secret") {
			t.Error("the log shows a value")
		}
	})
}

func TestNothingIsCachedBeforeStart(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.createItems()
		in := d.plainInstance()
		read := in.tagged()
		for _, column := range []string{"id", "name"} {
			rows := in.Rows("items", column)
			read.wantUncached(t, rows.Tags("1"))
			in.awaitLog(column + `\")" error="the rows are not watched`)
			in.start()
			eventually(t, "a hit", func() bool { loaded, _ := read(rows.Tags("1")); return !loaded })
		}
	})
}

func TestWhatCannotBeWatchedIsRefused(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		d.exec("CREATE TABLE t (id integer, price numeric, ratio real, day date)", "CREATE VIEW v AS SELECT * FROM t")
		refused := map[string][]string{
			`"nope" does not exist`: {"nope", "id"}, `column "nope" does not exist`: {"t", "nope"}, "is a view": {"v", "id"},
			`column "price" has type`: {"t", "id", "price"}, `column "ratio" has type`: {"t", "ratio"}, `column "day" has type`: {"t", "day"},
			"named twice": {"t", "id", "id"}, "schema.table": {"a.b.c"}, `"" is not the name`: {"t", ""},
		}
		if d.dialect == sqlwatch.Postgres {
			d.exec("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)",
				"CREATE EXTENSION citext", "CREATE TABLE u (a char(3), b text COLLATE loose, c citext)", "CREATE TABLE p (id int)", "CREATE TABLE c () INHERITS (p)")
			refused["character(3)"], refused["nondeterministic"], refused["citext"] = []string{"u", "a"}, []string{"u", "b"}, []string{"u", "c"}
			refused["inherit"], refused["letter case"] = []string{"p"}, []string{"T"}
		} else {
			d.exec("CREATE TABLE u (a TEXT COLLATE NOCASE, b TEXT COLLATE RTRIM, c)")
			refused[`"a" has a collation`], refused[`"b" has a collation`], refused[`"c" has type`] = []string{"u", "a"}, []string{"u", "b"}, []string{"u", "c"}
			refused["main database"] = []string{"temp.t"}
		}
		for want, args := range refused {
			in := d.plainInstance()
			rows := in.Rows(args[0], args[1:]...)
			wantError(t, in.Install(t.Context()), want, fmt.Sprintf("Rows(%q", args[0]))
			wantError(t, in.Start(t.Context()), want)
			in.tagged().wantUncached(t, rows.Tags(make([]any, len(args)-1)...))
		}
	})
}

func TestOddNames(t *testing.T) {
	eachDialect(t, func(t *testing.T, d *database) {
		const table, column = `"Odd.""T'$lamina$ \ %s{old}/é;--"`, `Co"l' $1 \ {table}` + "\n%d"
		schema := "main"
		if d.dialect == sqlwatch.Postgres {
			schema = `"My Schema"`
			d.exec("CREATE SCHEMA " + schema)
		}
		quoted := `"` + strings.ReplaceAll(column, `"`, `""`) + `"`
		d.exec("CREATE TABLE " + schema + "." + table + " (" + quoted + " text UNIQUE)")
		in := d.instance(cache.Config{}, sqlwatch.Options{Name: "An.Odd-" + strings.Repeat("x", 50)})
		read, rows := in.tagged(), in.Rows(strings.Trim(schema, `"`)+"."+table, column)
		script, err := in.Schema()
		must(t, err)
		d.exec(script)
		must(t, in.Start(t.Context()))
		for _, value := range []string{"a", "b"} {
			eventually(t, "a hit", func() bool { loaded, _ := read(rows.Tags(value)); return !loaded })
		}
		d.exec("INSERT INTO " + schema + "." + table + " VALUES ('a')")
		in.sync()
		for value, want := range map[string]bool{"a": true, "b": false} {
			if loaded, err := read(rows.Tags(value)); loaded != want || err != nil {
				t.Errorf("%s was loaded: %v, %v", value, loaded, err)
			}
		}
	})
}
