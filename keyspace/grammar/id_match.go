package grammar

import (
	"encoding"
	"encoding/hex"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// An IDForm says how the ids of one type are written, without naming the type.
type IDForm struct {
	typ    reflect.Type
	leaves []leaf
}

// Form returns the form of K.
func (e *IDEncoder[K]) Form() IDForm { return IDForm{reflect.TypeFor[K](), e.leaves} }

// CheckAgainst returns an error if id is not written as any id of the wanted form is, so that a key
// made from it would name no record. The error does not quote id.
func (e *IDEncoder[K]) CheckAgainst(want IDForm, id K) error {
	if want.typ == reflect.TypeFor[K]() {
		return nil
	}
	written, err := e.appendLeaves(nil, id)
	if err != nil {
		return err
	}
	fits := len(e.leaves) == len(want.leaves)
	texts := strings.Split(string(written), FieldMark)
	for i := 0; fits && i < len(e.leaves); i++ {
		given := &e.leaves[i]
		moved := slices.IndexFunc(want.leaves, func(l leaf) bool { return l.path == given.path })
		text, _ := url.PathUnescape(texts[i])
		fits = (moved < 0 || moved == i) && want.leaves[i].accepts(given, text)
	}
	if !fits {
		return fmt.Errorf("an id of type %s is not written as the entity's ids are, which have type %s",
			reflect.TypeFor[K](), want.typ)
	}
	return nil
}

// accepts reports whether l could be written as the text that the given leaf was.
func (l *leaf) accepts(given *leaf, text string) bool {
	if l.kind == reflect.Struct || given.kind == reflect.Struct {
		return l.kind == given.kind && sameQueryShape(l.typ, given.typ)
	}
	switch l.kind {
	case reflect.Int:
		n, err := strconv.ParseInt(text, 10, 8*int(l.size))
		return err == nil && strconv.FormatInt(n, 10) == text
	case reflect.Uint:
		n, err := strconv.ParseUint(text, 10, 8*int(l.size))
		return err == nil && strconv.FormatUint(n, 10) == text
	case reflect.Bool:
		return text == "true" || text == "false"
	case reflect.Array:
		b, err := hex.DecodeString(text)
		return err == nil && len(b) == int(l.size) && hex.EncodeToString(b) == text
	case reflect.String:
		return given.kind != reflect.Array // bytes have too many spellings to guess that hex is meant
	}
	if l.typ != given.typ && reflect.PointerTo(l.typ).Implements(reflect.TypeFor[encoding.TextUnmarshaler]()) {
		_, ok := fromText(l.typ, text)
		return ok
	}
	return given.kind == reflect.String || given.kind == reflect.Interface
}
