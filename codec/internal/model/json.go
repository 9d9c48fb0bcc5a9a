package model

import (
	"fmt"
	"reflect"
	"strings"
	"unicode"
)

// jsonMarshaler follows encoding/json, which prefers MarshalJSON to MarshalText and uses promoted methods.
func (b *builder) jsonMarshaler(t reflect.Type) (*Marshaler, *refusal) {
	for _, m := range []*Marshaler{viaJSON, viaText} {
		writes, reads := has(t, m.writer), has(t, m.reader)
		if !writes && !reads {
			continue
		}
		// Text is written as a JSON string, which an UnmarshalJSON can take too.
		if !reads || !writes && !has(t, viaText.writer) {
			return nil, refuseJSON("", "add the other", "has type %s, which has only one of %s and its inverse", t, m.Name)
		}
		for _, methods := range []reflect.Type{m.writer, m.reader} {
			if f, lent := lender(t, methods); lent && t.NumField() > 1 {
				return nil, m.dropsSiblings(t, f)
			}
		}
		if !writes {
			m = viaText
		}
		return b.through(m.Name), nil
	}
	return nil, nil
}

func refuseJSON(inside, remedy, format string, args ...any) *refusal {
	return &refusal{inside: inside, problem: fmt.Sprintf(format, args...), remedy: remedy + ", or use codec.Msgpack"}
}

func checkJSONMap(n *Node) *refusal {
	key := n.Key
	text := key.Type.Kind() != reflect.String && key.Type.Implements(viaText.writer) && has(key.Type, viaText.reader)
	if !text && key.Kind != String && key.Kind != Int && key.Kind != Uint {
		return refuseJSON("", "make them plain strings or integers",
			"has keys of type %s, which encoding/json does not keep", key.Type)
	}
	if t := needsAddress(n.Elem.Type); t != nil {
		return refuseJSON("", "make the map's elements pointers",
			"holds %s by value in a map, where encoding/json skips its marshaler", t)
	}
	return nil
}

// needsAddress returns a type in t's own memory whose marshaler has a pointer receiver.
func needsAddress(t reflect.Type) reflect.Type {
	for _, m := range []*Marshaler{viaJSON, viaText} {
		if t.Implements(m.writer) {
			return nil
		}
		if has(t, m.writer) {
			return t
		}
	}
	if t.Kind() == reflect.Array {
		return needsAddress(t.Elem())
	}
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if found := needsAddress(f.Type); found != nil && f.Tag.Get("json") != "-" {
				return found
			}
		}
	}
	return nil
}

// checkJSONNames refuses fields that encoding/json drops as it flattens embedded structs into one object.
func checkJSONNames(t reflect.Type, path string, taken map[string]string, embedded map[reflect.Type]bool) *refusal {
	if embedded[t] {
		return refuseJSON(path, "give the field a name", "embeds %s a second time, which encoding/json drops", t)
	}
	embedded[t] = true
	for f := range t.Fields() {
		tag := f.Tag.Get("json")
		if tag == "-" || f.Anonymous && isLock(f.Type) || !f.IsExported() && !embedsStruct(f) {
			continue
		}
		at := join(path, f.Name)
		name, _, _ := strings.Cut(tag, ",")
		if strings.ContainsFunc(name, badInJSONName) {
			name = ""
		}
		if name == "" && embedsStruct(f) {
			inner := indirect(f.Type)
			if has(inner, viaJSON.writer) || has(inner, viaText.writer) {
				return refuseJSON(at, "give the field a name", "is embedded, so encoding/json would skip its marshaler")
			}
			if why := checkJSONNames(inner, at, taken, embedded); why != nil {
				return why
			}
			continue
		}
		if name == "" {
			name = f.Name
		}
		if other, ok := taken[name]; ok {
			return refuseJSON(at, "rename one with a json tag",
				"has the JSON name %q, as %s does, so one would be lost", name, other)
		}
		taken[name] = at
	}
	return nil
}

// badInJSONName reports whether r makes encoding/json ignore the name in a tag.
func badInJSONName(r rune) bool {
	return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
}
