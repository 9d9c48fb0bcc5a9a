package sqlcache

import (
	"bytes"
	"crypto/sha256"
	"database/sql/driver"
	"encoding/binary"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// An id is a digest of all that decides a result, so that no argument appears in a key.
// It is part of the stored format.
type id [16]byte

const maxArgumentDepth = 8 // of pointers, slices and maps

// idOf returns false if an argument is of a type that cannot be told apart from every other value.
func idOf(st *statement, baseline string, args []driver.NamedValue) (_ id, ok bool) {
	data := appendText(append(make([]byte, 0, 256), st.digest[:]...), baseline)
	for _, arg := range args {
		data, ok = appendArgument(appendText(data, arg.Name), reflect.ValueOf(arg.Value), 0)
		if !ok {
			return id{}, false
		}
	}
	sum := sha256.Sum256(data)
	return id(sum[:]), true
}

func appendText(data []byte, text string) []byte {
	return append(binary.AppendUvarint(data, uint64(len(text))), text...)
}

// appendArgument writes a value's type too, since a driver may send equal values of two types differently.
func appendArgument(data []byte, v reflect.Value, depth int) (_ []byte, ok bool) {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	if !v.IsValid() {
		return append(data, 0), true
	}
	data = appendText(appendText(data, v.Type().String()), v.Type().PkgPath())
	if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
		if v.IsNil() {
			return append(data, 0), true
		}
		data = append(data, 1)
	}
	if depth > maxArgumentDepth {
		return nil, false
	}
	if valuer, ok := reflect.TypeAssert[driver.Valuer](v); ok {
		value, err := valuer.Value()
		if err != nil {
			return nil, false
		}
		return appendArgument(data, reflect.ValueOf(value), depth+1)
	}
	return appendContent(data, v, depth)
}

func appendContent(data []byte, v reflect.Value, depth int) (_ []byte, ok bool) {
	switch kind := v.Kind(); {
	case v.CanInt():
		return binary.AppendVarint(data, v.Int()), true
	case v.CanUint():
		return binary.AppendUvarint(data, v.Uint()), true
	case v.CanFloat():
		return binary.AppendUvarint(data, math.Float64bits(v.Float())), true
	case kind == reflect.String:
		return appendText(data, v.String()), true
	case kind == reflect.Bool:
		return strconv.AppendBool(data, v.Bool()), true
	case kind == reflect.Pointer:
		return appendArgument(data, v.Elem(), depth+1)
	case kind == reflect.Slice && v.Type().Elem() == reflect.TypeFor[byte]():
		return append(binary.AppendUvarint(data, uint64(v.Len())), v.Bytes()...), true
	case kind == reflect.Slice || kind == reflect.Array:
		data, ok = binary.AppendUvarint(data, uint64(v.Len())), true
		for i := 0; ok && i < v.Len(); i++ {
			data, ok = appendArgument(data, v.Index(i), depth+1)
		}
		return data, ok
	case kind == reflect.Map && v.Type().Key().Kind() == reflect.String:
		keys := v.MapKeys()
		slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
		data, ok = binary.AppendUvarint(data, uint64(len(keys))), true
		for i := 0; ok && i < len(keys); i++ {
			data, ok = appendArgument(appendText(data, keys[i].String()), v.MapIndex(keys[i]), depth+1)
		}
		return data, ok
	}
	t, ok := reflect.TypeAssert[time.Time](v)
	return append(t.AppendFormat(data, "2006-01-02T15:04:05.999999999Z07:00:00 MST"), 0), ok
}

// frozen returns a copy of the arguments that their caller cannot change, or false if there is none.
func frozen(args []driver.NamedValue) ([]driver.NamedValue, bool) {
	args = slices.Clone(args)
	for i := range args {
		value, err := driver.DefaultParameterConverter.ConvertValue(args[i].Value)
		if err != nil {
			return nil, false
		}
		switch v := value.(type) {
		case []byte:
			value = bytes.Clone(v)
		case string:
			value = strings.Clone(v)
		}
		args[i].Value = value
	}
	return args, true
}
