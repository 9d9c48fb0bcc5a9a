package plan

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// A query is a plan whose tables are all watched.
type query struct {
	generic
	defs    *definitions
	scans   []*scan
	byAlias map[string]*scan

	results   map[string]*node // the subplans that run once, by the name of their one result, such as "$0"
	looseText bool             // some comparison of texts may ignore differences
}

// A scan is one reading of a table, in one node or in one for each partition.
type scan struct {
	table  *table
	top    *node  // the node that yields all its rows
	filter []expr // none or one

	// opaque is set if the plan's names for its columns, or its conditions, cannot be trusted.
	opaque bool

	columns set           // that can affect the result
	fixed   []restriction // each holds for every row that can affect the result
}

// A columnRef is a column of one scan.
type columnRef struct {
	scan *scan
	name string
}

func (c columnRef) column() column { return c.scan.table.Columns[c.name] }

var (
	// numbered matches the suffix by which a plan tells apart two uses of one alias.
	numbered    = regexp.MustCompile(`_\d+$`)
	resultNames = regexp.MustCompile(`\$\d+`)
)

func newQuery(g generic, tables map[catalog.Name]*table, defs *definitions) *query {
	q := &query{generic: g, defs: defs, byAlias: make(map[string]*scan), results: make(map[string]*node)}
	written := namesIn(defs.written...)
	q.looseText = !defs.UTF8 || defs.LooseTypes || defs.LooseCollations && written.words["collate"]
	aliases := make(set)
	for n := range g.root.all() {
		aliases[n.alias] = true
		q.noteResults(n)
		if !n.scansTable() {
			continue
		}
		t := tables[n.relation]
		for _, c := range t.Columns {
			q.looseText = q.looseText || c.LooseCollation
		}
		if first := n.firstPartition(tables); first != n {
			q.byAlias[n.alias] = q.byAlias[first.alias]
			q.byAlias[n.alias].top = n.parent
			continue
		}
		s := &scan{table: t, top: n, filter: n.exprs["Filter"], columns: make(set)}
		s.opaque = n.kind != "Seq Scan" || renamesColumns(n.alias, written)
		q.scans = append(q.scans, s)
		q.byAlias[n.alias] = s
	}
	q.nameParents(aliases)
	return q
}

// renamesColumns reports whether an alias may have a list of columns, as in "FROM users AS u (a, b)". The plan then
// uses those names.
func renamesColumns(alias string, written names) bool {
	stem := numbered.ReplaceAllString(alias, "")
	if written.calls[alias] || written.calls[stem] {
		return true
	}
	// A long alias is cut to make room for its number.
	return len(alias) > 56 && slices.ContainsFunc(written.calls.list(), func(call string) bool {
		return strings.HasPrefix(call, stem)
	})
}

// noteResults records the names by which expressions use an InitPlan: "$0" before PostgreSQL 17, and then its own.
func (q *query) noteResults(n *node) {
	if n.role != "InitPlan" {
		return
	}
	results := resultNames.FindAllString(n.name, -1)
	for _, name := range results {
		q.results[name] = nil
	}
	switch {
	case len(results) == 1:
		q.results[results[0]] = n
	case len(results) == 0:
		q.results["("+n.name+").col1"] = n
	}
}

// firstPartition returns the first of n's siblings if they are partitions of one table that are all read in the
// same way, and otherwise n.
func (n *node) firstPartition(tables map[catalog.Name]*table) *node {
	if n.parent == nil || n.parent.kind != "Append" {
		return n
	}
	members := slices.DeleteFunc(slices.Clone(n.parent.children), (*node).isSubplan)
	seen := make(map[catalog.Name]bool)
	for _, m := range members {
		if m.kind != "Seq Scan" || seen[m.relation] || tables[m.relation] != tables[n.relation] {
			return n
		}
		seen[m.relation] = true
		sameStem := numbered.ReplaceAllString(m.alias, "") == numbered.ReplaceAllString(n.alias, "")
		if !sameStem || !maps.EqualFunc(m.exprs, n.exprs, sameExprs(m.alias, n.alias)) {
			return n
		}
	}
	if n.isSubplan() {
		return n
	}
	return members[0]
}

