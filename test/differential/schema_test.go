package differential

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// All tables have the same columns, with few values in each, so that any query fits any table and most writes matter.
const (
	tableCount = 5
	idCount    = 12
	ownerCount = 3
	fillerRows = 66 // in the wide table: more than a join looks up
)

// A table's column p refers to its parent, and until owners may cross, to a row of the same owner. Its column q
// refers to any row of another table.
type table struct {
	name          string
	parent, other *table
	idType        string
	textType      string
	otherKey      string // what enforces q: "valid", "not valid" or "nothing"
	partitioned   bool
	busy          bool // its column seen is Busy
	secured       bool // it has row security
	wide          bool
}

// A generator makes a schema, and queries and writes for it.
type generator struct {
	*rand.Rand
	sqlite    bool
	tables    []*table
	enforcing bool // the foreign keys exist
	crossing  bool // writes may make p cross owners
}

func pick[T any](g *generator, items ...T) T { return items[g.IntN(len(items))] }

func newGenerator(seed uint64, sqlite bool) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), sqlite: sqlite}
	for i := range tableCount {
		t := &table{name: fmt.Sprint("t", i), idType: "integer", textType: "text", otherKey: "nothing"}
		g.tables = append(g.tables, t)
		t.parent = g.tables[g.IntN(max(i, 1))]
	}
	for i, at := range g.Perm(tableCount) {
		t := g.tables[at]
		t.other = g.tables[(at+1+g.IntN(tableCount-1))%tableCount]
		t.busy = i == 0
		if sqlite {
			continue
		}
		t.idType = pick(g, "integer", "bigint", "smallint", "ident")
		t.textType = pick(g, "text", "varchar(9)")
		t.otherKey = []string{"valid", "valid", "not valid", "valid", "nothing"}[i]
		t.partitioned = i == 1 || i == 4
		t.secured = i == 2
		t.wide = i == 3
		if i == 4 {
			t.textType = pick(g, "citext", "text COLLATE nocase", "char(3)")
		}
	}
	return g
}

func (g *generator) tableWhere(is func(*table) bool) *table {
	for _, t := range g.tables {
		if is(t) {
			return t
		}
	}
	return g.tables[0]
}

const postgresPrelude = `CREATE EXTENSION citext;
CREATE COLLATION nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE DOMAIN ident AS integer;
CREATE FUNCTION next_id(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN n + 1; END'`

// schema returns the statements that make the tables, their rows, and a view and some functions of each.
func (g *generator) schema() (statements []string) {
	add := func(t *table, text string) { statements = append(statements, t.fill(text)) }
	if !g.sqlite {
		statements = append(statements, postgresPrelude)
	}
	statements = append(statements, `CREATE TABLE unwatched (id integer, v integer)`, `INSERT INTO unwatched VALUES (1, 1)`)
	statements = append(statements, `CREATE TABLE ids (n integer)`)
	for id := range idCount {
		statements = append(statements, fmt.Sprintf(`INSERT INTO ids VALUES (%d)`, id+1))
	}
	for _, t := range g.tables {
		create := fmt.Sprintf(`CREATE TABLE {a} (id %s PRIMARY KEY, owner integer, p integer, q integer, k integer,
			s %s, n numeric, u uuid, v integer, seen integer DEFAULT 0)`, t.idType, t.textType)
		if t.partitioned {
			create += ` PARTITION BY RANGE (id);
				CREATE TABLE {a}_low PARTITION OF {a} FOR VALUES FROM (MINVALUE) TO (7);
				CREATE TABLE {a}_high PARTITION OF {a} DEFAULT`
		}
		add(t, create)
		for _, column := range []string{"k", "s", "n", "u"} {
			add(t, fmt.Sprintf(`CREATE INDEX {a}_%[1]s ON {a} (%[1]s)`, column))
		}
		add(t, g.view())
		if t.wide {
			add(t, fmt.Sprintf(`INSERT INTO {a} (id, owner, k, q) SELECT 100 + n, 1, 1, 1 FROM generate_series(1, %d) n`, fillerRows))
		}
		statements = append(statements, g.refill(t)...)
	}
	if g.sqlite {
		return statements
	}
	g.enforcing = true
	for _, t := range g.tables {
		add(t, `ALTER TABLE {a} ADD FOREIGN KEY (p) REFERENCES {b} ON DELETE `+pick(g, "SET NULL", "SET NULL", "CASCADE"))
		switch t.otherKey {
		case "valid":
			add(t, `UPDATE {a} SET q = NULL WHERE q NOT IN (SELECT id FROM {q});
				ALTER TABLE {a} ADD FOREIGN KEY (q) REFERENCES {q} ON DELETE SET NULL`)
		case "not valid":
			add(t, `ALTER TABLE {a} ADD FOREIGN KEY (q) REFERENCES {q} ON DELETE SET NULL NOT VALID`)
		}
		if t.secured {
			add(t, `ALTER TABLE {a} ENABLE ROW LEVEL SECURITY;
				CREATE POLICY own ON {a} USING (owner = current_setting('app.owner')::int)`)
		}
		add(t, g.inlined())
		add(t, `CREATE FUNCTION {a}_sum() RETURNS int STABLE LANGUAGE plpgsql
				AS 'BEGIN RETURN (SELECT coalesce(sum(v), 0) FROM {a}); END';
			CREATE FUNCTION {a}_bump(int) RETURNS void LANGUAGE plpgsql
				AS 'BEGIN UPDATE {a} SET v = v + 1 WHERE id = $1; END'`)
	}
	return append(statements, `GRANT SELECT ON ALL TABLES IN SCHEMA public TO member`)
}

