package plan

import (
	"cmp"
	"slices"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
)

// A step holds the ways to find the rows of one scan, the finest first. If none works for a call's arguments, the
// result depends on the whole table.
type step struct {
	table       *table
	joins       []join        // if there are choices, only those that are finer
	choices     []restriction // on watched keys
	skipInserts bool          // of the whole table, only updates and deletes count
	read        Read
}

// A join finds a step's values in the rows of an earlier one.
type join struct {
	source       int // the index of that step
	sourceColumn string
	column       string
}

// chooseSteps returns a step for each scan. One that takes values from another comes after it.
func (q *query) chooseSteps() []step {
	for _, s := range q.scans {
		for _, condition := range s.filter {
			s.fixed = q.restrictions(s, condition)
		}
	}
	links := q.findLinks()
	spread(links)
	parents := onlyByForeignKey(links)

	var steps []step
	placed := make(map[*scan]int)
	place := func(s *scan, st step) {
		st.table = s.table
		st.skipInserts = parents[s] != nil
		st.read = st.describe(s.columns.list())
		placed[s] = len(steps)
		steps = append(steps, st)
	}
	waiting := func() []*scan {
		return slices.DeleteFunc(slices.Clone(q.scans), func(s *scan) bool {
			_, done := placed[s]
			return done
		})
	}
	for _, s := range finestFirst(q.scans) {
		st := step{table: s.table, choices: s.table.rank(s.fixed)}
		st.joins = slices.DeleteFunc(joinsTo(s, links, placed, steps), func(j join) bool {
			return !st.isCoarserThan(steps[j.source], j)
		})
		place(s, st)
	}
	for before := -1; len(steps) > before; {
		before = len(steps)
		for _, s := range waiting() {
			if joins := joinsTo(s, links, placed, steps); len(joins) > 0 {
				place(s, step{joins: joins})
			}
		}
	}
	for _, s := range waiting() {
		place(s, step{})
	}
	return steps
}

// finestFirst returns the scans that have a restriction on a watched key, those that pass the fewest rows first.
func finestFirst(scans []*scan) (restricted []*scan) {
	shares := make(map[*scan]float64)
	for _, s := range scans {
		if choices := s.table.rank(s.fixed); len(choices) > 0 {
			shares[s] = s.table.share(choices[0])
			restricted = append(restricted, s)
		}
	}
	slices.SortStableFunc(restricted, func(a, b *scan) int { return cmp.Compare(shares[a], shares[b]) })
	return restricted
}

// isCoarserThan reports whether a step's own key takes in so many more rows than a join would, that the join is worth
// its query. That is so for an owner's entries, if the statement joins them to the feeds of one category: some part of
// a table's rows has about that part of the rows which refer to them.
func (s step) isCoarserThan(source step, j join) bool {
	const times = 2
	toChildren := source.table.Columns[j.sourceColumn].Unique && !s.table.Columns[j.column].Unique
	hasThatKey := slices.ContainsFunc(s.choices, func(r restriction) bool { return r.matches[0].column == j.column })
	return toChildren && !hasThatKey && times*source.table.share(source.choices[0]) <= s.table.share(s.choices[0])
}

// joinsTo returns the ways to reach a watched key of s from the steps so far, those that are likely to find the
// fewest rows first.
func joinsTo(s *scan, links []link, placed map[*scan]int, steps []step) (joins []join) {
	for _, l := range links {
		source, ok := placed[l.from.scan]
		j := join{source, l.from.name, l.to.name}
		if ok && l.to.scan == s && s.table.isKey(l.to.name) && steps[source].canList(l.from.name) &&
			!slices.Contains(joins, j) {
			joins = append(joins, j)
		}
	}
	order := func(j join) int {
		source := steps[j.source]
		switch {
		case source.table.Columns[source.read.Key[0]].Unique:
			return 0
		case source.table.Columns[j.sourceColumn].Unique:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(joins, func(a, b join) int { return order(a) - order(b) })
	return joins[:min(len(joins), maxJoinTries)]
}

// canList reports whether a query of the step's own sees all the values of a column that the statement does. Through
// a view, the statement may see rows that row security hides from the session.
func (s step) canList(column string) bool {
	return !s.table.RowSecurity && s.table.Columns[column].Readable
}

// onlyByForeignKey returns the scans that no insert can affect, each with the scan whose foreign key reaches it.
// A new row matters only if a row of that scan refers to it, and that row's change is seen. In a ring of such scans
// nobody would see it.
func onlyByForeignKey(links []link) map[*scan]*scan {
	childOf := make(map[*scan]*scan)
	for _, l := range links {
		ring := false
		for s := l.from.scan; s != nil; s = childOf[s] {
			ring = ring || s == l.to.scan
		}
		if l.leadsToParent() && !ring && childOf[l.to.scan] == nil {
			childOf[l.to.scan] = l.from.scan
		}
	}
	return childOf
}

func (s step) describe(columns []string) Read {
	r := Read{Table: s.table.Label, Columns: columns}
	switch {
	case len(s.joins) > 0:
		r.Via = ViaJoin
		r.Key = []string{s.joins[0].column}
	case len(s.choices) > 0:
		r.Via = s.choices[0].via
		for _, m := range s.choices[0].matches {
			r.Key = append(r.Key, m.column)
		}
		slices.Sort(r.Key)
	case s.skipInserts:
		r.Via = ViaForeignKey
	}
	return r
}

// rank returns the restrictions that are on watched keys, the most selective first.
func (t *table) rank(restrictions []restriction) []restriction {
	watched := slices.DeleteFunc(slices.Clone(restrictions), func(r restriction) bool {
		return slices.ContainsFunc(r.matches, func(m match) bool { return !t.isKey(m.column) })
	})
	slices.SortStableFunc(watched, func(a, b restriction) int { return cmp.Compare(t.share(a), t.share(b)) })
	return watched
}

// share guesses what part of the table's rows pass a restriction.
func (t *table) share(r restriction) (share float64) {
	for _, m := range r.matches {
		share += float64(len(m.values)) / t.distinct(m.column)
		if m.null {
			share += 0.5
		}
	}
	return share
}

// distinct guesses how many different values a column has.
func (t *table) distinct(name string) float64 {
	c := t.Columns[name]
	switch {
	case c.Unique:
		return 1e12
	case t.Distinct[name] >= 1:
		return t.Distinct[name]
	case c.Enum || c.kind() == catalog.Bool:
		return 2
	case name == t.Owner:
		return 100
	case slices.ContainsFunc(t.ForeignKeys, func(k foreignKey) bool { return k.Column == name }):
		return 1000
	}
	return 50
}
