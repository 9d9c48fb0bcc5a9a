package plan

import (
	"slices"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// These are PostgreSQL's own functions that are not immutable, and yet read no table. Any other may.
var (
	// harmlessFunctions depend only on the schema, and on settings such as the time zone.
	harmlessFunctions = setOf(`array_to_json array_to_string concat concat_ws convert convert_from convert_to
		current_database date date_add date_part date_subtract date_trunc enum_first enum_last enum_range extract
		format generate_series json_agg json_agg_strict json_build_array json_build_object json_object_agg
		json_object_agg_strict json_populate_record json_populate_recordset json_to_record json_to_recordset
		json_to_tsvector jsonb_agg jsonb_agg_strict jsonb_build_array jsonb_build_object jsonb_populate_record
		jsonb_populate_recordset jsonb_to_record jsonb_to_recordset jsonb_to_tsvector length make_timestamptz money
		numeric overlaps pg_typeof phraseto_tsquery plainto_tsquery quote_literal quote_nullable row_to_json time
		timestamp timestamptz timetz timezone to_char to_date to_json to_jsonb to_number to_timestamp to_tsquery
		to_tsvector ts_headline websearch_to_tsquery xml`)

	clockFunctions    = setOf("now age clock_timestamp statement_timestamp transaction_timestamp timeofday")
	volatileFunctions = setOf(`random random_normal gen_random_uuid uuidv4 uuidv7 array_sample array_shuffle
		pg_sleep pg_sleep_for pg_sleep_until`)
)

// These are called without parentheses.
var (
	clockWords   = setOf("current_date current_time current_timestamp localtime localtimestamp")
	settingWords = map[string]string{
		"current_user": "role", "current_role": "role", "session_user": "role", "system_user": "role", "user": "role",
		"current_schema": "search_path",
	}
)

// judgeCalls notes what the statement's functions do, and refuses one that could read a table unseen.
func (r *request) judgeCalls(d *definitions) {
	shown := namesIn(d.shown...)
	evaluated := d.shown
	if d.hides {
		evaluated = slices.Concat(d.shown, d.written)
	}
	for _, def := range d.Found {
		if def.Kind == "view" || def.Kind == "function" {
			r.Uses = append(r.Uses, def.Label)
		}
		// A function that returns rows is never hidden: it is shown, or was inlined and shows its tables.
		if def.isIn(shown) || d.hides && !def.Sets {
			r.judgeCall(def)
		}
	}
	for _, tokens := range evaluated {
		r.judgeWords(tokens)
	}
}

func (def definition) isIn(n names) bool {
	switch def.Kind {
	case "operator":
		return n.operators[def.Name]
	case "cast":
		return n.words[def.Name]
	}
	return n.calls[def.Name]
}

func (r *request) judgeCall(def definition) {
	builtin := def.Kind == "builtin"
	switch name := def.Name; {
	case def.Volatility == "" || def.Volatility == "i":
	case !builtin:
		r.Writes = r.Writes || def.Volatility == "v"
		r.ChangesSession = r.ChangesSession || def.Session
		r.refuse("If it reads no table, declare it IMMUTABLE.", "it calls %s, which may read tables unseen", def.Label)
	case harmlessFunctions[name], name == "current_setting", settingWords[name] != "":
	case clockFunctions[name]:
		r.Clock = true
	case volatileFunctions[name]:
		r.Volatile = true
	default:
		r.Locks = r.Locks || strings.Contains(name, "advisory")
		r.ChangesSession = r.ChangesSession || name == "set_config"
		r.Volatile = r.Volatile || def.Volatility == "v"
		r.refuse("", "it calls %s, which reads or changes what is not watched", name)
	}
}

// judgeWords notes where an expression reads the clock or a setting.
func (r *request) judgeWords(tokens sqltext.Tokens) {
	for i, t := range tokens {
		switch {
		case tokens.IsCall(i) && t.Text == "current_setting":
			name, ok := settingRead(tokens[i+2:])
			if !ok {
				r.refuse("", "it reads a setting whose name is computed")
				continue
			}
			r.Settings = append(r.Settings, name)
		case tokens.IsCall(i) && settingWords[t.Text] != "", tokens.IsKeyword(i) && settingWords[t.Text] != "":
			r.Settings = append(r.Settings, settingWords[t.Text])
		case tokens.IsKeyword(i) && clockWords[t.Text]:
			r.Clock = true
		}
	}
}

// settingRead returns the name that the arguments of current_setting start with.
func settingRead(arguments sqltext.Tokens) (name string, ok bool) {
	next := arguments.At(1)
	if next.Is("::") {
		next = arguments.At(3)
	}
	first := arguments.At(0)
	return strings.ToLower(first.Text), first.Kind == sqltext.String && (next.Is(")") || next.Is(","))
}

// isSteady reports whether an expression gives the same value in a query of its own, just before the statement.
func (d *definitions) isSteady(tokens sqltext.Tokens) bool {
	n := namesIn(tokens)
	for word := range n.words {
		if clockWords[word] || word == "subplan" || word == "initplan" {
			return false
		}
	}
	return !slices.ContainsFunc(d.Found, func(def definition) bool {
		steady := def.Volatility == "i" || harmlessFunctions[def.Name] || def.Name == "current_setting"
		return def.isIn(n) && !steady
	})
}
