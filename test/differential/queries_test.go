package differential

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A shape is a query with gaps:
//
//	{a} {b} {c} {q}   tables, as for [table.fill]
//	{A} {B}           a or b, or some subquery of it that has the same columns
//	{fix x}           a condition on the alias x
//	{join}            a kind of join
//	?id, ?k and so on an argument for that column
//
// No result depends on the order in which the database finds rows.
type shape struct {
	text   string
	on     func(*table) bool // the table to take for a, if not any
	member bool              // it runs under row security
}

func isBusy(t *table) bool        { return t.busy }
func isWide(t *table) bool        { return t.wide }
func isSecured(t *table) bool     { return t.secured }
func isPartitioned(t *table) bool { return t.partitioned }
func isOwnParent(t *table) bool   { return t.parent == t }
func hasOrphans(t *table) bool    { return t.otherKey == "not valid" }
func hasOddText(t *table) bool    { return t.otherKey == "nothing" }
func hasValidKey(t *table) bool   { return t.otherKey == "valid" }

const pair = `SELECT x.id, x.v, y.id, y.v FROM `

var portableShapes = []shape{
	{text: `SELECT x.id, x.v, x.s FROM {A} x WHERE {fix x}`},
	{text: `SELECT x.id, x.v FROM {a} x WHERE {fix x} AND {fix x}`},
	{text: `SELECT x.id, x.v FROM {a} x WHERE {fix x} OR {fix x}`},
	{text: `SELECT id, v FROM {a} WHERE k = ?k OR v = 3`},
	{text: `SELECT id, v FROM {a} WHERE k = ?k OR k IS NULL`},
	{text: `SELECT id, v FROM {a} WHERE s = lower(?s)`},
	{text: `SELECT id, v FROM {a} WHERE s = ?s`, on: hasOddText},
	{text: `SELECT id, v FROM {a} WHERE n = ?n`},
	{text: `SELECT id, v FROM {a} WHERE u = ?u`},
	{text: `SELECT id, v FROM {a}_view WHERE owner = ?owner`},
	{text: `SELECT id, v FROM {a} WHERE id = ?id`, on: isPartitioned},
	{text: `SELECT k, count(*), sum(v) FROM {a} x WHERE {fix x} GROUP BY k`},
	{text: `SELECT min(id), max(k) FROM {a}`},
	{text: `SELECT id, sum(v) OVER (PARTITION BY k ORDER BY id) FROM {a} x WHERE {fix x}`},
	{text: `SELECT id, seen FROM {a} WHERE owner = ?owner`, on: isBusy},
	{text: `SELECT sum(seen) FROM {a}`, on: isBusy},
	{text: `SELECT id FROM {a} WHERE seen NOT IN (SELECT v FROM {b})`, on: isBusy},
	{text: `SELECT x.v + y.v FROM {a} x, unwatched y WHERE x.owner = ?owner`},

	{text: pair + `{a} x JOIN {b} y ON y.id = x.p WHERE x.owner = ?owner`},
	{text: pair + `{a} x JOIN {b} y ON y.id = x.p WHERE y.owner = ?owner`},
	{text: pair + `{a} x JOIN {q} y ON y.id = x.q WHERE x.owner = ?owner`, on: hasValidKey},
	{text: pair + `{a} x JOIN {q} y ON y.id = x.q WHERE x.k = ?k AND y.v > 3`},
	{text: pair + `{a} x JOIN {q} y ON y.id = x.q WHERE x.k = 1`, on: isWide},
	{text: pair + `{a} x JOIN {q} y ON y.id = x.q`, on: hasValidKey},
	{text: pair + `{a} x JOIN {q} y ON y.id = x.q`, on: hasOrphans},
	{text: pair + `{a} x JOIN {a} y ON y.id = x.p AND x.id = y.p`, on: isOwnParent},
	{text: pair + `{a} x JOIN {b} y ON y.s = x.s WHERE {fix x}`},
	{text: pair + `{a} x LEFT JOIN {b} y ON y.id = x.p AND y.k = ?k`},
	{text: pair + `{a} x FULL JOIN (SELECT * FROM {b} WHERE k = ?k) y ON y.id = x.p`},
	{text: pair + `{A} x {join} {B} y ON y.id = x.p WHERE {fix x}`},
	{text: pair + `{A} x {join} {B} y ON y.id = x.p WHERE {fix y}`},
	{text: pair + `{A} x {join} {B} y ON y.k = x.k AND {fix y}`},
	{text: pair + `{A} x {join} {q} y ON y.id = x.q AND {fix x}`},
	{text: `SELECT x.id, y.v, z.v FROM {A} x {join} {B} y ON y.id = x.p {join} {c} z ON z.id = y.p WHERE {fix x}`},
	{text: `SELECT x.id, y.v, z.v FROM {a} x {join} ({b} y {join} {c} z ON z.id = y.p) ON y.id = x.p WHERE {fix z}`},
	{text: `SELECT x.id, y.v, z.v FROM {a} x JOIN {b} y ON y.id = x.p JOIN {q} z ON z.k = y.id WHERE {fix x}`},
	{text: pair + `{a} x {join} {b} y ON y.id = x.p WHERE x.owner = ?owner AND y.s = ?s`},
	{text: pair + `{a} x JOIN {b} y ON y.id = x.p WHERE x.owner = ?owner AND y.p = ?id`},
	{text: `SELECT x.id, y.v, z.v FROM {a} x JOIN {b} y ON y.id = x.p JOIN {q} z ON z.id = x.q
		WHERE y.id = ?id AND y.owner = ?owner`, on: hasValidKey},
	{text: `SELECT x.id, z.v, z.k, z.s, z.q, y.n FROM {b} x JOIN {c} z ON z.id = x.p,
		(SELECT count(*) n FROM {a} WHERE p = 2 AND owner = ?owner) y WHERE x.id = 2`},
	{text: `SELECT x.id, z.v, z.k, z.s, z.q, y.id FROM {b} x JOIN {c} z ON z.id = x.p
		LEFT JOIN {a} y ON y.p = 3 AND y.owner = ?owner WHERE x.id = 3`},
	{text: `SELECT x.id, z.v, z.k, z.s, z.q, y.id FROM {b} x JOIN {c} z ON z.id = x.p, {a} y
		WHERE y.p = ?id AND y.owner IN (1, 2) AND x.id = ?id`},
	{text: pair + `(SELECT * FROM {a} ORDER BY v, id LIMIT 4) x JOIN {b} y ON y.id = x.p WHERE y.k = ?k`},
	{text: pair + `(SELECT id, p, rank() OVER (ORDER BY v) v FROM {a}) x JOIN {b} y ON y.id = x.p WHERE y.k = ?k`},
	{text: pair + `(SELECT p id, sum(v) v FROM {a} GROUP BY p) x JOIN {b} y ON y.id = x.id WHERE {fix y}`},
	{text: pair + `(SELECT id, q, v FROM {a} WHERE k = ?k UNION ALL SELECT id, q, v FROM {b} WHERE k = 2) x
		JOIN {q} y ON y.id = x.q`},

	{text: `SELECT x.id FROM {A} x WHERE {fix x} AND EXISTS (SELECT 1 FROM {B} y WHERE y.id = x.p AND y.v > 2)`},
	{text: `SELECT y.id FROM {B} y WHERE {fix y} AND NOT EXISTS (SELECT 1 FROM {A} x WHERE y.id = x.p AND x.v > 2)`},
	{text: `SELECT x.id, x.v FROM {a} x WHERE NOT EXISTS (SELECT 1 FROM {b} y WHERE y.id = x.p AND y.k = ?k)`},
	{text: `SELECT x.id, x.v FROM {A} x WHERE x.p IN (SELECT y.id FROM {B} y WHERE {fix y})`},
	{text: `SELECT x.id, x.v FROM {a} x WHERE x.p NOT IN (SELECT y.id FROM {b} y WHERE {fix y})`},
	{text: `SELECT y.id, (SELECT sum(x.v) FROM {A} x WHERE x.p = y.id) FROM {B} y WHERE {fix y}`},
	{text: `SELECT id, v FROM {a} WHERE p = (SELECT p FROM {b} WHERE id = ?id)`},
	{text: `SELECT id, v FROM {a} WHERE v <> ?id AND v >= (SELECT min(v) FROM {b}) AND k = (SELECT max(k) FROM {q})`},
	{text: `SELECT q FROM (SELECT k, q FROM {a} UNION ALL SELECT k, q FROM {b}) x
		WHERE k = ?k AND (SELECT y.v FROM {q} y WHERE y.id = x.q) > 3`},
	{text: `SELECT x.v FROM {a} x WHERE {fix x} EXCEPT SELECT y.v FROM {b} y WHERE {fix y}`},
	{text: `WITH x AS MATERIALIZED (SELECT id, p, v FROM {a} z WHERE {fix z}) ` + pair + `x JOIN {b} y ON y.id = x.p`},
	{text: `WITH RECURSIVE up (id, p, v) AS (SELECT id, p, v FROM {a} WHERE id = ?id
		UNION SELECT y.id, y.p, y.v FROM {a} y JOIN up ON y.id = up.p) SELECT * FROM up`, on: isOwnParent},
}

