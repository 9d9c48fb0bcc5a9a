package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/lamina/lamina/codec/internal/model"
)

// A Codec is a format for values. Implement it to plug in another one, such as CBOR.
// Its methods are called from many goroutines at once.
//
// A codec of your own must keep every exported field, except those tagged "-" under its Name. A type with a pair
// of marshaling methods is trusted to it whole, and may also be passed to it alone, to be copied.
type Codec interface {
	// Name goes into the shape hash. Change it when the format changes.
	Name() string
	// Marshal encodes the value that v points to.
	Marshal(v any) ([]byte, error)
	// Unmarshal decodes all of data into the zero value that v points to. It may keep data.
	Unmarshal(data []byte, v any) error
}

// A Keeper is a [Codec] of your own that takes responsibility for types which would be refused, because lamina
// cannot see that they are kept: those with unexported fields or interfaces, say.
type Keeper interface {
	Codec
	// Keeps reports whether the codec stores values of type t without loss. It is asked first about the cached
	// value's type and, wherever it returns false, about the types of that type's fields and elements.
	// A type that is kept is not examined further, and its values are not checked after decoding.
	// Such a value is copied by passing it alone to Marshal and Unmarshal.
	Keeps(t reflect.Type) bool
}

// A Shaper is a type that states its format. A change to the statement retires the entries that hold the type.
// If the type has its own marshaler, the statement vouches for that, and takes the place of the type's fields in
// the shape hash. CacheShape is called on a zero value.
type Shaper interface {
	CacheShape() string
}

// FieldPolicy says what [Msgpack] does with a field that is unexported, or is tagged `json:"-"`.
type FieldPolicy uint8

// The policies. Such a field may be a secret or one that the service needs, so the default is to ask.
const (
	Refuse FieldPolicy = iota // cache.Define refuses the type
	Omit                      // the field is not stored, and is zero in every tier
	Keep                      // the field is stored, with any secret that it holds
)

// Msgpack is the default codec. It writes structs as arrays. The tag `msgpack:"-"` leaves a field out.
// The options are for types whose tags you cannot change, and apply at any depth.
type Msgpack struct {
	// JSONIgnored says what to do with the fields that are tagged `json:"-"` and have no msgpack tag.
	JSONIgnored FieldPolicy

	// Unexported says what to do with unexported fields. Under Keep, a type that has a text or JSON marshaler
	// is stored by its fields instead, unless they hold a pointer.
	Unexported FieldPolicy

	// LeaveOut, if not nil, names fields that are not stored, and are zero in every tier, such as one that
	// points back to its parent. It overrides JSONIgnored and Unexported.
	LeaveOut *Paths

	// Types, if not nil, lists what interfaces may hold besides the built-in types.
	Types *Types
}

// Paths names fields by their Go names, starting at the value: "Owner.Token", or "Lines[].Cost" for a field of
// each element of a slice or map. A path that starts with "*." applies in every struct: "*.config".
// A path that leads to no field is an error.
type Paths []string

// Types maps names to values of the types that they stand for: {"card": Card{}}. Listing a type also allows
// pointers to it, and slices and string-keyed maps of it. The names are stored, and they and their types are part
// of the shape. A name is 1 to 64 ASCII letters, digits, '_', '.', '/' and '-'.
type Types map[string]any

// Name returns "msgpack".
func (Msgpack) Name() string { return "msgpack" }

// Marshal implements [Codec]. It examines the type on each call; a [Plan] does that once.
func (c Msgpack) Marshal(v any) ([]byte, error) { return marshal(c, v) }

// Unmarshal implements [Codec]. It examines the type on each call; a [Plan] does that once.
func (c Msgpack) Unmarshal(data []byte, v any) error { return unmarshal(c, data, v) }

// JSON stores values with encoding/json. The tag `json:"-"` leaves a field out.
// It keeps less than [Msgpack]: the package comment has the differences.
type JSON struct{}

// Name returns "json".
func (JSON) Name() string { return "json" }

// Marshal implements [Codec]. It examines the type on each call; a [Plan] does that once.
func (c JSON) Marshal(v any) ([]byte, error) { return marshal(c, v) }

// Unmarshal implements [Codec]. It examines the type on each call; a [Plan] does that once.
func (c JSON) Unmarshal(data []byte, v any) error { return unmarshal(c, data, v) }

// marshalJSON does not escape HTML, which would rewrite the inside of a json.RawMessage.
func marshalJSON(v any) ([]byte, error) {
	var buf bytes.Buffer
	enc := json.NewEncoder(&buf)
	enc.SetEscapeHTML(false)
	err := enc.Encode(v)
	return bytes.TrimSuffix(buf.Bytes(), []byte("\n")), err
}

// Protobuf stores a pointer to a generated message in the protobuf wire format.
type Protobuf struct{}

// Name returns "protobuf".
func (Protobuf) Name() string { return "protobuf" }

// Marshal implements [Codec], for a pointer to a message pointer.
func (c Protobuf) Marshal(v any) ([]byte, error) { return marshal(c, v) }

// Unmarshal implements [Codec], for a pointer to a message pointer.
func (c Protobuf) Unmarshal(data []byte, v any) error { return unmarshal(c, data, v) }

// Raw stores a string or a byte slice as it is. A nil slice comes back empty.
type Raw struct{}

// Name returns "raw".
func (Raw) Name() string { return "raw" }

// Marshal implements [Codec].
func (c Raw) Marshal(v any) ([]byte, error) { return marshal(c, v) }

// Unmarshal implements [Codec].
func (c Raw) Unmarshal(data []byte, v any) error { return unmarshal(c, data, v) }

func marshal(c Codec, v any) ([]byte, error) {
	f, p, err := formatOf(c, v)
	if err != nil {
		return nil, err
	}
	return f.append(nil, p, maxBytes)
}

func unmarshal(c Codec, data []byte, v any) error {
	f, p, err := formatOf(c, v)
	if err != nil {
		return err
	}
	f.root.At(p).SetZero()
	return f.read(data, p)
}

func (c Msgpack) rules() (model.Rules, error) {
	rules := model.Rules{Tag: "msgpack", JSONIgnored: model.Policy(c.JSONIgnored), Unexported: model.Policy(c.Unexported)}
	if c.JSONIgnored > Keep {
		return rules, fmt.Errorf("Msgpack.JSONIgnored is %d; use Refuse, Omit or Keep", c.JSONIgnored)
	}
	if c.Unexported > Keep {
		return rules, fmt.Errorf("Msgpack.Unexported is %d; use Refuse, Omit or Keep", c.Unexported)
	}
	if c.LeaveOut != nil {
		rules.LeaveOut = *c.LeaveOut
	}
	if c.Types != nil {
		rules.Types = map[string]reflect.Type{}
		for name, v := range *c.Types {
			rules.Types[name] = reflect.TypeOf(v)
		}
	}
	return rules, nil
}