// sameExprs returns a test for expressions that differ only in using one alias for the other.
func sameExprs(alias, other string) func(a, b []expr) bool {
	sameToken := func(a, b sqltext.Token) bool {
		return a.Kind == b.Kind && (a.Text == b.Text || a.IsName() && a.Text == alias && b.Text == other)
	}
	return func(a, b []expr) bool {
		return slices.EqualFunc(a, b, func(a, b expr) bool { return slices.EqualFunc(a.tokens, b.tokens, sameToken) })
	}
}

// nameParents finds the aliases of partitioned tables. No node has such an alias, "p": the partitions have "p_1",
// "p_2" and so on. It is taken only if all of those belong to one scan.
func (q *query) nameParents(aliases set) {
	scans := make(map[string][]*scan)
	for alias, s := range q.byAlias {
		stem := numbered.ReplaceAllString(alias, "")
		if !slices.Contains(scans[stem], s) {
			scans[stem] = append(scans[stem], s)
		}
	}
	for stem, found := range scans {
		if len(found) == 1 && found[0].top.kind == "Append" && !aliases[stem] && !numbered.MatchString(stem) {
			q.byAlias[stem] = found[0]
		}
	}
}

// systemColumns can change with no change to the row, as in an update that sets what was there, or a vacuum.
var systemColumns = []string{"ctid", "xmin", "xmax", "cmin", "cmax"}

// namesItsInput are the nodes that print every column that they use. A scan beneath one may list all its columns.
var namesItsInput = set{
	"Hash Join": true, "Merge Join": true, "Nested Loop": true, "Aggregate": true, "Group": true, "Result": true,
	"ProjectSet": true,
}

// findColumns marks the columns that a filter, a higher node or the result uses.
func (q *query) findColumns() {
	locks := false
	for n := range q.root.all() {
		locks = locks || n.kind == "LockRows"
		spare := n.scansTable() && !n.isSubplan() && n.parent != nil && namesItsInput[n.parent.kind]
		for label, exprs := range n.exprs {
			for _, e := range exprs {
				if !spare || label != "Output" || !isBareColumn(e.tokens) {
					q.markColumns(e.tokens)
				}
			}
		}
	}
	written := namesIn(q.defs.written...).words
	for _, s := range q.scans {
		if s.opaque || q.defs.hides {
			s.markAll()
		}
		if locks && !written["ctid"] {
			delete(s.columns, "ctid") // it is how a row is locked
		}
		for _, name := range systemColumns {
			if q.defs.hides && written[name] {
				s.columns[name] = true
			}
		}
	}
}

// isBareColumn reports whether an item of an output is just a column.
func isBareColumn(tokens sqltext.Tokens) bool {
	return len(tokens) == 1 || len(tokens) == 3 && tokens[1].Is(".") && tokens[2].IsName()
}

// markColumns marks what an expression names. A plan of one table leaves the alias out of its outputs.
func (q *query) markColumns(tokens sqltext.Tokens) {
	for i, t := range tokens {
		before := tokens.At(i - 1)
		switch {
		case !t.IsName() || before.Is(".") || before.Is("::") || tokens.IsCall(i):
		case tokens.At(i + 1).Is("."):
			q.byAlias[t.Text].mark(tokens.At(i + 2))
		case len(q.scans) == 1:
			q.scans[0].mark(t)
		}
	}
}

// mark does nothing for a nil scan, which is a subquery or the like.
func (s *scan) mark(name sqltext.Token) {
	if s == nil {
		return
	}
	_, known := s.table.Columns[name.Text]
	switch {
	case name.Is("*"):
		s.markAll()
	case known || slices.Contains(systemColumns, name.Text):
		s.columns[name.Text] = true
	}
}

func (s *scan) markAll() {
	for name := range s.table.Columns {
		s.columns[name] = true
	}
}
