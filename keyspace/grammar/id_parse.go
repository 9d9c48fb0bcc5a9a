package grammar

import (
	"encoding"
	"encoding/hex"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"unsafe"
)

// An IDField is a part of an id that a person types by itself.
type IDField struct {
	Name  string // such as "id" or "id.Org"
	Form  string // how it is written, such as "integer"
	Query bool   // it is a cache.Query
}

// A jsonQuery is a pointer to a query that can be set from its filter, written as JSON.
type jsonQuery interface{ SetFromJSON(text string) error }

// Fields returns the parts that Parse takes, in order.
func (e *IDEncoder[K]) Fields() []IDField {
	fields := make([]IDField, len(e.leaves))
	for i, l := range e.leaves {
		fields[i] = IDField{Name: l.path, Form: "text"}
		switch l.kind {
		case reflect.Int, reflect.Uint:
			fields[i].Form = "integer"
		case reflect.Bool:
			fields[i].Form = "true or false"
		case reflect.Array:
			fields[i].Form = fmt.Sprintf("%d hex digits", 2*l.size)
		case reflect.Interface:
			fields[i].Form = l.typ.String()
		case reflect.Struct:
			name := strings.TrimSuffix(l.path, ".id") // the name of cache.Query's field
			fields[i] = IDField{Name: name, Form: "filter as JSON", Query: true}
		}
	}
	return fields
}

// Parse returns the id that has the given text for each of its Fields. A string is taken exactly;
// around anything else, white space is ignored. The errors never quote the text, since the id may be hidden.
func (e *IDEncoder[K]) Parse(text func(field string) string) (id K, err error) {
	for i, field := range e.Fields() {
		l := &e.leaves[i]
		typed := text(field.Name)
		err := l.parse(l.in(unsafe.Pointer(&id)), typed)
		switch {
		case errors.Is(err, errMalformed) && strings.TrimSpace(typed) == "":
			return id, fmt.Errorf("%s is empty; it must be %s", field.Name, l.expected(field))
		case errors.Is(err, errMalformed):
			return id, fmt.Errorf("%s must be %s", field.Name, l.expected(field))
		case errors.Is(err, errOutOfRange):
			return id, fmt.Errorf("%s is too large, or too far below zero, for its type, %s", field.Name, l.typ)
		case err != nil:
			return id, fmt.Errorf("%s: %w", field.Name, err)
		}
	}
	return id, nil
}

var (
	errMalformed  = errors.New("malformed")
	errOutOfRange = errors.New("out of range")
)

// expected says what the text of the leaf's field must be.
func (l *leaf) expected(field IDField) string {
	switch l.kind {
	case reflect.Int:
		return "an integer"
	case reflect.Uint:
		return "an integer, 0 or more"
	case reflect.Bool, reflect.Array:
		return field.Form
	}
	return "a valid " + field.Form
}

// parse sets v, which is the leaf inside an id.
func (l *leaf) parse(v reflect.Value, text string) (err error) {
	defer func() {
		if recover() != nil { // UnmarshalText may not expect a zero value
			err = errMalformed
		}
	}()
	switch trimmed := strings.TrimSpace(text); l.kind {
	case reflect.String:
		v.SetString(text)
	case reflect.Int:
		var n int64
		n, err = strconv.ParseInt(trimmed, 10, l.typ.Bits())
		v.SetInt(n)
	case reflect.Uint:
		var n uint64
		n, err = strconv.ParseUint(trimmed, 10, l.typ.Bits())
		v.SetUint(n)
	case reflect.Bool:
		var b bool
		b, err = strconv.ParseBool(strings.ToLower(trimmed))
		v.SetBool(b)
	case reflect.Array:
		var b []byte
		b, err = hex.DecodeString(strings.ReplaceAll(trimmed, "-", "")) // as a UUID is typed
		if len(b) != v.Len() {
			return errMalformed
		}
		copy(v.Bytes(), b)
	case reflect.Struct:
		q, _ := reflect.TypeAssert[jsonQuery](v.Addr())
		return q.SetFromJSON(trimmed)
	default:
		u, ok := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr())
		if !ok {
			return fmt.Errorf("its type, %s, has no UnmarshalText, so it cannot be typed in", l.typ)
		}
		err = u.UnmarshalText([]byte(text))
		if err != nil {
			err = u.UnmarshalText([]byte(trimmed))
		}
	}
	if errors.Is(err, strconv.ErrRange) {
		return errOutOfRange
	}
	if err != nil {
		return errMalformed
	}
	return nil
}
