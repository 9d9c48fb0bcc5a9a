package plan

import (
	"slices"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// A link says that a row of one scan can affect the result only if its value in the column "to" is one that the
// column "from" has in a row of another scan that can.
type link struct{ from, to columnRef }

// droppedSides are, for each type of join, the sides whose rows have no effect unless they match.
var droppedSides = map[string][]string{
	"Inner": {"Outer", "Inner"}, "Semi": {"Outer", "Inner"}, "Right Semi": {"Outer", "Inner"},
	"Left": {"Inner"}, "Anti": {"Inner"},
	"Right": {"Outer"}, "Right Anti": {"Outer"},
}

// findLinks returns the links of all the plan's equalities, and those that follow from them.
func (q *query) findLinks() (links []link) {
	for n := range q.root.all() {
		if n.isJoin() {
			links = slices.Concat(links, q.joinLinks(n), q.impliedLinks(n))
		}
	}
	for _, s := range q.scans {
		links = append(links, q.subqueryLinks(s)...)
	}
	links = slices.DeleteFunc(links, func(l link) bool {
		kind := l.from.column().kind()
		return l.from.scan == l.to.scan || kind != l.to.column().kind() || kind == catalog.Bool
	})

	// The planner may join a to c where the statement joined each to b.
	direct := slices.Clone(links)
	known := make(map[link]bool)
	for _, l := range links {
		known[l] = true
	}
	for i := 0; i < len(links); i++ {
		for _, next := range direct {
			through := link{links[i].from, next.to}
			if links[i].to == next.from && through.from.scan != through.to.scan && !known[through] {
				known[through] = true
				links = append(links, through)
			}
		}
	}
	return links
}

// equalities returns the two sides of each equality that conditions require, both ways round.
func equalities(conditions ...[]expr) (pairs [][2]expr) {
	for _, condition := range slices.Concat(conditions...) {
		for _, c := range conjuncts(condition) {
			inner, ok := c.tokens.Inside("(")
			if sides := inner.Cut("="); ok && len(sides) == 2 {
				left := expr{c.text, sides[0]}
				right := expr{c.text, sides[1]}
				pairs = append(pairs, [2]expr{left, right}, [2]expr{right, left})
			}
		}
	}
	return pairs
}

// joinLinks leaves out a join's "Filter", which is applied after rows without a match have been added.
func (q *query) joinLinks(join *node) (links []link) {
	for _, pair := range equalities(join.exprs["Hash Cond"], join.exprs["Merge Cond"], join.exprs["Join Filter"]) {
		from, fromOK := q.columnIn(pair[0].tokens)
		to, toOK := q.columnIn(pair[1].tokens)
		if !fromOK || !toOK {
			continue
		}
		fromSide := from.scan.sideOf(join, keepsSource)
		toSide := to.scan.sideOf(join, func(n *node) bool { return q.keepsRowsApart(n, to) })
		if fromSide != "" && fromSide != toSide && slices.Contains(droppedSides[join.joinType], toSide) {
			links = append(links, link{from, to})
		}
	}
	return links
}

// impliedLinks finds the equalities that a plan leaves out of a join, because each side is fixed to the same value.
// The source must have a row whenever its side of the join has one.
func (q *query) impliedLinks(join *node) (links []link) {
	for _, from := range q.scans {
		fromSide := from.sideOf(join, needsEachInput)
		if fromSide == "" {
			continue
		}
		for _, to := range q.scans {
			for _, l := range fixedAlike(from, to) {
				toSide := to.sideOf(join, func(n *node) bool { return q.keepsRowsApart(n, l.to) })
				if toSide != fromSide && slices.Contains(droppedSides[join.joinType], toSide) {
					links = append(links, l)
				}
			}
		}
	}
	return links
}

// needsEachInput reports whether n has no row unless each of its inputs has one.
func needsEachInput(n *node) bool {
	return n.joinType == "Inner" || n.kind == "Hash" || n.kind == "Materialize" || n.kind == "Sort"
}

// fixedAlike returns the pairs of columns that two scans fix to the same single value.
func fixedAlike(from, to *scan) (pairs []link) {
	for _, a := range from.fixed {
		for _, b := range to.fixed {
			fromColumn, fromValue, fromOK := a.single()
			toColumn, toValue, toOK := b.single()
			same := fromValue.sql == toValue.sql && slices.Equal(fromValue.arguments, toValue.arguments)
			if fromOK && toOK && same {
				pairs = append(pairs, link{columnRef{from, fromColumn}, columnRef{to, toColumn}})
			}
		}
	}
	return pairs
}

// sideOf returns the side of a join that the scan is on, or "" if it is on neither or a node between them fails pass.
func (s *scan) sideOf(join *node, pass func(*node) bool) string {
	for n := s.top; n.parent != nil && !n.isSubplan(); n = n.parent {
		if n.parent == join {
			return n.role
		}
		if !pass(n.parent) {
			break
		}
	}
	return ""
}

// keepsSource reports whether a column above n has only values of the scan that it is named after. Above a union,
// it is named after the first branch.
func keepsSource(n *node) bool {
	return n.kind != "Append" && n.kind != "Merge Append" && n.kind != "Recursive Union" && n.kind != "SetOp"
}

// keepsRowsApart reports whether rows that enter n with one value in a column can affect only the rows that leave
// it with that value, or with NULL. That is not so for a limit, a window or DISTINCT ON.
func (q *query) keepsRowsApart(n *node, c columnRef) bool {
	switch n.kind {
	case "Hash", "Sort", "Incremental Sort", "Materialize", "Memoize", "Result":
		return true
	case "Aggregate", "Group":
		return slices.ContainsFunc(n.exprs["Group Key"], func(key expr) bool {
			grouped, ok := q.columnIn(key.tokens)
			return ok && grouped == c
		})
	}
	return n.isJoin()
}

// subqueryLinks finds where a scan's own filter compares it with a row of an outer query, or with a subquery's result.
func (q *query) subqueryLinks(s *scan) (links []link) {
	for _, pair := range equalities(s.filter) {
		to, ok := q.columnIn(pair[1].tokens)
		if !ok || to.scan != s {
			continue
		}
		// A subplan that the branches of a union share is printed only for the first.
		if from, ok := q.columnIn(q.resultColumn(pair[0])); ok && !from.scan.isInUnion() {
			links = append(links, link{from, to})
		}
	}
	return links
}

// resultColumn returns what an InitPlan selects, if e is its result or "ANY" of that. Otherwise it returns e.
func (q *query) resultColumn(e expr) sqltext.Tokens {
	tokens, _ := withoutAny(e.tokens)
	if len(tokens) == 0 {
		return e.tokens
	}
	subplan := q.results[e.text[tokens[0].Start:tokens[len(tokens)-1].End]]
	if subplan == nil || len(subplan.exprs["Output"]) == 0 {
		return e.tokens
	}
	return subplan.exprs["Output"][0].tokens
}

// isInUnion looks no higher than the subplan that the scan is in, outside which only its result is used.
func (s *scan) isInUnion() bool {
	for n := s.top; n.parent != nil && !n.isSubplan(); n = n.parent {
		if !keepsSource(n.parent) {
			return true
		}
	}
	return false
}

// foreignKeys returns the constraints by which the child column refers to the parent column.
func foreignKeys(child, parent columnRef) []foreignKey {
	return slices.DeleteFunc(slices.Clone(child.scan.table.ForeignKeys), func(k foreignKey) bool {
		return k.Column != child.name || k.Parent != parent.scan.table.name || k.ParentColumn != parent.name
	})
}

// keepsOwner reports whether the rows that l joins always have the same owner.
func (l link) keepsOwner() bool {
	checked := func(child, parent columnRef) bool {
		return slices.ContainsFunc(foreignKeys(child, parent), func(k foreignKey) bool {
			return slices.Contains(child.scan.table.SameOwner, k.Name)
		})
	}
	from := l.from.scan.table
	to := l.to.scan.table
	alike := from.isKey(from.Owner) && to.isKey(to.Owner) && from.Keys[from.Owner] == to.Keys[to.Owner]
	return alike && (checked(l.from, l.to) || checked(l.to, l.from))
}

// leadsToParent reports whether each value that l passes on is that of a row which already exists.
func (l link) leadsToParent() bool {
	return slices.ContainsFunc(foreignKeys(l.from, l.to), func(k foreignKey) bool { return k.Enforced })
}

// spread passes restrictions along links, until no scan learns of a new column.
func spread(links []link) {
	for again := true; again; {
		again = false
		for _, l := range links {
			for _, r := range l.from.scan.fixed {
				column, ok := r.column()
				if ok && column == l.from.name {
					again = l.to.scan.learn(l.to.name, r, r.via) || again
				}
				if ok && column == l.from.scan.table.Owner && l.keepsOwner() {
					again = l.to.scan.learn(l.to.scan.table.Owner, r, ViaOwner) || again
				}
			}
		}
	}
}

// learn fixes a column to the values of another scan's restriction, and reports whether it was not fixed before.
func (s *scan) learn(column string, r restriction, via string) bool {
	for _, known := range s.fixed {
		if name, ok := known.column(); ok && name == column {
			return false
		}
	}
	s.fixed = append(s.fixed, restriction{[]match{{column: column, values: r.matches[0].values}}, via})
	return true
}
