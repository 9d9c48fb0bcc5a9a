package model

import (
	"bytes"
	"encoding"
	"encoding/gob"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// Marshaler turns a pointer to a value into bytes and back.
type Marshaler struct {
	Name      string
	Marshal   func(v any) ([]byte, error)
	Unmarshal func(data []byte, v any) error
	// Text and Msgpack say what the bytes are.
	Text, Msgpack bool

	writer, reader reflect.Type
}

// shaper mirrors codec.Shaper.
type shaper interface{ CacheShape() string }

var shaperType = reflect.TypeFor[shaper]()

func pair[W, R any](m Marshaler, marshal func(W) ([]byte, error), unmarshal func(R, []byte) error) *Marshaler {
	m.writer, m.reader = reflect.TypeFor[W](), reflect.TypeFor[R]()
	m.Marshal = func(v any) ([]byte, error) { return marshal(v.(W)) }
	m.Unmarshal = func(data []byte, v any) error { return unmarshal(v.(R), data) }
	return &m
}

var (
	viaStream  = pair(Marshaler{Name: "EncodeMsgpack", Msgpack: true}, encodeStream, decodeStream)
	viaMsgpack = pair(Marshaler{Name: "MarshalMsgpack", Msgpack: true},
		msgpack.Marshaler.MarshalMsgpack, msgpack.Unmarshaler.UnmarshalMsgpack)
	viaBinary = pair(Marshaler{Name: "MarshalBinary"},
		encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary)
	viaGob  = pair(Marshaler{Name: "GobEncode"}, gob.GobEncoder.GobEncode, gob.GobDecoder.GobDecode)
	viaText = pair(Marshaler{Name: "MarshalText", Text: true},
		encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText)
	viaJSON = pair(Marshaler{Name: "MarshalJSON", Text: true},
		json.Marshaler.MarshalJSON, json.Unmarshaler.UnmarshalJSON)
	viaCBOR = pair(Marshaler{Name: "MarshalCBOR"}, cborMarshaler.MarshalCBOR, cborUnmarshaler.UnmarshalCBOR)

	preferred = []*Marshaler{viaStream, viaMsgpack, viaBinary, viaGob, viaCBOR, viaText, viaJSON}
)

type (
	cborMarshaler   interface{ MarshalCBOR() ([]byte, error) }
	cborUnmarshaler interface{ UnmarshalCBOR([]byte) error }
)

func encodeStream(v msgpack.CustomEncoder) ([]byte, error) {
	var buf bytes.Buffer
	err := v.EncodeMsgpack(msgpack.NewEncoder(&buf))
	return buf.Bytes(), err
}

func decodeStream(v msgpack.CustomDecoder, data []byte) error {
	return v.DecodeMsgpack(msgpack.NewDecoder(bytes.NewReader(data)))
}

func has(t, methods reflect.Type) bool {
	return t.Implements(methods) || reflect.PointerTo(t).Implements(methods)
}

// lender returns the embedded field from which t may have its methods. Reflection cannot tell whether it does.
func lender(t, methods reflect.Type) (reflect.StructField, bool) {
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && has(f.Type, methods) {
				return f, true
			}
		}
	}
	return reflect.StructField{}, false
}

// declares reports whether t is sure to have the methods from its own declaration.
func declares(t, methods reflect.Type) bool {
	_, lent := lender(t, methods)
	return has(t, methods) && !lent
}

