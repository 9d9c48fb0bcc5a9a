package plan

import (
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unicode"

	"github.com/lamina/lamina/sqlwatch/internal/catalog"
)

// A value is what a statement compares a column with: an expression of constants and arguments.
type value struct {
	kind catalog.Kind
	many bool // it is an array

	sql       string // the expression, with parameters of its own
	arguments []int  // the statement's argument for each of those

	shortcut  shortcut
	constants []string // for fromConstant
}

// A shortcut is a way to know a value without asking the database.
type shortcut uint8

const (
	noShortcut shortcut = iota
	fromConstant
	fromArgument
	fromLowerArgument
)

// known returns the value's texts without its NULLs, which equal nothing. It fails if there is any doubt about what
// the driver sends, or what the database makes of that.
func (v value) known(args []any) (texts []string, ok bool) {
	switch {
	case v.shortcut == noShortcut:
		return nil, false
	case v.shortcut == fromConstant:
		return v.constants, true
	case v.many:
		return spellAll(v.kind, args[v.arguments[0]])
	}
	texts, ok = spell(v.kind, args[v.arguments[0]])
	if v.shortcut == fromLowerArgument && len(texts) == 1 {
		ascii := !strings.ContainsFunc(texts[0], func(r rune) bool { return r > unicode.MaxASCII })
		return []string{strings.ToLower(texts[0])}, ascii
	}
	return texts, ok
}

// spell returns a text that the database reads as an argument, or none for NULL.
func spell(kind catalog.Kind, arg any) (texts []string, ok bool) {
	plain, ok := plainArgument(arg)
	if !ok || plain == nil {
		return nil, ok
	}
	switch v := plain.(type) {
	case string:
		// For bytea, one driver sends a string's bytes and another has the database parse it.
		_, err := kind.Encode(v)
		return []string{v}, err == nil && kind != catalog.Bytea
	case int64:
		return []string{strconv.FormatInt(v, 10)}, kind == catalog.Integer
	case bool:
		return []string{strconv.FormatBool(v)}, kind == catalog.Bool
	case []byte:
		return []string{`\x` + hex.EncodeToString(v)}, kind == catalog.Bytea
	case [16]byte:
		return []string{hex.EncodeToString(v[:])}, kind == catalog.UUID
	}
	return nil, false
}

// spellAll is spell for an array: a slice, or the text of one, such as lib/pq's Array gives.
func spellAll(kind catalog.Kind, arg any) (texts []string, ok bool) {
	plain, ok := plainArgument(arg)
	if !ok || plain == nil {
		return nil, ok
	}
	if text, isText := plain.(string); isText {
		elements, ok := splitArray(text)
		for _, element := range elements {
			_, err := kind.Encode(element)
			ok = ok && err == nil
		}
		return elements, ok
	}
	slice := reflect.ValueOf(plain)
	if slice.Kind() != reflect.Slice || slice.Type().Elem().Kind() == reflect.Uint8 {
		return nil, false
	}
	for i := range slice.Len() {
		element, ok := spell(kind, slice.Index(i).Interface())
		if !ok {
			return nil, false
		}
		texts = append(texts, element...)
	}
	return texts, true
}

// plainArgument follows pointers and Valuers, and widens the basic types. It fails for a type whose methods a driver
// may prefer to its contents.
func plainArgument(arg any) (plain any, ok bool) {
	switch arg.(type) {
	case nil, string, int64, bool, [16]byte:
		return arg, true
	case driver.Valuer:
		plain, err := driver.DefaultParameterConverter.ConvertValue(arg)
		return plain, err == nil
	}
	v := reflect.ValueOf(arg)
	switch {
	case v.Kind() == reflect.Pointer && v.IsNil():
		return nil, true
	case speaksForItself(v):
		return nil, false
	case v.Kind() == reflect.Pointer:
		return plainArgument(v.Elem().Interface())
	case v.Kind() == reflect.Slice:
		return arg, true
	}
	plain, err := driver.DefaultParameterConverter.ConvertValue(arg)
	return plain, err == nil
}

// speaksForItself reports whether pgx may ask v for its value: by String, or a method such as TextValue or Index.
func speaksForItself(v reflect.Value) bool {
	if stringer, ok := v.Interface().(fmt.Stringer); ok {
		content := reflect.Indirect(v)
		if content.Kind() != reflect.String || content.String() != stringer.String() {
			return true
		}
	}
	_, isArray := v.Interface().(interface{ IndexType() any })
	_, isBytes := v.Interface().(interface{ BytesValue() ([]byte, error) })
	return isArray || isBytes || v.MethodByName("TextValue").IsValid() || v.MethodByName("Int64Value").IsValid() ||
		v.MethodByName("BoolValue").IsValid() || v.MethodByName("UUIDValue").IsValid()
}

// splitArray reads an array of one dimension as PostgreSQL writes it, and leaves out its NULLs.
func splitArray(text string) (elements []string, ok bool) {
	rest, ok := strings.CutPrefix(text, "{")
	if rest == "}" {
		return nil, ok
	}
	for ok {
		var element string
		quoted := strings.HasPrefix(rest, `"`)
		if quoted {
			element, rest = cutQuoted(rest[1:])
		} else {
			end := max(0, strings.IndexAny(rest, ",}{\"\\ \t\n\r\v\f"))
			element, rest = rest[:end], rest[end:]
		}
		if !quoted && element == "" {
			break
		}
		if quoted || !strings.EqualFold(element, "null") {
			elements = append(elements, element)
		}
		if rest == "}" {
			return elements, true
		}
		rest, ok = strings.CutPrefix(rest, ",")
	}
	return nil, false
}

// cutQuoted returns the text before the first quote that has no backslash, and what follows that quote.
func cutQuoted(text string) (element, rest string) {
	var b strings.Builder
	for i := 0; i < len(text); i++ {
		if text[i] == '"' {
			return b.String(), text[i+1:]
		}
		if text[i] == '\\' && i+1 < len(text) {
			i++
		}
		b.WriteByte(text[i])
	}
	return "", ""
}

var arrayEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

// joinArray writes an array as PostgreSQL reads it.
func joinArray(elements []string) string {
	quoted := make([]string, len(elements))
	for i, element := range elements {
		quoted[i] = `"` + arrayEscapes.Replace(element) + `"`
	}
	return "{" + strings.Join(quoted, ",") + "}"
}

// argumentNamesClock reports whether an argument is, or holds, a text such as "now".
func argumentNamesClock(arg any) bool {
	plain, ok := plainArgument(arg)
	if !ok {
		plain = arg
	}
	switch v := plain.(type) {
	case string:
		return clockText.MatchString(v)
	case []byte:
		return clockText.Match(v)
	case []string:
		return clockText.MatchString(strings.Join(v, ","))
	}
	return false
}
