package plan

import "github.com/lamina/lamina/sqlwatch/internal/sqltext"

// A Statement is what a text shows without the database's help.
type Statement struct {
	Verb    string // the first word, in lower case; "select" for all the ways in which a query can start
	Query   bool   // it is one statement, which seems only to read
	Several bool   // it holds more than one statement
	Writes  bool   // it is not a Query, so it may change rows
	Calls   bool   // it may have other effects, as by calling a function; only an Analysis can rule that out

	// For a lone UPDATE that sets plain columns, Table is its table, after the schema if it names one, and Sets
	// are those columns.
	Table, Sets []string
}

// Classify looks at a statement's words. It takes text that it cannot split for a write.
func Classify(text string) Statement {
	tokens, err := sqltext.Split(text, sqltext.Postgres)
	s := classify(tokens)
	if err != nil {
		s.Query = false
		s.Writes = true
	}
	return s
}

var (
	queryVerbs     = setOf("select with values table")
	temporaryWords = setOf("temp temporary local global pg_temp")
	writeWords     = setOf("insert update delete merge into")

	// plainCalls stand before a parenthesis in most queries, and have no effect.
	plainCalls = setOf(`select from where and or not in exists any all some on using join lateral as values over
		filter group by having limit offset union intersect except distinct case when then else between like ilike
		is array row cast materialized rollup cube sets zone conflict set returning varchar char numeric decimal
		coalesce nullif greatest least count sum min max avg lower upper abs round trim substring position now
		array_agg string_agg bool_or bool_and row_number rank dense_rank lag lead unnest`)
)

func classify(tokens sqltext.Tokens) Statement {
	tokens, single := tokens.Statement()
	s := Statement{Several: !single}
	first := tokens.At(0)
	switch {
	case first.Is("("), first.Kind == sqltext.Word && queryVerbs[first.Text]:
		s.Verb = "select"
	case first.Kind == sqltext.Word:
		s.Verb = first.Text
	}
	s.Writes = s.Verb != "select" || s.Several
	for i, t := range tokens {
		locking := tokens.At(i-1).Is("for") || tokens.At(i-1).Is("key")
		if tokens.IsKeyword(i) && writeWords[t.Text] && !locking {
			s.Writes = true
		}
		if tokens.IsCall(i) && !isPlainCall(tokens, i) {
			s.Calls = true
		}
	}
	s.Query = !s.Writes
	s.Calls = s.Calls || s.Verb == "select" && makesTemporaryTable(tokens)
	if s.Verb == "update" && single {
		s.Table, s.Sets = updated(tokens[1:])
	}
	return s
}

// makesTemporaryTable finds SELECT … INTO TEMP, whose table may hide another.
func makesTemporaryTable(tokens sqltext.Tokens) bool {
	for i, t := range tokens {
		if t.Is("into") && temporaryWords[tokens.At(i+1).Text] {
			return true
		}
	}
	return false
}

// isPlainCall reports whether the name at i is a keyword, a harmless function, or comes before a list of columns.
func isPlainCall(tokens sqltext.Tokens, i int) bool {
	name := tokens[i].Text
	if tokens.IsKeyword(i) && (plainCalls[name] || harmlessFunctions[name]) {
		return true
	}
	before := tokens.At(i - 1)
	if before.Is(".") {
		before = tokens.At(i - 3)
	}
	return before.Is("into") || before.Is("as") || before.Is("with") || before.Is("recursive")
}

// updated reads what follows the word UPDATE. It returns nil for any form but the plainest.
func updated(tokens sqltext.Tokens) (table, columns []string) {
	halves := tokens.Cut("set")
	if len(halves) != 2 {
		return nil, nil
	}
	target := halves[0]
	if target.At(0).Is("only") {
		target = target[1:]
	}
	if !target.At(0).IsName() || target.At(0).Is("or") {
		return nil, nil
	}
	table = []string{target[0].Text}
	if target.At(1).Is(".") {
		table = append(table, target.At(2).Text)
	}
	// FROM is left in, since IS DISTINCT FROM has it too. A list of tables then fails the test for assignments.
	assignments := halves[1].Cut("where")[0].Cut("returning")[0]
	for _, assignment := range assignments.Cut(",") {
		if !assignment.At(0).IsName() || !assignment.At(1).Is("=") {
			return nil, nil
		}
		columns = append(columns, assignment[0].Text)
	}
	return table, columns
}