var postgresShapes = []shape{
	{text: `SELECT id, v FROM {a} WHERE id = ANY (?ids)`},
	{text: `SELECT id, v FROM {a} WHERE id = next_id(?id)`},
	{text: `SELECT id, v FROM {a} WHERE k = ?n::numeric`},
	{text: `SELECT id, v FROM {a} WHERE k = ?n::numeric::int`},
	{text: `SELECT id, v FROM {a} WHERE s::citext = ?s`},
	{text: `SELECT id, v FROM {a} WHERE s::text = ?s COLLATE nocase`},
	{text: `SELECT id, v FROM {a} WHERE k IS NOT DISTINCT FROM nullif(?k, 1)`},
	{text: `SELECT id, v FROM {a} x (k, owner, p, q, id) WHERE id = ?k`},
	{text: `SELECT id, xmin::text FROM {a} WHERE owner = ?owner`},
	{text: `SELECT to_json(x)::text FROM {a} x WHERE {fix x}`},
	{text: `SELECT * FROM {a}_with(?k)`},
	{text: `SELECT id, {b}_sum() FROM {a} WHERE id = ?id`},
	{text: `VALUES (0), ({a}_sum())`},
	{text: `SELECT id FROM {a} WHERE owner = ?owner ORDER BY id LIMIT {q}_sum() % 3`},
	{text: `SELECT k, p, sum(v) FROM {a} x WHERE {fix x} GROUP BY ROLLUP (k, p)`},
	{text: pair + `(SELECT p id, sum(v) v FROM {a} GROUP BY ROLLUP (p)) x JOIN {b} y ON y.id = x.id WHERE {fix y}`},
	{text: pair + `(SELECT DISTINCT ON (k) * FROM {a} ORDER BY k, v, id) x JOIN {b} y ON y.id = x.p WHERE y.k = ?k`},
	{text: pair + `{b} y LEFT JOIN LATERAL (SELECT * FROM {a} WHERE p = y.id ORDER BY v, id LIMIT 1) x ON true
		WHERE {fix y}`},
	{text: pair + `{a} x JOIN {b} y ON y.id = x.p WHERE x.id = ANY (?ids)`},
	{text: pair + `{a} x {join} {a} y ON y.k = x.k WHERE {fix x}`, on: isPartitioned},
	{text: `SELECT id, v FROM {a}_low x WHERE k = ?k UNION ALL SELECT id, v FROM {a}_high x WHERE owner = ?owner`,
		on: isPartitioned},
	{text: `SELECT id, v FROM {a} WHERE p = ANY (ARRAY(SELECT id FROM {b} y WHERE {fix y}))`},
}

