package differential

import (
	"fmt"
	"strings"
)

// A write is one change to the database. It may break a constraint, and then changes nothing.
type write struct {
	table      *table
	statements []string // several make a transaction
	outside    bool     // it does not go through the handle, or changes the schema, so the test syncs after it
}

func (g *generator) write() write {
	t := pick(g, g.tables...)
	w := write{table: t, outside: g.IntN(10) == 0}
	w.statements = []string{g.change(t)}
	if g.IntN(10) == 0 {
		w.statements = append(w.statements, g.change(t.parent), g.change(t))
	}
	return w
}

// migration replaces every table's view, or its function.
func (g *generator) migration() write {
	w := write{table: g.tables[0], outside: true}
	define := g.view
	if !g.sqlite {
		define = pick(g, g.view, g.inlined)
	}
	for _, t := range g.tables {
		w.statements = append(w.statements, t.fill(define()))
	}
	return w
}

// change returns a statement that changes rows.
func (g *generator) change(t *table) string {
	row := fmt.Sprintf(` WHERE id = (SELECT id FROM {a} WHERE id < 100 ORDER BY id * %d %% 13 LIMIT 1 OFFSET %d)`,
		g.id(), g.IntN(3))
	var text string
	switch n := g.IntN(100); {
	case n < 23:
		text = g.insert(t, g.freeID())
	case n < 27:
		text = g.insert(t, fmt.Sprint(g.id())) + ` ON CONFLICT (id) DO UPDATE SET v = excluded.v`
	case n < 37:
		text = `DELETE FROM {a}` + row
	case n < 50:
		text = fmt.Sprintf(`UPDATE {a} SET v = (v + %d) %% 9`, 1+g.IntN(8)) + row
	case n < 70:
		column := pick(g, "q", "q", "k", "k", "s", "s", "n", "u")
		text = `UPDATE {a} SET ` + column + ` = ` + g.literal(column) + row + pick(g, "", " RETURNING id")
	case n < 76:
		text = `UPDATE {a} SET p = ` + pick(g, "NULL", g.parentFor("{a}.owner"), g.parentFor("{a}.owner")) + row
	case n < 84:
		text = g.changeOwner(t, row)
	case n < 87:
		text = `UPDATE {a} SET id = ` + g.freeID() + row + g.childless(t)
	case n < 92:
		text = `UPDATE {a} SET seen = seen + 1 WHERE id < 100`
	case n < 94:
		text = pick(g, `UPDATE {a} SET v = v`+row, `UPDATE unwatched SET v = v + 1`)
	case n < 97 && !g.sqlite:
		text = fmt.Sprintf(`SELECT {a}_bump(%d)`, g.id())
	default:
		text = fmt.Sprintf(`UPDATE {a} SET v = (v + 1) %% 9 WHERE k = %d AND id < 100`, 1+g.IntN(4))
	}
	return t.fill(text)
}

// freeID returns SQL for an id that the table does not have, if there is one.
func (g *generator) freeID() string {
	return fmt.Sprintf(`coalesce((SELECT n FROM ids WHERE n NOT IN (SELECT id FROM {a}) ORDER BY n * %d %% 13 LIMIT 1), 1)`,
		g.id())
}

// changeOwner moves a row to another owner. Until owners may cross, it moves to a parent of that owner too.
func (g *generator) changeOwner(t *table, row string) string {
	owner := fmt.Sprint(g.owner())
	if g.crossing {
		return `UPDATE {a} SET owner = ` + pick(g, owner, owner, "NULL") + row
	}
	p := g.parentFor(owner)
	if t.parent == t {
		p = "NULL"
	}
	return `UPDATE {a} SET owner = ` + owner + `, p = ` + p + row + g.childless(t)
}

// childless returns more conditions on a row, which say that no p refers to it.
func (g *generator) childless(t *table) string {
	var conditions strings.Builder
	for _, child := range g.tables {
		if child.parent == t {
			fmt.Fprintf(&conditions, ` AND NOT EXISTS (SELECT 1 FROM %s child WHERE child.p = {a}.id)`, child.name)
		}
	}
	return conditions.String()
}

// truncate empties a table, and those that refer to it.
func (g *generator) truncate() write {
	t := pick(g, g.tables...)
	if g.sqlite {
		return write{table: t, statements: []string{t.fill(`DELETE FROM {a}`)}}
	}
	return write{table: t, statements: []string{t.fill(`TRUNCATE {a} CASCADE`)}}
}
