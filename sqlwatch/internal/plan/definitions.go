package plan

import (
	"context"
	"maps"
	"slices"

	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// definitions are what lies behind a plan. A plan does not show views, collations or inlined functions, and
// leaves out some expressions. Those are found by name, which may find too much but never too little.
type definitions struct {
	Found     []definition
	TimeTypes []string // the user's own types that are named, and may hold a time

	LooseCollations bool // some collation takes different texts as equal
	LooseTypes      bool // a domain has such a collation, or a column of a row type that is named
	OddEquality     bool // somebody has defined = for a type that keys have
	UTF8            bool // the session's text is UTF-8
	PlainLower      bool // lower treats ASCII as English does

	shown   []sqltext.Tokens // the plan's expressions
	written []sqltext.Tokens // the statement, and the views, policies and SQL functions that it reaches
	hides   bool             // the plan may leave out an expression that reads a column or calls a function
}

type definition struct {
	Kind       string // view, policy, builtin, function, operator or cast
	Name       string // the word or operator that stands for it
	Label      string // tells it from all others of its kind
	Volatility string // i, s or v
	Sets       bool   // it returns a set of rows
	Body       string // if it is in SQL
	Session    bool   // it seems to change a setting
}

// names are the names in some texts.
type names struct{ words, calls, operators set }

func namesIn(texts ...sqltext.Tokens) names {
	n := names{make(set), make(set), make(set)}
	for _, tokens := range texts {
		for i, t := range tokens {
			switch {
			case t.IsName():
				n.words[clip(t.Text)] = true
				if tokens.IsCall(i) {
					n.calls[clip(t.Text)] = true
				}
			case t.Kind == sqltext.Operator:
				n.operators[t.Text] = true
			}
		}
	}
	return n
}

// readDefinitions follows names until it finds no new text.
func readDefinitions(ctx context.Context, conn Conn, statement sqltext.Tokens, g generic) (*definitions, error) {
	d := &definitions{written: []sqltext.Tokens{statement}}
	for n := range g.root.all() {
		for _, exprs := range n.exprs {
			for _, e := range exprs {
				d.shown = append(d.shown, e.tokens)
			}
		}
	}
	followed := make(map[definition]bool)
	for more := true; more; {
		n := namesIn(slices.Concat(d.shown, d.written)...)
		given := map[string][]string{"Words": n.words.list(), "Calls": n.calls.list(), "Operators": n.operators.list()}
		d.Found = nil
		if err := queryJSON(ctx, conn, sqlNamed("definitions"), given, d); err != nil {
			return nil, err
		}
		more = false
		for _, def := range d.Found {
			if def.Body == "" || followed[def] {
				continue
			}
			tokens, err := sqltext.Split(def.Body, sqltext.Postgres)
			if err != nil {
				return nil, err
			}
			d.written = append(d.written, tokens)
			followed[def] = true
			more = true
		}
	}
	d.hides = d.mayHide(g)
	return d, nil
}

// list returns the names in order, and never nil.
func (s set) list() []string { return append([]string{}, slices.Sorted(maps.Keys(s))...) }

// clip cuts a name to the 63 bytes that PostgreSQL keeps.
func clip(name string) string {
	end := 0
	for i := range name {
		if i > 63 {
			return name[:end]
		}
		end = i
	}
	if len(name) > 63 {
		return name[:end]
	}
	return name
}

// mayHide reports whether the statement has an expression that EXPLAIN does not print: in a list of VALUES, a
// LIMIT or a window's frame, or, before PostgreSQL 17, on the left of a comparison with a subquery.
func (d *definitions) mayHide(g generic) bool {
	for n := range g.root.all() {
		if n.kind == "Values Scan" {
			return true
		}
	}
	shown := namesIn(d.shown...).words
	hidesTests := g.version < 170000 && shown["subplan"]
	if hidesTests && shown["hashed"] {
		return true
	}
	for _, tokens := range d.written {
		for i := range tokens {
			if computesBound(tokens, i) || hidesTests && comparesWithSubquery(tokens, i) {
				return true
			}
		}
	}
	return false
}

var (
	afterBound  = setOf("limit offset fetch for row rows union intersect except")
	beforeFrame = setOf("rows range groups between and interval")
)

// computesBound reports whether token i belongs to a limit or a frame that is more than one plain value.
func computesBound(tokens sqltext.Tokens, i int) bool {
	plain := func(t sqltext.Token) bool {
		return t.Kind == sqltext.Number || t.Kind == sqltext.Param || t.Kind == sqltext.String
	}
	switch t := tokens[i]; {
	case !tokens.IsKeyword(i):
		return false
	case t.Is("limit"), t.Is("offset"), tokens.At(i - 1).Is("fetch"):
		end := i + 2
		if tokens.At(end).Is("::") {
			end += 2
		}
		next := tokens.At(end)
		ends := next.Kind == 0 || next.Is(")") || next.Is(";") || next.Kind == sqltext.Word && afterBound[next.Text]
		return !plain(tokens.At(i+1)) || !ends
	case t.Is("preceding"), t.Is("following"):
		value := tokens.At(i - 1)
		return !value.Is("unbounded") && (!plain(value) || !beforeFrame[tokens.At(i-2).Text])
	}
	return false
}

// comparesWithSubquery reports whether token i starts a subquery that follows IN, ANY, ALL or an operator.
func comparesWithSubquery(tokens sqltext.Tokens, i int) bool {
	if tokens[i].Kind != sqltext.Word || !queryVerbs[tokens[i].Text] || !tokens.At(i-1).Is("(") {
		return false
	}
	for tokens.At(i - 1).Is("(") {
		i--
	}
	before := tokens.At(i - 1)
	comparesRow := before.Kind == sqltext.Operator && tokens.At(i-2).Is(")") || before.Is(")")
	return comparesRow || before.Is("in") || before.Is("any") || before.Is("some") || before.Is("all")
}