var memberShapes = []shape{
	{text: `SELECT id, v FROM {a}`, on: isSecured, member: true},
	{text: pair + `{a} x JOIN {b} y ON y.id = x.p`, on: isSecured, member: true},
	{text: pair + `{a}_view x JOIN {q} y ON y.id = x.q WHERE x.k = ?k`, on: isSecured, member: true},
}

var (
	subqueries = []string{
		`%s`, `%s`, `%s`, `%s_view`,
		`(SELECT * FROM %s WHERE v < 7)`,
		`(SELECT ` + plainColumns + ` FROM %s ORDER BY v, id LIMIT 6)`,
		`(SELECT id, owner, p, q, k, s, count(*) OVER (PARTITION BY k) v FROM %s)`,
		`(SELECT id, owner, p, q, k, s, v FROM %[1]s UNION ALL SELECT id, owner, q, p, k, s, v FROM %[1]s WHERE k = 3)`,
	}
	conditions = []string{
		`%s.id = ?id`, `%s.id = ?id`, `%s.owner = ?owner`, `%s.owner = ?owner`, `%s.k = ?k`, `%s.k = ?k`, `%s.p = ?id`,
		`%s.s = ?s`, `%s.k = 2`, `%s.id IN (?id, ?id, 3)`, `%s.p IS NULL`, `%s.v > ?k`,
	}
	gap         = regexp.MustCompile(`\{(A|B|join|fix \w)\}`)
	argumentGap = regexp.MustCompile(`\?[a-z]+`)
)

