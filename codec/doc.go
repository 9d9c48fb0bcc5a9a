// Package codec turns cached values into bytes and back, copies them, and hashes their shape.
//
// Most programs only choose a [Codec] for cache.Spec.Codec, if that. [Msgpack] is the default, the fastest, and
// keeps the most. [JSON], [Protobuf] and [Raw] are for payloads that other programs read. cache.Define calls [For]
// to examine a type, and programs seldom need that or its [Plan].
//
// # What can be stored
//
// Msgpack keeps booleans, numbers, strings, arrays, slices, maps, pointers and structs of exported fields. It also
// keeps time.Time, pointers to protobuf messages, types with a marshaler such as MarshalBinary, and what JSON
// decoders and database drivers put in an `any`. A type that would lose data, such as a struct with an unexported
// field, is refused with the fields and the remedies, most of which are options of [Msgpack]. So a decoded value
// equals the one that was stored, less its locks and the fields that were asked to be left out.
//
// # What comes back
//
// A caller gets the decoded form of the loader's value, on a miss too. Nil stays different from empty, and a
// pointer to nil from a nil pointer. NaN, strings that are not UTF-8, struct map keys, embedded and shadowed
// fields, and recursive and generic types are all kept. The value differs from the original only in these ways:
//
//   - Fields that are left out are zero. A sync.Mutex, sync.RWMutex or sync.Once is a new one, also behind a
//     pointer.
//   - Two pointers to one object come back as pointers to two objects, and a slice loses its spare capacity.
//   - A time loses its monotonic reading, so use only UTC times as map keys. It keeps its instant, offset and
//     abbreviation. It keeps a named location, Local included, if the reading host's rules agree at that instant,
//     and otherwise gets a fixed zone.
//   - A *time.Location is stored by name, or as an offset if it is a fixed zone. time.Local becomes the reading
//     host's.
//   - A protobuf message is only proto.Equal to the original: an empty list becomes nil, and a nil element an empty
//     message.
//
// Each caller's copy costs an allocation for each slice or pointer. A type with pointers and its own marshaler is
// copied by marshaling, which is slower. Times, net/netip, math/big and shopspring's decimals avoid that.
//
// # What is refused
//
// Any of these can be left out. The other remedies are:
//
//   - For an unexported field, set [Msgpack].Unexported, export it, or give its struct a marshaler. [Omit] refuses
//     a struct of which nothing would remain.
//   - For a field that is tagged `json:"-"`, set [Msgpack].JSONIgnored, or add a `msgpack:"name"` tag.
//   - For an interface with methods, error included, list what it holds in [Types].
//   - For a channel, function, unsafe pointer, sync.Map or unique.Handle, use a type that holds data.
//   - For a map key with a pointer, an interface or a field that is left out, use a key of plain values.
//   - For a protobuf message that is held by value, or a dynamic one, use a pointer to a generated message.
//
// The tag `msgpack:"-"` works on unexported fields too, and tag options such as omitempty have no effect.
// [Msgpack].LeaveOut overrides the two policies. Its path "Author.Email" leaves out that field only, and not
// "Reviewer.Email" of the same type, while "*.Email" also reaches into the listed [Types].
//
// # Interfaces
//
// An `any` keeps these built-in types exactly, so an int32 comes back as an int32:
//
//   - nil, bool, string, and every integer and float type;
//   - time.Time, time.Duration, json.Number, json.RawMessage, url.Values, netip.Addr, netip.Prefix and [16]byte;
//   - slices of, pointers to, and string-keyed maps of those and of `any`, such as []byte or map[string][]string.
//
// List any other type in [Types], even a named one such as `type Level int`.
//
// # Types with their own marshaler
//
// Under Msgpack, the first of these methods that applies stores the whole type, if the type has its inverse too:
//
//   - EncodeMsgpack, MarshalMsgpack, MarshalBinary, GobEncode and MarshalCBOR always apply.
//   - MarshalText applies to a struct with an unexported field, or a [Shaper].
//   - MarshalJSON applies to a struct with only unexported fields, or a Shaper.
//
// Text and JSON marshalers are often written for display, so an enum or a redacted password is stored as its plain
// value. A struct that embeds a type with the same methods is stored field by field. A zero value is stored as nil,
// without a call.
//
// Under every codec, the cache compares what a marshaler gives back with the loader's value, and does not store a
// value that has changed. If a field differs, the type's Equal or Cmp method decides, so the loss of a field that
// the method ignores goes unnoticed. A big.Int or a decimal passes. A secret that marshals to "[redacted]", a POSIX
// regexp, and a JSON wrapper that turns an int64 into a float64 do not. If a type has a field that it can compute
// again, give the type an Equal method, or leave the field out. Inside a type with a marshaler, only exported
// fields are checked for cycles, and a time may lose its location if that is Local or will not change its offset
// again.
//
// # The shape hash
//
// A value's shape is the names, types and order of its stored fields. Every key holds a hash of it and of the
// codec's name, so code never reads bytes that were written for another type. The hash changes when, at any depth:
//
//   - a stored field is added, removed, renamed, retyped or moved;
//   - the codec changes, or its Types do and the value has an interface;
//   - the name in a msgpack tag changes under Msgpack, a json tag under JSON, or any tag under your own codec;
//   - a type gets another kind of marshaler, or the text of its CacheShape changes;
//   - a protobuf message's name, fields or enum values change.
//
// It stays when a Go type is renamed or moved, a field that is left out changes, or a message's fields are declared
// in another order. An embedded type's name counts as a field name if it is not a struct, or if another embedded
// struct has the same fields. The hash cannot see a marshaler's code, and covers the type's fields instead, unless
// it is a [Shaper]. For a change that the hash cannot see, such as seconds to minutes, raise cache.Spec.Version.
//
// # JSON
//
// [JSON] keeps less than Msgpack. An `any` may hold only nil, bool, float64, string, []any and map[string]any. It
// refuses:
//
//   - complex numbers, protobuf messages, *time.Location, and map keys other than strings, integers and text
//     marshalers;
//   - two fields with one JSON name, and an embedded pointer to an unexported struct;
//   - an embedded type with a marshaler, such as time.Time, beside other fields;
//   - a type with only one of MarshalJSON and UnmarshalJSON;
//   - a map element, such as big.Int, whose marshaler has a pointer receiver.
//
// A time loses its abbreviation and location. omitempty turns an empty slice or map into nil, and omitzero turns
// whatever IsZero accepts into the zero value. An embedded pointer with nothing to write becomes nil, as does a
// pointer to anything that is written as null. A json.RawMessage loses its white space, a nil one becomes null, and
// an empty json.Number 0.
//
// # Values that cannot be encoded
//
// Some faults show only in a value. It is then returned but not stored, and the log names the field;
// cachetest.RoundTrip finds it in a test. Besides a cycle, an unlisted type in an interface, and the limits in
// docs/reference.md, these are:
//
//   - under Msgpack, a *time.Location that the host cannot load by its name;
//   - under JSON, NaN, an infinity, a string that is not UTF-8, a pointer to nil, and a time whose offset has
//     seconds or whose year is outside 0 to 9999;
//   - in a protobuf message, a proto3 string that is not UTF-8.
//
// # Your own codec
//
// With a [Codec] of your own, the cache still checks the type and the depth, copies values and hashes their shape,
// and it turns a panic into an error. The codec must refuse trailing bytes, and bound what it allocates. An `any`
// may hold the built-in types, and is compared with what comes back. Test a [Keeper] with cachetest.RoundTrip.
package codec
