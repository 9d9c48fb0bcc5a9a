package plan

import (
	"regexp"
	"slices"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// This file finds where PostgreSQL reads a text as a time. Some texts, such as "now", then stand for the present.
// Those in the statement and its arguments can be looked at. One that comes from a row, or is computed, may be any.

// clockText is a text that is read as the present time. The planner leaves only a constant of it.
var clockText = regexp.MustCompile(`(?i)\b(now|today|tomorrow|yesterday)\b`)

var (
	// timeTypes has the first word of each type's name.
	timeTypes = setOf(`date time timetz timestamp timestamptz daterange tsrange tstzrange datemultirange tsmultirange
		tstzmultirange`)

	// recordMakers read texts as whichever types their columns have.
	recordMakers = setOf(`json_populate_record json_populate_recordset json_to_record json_to_recordset
		jsonb_populate_record jsonb_populate_recordset jsonb_to_record jsonb_to_recordset populate_record json_table
		json_value json_query xmltable`)

	// timeMakers never return a text.
	timeMakers = setOf(`date date_add date_bin date_subtract date_trunc make_date make_time make_timestamp
		make_timestamptz timezone to_date to_timestamp`)

	// typeKeepers return the type of their first argument.
	typeKeepers = setOf("coalesce nullif greatest least min max lag lead first_value last_value generate_series")
)

// judgeTimes notes whether the statement may read a text as a time, and where that text comes from.
func (q *query) judgeTimes(a *Analysis) {
	for _, tokens := range q.defs.written {
		for i, t := range tokens {
			a.Clock = a.Clock || t.Kind == sqltext.String && clockText.MatchString(t.Text)
			a.ParsesTimes = a.ParsesTimes || tokens.IsCall(i) && recordMakers[t.Text]
			a.ParsesTimes = a.ParsesTimes || q.defs.hides && q.mayCastUnseen(tokens, i)
		}
	}
	for _, tokens := range q.defs.shown {
		for i := range tokens {
			if tokens[i].Is("::") && q.isTimeType(tokens[i+1:]) {
				a.takesTimes = true
				a.ParsesTimes = a.ParsesTimes || q.mayBeAnyText(operandBefore(tokens, i))
			}
		}
	}
	for _, name := range q.paramTypes {
		tokens, _ := sqltext.Split(name, sqltext.Postgres) // the database has written it
		a.takesTimes = a.takesTimes || q.isTimeType(tokens)
	}
	a.takesTimes = a.takesTimes || q.defs.hides
}

// isTimeType reports whether the tokens start with the name of a type that may hold a time.
func (q *query) isTimeType(tokens sqltext.Tokens) bool {
	name := tokens.At(0)
	if tokens.At(1).Is(".") {
		name = tokens.At(2)
	}
	builtin := timeTypes[strings.TrimPrefix(name.Text, "_")] // an array's name starts with that
	return name.IsName() && (builtin || slices.Contains(q.defs.TimeTypes, name.Text))
}

// mayCastUnseen reports whether token i of a text, as it was written, may cast more than a constant or an argument.
func (q *query) mayCastUnseen(tokens sqltext.Tokens, i int) bool {
	if !q.isTimeType(tokens[i:]) {
		return false
	}
	before := tokens.At(i - 1)
	operand := tokens.At(i - 2)
	plain := operand.Kind == sqltext.String || operand.Kind == sqltext.Param
	return before.Is("::") && !plain || // x::date
		before.Is("as") || // CAST(x AS date)
		tokens.IsCall(i) // date(x)
}

// operandBefore returns what the cast at i applies to. A plan puts all but a constant in parentheses.
func operandBefore(tokens sqltext.Tokens, i int) sqltext.Tokens {
	depth := 0
	for start := i - 1; start >= 0; start-- {
		depth += tokens[start].Nesting()
		if depth == 0 {
			return tokens[start:i]
		}
	}
	return nil
}

// mayBeAnyText reports whether an expression of a plan may be a text that is neither a constant nor an argument.
func (q *query) mayBeAnyText(tokens sqltext.Tokens) bool {
	if inner, ok := tokens.Inside("("); ok {
		return q.mayBeAnyText(inner)
	}
	first := tokens.At(0)
	operand, cast := withoutCast(tokens)
	_, isArgument := q.argument(first)
	isGiven := len(tokens) == 1 && (first.Kind == sqltext.String || first.Is("null") || isArgument)
	isSum := len(tokens.Cut("+")) > 1 || len(tokens.Cut("-")) > 1
	isShifted := len(tokens.Cut("at")) > 1 && len(tokens.Cut("zone")) > 1
	switch {
	case isGiven:
		return false
	case first.Is("case"):
		return !q.hasTimeBranch(tokens)
	case isSum, isShifted: // t.due + $1 and t.due AT TIME ZONE $1 give no text
		return false
	case cast != "" && len(tokens.Cut("||")) == 1:
		isKnownText := cast == "text" && len(operand) == 1 && !q.mayBeAnyText(operand) // $1::text
		return !q.isTimeType(tokens.Cut("::")[1]) && !isKnownText
	}
	return !q.isTime(tokens)
}

// hasTimeBranch reports whether a CASE is known to give a time. All its branches have one type.
func (q *query) hasTimeBranch(tokens sqltext.Tokens) bool {
	branches := tokens.Cut("then")
	nested := len(tokens.Cut("case")) > 2
	return !nested && len(branches) > 1 && q.isTime(branches[1].Cut("when")[0].Cut("else")[0])
}

// isTime reports whether a column or a call is known to give a time.
func (q *query) isTime(tokens sqltext.Tokens) bool {
	if inner, ok := tokens.Inside("("); ok {
		return q.isTime(inner)
	}
	first := tokens.At(0)
	if tokens.IsCall(0) {
		alone := len(tokens.Cut("||")) == 1
		keepsTime := typeKeepers[first.Text] && q.isTime(tokens.Arguments(0)[0])
		return alone && (timeMakers[first.Text] || keepsTime)
	}
	var s *scan
	switch {
	case len(tokens) == 3 && tokens[1].Is("."):
		s = q.byAlias[first.Text]
	case len(tokens) == 1 && first.IsName() && len(q.scans) == 1:
		s = q.scans[0]
	}
	if s == nil || s.opaque {
		return false
	}
	typeName, _, _ := strings.Cut(s.table.Columns[tokens[len(tokens)-1].Text].Type, " ")
	return timeTypes[typeName] || typeName == "interval"
}
