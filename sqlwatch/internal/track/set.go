package track

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/lamina/lamina/sqlwatch/internal/sqltext"
)

// This file reads the plainest ways of making a setting. Any other leaves the connection unsettled.

// An assignment is a setting as a statement spells it. Its name and its value are each a string or a parameter.
type assignment struct {
	name, value sqltext.Token
	local       bool
}

// setNames holds the settings that SET has another word for. It has "" for those that change several.
var setNames = map[string]string{
	"time": "timezone", "schema": "search_path", "names": "client_encoding", "xml": "xmloption",
	"authorization": "", "session": "", "session_authorization": "", "characteristics": "",
}

// readSet returns what a SET statement sets, or nil.
func readSet(tokens sqltext.Tokens, text string) []assignment {
	local := tokens.At(1).Is("local")
	rest := tokens[1:]
	if local || tokens.At(1).Is("session") {
		rest = rest[1:]
	}
	name := strings.ToLower(rest.At(0).Text)
	for ; rest.At(1).Is("."); rest = rest[2:] {
		name += "." + strings.ToLower(rest.At(2).Text)
	}
	if other, ok := setNames[name]; ok {
		name = other
	}
	if name == "" || len(rest) < 2 || has(rest, "default", "from", "local") {
		return nil
	}
	value := "SET " + text[rest[1].Start:] // apart from the values of set_config, which are quoted by other rules
	return []assignment{{literal(name), literal(value), local}}
}

func literal(text string) sqltext.Token { return sqltext.Token{Kind: sqltext.String, Text: text} }

// readSetConfig returns what a query sets that does nothing but call set_config, or nil.
func readSetConfig(tokens sqltext.Tokens) (sets []assignment) {
	if !tokens.At(0).Is("select") {
		return nil
	}
	for _, call := range tokens[1:].Cut(",") {
		if call.At(0).Is("pg_catalog") && call.At(1).Is(".") {
			call = call[2:]
		}
		if !call.At(0).Is("set_config") {
			return nil
		}
		inside, ok := call[1:].Inside("(")
		args := inside.Cut(",")
		if !ok || len(args) != 3 || !isOperand(args[0]) || !isOperand(args[1]) {
			return nil
		}
		if len(args[2]) != 1 || !has(args[2], "true", "false") {
			return nil
		}
		sets = append(sets, assignment{args[0][0], args[1][0], has(args[2], "true")})
	}
	return sets
}

// isOperand reports whether the tokens are a string or a parameter, perhaps cast to text.
func isOperand(tokens sqltext.Tokens) bool {
	kind := tokens.At(0).Kind
	cast := len(tokens) == 3 && tokens[1].Is("::") && has(tokens[2:], "text", "varchar")
	return (kind == sqltext.String || kind == sqltext.Param) && (len(tokens) == 1 || cast)
}

// bind returns the settings that the assignments make with these arguments, or nil if that cannot be told.
func bind(assignments []assignment, args []any) (sets []setting) {
	for _, a := range assignments {
		name, nameOK := operand(a.name, args)
		value, valueOK := operand(a.value, args)
		name = strings.ToLower(name)
		if _, special := setNames[name]; special || !nameOK || !valueOK || name == "transaction_isolation" {
			return nil
		}
		sets = append(sets, setting{name, value, a.local})
	}
	return sets
}

// operand returns the text of a string or an argument. ok is false for NULL, which resets a setting.
func operand(t sqltext.Token, args []any) (text string, ok bool) {
	if t.Kind == sqltext.String {
		return t.Text, true
	}
	n, _ := strconv.Atoi(t.Text) // one that is too large is out of range below
	if n < 1 || n > len(args) {
		return "", false
	}
	value, err := plainValue(args[n-1])
	return fmt.Sprint(value), err == nil && value != nil
}