// A read is a query with its arguments.
type read struct {
	text   string
	args   []any
	member int // if it is not 0, the owner under whose row security it runs
}

func (r read) String() string {
	return fmt.Sprintf("%s with %v, as member %d", r.text, r.args, r.member)
}

// reads returns a few reads of each shape.
func (g *generator) reads() (reads []read) {
	shapes := portableShapes
	if !g.sqlite {
		shapes = slices.Concat(portableShapes, postgresShapes, memberShapes)
	}
	if *onlyShapes != "" {
		shapes = slices.Repeat(shapes, 5)
	}
	for _, s := range shapes {
		if strings.Contains(s.text, *onlyShapes) {
			reads = append(reads, g.readsOf(s)...)
		}
	}
	return reads
}

// readsOf fills a shape's gaps, and returns it with up to three sets of arguments.
func (g *generator) readsOf(s shape) (reads []read) {
	t := pick(g, g.tables...)
	if s.on != nil {
		t = g.tableWhere(s.on)
	}
	text := t.fill(gap.ReplaceAllStringFunc(s.text, func(gap string) string {
		switch name := strings.Trim(gap, "{}"); name {
		case "A", "B":
			return fmt.Sprintf(pick(g, subqueries...), strings.ToLower(gap))
		case "join":
			if strings.Contains(s.text, " AND {fix") {
				return pick(g, "JOIN", "LEFT JOIN", "RIGHT JOIN")
			}
			return pick(g, "JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
		default:
			return fmt.Sprintf(pick(g, conditions...), strings.TrimPrefix(name, "fix "))
		}
	}))
	var kinds []string
	text = argumentGap.ReplaceAllStringFunc(text, func(gap string) string {
		kinds = append(kinds, gap[1:])
		if g.sqlite {
			return "?"
		}
		return fmt.Sprint("$", len(kinds))
	})
	for range min(3, 1+2*len(kinds)) {
		r := read{text: text}
		for _, kind := range kinds {
			r.args = append(r.args, g.argument(kind))
		}
		if s.member {
			r.member = g.owner()
		}
		reads = append(reads, r)
	}
	return reads
}

// argument returns a value for a column, in one of the forms that callers use.
func (g *generator) argument(kind string) any {
	var n int
	switch kind {
	case "s":
		return pick(g, texts...)
	case "n":
		return pick(g, numbers...)
	case "u":
		return pick(g, uuids...)
	case "ids":
		return fmt.Sprintf("{%d,%d,NULL}", g.id(), g.id())
	case "id":
		n = g.id()
	case "owner":
		n = g.owner()
	case "k":
		n = 1 + g.IntN(4)
	}
	return pick[any](g, n, n, n, int32(n), fmt.Sprintf("0%d", n), float64(n))
}