// marshaler returns what stores t, or nil if it is stored part by part.
func (b *builder) marshaler(t reflect.Type) (*Marshaler, *refusal) {
	if b.Format == memory || t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface {
		return nil, nil
	}
	if b.Format == JSON {
		return b.jsonMarshaler(t)
	}
	stated := declares(t, shaperType)
	exported, unexported := b.visibility(t)
	for _, m := range preferred {
		if !has(t, m.writer) || !has(t, m.reader) {
			continue
		}
		if !declares(t, m.writer) || !declares(t, m.reader) {
			if f, lent := lender(t, m.writer); lent && b.Format == Custom && t.NumField() > 1 {
				return nil, m.dropsSiblings(t, f)
			}
			continue // an embedded field's marshaler would drop its siblings
		}
		if b.Format == Custom {
			return b.through("own marshaler"), nil
		}
		// Text and JSON are often written for display, and round or redact. They serve only where nothing else can.
		fieldsServe := b.Unexported == Keep && plainData(t, map[reflect.Type]bool{})
		if stated || !m.Text || unexported && (m == viaText || !exported) && !fieldsServe {
			return m, nil
		}
	}
	return nil, nil
}

// plainData reports whether t's fields are sure to say all about it. A pointer may be compared by identity.
func plainData(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || t == timeType || t == anyType {
		return true
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Struct:
		for f := range t.Fields() {
			if !plainData(f.Type, seen) {
				return false
			}
		}
		return true
	case reflect.Map:
		return plainData(t.Key(), seen) && plainData(t.Elem(), seen)
	case reflect.Slice, reflect.Array:
		return plainData(t.Elem(), seen)
	default:
		return !holds(t, false)
	}
}

// trusts reports whether what t's marshaler gives back needs no check. JSON drops only white space from a RawMessage.
func (b *builder) trusts(t reflect.Type) bool {
	return t.PkgPath() == "net/netip" && b.Format != Custom || t == reflect.TypeFor[json.RawMessage]()
}

func (m *Marshaler) dropsSiblings(t reflect.Type, embedded reflect.StructField) *refusal {
	return &refusal{
		inside:  embedded.Name,
		problem: fmt.Sprintf("is embedded, and its %s would drop the other fields of %s", m.Name, t),
		remedy:  "give the field a name, or use codec.Msgpack",
	}
}

// passedOver says why a marshaler that t has is not used, if there is one. It ends a refusal.
func passedOver(t reflect.Type) string {
	for _, m := range preferred {
		if t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface || !has(t, m.writer) || !has(t, m.reader) {
			continue
		}
		if f, lent := lender(t, m.writer); lent {
			return fmt.Sprintf(" (the %s of %s may be that of its embedded %s; if it has its own, give that field a name)",
				m.Name, t, f.Name)
		}
		return fmt.Sprintf(" (or, if the %s of %s keeps everything, give it a CacheShape method to say so)", m.Name, t)
	}
	return ""
}

func (b *builder) through(name string) *Marshaler {
	m := *b.Codec
	m.Name = name
	return &m
}

// visibility reports which sorts of field a struct has, less those that are left out.
func (b *builder) visibility(t reflect.Type) (exported, unexported bool) {
	if t.Kind() != reflect.Struct {
		return false, false
	}
	for f := range t.Fields() {
		if f.Name != "_" && f.Type.Size() > 0 && f.Tag.Get(b.Tag) != "-" {
			exported = exported || f.IsExported()
			unexported = unexported || !f.IsExported()
		}
	}
	return exported, unexported
}

// plainMemory reports whether a type with a marshaler may be copied as memory. In general it may not: a pointer
// inside may be compared by identity, as netip.Addr's is.
func plainMemory(t reflect.Type) bool {
	if t.Kind() == reflect.Slice {
		return !holds(t.Elem(), true)
	}
	return slices.Contains([]string{
		"math/big.Int", "math/big.Rat", "math/big.Float", "github.com/shopspring/decimal.Decimal",
	}, t.PkgPath()+"."+t.Name())
}

// standard reports whether t is one of the standard library's structs, whose insides differ between Go releases.
func standard(t reflect.Type) bool {
	root, _, _ := strings.Cut(t.PkgPath(), "/")
	return t.Kind() == reflect.Struct && slices.Contains([]string{
		"bytes", "container", "crypto", "math", "net", "reflect", "regexp", "strings", "sync", "time",
	}, root)
}