const plainColumns = "id, owner, p, q, k, s, v"

func (g *generator) view() string {
	query := fmt.Sprintf(`{a}_view AS SELECT %s FROM {a} WHERE v <> %d`, plainColumns, g.IntN(5))
	if g.sqlite {
		return `DROP VIEW IF EXISTS {a}_view; CREATE VIEW ` + query
	}
	return `CREATE OR REPLACE VIEW ` + query
}

func (g *generator) inlined() string {
	return fmt.Sprintf(`CREATE OR REPLACE FUNCTION {a}_with(int) RETURNS TABLE (id int, v int) STABLE LANGUAGE sql
		AS 'SELECT id::int, v FROM {a} WHERE %s = $1'`, pick(g, "k", "p", "owner"))
}

// fill puts the table's name for {a}, its parent's for {b}, its grandparent's for {c}, and q's table for {q}.
func (t *table) fill(text string) string {
	return strings.NewReplacer("{a}", t.name, "{b}", t.parent.name, "{c}", t.parent.parent.name, "{q}", t.other.name).
		Replace(text)
}

var (
	texts   = []string{"ann", "Ann", "ANN", "bob", "bob ", "é"}
	numbers = []string{"1", "1.0", "1.00", "2.5", "2.50"}
	uuids   = []string{
		"0a0b0c0d-0000-0000-0000-00000000000a", "0A0B0C0D00000000000000000000000A", "0a0b0c0d-0000-0000-0000-00000000000b",
	}
)

func (g *generator) id() int    { return 1 + g.IntN(idCount) }
func (g *generator) owner() int { return 1 + g.IntN(ownerCount) }

// literal returns SQL for a value of a column other than id, owner and p.
func (g *generator) literal(column string) string {
	if column != "v" && g.IntN(8) == 0 {
		return "NULL"
	}
	switch column {
	case "s":
		return "'" + pick(g, texts...) + "'"
	case "n":
		return pick(g, numbers...)
	case "u":
		return "'" + pick(g, uuids...) + "'"
	case "k":
		return fmt.Sprint(1 + g.IntN(4))
	case "v":
		return fmt.Sprint(g.IntN(9))
	}
	return fmt.Sprint(g.id())
}

// parentFor returns SQL for a value of p in a row of the given owner.
func (g *generator) parentFor(owner string) string {
	if g.crossing {
		owner = fmt.Sprint(g.owner())
	}
	return fmt.Sprintf(`(SELECT id FROM {b} parent WHERE parent.owner = %s AND id < 100 ORDER BY id * %d %% 13 LIMIT 1)`,
		owner, g.id())
}

func (g *generator) insert(t *table, id string) string {
	owner := fmt.Sprint(g.owner())
	p := g.parentFor(owner)
	if t.parent == t && g.IntN(2) == 0 {
		p = id
	}
	values := []string{id, owner, p}
	for _, column := range []string{"q", "k", "s", "n", "u", "v"} {
		values = append(values, g.literal(column))
	}
	if g.enforcing && t.otherKey != "nothing" {
		values[3] = fmt.Sprintf(`(SELECT max(id) FROM {q} WHERE id <= %s)`, values[3])
	}
	return t.fill(`INSERT INTO {a} (id, owner, p, q, k, s, n, u, v) VALUES (` + strings.Join(values, ", ") + `)`)
}

// refill returns inserts for about two thirds of a table's ids.
func (g *generator) refill(t *table) (statements []string) {
	for id := 1; id <= idCount; id++ {
		if g.IntN(3) > 0 {
			statements = append(statements, g.insert(t, fmt.Sprint(id)))
		}
	}
	return statements
}
