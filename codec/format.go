package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unsafe"

	"github.com/lamina/lamina/codec/internal/model"
	"github.com/lamina/lamina/codec/internal/wire"
)

// maxBytes limits any encoding, so that no length inside it overflows.
const maxBytes = 1 << 30

// ErrTooLarge is matched by the error for a value whose encoding would pass its limit.
var ErrTooLarge = model.ErrTooLarge

// format is a codec bound to one type. Its pointers address a value of that type.
type format struct {
	name   string
	root   *model.Node
	encode func(dst []byte, root *model.Node, p unsafe.Pointer, limit int) ([]byte, error)
	decode func(data []byte, root *model.Node, p unsafe.Pointer) error
}

func formatOf(c Codec, v any) (*format, unsafe.Pointer, error) {
	ptr := reflect.ValueOf(v)
	if ptr.Kind() != reflect.Pointer || ptr.IsNil() {
		return nil, nil, fmt.Errorf("codec: %s: got %T; pass a non-nil pointer to the value", c.Name(), v)
	}
	f, err := bind(c, ptr.Type().Elem())
	return f, ptr.UnsafePointer(), err
}

func bind(c Codec, t reflect.Type) (*format, error) {
	if v := reflect.ValueOf(c); !v.IsValid() {
		c = Msgpack{}
	} else if v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, fmt.Errorf("codec: the codec is a nil %T; pass a value, or nil for msgpack", c)
	}
	f := &format{name: c.Name()}
	if err := f.choose(c, t); err != nil {
		return nil, fmt.Errorf("codec: %s cannot store %s: %w", f.name, t, err)
	}
	return f, nil
}

// choose goes by the codec's exact type, so that one which embeds a built-in codec has its own methods called.
func (f *format) choose(c Codec, t reflect.Type) (err error) {
	switch c := c.(type) {
	case *Msgpack:
		return f.choose(*c, t)
	case Msgpack:
		var rules model.Rules
		rules, err = c.rules()
		if err != nil {
			return err
		}
		f.encode, f.decode = wire.Append, wire.Decode
		f.root, err = model.Build(t, rules)
	case JSON, *JSON:
		m := &model.Marshaler{Marshal: marshalJSON, Unmarshal: json.Unmarshal}
		return f.delegate(t, model.Rules{Format: model.JSON, Codec: m})
	case Protobuf, *Protobuf:
		if !model.IsMessage(t) {
			return errors.New("it is not a pointer to a generated message; " +
				"use one, or codec.Msgpack, which also keeps messages inside other types")
		}
		f.encode, f.decode = appendMessage, decodeMessage
		f.root, err = model.Build(t, model.Rules{})
	case Raw, *Raw:
		plain := reflect.TypeFor[[]byte]()
		if t.Kind() == reflect.String {
			plain = reflect.TypeFor[string]()
		} else if t.Kind() != reflect.Slice || t.Elem().Kind() != reflect.Uint8 {
			return errors.New("it is neither a string nor a byte slice; use one, or codec.Msgpack")
		}
		f.encode, f.decode = appendRaw, decodeRaw
		f.root, err = model.Build(plain, model.Rules{})
	default:
		if f.name == "" {
			return fmt.Errorf("the Name of %T is empty; return the name of its format", c)
		}
		rules := model.Rules{Format: model.Custom, Codec: &model.Marshaler{Marshal: c.Marshal, Unmarshal: c.Unmarshal}}
		if keeper, ok := c.(Keeper); ok {
			rules.Keeps = keeper.Keeps
		}
		return f.delegate(t, rules)
	}
	return err
}

// delegate leaves the bytes to rules.Codec.
func (f *format) delegate(t reflect.Type, rules model.Rules) (err error) {
	m := rules.Codec
	f.encode = func(dst []byte, _ *model.Node, p unsafe.Pointer, _ int) ([]byte, error) {
		data, err := m.Marshal(reflect.NewAt(t, p).Interface())
		return append(dst, data...), model.Foreign(err)
	}
	f.decode = func(data []byte, _ *model.Node, p unsafe.Pointer) error {
		return model.Foreign(m.Unmarshal(bytes.Clone(data), reflect.NewAt(t, p).Interface()))
	}
	rules.Tag = f.name
	f.root, err = model.Build(t, rules)
	return err
}

func (f *format) append(dst []byte, p unsafe.Pointer, limit int) (out []byte, err error) {
	defer func() {
		err = f.explain("encoding", err, recover())
		if err != nil {
			out = dst
		}
	}()
	if err := f.root.Check(p, limit); err != nil {
		return nil, err
	}
	out, err = f.encode(dst, f.root, p, limit)
	if err == nil && len(out)-len(dst) > limit {
		err = ErrTooLarge
	}
	return out, err
}

func (f *format) read(data []byte, p unsafe.Pointer) (err error) {
	defer func() { err = f.explain("decoding", err, recover()) }()
	return f.decode(data, f.root, p)
}

// explain gives an error its context, and makes one of a panic in a type's or a codec's own methods.
func (f *format) explain(doing string, err error, panicked any) error {
	if panicked != nil {
		err = model.Foreign(fmt.Errorf("panic: %v", panicked))
	}
	if err == nil {
		return nil
	}
	return &model.Error{Err: fmt.Errorf("codec: %s %s as %s: %w", doing, f.root.Type, f.name, err)}
}

// nilMessage stands for a nil pointer, since an empty message has no bytes. No message starts with field number 0.
const nilMessage = "\x00"

func appendMessage(dst []byte, root *model.Node, p unsafe.Pointer, limit int) ([]byte, error) {
	if m := *(*unsafe.Pointer)(p); m != nil {
		return root.AppendMessage(dst, m, limit)
	}
	return append(dst, nilMessage...), nil
}

func decodeMessage(data []byte, root *model.Node, p unsafe.Pointer) (err error) {
	if string(data) != nilMessage {
		*(*unsafe.Pointer)(p), err = root.DecodeMessage(data)
	}
	return err
}

func appendRaw(dst []byte, _ *model.Node, p unsafe.Pointer, limit int) ([]byte, error) {
	s := *(*string)(p) // a slice's memory starts as a string's does
	if len(s) > limit {
		return nil, ErrTooLarge
	}
	return append(dst, s...), nil
}

func decodeRaw(data []byte, root *model.Node, p unsafe.Pointer) error {
	if root.Kind == model.String {
		*(*string)(p) = string(data)
		return nil
	}
	b := make([]byte, len(data))
	copy(b, data)
	*(*[]byte)(p) = b
	return nil
}
