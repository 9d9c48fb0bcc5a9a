package plan

import (
	"slices"
	"strconv"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// A restriction says that a row passes at least one of its matches.
type restriction struct {
	matches []match
	via     string
}

// A match is the condition that a column has one of some values.
type match struct {
	column string
	values []value
	null   bool // NULL is among them
}

// column returns the one column that the restriction is about, if it has one and never lets it be NULL.
func (r restriction) column() (name string, ok bool) {
	return r.matches[0].column, len(r.matches) == 1 && !r.matches[0].null
}

// single returns the one column that the restriction is about and its one value, if it has no other.
func (r restriction) single() (column string, v value, ok bool) {
	column, ok = r.column()
	values := r.matches[0].values
	if !ok || len(values) != 1 || values[0].many {
		return "", value{}, false
	}
	return column, values[0], true
}

// or returns the restriction of rows that pass either.
func (r restriction) or(other restriction) restriction {
	matches := slices.Clone(r.matches)
	for _, m := range other.matches {
		i := slices.IndexFunc(matches, func(known match) bool { return known.column == m.column })
		if i < 0 {
			matches = append(matches, m)
			continue
		}
		matches[i].values = slices.Concat(matches[i].values, m.values)
		matches[i].null = matches[i].null || m.null
	}
	return restriction{matches: matches}
}

// conjuncts returns the conditions that must all hold for one to hold.
func conjuncts(condition expr) []expr {
	inner, ok := condition.tokens.Inside("(")
	parts := inner.Cut("and")
	if !ok || len(parts) == 1 {
		return []expr{condition}
	}
	var all []expr
	for _, part := range parts {
		all = append(all, conjuncts(expr{condition.text, part})...)
	}
	return all
}

// restrictions returns what a condition on a scan says of its columns.
func (q *query) restrictions(s *scan, condition expr) (found []restriction) {
	for _, c := range conjuncts(condition) {
		inner, ok := c.tokens.Inside("(")
		if !ok {
			continue
		}
		if alternatives := inner.Cut("or"); len(alternatives) > 1 {
			found = append(found, q.anyOf(s, c.text, alternatives)...)
		} else if m, ok := q.match(s, expr{c.text, inner}); ok {
			found = append(found, restriction{matches: []match{m}})
		}
	}
	return found
}

// anyOf returns a restriction if every alternative has one on a watched key.
func (q *query) anyOf(s *scan, text string, alternatives []sqltext.Tokens) []restriction {
	var union restriction
	for _, alternative := range alternatives {
		choices := s.table.rank(q.restrictions(s, expr{text, alternative}))
		if len(choices) == 0 {
			return nil
		}
		union = union.or(choices[0])
	}
	return []restriction{union}
}

// match reads "column = value", "value = column", "column = ANY (values)" or "column IS NULL".
func (q *query) match(s *scan, condition expr) (_ match, ok bool) {
	tokens := condition.tokens
	if last := len(tokens) - 1; tokens.At(last-1).Is("is") && tokens.At(last).Is("null") {
		c, ok := q.columnIn(tokens[:last-1])
		return match{column: c.name, null: true}, ok && c.scan == s
	}
	sides := tokens.Cut("=")
	if len(sides) != 2 {
		return match{}, false
	}
	for i, side := range sides {
		c, ok := q.columnIn(side)
		if !ok || c.scan != s {
			continue
		}
		other, many := withoutAny(sides[1-i])
		values, ok := q.values(c.column(), expr{condition.text, other}, many)
		return match{column: c.name, values: values}, ok
	}
	return match{}, false
}

// withoutAny returns the array in "ANY (array)", or else the tokens as they are.
func withoutAny(tokens sqltext.Tokens) (_ sqltext.Tokens, isArray bool) {
	if tokens.At(0).Is("any") {
		if array, ok := tokens[1:].Inside("("); ok {
			return array, true
		}
	}
	return tokens, false
}

// columnIn reads "alias.column", perhaps with a cast that changes no value. It takes only a column whose equal
// values have equal text in this query.
func (q *query) columnIn(tokens sqltext.Tokens) (c columnRef, ok bool) {
	operand, cast := withoutCast(tokens)
	if len(operand) != 3 || !operand[0].IsName() || !operand[1].Is(".") || !operand[2].IsName() {
		return c, false
	}
	c = columnRef{q.byAlias[operand[0].Text], operand[2].Text}
	if c.scan == nil || c.scan.opaque || q.defs.OddEquality {
		return c, false
	}
	kind := c.column().kind()
	if kind == 0 || kind == catalog.Text && q.looseText {
		return c, false
	}
	return c, cast == "" || c.column().holds(cast)
}

// withoutCast splits "(operand)::type" or "'constant'::type". Otherwise it returns the tokens, and no type.
func withoutCast(tokens sqltext.Tokens) (operand sqltext.Tokens, typeName string) {
	parts := tokens.Cut("::")
	if len(parts) != 2 || len(parts[1]) == 0 {
		return tokens, ""
	}
	operand, ok := parts[0].Inside("(")
	if !ok {
		operand = parts[0]
	}
	var name strings.Builder
	for i, t := range parts[1] {
		if t.IsName() && parts[1].At(i-1).IsName() {
			name.WriteByte(' ')
		}
		if t.Kind == sqltext.Quoted {
			name.WriteString(sqltext.QuoteName(t.Text))
		} else {
			name.WriteString(t.Text)
		}
	}
	return operand, name.String()
}

// values reads what a column is compared with: one value, or an array if many is set.
func (q *query) values(c column, e expr, many bool) (values []value, ok bool) {
	if elements, ok := arrayElements(c, e.tokens); ok && many {
		for _, element := range elements {
			more, ok := q.values(c, expr{e.text, element}, false)
			if !ok {
				return nil, false
			}
			values = append(values, more...)
		}
		return values, true
	}
	v := value{kind: c.kind(), many: many}
	if !q.writeExpression(&v, e) {
		return nil, false
	}
	q.findShortcut(&v, c, e.tokens)
	return []value{v}, true
}

// arrayElements reads "ARRAY[a, b]", which is how a plan prints IN, perhaps with a cast that changes no value.
func arrayElements(c column, tokens sqltext.Tokens) (_ []sqltext.Tokens, ok bool) {
	array, cast := withoutCast(tokens)
	if !array.At(0).Is("array") || cast != "" && !c.holds(strings.TrimSuffix(cast, "[]")) {
		return nil, false
	}
	inner, ok := array[1:].Inside("[")
	elements := inner.Cut(",")
	// The elements of an array of arrays are no single values.
	nested := slices.ContainsFunc(elements, func(e sqltext.Tokens) bool {
		return len(e) == 0 || slices.ContainsFunc(e, func(t sqltext.Token) bool { return t.Is("[") })
	})
	return elements, ok && !nested
}

// writeExpression fills in how to ask the database for a value. It fails if that depends on more than arguments.
func (q *query) writeExpression(v *value, e expr) bool {
	if len(e.tokens) == 0 || e.tokens[0].Is("all") || !q.defs.isSteady(e.tokens) {
		return false
	}
	for i, t := range e.tokens {
		if t.Is(".") && !isQualifiedType(e.tokens, i) {
			return false
		}
		if _, isArgument := q.argument(t); t.Kind == sqltext.Param && !isArgument {
			return false
		}
	}
	v.sql = rewriteParams(e.text, e.tokens, func(t sqltext.Token) string {
		argument, _ := q.argument(t)
		v.arguments = append(v.arguments, argument)
		return "($" + strconv.Itoa(len(v.arguments)) + "::" + q.paramTypes[argument] + ")"
	})
	return true
}

// isQualifiedType reports whether the dot at i is the one in "::schema.type".
func isQualifiedType(tokens sqltext.Tokens, i int) bool { return tokens.At(i - 2).Is("::") }

// argument returns the index of the argument that a token stands for.
func (q *query) argument(t sqltext.Token) (index int, ok bool) {
	if _, isResult := q.results["$"+t.Text]; t.Kind != sqltext.Param || isResult {
		return 0, false
	}
	index = paramNumber(t) - paramShift - 1
	return index, 0 <= index && index < len(q.paramTypes)
}

// findShortcut notes if a value is a constant, an argument or its lower case, so that the database need not be asked.
func (q *query) findShortcut(v *value, c column, tokens sqltext.Tokens) {
	holds := func(typeName string) bool {
		element, isArray := strings.CutSuffix(typeName, "[]")
		return isArray == v.many && c.holds(element)
	}
	operand, cast := withoutCast(tokens)
	for cast != "" {
		if !holds(cast) {
			return
		}
		tokens = operand
		operand, cast = withoutCast(tokens)
	}
	first := tokens.At(0)
	index, isArgument := q.argument(first)
	switch {
	case len(tokens) == 1 && isArgument && holds(q.paramTypes[index]):
		v.shortcut = fromArgument
	case len(tokens) == 1 && first.Kind == sqltext.String && !v.many:
		v.shortcut = fromConstant
		v.constants = []string{first.Text}
	case len(tokens) == 1 && first.Kind == sqltext.String:
		if elements, ok := splitArray(first.Text); ok {
			v.shortcut = fromConstant
			v.constants = elements
		}
	case len(tokens) == 1 && first.Kind == sqltext.Number && v.kind == catalog.Integer:
		if _, err := strconv.ParseInt(first.Text, 10, 64); err == nil {
			v.shortcut = fromConstant
			v.constants = []string{first.Text}
		}
	case first.Is("lower") && v.kind == catalog.Text && !v.many && q.lowersPlainly():
		if inner, ok := tokens[1:].Inside("("); ok {
			q.findShortcut(v, c, inner)
		}
		if v.shortcut == fromArgument {
			v.shortcut = fromLowerArgument
		} else {
			v.shortcut = noShortcut
		}
	}
}

// lowersPlainly reports whether lower is PostgreSQL's own, under a collation that treats ASCII as English does.
func (q *query) lowersPlainly() bool {
	replaced := slices.ContainsFunc(q.defs.Found, func(def definition) bool { return def.Name == "lower" })
	return q.defs.PlainLower && !replaced && !namesIn(q.defs.written...).words["collate"]
}
